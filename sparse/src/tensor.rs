//! What every sparse format can do.

#[cfg(feature = "alloc")]
use tilewise_core::Tensor;
use tilewise_core::{DType, Element};

use crate::format::{Entries, Format, SparseView, rows_on_diagonal};
use crate::index::SparseIndex;
#[cfg(feature = "alloc")]
use crate::{Bsr, Coo, Csc, Csr, CsrCow, Dia, Ell, Result, SparseMatrix, convert};

/// A sparse matrix in any format. The trait is object-safe, and every product and operation takes it.
///
/// To pass a type of your own, implement [`as_sparse`](Self::as_sparse) with a view of its arrays. Conversions take
/// time linear in the arrays that they read and write. They fail if the result does not fit `I` or memory, or if integer
/// duplicates overflow when they are summed.
#[allow(
    clippy::missing_errors_doc,
    reason = "the trait's documentation covers the conversions' errors"
)]
pub trait SparseTensor<T: Element = f64, I: SparseIndex = u32>: Send + Sync {
    /// A borrowed view of the concrete format.
    fn as_sparse(&self) -> SparseView<'_, T, I>;

    /// The format that the matrix is stored in.
    fn format(&self) -> Format {
        match self.as_sparse() {
            SparseView::Coo(_) => Format::Coo,
            SparseView::Csr(_) => Format::Csr,
            SparseView::Csc(_) => Format::Csc,
            SparseView::Bsr(_) => Format::Bsr,
            SparseView::Dia(_) => Format::Dia,
            SparseView::Ell(_) => Format::Ell,
        }
    }

    /// The number of rows and of columns.
    fn shape(&self) -> (usize, usize) {
        self.as_sparse().shape()
    }

    /// The type of the values.
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The number of stored entries. Stored zeros and COO duplicates count; padding does not.
    fn nnz(&self) -> usize {
        count_entries(self.as_sparse())
    }

    /// The share of positions with no stored entry, from 0 to 1. It is 1 for a matrix with no positions.
    fn sparsity(&self) -> f64 {
        let (rows, cols) = self.shape();
        1.0 - (self.nnz() as f64 / (rows as f64 * cols as f64).max(1.0)).min(1.0)
    }

    /// The stored entries, as (row, column, value).
    fn entries(&self) -> Entries<'_, T, I> {
        Entries::new(self.as_sparse(), 0..self.shape().0)
    }

    /// The matrix as a row-major dense tensor.
    #[cfg(feature = "alloc")]
    fn to_dense(&self) -> Result<Tensor<T>> {
        convert::to_dense(self.as_sparse())
    }

    /// The matrix in CSR, borrowed if that is its format.
    #[cfg(feature = "alloc")]
    fn as_csr(&self) -> Result<CsrCow<'_, T, I>> {
        convert::as_csr(self.as_sparse(), u64::MAX)
    }

    /// The matrix in COO, sorted by row and column, with duplicates summed.
    #[cfg(feature = "alloc")]
    fn to_coo(&self) -> Result<Coo<T, I>> {
        convert::to_coo(self.as_sparse(), u64::MAX)
    }

    /// The matrix in CSR.
    #[cfg(feature = "alloc")]
    fn to_csr(&self) -> Result<Csr<T, I>> {
        self.as_csr()?.into_owned()
    }

    /// The matrix in CSC.
    #[cfg(feature = "alloc")]
    fn to_csc(&self) -> Result<Csc<T, I>> {
        convert::to_csc(self.as_sparse(), u64::MAX)
    }

    /// The matrix in BSR with blocks of the given rows and columns, which must divide the shape. The gaps in a block
    /// become stored zeros; [`BlowUp`](crate::SparseError::BlowUp) refuses a matrix that would be nearly all gaps.
    #[cfg(feature = "alloc")]
    fn to_bsr(&self, block: (usize, usize)) -> Result<Bsr<T, I>> {
        convert::to_bsr(self.as_csr()?.view(), block, u64::MAX)
    }

    /// The matrix in DIA. The gaps in a diagonal become stored zeros; [`BlowUp`](crate::SparseError::BlowUp)
    /// refuses a matrix that would be nearly all gaps.
    #[cfg(feature = "alloc")]
    fn to_dia(&self) -> Result<Dia<T, I>> {
        convert::to_dia(self.as_csr()?.view(), u64::MAX)
    }

    /// The matrix in ELL with slices of `height` rows. [`BlowUp`](crate::SparseError::BlowUp) refuses a matrix that
    /// would be nearly all padding.
    #[cfg(feature = "alloc")]
    fn to_ell(&self, height: usize) -> Result<Ell<T, I>> {
        convert::to_ell(self.as_csr()?.view(), height, u64::MAX)
    }

    /// The matrix in `format`. BSR gets the block size that takes the fewest bytes, and ELL slices of 8 rows.
    #[cfg(feature = "alloc")]
    fn to_format(&self, format: Format) -> Result<SparseMatrix<T, I>> {
        convert::to_format(self.as_sparse(), format, u64::MAX)
    }
}

fn count_entries<T: Element, I: SparseIndex>(matrix: SparseView<'_, T, I>) -> usize {
    match matrix {
        SparseView::Dia(dia) => {
            let (rows, cols) = dia.shape();
            let length = |&offset: &i64| rows_on_diagonal(offset, 0..rows, cols).len();
            dia.offsets().iter().map(length).sum()
        }
        SparseView::Ell(ell) => ell.lengths().iter().map(|length| length.index()).sum(),
        unpadded => unpadded.values().len(),
    }
}

impl<T: Element, I: SparseIndex> core::fmt::Debug for dyn SparseTensor<T, I> + '_ {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.as_sparse().fmt(f)
    }
}

#[cfg(feature = "alloc")]
impl<T: Element, I: SparseIndex> SparseTensor<T, I>
    for alloc::boxed::Box<dyn SparseTensor<T, I> + '_>
{
    fn as_sparse(&self) -> SparseView<'_, T, I> {
        (**self).as_sparse()
    }

    fn as_csr(&self) -> Result<CsrCow<'_, T, I>> {
        (**self).as_csr()
    }
}
