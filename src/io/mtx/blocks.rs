//! Cutting a stream of text into blocks of whole lines.

use std::io::Read;

use crate::io::error::{Fault, Result, fault};
use crate::io::memory::Bytes;

/// A block and its entries stay in the second-level cache from reading to storing.
const BLOCK_BYTES: u64 = 128 << 10;
/// The longest line. Only a comment could come near it.
const LINE_BYTES: u64 = 16 << 20;

pub(super) struct Blocks {
    input: Box<dyn Read + Send>,
    /// Text that has been read but not handed out.
    pending: Vec<u8>,
    /// What stopped the input, held back until the lines before it have been handed out.
    failure: Option<Fault>,
}

impl Blocks {
    pub(super) fn new(input: Box<dyn Read + Send>) -> Self {
        Self {
            input,
            pending: Vec::new(),
            failure: None,
        }
    }

    /// Makes `text` the start of the next block.
    pub(super) fn put_back(&mut self, text: &[u8]) {
        self.pending.splice(..0, text.iter().copied());
    }

    /// Replaces `block` with the next lines, and says whether there were any.
    pub(super) fn next(&mut self, block: &mut Vec<u8>) -> Result<bool> {
        block.clear();
        block.append(&mut self.pending);
        while self.failure.is_none() {
            self.failure = match self.fill(block) {
                Ok(count) if count < BLOCK_BYTES => return Ok(!block.is_empty()),
                outcome => outcome.err(),
            };
            if self.keep_whole_lines(block) {
                return Ok(true);
            }
            if block.len() as u64 > LINE_BYTES {
                return Err(fault!(
                    Malformed,
                    "the line is longer than {}",
                    Bytes(LINE_BYTES)
                ));
            }
        }
        if self.keep_whole_lines(block) {
            return Ok(true);
        }
        self.failure.take().map_or(Ok(false), Err)
    }

    fn fill(&mut self, block: &mut Vec<u8>) -> Result<u64> {
        block.reserve(BLOCK_BYTES as usize);
        Ok((&mut self.input).take(BLOCK_BYTES).read_to_end(block)? as u64)
    }

    /// Holds back the unfinished line at the end of `block`, unless that is all there is.
    fn keep_whole_lines(&mut self, block: &mut Vec<u8>) -> bool {
        // A carriage return at the very end may be half of a CRLF.
        let text = block.strip_suffix(b"\r").unwrap_or(block);
        let Some(last) = text.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) else {
            return false;
        };
        self.pending.extend(block.drain(last + 1..));
        true
    }
}
