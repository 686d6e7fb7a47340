//! Cutting a stream of text into blocks of whole lines.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::io::error::{Bytes, Fault, Result};
use crate::io::source::Source;
use crate::memory::Limit;

const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
/// A block and its entries stay in the second-level cache from reading to storing.
pub(super) const BLOCK_BYTES: u64 = 128 << 10;
/// The longest line. Only a comment or a row of a million values could come near it.
const LINE_BYTES: u64 = 16 << 20;
/// What a stream may unpack to beyond the file's own length and its entries.
const SLACK: u64 = 32 << 20;
/// More than any program writes for one entry, comments included.
const MOST_BYTES_PER_ENTRY: u64 = 256;

pub(in crate::io) struct Blocks {
    input: Box<dyn Read + Send>,
    /// Text that has been read but not handed out.
    pending: Vec<u8>,
    /// What stopped the input, held back until the lines before it have been handed out.
    failure: Option<Fault>,
    /// The bytes in the file, if it is not a pipe.
    pub(in crate::io) len: Option<u64>,
    pub(in crate::io) limit: Limit,
    pub(super) threads: usize,
    /// How many lines [`line`](Self::line) has taken or skipped.
    pub(in crate::io) lines: u64,
}

impl Blocks {
    /// Tells gzip by the contents: browsers unpack downloads without renaming them.
    pub(in crate::io) fn open(mut source: Source, threads: usize) -> Result<Self> {
        let (len, limit) = (source.len, source.limit);
        let bytes: Box<dyn Read + Send> = match source.peek()?.starts_with(GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(source)),
            false => Box::new(source),
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        let input = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes));
        Ok(Self {
            input,
            pending: Vec::new(),
            failure: None,
            len,
            limit,
            threads,
            lines: 0,
        })
    }

    /// Takes the next line that `is_wanted`.
    pub(in crate::io) fn line(
        &mut self,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let (mut block, mut bytes) = (Vec::new(), 0);
        while self
            .next(&mut block)
            .map_err(|fault| fault.at_line(self.lines + 1))?
        {
            let mut rest = &block[..];
            while let Some(line) = take_line(&mut rest) {
                self.lines += 1;
                if is_wanted(line) {
                    self.pending.splice(..0, rest.iter().copied());
                    return Ok(Some(line.to_vec()));
                }
            }
            bytes += block.len() as u64;
            check_padding(self.len, bytes, 0).map_err(|fault| fault.at_line(self.lines))?;
        }
        Ok(None)
    }

    /// Undoes taking `line`.
    pub(in crate::io) fn put_back(&mut self, line: &[u8]) {
        self.pending.splice(..0, [line, b"\n"].concat());
        self.lines -= 1;
    }

    /// Replaces `block` with the next lines, and says whether there were any.
    pub(super) fn next(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        block.clear();
        block.append(&mut self.pending);
        while self.failure.is_none() {
            block.reserve(BLOCK_BYTES as usize);
            self.failure = match (&mut self.input).take(BLOCK_BYTES).read_to_end(block) {
                Ok(count) if count < BLOCK_BYTES as usize => return Ok(!block.is_empty()),
                outcome => outcome.err().map(Fault::from),
            };
            if self.keep_whole_lines(block) {
                return Ok(true);
            }
            let most = Bytes(LINE_BYTES);
            ensure!(
                block.len() as u64 <= most.0,
                "the line is longer than {most}"
            );
        }
        if self.keep_whole_lines(block) {
            return Ok(true);
        }
        self.failure.take().map_or(Ok(false), Err)
    }

    /// Holds back the unfinished line at the end of `block`, unless that is all there is.
    fn keep_whole_lines(&mut self, block: &mut Vec<u8>) -> bool {
        // A carriage return at the very end may be half of a CRLF.
        let text = block.strip_suffix(b"\r").unwrap_or(block);
        let last = text.iter().rposition(is_line_end);
        last.map(|last| self.pending.extend(block.drain(last + 1..)))
            .is_some()
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Takes a line and its end off `text`, and returns the line.
pub(in crate::io) fn take_line<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, rest) = text.split_at(text.iter().position(is_line_end).unwrap_or(text.len()));
    let rest = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or(rest);
    (!std::mem::replace(text, rest).is_empty()).then_some(line)
}

/// Refuses `bytes` of text, from a file of length `len`, in which only `entries` entries were
/// found. This ends a compressed stream of endless comments.
pub(super) fn check_padding(len: Option<u64>, bytes: u64, entries: usize) -> Result<()> {
    let most = Bytes(SLACK + len.unwrap_or(0) + entries as u64 * MOST_BYTES_PER_ENTRY);
    ensure!(
        bytes <= most.0,
        "the text runs past the limit of {most} for {entries} entries; nearly all of it is comments or blanks"
    );
    Ok(())
}
