//! Conversions. CSR is the hub: every format converts to it and from it, in linear time.

mod dense;
mod padded;
mod sort;

use alloc::vec::Vec;

pub(crate) use dense::to_dense;
pub(crate) use padded::{block_columns, diagonal_offsets, to_bsr, to_dia, to_ell};
use tilewise_core::{Element, Serial};

use crate::index::{check_fits, check_shape};
use crate::memory::{collect, with_capacity, zeroed};
use crate::{
    Coo, CooView, Csr, CsrBase, CsrCow, Result, SparseIndex, SparseTensor, SparseView, Storage, ops,
};

pub(crate) fn as_csr<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
) -> Result<CsrCow<'_, T, I>> {
    Ok(match matrix {
        SparseView::Csr(csr) => csr.into(),
        SparseView::Csc(csc) => ops::transpose(&csc.transposed(), &Serial)?.into(),
        SparseView::Coo(coo) => sort::sort_and_sum(group_by_row(coo)?)?.into(),
        _ => from_ordered(matrix.shape(), matrix.nnz(), matrix.entries())?.into(),
    })
}

/// Collects `nnz` entries that come row by row, with columns increasing.
pub(crate) fn from_ordered<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    nnz: usize,
    entries: impl Iterator<Item = (usize, usize, T)>,
) -> Result<Csr<T, I>> {
    check_shape::<I>(shape)?;
    check_fits::<I>("entry count", nnz as u64)?;
    let mut offsets = with_capacity(shape.0.saturating_add(1))?;
    let (mut indices, mut values) = (with_capacity(nnz)?, with_capacity(nnz)?);
    for (row, col, value) in entries {
        offsets.resize(row + 1, I::truncate(indices.len()));
        indices.push(I::truncate(col));
        values.push(value);
    }
    offsets.resize(shape.0 + 1, I::truncate(indices.len()));
    Ok(Csr::trusted(shape, offsets, indices, values))
}

/// Entries grouped by row, in their order of arrival within each.
struct Unsorted<T, I> {
    shape: (usize, usize),
    offsets: Vec<I>,
    indices: Vec<I>,
    values: Vec<T>,
}

/// A stable counting sort of triplets by row.
fn group_by_row<T: Element, I: SparseIndex>(coo: CooView<'_, T, I>) -> Result<Unsorted<T, I>> {
    let (shape, rows) = (coo.shape(), coo.row_indices());
    check_fits::<I>("entry count", rows.len() as u64)?;
    // `offsets[row + 1]` is first the row's length, then its start, and once the row is filled its end.
    let mut offsets: Vec<I> = zeroed(shape.0.saturating_add(1))?;
    for row in rows {
        let count = &mut offsets[row.index() + 1];
        *count = I::truncate(count.index() + 1);
    }
    offsets.iter_mut().fold(0, |start, offset| {
        start + core::mem::replace(offset, I::truncate(start)).index()
    });
    let (mut indices, mut values) = (zeroed(rows.len())?, zeroed(rows.len())?);
    for ((row, &col), &value) in rows.iter().zip(coo.column_indices()).zip(coo.values()) {
        let next = &mut offsets[row.index() + 1];
        let position = next.index();
        (indices[position], values[position]) = (col, value);
        *next = I::truncate(position + 1);
    }
    Ok(Unsorted {
        shape,
        offsets,
        indices,
        values,
    })
}

pub(crate) fn to_coo<T: Element, I: SparseIndex>(matrix: CsrCow<'_, T, I>) -> Result<Coo<T, I>> {
    let shape = matrix.shape();
    let (offsets, cols, values) = matrix.into_owned()?.into_parts();
    let mut rows = with_capacity(cols.len())?;
    for (row, end) in offsets[1..].iter().enumerate() {
        rows.resize(end.index(), I::truncate(row));
    }
    Coo::new(shape, rows, cols, values)
}

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CsrBase<V, X> {
    /// A copy with every stored value replaced by `f` of it, which may have another type.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn map<U: Element>(&self, f: impl FnMut(T) -> U) -> Result<Csr<U, I>> {
        let copy = |array: &[I]| collect(array.iter().copied());
        let values = collect(self.values().iter().copied().map(f))?;
        Ok(Csr::trusted(
            self.shape(),
            copy(self.offsets())?,
            copy(self.indices())?,
            values,
        ))
    }

    /// A copy with another index type.
    ///
    /// # Errors
    /// If the shape or the number of entries does not fit `J`, or the copy does not fit in memory.
    pub fn to_index<J: SparseIndex>(&self) -> Result<Csr<T, J>> {
        check_shape::<J>(self.shape())?;
        check_fits::<J>("entry count", self.indices().len() as u64)?;
        let cast = |array: &[I]| collect(array.iter().map(|index| J::truncate(index.index())));
        let values = collect(self.values().iter().copied())?;
        Ok(Csr::trusted(
            self.shape(),
            cast(self.offsets())?,
            cast(self.indices())?,
            values,
        ))
    }
}
