//! Operands of any layout and type, as rows of `c64`.

use tilewise_core::{Element, Shape, TensorView, c64, with_dtype};
use tilewise_sparse::dispatch::{DispatchError, Operand};
use tilewise_sparse::{Csr, CsrView, SparseTensor, SparseView};

/// A batch of matrices that can be read a row at a time.
pub(super) trait Rows {
    /// Calls `visit` with the column and value of each stored entry of a row.
    fn row(&self, matrix: usize, row: usize, visit: &mut dyn FnMut(usize, c64));
}

/// A host operand, given the shape `own` and then broadcast to `batched`.
pub(super) fn rows<'a>(
    x: &'a dyn Operand,
    own: Shape,
    batched: Shape,
) -> Result<Box<dyn Rows + 'a>, DispatchError> {
    with_dtype!(x.dtype(), T => typed::<T>(x, own, batched))
}

fn typed<'a, T: Element>(
    x: &'a dyn Operand,
    own: Shape,
    batched: Shape,
) -> Result<Box<dyn Rows + 'a>, DispatchError> {
    if !x.is_sparse() {
        return Ok(Box::new(x.dense::<T>()?.reshaped(own)?.broadcast(batched)?));
    }
    Ok(match x.sparse::<T>()? {
        SparseView::Csr(csr) => Box::new(csr),
        other => Box::new(other.to_csr()?),
    })
}

impl<T: Element> Rows for TensorView<'_, T> {
    fn row(&self, mut matrix: usize, row: usize, visit: &mut dyn FnMut(usize, c64)) {
        const INSIDE: &str = "the batch has that matrix";
        let (shape, mut view) = (self.shape(), *self);
        for axis in (0..shape.rank() - 2).rev() {
            view = view.select(axis, matrix % shape[axis]).expect(INSIDE);
            matrix /= shape[axis];
        }
        let matrix = view.into_matrix().expect(INSIDE);
        for column in 0..matrix.columns() {
            visit(column, matrix.get(row, column).unwrap_or_default().to_c64());
        }
    }
}

impl<T: Element> Rows for CsrView<'_, T> {
    fn row(&self, _: usize, row: usize, visit: &mut dyn FnMut(usize, c64)) {
        let (columns, values) = CsrView::row(self, row).unwrap_or_default();
        for (&column, value) in columns.iter().zip(values) {
            visit(column as usize, value.to_c64());
        }
    }
}

impl<T: Element> Rows for Csr<T> {
    fn row(&self, matrix: usize, row: usize, visit: &mut dyn FnMut(usize, c64)) {
        Rows::row(&self.view(), matrix, row, visit);
    }
}
