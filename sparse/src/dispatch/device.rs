//! What an operand on a device lends to its backend's kernels.

use core::any::Any;

use tilewise_core::{Layout, Result};

use super::view::Change;

/// A backend's own storage, and how an operand looks at it.
///
/// An [`ArrayView`](super::ArrayView) keeps the storage, but may change the layout, the
/// transposition and the conjugation. A backend whose operands provide a `DeviceView` must
/// therefore honour all three.
#[derive(Clone, Copy, Debug)]
pub struct DeviceView<'a> {
    storage: &'a (dyn Any + Send + Sync),
    layout: Option<Layout>,
    is_transposed: bool,
    pub(super) is_conjugated: bool,
}

impl<'a> DeviceView<'a> {
    /// The elements that `layout` names in a buffer.
    pub fn dense(buffer: &'a (dyn Any + Send + Sync), layout: Layout) -> Self {
        Self {
            layout: Some(layout),
            ..Self::sparse(buffer)
        }
    }

    /// A whole matrix that has no layout: a sparse one, or quantised weights.
    pub fn sparse(matrix: &'a (dyn Any + Send + Sync)) -> Self {
        Self {
            storage: matrix,
            layout: None,
            is_transposed: false,
            is_conjugated: false,
        }
    }

    /// The buffer or the sparse matrix, if it is a `T`.
    pub fn storage<T: Any>(&self) -> Option<&'a T> {
        self.storage.downcast_ref()
    }

    /// Where a dense operand's elements are in the buffer.
    pub fn layout(&self) -> Option<Layout> {
        self.layout
    }

    /// Whether the operand is the transpose of a matrix with no layout. A dense operand's transposition
    /// is in its layout instead.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// Whether the operand is the complex conjugate of what is stored.
    pub fn is_conjugated(&self) -> bool {
        self.is_conjugated
    }

    /// The view after `change`, or `None` if the view has no layout and the change is not a
    /// transposition.
    pub(super) fn changed(mut self, change: Change<'_>) -> Result<Option<Self>> {
        match (&mut self.layout, change) {
            (Some(layout), change) => *layout = change.applied_to(layout)?,
            (None, Change::Transpose) => self.is_transposed ^= true,
            (None, _) => return Ok(None),
        }
        Ok(Some(self))
    }
}
