//! Matrices with far more rows than entries, for which CSR's offsets alone would be too large.
//!
//! An operation leaves their empty rows out, runs on the CSR matrix that remains, and gives the
//! result's rows their own numbers back.

mod renumbering;

use alloc::borrow::Cow;
use alloc::vec::Vec;

pub(crate) use renumbering::Renumbering;
use tilewise_core::{Element, Executor, MatrixView};

use crate::assemble::check_size;
use crate::convert::{self, transposed};
use crate::ops::{Combination, Scaling, check_same_shape, combine, scale_by};
use crate::{
    Axis, Csr, CsrCow, Format, PatternCow, Result, SparseIndex, SparseMatrix, SparseTensor,
    SparseView,
};

/// Whether the offsets of `rows` rows would dwarf `nnz` entries, which is when
/// `rows > 16 · nnz + 65,536`.
pub const fn is_hypersparse(rows: usize, nnz: usize) -> bool {
    rows > nnz.saturating_mul(16).saturating_add(1 << 16)
}

/// Operations whose time and memory grow with the number of entries, whatever the shape, and which
/// keep within a memory limit.
///
/// Each takes any format. Its result is in CSR, or in sorted COO if it [`is_hypersparse`]. For the
/// product of two matrices, see [`SpgemmPlan::into_matrix`](crate::SpgemmPlan::into_matrix).
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::{Compact, Coo, Format, SparseTensor};
///
/// let a: Coo<f64> = Coo::from_triplets((1 << 30, 1 << 30), [(7, 1 << 29, 2.0)])?;
/// let compact = Compact::new(&Serial).with_memory_limit(1000);
/// let symmetric = compact.add(&a, &compact.transpose(&a)?)?;
/// assert_eq!((symmetric.format(), symmetric.nnz()), (Format::Coo, 2));
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Compact<'a> {
    executor: &'a dyn Executor,
    limit: u64,
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails if the shapes differ, or an array does not fit its index type, the limit or memory"
)]
impl<'a> Compact<'a> {
    /// Operations on this executor's threads, with no memory limit.
    pub fn new(executor: &'a dyn Executor) -> Self {
        Self {
            executor,
            limit: u64::MAX,
        }
    }

    /// Refuses a result or a converted operand whose entries, or whose offsets, take more bytes
    /// than this, before allocating it.
    #[must_use]
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            limit: bytes,
            ..self
        }
    }

    /// The positions of the entries of `a`, and their values by row and column, with duplicates
    /// summed. What is already in that order is borrowed.
    pub fn split<'m, T: Element, I: SparseIndex>(
        &self,
        a: &'m dyn SparseTensor<T, I>,
    ) -> Result<(CompactPattern<'m, I>, Cow<'m, [T]>)> {
        let (rows, squeezed) = self.squeeze(a)?;
        let (pattern, values) = squeezed.into_pattern_and_values();
        let limit = self.limit;
        Ok((
            CompactPattern {
                rows,
                pattern,
                limit,
            },
            values,
        ))
    }

    /// A copy of `a`.
    pub fn copy<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
    ) -> Result<SparseMatrix<T, I>> {
        let (rows, squeezed) = self.squeeze(a)?;
        rows.expand(squeezed.into_owned_within(self.limit)?, self.limit)
    }

    /// A copy of `a` in exactly this format, as [`SparseTensor::to_format`] makes it.
    pub fn convert<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        format: Format,
    ) -> Result<SparseMatrix<T, I>> {
        convert::to_format(a.as_sparse(), format, self.limit)
    }

    /// The elements of a dense matrix that are not zero, in CSR.
    pub fn sparsify<T: Element, I: SparseIndex>(
        &self,
        dense: MatrixView<'_, T>,
    ) -> Result<Csr<T, I>> {
        Csr::from_dense_within(dense, self.limit)
    }

    /// The transpose of `a`.
    pub fn transpose<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
    ) -> Result<SparseMatrix<T, I>> {
        let a = a.as_sparse();
        if !is_hypersparse(a.shape().1, a.nnz()) {
            return Ok(transposed(a, self.executor, self.limit)?
                .into_owned_within(self.limit)?
                .into());
        }
        match a {
            SparseView::Csr(csr) => self.copy(&SparseView::Csc(csr.transposed())),
            SparseView::Csc(csc) => self.copy(&SparseView::Csr(csc.transposed())),
            SparseView::Coo(coo) => self.copy(&SparseView::Coo(coo.transposed())),
            _ => self.transpose(&self.copy(&a)?.as_sparse()),
        }
    }

    /// [`ops::add`](crate::ops::add).
    pub fn add<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        b: &dyn SparseTensor<T, I>,
    ) -> Result<SparseMatrix<T, I>> {
        self.combine(Combination::SUM, [a, b])
    }

    /// [`ops::sub`](crate::ops::sub).
    pub fn sub<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        b: &dyn SparseTensor<T, I>,
    ) -> Result<SparseMatrix<T, I>> {
        self.combine(Combination::Difference, [a, b])
    }

    /// [`ops::mul`](crate::ops::mul).
    pub fn mul<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        b: &dyn SparseTensor<T, I>,
    ) -> Result<SparseMatrix<T, I>> {
        self.combine(Combination::Product, [a, b])
    }

    /// [`ops::scale_rows`](crate::ops::scale_rows).
    pub fn scale_rows<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        factors: &[T],
    ) -> Result<SparseMatrix<T, I>> {
        self.scale(a, Scaling::Rows(factors))
    }

    /// [`ops::scale_columns`](crate::ops::scale_columns).
    pub fn scale_columns<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        factors: &[T],
    ) -> Result<SparseMatrix<T, I>> {
        self.scale(a, Scaling::Columns(factors))
    }

    /// [`ops::row_sums`](crate::ops::row_sums).
    pub fn row_sums<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
    ) -> Result<Vec<T::Acc>> {
        crate::ops::sums(a.as_sparse(), Axis::Row, self.executor, self.limit)
    }

    /// [`ops::column_sums`](crate::ops::column_sums).
    pub fn column_sums<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
    ) -> Result<Vec<T::Acc>> {
        crate::ops::sums(a.as_sparse(), Axis::Column, self.executor, self.limit)
    }

    /// [`ops::diagonal`](crate::ops::diagonal).
    pub fn diagonal<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
    ) -> Result<Vec<T>> {
        crate::ops::main_diagonal(a.as_sparse(), self.executor, self.limit)
    }

    fn squeeze<'m, T: Element, I: SparseIndex>(
        &self,
        a: &'m dyn SparseTensor<T, I>,
    ) -> Result<(Renumbering<I>, CsrCow<'m, T, I>)> {
        let rows = Renumbering::of(&[a.as_sparse()], self.limit)?;
        let squeezed = rows.squeeze(a, self.limit)?;
        Ok((rows, squeezed))
    }

    fn combine<T: Element, I: SparseIndex>(
        &self,
        combination: Combination<T::Acc>,
        [a, b]: [&dyn SparseTensor<T, I>; 2],
    ) -> Result<SparseMatrix<T, I>> {
        let views = [a.as_sparse(), b.as_sparse()];
        check_same_shape(combination.verb(), views[0].shape(), views[1].shape())?;
        let rows = Renumbering::of(&views, self.limit)?;
        let operands = [rows.squeeze(a, self.limit)?, rows.squeeze(b, self.limit)?];
        rows.expand(
            combine(combination, operands, self.executor, self.limit)?,
            self.limit,
        )
    }

    fn scale<T: Element, I: SparseIndex>(
        &self,
        a: &dyn SparseTensor<T, I>,
        scaling: Scaling<'_, T>,
    ) -> Result<SparseMatrix<T, I>> {
        let (rows, squeezed) = self.squeeze(a)?;
        let copy = squeezed.into_owned_within(self.limit)?;
        rows.expand(scale_by(scaling, copy, &rows, self.executor)?, self.limit)
    }
}

/// The positions of a matrix's entries, in memory that grows with their number and not with the
/// shape. [`Compact::split`] makes one.
#[derive(Clone, Debug)]
pub struct CompactPattern<'a, I = u32> {
    rows: Renumbering<I>,
    pattern: PatternCow<'a, I>,
    limit: u64,
}

impl<I: SparseIndex> CompactPattern<'_, I> {
    /// The matrix with these values, of any type, at the positions.
    ///
    /// # Errors
    /// If there is not one value for each position, or the matrix does not fit the limit or memory.
    pub fn with_values<T: Element>(self, values: Vec<T>) -> Result<SparseMatrix<T, I>> {
        check_size::<T, I>(values.len() as u64, self.limit)?;
        let squeezed: Csr<T, I> = self.pattern.into_owned()?.with_values(values)?;
        self.rows.expand(squeezed, self.limit)
    }

    /// Checks that `other` has the same positions.
    ///
    /// # Errors
    /// If the shapes differ, or with the first row that does.
    pub fn check_same(&self, other: &CompactPattern<'_, I>) -> Result<()> {
        let shape = |of: &CompactPattern<'_, I>| (of.rows.len(), of.pattern.shape().1);
        crate::error::check_operand("the new matrix", shape(other), shape(self))?;
        self.rows
            .check_same(self.pattern.view(), (&other.rows, other.pattern.view()))
    }
}
