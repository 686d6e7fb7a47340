//! Formats whose entries do not come by rows: each product is added to its row's sum.
#![allow(unsafe_code)]

use core::hint::assert_unchecked;

use tilewise_core::{Element, Epilogue, Executor, Scalar};

use super::{Input, SpmvCall, StoredKernel};
use crate::convert::as_csr;
use crate::lanes::{all_finite, centred};
use crate::scatter::{Method, Scatter};
use crate::split::{Bands, Outcome, share, take};
use crate::{CooView, CscView, Result, SparseIndex, SparseView};

/// Overwrites `sums` with the product of `a` and `W` vectors, whose elements `factors` gives for each
/// column. Each thread passes over the columns once, and keeps to its own band of rows.
pub(crate) fn by_columns<T: Element, I: SparseIndex, const W: usize>(
    mut sums: &mut [T::Acc],
    (a, a_zero): (CscView<'_, T, I>, T::Acc),
    factors: impl Fn(usize) -> [T::Acc; W] + Sync,
    executor: &dyn Executor,
    limit: u64,
) -> Result<()> {
    let (columns, outcome) = (a.transposed(), Outcome::default());
    let (pattern, values) = (*columns.pattern(), columns.values());
    let method = Method::fastest::<T::Acc>(a.shape(), values.len(), limit);
    let bands = Bands::of_columns(pattern.shape(), values.len(), executor, &|row| row as u64);
    let mut parts = bands.map(|rows| (rows.clone(), take(&mut sums, rows.len() * W)));
    share(executor, &mut parts, &|(rows, sums)| {
        let (is_whole, indices) = (
            rows.len() == a.shape().0,
            &pattern.indices()[..values.len()],
        );
        outcome.record(Scatter::<_, W>::run(
            sums.as_chunks_mut().0,
            method,
            #[inline(always)]
            |sums| {
                let (mut start, top) = (0, rows.start);
                for (col, end) in pattern.offsets()[1..].iter().enumerate() {
                    let (mut span, factors) = (start..end.index(), factors(col));
                    start = span.end;
                    if !is_whole {
                        span = pattern.span_within(col, rows.clone());
                    }
                    // SAFETY: a validated matrix's offsets rise, and stay within its values.
                    unsafe { assert_unchecked(span.start <= span.end && span.end <= values.len()) };
                    for (row, &value) in indices[span.clone()].iter().zip(&values[span]) {
                        let (place, value) = (row.index() - top, centred(value, a_zero));
                        // SAFETY: a validated matrix's columns are sorted and lie within its
                        // shape, so the span has only rows of this band.
                        unsafe { assert_unchecked(place < sums.places()) };
                        sums.add(place, |lane| value.times(factors[lane]));
                    }
                }
            },
        ));
    });
    outcome.result()
}

impl<T: Element> SpmvCall<'_, T> {
    pub(super) fn scatter_columns<I: SparseIndex>(
        self,
        a: CscView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (
            Input {
                x,
                zero_points: [a_zero, x_zero],
                ..
            },
            executor,
        ) = (self.input, self.executor);
        self.run_whole(limit, &mut |sums| {
            by_columns(
                sums,
                (a, a_zero),
                move |col| [centred(x[col], x_zero)],
                executor,
                limit,
            )
        })?;
        Ok(StoredKernel::Scatter)
    }

    /// Triplets at one position stand for their sum. Multiplying them one by one comes to the same,
    /// unless that sum is an integer that may overflow, is rounded to a narrow type, or meets an
    /// infinity. In those cases the matrix is converted.
    pub(super) fn scatter_triplets<I: SparseIndex>(
        self,
        a: CooView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let (
            Input {
                x,
                zero_points: [a_zero, x_zero],
                isa,
            },
            executor,
        ) = (self.input, self.executor);
        let may_repeat = !a.transposed().is_canonical();
        let converted = || as_csr(SparseView::Coo(a), limit);
        if may_repeat && (T::DTYPE.is_integer() || T::DTYPE != T::Acc::DTYPE) {
            self.run(&converted()?.view());
            return Ok(StoredKernel::Csr);
        }
        let mut kernel = StoredKernel::Scatter;
        self.run_whole(limit, &mut |sums| {
            let (rows, cols, values) = (a.row_indices(), a.column_indices(), a.values());
            let method = Method::single::<T::Acc>(values.len());
            Scatter::<_, 1>::run(
                sums.as_chunks_mut().0,
                method,
                #[inline(always)]
                |sums| {
                    for ((row, col), &value) in rows.iter().zip(cols).zip(values) {
                        let product = centred(value, a_zero).times(centred(x[col.index()], x_zero));
                        sums.add(row.index(), |_| product);
                    }
                },
            )?;
            if may_repeat && !all_finite(isa, sums) {
                kernel = StoredKernel::Csr;
                SpmvCall::new(sums, a.shape(), x, &Epilogue::new(), isa, executor)?
                    .run(&converted()?.view());
            }
            Ok(())
        })?;
        Ok(kernel)
    }
}
