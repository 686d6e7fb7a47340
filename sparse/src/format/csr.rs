//! Compressed sparse rows.

#[cfg(feature = "alloc")]
use alloc::{borrow::Cow, vec::Vec};
use core::ops::{DerefMut, Range};

use tilewise_core::{Element, Executor, Serial};

use super::screen;
use super::validate::{self, ensure};
use super::{CscBase, PatternBase, PatternView};
use crate::error::Result;
use crate::index::{SparseIndex, check_shape};
use crate::storage::Storage;
#[cfg(feature = "alloc")]
use crate::storage::{Lent, Shared};

/// A matrix in compressed sparse rows: a [pattern](PatternBase) and a value for each of its entries.
///
/// Row `i` has the columns `indices[offsets[i]..offsets[i + 1]]`, strictly increasing, and the values at the same
/// positions. Name it through [`Csr`], [`CsrView`] or [`CsrViewMut`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsrBase<V, X> {
    pattern: PatternBase<X>,
    values: V,
}

/// An owned CSR matrix. Its clones share its pattern.
#[cfg(feature = "alloc")]
pub type Csr<T, I = u32> = CsrBase<Vec<T>, Shared<I>>;
/// A CSR matrix over borrowed or static arrays.
pub type CsrView<'a, T, I = u32> = CsrBase<&'a [T], &'a [I]>;
/// A borrowed CSR matrix whose values, but not its pattern, can change.
pub type CsrViewMut<'a, T, I = u32> = CsrBase<&'a mut [T], &'a [I]>;
/// A CSR matrix that borrows or shares its arrays where it can.
#[cfg(feature = "alloc")]
pub type CsrCow<'a, T, I = u32> = CsrBase<Cow<'a, [T]>, Lent<'a, I>>;

impl<V, X> CsrBase<V, X> {
    /// Puts values on a pattern. The caller has made one for each entry.
    pub(crate) const fn on(pattern: PatternBase<X>, values: V) -> Self {
        Self { pattern, values }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.pattern.shape()
    }

    /// The positions of the entries.
    pub const fn pattern(&self) -> &PatternBase<X> {
        &self.pattern
    }

    /// The transpose, as a CSC matrix over the same arrays.
    pub const fn transposed(self) -> CscBase<V, X> {
        CscBase::from_transpose(self)
    }

    /// The pattern and the values.
    pub fn into_pattern_and_values(self) -> (PatternBase<X>, V) {
        (self.pattern, self.values)
    }
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CsrBase<V, X> {
    /// Wraps arrays without validating them. The caller must have built them to be valid, since
    /// kernels index them without bounds checks.
    pub(crate) fn trusted(
        shape: (usize, usize),
        offsets: X::Array,
        indices: X::Array,
        values: V,
    ) -> Self {
        let (offsets, indices) = (X::from_array(offsets), X::from_array(indices));
        Self::on(PatternBase::trusted(shape, offsets, indices), values)
    }

    /// Validates and wraps the three arrays, copying nothing.
    ///
    /// # Errors
    /// Names the first position at which a length, an offset or an index is wrong. Columns that are out of order
    /// or repeated are refused; `from_unsorted` accepts them.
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
        let matrix = Self::trusted(shape, offsets, indices, values);
        let (offsets, indices, values) = (matrix.offsets(), matrix.indices(), matrix.values());
        if !screen::passes((shape, values.len()), offsets, indices, executor) {
            CsrView::from_slices(shape, offsets, indices, values)?;
        }
        Ok(matrix)
    }

    /// The offsets, indices and values. A pattern that another matrix shares is copied.
    pub fn into_parts(self) -> (X::Array, X::Array, V) {
        let (offsets, indices) = self.pattern.into_storage();
        (offsets.into_array(), indices.into_array(), self.values)
    }

    /// Where each row starts, and last the number of entries.
    pub fn offsets(&self) -> &[I] {
        self.pattern.offsets()
    }

    /// Each entry's column.
    pub fn indices(&self) -> &[I] {
        self.pattern.indices()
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
        CsrBase::on(self.pattern.view(), &self.values)
    }

    /// Borrows the matrix with its values writable.
    pub fn view_mut(&mut self) -> CsrViewMut<'_, T, I>
    where
        V: DerefMut,
    {
        CsrBase::on(self.pattern.view(), &mut self.values)
    }

    /// The same pattern with other values, without validating it again.
    ///
    /// # Errors
    /// If there is not one value for each entry.
    pub fn with_values<W: Storage<Item: Element>>(self, values: W) -> Result<CsrBase<W, X>> {
        self.pattern.with_values(values)
    }

    /// The columns and values of a row, or `None` past the last row.
    pub fn row(&self, row: usize) -> Option<(&[I], &[T])> {
        (row < self.shape().0).then(|| self.view().lane(row))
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
        match PatternView::from_slices(shape, offsets, indices) {
            Ok(pattern) => Ok(Self::on(pattern, values)),
            Err(error) => Err(error),
        }
    }

    /// The positions of the entries of `rows`.
    #[inline(always)]
    pub(crate) fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.pattern.span(rows)
    }

    /// Calls `visit` with the entries at `span`, which lie in one row, as a matrix of that row alone.
    #[inline]
    pub(crate) fn with_piece(&self, span: Range<usize>, visit: impl FnOnce(CsrView<'_, T, I>)) {
        let offsets = [I::default(), I::truncate(span.len())];
        let (cols, values) = (&self.indices()[span.clone()], &self.values[span]);
        visit(CsrView::trusted(
            (1, self.shape().1),
            &offsets,
            cols,
            values,
        ));
    }

    /// The columns and values of `row`, which must exist.
    #[inline(always)]
    pub(crate) fn lane(&self, row: usize) -> (&'a [I], &'a [T]) {
        (
            self.pattern.lane(row),
            &self.values[self.span(row..row + 1)],
        )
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
    #[allow(unsafe_code)]
    pub(crate) fn lanes(
        &self,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (&'a [I], &'a [T])> + use<'a, T, I> {
        let ((offsets, cols), values) = (self.pattern.into_storage(), self.values);
        let mut start = offsets[rows.start].index();
        offsets[rows.start + 1..rows.end + 1].iter().map(
            #[inline(always)]
            move |end| {
                let span = core::mem::replace(&mut start, end.index())..end.index();
                // SAFETY: a validated matrix's offsets rise, and stay within its indices and values.
                unsafe { (cols.get_unchecked(span.clone()), values.get_unchecked(span)) }
            },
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
        Ok(Csr::on(
            self.pattern.into_owned()?,
            crate::memory::owned(self.values)?,
        ))
    }

    /// [`into_owned`](Self::into_owned), for a matrix whose entries fit `limit` bytes.
    pub(crate) fn into_owned_within(self, limit: u64) -> Result<Csr<T, I>> {
        crate::assemble::check_size::<T, I>(self.values.len() as u64, limit)?;
        self.into_owned()
    }

    /// Takes the values of a matrix with the same pattern. If that matrix shares its pattern, the
    /// pattern is taken too, so that the next matrix that shares it is recognised by its address.
    pub(crate) fn adopt(&mut self, other: CsrCow<'_, T, I>) -> Result<()> {
        let shape = self.shape();
        match (&mut self.values, other.values) {
            (Cow::Owned(old), Cow::Borrowed(new)) => old.copy_from_slice(new),
            (old, new) => *old = Cow::Owned(crate::memory::owned(new)?),
        }
        if let (Lent::Shared(offsets), Lent::Shared(indices)) = other.pattern.into_storage() {
            self.pattern = PatternBase::trusted(shape, offsets, indices).into();
        }
        Ok(())
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Clone, I: Clone> From<CsrView<'a, T, I>> for CsrCow<'a, T, I> {
    fn from(matrix: CsrView<'a, T, I>) -> Self {
        Self::on(matrix.pattern.into(), matrix.values.into())
    }
}

#[cfg(feature = "alloc")]
impl<T: Clone, I: Clone> From<Csr<T, I>> for CsrCow<'_, T, I> {
    fn from(matrix: Csr<T, I>) -> Self {
        Self::on(matrix.pattern.into(), matrix.values.into())
    }
}
