//! Matrices of the `nalgebra` crate. Its vectors are matrices of one column.
//!
//! ```
//! use nalgebra::{Matrix2, Vector2};
//! use tilewise::interop::nalgebra::{to_view, view};
//!
//! let (a, x) = (Matrix2::new(1.0, 2.0, 3.0, 4.0), Vector2::new(10.0, 1.0));
//! let y = tilewise::Context::new()?.matmul(&view(&a), &view(&x))?.into_tensor::<f64>()?;
//! assert_eq!(to_view(y.view()).unwrap(), Vector2::new(12.0, 34.0));
//! # Ok::<(), tilewise::Error>(())
//! ```
#![allow(unsafe_code)]

use std::ptr::NonNull;

use nalgebra::{DMatrixView, Dim, Dyn, Matrix, RawStorage, RawStorageMut, ViewStorage};
use tilewise_core::{Buffer, Element, MatrixView, MatrixViewBase, TensorView, TensorViewMut};

/// Borrows a matrix or a view of one.
pub fn view<T: Element, R: Dim, C: Dim, S: RawStorage<T, R, C>>(
    matrix: &Matrix<T, R, C, S>,
) -> TensorView<'_, T> {
    // SAFETY: the reference borrows these elements.
    unsafe { adopt::<&[T]>(matrix.as_ptr().cast_mut(), matrix.shape(), matrix.strides()) }.into()
}

/// Borrows a matrix or a view of one, for writing.
pub fn view_mut<T: Element, R: Dim, C: Dim, S: RawStorageMut<T, R, C>>(
    matrix: &mut Matrix<T, R, C, S>,
) -> TensorViewMut<'_, T> {
    // SAFETY: the reference borrows these elements exclusively, and `nalgebra` refuses strides that
    // would make two of them one.
    unsafe { adopt::<&mut [T]>(matrix.as_mut_ptr(), matrix.shape(), matrix.strides()) }.into()
}

/// # Safety
/// The arguments must be those of a matrix that is borrowed as `B` borrows.
unsafe fn adopt<B: Buffer>(
    origin: *mut B::Element,
    shape: (usize, usize),
    strides: (usize, usize),
) -> MatrixViewBase<B> {
    let origin = NonNull::new(origin).unwrap_or(NonNull::dangling());
    // SAFETY: the caller's promise.
    unsafe {
        MatrixViewBase::from_raw_parts(
            origin,
            shape.into(),
            [strides.0 as isize, strides.1 as isize],
        )
    }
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
