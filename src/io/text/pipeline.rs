//! Parsing lines on several threads.
//!
//! Each thread takes the next block of text, parses it into buffers of its own, receives the result
//! so far from the thread with the block before, adds to it, and passes it on. So one thread reads
//! or inflates while another parses, the entries keep the file's order, and the error reported is
//! the file's first.

use std::sync::{Mutex, PoisonError, mpsc};

use tilewise_core::{Executor, ScopedThreads};

use super::blocks::{BLOCK_BYTES, Blocks, check_padding};
use crate::io::entries::Entries;
use crate::io::error::Result;

/// The entries of some consecutive lines.
pub(in crate::io) struct Run {
    pub(in crate::io) entries: Entries,
    /// The place and the value of each integer that `entries` may hold rounded.
    pub(in crate::io) long_integers: Vec<(usize, i128)>,
    /// After an error, the number of the line at fault.
    pub(in crate::io) lines: u64,
    bytes: u64,
}

impl Run {
    fn new(entries: Entries, lines: u64) -> Self {
        let (long_integers, bytes) = Default::default();
        Self {
            entries,
            long_integers,
            lines,
            bytes,
        }
    }

    /// Moves `part` to the end of this run, which will have at most `total` entries.
    fn take_over(&mut self, part: &mut Self, total: usize) -> Result<()> {
        let (all, more) = (&mut self.entries, &mut part.entries);
        for (place, value) in part.long_integers.drain(..) {
            self.long_integers.push((all.len() + place, value));
        }
        let warnings = more.warnings.0.drain(..);
        warnings.for_each(|warning| all.warnings.note(warning));
        all.append(more.values.packed(), total)?;
        all.rows.append(&mut more.rows);
        all.cols.append(&mut more.cols);
        more.values.clear();
        Ok(())
    }
}

/// Fills an empty run from some lines, and refuses more entries than its last argument.
type Parse<'a> = &'a (dyn Fn(&mut Run, &[u8], u64) -> Result<()> + Sync);

/// Appends all that is left in `blocks` to `entries`, of which the file may have at most `most`.
pub(in crate::io) fn read(
    blocks: Blocks,
    entries: Entries,
    most: u64,
    parse: Parse,
) -> Result<Run> {
    let (len, limit, dtype, layout) = (blocks.len, blocks.limit, entries.dtype, entries.layout);
    let entry_bytes = layout.entry_bytes(dtype);
    let total = usize::try_from(most.min(limit.0 / entry_bytes as u64)).unwrap_or(usize::MAX);
    let store = |whole: &mut Run, part: &mut Run, text: &[u8], is_valid: bool| {
        let room = most - whole.entries.len() as u64;
        if !is_valid || part.entries.len() as u64 > room {
            // Only now are the room and the first line's number known, so go over the text again.
            *part = Run::new(Entries::new(dtype, layout), 0);
            parse(part, text, room).map_err(|fault| fault.at_line(whole.lines + part.lines))?;
        }
        whole.lines += std::mem::take(&mut part.lines);
        whole.bytes += text.len() as u64;
        let found = whole.entries.len() + part.entries.len();
        let long = whole.long_integers.capacity() as u64;
        let needed = [
            (found as u64, entry_bytes),
            (long, size_of::<(usize, i128)>()),
        ];
        let fits = check_padding(len, whole.bytes, found).and_then(|()| Ok(limit.admit(&needed)?));
        fits.map_err(|fault| fault.at_line(whole.lines))?;
        whole.take_over(part, total)
    };

    // Less than two blocks do not repay starting a thread.
    let threads = len.map_or(u64::MAX, |len| 1 + len / (2 * BLOCK_BYTES));
    let threads = threads.min(blocks.threads as u64) as usize;
    let (start, so_far) = mpsc::channel::<Result<Run>>();
    drop(start.send(Ok(Run::new(entries, blocks.lines))));
    // The text that is left, `None` once it has ended or failed, and where the result of all the
    // blocks taken will arrive. A panic that poisons it resurfaces when the threads are joined.
    let input = Mutex::new((Some(blocks), so_far));
    let lock = || input.lock().unwrap_or_else(PoisonError::into_inner);
    let take = |text: &mut Vec<u8>| {
        let ((blocks, so_far), (next, after)) = (&mut *lock(), mpsc::channel());
        let outcome = blocks.as_mut()?.next(text);
        blocks.take_if(|_| !matches!(outcome, Ok(true)));
        Some((outcome, std::mem::replace(so_far, after), next))
    };
    let work = || {
        let (mut text, mut part) = (Vec::new(), Run::new(Entries::new(dtype, layout), 0));
        while let Some((read, before, next)) = take(&mut text) {
            let is_valid = read.is_ok() && parse(&mut part, &text, most).is_ok();
            let Ok(before) = before.recv() else { return };
            let after = before.and_then(|mut whole| {
                read.map_err(|fault| fault.at_line(whole.lines + 1))?;
                store(&mut whole, &mut part, &text, is_valid).map(|()| whole)
            });
            drop(next.send(after.inspect_err(|_| lock().0 = None)));
        }
    };
    ScopedThreads::new(threads).broadcast(threads, &work);
    lock().1.recv().expect("each block passes the result on")
}
