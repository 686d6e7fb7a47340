//! Parsing lines on several threads.
//!
//! Each thread takes the next block of text, parses it into buffers of its own, waits for the
//! blocks before it to be stored, and stores it. So one thread reads or inflates while another
//! parses, the entries keep the file's order, and the error reported is the file's first.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use tilewise_core::{Element, Executor, ScopedThreads};

use super::blocks::{BLOCK_BYTES, Blocks, check_padding};
use crate::io::error::Result;
use crate::io::job::Job;
use crate::io::triplets::Triplets;
use crate::io::warning::Warnings;

/// The entries of some consecutive lines. A dense matrix's have no indices.
#[derive(Default)]
pub(in crate::io) struct Run<T> {
    pub(in crate::io) entries: Triplets<T>,
    /// The place and the value of each integer that `entries` may hold rounded.
    pub(in crate::io) long_integers: Vec<(usize, i64)>,
    /// After an error, the number of the line at fault.
    pub(in crate::io) lines: u64,
    pub(in crate::io) warnings: Warnings,
    bytes: u64,
}

/// How one format's lines become entries.
pub(in crate::io) trait Grammar<T>: Sync {
    /// Fills an empty run from `text`, in which there may be at most `room` entries if that is known.
    fn parse(&self, run: &mut Run<T>, text: &[u8], room: Option<u64>) -> Result<()>;

    /// The most entries that the file may have, and the bytes that each takes until it is in a matrix.
    fn bounds(&self) -> (u64, usize);
}

/// Appends the entries of all that is left in `blocks` to `entries`.
pub(in crate::io) fn read<T: Element>(
    grammar: &dyn Grammar<T>,
    blocks: Blocks,
    entries: Triplets<T>,
    job: &mut Job,
) -> Result<Run<T>> {
    let (len, lines, limit) = (blocks.len, blocks.lines, job.limit);
    let (most, entry_bytes) = grammar.bounds();
    let parse = |part: &mut Run<T>, text: &[u8], room| {
        part.entries.clear();
        part.lines = 0;
        grammar.parse(part, text, room)
    };
    let store = |whole: &mut Run<T>, part: &mut Run<T>, text: &[u8], is_valid: bool| {
        let before = whole.entries.values.len();
        let room = most - before as u64;
        if !is_valid || part.entries.values.len() as u64 > room {
            // Only now are the room and the first line's number known, so go over the text again.
            parse(part, text, Some(room))
                .map_err(|fault| fault.at_line(whole.lines + part.lines))?;
        }
        whole.lines += part.lines;
        whole.bytes += text.len() as u64;
        part.warnings
            .drain()
            .for_each(|warning| whole.warnings.note(warning));
        let long = part
            .long_integers
            .drain(..)
            .map(|(place, value)| (before + place, value));
        whole.long_integers.extend(long);
        let (found, long) = (
            before + part.entries.values.len(),
            whole.long_integers.capacity(),
        );
        check_padding(len, whole.bytes, found)
            .and(limit.admit(&[
                (found as u64, entry_bytes),
                (long as u64, size_of::<(usize, i64)>()),
            ]))
            .map_err(|fault| fault.at_line(whole.lines))?;
        let total = most.min(limit.0 / entry_bytes as u64);
        whole
            .entries
            .append(&part.entries, usize::try_from(total).unwrap_or(usize::MAX))
    };

    // The text that is left, `None` once it has ended or failed, and the number of blocks taken.
    let input = Mutex::new((Some(blocks), 0_u64));
    let take = |text: &mut Vec<u8>| {
        let (blocks, taken) = &mut *lock(&input);
        let outcome = blocks.as_mut()?.next(text);
        blocks.take_if(|_| !matches!(outcome, Ok(true)));
        *taken += 1;
        Some((*taken - 1, outcome))
    };
    // Everything from the start of the file on, and the number of blocks in it.
    let output = Mutex::new((
        Ok(Run {
            entries,
            lines,
            ..Run::default()
        }),
        0,
    ));
    let stored_one = Condvar::new();
    let work = || {
        let (mut text, mut part) = (Vec::new(), Run::default());
        while let Some((place, read)) = take(&mut text) {
            let is_valid = read.is_ok() && parse(&mut part, &text, None).is_ok();
            let turn = stored_one.wait_while(lock(&output), |(_, stored)| *stored < place);
            let (run, stored) = &mut *turn.unwrap_or_else(PoisonError::into_inner);
            if let Ok(whole) = run {
                let read = read.map_err(|fault| fault.at_line(whole.lines + 1));
                if let Err(fault) = read.and_then(|_| store(whole, &mut part, &text, is_valid)) {
                    *run = Err(fault);
                    lock(&input).0 = None;
                }
            }
            *stored += 1;
            stored_one.notify_all();
        }
    };
    // Less than two blocks do not repay starting a thread.
    let threads = len.map_or(u64::MAX, |len| 1 + len / (2 * BLOCK_BYTES));
    let threads = threads.min(job.threads as u64) as usize;
    ScopedThreads::new(threads).broadcast(threads, &work);

    let mut run = output
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .0?;
    job.warnings = std::mem::take(&mut run.warnings);
    Ok(run)
}

/// Locks `mutex`. A panic that poisoned it resurfaces when the threads are joined.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
