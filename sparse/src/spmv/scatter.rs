//! Matrices whose entries do not come by rows: each product is added to its row's sum.

use tilewise_core::{Element, Epilogue, Executor, Scalar};

use super::columns::add_columns;
use super::{Input, SpmvCall, StoredKernel};
use crate::convert::as_csr;
use crate::lanes::{all_finite, centred};
use crate::scatter::{Scatter, Share, Terms, Transposed, Walk, may_repeat, must_sum_repeats};
use crate::{CooView, CscView, Result, SparseIndex, SparseView};

/// Overwrites `sums` with the product, an entry at a time.
fn sum_entries<T: Element>(
    sums: &mut [T::Acc],
    (a, input): (&impl Walk<T>, Input<'_, T>),
    executor: &dyn Executor,
    limit: u64,
) -> Result<()> {
    let terms = Terms {
        lanes: a,
        add: &|share, sums| add_entries(a, input, share, sums),
        rows: sums.len(),
        width: 1,
        limit,
    };
    terms.sum(sums, executor)
}

fn add_entries<T: Element>(
    a: &impl Walk<T>,
    input: Input<'_, T>,
    Share { rows, method, runs }: Share<'_>,
    sums: &mut [T::Acc],
) -> Result<()> {
    let (x, [a_zero, x_zero]) = (input.x, input.zero_points);
    Scatter::run(
        sums,
        method,
        #[inline(always)]
        |sums| {
            for run in runs {
                a.walk(
                    run.lanes,
                    &rows,
                    #[inline(always)]
                    |row, col, value| {
                        let place = row.wrapping_sub(rows.start);
                        if place < sums.places() {
                            sums.add(place, centred(value, a_zero).times(centred(x[col], x_zero)));
                        }
                    },
                );
            }
        },
    )
}

impl<T: Element> SpmvCall<'_, T> {
    fn scatter(self, a: &impl Walk<T>, limit: u64) -> Result<StoredKernel> {
        let (input, executor) = (self.input, self.executor);
        self.run_whole(limit, &mut |sums| {
            sum_entries(sums, (a, input), executor, limit)
        })?;
        Ok(StoredKernel::Scatter)
    }

    pub(super) fn scatter_columns<I: SparseIndex>(
        self,
        a: CscView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (input, executor) = (self.input, self.executor);
        let terms = Terms {
            lanes: &a,
            add: &move |share, sums| add_columns(a, input, share, sums),
            rows: a.shape().0,
            width: 1,
            limit,
        };
        self.run_whole(limit, &mut |sums| terms.sum(sums, executor))?;
        Ok(StoredKernel::Scatter)
    }

    /// [`run_stored`](Self::run_stored) for the transpose of `a`.
    pub(crate) fn run_transposed<I: SparseIndex>(
        self,
        a: SparseView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        match a {
            SparseView::Csr(csr) => self.run_stored(SparseView::Csc(csr.transposed()), limit),
            SparseView::Csc(csc) => self.run_stored(SparseView::Csr(csc.transposed()), limit),
            SparseView::Coo(coo) => self.run_stored(SparseView::Coo(coo.transposed()), limit),
            SparseView::Bsr(bsr) => self.scatter(&Transposed(bsr), limit),
            SparseView::Ell(ell) => self.scatter(&Transposed(ell), limit),
            SparseView::Dia(dia) => {
                self.run(&super::diagonal::Transposed::of(dia));
                Ok(StoredKernel::Diagonal)
            }
        }
    }

    /// The matrix is converted only where [repeated triplets](may_repeat) could change the result.
    pub(super) fn scatter_triplets<I: SparseIndex>(
        self,
        a: CooView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (input, executor) = (self.input, self.executor);
        let converted = || as_csr(SparseView::Coo(a), limit);
        if must_sum_repeats(a) {
            self.run_csr(converted()?.view());
            return Ok(StoredKernel::Csr);
        }
        let mut kernel = StoredKernel::Scatter;
        self.run_whole(limit, &mut |sums| {
            sum_entries(sums, (&a, input), executor, limit)?;
            if may_repeat(a) && !all_finite(input.isa, sums) {
                kernel = StoredKernel::Csr;
                let plain = &Epilogue::new();
                SpmvCall::new(sums, a.shape(), input.x, plain, input.isa, executor)?
                    .run_csr(converted()?.view());
            }
            Ok(())
        })?;
        Ok(kernel)
    }
}
