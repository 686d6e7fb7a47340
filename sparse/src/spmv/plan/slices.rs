//! Dealing the rows of a pattern into the windows and slices of [`Sliced`](super::sliced::Sliced).

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Executor;

use crate::lanes::WINDOW;
use crate::memory::{push, reserve_exact};
use crate::sorter::sort;
use crate::split::{Bands, band_count, try_share, with_parts};
use crate::{PatternView, Result, SparseIndex};

/// The lanes of a slice.
pub(super) const HEIGHT: usize = 8;
/// A window closes once it has this many entries. A larger one would hardly save more padding.
const WINDOW_ENTRIES: usize = 8192;
/// Windows also close where the bands of this many threads would end, so that any power of two of
/// threads up to that gets equal shares.
const EQUAL_SHARES: usize = 16;
/// Rows shorter than this are sorted by counting.
const SHORT: usize = 128;

/// Consecutive rows that are sorted by length.
#[derive(Clone, Debug, Default)]
pub(super) struct Window<I> {
    pub row: usize,
    /// How many steps the windows above have with 16-bit columns, and with full ones.
    pub narrow: usize,
    pub wide: usize,
    pub slices: Vec<Slice<I>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slice<I> {
    /// Each lane's row within the window. Spare lanes repeat the first.
    pub rows: [u16; HEIGHT],
    pub steps: I,
    /// The column from which 16-bit columns are counted, or zero.
    pub base: I,
    pub is_narrow: bool,
    pub kind: Kind,
}

/// How a slice's slots are shared among rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Each lane has a row.
    Lanes,
    /// One row runs across all the lanes.
    OneRow,
    /// So does more of the row of the slice before, which was too long to sum accurately at once.
    Continued,
}

/// The windows, in which no lane has more than `chain` entries. A last, empty one marks the end.
pub(super) fn deal<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    chain: usize,
    executor: &dyn Executor,
) -> Result<Vec<Window<I>>> {
    let (height, work_before) = (pattern.shape().0, |row| pattern.work_before(row));
    let shares = 1
        << band_count(work_before(height), EQUAL_SHARES)
            .min(EQUAL_SHARES)
            .ilog2();
    let (mut windows, mut starts) = (Vec::<Window<I>>::new(), Vec::new());
    for mut rows in Bands::exactly(shares, height, &work_before) {
        while !rows.is_empty() {
            push(&mut starts, rows.start)?;
            let offsets = &pattern.offsets()[rows.start..rows.end.min(rows.start + WINDOW)];
            let has_room = |offset: &I| offset.index() - offsets[0].index() < WINDOW_ENTRIES;
            rows.start += offsets.partition_point(has_room).next_multiple_of(HEIGHT);
        }
    }
    push(&mut starts, height)?;
    reserve_exact(&mut windows, starts.len())?;
    windows.resize_with(starts.len(), Window::default);

    let work_above = |window: usize| work_before(starts[window]);
    let bands = Bands::new(starts.len() - 1, executor, &work_above);
    try_share(executor, &mut with_parts(bands, &mut windows), &|(
        numbers,
        windows,
    )| {
        let mut dealer = Dealer::default();
        for (number, window) in numbers.zip(windows) {
            *window = dealer.deal(pattern, starts[number]..starts[number + 1], chain)?;
        }
        Ok(())
    })?;
    let (mut narrow, mut wide) = (0, 0);
    for (window, &row) in windows.iter_mut().zip(&starts) {
        window.row = row;
        narrow += core::mem::replace(&mut window.narrow, narrow);
        wide += core::mem::replace(&mut window.wide, wide);
    }
    Ok(windows)
}

/// One thread's room for sorting.
#[derive(Default)]
struct Dealer {
    /// The length and the row of each row that is not [`SHORT`].
    long: Vec<(usize, u16)>,
}

impl Dealer {
    /// A window that counts its own steps, and not yet those above it.
    fn deal<I: SparseIndex>(
        &mut self,
        pattern: PatternView<'_, I>,
        rows: Range<usize>,
        chain: usize,
    ) -> Result<Window<I>> {
        let (offsets, indices) = (&pattern.offsets()[rows.start..=rows.end], pattern.indices());
        let cols = |row: u16| {
            let row = usize::from(row);
            &indices[offsets[row].index()..offsets[row + 1].index()]
        };
        let order = &mut [0; WINDOW];
        let (mut rest, mut window) = (self.sort(offsets, order)?, Window::default());
        reserve_exact(&mut window.slices, rest.len().div_ceil(HEIGHT) + 2)?;
        let mut add = |slice: Slice<I>| {
            match slice.is_narrow {
                true => window.narrow += slice.steps.index(),
                false => window.wide += slice.steps.index(),
            }
            push(&mut window.slices, slice)
        };
        while let Some(&first) = rest.first() {
            let (own, longest) = (&rest[..rest.len().min(HEIGHT)], cols(first).len());
            if longest <= chain && share_a_slice(own, cols) {
                add(Slice::new(Kind::Lanes, own, longest, cols))?;
                rest = &rest[own.len()..];
                continue;
            }
            let mut kind = Kind::OneRow;
            for piece in cols(first).chunks(chain.saturating_mul(HEIGHT)) {
                add(Slice::new(
                    kind,
                    &[first],
                    piece.len().div_ceil(HEIGHT),
                    |_| piece,
                ))?;
                kind = Kind::Continued;
            }
            rest = &rest[1..];
        }
        Ok(window)
    }

    /// The rows that have entries, longest first.
    fn sort<'a, I: SparseIndex>(
        &mut self,
        offsets: &[I],
        order: &'a mut [u16; WINDOW],
    ) -> Result<&'a [u16]> {
        let lengths = offsets
            .windows(2)
            .map(|ends| ends[1].index() - ends[0].index());
        let mut next = [0; SHORT + 1];
        lengths.clone().for_each(|len| next[len.min(SHORT)] += 1);
        let (long, filled) = (next[SHORT], offsets.len() - 1 - next[0]);
        next.iter_mut()
            .rfold(0, |start, slot| start + core::mem::replace(slot, start));
        for (row, len) in lengths.enumerate() {
            let slot = &mut next[len.min(SHORT)];
            order[*slot] = row as u16;
            *slot += 1;
        }
        self.long.clear();
        for &row in &order[..long] {
            let ends = &offsets[usize::from(row)..];
            push(&mut self.long, (ends[1].index() - ends[0].index(), row))?;
        }
        sort(&mut self.long);
        for (slot, &(_, row)) in order.iter_mut().zip(self.long.iter().rev()) {
            *slot = row;
        }
        Ok(&order[..filled])
    }
}

/// Whether `rows`, longest first, are faster in one slice than in a slice each.
fn share_a_slice<'a, I: 'a>(rows: &[u16], cols: impl Fn(u16) -> &'a [I]) -> bool {
    /// What a slice costs beyond its slots, in slots.
    const OVERHEAD: usize = 2 * HEIGHT;

    let apart: usize = rows.iter().map(|&row| cols(row).len() + OVERHEAD).sum();
    apart >= cols(rows[0]).len() * HEIGHT
}

impl<I: SparseIndex> Slice<I> {
    #[inline(always)]
    fn new<'a>(kind: Kind, rows: &[u16], steps: usize, cols: impl Fn(u16) -> &'a [I]) -> Self {
        let (mut base, mut last) = (usize::MAX, 0);
        for cols in rows.iter().map(|&row| cols(row)) {
            base = base.min(cols[0].index());
            last = last.max(cols[cols.len() - 1].index());
        }
        let is_narrow = last - base <= usize::from(u16::MAX);
        Self {
            rows: core::array::from_fn(|lane| *rows.get(lane).unwrap_or(&rows[0])),
            steps: I::truncate(steps),
            base: I::truncate(if is_narrow { base } else { 0 }),
            is_narrow,
            kind,
        }
    }

    /// Each row's first slot, its row in the matrix, and the positions in CSR of the entries that
    /// the slice has of it. `resume` is where the slice before left off, and is moved on.
    #[inline(always)]
    pub(super) fn for_each_row(
        &self,
        (offsets, top): (&[I], usize),
        resume: &mut usize,
        mut visit: impl FnMut(usize, usize, Range<usize>),
    ) {
        let span = |row: usize| offsets[row].index()..offsets[row + 1].index();
        for (lane, &own) in self.rows.iter().enumerate() {
            if lane > 0 && own == self.rows[0] {
                break;
            }
            let row = top + usize::from(own);
            let Range { mut start, end } = span(row);
            if self.kind == Kind::Continued {
                start = *resume;
            }
            *resume = end.min(start + self.steps.index() * HEIGHT);
            visit(lane, row, start..*resume);
        }
    }

    /// The distance between the slots of a row's entries.
    #[inline(always)]
    pub(super) fn stride(&self) -> usize {
        if self.kind == Kind::Lanes { HEIGHT } else { 1 }
    }
}
