//! Matrices of the `nalgebra` crate. Its vectors are matrices of one column.
//!
//! ```
//! use nalgebra::{Matrix2, Vector2};
//! use tilewise::interop::nalgebra::{to_view, view};
//!
//! let (a, x) = (Matrix2::new(1.0, 2.0, 3.0, 4.0), Vector2::new(10.0, 1.0));
//! let y = tilewise::Context::new()?.matmul(&view(&a)?, &view(&x)?)?.into_tensor::<f64>()?;
//! assert_eq!(to_view(y.view()).unwrap(), Vector2::new(12.0, 34.0));
//! # Ok::<(), tilewise::Error>(())
//! ```
#![allow(unsafe_code)]

use std::ptr::NonNull;

use nalgebra::{DMatrixView, Dim, Dyn, Matrix, RawStorage, RawStorageMut, ViewStorage};
use tilewise_core::{Element, Error, Layout, MatrixView, Result, TensorView, TensorViewMut};

/// Borrows a matrix or a view of one.
///
/// # Errors
/// If it has more elements than an `isize` counts, as a view with strides of zero can.
pub fn view<T: Element, R: Dim, C: Dim, S: RawStorage<T, R, C>>(
    matrix: &Matrix<T, R, C, S>,
) -> Result<TensorView<'_, T>> {
    let layout = layout(matrix)?;
    // SAFETY: the reference borrows these elements.
    Ok(unsafe { TensorView::from_raw_parts(origin(matrix.as_ptr().cast_mut()), layout) })
}

/// Borrows a matrix or a view of one, for writing.
///
/// # Errors
/// As for [`view`], and if its strides make two positions share an element.
pub fn view_mut<T: Element, R: Dim, C: Dim, S: RawStorageMut<T, R, C>>(
    matrix: &mut Matrix<T, R, C, S>,
) -> Result<TensorViewMut<'_, T>> {
    let layout = layout(matrix)?;
    if layout.has_overlap() {
        return Err(Error::Overlap {
            shape: layout.shape(),
        });
    }
    // SAFETY: the reference borrows these elements, which are distinct, exclusively.
    Ok(unsafe { TensorViewMut::from_raw_parts(origin(matrix.as_mut_ptr()), layout) })
}

fn layout<T, R: Dim, C: Dim, S: RawStorage<T, R, C>>(
    matrix: &Matrix<T, R, C, S>,
) -> Result<Layout> {
    let ((rows, columns), (down, across)) = (matrix.shape(), matrix.strides());
    Layout::strided([rows, columns], [down as isize, across as isize], 0)
}

fn origin<T>(first: *mut T) -> NonNull<T> {
    NonNull::new(first).unwrap_or(NonNull::dangling())
}

/// Lends a matrix, or a vector as one column, to `nalgebra`. `None` for any other rank, and for a
/// negative stride, which `nalgebra` cannot express.
pub fn to_view<T: Element>(view: TensorView<'_, T>) -> Option<DMatrixView<'_, T, Dyn, Dyn>> {
    let matrix: MatrixView<'_, T> = match *view.shape() {
        [len] => view.reshaped([len, 1]).ok()?.into_matrix().ok()?,
        _ => view.into_matrix().ok()?,
    };
    let [down, across] = matrix
        .strides()
        .map(|stride| usize::try_from(stride).ok().map(Dyn));
    let shape = (Dyn(matrix.rows()), Dyn(matrix.columns()));
    // SAFETY: these are the elements that `view` borrows, for the same lifetime.
    Some(Matrix::from_data(unsafe {
        ViewStorage::from_raw_parts(matrix.as_ptr(), shape, (down?, across?))
    }))
}
