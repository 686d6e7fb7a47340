//! Leaving out the empty rows of a matrix whose rows are nearly all empty, and putting them back.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Serial};

use super::is_hypersparse;
use crate::assemble::{check_offsets, check_size};
use crate::convert::{csr_within, row_indices, sum_triplets};
use crate::memory::{check_limit, push, with_capacity};
use crate::sorter::sort;
use crate::storage::{Shared, Storage};
use crate::{
    Coo, Csr, CsrCow, Pattern, PatternView, Result, SparseError, SparseIndex, SparseMatrix,
    SparseTensor, SparseView,
};

/// Some of a matrix's rows, each renumbered to its place among them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Renumbering<I> {
    /// The number of rows of the whole matrix.
    len: usize,
    /// The rows in order, or `None` for all of them.
    kept: Option<Vec<I>>,
}

impl<I: SparseIndex> Renumbering<I> {
    pub(crate) fn all(len: usize) -> Self {
        Self { len, kept: None }
    }

    /// Keeps `rows`, which may come in any order and repeat.
    pub(crate) fn only(len: usize, mut rows: Vec<I>) -> Self {
        sort(&mut rows);
        rows.dedup();
        Self {
            len,
            kept: Some(rows),
        }
    }

    /// Keeps the rows in which any of `matrices` has an entry if those are few, and otherwise all.
    /// The matrices have one shape.
    pub(crate) fn of<T: Element>(matrices: &[SparseView<'_, T, I>], limit: u64) -> Result<Self> {
        let len = matrices[0].shape().0;
        let nnz = matrices.iter().map(SparseTensor::nnz).sum();
        if !is_hypersparse(len, nnz) {
            return Ok(Self::all(len));
        }
        check_limit::<I>(nnz as u64, limit)?;
        let mut rows = with_capacity(nnz)?;
        for matrix in matrices {
            for (row, ..) in matrix.entries() {
                rows.push(I::truncate(row));
            }
        }
        Ok(Self::only(len, rows))
    }

    /// The number of rows of the whole matrix.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The number of rows that are kept.
    pub(crate) fn count(&self) -> usize {
        self.kept.as_ref().map_or(self.len, Vec::len)
    }

    pub(crate) fn keeps_all(&self) -> bool {
        self.kept.is_none()
    }

    /// The row at `place`.
    #[inline]
    pub(crate) fn row(&self, place: usize) -> usize {
        self.kept.as_ref().map_or(place, |kept| kept[place].index())
    }

    /// The place of `row`, if it is kept.
    pub(crate) fn place(&self, row: usize) -> Option<usize> {
        match &self.kept {
            Some(kept) => kept.binary_search(&I::truncate(row)).ok(),
            None => Some(row),
        }
    }

    /// The kept rows of `matrix`.
    pub(crate) fn squeeze<'a, T: Element>(
        &self,
        matrix: &'a dyn SparseTensor<T, I>,
        limit: u64,
    ) -> Result<CsrCow<'a, T, I>> {
        match self.kept {
            None => csr_within(matrix, limit),
            Some(_) => self.squeeze_view(matrix.as_sparse(), limit),
        }
    }

    /// [`squeeze`](Self::squeeze) for a view, which has no pattern to share.
    pub(crate) fn squeeze_view<'a, T: Element>(
        &self,
        matrix: SparseView<'a, T, I>,
        limit: u64,
    ) -> Result<CsrCow<'a, T, I>> {
        if self.keeps_all() {
            return crate::convert::as_csr(matrix, limit);
        }
        check_size::<T, I>(matrix.nnz() as u64, limit)?;
        let (mut places, mut cols, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (row, col, value) in matrix.entries() {
            if let Some(place) = self.place(row) {
                push(&mut places, I::truncate(place))?;
                push(&mut cols, I::truncate(col))?;
                push(&mut values, value)?;
            }
        }
        let shape = (self.count(), matrix.shape().1);
        let squeezed = sum_triplets(shape, [places.into(), cols.into()], values.into(), &Serial);
        Ok(squeezed.map_err(|error| self.restore(error))?.into())
    }

    /// Makes an error about the kept rows name a row of the whole matrix.
    fn restore(&self, error: SparseError) -> SparseError {
        match error {
            SparseError::SumOverflow { row, column } => SparseError::SumOverflow {
                row: self.row(row),
                column,
            },
            SparseError::PatternChanged { row } => {
                SparseError::PatternChanged { row: self.row(row) }
            }
            error => error,
        }
    }

    /// Fails unless two squeezed patterns stand for the same positions.
    pub(crate) fn check_same(
        &self,
        pattern: PatternView<'_, I>,
        (other, other_pattern): (&Self, PatternView<'_, I>),
    ) -> Result<()> {
        if self == other {
            return pattern
                .check_same(other_pattern)
                .map_err(|error| self.restore(error));
        }
        let columns = |rows: &Self, pattern: PatternView<'_, I>, row: usize| -> Range<usize> {
            let place = rows.place(row).filter(|_| row < rows.len);
            place.map_or(0..0, |place| pattern.span(place..place + 1))
        };
        let differs = |&row: &usize| {
            pattern.indices()[columns(self, pattern, row)]
                != other_pattern.indices()[columns(other, other_pattern, row)]
        };
        let first = |rows: &Self| (0..rows.count()).map(|place| rows.row(place)).find(differs);
        let row = first(self)
            .into_iter()
            .chain(first(other))
            .min()
            .unwrap_or_default();
        Err(SparseError::PatternChanged { row })
    }

    /// The pattern of the whole matrix, with an offset for every row.
    pub(crate) fn expand_pattern(&self, squeezed: Pattern<I>, limit: u64) -> Result<Pattern<I>> {
        let Some(kept) = &self.kept else {
            return Ok(squeezed);
        };
        check_offsets::<I>(self.len, limit)?;
        let shape = (self.len, squeezed.shape().1);
        let (starts, indices) = squeezed.into_storage();
        let mut offsets = with_capacity(self.len + 1)?;
        for (row, &start) in kept.iter().zip(&*starts) {
            offsets.resize(row.index() + 1, start);
        }
        offsets.resize(self.len + 1, I::truncate(indices.len()));
        Ok(Pattern::trusted(
            shape,
            Shared::from_array(offsets),
            indices,
        ))
    }

    /// The whole matrix, in CSR.
    pub(crate) fn expand_to_csr<T: Element>(
        &self,
        squeezed: Csr<T, I>,
        limit: u64,
    ) -> Result<Csr<T, I>> {
        let (pattern, values) = squeezed.into_pattern_and_values();
        Ok(Csr::on(self.expand_pattern(pattern, limit)?, values))
    }

    /// The whole matrix, in COO.
    pub(crate) fn expand_to_coo<T: Element>(
        &self,
        squeezed: CsrCow<'_, T, I>,
    ) -> Result<Coo<T, I>> {
        let (pattern, values) = squeezed.into_pattern_and_values();
        let shape = (self.len, pattern.shape().1);
        let rows = row_indices(pattern.view(), &|place| self.row(place))?;
        let cols = pattern.into_owned()?.into_storage().1.into_array();
        Coo::new(shape, rows, cols, crate::memory::owned(values)?)
    }

    /// The whole matrix: in COO if it is hypersparse, and otherwise in CSR.
    pub(crate) fn expand<T: Element>(
        &self,
        squeezed: Csr<T, I>,
        limit: u64,
    ) -> Result<SparseMatrix<T, I>> {
        Ok(if is_hypersparse(self.len, squeezed.values().len()) {
            self.expand_to_coo(squeezed.into())?.into()
        } else {
            self.expand_to_csr(squeezed, limit)?.into()
        })
    }
}
