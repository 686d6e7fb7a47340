//! Conversions. CSR is the hub: every format converts to it and from it, in linear time.

mod dense;
mod padded;
mod rows;
mod sort;
mod transpose;

use alloc::vec::Vec;

pub(crate) use dense::to_dense;
use padded::from_padded;
pub(crate) use padded::{block_columns, diagonal_offsets, to_bsr, to_dia, to_ell};
pub(crate) use rows::{cut_for_converting, rows_as_csr};
pub(crate) use sort::sum_triplets;
use tilewise_core::{Element, Serial};
use transpose::transpose_rows;
pub(crate) use transpose::{transposed, transposed_pattern};

use crate::assemble::{check_offsets, check_size};
use crate::format::offsets_of_sorted;
use crate::hypersparse::Renumbering;
use crate::index::{check_fits, check_shape};
use crate::memory::{collect, copy, with_capacity, zeroed};
use crate::storage::{Lent, Shared};
use crate::structure::best_block;
use crate::{
    Coo, Csc, Csr, CsrBase, CsrCow, Format, PatternView, Result, SparseIndex, SparseMatrix,
    SparseTensor, SparseView, Storage,
};

/// The matrix in CSR, with whatever must be allocated for it within `limit` bytes.
pub(crate) fn as_csr<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
    limit: u64,
) -> Result<CsrCow<'_, T, I>> {
    let shape = matrix.shape();
    if let SparseView::Csr(csr) = matrix {
        return Ok(csr.into());
    }
    check_offsets::<I>(shape.0, limit)?;
    if let SparseView::Coo(coo) = matrix
        && coo.is_canonical()
    {
        let (cols, values) = coo.columns_and_values();
        check_fits::<I>("entry count", cols.len() as u64)?;
        let mut offsets = zeroed(shape.0.saturating_add(1))?;
        offsets_of_sorted(coo.row_indices(), 0, &mut offsets);
        let offsets = Lent::Shared(Shared::from_array(offsets));
        return Ok(CsrCow::trusted(
            shape,
            offsets,
            Lent::Borrowed(cols),
            values.into(),
        ));
    }
    check_size::<T, I>(matrix.nnz() as u64, limit)?;
    let csr = match matrix {
        SparseView::Csc(csc) => {
            transpose_rows(csc.transposed(), &Renumbering::all(shape.1), &Serial, limit)
        }
        SparseView::Coo(coo) => sum_triplets(
            shape,
            [coo.row_indices().into(), coo.column_indices().into()],
            coo.values().into(),
            &Serial,
        ),
        _ => from_padded(matrix, 0..shape.0),
    };
    Ok(csr?.into())
}

/// [`as_csr`], which also shares the pattern of a matrix that owns one.
pub(crate) fn csr_within<T: Element, I: SparseIndex>(
    matrix: &dyn SparseTensor<T, I>,
    limit: u64,
) -> Result<CsrCow<'_, T, I>> {
    match matrix.as_sparse() {
        SparseView::Csr(_) => matrix.as_csr(),
        other => as_csr(other, limit),
    }
}

pub(crate) fn to_coo<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
    limit: u64,
) -> Result<Coo<T, I>> {
    check_size::<T, I>(matrix.nnz() as u64, limit)?;
    let rows = Renumbering::of(&[matrix], limit)?;
    rows.expand_to_coo(rows.squeeze_view(matrix, limit)?)
}

pub(crate) fn to_csc<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
    limit: u64,
) -> Result<Csc<T, I>> {
    let transpose = transposed(matrix, &Serial, limit)?;
    Ok(transpose.into_owned_within(limit)?.transposed())
}

pub(crate) fn to_format<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
    format: Format,
    limit: u64,
) -> Result<SparseMatrix<T, I>> {
    let csr = match format {
        Format::Coo => return Ok(to_coo(matrix, limit)?.into()),
        Format::Csc => return Ok(to_csc(matrix, limit)?.into()),
        _ => as_csr(matrix, limit)?,
    };
    Ok(match (format, matrix) {
        (Format::Bsr, SparseView::Bsr(bsr)) => to_bsr(csr.view(), bsr.block(), limit)?.into(),
        (Format::Bsr, _) => {
            let (block, _) = best_block(csr.pattern().view(), size_of::<T>())?;
            to_bsr(csr.view(), block, limit)?.into()
        }
        (Format::Dia, _) => to_dia(csr.view(), limit)?.into(),
        (Format::Ell, _) => to_ell(csr.view(), 8, limit)?.into(),
        _ => csr.into_owned_within(limit)?.into(),
    })
}

/// Each entry's row, as `number` gives it.
pub(crate) fn row_indices<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    number: &dyn Fn(usize) -> usize,
) -> Result<Vec<I>> {
    let mut rows = with_capacity(pattern.nnz())?;
    for (row, end) in pattern.offsets()[1..].iter().enumerate() {
        rows.resize(end.index(), I::truncate(number(row)));
    }
    Ok(rows)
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

impl<T: Element, I: SparseIndex, V: Storage<Item = T>, X: Storage<Item = I>> CsrBase<V, X> {
    /// A copy with every stored value replaced by `f` of it, which may have another type. An owned
    /// matrix shares its pattern with the copy.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn map<U: Element>(&self, f: impl FnMut(T) -> U) -> Result<Csr<U, I>> {
        let values = collect(self.values().iter().copied().map(f))?;
        Ok(Csr::on(self.pattern().lend().into_owned()?, values))
    }

    /// A copy with another index type.
    ///
    /// # Errors
    /// If the shape or the number of entries does not fit `J`, or the copy does not fit in memory.
    pub fn to_index<J: SparseIndex>(&self) -> Result<Csr<T, J>> {
        check_shape::<J>(self.shape())?;
        check_fits::<J>("entry count", self.indices().len() as u64)?;
        let cast = |array: &[I]| collect(array.iter().map(|index| J::truncate(index.index())));
        let values = copy(self.values())?;
        Ok(Csr::trusted(
            self.shape(),
            cast(self.offsets())?,
            cast(self.indices())?,
            values,
        ))
    }
}
