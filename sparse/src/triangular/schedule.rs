//! The order in which a triangle's rows are solved, and a copy of its entries in that order.
//!
//! A run is a stretch of rows in which each needs the one before. A run's level is one more than
//! the highest among the runs that it needs, so the runs of one level are independent. A few of them
//! make a group, whose rows take turns: a core then has other work while it waits for a division.
//! Threads share out the groups of a level. Within a group, short rows of one length make a batch,
//! whose loop has no branch for each term. So do long rows of any length.
//!
//! The analysis takes linear time.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Scalar;

use super::{Triangle, check_divisible};
use crate::assemble::{accumulate, check_size};
use crate::memory::{collect, copy, push, with_capacity, zeroed};
use crate::{CsrView, Result, SparseError, SparseIndex};

/// The most rows in a run. Longer runs read the vectors in longer stretches, and shorter ones leave
/// more of them to be solved side by side.
const LONGEST_RUN: usize = 64;

/// The most rows in a group of several runs, and the most entries. Long rows keep a core busy without
/// taking turns, and smaller groups give more threads a share.
const GROUP_ROWS: usize = 4 * LONGEST_RUN;
const GROUP_ENTRIES: usize = 7 * GROUP_ROWS;

/// The most terms in a short row.
pub(super) const SHORT: usize = 4;

/// A turn of this many rows is put in the order of their lengths, which a core can then predict.
const WORTH_SORTING: usize = 8;

/// A triangle's rows in an order in which they can be solved. A row's place in it is its step.
#[derive(Clone, Debug)]
pub(super) struct Schedule<T, I> {
    /// The row of each step.
    pub(super) rows: Vec<I>,
    /// Where each step's terms start, and last their number.
    pub(super) offsets: Vec<I>,
    /// Each term's column. Within a row, the column that was solved last comes last.
    pub(super) indices: Vec<I>,
    /// Each term's value.
    pub(super) values: Vec<T>,
    /// The diagonal entry of each step, or nothing if the diagonal is all ones.
    pub(super) pivots: Vec<T>,
    /// Each batch's first step, and last the number of steps.
    batches: Vec<I>,
    /// Each group's first batch, and last the number of batches.
    groups: Vec<I>,
    /// Each level's first group, and last the number of groups.
    pub(super) levels: Vec<I>,
}

/// The part of a matrix that a solve reads.
struct Source<'a, T, I> {
    a: CsrView<'a, T, I>,
    triangle: Triangle,
    /// Where each row's entries on the triangle's side of the diagonal end, or start if they are above it.
    borders: Vec<I>,
}

impl<T: Scalar, I: SparseIndex> Schedule<T, I> {
    /// The rows from the tip of the triangle on, as one group.
    pub(super) fn in_order(a: CsrView<'_, T, I>, triangle: Triangle, limit: u64) -> Result<Self> {
        let (source, order) = (Source::new(a, triangle)?, a.shape().0);
        let rows = collect((0..order).map(|nth| I::truncate(source.row(nth))))?;
        let [groups, levels] = [order, 1].map(|end| copy(&[0, end].map(I::truncate)));
        source.arrange(rows, groups?, levels?, limit)
    }

    /// The rows by levels. The entries may take `limit` bytes.
    pub(super) fn by_levels(a: CsrView<'_, T, I>, triangle: Triangle, limit: u64) -> Result<Self> {
        let source = Source::new(a, triangle)?;
        let (starts, run_levels) = source.runs()?;
        let (runs, ends) = sorted_by_level(&run_levels)?;

        let mut rows = with_capacity(a.shape().0)?;
        let (mut groups, mut levels) = (copy(&[I::default()])?, copy(&[I::default()])?);
        let span = |run: &I| starts[run.index()].index()..starts[run.index() + 1].index();
        let mut first = 0;
        for end in ends {
            let mut level = &runs[first..end.index()];
            while !level.is_empty() {
                let (mut size, mut entries) = (0, 0);
                let group = level.iter().take_while(|run| {
                    size += span(run).len();
                    entries += source.entries(span(run));
                    size <= GROUP_ROWS && entries <= GROUP_ENTRIES
                });
                let count = group.count().max(1);
                let group = level.split_off(..count).unwrap_or_default();
                let longest = group.iter().map(|run| span(run).len()).max();
                for turn in 0..longest.unwrap_or_default() {
                    let (due, start) = (
                        group.iter().filter_map(|run| span(run).nth(turn)),
                        rows.len(),
                    );
                    rows.extend(due.map(|nth| I::truncate(source.row(nth))));
                    if rows.len() - start >= WORTH_SORTING {
                        rows[start..].sort_unstable_by_key(|row| source.terms(row.index()).len());
                    }
                }
                push(&mut groups, I::truncate(rows.len()))?;
            }
            push(&mut levels, I::truncate(groups.len() - 1))?;
            first = end.index();
        }
        source.arrange(rows, groups, levels, limit)
    }

    pub(super) fn groups_by_level(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        (self.levels.windows(2)).map(|ends| ends[0].index()..ends[1].index())
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len() - 1
    }

    pub(super) fn steps(&self, groups: Range<usize>) -> Range<usize> {
        let first_step = |group: usize| self.batches[self.groups[group].index()].index();
        first_step(groups.start)..first_step(groups.end)
    }

    /// The steps of each batch in these groups. No batch is empty.
    pub(super) fn batches(&self, groups: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let batches = self.groups[groups.start].index()..=self.groups[groups.end].index();
        (self.batches[batches].windows(2)).map(|ends| ends[0].index()..ends[1].index())
    }

    /// The number of terms in these steps.
    #[inline]
    pub(super) fn terms(&self, steps: Range<usize>) -> usize {
        self.offsets[steps.end].index() - self.offsets[steps.start].index()
    }
}

impl<'a, T: Scalar, I: SparseIndex> Source<'a, T, I> {
    /// Finds the diagonal, and fails at the first row whose pivot is missing or zero.
    fn new(a: CsrView<'a, T, I>, triangle: Triangle) -> Result<Self> {
        check_divisible::<T>("a triangular solve", a.shape())?;
        let mut borders = with_capacity(a.shape().0)?;
        for (row, (cols, values)) in a.lanes(0..a.shape().0).enumerate() {
            // In a matrix that holds only the triangle, the diagonal is at one end of the row.
            let below = match cols {
                [rest @ .., last] if last.index() == row => rest.len(),
                _ => cols.iter().take_while(|col| col.index() < row).count(),
            };
            let has_pivot = cols.get(below).is_some_and(|col| col.index() == row);
            match has_pivot {
                _ if triangle.has_unit_diagonal() => {}
                false => return Err(SparseError::MissingPivot { row }),
                true if values[below] == T::ZERO => return Err(SparseError::ZeroPivot { row }),
                true => {}
            }
            let skipped = usize::from(has_pivot && !triangle.is_lower());
            borders.push(I::truncate(a.offsets()[row].index() + below + skipped));
        }
        Ok(Self {
            a,
            triangle,
            borders,
        })
    }

    /// The `nth` row, counted from the tip of the triangle.
    #[inline]
    fn row(&self, nth: usize) -> usize {
        match self.triangle.is_lower() {
            true => nth,
            false => self.borders.len() - 1 - nth,
        }
    }

    /// The positions of a row's terms, which are its entries in the triangle but for the pivot.
    #[inline]
    fn terms(&self, row: usize) -> Range<usize> {
        let (whole, border) = (self.a.span(row..row + 1), self.borders[row].index());
        match self.triangle.is_lower() {
            true => whole.start..border,
            false => border..whole.end,
        }
    }

    /// The number of entries in these rows, which are counted from the tip. Some may be outside the triangle.
    fn entries(&self, rows: Range<usize>) -> usize {
        let [first, last] = [rows.start, rows.end - 1].map(|nth| self.row(nth));
        self.a.span(first.min(last)..first.max(last) + 1).len()
    }

    /// Where each run starts, counted from the tip and ending with the order, and each run's level.
    fn runs(&self) -> Result<(Vec<I>, Vec<I>)> {
        let order = self.borders.len();
        let columns = |nth| &self.a.indices()[self.terms(self.row(nth))];
        let needs_previous = |nth: usize| {
            let nearest = match self.triangle.is_lower() {
                true => columns(nth).last(),
                false => columns(nth).first(),
            };
            nearest.is_some_and(|col| col.index() == self.row(nth - 1))
        };
        // The first level in which each row's solution is known. It is still zero for the rows of
        // the current run, which therefore do not raise their own level.
        let mut known_from: Vec<I> = zeroed(order)?;
        let (mut starts, mut levels, mut start) = (Vec::new(), Vec::new(), 0);
        while start < order {
            let last = order.min(start.saturating_add(LONGEST_RUN));
            let end = (start + 1..last).find(|&nth| !needs_previous(nth));
            let run = start..end.unwrap_or(last);
            let needed = run.clone().flat_map(columns);
            let level = needed.fold(0, |level, col| known_from[col.index()].index().max(level));
            for nth in run.clone() {
                known_from[self.row(nth)] = I::truncate(level + 1);
            }
            push(&mut starts, I::truncate(start))?;
            push(&mut levels, I::truncate(level))?;
            start = run.end;
        }
        push(&mut starts, I::truncate(order))?;
        Ok((starts, levels))
    }

    /// Copies the entries in the order of `rows`. The `groups` are given by their first steps.
    fn arrange(
        &self,
        rows: Vec<I>,
        mut groups: Vec<I>,
        levels: Vec<I>,
        limit: u64,
    ) -> Result<Schedule<T, I>> {
        let (order, is_lower) = (rows.len(), self.triangle.is_lower());
        let nnz: usize = (0..order).map(|row| self.terms(row).len()).sum();
        check_size::<T, I>(nnz as u64, limit)?;
        let (mut indices, mut values) = (zeroed(nnz)?, zeroed(nnz)?);
        let mut offsets = zeroed(order + 1)?;
        let mut pivots = zeroed(order * usize::from(!self.triangle.has_unit_diagonal()))?;

        let mut next = 0;
        for (step, row) in rows.iter().enumerate() {
            let terms = self.terms(row.index());
            for nth in 0..terms.len() {
                let from = match is_lower {
                    true => terms.start + nth,
                    false => terms.end - 1 - nth,
                };
                (indices[next], values[next]) = (self.a.indices()[from], self.a.values()[from]);
                next += 1;
            }
            offsets[step + 1] = I::truncate(next);
            if let Some(pivot) = pivots.get_mut(step) {
                *pivot = self.a.values()[if is_lower { terms.end } else { terms.start - 1 }];
            }
        }
        Ok(Schedule {
            batches: cut_into_batches(&mut groups, &offsets)?,
            rows,
            offsets,
            indices,
            values,
            pivots,
            groups,
            levels,
        })
    }
}

/// Where the batches start. It replaces each group's first step by its first batch.
fn cut_into_batches<I: SparseIndex>(groups: &mut [I], offsets: &[I]) -> Result<Vec<I>> {
    let kind = |step: usize| (offsets[step + 1].index() - offsets[step].index()).min(SHORT + 1);
    let (mut starts, mut first) = (Vec::new(), 0);
    for group in groups {
        for step in first..group.index() {
            if step == first || kind(step) != kind(step - 1) {
                push(&mut starts, I::truncate(step))?;
            }
        }
        first = core::mem::replace(group, I::truncate(starts.len())).index();
    }
    push(&mut starts, I::truncate(first))?;
    Ok(starts)
}

/// The runs in the order of their `levels`, by a counting sort, and where each level ends.
fn sorted_by_level<I: SparseIndex>(levels: &[I]) -> Result<(Vec<I>, Vec<I>)> {
    let count = levels.iter().max().map_or(0, |last| last.index() + 1);
    let mut cursors: Vec<I> = zeroed(count + 1)?;
    for level in levels {
        cursors[level.index() + 1] = I::truncate(cursors[level.index() + 1].index() + 1);
    }
    accumulate(&mut cursors);
    let mut runs = zeroed(levels.len())?;
    for (run, level) in levels.iter().enumerate() {
        let cursor = &mut cursors[level.index()];
        runs[cursor.index()] = I::truncate(run);
        *cursor = I::truncate(cursor.index() + 1);
    }
    cursors.truncate(count);
    Ok((runs, cursors))
}
