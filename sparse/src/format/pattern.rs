//! The positions of a sparse matrix's entries, apart from their values.

use core::ops::Range;

use tilewise_core::{Element, Serial};

use super::validate::{self, ensure};
use super::{CsrBase, screen};
use crate::error::{Axis, Result, SparseError, check_operand};
use crate::index::{SparseIndex, check_shape};
use crate::storage::Storage;
#[cfg(feature = "alloc")]
use crate::storage::{Lent, Shared};

/// Which positions of a matrix hold an entry, in compressed sparse rows.
///
/// Row `i` has the columns `indices[offsets[i]..offsets[i + 1]]`, strictly increasing. Name it
/// through [`Pattern`] or [`PatternView`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PatternBase<X> {
    shape: (usize, usize),
    offsets: X,
    indices: X,
}

/// An owned pattern. It is validated once and never changes, so its clones and all the matrices on
/// it share its arrays.
///
/// ```
/// use tilewise_sparse::Pattern;
///
/// let pattern: Pattern = Pattern::new((2, 3), vec![0, 2, 3], vec![0, 2, 1])?;
/// let stiffness = pattern.clone().with_values(vec![5.0, 7.0, 9.0])?;
/// let mass = pattern.with_values(vec![1.0f32; 3])?;
/// assert_eq!(stiffness.indices().as_ptr(), mass.indices().as_ptr());
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[cfg(feature = "alloc")]
pub type Pattern<I = u32> = PatternBase<Shared<I>>;
/// A pattern over borrowed or static arrays.
pub type PatternView<'a, I = u32> = PatternBase<&'a [I]>;
/// A pattern whose arrays are borrowed or shared.
#[cfg(feature = "alloc")]
pub type PatternCow<'a, I = u32> = PatternBase<Lent<'a, I>>;

impl<X> PatternBase<X> {
    /// Wraps arrays without validating them. The caller must have built them to be valid, since
    /// kernels index them without bounds checks.
    pub(crate) const fn trusted(shape: (usize, usize), offsets: X, indices: X) -> Self {
        Self {
            shape,
            offsets,
            indices,
        }
    }

    /// The number of rows and of columns.
    pub const fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The offsets and indices, as they are held.
    pub(crate) fn into_storage(self) -> (X, X) {
        (self.offsets, self.indices)
    }
}

impl<I: SparseIndex, X: Storage<Item = I>> PatternBase<X> {
    /// Validates and wraps the two arrays, copying nothing.
    ///
    /// # Errors
    /// Names the first position at which an offset or an index is wrong.
    pub fn new(shape: (usize, usize), offsets: X::Array, indices: X::Array) -> Result<Self> {
        let (offsets, indices) = (X::from_array(offsets), X::from_array(indices));
        if !screen::passes((shape, indices.len()), &offsets, &indices, &Serial) {
            PatternView::from_slices(shape, &offsets, &indices)?;
        }
        Ok(Self::trusted(shape, offsets, indices))
    }

    /// Where each row starts, and last the number of entries.
    pub fn offsets(&self) -> &[I] {
        &self.offsets
    }

    /// Each entry's column.
    pub fn indices(&self) -> &[I] {
        &self.indices
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.indices.len()
    }

    /// Borrows the pattern.
    pub fn view(&self) -> PatternView<'_, I> {
        PatternBase::trusted(self.shape, &self.offsets, &self.indices)
    }

    /// Shares the pattern if it can be shared, and otherwise borrows it.
    #[cfg(feature = "alloc")]
    pub(crate) fn lend(&self) -> PatternCow<'_, I> {
        PatternBase::trusted(self.shape, self.offsets.lend(), self.indices.lend())
    }

    /// The CSR matrix with these values on the pattern, which is not validated again.
    ///
    /// # Errors
    /// If there is not one value for each entry.
    pub fn with_values<V: Storage<Item: Element>>(self, values: V) -> Result<CsrBase<V, X>> {
        validate::length("values", values.len(), self.nnz())?;
        Ok(CsrBase::on(self, values))
    }
}

impl<'a, I: SparseIndex> PatternView<'a, I> {
    /// [`new`](Self::new) as a `const fn`.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub const fn from_slices(
        shape: (usize, usize),
        offsets: &'a [I],
        indices: &'a [I],
    ) -> Result<Self> {
        ensure!(check_shape::<I>(shape));
        ensure!(validate::compressed(shape, Axis::Column, offsets, indices));
        Ok(Self::trusted(shape, offsets, indices))
    }

    /// Checks that `other` has the same positions. If both are views of the same arrays, no indices
    /// are compared.
    ///
    /// # Errors
    /// If the shapes differ, or with the first row that does.
    pub fn check_same(&self, other: PatternView<'_, I>) -> Result<()> {
        check_operand("the new matrix", other.shape, self.shape)?;
        let same = |left: &[I], right: &[I]| core::ptr::eq(left, right) || left == right;
        if same(self.offsets, other.offsets) && same(self.indices, other.indices) {
            return Ok(());
        }
        let differs = |&row: &usize| self.lane(row) != other.lane(row);
        let row = (0..self.shape.0).find(differs).unwrap_or_default();
        Err(SparseError::PatternChanged { row })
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
        self.search(span, cols)
    }

    #[inline]
    fn search(&self, span: Range<usize>, cols: Range<usize>) -> Range<usize> {
        // In a local pattern, most rows lie wholly outside or inside.
        if let [first, .., last] = self.indices[span.clone()] {
            if last.index() < cols.start || cols.end <= first.index() {
                return span.start..span.start;
            } else if cols.start <= first.index() && last.index() < cols.end {
                return span;
            }
        }
        let first_from = |bound| {
            span.start + self.indices[span.clone()].partition_point(|col| col.index() < bound)
        };
        first_from(cols.start)..first_from(cols.end)
    }

    /// The columns of `row`, which must exist.
    #[inline(always)]
    pub(crate) fn lane(&self, row: usize) -> &'a [I] {
        &self.indices[self.span(row..row + 1)]
    }

    /// The row of the entry at `position`.
    #[cfg(feature = "alloc")]
    pub(crate) fn row_of(&self, position: usize) -> usize {
        self.offsets
            .partition_point(|offset| offset.index() <= position)
            - 1
    }

    /// [`work_before`] for this pattern.
    #[inline]
    pub(crate) fn work_before(&self, row: usize) -> u64 {
        work_before(self.offsets, row)
    }
}

/// The work of visiting the rows above `row`: their entries, and two for each row itself.
#[inline]
pub(crate) fn work_before<I: SparseIndex>(offsets: &[I], row: usize) -> u64 {
    offsets[row].index() as u64 + 2 * row as u64
}

#[cfg(feature = "alloc")]
impl<I: SparseIndex> PatternCow<'_, I> {
    /// The owned pattern, copying the arrays that are borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<Pattern<I>> {
        let (offsets, indices) = (self.offsets.into_shared()?, self.indices.into_shared()?);
        Ok(Pattern::trusted(self.shape, offsets, indices))
    }
}

#[cfg(feature = "alloc")]
impl<'a, I> From<PatternView<'a, I>> for PatternCow<'a, I> {
    fn from(pattern: PatternView<'a, I>) -> Self {
        let [offsets, indices] = [pattern.offsets, pattern.indices].map(Lent::Borrowed);
        Self::trusted(pattern.shape, offsets, indices)
    }
}

#[cfg(feature = "alloc")]
impl<I> From<Pattern<I>> for PatternCow<'_, I> {
    fn from(pattern: Pattern<I>) -> Self {
        let (offsets, indices) = (Lent::Shared(pattern.offsets), Lent::Shared(pattern.indices));
        Self::trusted(pattern.shape, offsets, indices)
    }
}
