//! BSR: one index for a whole block, and one load of `x` for each of its columns.

use core::ops::Range;

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, VectorLoops, longest_run, sum_by_steps};
use crate::lanes::Sums;
use crate::long_sum::longest_chain;
use crate::{BsrView, SparseIndex};

/// The most terms that one row of a block adds to a chain, as a vector has at least two lanes.
fn chain_per_block((_, width): (usize, usize)) -> usize {
    width.div_ceil(2)
}

/// Whether one block is narrow enough to be summed at once.
pub(super) fn suits<T: Element>(block: (usize, usize)) -> bool {
    chain_per_block(block) <= longest_chain::<T::Acc>()
}

/// Some of the blocks of each row, by their places in it, or all of them.
struct Blocks<'a, T, I>(BsrView<'a, T, I>, Option<Range<usize>>);

impl<'a, T: Element, I: SparseIndex> Blocks<'a, T, I> {
    #[inline(always)]
    fn lane(&self, block_row: usize) -> (&'a [I], &'a [T]) {
        let (cols, values) = self.0.lane(block_row);
        let Some(steps) = &self.1 else {
            return (cols, values);
        };
        let (start, end) = (steps.start.min(cols.len()), steps.end.min(cols.len()));
        let area = self.0.block().0 * self.0.block().1;
        (&cols[start..end], &values[start * area..end * area])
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
        // Squares this small are summed whole, in scalar registers.
        if matches!(self.block(), (2, 2) | (3, 3)) {
            row - row % self.block().0
        } else {
            row
        }
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (height, end) = (self.block().0, first + sums.len());
        let longest = || longest_run(&self.offsets()[first / height..=end.div_ceil(height)]);
        let most = longest_chain::<T::Acc>() / chain_per_block(self.block());
        sum_by_steps(sums, (&longest, most), &mut |steps, sums| {
            Blocks(*self, steps).sum_vectorized(first, input, sums);
        });
    }
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for Blocks<'_, T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (height, width) = match self.0.block() {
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
