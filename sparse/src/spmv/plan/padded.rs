//! Running a layout that has zeros where the matrix has no entry.

use tilewise_core::{Element, Scalar};

use super::layout::Layout;
use super::source::Outline;
use crate::format::work_before;
use crate::lanes::{WINDOW, all_finite};
use crate::spmv::{Input, RowSums};
use crate::{SparseIndex, long_sum};

/// Against an infinity the zeros would make a NaN, so every row whose sum is not finite is summed
/// again from its true entries.
pub(super) struct Padded<'a, T: Element, I> {
    sums: &'a dyn RowSums<T>,
    layout: &'a Layout<T, I>,
    outline: Outline<'a, I>,
}

impl<'a, T: Element, I: SparseIndex> Padded<'a, T, I> {
    /// `sums` is the kernel of `layout`.
    pub(super) fn new(
        sums: &'a dyn RowSums<T>,
        layout: &'a Layout<T, I>,
        outline: Outline<'a, I>,
    ) -> Self {
        Self {
            sums,
            layout,
            outline,
        }
    }

    #[cold]
    fn sum_again(&self, first: usize, x: &[T], sums: &mut [T::Acc]) {
        let (mut exact, rows) = ([[T::Acc::ZERO; 2]; WINDOW], first..first + sums.len());
        self.layout.read_back(self.outline, rows, &mut |entry| {
            let [total, lost] = &mut exact[entry.row - first];
            long_sum::add(total, lost, entry.value.widen().times(x[entry.col].widen()));
        });
        for (sum, [total, _]) in sums.iter_mut().zip(exact) {
            if !sum.is_finite() {
                *sum = total;
            }
        }
    }
}

impl<T: Element, I: SparseIndex> RowSums<T> for Padded<'_, T, I> {
    /// The work in CSR, by which [`Sliced`](super::sliced::Sliced) has cut its windows.
    fn work_before(&self, row: usize) -> u64 {
        match self.layout {
            Layout::Ell(_) => work_before(self.outline.offsets, row),
            _ => self.sums.work_before(row),
        }
    }

    fn cut_at(&self, row: usize) -> usize {
        self.sums.cut_at(row)
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        self.sums.sum_rows(first, input, sums);
        if !all_finite(input.isa, sums) {
            self.sum_again(first, input.x, sums);
        }
    }
}
