//! Sparse matrices of the `sprs` crate. Nothing is copied if their indices are `u32`.
//!
//! ```
//! use sprs::CsMatI;
//! use tilewise::interop::sprs::{into_matrix, view};
//!
//! let a = CsMatI::<f64, u32>::new((2, 2), vec![0, 1, 2], vec![1, 0], vec![2.0, 3.0]);
//! let square = tilewise::Context::new()?.matmul(&view(&a)?, &view(&a)?)?.into_csr::<f64>()?;
//! assert_eq!(into_matrix(square).get(0, 0), Some(&6.0));
//! # Ok::<(), tilewise::Error>(())
//! ```

use std::ops::Deref;

use sprs::{CsMatBase, CsMatI, CsMatViewI, SpIndex};
use tilewise_core::Element;
use tilewise_sparse::{Coo, CscView, Csr, CsrView, Result, SparseTensor, SparseView};

/// Borrows a CSR or CSC matrix.
///
/// # Errors
/// If it is a slice of a larger one whose offsets do not start at 0; [`to_csr`] takes those.
pub fn view<'a, T: Element, P, X, V>(
    matrix: &'a CsMatBase<T, u32, P, X, V>,
) -> Result<SparseView<'a, T>>
where
    P: Deref<Target = [u32]>,
    X: Deref<Target = [u32]>,
    V: Deref<Target = [T]>,
{
    let (shape, (offsets, indices, values)) = (matrix.shape(), matrix.view().into_raw_storage());
    Ok(match matrix.is_csr() {
        true => SparseView::Csr(CsrView::from_slices(shape, offsets, indices, values)?),
        false => SparseView::Csc(CscView::from_slices(shape, offsets, indices, values)?),
    })
}

/// Copies a matrix with indices of any type, such as the `usize` of `sprs::CsMat`.
///
/// # Errors
/// If it does not fit `u32` indices, or memory.
pub fn to_csr<T: Element, I: SpIndex, P: SpIndex>(
    matrix: CsMatViewI<'_, T, I, P>,
) -> Result<Csr<T>> {
    let entries = matrix
        .iter()
        .map(|(&value, (row, column))| (row.index(), column.index(), value));
    Coo::from_triplets(matrix.shape(), entries)?.to_csr()
}

/// Lends a matrix to `sprs`.
pub fn to_view<T: Element>(matrix: &Csr<T>) -> CsMatViewI<'_, T, u32> {
    CsMatViewI::new(
        matrix.shape(),
        matrix.offsets(),
        matrix.indices(),
        matrix.values(),
    )
}

/// Hands a matrix's arrays over to `sprs`.
pub fn into_matrix<T: Element>(matrix: Csr<T>) -> CsMatI<T, u32> {
    let (shape, (offsets, indices, values)) = (matrix.shape(), matrix.into_parts());
    CsMatI::new(shape, offsets, indices, values)
}
