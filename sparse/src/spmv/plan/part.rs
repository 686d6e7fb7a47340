//! Some rows of a matrix in one layout, with as much of their pattern as the layout lacks.
//!
//! Indices that are borrowed or shared cost nothing, and stay. Others are kept only if the layout
//! needs them, so that a plan is little larger than its layout.

use core::ops::Range;

use tilewise_core::{Element, Executor, Scalar};

use super::layout::{Layout, Outline};
use crate::format::work_before;
use crate::lanes::{WINDOW, all_finite, centred};
use crate::memory::copy_on;
use crate::split::{Bands, share, take};
use crate::spmv::{Input, RowSums};
use crate::storage::{Lent, Shared};
use crate::{CsrCow, PatternView, Result, SparseIndex, Storage, long_sum};

#[derive(Clone, Debug)]
pub(super) struct Part<'a, T: Element, I> {
    /// Its rows in the whole matrix. Its methods count rows from the first of these.
    pub rows: Range<usize>,
    pub layout: Layout<T, I>,
    width: usize,
    offsets: Lent<'a, I>,
    indices: Option<Lent<'a, I>>,
}

impl<'a, T: Element, I: SparseIndex> Part<'a, T, I> {
    /// `layout` was made from `a`, which has the rows from `top` on.
    pub(super) fn new(top: usize, a: CsrCow<'a, T, I>, layout: Layout<T, I>) -> Self {
        let (height, width) = a.shape();
        let (offsets, indices) = a.into_pattern_and_values().0.into_storage();
        Self {
            rows: top..top + height,
            layout,
            width,
            offsets,
            indices: Some(indices),
        }
    }

    /// Frees the indices, unless the layout needs them.
    pub(super) fn without_spare_indices(mut self) -> Self {
        self.indices.take_if(|_| !self.layout.needs_columns());
        self
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn offsets(&self) -> &[I] {
        &self.offsets
    }

    pub(super) fn nnz(&self) -> usize {
        self.offsets[self.rows.len()].index()
    }

    /// The pattern, if its indices have been kept.
    pub(super) fn pattern(&self) -> Option<PatternView<'_, I>> {
        let shape = (self.rows.len(), self.width);
        Some(PatternView::trusted(
            shape,
            &self.offsets,
            self.indices.as_deref()?,
        ))
    }

    fn outline(&self) -> Outline<'_, I> {
        Outline {
            offsets: &self.offsets,
            indices: self.indices.as_deref().unwrap_or_default(),
        }
    }

    /// Overwrites `indices` and `values` with the entries, in the order of CSR.
    pub(super) fn read_into(&self, mut indices: &mut [I], mut values: &mut [T], on: &dyn Executor) {
        let offsets = self.offsets();
        let work = |row| work_before(offsets, row);
        let mut bands = Bands::new(self.rows.len(), on, &work).map(|rows| {
            let rows = self.cut_at(rows.start)..self.cut_at(rows.end);
            let len = offsets[rows.end].index() - offsets[rows.start].index();
            (rows, take(&mut indices, len), take(&mut values, len))
        });
        share(on, &mut bands, &|(rows, indices, values)| {
            let first = offsets[rows.start].index();
            self.layout.read_back(self.outline(), rows, &mut |entry| {
                indices[entry.position - first] = I::truncate(entry.col);
                values[entry.position - first] = entry.value;
            });
        });
    }

    /// Takes the pattern of `a`, which equals its own, if that can be shared. The next matrix that
    /// shares it is then recognised by its address.
    pub(super) fn share_pattern(&mut self, a: CsrCow<'_, T, I>) {
        let arrays = a.into_pattern_and_values().0.into_storage();
        if let (Lent::Shared(offsets), Lent::Shared(indices)) = arrays {
            (self.offsets, self.indices) = (Lent::Shared(offsets), Some(Lent::Shared(indices)));
        }
    }

    /// Copies the borrowed arrays that the layout needs, and forgets the other borrowed ones.
    pub(super) fn into_owned(self, executor: &dyn Executor) -> Result<Part<'static, T, I>> {
        let own = |array: Lent<'_, I>| -> Result<Lent<'static, I>> {
            Ok(Lent::Shared(match array {
                Lent::Borrowed(array) => Shared::from_array(copy_on(array, executor)?),
                Lent::Shared(array) => array,
            }))
        };
        let stays = |indices: &_| self.layout.needs_columns() || matches!(indices, Lent::Shared(_));
        Ok(Part {
            offsets: own(self.offsets)?,
            indices: self.indices.filter(stays).map(own).transpose()?,
            rows: self.rows,
            layout: self.layout,
            width: self.width,
        })
    }

    /// Overwrites `sums` with those of the true entries, one at a time.
    fn sum_entries(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let ([a_zero, x_zero], rows) = (input.zero_points, first..first + sums.len());
        sums.fill(T::Acc::ZERO);
        self.layout.read_back(self.outline(), rows, &mut |entry| {
            let product = centred(entry.value, a_zero).times(centred(input.x[entry.col], x_zero));
            sums[entry.row - first] = sums[entry.row - first].plus(product);
        });
    }

    /// Against an infinity the zeros that pad a layout would make a NaN, so every row whose sum is not
    /// finite is summed again from its true entries.
    #[cold]
    fn sum_again(&self, first: usize, x: &[T], sums: &mut [T::Acc]) {
        let (mut exact, rows) = ([[T::Acc::ZERO; 2]; WINDOW], first..first + sums.len());
        self.layout.read_back(self.outline(), rows, &mut |entry| {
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

impl<T: Element, I: SparseIndex> RowSums<T> for Part<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        match &self.layout {
            // Its windows were cut by the work in CSR.
            Layout::Ell(_) => work_before(&self.offsets, row),
            Layout::Diagonal(strips) => strips.work_before(row),
            Layout::Block(bsr) => bsr.view().work_before(row),
            Layout::Sweep(bands) => bands.work_before(row),
        }
    }

    fn has_tall_windows(&self) -> bool {
        matches!(self.layout, Layout::Sweep(_))
    }

    fn cut_at(&self, row: usize) -> usize {
        match &self.layout {
            Layout::Ell(sliced) => sliced.cut_at(row),
            Layout::Diagonal(strips) => strips.cut_at(row),
            Layout::Block(bsr) => bsr.view().cut_at(row),
            Layout::Sweep(bands) => bands.cut_at(row),
        }
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        if const { T::DTYPE.is_integer() } && input.has_matrix_zero_point() {
            return self.sum_entries(first, input, sums);
        }
        match &self.layout {
            Layout::Ell(sliced) => sliced.sum_rows(first, input, sums),
            Layout::Diagonal(strips) => strips.sum_rows(first, input, sums),
            Layout::Block(bsr) => bsr.view().sum_rows(first, input, sums),
            // It has no padding.
            Layout::Sweep(bands) => return bands.sum_rows(first, input, sums),
        }
        if !all_finite(input.isa, sums) {
            self.sum_again(first, input.x, sums);
        }
    }
}
