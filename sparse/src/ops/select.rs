//! The same entries, or some of them, in a new matrix.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor};

use crate::assemble::{accumulate, from_rows, split_entries};
use crate::memory::{collect, zeroed};
use crate::split::{bands, column_bands, take, with_parts};
use crate::{Csr, Result, SparseError, SparseIndex, SparseTensor, SparseView};

/// The transpose, as a new matrix. For one that copies nothing, see `transposed` on CSR, CSC and COO.
pub fn transpose<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    match a.as_sparse() {
        SparseView::Csc(csc) => return csc.transposed().to_csr(),
        SparseView::Coo(coo) => return coo.transposed().to_csr(),
        _ => {}
    }
    let a = a.as_csr()?;
    let (a, (rows, cols)) = (a.view(), a.shape());
    let mut offsets: Vec<I> = zeroed(cols.saturating_add(1))?;
    for col in a.indices() {
        let length = &mut offsets[col.index() + 1];
        *length = I::truncate(length.index() + 1);
    }
    accumulate(&mut offsets);

    let (mut indices, mut values) = (zeroed(a.nnz())?, zeroed(a.nnz())?);
    let mut cursors = collect(offsets[..cols].iter().copied())?;
    let bands = column_bands(a, executor, |col| offsets[col].index() as u64);
    let parts = split_entries(bands.clone(), &offsets, &mut indices, &mut values)
        .zip(with_parts(bands, &mut cursors));
    executor.for_each(parts, |(band, (cols, cursors))| {
        let first = offsets[cols.start].index();
        for row in 0..rows {
            let span = a.span_within(row, cols.clone());
            for (col, &value) in a.indices()[span.clone()].iter().zip(&a.values()[span]) {
                let cursor = &mut cursors[col.index() - cols.start];
                let position = cursor.index() - first;
                (band.indices[position], band.values[position]) = (I::truncate(row), value);
                *cursor = I::truncate(cursor.index() + 1);
            }
        }
    });
    Ok(Csr::trusted((cols, rows), offsets, indices, values))
}

/// A range of rows, as a matrix of its own.
pub fn slice_rows<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    rows: Range<usize>,
) -> Result<Csr<T, I>> {
    let a = a.as_sparse();
    let (height, width) = a.shape();
    if rows.start > rows.end || rows.end > height {
        return Err(SparseError::RowRange {
            start: rows.start,
            end: rows.end,
            rows: height,
        });
    }
    let a = a.as_csr()?;
    let span = a.view().span(rows.clone());
    let offsets = collect(
        a.offsets()[rows.start..=rows.end]
            .iter()
            .map(|end| I::truncate(end.index() - span.start)),
    )?;
    let indices = collect(a.indices()[span.clone()].iter().copied())?;
    Ok(Csr::trusted(
        (rows.len(), width),
        offsets,
        indices,
        collect(a.values()[span].iter().copied())?,
    ))
}

/// The entries for which `keep(row, column, value)` holds. It is asked once for each.
pub fn filter<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    keep: impl Fn(usize, usize, T) -> bool + Sync,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let a = a.as_csr()?;
    let a = a.view();
    // Recording the answers makes counting and filling agree, whatever `keep` does.
    let mut kept: Vec<u8> = zeroed(a.nnz())?;
    let mut rest = &mut kept[..];
    let parts = bands(a.shape().0, executor, |row| a.work_before(row))
        .map(|rows| (rows.clone(), take(&mut rest, a.span(rows).len())));
    executor.for_each(parts, |(rows, flags)| {
        let answers = rows.flat_map(|row| {
            a.pairs(row)
                .map(move |(col, value)| (row, col.index(), value))
        });
        flags
            .iter_mut()
            .zip(answers)
            .for_each(|(flag, (row, col, value))| *flag = keep(row, col, value).into());
    });
    from_rows(
        a.shape(),
        executor,
        |row| a.work_before(row),
        |row| {
            a.pairs(row)
                .zip(&kept[a.span(row..row + 1)])
                .filter(|(_, flag)| **flag != 0)
                .map(|(entry, _)| entry)
        },
    )
}

/// Drops the entries whose magnitude is at most `threshold`; with 0, the stored zeros. NaN stays.
pub fn prune<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    threshold: f64,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    filter(
        a,
        |_, _, value| {
            value
                .magnitude()
                .partial_cmp(&threshold)
                .is_none_or(|order| order.is_gt())
        },
        executor,
    )
}
