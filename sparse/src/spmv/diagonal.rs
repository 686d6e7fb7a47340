//! DIA: no indices and no gathers. A strip of rows stays in registers while the diagonals pass.

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, VectorLoops, sum_by_steps};
use crate::format::{column_on_diagonal, rows_on_diagonal};
use crate::lanes::{Sums, centred, centred_lanes};
use crate::long_sum::longest_chain;
use crate::{DiaView, SparseIndex};

/// The height of a strip, in vectors.
const VECTORS: usize = 4;

impl<T: Element, I: SparseIndex> RowSums<T> for DiaView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        (row as u64).saturating_mul(self.offsets().len() as u64 + 1) / 2
    }

    /// Strips start at the same rows however the work is cut, so each row is rounded one way.
    fn cut_at(&self, row: usize) -> usize {
        const TALLEST_STRIP: usize = VECTORS * tilewise_core::simd::MAX_LANES;
        if row == self.shape().0 {
            row
        } else {
            row - row % TALLEST_STRIP
        }
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (count, cols) = (self.offsets().len(), self.shape().1);
        sum_by_steps(
            sums,
            (&|| count, longest_chain::<T::Acc>()),
            &mut |steps, sums| {
                let some = steps.unwrap_or(0..count);
                let values = &self.values()[some.start * cols..some.end * cols];
                DiaView::<T>::trusted(self.shape(), &self.offsets()[some], values)
                    .sum_vectorized(first, input, sums);
            },
        );
    }
}

impl<T: Element> VectorLoops<T> for DiaView<'_, T> {
    /// This kernel has no gathers, so it gains from the widest vectors.
    #[inline(never)]
    fn sum_vectorized(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        input.isa.run(super::SumRows(self, first, input, sums));
    }

    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (x, x_zero, lanes) = (input.x, input.zero_points[1], Sums::<T, S>::LANES);
        let (height, cols) = (VECTORS * lanes, x.len());
        let diagonals = || {
            self.offsets()
                .iter()
                .zip(self.values().chunks_exact(cols.max(1)))
        };
        for (top, sums) in (first..).step_by(height).zip(sums.chunks_mut(height)) {
            let rows = top..top + sums.len();
            // The columns of a diagonal that crosses the whole of a full strip.
            let crossing = |offset: i64| {
                let col = usize::try_from((top as i64).checked_add(offset)?).ok()?;
                (rows.len() == height && col < cols && height <= cols - col)
                    .then(|| col..col + height)
            };
            let mut totals = [Sums::<T, S>::zero(simd); VECTORS];
            let mut at_an_edge = false;
            for (&offset, values) in diagonals() {
                let Some(span) = crossing(offset) else {
                    at_an_edge = true;
                    continue;
                };
                let (values, x) = (&values[span.clone()], &x[span]);
                for (vector, total) in totals.iter_mut().enumerate() {
                    let a = T::load_wide(simd, &values[vector * lanes..]);
                    let x = centred_lanes(T::load_wide(simd, &x[vector * lanes..]), x_zero);
                    *total = a.mul_add(x, *total);
                }
            }
            if sums.len() == height {
                for (vector, total) in totals.into_iter().enumerate() {
                    total.store(&mut sums[vector * lanes..]);
                }
            } else {
                sums.fill(T::Acc::ZERO);
            }
            if !at_an_edge {
                continue;
            }
            for (&offset, values) in diagonals().filter(|(offset, _)| crossing(**offset).is_none())
            {
                for row in rows_on_diagonal(offset, rows.clone(), cols) {
                    let (sum, col) = (&mut sums[row - top], column_on_diagonal(offset, row));
                    *sum = sum.plus(values[col].widen().times(centred(x[col], x_zero)));
                }
            }
        }
    }
}

/// The transpose of a DIA matrix. DIA keeps each value under its column, so a row of the transpose
/// finds its values at its own place in each diagonal.
#[cfg(feature = "alloc")]
pub(super) struct Transposed<'a, T>(DiaView<'a, T>);

#[cfg(feature = "alloc")]
impl<'a, T: Element> Transposed<'a, T> {
    pub(super) fn of<I: SparseIndex>(a: DiaView<'a, T, I>) -> Self {
        let (shape, (offsets, values)) = (a.shape(), a.into_parts());
        Self(DiaView::trusted(shape, offsets, values))
    }
}

#[cfg(feature = "alloc")]
impl<T: Element> RowSums<T> for Transposed<'_, T> {
    fn work_before(&self, row: usize) -> u64 {
        self.0.work_before(row)
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (count, (rows, cols)) = (self.0.offsets().len(), self.0.shape());
        let [a_zero, x_zero] = input.zero_points;
        sum_by_steps(
            sums,
            (&|| count, longest_chain::<T::Acc>()),
            &mut |steps, sums| {
                sums.fill(T::Acc::ZERO);
                for diagonal in steps.unwrap_or(0..count) {
                    let offset = self.0.offsets()[diagonal].saturating_neg();
                    let own = rows_on_diagonal(offset, first..first + sums.len(), rows);
                    let x = input.x.get(column_on_diagonal(offset, own.start)..);
                    let values = &self.0.values()[diagonal * cols..][own.clone()];
                    let factors = values.iter().zip(x.unwrap_or_default());
                    for (sum, (&value, &x)) in sums[own.start - first..].iter_mut().zip(factors) {
                        *sum = sum.plus(centred(value, a_zero).times(centred(x, x_zero)));
                    }
                }
            },
        );
    }
}
