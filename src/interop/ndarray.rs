//! Arrays of the `ndarray` crate.
//!
//! ```
//! use ndarray::{Array2, array};
//! use tilewise::interop::ndarray::{view, view_mut};
//! use tilewise::{Context, MatmulOptions};
//!
//! let a = array![[1.0, 2.0], [3.0, 4.0]];
//! let mut c = Array2::<f64>::zeros((2, 2));
//! let options = MatmulOptions::new();
//! Context::new()?.matmul_into(&mut view_mut(&mut c)?, &view(&a)?, &view(a.t())?, options)?;
//! assert_eq!(c, array![[5.0, 11.0], [11.0, 25.0]]);
//! # Ok::<(), tilewise::Error>(())
//! ```
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ndarray::{ArrayD, ArrayView, ArrayViewD, ArrayViewMut, Axis, Dimension, ShapeBuilder};
use tilewise_core::{
    Buffer, Element, Layout, Result, Tensor, TensorView, TensorViewBase, TensorViewMut,
};

/// Borrows an array or a view of one.
///
/// # Errors
/// If it has more axes than a [`Shape`](crate::Shape) can.
pub fn view<'a, T: Element, D: Dimension>(
    array: impl Into<ArrayView<'a, T, D>>,
) -> Result<TensorView<'a, T>> {
    let array = array.into();
    // SAFETY: the view borrowed these elements for `'a`.
    unsafe { adopt(array.as_ptr().cast_mut(), array.shape(), array.strides()) }
}

/// Borrows an array or a view of one, for writing.
///
/// # Errors
/// As for [`view`].
pub fn view_mut<'a, T: Element, D: Dimension>(
    array: impl Into<ArrayViewMut<'a, T, D>>,
) -> Result<TensorViewMut<'a, T>> {
    let mut array = array.into();
    // SAFETY: the view borrowed these elements, which are distinct, exclusively for `'a`.
    unsafe { adopt(array.as_mut_ptr(), array.shape(), array.strides()) }
}

/// # Safety
/// The arguments must be those of an `ndarray` view that borrows as `B` does.
unsafe fn adopt<B: Buffer>(
    origin: *mut B::Element,
    shape: &[usize],
    strides: &[isize],
) -> Result<TensorViewBase<B>> {
    let layout = Layout::strided(shape, strides, reach_back(shape, strides))?;
    // SAFETY: the layout's offset leads back to the view's lowest element, and is 0 if it has none.
    Ok(unsafe {
        TensorViewBase::from_raw_parts(NonNull::new_unchecked(origin).sub(layout.offset()), layout)
    })
}

/// How many elements before the first the lowest one lies.
fn reach_back(shape: &[usize], strides: &[isize]) -> usize {
    let reach =
        |(&len, &stride): (&usize, &isize)| len.saturating_sub(1) * stride.min(0).unsigned_abs();
    shape.iter().zip(strides).map(reach).sum()
}

/// Lends a view to `ndarray`.
pub fn to_view<T: Element>(view: TensorView<'_, T>) -> ArrayViewD<'_, T> {
    let (shape, strides) = (view.shape(), view.strides());
    if view.layout().is_empty() {
        return ArrayViewD::from_shape(&*shape, &[]).expect("an empty shape holds no elements");
    }
    // `ndarray` starts from forward strides, and turns axes round afterwards.
    let forward: Vec<_> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    // SAFETY: from the lowest element, the forward strides reach the elements that `view` borrows.
    let mut array = unsafe {
        let lowest = view.as_ptr().sub(reach_back(&shape, strides));
        ArrayViewD::from_shape_ptr(shape.to_vec().strides(forward), lowest)
    };
    (0..shape.rank())
        .filter(|&axis| strides[axis] < 0)
        .for_each(|axis| array.invert_axis(Axis(axis)));
    array
}

/// Hands a tensor's elements over to an array.
pub fn into_array<T: Element>(tensor: Tensor<T>) -> ArrayD<T> {
    ArrayD::from_shape_vec(tensor.shape().to_vec(), tensor.into_vec())
        .expect("a tensor fills its shape")
}
