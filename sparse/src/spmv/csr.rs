//! CSR: a dot product for each row, in two vectors where the row is long enough.
#![allow(unsafe_code)]

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, VectorLoops};
use crate::format::offsets_of_sorted;
use crate::lanes::{Sums, WINDOW, centred, centred_lanes, gather};
use crate::long_sum::{first_long_row, longest_chain, needs_blocks, sum_in_blocks};
use crate::split::take;
use crate::{CooView, CsrView, SparseIndex};

/// A row is summed in at least this many chains: two vectors of two lanes.
const FEWEST_CHAINS: usize = 4;

impl<T: Element, I: SparseIndex> RowSums<T> for CsrView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        self.pattern().work_before(row)
    }

    fn sum_rows(&self, mut first: usize, input: Input<'_, T>, mut sums: &mut [T::Acc]) {
        if const { needs_blocks::<T::Acc>() } {
            let longest = FEWEST_CHAINS.saturating_mul(longest_chain::<T::Acc>());
            while let Some(row) = first_long_row(self.offsets(), first..first + sums.len(), longest)
            {
                self.sum_vectorized(first, input, take(&mut sums, row - first));
                let steps = (self.span(row..row + 1), longest);
                sum_in_blocks::<_, 1>(take(&mut sums, 1), steps, &mut |block, sum| {
                    self.with_piece(block, |piece| piece.sum_vectorized(0, input, sum));
                });
                first = row + 1;
            }
        }
        self.sum_vectorized(first, input, sums);
    }
}

/// COO runs as CSR, with the offsets computed a window of rows at a time. It must be canonical, and
/// its number of entries must fit `I`.
impl<T: Element, I: SparseIndex> RowSums<T> for CooView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        self.span(0..row).end as u64 + 2 * row as u64
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let span = self.span(first..first + sums.len());
        let offsets = &mut [I::default(); WINDOW + 1][..=sums.len()];
        offsets_of_sorted(&self.row_indices()[span.clone()], first, offsets);
        let (cols, values) = (&self.column_indices()[span.clone()], &self.values()[span]);
        CsrView::trusted((sums.len(), self.shape().1), &*offsets, cols, values)
            .sum_rows(0, input, sums);
    }
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for CsrView<'_, T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let Input {
            x,
            zero_points: [a_zero, x_zero],
            ..
        } = input;
        assert_eq!(x.len(), self.shape().1);
        let lanes = Sums::<T, S>::LANES;
        let (mut start, all) = (
            self.offsets()[first].index(),
            (self.indices(), self.values()),
        );
        for (sum, end) in sums.iter_mut().zip(&self.offsets()[first + 1..]) {
            let span = core::mem::replace(&mut start, end.index())..end.index();
            // SAFETY: a validated matrix's offsets rise, and stay within its indices and values.
            let (cols, values) =
                unsafe { (all.0.get_unchecked(span.clone()), all.1.get_unchecked(span)) };
            let (mut total, mut done) = (T::Acc::ZERO, 0);
            if cols.len() >= 2 * lanes {
                let mut totals = [Sums::<T, S>::zero(simd); 2];
                for (cols, values) in cols
                    .chunks_exact(2 * lanes)
                    .zip(values.chunks_exact(2 * lanes))
                {
                    for (half, total) in totals.iter_mut().enumerate() {
                        // SAFETY: a validated matrix's columns are below its width, `x.len()`.
                        let x = unsafe { gather(simd, x, &cols[half * lanes..]) };
                        let a = T::load_wide(simd, &values[half * lanes..]);
                        *total = centred_lanes(a, a_zero).mul_add(centred_lanes(x, x_zero), *total);
                    }
                    done += 2 * lanes;
                }
                total = (totals[0] + totals[1]).sum();
            }
            // The bound on the count keeps the compiler from unrolling so short a loop.
            for (col, &value) in cols[done..].iter().zip(&values[done..]).take(2 * lanes) {
                // SAFETY: as above.
                let x = unsafe { *x.get_unchecked(col.index()) };
                total = total.plus(centred(value, a_zero).times(centred(x, x_zero)));
            }
            *sum = total;
        }
    }
}
