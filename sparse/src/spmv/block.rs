//! BSR: one index for a whole block, and one load of `x` for each of its columns.

use core::ops::Range;

use tilewise_core::simd::{Simd, Vector, prefetch};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, VectorLoops, longest_run, sum_by_steps};
use crate::lanes::{Sums, centred, centred_lanes};
use crate::long_sum::longest_chain;
use crate::{BsrView, SparseIndex};

/// How far ahead the values of 3×3 blocks are asked for.
const PREFETCH_BYTES: usize = 2048;

/// The most terms that one row of a block adds to a chain, as a vector has at least two lanes.
fn chain_per_block((_, width): (usize, usize)) -> usize {
    width.div_ceil(2)
}

/// Whether one block is narrow enough to be summed at once.
pub(super) fn suits<T: Element>(block: (usize, usize)) -> bool {
    chain_per_block(block) <= longest_chain::<T::Acc>()
}

/// Whether the kernel has loops for such blocks, or their rows fill a vector.
#[cfg(feature = "alloc")]
pub(super) fn is_fast<T: Element>(block: (usize, usize)) -> bool {
    matches!(block, (2, 2) | (3, 3) | (_, 4..)) && suits::<T>(block)
}

/// A vector that starts with three elements of `source`, which has a whole vector if it `has_room`.
#[inline(always)]
fn load_three<T: Element, S: Simd>(simd: S, source: &[T], has_room: bool) -> Sums<T, S> {
    match has_room {
        true => T::load_wide(simd, source),
        false => T::load_wide_partial(simd, &source[..3]),
    }
}

/// Some of the blocks of each row, by their places in it, or all of them.
struct Blocks<'a, T, I>(BsrView<'a, T, I>, Option<Range<usize>>);

impl<'a, T: Element, I: SparseIndex> Blocks<'a, T, I> {
    /// The block columns of a row of blocks, and the values from its first block to the matrix's last.
    #[inline(always)]
    fn lane(&self, block_row: usize) -> (&'a [I], &'a [T]) {
        let (mut span, (height, width)) = (self.0.span(block_row), self.0.block());
        if let Some(steps) = &self.1 {
            span = span.end.min(span.start + steps.start)..span.end.min(span.start + steps.end);
        }
        let (_, cols, values) = self.0.into_parts();
        (&cols[span.clone()], &values[span.start * height * width..])
    }

    /// Each row of a 3×3 block goes in one vector, whose other lanes read on and are never summed.
    #[inline(always)]
    fn sum_threes<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (lanes, x_zero) = (Sums::<T, S>::LANES, input.zero_points[1]);
        for (block_row, sums) in (first / 3..).zip(sums.as_chunks_mut::<3>().0) {
            let (cols, mut values) = self.lane(block_row);
            let mut totals = [Sums::<T, S>::zero(simd); 3];
            for col in cols {
                prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
                let x = &input.x[3 * col.index()..];
                let has_room = x.len() >= lanes && values.len() >= 9 + lanes;
                let x = centred_lanes(load_three(simd, x, has_room), x_zero);
                for (row, total) in totals.iter_mut().enumerate() {
                    *total = load_three(simd, &values[3 * row..], has_room).mul_add(x, *total);
                }
                values = &values[9..];
            }
            for (sum, total) in sums.iter_mut().zip(totals) {
                let [left, middle, right, ..] = total.lanes();
                *sum = left.plus(middle).plus(right);
            }
        }
    }

    #[inline(always)]
    fn sum_small_blocks<const SIDE: usize>(
        &self,
        first: usize,
        input: Input<'_, T>,
        sums: &mut [T::Acc],
    ) {
        let (x, x_zero) = (input.x.as_chunks::<SIDE>().0, input.zero_points[1]);
        for (block_row, sums) in (first / SIDE..).zip(sums.as_chunks_mut::<SIDE>().0) {
            let (cols, values) = self.lane(block_row);
            let blocks = values.as_chunks::<SIDE>().0.as_chunks::<SIDE>().0;
            let mut totals = [[T::Acc::ZERO; SIDE]; SIDE];
            for (col, block) in cols.iter().zip(blocks) {
                let x = x[col.index()].map(|x| centred(x, x_zero));
                for (totals, row) in totals.iter_mut().zip(block) {
                    for within in 0..SIDE {
                        totals[within] = totals[within].plus(row[within].widen().times(x[within]));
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
        // Squares this small are summed whole.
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
            (2, 2) => return self.sum_small_blocks::<2>(first, input, sums),
            (3, 3) if const { Sums::<T, S>::LANES >= 3 } => {
                return self.sum_threes(simd, first, input, sums);
            }
            (3, 3) => return self.sum_small_blocks::<3>(first, input, sums),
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
                    let x = centred_lanes(T::load_wide_partial(simd, x), input.zero_points[1]);
                    total = T::load_wide_partial(simd, a).mul_add(x, total);
                }
                start += height * width;
            }
            *sum = total.sum();
        }
    }
}
