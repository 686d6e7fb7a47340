//! To and from dense matrices.

use tilewise_core::{Element, MatrixView, Serial, Tensor};

use crate::assemble::RowSource;
use crate::{Csr, Result, SparseIndex, SparseTensor, SparseView};

pub(crate) fn to_dense<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
) -> Result<Tensor<T>> {
    if matches!(matrix, SparseView::Coo(coo) if !coo.is_canonical()) {
        return to_dense(super::to_coo(matrix, u64::MAX)?.as_sparse());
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
    /// The nonzeros of a dense matrix, in CSR. [`SparseTensor`]'s methods convert that to the other
    /// formats.
    ///
    /// # Errors
    /// If the result does not fit `I` or memory.
    pub fn from_dense(dense: MatrixView<'_, T>) -> Result<Self> {
        Self::from_dense_within(dense, u64::MAX)
    }

    pub(crate) fn from_dense_within(dense: MatrixView<'_, T>, limit: u64) -> Result<Self> {
        let stored = |row, col| dense.get(row, col).filter(|&value| value != T::ZERO);
        let source = RowSource {
            shape: dense.size().into(),
            work_before: &|row| row as u64,
            length: &|row| {
                (0..dense.columns())
                    .filter(|&col| stored(row, col).is_some())
                    .count()
            },
            fill: &|row, cols, values| {
                let mut position = 0;
                for col in 0..dense.columns() {
                    if let Some(value) = stored(row, col) {
                        (cols[position], values[position]) = (I::truncate(col), value);
                        position += 1;
                    }
                }
            },
        };
        source.build(&Serial, limit)
    }
}
