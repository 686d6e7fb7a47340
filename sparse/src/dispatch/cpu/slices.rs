//! Dense operands as the slices that vector kernels take. Only a strided view is copied.

use tilewise_core::{Element, Tensor, TensorView, TensorViewMut};

use super::Result;

/// The elements in row-major order; `spare` keeps a copy alive if one is needed.
#[inline(never)]
pub(super) fn slice<'a, T: Element>(
    view: TensorView<'a, T>,
    spare: &'a mut Option<Tensor<T>>,
) -> Result<&'a [T]> {
    match view.as_slice() {
        Some(elements) => Ok(elements),
        None => Ok(spare.insert(Tensor::from_view(view)?).as_slice()),
    }
}

/// Lets `change` work on the elements in row-major order.
#[inline(never)]
pub(super) fn update<T: Element>(
    mut view: TensorViewMut<'_, T>,
    change: &mut dyn FnMut(&mut [T]) -> Result<()>,
) -> Result<()> {
    if let Some(elements) = view.view_mut().into_slice() {
        return change(elements);
    }
    let mut copy = Tensor::<T>::from_view(view.view())?;
    change(copy.as_mut_slice())?;
    Ok(view.copy_from(copy.view())?)
}
