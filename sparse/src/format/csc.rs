//! Compressed sparse columns.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::ops::DerefMut;

use tilewise_core::{Element, Executor, Serial};

use super::screen;
use super::validate::{self, ensure};
use super::{CsrBase, PatternView};
use crate::error::{Axis, Result};
use crate::index::{SparseIndex, check_shape};
#[cfg(feature = "alloc")]
use crate::storage::Shared;
use crate::storage::Storage;

/// A matrix in compressed sparse columns: the arrays of its transpose in CSR.
///
/// Column `j` has the rows `indices[offsets[j]..offsets[j + 1]]`, strictly increasing. Name it through [`Csc`] or
/// [`CscView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CscBase<V, X> {
    transpose: CsrBase<V, X>,
}

/// An owned CSC matrix.
#[cfg(feature = "alloc")]
pub type Csc<T, I = u32> = CscBase<Vec<T>, Shared<I>>;
/// A CSC matrix over borrowed or static arrays.
pub type CscView<'a, T, I = u32> = CscBase<&'a [T], &'a [I]>;

impl<V, X> CscBase<V, X> {
    pub(crate) const fn from_transpose(transpose: CsrBase<V, X>) -> Self {
        Self { transpose }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        let (cols, rows) = self.transpose.shape();
        (rows, cols)
    }

    /// The transpose, as a CSR matrix over the same arrays.
    pub fn transposed(self) -> CsrBase<V, X> {
        self.transpose
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CscBase<V, X> {
    /// Validates and wraps the three arrays, copying nothing.
    ///
    /// # Errors
    /// Names the first position at which a length, an offset or an index is wrong. Rows that are out of order or
    /// repeated are refused; `from_unsorted` accepts them.
    pub fn new(
        shape: (usize, usize),
        offsets: X::Array,
        indices: X::Array,
        values: V,
    ) -> Result<Self> {
        Self::new_on(shape, offsets, indices, values, &Serial)
    }

    /// [`new`](Self::new), which validates on the executor's threads.
    ///
    /// # Errors
    /// As for `new`.
    pub fn new_on(
        shape: (usize, usize),
        offsets: X::Array,
        indices: X::Array,
        values: V,
        executor: &dyn Executor,
    ) -> Result<Self> {
        let matrix = CsrBase::trusted((shape.1, shape.0), offsets, indices, values).transposed();
        let (offsets, indices, values) = (matrix.offsets(), matrix.indices(), matrix.values());
        if !screen::passes(
            ((shape.1, shape.0), values.len()),
            offsets,
            indices,
            executor,
        ) {
            CscView::from_slices(shape, offsets, indices, values)?;
        }
        Ok(matrix)
    }

    /// The offsets, indices and values. A pattern that another matrix shares is copied.
    pub fn into_parts(self) -> (X::Array, X::Array, V) {
        self.transpose.into_parts()
    }

    /// Where each column starts, and last the number of entries.
    pub fn offsets(&self) -> &[I] {
        self.transpose.offsets()
    }

    /// Each entry's row.
    pub fn indices(&self) -> &[I] {
        self.transpose.indices()
    }

    /// Each entry's value.
    pub fn values(&self) -> &[T] {
        self.transpose.values()
    }

    /// Each entry's value, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        self.transpose.values_mut()
    }

    /// Borrows the matrix.
    pub fn view(&self) -> CscView<'_, T, I> {
        self.transpose.view().transposed()
    }

    /// The rows and values of a column, or `None` past the last column.
    pub fn column(&self, col: usize) -> Option<(&[I], &[T])> {
        self.transpose.row(col)
    }

    /// The value stored at a position, if there is one.
    pub fn get(&self, row: usize, col: usize) -> Option<T> {
        self.transpose.get(col, row)
    }
}

impl<'a, T: Element, I: SparseIndex> CscView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`, for a `static` that is validated at compile time.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        (rows, cols): (usize, usize),
        offsets: &'a [I],
        indices: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>((rows, cols)));
        ensure!(validate::length("values", values.len(), indices.len()));
        ensure!(validate::compressed(
            (cols, rows),
            Axis::Row,
            offsets,
            indices
        ));
        Ok(CsrBase::on(PatternView::trusted((cols, rows), offsets, indices), values).transposed())
    }
}
