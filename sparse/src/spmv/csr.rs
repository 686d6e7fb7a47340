//! CSR: a dot product for each row, in two vectors where the row is long enough.
#![allow(unsafe_code)]

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::{Sums, centred, centred_lanes, gather};
use crate::{CsrView, SparseIndex};

impl<T: Element, I: SparseIndex> RowSums<T> for CsrView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        CsrView::work_before(self, row)
    }

    #[inline(always)]
    fn sum_rows<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let Input {
            x,
            zero_points: [a_zero, x_zero],
        } = input;
        assert_eq!(x.len(), self.shape().1);
        let lanes = Sums::<T, S>::LANES;
        for (sum, (cols, values)) in sums.iter_mut().zip(self.lanes(first..self.shape().0)) {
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
