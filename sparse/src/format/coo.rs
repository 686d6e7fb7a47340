//! Coordinate triplets.

#[cfg(feature = "alloc")]
use alloc::vec::Vec;
use core::ops::{DerefMut, Range};

use tilewise_core::Element;

use super::validate::{self, ensure};
use crate::error::{Axis, Result};
use crate::index::{SparseIndex, check_shape, read};
use crate::storage::Storage;

/// A matrix as (row, column, value) triplets, in any order. Triplets at one position are summed.
///
/// Name it through [`Coo`] or [`CooView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CooBase<V, X> {
    shape: (usize, usize),
    rows: X,
    cols: X,
    values: V,
    order: Order,
}

/// An owned COO matrix.
#[cfg(feature = "alloc")]
pub type Coo<T, I = u32> = CooBase<Vec<T>, Vec<I>>;
/// A COO matrix over borrowed or static arrays.
pub type CooView<'a, T, I = u32> = CooBase<&'a [T], &'a [I]>;

/// Whether the positions strictly increase when compared row first, and when compared column first.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Order {
    by_row: bool,
    by_column: bool,
}

const fn increasing<I: SparseIndex>(major: &[I], minor: &[I]) -> bool {
    let mut position = 1;
    while position < major.len() {
        let (before, here) = (read(major, position - 1), read(major, position));
        if here < before || (here == before && read(minor, position) <= read(minor, position - 1)) {
            return false;
        }
        position += 1;
    }
    true
}

/// Writes the CSR offsets of the rows from `first` on, given the sorted row of each of their entries.
/// `offsets` starts as zeros, and `I` must be able to count the entries.
pub(crate) fn offsets_of_sorted<I: SparseIndex>(rows: &[I], first: usize, offsets: &mut [I]) {
    // Every entry writes its row's end, so the last one wins and no branch is needed. Empty rows
    // then take the end of the row before them.
    let ends = &mut offsets[1..];
    let mut count = 0;
    let mut write_end = |row: &I| {
        count += 1;
        ends[row.index() - first] = I::truncate(count);
    };
    // Four at a time, because the speed of so short a loop would depend on its address.
    let (fours, rest) = rows.as_chunks::<4>();
    for four in fours {
        four.iter().for_each(&mut write_end);
    }
    rest.iter().for_each(write_end);
    let mut last = I::default();
    for end in ends {
        last = last.max(*end);
        *end = last;
    }
}

impl<V, X> CooBase<V, X> {
    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// Whether the triplets are sorted by row, then column, with no position repeated.
    pub const fn is_canonical(&self) -> bool {
        self.order.by_row
    }

    /// The transpose, over the same arrays.
    pub fn transposed(self) -> Self {
        Self {
            shape: (self.shape.1, self.shape.0),
            rows: self.cols,
            cols: self.rows,
            values: self.values,
            order: Order {
                by_row: self.order.by_column,
                by_column: self.order.by_row,
            },
        }
    }

    /// The rows, columns and values.
    pub fn into_parts(self) -> (X, X, V) {
        (self.rows, self.cols, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CooBase<V, X> {
    /// Validates and wraps the three arrays, copying nothing.
    ///
    /// # Errors
    /// If the lengths differ, or an index is outside the shape, with its position.
    pub fn new(shape: (usize, usize), rows: X, cols: X, values: V) -> Result<Self> {
        let order = CooView::from_slices(shape, &rows, &cols, &values)?.order;
        Ok(Self {
            shape,
            rows,
            cols,
            values,
            order,
        })
    }

    /// Each triplet's row.
    pub fn row_indices(&self) -> &[I] {
        &self.rows
    }

    /// Each triplet's column.
    pub fn column_indices(&self) -> &[I] {
        &self.cols
    }

    /// Each triplet's value.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Each triplet's value, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        &mut self.values
    }

    /// Borrows the matrix.
    pub fn view(&self) -> CooView<'_, T, I> {
        CooBase {
            shape: self.shape,
            rows: &self.rows,
            cols: &self.cols,
            values: &self.values,
            order: self.order,
        }
    }
}

impl<'a, T: Element, I: SparseIndex> CooView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`, for a `static` that is validated at compile time.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        rows: &'a [I],
        cols: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        ensure!(validate::length("column indices", cols.len(), rows.len()));
        ensure!(validate::length("values", values.len(), rows.len()));
        ensure!(validate::in_bounds(rows, Axis::Row, shape.0));
        ensure!(validate::in_bounds(cols, Axis::Column, shape.1));
        let order = Order {
            by_row: increasing(rows, cols),
            by_column: increasing(cols, rows),
        };
        Ok(Self {
            shape,
            rows,
            cols,
            values,
            order,
        })
    }

    /// The columns and values, for as long as they are borrowed.
    #[cfg(feature = "alloc")]
    pub(crate) fn columns_and_values(&self) -> (&'a [I], &'a [T]) {
        (self.cols, self.values)
    }

    /// A run of positions that holds every triplet of `rows`, and no other if the matrix is canonical.
    pub(crate) fn span(&self, rows: Range<usize>) -> Range<usize> {
        if !self.is_canonical() {
            return 0..self.rows.len();
        }
        let first_from = |bound| self.rows.partition_point(|row| row.index() < bound);
        first_from(rows.start)..first_from(rows.end)
    }
}

#[cfg(feature = "alloc")]
impl<T: Element, I: SparseIndex> Coo<T, I> {
    /// Collects (row, column, value) triplets.
    ///
    /// # Errors
    /// If a triplet is outside the shape, or the triplets do not fit in memory.
    pub fn from_triplets(
        shape: (usize, usize),
        triplets: impl IntoIterator<Item = (usize, usize, T)>,
    ) -> Result<Self> {
        use crate::error::SparseError;
        use crate::memory::{push, with_capacity};

        check_shape::<I>(shape)?;
        let triplets = triplets.into_iter();
        let expected = triplets.size_hint().0;
        let (mut rows, mut cols, mut values) = (
            with_capacity(expected)?,
            with_capacity(expected)?,
            with_capacity(expected)?,
        );
        for (position, (row, col, value)) in triplets.enumerate() {
            for (axis, index, bound) in [(Axis::Row, row, shape.0), (Axis::Column, col, shape.1)] {
                if index >= bound {
                    return Err(SparseError::OutOfBounds {
                        axis,
                        position,
                        index: index as u64,
                        bound,
                    });
                }
            }
            push(&mut rows, I::truncate(row))?;
            push(&mut cols, I::truncate(col))?;
            push(&mut values, value)?;
        }
        Self::new(shape, rows, cols, values)
    }
}
