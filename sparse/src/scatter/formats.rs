//! The formats whose entries do not come by rows, as lanes of terms.

use core::ops::Range;

use tilewise_core::Element;

use crate::lanes::extent;
use crate::structure::spread_evenly;
use crate::{BsrView, CooView, CscView, EllView, SparseIndex};

/// From this many entries in a column on, a search is faster than reading all its indices.
const LONG_COLUMN: usize = 16;

/// The pattern of some terms. A lane has at most one term for each row.
pub(crate) trait Lanes: Sync {
    fn count(&self) -> usize;

    /// The work of the lanes before `lane`, in multiply-adds on CSR entries.
    fn work_before(&self, lane: usize) -> u64;

    fn work(&self) -> u64 {
        self.work_before(self.count())
    }

    /// The work of finding one band's terms in all the lanes. Unless a format can search, it reads and
    /// tests every term.
    fn search_work(&self) -> u64 {
        2 * self.work()
    }

    /// A range of rows that holds every term of `lanes`.
    fn reach(&self, lanes: Range<usize>) -> Range<usize>;

    /// The row of the `nth` of `count` terms that are spread evenly over all of them.
    fn sample_row(&self, nth: usize, count: usize) -> usize;
}

/// A matrix that is read an entry at a time.
pub(crate) trait Walk<T>: Lanes {
    /// Gives `visit` the row, the column and the value of each entry of `lanes`. It may skip those
    /// outside `rows`.
    fn walk(&self, lanes: Range<usize>, rows: &Range<usize>, visit: impl FnMut(usize, usize, T));
}

/// The least range that holds all of `ranges`.
fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let all = ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end));
    all.unwrap_or_default()
}

/// Each column is a lane.
impl<T: Element, I: SparseIndex> Lanes for CscView<'_, T, I> {
    fn count(&self) -> usize {
        self.shape().1
    }

    fn work_before(&self, lane: usize) -> u64 {
        self.transposed().pattern().work_before(lane)
    }

    fn search_work(&self) -> u64 {
        /// Measured on Sapphire Rapids, where most of it is mispredictions.
        const PER_COLUMN: u64 = 24;

        PER_COLUMN * self.count() as u64
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        let columns = self.transposed();
        let rows = &self.indices()[columns.span(lanes.clone())];
        if rows.len() <= LONG_COLUMN * lanes.len() {
            return extent(rows);
        }
        let ends = |(rows, _): (&[I], _)| Some(rows.first()?.index()..rows.last()?.index() + 1);
        hull(columns.lanes(lanes).filter_map(ends))
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.indices(), nth, count)
    }
}

impl<T: Element, I: SparseIndex> Walk<T> for CscView<'_, T, I> {
    #[inline(always)]
    fn walk(
        &self,
        lanes: Range<usize>,
        rows: &Range<usize>,
        mut visit: impl FnMut(usize, usize, T),
    ) {
        let columns = self.transposed();
        for col in lanes {
            let mut span = columns.span(col..col + 1);
            if span.len() > LONG_COLUMN {
                span = columns.pattern().span_within(col, rows.clone());
            }
            for (row, &value) in self.indices()[span.clone()]
                .iter()
                .zip(&self.values()[span])
            {
                visit(row.index(), col, value);
            }
        }
    }
}

/// Each triplet is a lane.
impl<T: Element, I: SparseIndex> Lanes for CooView<'_, T, I> {
    fn count(&self) -> usize {
        self.values().len()
    }

    fn work_before(&self, lane: usize) -> u64 {
        lane as u64
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        extent(&self.row_indices()[lanes])
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.row_indices(), nth, count)
    }
}

impl<T: Element, I: SparseIndex> Walk<T> for CooView<'_, T, I> {
    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, _: &Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
        let rows = &self.row_indices()[lanes.clone()];
        let cols = &self.column_indices()[lanes.clone()];
        for ((row, col), &value) in rows.iter().zip(cols).zip(&self.values()[lanes]) {
            visit(row.index(), col.index(), value);
        }
    }
}

/// Whether several triplets may be at one position, where they stand for their sum. Multiplying them
/// one by one comes to the same, unless they meet an infinity or [must be summed](must_sum_repeats).
pub(crate) fn may_repeat<T: Element, I: SparseIndex>(a: CooView<'_, T, I>) -> bool {
    !a.is_canonical() && !a.transposed().is_canonical()
}

/// Whether the sum of repeated triplets may overflow, or is rounded to a narrower type than the
/// product's sums.
pub(crate) fn must_sum_repeats<T: Element, I: SparseIndex>(a: CooView<'_, T, I>) -> bool {
    may_repeat(a) && (T::DTYPE.is_integer() || T::DTYPE != T::Acc::DTYPE)
}

/// The transpose of a matrix that is stored by rows, each of which is a lane.
pub(crate) struct Transposed<M>(pub M);

impl<T: Element, I: SparseIndex> Lanes for Transposed<BsrView<'_, T, I>> {
    fn count(&self) -> usize {
        self.0.shape().0
    }

    fn work_before(&self, lane: usize) -> u64 {
        let (height, width) = self.0.block();
        (self.0.offsets()[lane / height].index() * height * width + lane) as u64
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        let ((height, width), offsets) = (self.0.block(), self.0.offsets());
        let blocks =
            offsets[lanes.start / height].index()..offsets[lanes.end.div_ceil(height)].index();
        let block_cols = extent(&self.0.indices()[blocks]);
        block_cols.start * width..block_cols.end * width
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.0.indices(), nth, count) * self.0.block().1
    }
}

impl<T: Element, I: SparseIndex> Walk<T> for Transposed<BsrView<'_, T, I>> {
    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, _: &Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
        let (height, width) = self.0.block();
        for row in lanes {
            let ((cols, blocks), mut start) = (self.0.lane(row / height), row % height * width);
            for col in cols {
                for (within, &value) in blocks[start..][..width].iter().enumerate() {
                    visit(col.index() * width + within, row, value);
                }
                start += height * width;
            }
        }
    }
}

impl<T: Element, I: SparseIndex> Lanes for Transposed<EllView<'_, T, I>> {
    fn count(&self) -> usize {
        self.0.shape().0
    }

    fn work_before(&self, lane: usize) -> u64 {
        (self.0.offsets()[lane.div_ceil(self.0.height())].index() + 2 * lane) as u64
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        let col = |row, step| self.0.indices()[self.0.slot(row, step)].index();
        hull(lanes.filter_map(|row| {
            let last = self.0.lengths()[row].index().checked_sub(1)?;
            Some(col(row, 0)..col(row, last) + 1)
        }))
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.0.indices(), nth, count)
    }
}

impl<T: Element, I: SparseIndex> Walk<T> for Transposed<EllView<'_, T, I>> {
    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, _: &Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
        for row in lanes {
            let slots = (self.0.slot(row, 0)..).step_by(self.0.height());
            for slot in slots.take(self.0.lengths()[row].index()) {
                visit(self.0.indices()[slot].index(), row, self.0.values()[slot]);
            }
        }
    }
}
