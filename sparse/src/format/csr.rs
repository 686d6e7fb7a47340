//! Compressed sparse rows.

#[cfg(feature = "alloc")]
use alloc::{borrow::Cow, vec::Vec};
use core::ops::{DerefMut, Range};

use tilewise_core::Element;

use super::CscBase;
use super::validate::{self, ensure};
use crate::error::{Axis, Result};
use crate::index::{SparseIndex, check_shape};
use crate::storage::Storage;

/// A matrix in compressed sparse rows, generic over who owns its arrays.
///
/// Row `i` has the columns `indices[offsets[i]..offsets[i + 1]]`, strictly increasing, and the values at the same
/// positions. Name it through [`Csr`], [`CsrView`] or [`CsrViewMut`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsrBase<V, X> {
    shape: (usize, usize),
    offsets: X,
    indices: X,
    values: V,
}

/// An owned CSR matrix.
#[cfg(feature = "alloc")]
pub type Csr<T, I = u32> = CsrBase<Vec<T>, Vec<I>>;
/// A CSR matrix over borrowed or static arrays.
pub type CsrView<'a, T, I = u32> = CsrBase<&'a [T], &'a [I]>;
/// A borrowed CSR matrix whose values, but not its pattern, can change.
pub type CsrViewMut<'a, T, I = u32> = CsrBase<&'a mut [T], &'a [I]>;
/// A CSR matrix that borrows its arrays where it can.
#[cfg(feature = "alloc")]
pub type CsrCow<'a, T, I = u32> = CsrBase<Cow<'a, [T]>, Cow<'a, [I]>>;

impl<V, X> CsrBase<V, X> {
    /// Wraps arrays that the caller has built to be valid. Kernels index without checks on the strength of it.
    pub(crate) const fn trusted(shape: (usize, usize), offsets: X, indices: X, values: V) -> Self {
        Self {
            shape,
            offsets,
            indices,
            values,
        }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The transpose, as a CSC matrix over the same arrays.
    pub const fn transposed(self) -> CscBase<V, X> {
        CscBase::from_transpose(self)
    }

    /// The offsets, indices and values.
    pub fn into_parts(self) -> (X, X, V) {
        (self.offsets, self.indices, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CsrBase<V, X> {
    /// Validates and wraps the three arrays, copying nothing.
    ///
    /// # Errors
    /// Names the first position at which a length, an offset or an index is wrong. Columns that are out of order
    /// or repeated are refused; `from_unsorted` accepts them.
    pub fn new(shape: (usize, usize), offsets: X, indices: X, values: V) -> Result<Self> {
        CsrView::from_slices(shape, &offsets, &indices, &values)?;
        Ok(Self::trusted(shape, offsets, indices, values))
    }

    /// Where each row starts, and last the number of entries.
    pub fn offsets(&self) -> &[I] {
        &self.offsets
    }

    /// Each entry's column.
    pub fn indices(&self) -> &[I] {
        &self.indices
    }

    /// Each entry's value.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Each entry's value, to change in place.
    pub fn values_mut(&mut self) -> &mut [T]
    where
        V: DerefMut,
    {
        &mut self.values
    }

    /// Borrows the matrix.
    pub fn view(&self) -> CsrView<'_, T, I> {
        CsrBase::trusted(self.shape, &self.offsets, &self.indices, &self.values)
    }

    /// Borrows the matrix with its values writable.
    pub fn view_mut(&mut self) -> CsrViewMut<'_, T, I>
    where
        V: DerefMut,
    {
        CsrBase::trusted(self.shape, &self.offsets, &self.indices, &mut self.values)
    }

    /// The same pattern with other values, without validating it again.
    ///
    /// # Errors
    /// If there is not one value for each entry.
    pub fn with_values<W: Storage<Item: Element>>(self, values: W) -> Result<CsrBase<W, X>> {
        validate::length("values", values.len(), self.indices.len())?;
        Ok(CsrBase::trusted(
            self.shape,
            self.offsets,
            self.indices,
            values,
        ))
    }

    /// The columns and values of a row, or `None` past the last row.
    pub fn row(&self, row: usize) -> Option<(&[I], &[T])> {
        (row < self.shape.0).then(|| self.view().lane(row))
    }

    /// The value stored at a position, if there is one.
    pub fn get(&self, row: usize, col: usize) -> Option<T> {
        let (cols, values) = self.row(row)?;
        let position = cols.binary_search(&I::try_from_usize(col)?).ok()?;
        Some(values[position])
    }
}

impl<'a, T: Element, I: SparseIndex> CsrView<'a, T, I> {
    /// [`new`](Self::new) as a `const fn`: a `static` built with it is validated at compile time and stays in flash.
    ///
    /// ```
    /// use tilewise_sparse::CsrView;
    ///
    /// static WEIGHTS: CsrView<i8, u16> = match CsrView::from_slices((2, 3), &[0, 2, 3], &[0, 2, 1], &[5, -7, 9]) {
    ///     Ok(matrix) => matrix,
    ///     Err(_) => panic!("the weights are not valid CSR"),
    /// };
    /// assert_eq!(WEIGHTS.get(0, 2), Some(-7));
    /// ```
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        offsets: &'a [I],
        indices: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        ensure!(validate::length("values", values.len(), indices.len()));
        ensure!(validate::compressed(shape, Axis::Column, offsets, indices));
        Ok(Self::trusted(shape, offsets, indices, values))
    }

    /// The positions of the entries of `rows`.
    #[inline(always)]
    pub(crate) fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.offsets[rows.start].index()..self.offsets[rows.end].index()
    }

    /// The positions of the entries of `row` that lie in `cols`.
    #[inline(always)]
    pub(crate) fn span_within(&self, row: usize, cols: Range<usize>) -> Range<usize> {
        let span = self.span(row..row + 1);
        if cols.start == 0 && cols.end >= self.shape.1 {
            return span;
        }
        let first_from = |bound| {
            span.start + self.indices[span.clone()].partition_point(|col| col.index() < bound)
        };
        first_from(cols.start)..first_from(cols.end)
    }

    /// The columns and values of `row`, which must exist.
    #[inline(always)]
    pub(crate) fn lane(&self, row: usize) -> (&'a [I], &'a [T]) {
        let span = self.span(row..row + 1);
        (&self.indices[span.clone()], &self.values[span])
    }

    /// The (column, value) pairs of `row`, which must exist.
    #[cfg(feature = "alloc")]
    #[inline(always)]
    pub(crate) fn pairs(&self, row: usize) -> impl Iterator<Item = (I, T)> + use<'a, T, I> {
        let (cols, values) = self.lane(row);
        cols.iter().copied().zip(values.iter().copied())
    }

    /// The columns and values of each of `rows`.
    #[inline(always)]
    pub(crate) fn lanes(
        &self,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (&'a [I], &'a [T])> + use<'a, T, I> {
        let matrix = *self;
        rows.map(
            #[inline(always)]
            move |row| matrix.lane(row),
        )
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Element, I: SparseIndex> CsrCow<'a, T, I> {
    /// The owned matrix, copying the arrays that are borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<Csr<T, I>> {
        use crate::memory::owned;
        Ok(Csr::trusted(
            self.shape,
            owned(self.offsets)?,
            owned(self.indices)?,
            owned(self.values)?,
        ))
    }

    /// The value array itself. Its length must not change.
    pub(crate) fn value_storage(&mut self) -> &mut Cow<'a, [T]> {
        &mut self.values
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Clone, I: Clone> From<CsrView<'a, T, I>> for CsrCow<'a, T, I> {
    fn from(matrix: CsrView<'a, T, I>) -> Self {
        Self::trusted(
            matrix.shape,
            matrix.offsets.into(),
            matrix.indices.into(),
            matrix.values.into(),
        )
    }
}

#[cfg(feature = "alloc")]
impl<T: Clone, I: Clone> From<Csr<T, I>> for CsrCow<'_, T, I> {
    fn from(matrix: Csr<T, I>) -> Self {
        Self::trusted(
            matrix.shape,
            matrix.offsets.into(),
            matrix.indices.into(),
            matrix.values.into(),
        )
    }
}
