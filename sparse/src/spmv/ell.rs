//! The caller's own ELL: a lane for each row as far as all of them reach, so padding is never read.
#![allow(unsafe_code)]

use tilewise_core::simd::{MAX_LANES, Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::{Sums, gather};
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

    #[inline(always)]
    fn sum_rows<S: Simd>(
        &self,
        simd: S,
        first: usize,
        input: Input<'_, T>,
        mut sums: &mut [T::Acc],
    ) {
        let (x, height, lanes) = (input.x, self.height(), Sums::<T, S>::LANES);
        assert_eq!(x.len(), self.shape().1);
        let (cols, values) = (self.indices(), self.values());
        let mut top = first;
        while !sums.is_empty() {
            let count = lanes.min(height - top % height).min(sums.len());
            let group = crate::split::take(&mut sums, count);
            let (start, lengths) = (self.slot(top, 0), &self.lengths()[top..top + count]);
            let shortest = lengths.iter().min().map_or(0, |length| length.index());
            let shared = if count == lanes { shortest } else { 0 };
            let mut totals = Sums::<T, S>::zero(simd);
            for slot in (0..shared).map(|step| start + step * height) {
                // SAFETY: a validated matrix's columns are below its width, `x.len()`.
                let x = unsafe { gather(simd, x, &cols[slot..][..lanes]) };
                totals = T::load_wide(simd, &values[slot..]).mul_add(x, totals);
            }
            for (lane, (sum, total)) in group.iter_mut().zip(totals.lanes()).enumerate() {
                let slots =
                    (shared..lengths[lane].index()).map(|step| start + lane + step * height);
                *sum = slots.fold(total, |total, slot| {
                    total.plus(values[slot].widen().times(x[cols[slot].index()].widen()))
                });
            }
            top += count;
        }
    }
}
