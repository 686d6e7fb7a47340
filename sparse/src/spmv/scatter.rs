//! Matrices whose entries do not come by rows: each product is added to its row's sum.

use core::ops::Range;

use tilewise_core::{Element, Epilogue, Scalar};

use super::columns::Columns;
use super::{Input, SpmvCall, StoredKernel};
use crate::convert::as_csr;
use crate::lanes::{all_finite, centred, extent};
use crate::scatter::{Scatter, Share, Terms, sum_terms};
use crate::structure::spread_evenly;
use crate::{BsrView, CooView, CscView, EllView, Result, SparseIndex, SparseView};

/// A format that is walked an entry at a time, in lanes as [`Terms`] has them.
trait Walk<T: Element>: Sync {
    fn lanes(&self) -> usize;

    fn work_before(&self, lane: usize) -> u64;

    fn reach(&self, lanes: Range<usize>) -> Range<usize>;

    fn sample_row(&self, nth: usize, count: usize) -> usize;

    /// Gives `visit` the row, the column and the value of each entry of `lanes`.
    fn walk(&self, lanes: Range<usize>, visit: impl FnMut(usize, usize, T));
}

/// The products of a walk's entries with a vector.
struct Products<'a, W, T: Element>(W, Input<'a, T>);

impl<W: Walk<T>, T: Element> Terms<T::Acc> for Products<'_, W, T> {
    fn lanes(&self) -> usize {
        self.0.lanes()
    }

    fn work_before(&self, lane: usize) -> u64 {
        self.0.work_before(lane)
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        self.0.reach(lanes)
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        self.0.sample_row(nth, count)
    }

    fn add(&self, share: Share<'_>, sums: &mut [T::Acc]) -> Result<()> {
        let (x, [a_zero, x_zero], top) = (self.1.x, self.1.zero_points, share.rows.start);
        Scatter::<_, 1>::run(
            sums.as_chunks_mut().0,
            share.method,
            #[inline(always)]
            |sums| {
                for (lanes, _) in share.runs {
                    self.0.walk(
                        lanes,
                        #[inline(always)]
                        |row, col, value| {
                            let place = row.wrapping_sub(top);
                            if place < sums.places() {
                                let product = centred(value, a_zero).times(centred(x[col], x_zero));
                                sums.add(place, |_| product);
                            }
                        },
                    );
                }
            },
        )
    }
}

/// Each triplet is a lane.
impl<T: Element, I: SparseIndex> Walk<T> for CooView<'_, T, I> {
    fn lanes(&self) -> usize {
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

    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
        let (rows, cols) = (
            &self.row_indices()[lanes.clone()],
            &self.column_indices()[lanes.clone()],
        );
        for ((row, col), &value) in rows.iter().zip(cols).zip(&self.values()[lanes]) {
            visit(row.index(), col.index(), value);
        }
    }
}

/// The transpose of a matrix that is stored by rows, each of which is a lane.
struct Transposed<M>(M);

impl<T: Element, I: SparseIndex> Walk<T> for Transposed<BsrView<'_, T, I>> {
    fn lanes(&self) -> usize {
        self.0.shape().0
    }

    fn work_before(&self, lane: usize) -> u64 {
        super::RowSums::work_before(&self.0, lane)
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

    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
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

impl<T: Element, I: SparseIndex> Walk<T> for Transposed<EllView<'_, T, I>> {
    fn lanes(&self) -> usize {
        self.0.shape().0
    }

    fn work_before(&self, lane: usize) -> u64 {
        (self.0.offsets()[lane.div_ceil(self.0.height())].index() + 2 * lane) as u64
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        let col = |row, step| self.0.indices()[self.0.slot(row, step)].index();
        let own = lanes.filter_map(|row| {
            let last = self.0.lengths()[row].index().checked_sub(1)?;
            Some(col(row, 0)..col(row, last) + 1)
        });
        own.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end))
            .unwrap_or_default()
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.0.indices(), nth, count)
    }

    #[inline(always)]
    fn walk(&self, lanes: Range<usize>, mut visit: impl FnMut(usize, usize, T)) {
        for row in lanes {
            let slots = (self.0.slot(row, 0)..).step_by(self.0.height());
            for slot in slots.take(self.0.lengths()[row].index()) {
                visit(self.0.indices()[slot].index(), row, self.0.values()[slot]);
            }
        }
    }
}

impl<T: Element> SpmvCall<'_, T> {
    fn scatter(self, terms: &dyn Terms<T::Acc>, limit: u64) -> Result<StoredKernel> {
        let executor = self.executor;
        self.run_whole(limit, &mut |sums| {
            sum_terms((sums, 1), terms, executor, limit)
        })?;
        Ok(StoredKernel::Scatter)
    }

    pub(super) fn scatter_columns<I: SparseIndex>(
        self,
        a: CscView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (x, [a_zero, x_zero]) = (self.input.x, self.input.zero_points);
        let columns = Columns::new(a, a_zero, move |col| [centred(x[col], x_zero)]);
        self.scatter(&columns, limit)
    }

    /// [`run_stored`](Self::run_stored) for the transpose of `a`.
    pub(crate) fn run_transposed<I: SparseIndex>(
        self,
        a: SparseView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let input = self.input;
        match a {
            SparseView::Csr(csr) => self.run_stored(SparseView::Csc(csr.transposed()), limit),
            SparseView::Csc(csc) => self.run_stored(SparseView::Csr(csc.transposed()), limit),
            SparseView::Coo(coo) => self.run_stored(SparseView::Coo(coo.transposed()), limit),
            SparseView::Bsr(bsr) => self.scatter(&Products(Transposed(bsr), input), limit),
            SparseView::Ell(ell) => self.scatter(&Products(Transposed(ell), input), limit),
            SparseView::Dia(dia) => {
                self.run(&super::diagonal::Transposed::of(dia));
                Ok(StoredKernel::Diagonal)
            }
        }
    }

    /// Triplets at one position stand for their sum. Multiplying them one by one comes to the same,
    /// unless that sum is an integer that may overflow, is rounded to a narrow type, or meets an
    /// infinity. In those cases the matrix is converted.
    pub(super) fn scatter_triplets<I: SparseIndex>(
        self,
        a: CooView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (input, executor) = (self.input, self.executor);
        let may_repeat = !a.transposed().is_canonical();
        let converted = || as_csr(SparseView::Coo(a), limit);
        if may_repeat && (T::DTYPE.is_integer() || T::DTYPE != T::Acc::DTYPE) {
            self.run_csr(converted()?.view());
            return Ok(StoredKernel::Csr);
        }
        let mut kernel = StoredKernel::Scatter;
        self.run_whole(limit, &mut |sums| {
            sum_terms((sums, 1), &Products(a, input), executor, limit)?;
            if may_repeat && !all_finite(input.isa, sums) {
                kernel = StoredKernel::Csr;
                SpmvCall::new(
                    sums,
                    a.shape(),
                    input.x,
                    &Epilogue::new(),
                    input.isa,
                    executor,
                )?
                .run_csr(converted()?.view());
            }
            Ok(())
        })?;
        Ok(kernel)
    }
}
