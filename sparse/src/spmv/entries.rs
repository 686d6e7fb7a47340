//! The kernel of last resort, for any format and zero points: one stored entry at a time.

use tilewise_core::{Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::{WINDOW, centred};
use crate::{Entries, SparseIndex, SparseTensor, SparseView, long_sum};

impl<T: Element, I: SparseIndex> RowSums<T> for SparseView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        (self.nnz() / self.shape().0.max(1) + 2) as u64 * row as u64
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let ([a_zero, x_zero], mut lost) = (input.zero_points, [T::Acc::ZERO; WINDOW]);
        sums.fill(T::Acc::ZERO);
        for (row, col, value) in Entries::new(*self, first..first + sums.len()).centred(a_zero) {
            let product = value.times(centred(input.x[col], x_zero));
            long_sum::add(&mut sums[row - first], &mut lost[row - first], product);
        }
    }
}
