//! Block sparse rows.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::ops::{DerefMut, Range};

use tilewise_core::Element;

use super::validate::{self, ensure};
use crate::error::{Axis, Result, SparseError};
use crate::index::{SparseIndex, check_shape};
use crate::storage::Storage;

/// A CSR pattern whose entries are dense, row-major blocks of one size, as in SciPy.
///
/// Zeros inside a block are stored entries. Name it through [`Bsr`] or [`BsrView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BsrBase<V, X> {
    shape: (usize, usize),
    block: (usize, usize),
    offsets: X,
    indices: X,
    values: V,
}

/// An owned BSR matrix.
#[cfg(feature = "alloc")]
pub type Bsr<T, I = u32> = BsrBase<Vec<T>, Vec<I>>;
/// A BSR matrix over borrowed or static arrays.
pub type BsrView<'a, T, I = u32> = BsrBase<&'a [T], &'a [I]>;

/// The number of block rows and block columns.
pub(crate) const fn block_grid(
    shape: (usize, usize),
    block: (usize, usize),
) -> Result<(usize, usize)> {
    let has_area = matches!(block.0.checked_mul(block.1), Some(1..));
    if !has_area || !shape.0.is_multiple_of(block.0) || !shape.1.is_multiple_of(block.1) {
        return Err(SparseError::BlockSize { shape, block });
    }
    Ok((shape.0 / block.0, shape.1 / block.1))
}

impl<V, X> BsrBase<V, X> {
    /// Wraps arrays that the caller has built to be valid.
    pub(crate) const fn trusted(
        shape: (usize, usize),
        block: (usize, usize),
        offsets: X,
        indices: X,
        values: V,
    ) -> Self {
        Self {
            shape,
            block,
            offsets,
            indices,
            values,
        }
    }

    /// The number of rows and of columns, in scalars.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The number of rows and of columns of one block.
    pub const fn block(&self) -> (usize, usize) {
        self.block
    }

    /// The offsets, block columns and values.
    pub fn into_parts(self) -> (X, X, V) {
        (self.offsets, self.indices, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> BsrBase<V, X> {
    /// Validates and wraps the three arrays, copying nothing. `shape` counts scalars; `offsets` and `indices`
    /// count blocks.
    ///
    /// # Errors
    /// If the block does not divide the shape, or with the first position at which an array is wrong.
    pub fn new(
        shape: (usize, usize),
        block: (usize, usize),
        offsets: X,
        indices: X,
        values: V,
    ) -> Result<Self> {
        BsrView::from_slices(shape, block, &offsets, &indices, &values)?;
        Ok(Self::trusted(shape, block, offsets, indices, values))
    }

    /// Where each block row starts, and last the number of blocks.
    pub fn offsets(&self) -> &[I] {
        &self.offsets
    }

    /// Each block's block column.
    pub fn indices(&self) -> &[I] {
        &self.indices
    }

    /// The blocks, one after another, each row-major.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The blocks, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        &mut self.values
    }

    /// Borrows the matrix.
    pub fn view(&self) -> BsrView<'_, T, I> {
        BsrBase::trusted(
            self.shape,
            self.block,
            &self.offsets,
            &self.indices,
            &self.values,
        )
    }
}

impl<'a, T: Element, I: SparseIndex> BsrView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`, for a `static` that is validated at compile time.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        block: (usize, usize),
        offsets: &'a [I],
        indices: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        let grid = match block_grid(shape, block) {
            Ok(grid) => grid,
            Err(error) => return Err(error),
        };
        ensure!(validate::length(
            "values",
            values.len(),
            indices.len().saturating_mul(block.0 * block.1)
        ));
        ensure!(validate::compressed(grid, Axis::Column, offsets, indices));
        Ok(Self::trusted(shape, block, offsets, indices, values))
    }

    /// The positions of the blocks of `block_row`.
    #[inline(always)]
    pub(crate) fn span(&self, block_row: usize) -> Range<usize> {
        self.offsets[block_row].index()..self.offsets[block_row + 1].index()
    }

    /// The block columns and the blocks of `block_row`.
    #[cfg(feature = "alloc")]
    #[inline(always)]
    pub(crate) fn lane(&self, block_row: usize) -> (&'a [I], &'a [T]) {
        let (span, area) = (self.span(block_row), self.block.0 * self.block.1);
        (
            &self.indices[span.clone()],
            &self.values[span.start * area..span.end * area],
        )
    }
}
