//! Stored diagonals.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{DerefMut, Range};

use tilewise_core::Element;

use super::validate::{self, ensure};
use crate::error::{Result, SparseError};
use crate::index::{SparseIndex, check_shape};
use crate::storage::Storage;

/// A matrix as whole diagonals, laid out as in SciPy.
///
/// The diagonal with offset `k` holds the positions `(j - k, j)`, so positive offsets lie above the main diagonal.
/// The `d`-th keeps column `j` at `values[d * cols + j]`. Slots that fall outside the matrix are ignored; zeros
/// inside it are stored entries. `I` is the index type of the formats that it converts to and multiplies with.
/// Name it through [`Dia`] or [`DiaView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DiaBase<V, X, I> {
    shape: (usize, usize),
    offsets: X,
    values: V,
    index: PhantomData<I>,
}

/// An owned DIA matrix.
#[cfg(feature = "alloc")]
pub type Dia<T, I = u32> = DiaBase<Vec<T>, Vec<i64>, I>;
/// A DIA matrix over borrowed or static arrays.
pub type DiaView<'a, T, I = u32> = DiaBase<&'a [T], &'a [i64], I>;

/// The rows among `rows` in which the diagonal `offset` lies inside a matrix of `cols` columns.
#[inline(always)]
pub(crate) fn rows_on_diagonal(offset: i64, rows: Range<usize>, cols: usize) -> Range<usize> {
    let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let (first, end) = if offset < 0 {
        (distance, cols.saturating_add(distance))
    } else {
        (0, cols.saturating_sub(distance))
    };
    let start = first.clamp(rows.start, rows.end);
    start..end.clamp(start, rows.end)
}

/// The column at which the diagonal `offset` crosses `row`, where it does.
#[inline(always)]
pub(crate) fn column_on_diagonal(offset: i64, row: usize) -> usize {
    row.wrapping_add(offset as usize)
}

impl<V, X, I> DiaBase<V, X, I> {
    /// Wraps arrays that the caller has built to be valid.
    pub(crate) const fn trusted(shape: (usize, usize), offsets: X, values: V) -> Self {
        Self {
            shape,
            offsets,
            values,
            index: PhantomData,
        }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The offsets and values.
    pub fn into_parts(self) -> (X, V) {
        (self.offsets, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = i64>> DiaBase<V, X, I> {
    /// Validates and wraps the two arrays, copying nothing.
    ///
    /// # Errors
    /// If the offsets do not strictly increase (`from_unsorted` accepts those), or there is not one value for each
    /// diagonal and column.
    pub fn new(shape: (usize, usize), offsets: X, values: V) -> Result<Self> {
        DiaView::<T, I>::from_slices(shape, &offsets, &values)?;
        Ok(Self::trusted(shape, offsets, values))
    }

    /// Each diagonal's column minus its row.
    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// The diagonals, one after another, each indexed by column.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The diagonals, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        &mut self.values
    }

    /// Borrows the matrix.
    pub fn view(&self) -> DiaView<'_, T, I> {
        DiaBase::trusted(self.shape, &self.offsets, &self.values)
    }
}

impl<'a, T: Element, I: SparseIndex> DiaView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`, for a `static` that is validated at compile time.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        offsets: &'a [i64],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        ensure!(validate::length(
            "values",
            values.len(),
            offsets.len().saturating_mul(shape.1)
        ));
        let mut position = 1;
        while position < offsets.len() {
            let (previous, offset) = (offsets[position - 1], offsets[position]);
            if offset <= previous {
                return Err(SparseError::DiagonalOrder {
                    position,
                    offset,
                    previous,
                });
            }
            position += 1;
        }
        Ok(Self::trusted(shape, offsets, values))
    }

    /// The first row below the empty `row` that a diagonal could cross.
    pub(crate) fn next_row(&self, row: usize) -> usize {
        let lower = self.offsets[..self.span(row).start].last();
        let start = lower.and_then(|offset| usize::try_from(offset.unsigned_abs()).ok());
        start.unwrap_or(usize::MAX)
    }

    /// The diagonals that cross `row` inside the matrix.
    pub(crate) fn span(&self, row: usize) -> Range<usize> {
        let left_of = |col: usize| {
            self.offsets
                .partition_point(|&offset| i128::from(offset) + (row as i128) < col as i128)
        };
        left_of(0)..left_of(self.shape.1)
    }
}
