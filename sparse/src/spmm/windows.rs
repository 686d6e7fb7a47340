//! BSR, DIA and ELL with no second copy: each thread writes a few rows at a time as CSR on its
//! stack, and hands those to the kernel.

use tilewise_core::{Element, MatrixView, Scalar};

use super::call::SpmmCall;
use super::rows::Repeats;
use super::tile::work_per_entry;
use crate::assemble::accumulate;
use crate::lanes::WINDOW;
use crate::spmv::longest_run;
use crate::structure::is_shifted;
use crate::{CsrView, Entries, SparseIndex, SparseTensor, SparseView};

/// The most entries in a row of a padded format, if they fit a window and its columns fit 32 bits.
pub(super) fn longest_row<T: Element, I: SparseIndex>(a: SparseView<'_, T, I>) -> Option<usize> {
    let longest = match a {
        SparseView::Bsr(bsr) => longest_run(bsr.offsets()) * bsr.block().1,
        SparseView::Dia(dia) => dia.offsets().len(),
        SparseView::Ell(ell) => ell.lengths().iter().max().map_or(0, |len| len.index()),
        _ => return None,
    };
    (longest <= WINDOW && u32::try_from(a.shape().1).is_ok()).then_some(longest)
}

impl<A: Scalar> SpmmCall<'_, A> {
    /// Writes the columns from `left` on, given the [`longest_row`] of `a`, and those columns of B
    /// with contiguous rows.
    pub(super) fn by_windows<T: Element<Acc = A>, I: SparseIndex>(
        &mut self,
        (a, longest): (SparseView<'_, T, I>, usize),
        b: MatrixView<'_, T>,
        left: usize,
    ) {
        let ((rows, depth), factor, height) = (a.shape(), self.factor(b), WINDOW / longest.max(1));
        let has_blocks = matches!(a, SparseView::Bsr(bsr) if bsr.block().0 > 1);
        let row_work = (a.nnz() / rows.max(1) + 2) as u64 * work_per_entry::<A>(b.columns());
        let work_before = |row: usize| row_work.saturating_mul(row as u64);
        self.run_tiles(
            left..left + b.columns(),
            &work_before,
            &|first, column, sums| {
                let factor = factor.columns(column - left..column - left + sums.columns());
                let (mut offsets, mut cols, mut values) =
                    ([0; WINDOW + 1], [0; WINDOW], [T::ZERO; WINDOW]);
                for (top, sums) in (first..).step_by(height).zip(sums.row_chunks(height)) {
                    let offsets = &mut offsets[..=sums.rows()];
                    offsets.fill(0u32);
                    for (place, (row, col, value)) in
                        Entries::new(a, top..top + sums.rows()).enumerate()
                    {
                        (cols[place], values[place]) = (col as u32, value);
                        offsets[row - top + 1] += 1;
                    }
                    let (len, shape) = (accumulate(offsets) as usize, (sums.rows(), depth));
                    let window = CsrView::trusted(shape, &*offsets, &cols[..len], &values[..len]);
                    let repeats = |row| is_shifted(*window.pattern(), row, 0);
                    factor.sum_tile(
                        window,
                        has_blocks.then_some::<Repeats<'_>>(&repeats),
                        0,
                        sums,
                    );
                }
            },
        );
    }
}
