//! To and from dense matrices.

use tilewise_core::{Element, MatrixView, Serial, Tensor};

use crate::assemble::from_rows;
use crate::{Csr, Result, SparseIndex, SparseTensor, SparseView};

pub(crate) fn to_dense<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
) -> Result<Tensor<T>> {
    if matches!(matrix, SparseView::Coo(coo) if !coo.is_canonical()) {
        return matrix.as_csr()?.to_dense();
    }
    let (rows, cols) = matrix.shape();
    let mut dense = Tensor::zeros([rows, cols])?;
    let elements = dense.as_mut_slice();
    for (row, col, value) in matrix.entries() {
        elements[row * cols + col] = value;
    }
    Ok(dense)
}

impl<T: Element, I: SparseIndex> Csr<T, I> {
    /// The elements of a dense matrix that are not zero. [`SparseTensor`]'s methods lead on to the other formats.
    ///
    /// # Errors
    /// If the result does not fit `I` or memory.
    pub fn from_dense(dense: MatrixView<'_, T>) -> Result<Self> {
        from_rows(
            dense.size().into(),
            &Serial,
            |row| row as u64,
            |row| {
                let stored = move |col| {
                    Some((
                        I::truncate(col),
                        dense.get(row, col).filter(|&value| value != T::ZERO)?,
                    ))
                };
                (0..dense.columns()).filter_map(stored)
            },
        )
    }
}
