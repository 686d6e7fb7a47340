//! Converting a band of rows alone, which takes only that band's memory.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor, Serial};

use super::transpose::transpose_columns;
use super::{csr_within, from_padded, sum_triplets};
use crate::hypersparse::Renumbering;
use crate::memory::{collect, zeroed};
use crate::scatter::{Lanes, Transposed, cut_by_sample};
use crate::split::Bands;
use crate::storage::{Lent, Shared};
use crate::{CooView, Csr, CsrCow, Result, SparseIndex, SparseTensor, SparseView, Storage};

/// The copy of a matrix with fewer entries is too small to matter.
const FEWEST_ENTRIES: usize = 1 << 13;

/// Bands of rows with about as many entries in each, which start at multiples of `step`. There is at
/// least one.
pub(crate) fn cut_for_converting<T: Element, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    step: usize,
) -> Result<Vec<Range<usize>>> {
    const SAMPLES: usize = 256;

    let (rows, nnz) = (a.shape().0, a.nnz());
    // Each band costs a pass over CSC or COO. But the layout of very short rows is larger, and leaves
    // a plan room only for smaller bands.
    let count = if nnz / 4 >= rows { 4 } else { 8 };
    let by_rows = |stored_rows: &dyn Lanes| {
        collect(Bands::exactly(count, rows, &|row| {
            stored_rows.work_before(row)
        }))
    };
    let whole = || collect(core::iter::once(0..rows));
    let mut bands = match a {
        _ if nnz < FEWEST_ENTRIES => return whole(),
        SparseView::Csc(csc) => cut_by_sample(&csc, rows, count, SAMPLES)?,
        SparseView::Coo(coo) if !coo.is_canonical() => cut_by_sample(&coo, rows, count, SAMPLES)?,
        SparseView::Ell(ell) => by_rows(&Transposed(ell))?,
        SparseView::Bsr(bsr) => by_rows(&Transposed(bsr))?,
        // CSR and sorted COO lend their entries, and DIA is converted only if it is mostly padding.
        _ => return whole(),
    };
    let rounded = |row: usize| if row == rows { row } else { row - row % step };
    for band in &mut bands {
        *band = rounded(band.start)..rounded(band.end);
    }
    bands.retain(|band| !band.is_empty());
    Ok(bands)
}

/// The `rows` of `a` in CSR. A matrix that is in CSR already lends its entries.
pub(crate) fn rows_as_csr<'a, T: Element, I: SparseIndex>(
    a: &'a dyn SparseTensor<T, I>,
    rows: Range<usize>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<CsrCow<'a, T, I>> {
    let (height, width) = a.shape();
    Ok(match a.as_sparse() {
        SparseView::Csc(csc) => {
            let all = Renumbering::all(width);
            transpose_columns((csc.transposed(), rows), &all, executor, limit)?.into()
        }
        _ if rows.len() == height => csr_within(a, limit)?,
        SparseView::Csr(csr) => {
            let (span, shape) = (csr.span(rows.clone()), (rows.len(), width));
            let (offsets, indices, values) = csr.into_parts();
            let ends = offsets[rows.start..=rows.end].iter();
            let offsets = collect(ends.map(|end| I::truncate(end.index() - span.start)))?;
            let offsets = Lent::Shared(Shared::from_array(offsets));
            let indices = Lent::Borrowed(&indices[span.clone()]);
            CsrCow::trusted(shape, offsets, indices, values[span].into())
        }
        SparseView::Coo(coo) => from_triplets(coo, rows)?.into(),
        padded => from_padded(padded, rows)?.into(),
    })
}

fn from_triplets<T: Element, I: SparseIndex>(
    a: CooView<'_, T, I>,
    rows: Range<usize>,
) -> Result<Csr<T, I>> {
    let place = |row: &I| row.index().wrapping_sub(rows.start);
    let is_own = |row: &I| place(row) < rows.len();
    // A triplet of another band is overwritten by the next, which spares a branch but takes a slot.
    let slots = a.row_indices().iter().filter(|row| is_own(row)).count() + 1;
    let (mut places, mut cols, mut values): (Vec<I>, Vec<I>, Vec<T>) =
        (zeroed(slots)?, zeroed(slots)?, zeroed(slots)?);
    let mut len = 0;
    for ((row, &col), &value) in a
        .row_indices()
        .iter()
        .zip(a.column_indices())
        .zip(a.values())
    {
        (places[len], cols[len], values[len]) = (I::truncate(place(row)), col, value);
        len += usize::from(is_own(row));
    }
    places.truncate(len);
    cols.truncate(len);
    values.truncate(len);
    let shape = (rows.len(), a.shape().1);
    sum_triplets(shape, [places.into(), cols.into()], values.into(), &Serial)
        .map_err(|error| error.below(rows.start))
}
