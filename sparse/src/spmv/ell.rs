//! SpMV on the caller's ELL. Each row takes a vector lane for as many steps as all the vector's
//! rows have, and is finished in scalar code, so padding is never read.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::simd::{MAX_LANES, Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, VectorLoops, sum_by_steps};
use crate::lanes::{Sums, gather};
use crate::long_sum::longest_chain;
use crate::{EllView, SparseIndex};

impl<T: Element, I: SparseIndex> RowSums<T> for EllView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        (self.offsets()[row / self.height()].index() + 2 * row) as u64
    }

    /// Vectors hold the same rows however the work is cut, so each row is rounded one way.
    fn cut_at(&self, row: usize) -> usize {
        if row == self.shape().0 {
            row
        } else {
            row - row % self.height() % MAX_LANES
        }
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let lengths = &self.lengths()[first..first + sums.len()];
        let longest = || lengths.iter().copied().fold(I::default(), I::max).index();
        sum_by_steps(
            sums,
            (&longest, longest_chain::<T::Acc>()),
            &mut |steps, sums| {
                Steps(*self, steps.unwrap_or(0..usize::MAX)).sum_vectorized(first, input, sums);
            },
        );
    }
}

/// Some of the entries of each row, by their places in it.
struct Steps<'a, T, I>(EllView<'a, T, I>, Range<usize>);

impl<T: Element, I: SparseIndex> VectorLoops<T> for Steps<'_, T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(
        &self,
        simd: S,
        first: usize,
        input: Input<'_, T>,
        mut sums: &mut [T::Acc],
    ) {
        let Self(a, steps) = self;
        let (x, height, lanes) = (input.x, a.height(), Sums::<T, S>::LANES);
        assert_eq!(x.len(), a.shape().1);
        let (cols, values) = (a.indices(), a.values());
        let mut top = first;
        while !sums.is_empty() {
            let count = lanes.min(height - top % height).min(sums.len());
            let group = crate::split::take(&mut sums, count);
            let (start, lengths) = (a.slot(top, 0), &a.lengths()[top..top + count]);
            let shortest = lengths.iter().min().map_or(0, |length| length.index());
            let shared = if count == lanes {
                shortest.min(steps.end).max(steps.start)
            } else {
                steps.start
            };
            let mut totals = Sums::<T, S>::zero(simd);
            for slot in (steps.start..shared).map(|step| start + step * height) {
                // SAFETY: a validated matrix's columns are below its width, `x.len()`.
                let x = unsafe { gather(simd, x, &cols[slot..][..lanes]) };
                totals = T::load_wide(simd, &values[slot..]).mul_add(x, totals);
            }
            for (lane, (sum, total)) in group.iter_mut().zip(totals.lanes()).enumerate() {
                *sum = total;
                for step in shared..lengths[lane].index().min(steps.end) {
                    let slot = start + lane + step * height;
                    *sum = sum.plus(values[slot].widen().times(x[cols[slot].index()].widen()));
                }
            }
            top += count;
        }
    }
}
