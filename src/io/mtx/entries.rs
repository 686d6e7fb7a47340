//! Parsing the entries on several threads.
//!
//! Each thread takes the next block of text, parses it into buffers of its own, waits for the
//! blocks before it to be stored, and stores it. So one thread reads or inflates while another
//! parses, the entries keep the file's order, and the error reported is the file's first.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use tilewise_core::{Element, Executor, ScopedThreads, c64};

use super::blocks::Blocks;
use super::cursor::Cursor;
use super::header::{Field, Header};
use super::line::Line;
use crate::io::error::{Result, Warnings, fault};
use crate::io::number::Number;
use crate::io::reader::Job;
use crate::io::triplets::Triplets;

/// Fewer entries than this do not repay starting a thread.
const ENTRIES_PER_THREAD: u64 = 20_000;

/// The entries of some consecutive lines. An array's have no indices.
struct Run<T> {
    entries: Triplets<T>,
    lines: u64,
    bytes: u64,
    warnings: Warnings,
}

impl<T: Element> Run<T> {
    fn new(entries: Triplets<T>, lines: u64) -> Self {
        Self {
            entries,
            lines,
            bytes: 0,
            warnings: Warnings::default(),
        }
    }

    /// Replaces this run with the lines of `text`, of which at most `room` may be entries if that is
    /// known. After an error, `lines` is the number of the line at fault.
    fn parse(&mut self, header: &Header, text: &[u8], room: Option<u64>) -> Result<()> {
        self.entries.clear();
        self.lines = 0;
        let mut cursor = Cursor::new(text);
        while !cursor.rest().is_empty() {
            if cursor.end_line() {
                self.lines += 1;
                continue;
            }
            let start = text.len() - cursor.rest().len();
            let end = room.map_or_else(|| self.usual_lines(header, text, start), |_| start);
            if end > start {
                cursor = Cursor::new(&text[end..]);
            } else {
                self.lines += 1;
                self.any_line(header, &mut cursor, room)?;
            }
        }
        Ok(())
    }

    /// Takes lines from `start` on while they have the usual form, and returns where they end.
    #[inline(never)]
    fn usual_lines(&mut self, header: &Header, text: &[u8], mut start: usize) -> usize {
        let before = self.entries.values.len();
        while let Some(len) = Line::at(text, start).and_then(|line| self.usual_line(header, line)) {
            start += len;
        }
        self.lines += (self.entries.values.len() - before) as u64;
        start
    }

    /// Takes an entry and returns the length of its line, or takes nothing.
    #[inline(always)]
    fn usual_line(&mut self, header: &Header, mut line: Line<'_>) -> Option<usize> {
        let (mut row, mut col) = (0, 0);
        line.blanks();
        if header.is_coordinate {
            row = line.index(header.rows as u32)?;
            if !header.is_vector {
                // Without a blank there are no digits either.
                line.blanks();
                col = line.index(header.cols as u32)?;
            }
            (line.blanks() || header.field == Field::Pattern).then_some(())?;
        }
        let number = match header.field {
            Field::Real => Number::Real(line.real()?),
            Field::Integer => Number::Integer(line.integer()?.into()),
            Field::Complex => {
                let re = line.real().filter(|_| line.blanks())?;
                Number::Complex(c64::new(re, line.real()?))
            }
            Field::Pattern => Number::Real(1.0),
        };
        let len = line.end()?;
        let value = number.to_element(&mut self.warnings).ok()?;
        if header.is_coordinate {
            self.entries.push(row, col, value);
        } else {
            self.entries.values.push(value);
        }
        Some(len)
    }

    fn any_line(
        &mut self,
        header: &Header,
        cursor: &mut Cursor<'_>,
        room: Option<u64>,
    ) -> Result<()> {
        if room == Some(self.entries.values.len() as u64) {
            let entries = header.entries;
            return Err(fault!(
                Malformed,
                "more entries than the {entries} of the size line"
            ));
        }
        if header.is_coordinate {
            let row = cursor.index("row", header.rows as u32)?;
            let col = match header.is_vector {
                true => 0,
                false => cursor.index("column", header.cols as u32)?,
            };
            self.entries.rows.push(row);
            self.entries.cols.push(col);
        }
        let number = match header.field {
            Field::Real => Number::Real(cursor.real()?),
            Field::Integer => cursor.integer(T::DTYPE, &mut self.warnings)?,
            Field::Complex => Number::Complex(c64::new(cursor.real()?, cursor.real()?)),
            Field::Pattern => Number::Real(1.0),
        };
        let value = number.to_element(&mut self.warnings)?;
        self.entries.values.push(value);
        cursor.finish_line()
    }
}

/// The text that no thread has taken yet.
struct Input {
    /// `None` once the text has ended or failed.
    blocks: Option<Blocks>,
    taken: u64,
}

impl Input {
    /// Fills `text` and returns its place in the order, and whether reading it failed.
    fn take(&mut self, text: &mut Vec<u8>) -> Option<(u64, Result<()>)> {
        let outcome = self.blocks.as_mut()?.next(text);
        if !matches!(outcome, Ok(true)) {
            self.blocks = None;
        }
        self.taken += 1;
        Some((self.taken - 1, outcome.map(drop)))
    }
}

/// Everything from the start of the file up to block number `stored`.
struct Output<T> {
    run: Result<Run<T>>,
    stored: u64,
}

struct Pipeline<'a, T> {
    header: &'a Header,
    input: Mutex<Input>,
    output: Mutex<Output<T>>,
    stored_one: Condvar,
}

impl<T: Element> Pipeline<'_, T> {
    fn work(&self) {
        let (mut text, mut part) = (Vec::new(), Run::new(Triplets::default(), 0));
        let take = |text: &mut Vec<u8>| lock(&self.input).take(text);
        while let Some((place, read)) = take(&mut text) {
            let is_valid = read.is_ok() && part.parse(self.header, &text, None).is_ok();
            let turn = self
                .stored_one
                .wait_while(lock(&self.output), |all| all.stored < place);
            let mut output = turn.unwrap_or_else(PoisonError::into_inner);
            if let Ok(whole) = &mut output.run {
                let read = read.map_err(|fault| fault.at_line(whole.lines + 1));
                let stored = read.and_then(|()| self.store(whole, &mut part, &text, is_valid));
                if let Err(fault) = stored {
                    output.run = Err(fault);
                    lock(&self.input).blocks = None;
                }
            }
            output.stored += 1;
            self.stored_one.notify_all();
        }
    }

    fn store(
        &self,
        whole: &mut Run<T>,
        part: &mut Run<T>,
        text: &[u8],
        is_valid: bool,
    ) -> Result<()> {
        let room = self.header.entries - whole.entries.values.len() as u64;
        if !is_valid || part.entries.values.len() as u64 > room {
            // Only now are the room and the first line's number known, so go over the text again.
            let outcome = part.parse(self.header, text, Some(room));
            outcome.map_err(|fault| fault.at_line(whole.lines + part.lines))?;
        }
        whole.lines += part.lines;
        whole.bytes += text.len() as u64;
        let found = whole.entries.values.len() + part.entries.values.len();
        let padding = self.header.padding.check(whole.bytes, found);
        padding.map_err(|fault| fault.at_line(whole.lines))?;
        part.warnings
            .drain()
            .for_each(|warning| whole.warnings.note(warning));
        whole
            .entries
            .append(&part.entries, self.header.entries as usize)
    }
}

/// Reads exactly as many entries as the header gives, into `room`.
pub(super) fn read<T: Element>(
    header: &Header,
    body: Blocks,
    room: Triplets<T>,
    job: &mut Job,
) -> Result<Triplets<T>> {
    let pipeline = Pipeline {
        header,
        input: Mutex::new(Input {
            blocks: Some(body),
            taken: 0,
        }),
        output: Mutex::new(Output {
            run: Ok(Run::new(room, header.lines)),
            stored: 0,
        }),
        stored_one: Condvar::new(),
    };
    let threads = job
        .threads
        .min(1 + (header.entries / ENTRIES_PER_THREAD) as usize);
    ScopedThreads::new(threads).broadcast(threads, &|| pipeline.work());

    let output = pipeline
        .output
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    let Run {
        entries,
        lines,
        warnings,
        ..
    } = output.run?;
    let (found, expected) = (entries.values.len() as u64, header.entries);
    if found < expected {
        let fault = fault!(
            CutShort,
            "it has {found} of the {expected} entries of the size line"
        );
        return Err(fault.at_line(lines));
    }
    job.warnings = warnings;
    Ok(entries)
}

/// Locks `mutex`. A panic that poisoned it resurfaces when the threads are joined.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
