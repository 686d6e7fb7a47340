//! Transposing, which is also the way between CSR and CSC.

use alloc::vec::Vec;
use core::hint::select_unpredictable;
use core::ops::Range;

use tilewise_core::{Element, Executor};

use super::as_csr;
use crate::assemble::{accumulate, check_offsets, check_size};
use crate::hypersparse::Renumbering;
use crate::memory::{copy, zeroed};
use crate::split::{Bands, share, with_entries, with_parts};
use crate::{Csr, CsrCow, CsrView, Pattern, PatternView, Result, SparseIndex, SparseView};

/// The transpose in CSR, borrowed if `a` is in CSC. If nearly all the rows of `a` are empty, those
/// rows take no time or memory.
pub(crate) fn transposed<'a, T: Element, I: SparseIndex>(
    a: SparseView<'a, T, I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<CsrCow<'a, T, I>> {
    let rows = match a {
        SparseView::Csc(csc) => return Ok(csc.transposed().into()),
        SparseView::Coo(coo) => return as_csr(SparseView::Coo(coo.transposed()), limit),
        SparseView::Csr(_) => Renumbering::all(a.shape().0),
        _ => Renumbering::of(&[a], limit)?,
    };
    let squeezed = rows.squeeze_view(a, limit)?;
    Ok(transpose_rows(squeezed.view(), &rows, executor, limit)?.into())
}

pub(crate) fn transposed_pattern<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Pattern<I>> {
    let blanks: Vec<i8> = zeroed(pattern.nnz())?;
    let rows = Renumbering::all(pattern.shape().0);
    let transpose = transpose_rows(CsrView::on(pattern, &blanks), &rows, executor, limit)?;
    Ok(transpose.into_pattern_and_values().0)
}

/// Transposes by a counting sort of the entries by column. `a` has only the rows that `rows` keeps.
pub(super) fn transpose_rows<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    rows: &Renumbering<I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Csr<T, I>> {
    transpose_columns((a, 0..a.shape().1), rows, executor, limit)
}

/// [`transpose_rows`] for the columns of `a` that are `wanted`.
pub(super) fn transpose_columns<T: Element, I: SparseIndex>(
    (a, wanted): (CsrView<'_, T, I>, Range<usize>),
    rows: &Renumbering<I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Csr<T, I>> {
    let (height, width) = (a.shape().0, wanted.len());
    check_offsets::<I>(width, limit)?;
    check_size::<T, I>(a.values().len() as u64, limit)?;
    let offsets = offsets_of(a.indices(), wanted.clone())?;
    let nnz = offsets[width].index();
    let (mut indices, mut values) = (zeroed::<I>(nnz)?, zeroed::<T>(nnz)?);
    let mut cursors = copy(&offsets[..width])?;
    let work_before = |col: usize| offsets[col].index() as u64;
    let bands = Bands::of_columns((height, width), nnz, executor, &work_before);
    let mut parts = with_parts(bands.clone(), &mut cursors)
        .zip(with_entries(bands.clone(), &offsets, &mut indices))
        .zip(with_entries(bands, &offsets, &mut values));
    share(executor, &mut parts, &|(
        ((cols, cursors), (_, indices)),
        (_, values),
    )| {
        let first = offsets[cols.start].index();
        let cols = wanted.start + cols.start..wanted.start + cols.end;
        for place in 0..height {
            let (row, span) = (
                I::truncate(rows.row(place)),
                a.pattern().span_within(place, cols.clone()),
            );
            for (col, &value) in a.indices()[span.clone()].iter().zip(&a.values()[span]) {
                let cursor = &mut cursors[col.index() - cols.start];
                let position = cursor.index() - first;
                (indices[position], values[position]) = (row, value);
                *cursor = I::truncate(cursor.index() + 1);
            }
        }
    });
    drop(parts);
    Ok(Csr::trusted((width, rows.len()), offsets, indices, values))
}

/// The offsets of the `wanted` rows or columns, given the one that each entry is in. The number of
/// entries must fit `I`.
pub(super) fn offsets_of<I: SparseIndex>(lanes: &[I], wanted: Range<usize>) -> Result<Vec<I>> {
    let mut offsets: Vec<I> = zeroed(wanted.len().saturating_add(1))?;
    let place = |lane: &I| lane.index().wrapping_sub(wanted.start);
    let is_wanted = |lane: &I| place(lane) < wanted.len();
    // In a local pattern, most stretches have no wanted lane at all.
    let stretches = lanes
        .chunks(64)
        .filter(|stretch| stretch.iter().any(is_wanted));
    stretches.flatten().for_each(|lane| {
        // The other lanes are counted at the front, which spares a branch.
        let slot = select_unpredictable(is_wanted(lane), place(lane).wrapping_add(1), 0);
        offsets[slot] = I::truncate(offsets[slot].index() + 1);
    });
    offsets[0] = I::default();
    accumulate(&mut offsets);
    Ok(offsets)
}
