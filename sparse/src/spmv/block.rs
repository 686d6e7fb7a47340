//! BSR: one index for a whole block, and one load of `x` for each of its columns.

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::Sums;
use crate::{BsrView, SparseIndex};

impl<T: Element, I: SparseIndex> BsrView<'_, T, I> {
    /// Whether the blocks are squares small enough to sum in scalar registers.
    fn has_small_blocks(&self) -> bool {
        matches!(self.block(), (2, 2) | (3, 3))
    }

    #[inline(always)]
    fn sum_small_blocks<const SIDE: usize>(&self, first: usize, x: &[T], sums: &mut [T::Acc]) {
        let x = x.as_chunks::<SIDE>().0;
        for (block_row, sums) in (first / SIDE..).zip(sums.as_chunks_mut::<SIDE>().0) {
            let (cols, values) = self.lane(block_row);
            let blocks = values.as_chunks::<SIDE>().0.as_chunks::<SIDE>().0;
            let mut totals = [[T::Acc::ZERO; SIDE]; SIDE];
            for (col, block) in cols.iter().zip(blocks) {
                let x = &x[col.index()];
                for (totals, row) in totals.iter_mut().zip(block) {
                    for within in 0..SIDE {
                        totals[within] =
                            totals[within].plus(row[within].widen().times(x[within].widen()));
                    }
                }
            }
            for (sum, totals) in sums.iter_mut().zip(totals) {
                *sum = totals.into_iter().fold(T::Acc::ZERO, Scalar::plus);
            }
        }
    }
}

impl<T: Element, I: SparseIndex> RowSums<T> for BsrView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        let (height, width) = self.block();
        (self.offsets()[row / height].index() * height * width + row) as u64
    }

    fn cut_at(&self, row: usize) -> usize {
        if self.has_small_blocks() {
            row - row % self.block().0
        } else {
            row
        }
    }

    #[inline(always)]
    fn sum_rows<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (height, width) = match self.block() {
            (2, 2) => return self.sum_small_blocks::<2>(first, input.x, sums),
            (3, 3) => return self.sum_small_blocks::<3>(first, input.x, sums),
            block => block,
        };
        let lanes = Sums::<T, S>::LANES;
        for (row, sum) in (first..).zip(sums) {
            let (cols, values) = self.lane(row / height);
            let (mut total, mut start) = (Sums::<T, S>::zero(simd), row % height * width);
            for col in cols {
                let (a, x) = (
                    &values[start..][..width],
                    &input.x[col.index() * width..][..width],
                );
                for (a, x) in a.chunks(lanes).zip(x.chunks(lanes)) {
                    total =
                        T::load_wide_partial(simd, a).mul_add(T::load_wide_partial(simd, x), total);
                }
                start += height * width;
            }
            *sum = total.sum();
        }
    }
}
