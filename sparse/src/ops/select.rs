//! The same entries, or some of them, in a new matrix.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor};

use crate::assemble::from_rows;
use crate::memory::{collect, copy, zeroed};
use crate::split::{Bands, share, with_entries};
use crate::{Csr, Result, SparseError, SparseIndex, SparseTensor};

/// The transpose, as a new matrix. For one that copies nothing, see `transposed` on CSR, CSC and COO.
pub fn transpose<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    crate::convert::transposed(a.as_sparse(), executor, u64::MAX)?.into_owned()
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
    let indices = copy(&a.indices()[span.clone()])?;
    Ok(Csr::trusted(
        (rows.len(), width),
        offsets,
        indices,
        copy(&a.values()[span])?,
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
    let work_before = |row| a.pattern().work_before(row);
    let bands = Bands::new(a.shape().0, executor, &work_before);
    share(
        executor,
        &mut with_entries(bands, a.offsets(), &mut kept),
        &|(rows, flags)| {
            let answers = rows.flat_map(|row| {
                a.pairs(row)
                    .map(move |(col, value)| (row, col.index(), value))
            });
            flags
                .iter_mut()
                .zip(answers)
                .for_each(|(flag, (row, col, value))| *flag = keep(row, col, value).into());
        },
    );
    from_rows(a.shape(), executor, work_before, |row| {
        a.pairs(row)
            .zip(&kept[a.span(row..row + 1)])
            .filter(|(_, flag)| **flag != 0)
            .map(|(entry, _)| entry)
    })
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
