//! Sliced ELLPACK.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::ops::DerefMut;

use tilewise_core::Element;

use super::validate::{self, ensure};
use crate::error::{Axis, Result, SparseError};
use crate::index::{SparseIndex, check_shape, read};
use crate::storage::Storage;

/// A matrix cut into slices of `height` rows, each padded to its own width and stored column by column.
///
/// The `k`-th entry of row `i` is at `offsets[i / height] + k * height + i % height`, for `k < lengths[i]`, with
/// columns strictly increasing. The other slots are padding: their values are ignored, and their indices may be any
/// valid column. The last slice has the full height too. Name it through [`Ell`] or [`EllView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EllBase<V, X> {
    shape: (usize, usize),
    height: usize,
    offsets: X,
    lengths: X,
    indices: X,
    values: V,
}

/// An owned sliced ELL matrix.
#[cfg(feature = "alloc")]
pub type Ell<T, I = u32> = EllBase<Vec<T>, Vec<I>>;
/// A sliced ELL matrix over borrowed or static arrays.
pub type EllView<'a, T, I = u32> = EllBase<&'a [T], &'a [I]>;

impl<V, X> EllBase<V, X> {
    /// Wraps arrays that the caller has built to be valid.
    pub(crate) const fn trusted(
        shape: (usize, usize),
        height: usize,
        offsets: X,
        lengths: X,
        indices: X,
        values: V,
    ) -> Self {
        Self {
            shape,
            height,
            offsets,
            lengths,
            indices,
            values,
        }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The number of rows in a slice.
    pub const fn height(&self) -> usize {
        self.height
    }

    /// The offsets, lengths, indices and values.
    pub fn into_parts(self) -> (X, X, X, V) {
        (self.offsets, self.lengths, self.indices, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> EllBase<V, X> {
    /// Validates and wraps the four arrays, copying nothing.
    ///
    /// # Errors
    /// Names the first slice, row or position that is wrong.
    pub fn new(
        shape: (usize, usize),
        height: usize,
        offsets: X,
        lengths: X,
        indices: X,
        values: V,
    ) -> Result<Self> {
        EllView::from_slices(shape, height, &offsets, &lengths, &indices, &values)?;
        Ok(Self::trusted(
            shape, height, offsets, lengths, indices, values,
        ))
    }

    /// Where each slice starts, and last the number of slots.
    pub fn offsets(&self) -> &[I] {
        &self.offsets
    }

    /// The number of entries in each row.
    pub fn lengths(&self) -> &[I] {
        &self.lengths
    }

    /// Each slot's column.
    pub fn indices(&self) -> &[I] {
        &self.indices
    }

    /// Each slot's value.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Each slot's value, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        &mut self.values
    }

    /// Borrows the matrix.
    pub fn view(&self) -> EllView<'_, T, I> {
        EllBase::trusted(
            self.shape,
            self.height,
            &self.offsets,
            &self.lengths,
            &self.indices,
            &self.values,
        )
    }
}

impl<'a, T: Element, I: SparseIndex> EllView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`, for a `static` that is validated at compile time.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        height: usize,
        offsets: &'a [I],
        lengths: &'a [I],
        indices: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        if height == 0 {
            return Err(SparseError::SliceHeight);
        }
        ensure!(validate::length("lengths", lengths.len(), shape.0));
        ensure!(validate::length("values", values.len(), indices.len()));
        ensure!(validate::offsets(
            offsets,
            shape.0.div_ceil(height),
            indices.len()
        ));
        ensure!(validate::in_bounds(indices, Axis::Column, shape.1));
        let mut row = 0;
        while row < shape.0 {
            let start = read(offsets, row / height) as usize;
            let slots = read(offsets, row / height + 1) as usize - start;
            let length = read(lengths, row);
            if !slots.is_multiple_of(height) || length > (slots / height) as u64 {
                return Err(SparseError::Slice {
                    row,
                    length,
                    slots,
                    height,
                });
            }
            ensure!(validate::ascending(
                indices,
                Axis::Column,
                row,
                (start + row % height, length as usize, height)
            ));
            row += 1;
        }
        Ok(Self::trusted(
            shape, height, offsets, lengths, indices, values,
        ))
    }

    /// The slot of the `step`-th entry of `row`.
    #[inline(always)]
    pub(crate) fn slot(&self, row: usize, step: usize) -> usize {
        self.offsets[row / self.height].index() + step * self.height + row % self.height
    }
}
