//! Building a CSR result on several threads: count each row, check the total, allocate once, fill.

use alloc::vec::Vec;

use tilewise_core::{Element, Executor};

use crate::index::{check_fits, check_shape};
use crate::memory::{check_bytes, check_limit, zeroed};
use crate::split::{Bands, WorkBefore, share, take, with_entries, with_parts};
use crate::{Csr, Result, SparseIndex};

/// Fails unless `nnz` entries fit the index type and `limit` bytes.
pub(crate) fn check_size<T, I: SparseIndex>(nnz: u64, limit: u64) -> Result<()> {
    check_fits::<I>("entry count", nnz)?;
    check_bytes(nnz, size_of::<T>() + size_of::<I>(), limit)
}

/// Fails unless the offsets of `rows` rows fit `limit` bytes.
pub(crate) fn check_offsets<I>(rows: usize, limit: u64) -> Result<()> {
    check_limit::<I>((rows as u64).saturating_add(1), limit)
}

/// Turns row lengths into the rows' end offsets, in place, and returns the total length. The
/// offsets are valid only if that total fits `I`.
pub(crate) fn accumulate<I: SparseIndex>(lengths: &mut [I]) -> u64 {
    lengths.iter_mut().fold(0, |total, slot| {
        let end = total + slot.index() as u64;
        *slot = I::truncate(end as usize);
        end
    })
}

/// The description of a matrix, a row at a time.
pub(crate) struct RowSource<'a, T, I> {
    pub shape: (usize, usize),
    pub work_before: WorkBefore<'a>,
    /// The number of entries of a row.
    pub length: &'a (dyn Fn(usize) -> usize + Sync),
    /// Writes that many columns, increasing, and their values.
    pub fill: &'a FillRow<'a, T, I>,
}

type FillRow<'a, T, I> = dyn Fn(usize, &mut [I], &mut [T]) + Sync + 'a;

impl<T: Element, I: SparseIndex> RowSource<'_, T, I> {
    pub(crate) fn build(&self, executor: &dyn Executor, limit: u64) -> Result<Csr<T, I>> {
        check_shape::<I>(self.shape)?;
        check_offsets::<I>(self.shape.0, limit)?;
        let bands = Bands::new(self.shape.0, executor, self.work_before);
        let (offsets, nnz) = count::<I>(self.shape.0, bands.clone(), self.length, executor)?;
        check_size::<T, I>(nnz, limit)?;

        let (mut indices, mut values) = (zeroed(nnz as usize)?, zeroed(nnz as usize)?);
        let mut parts = with_entries(bands.clone(), &offsets, &mut indices).zip(with_entries(
            bands,
            &offsets,
            &mut values,
        ));
        share(executor, &mut parts, &|(
            (rows, mut cols),
            (_, mut values),
        )| {
            for row in rows {
                let len = offsets[row + 1].index() - offsets[row].index();
                (self.fill)(row, take(&mut cols, len), take(&mut values, len));
            }
        });
        drop(parts);
        Ok(Csr::trusted(self.shape, offsets, indices, values))
    }
}

/// The offsets of `rows` rows, and the number of entries.
fn count<I: SparseIndex>(
    rows: usize,
    bands: Bands<'_>,
    length: &(dyn Fn(usize) -> usize + Sync),
    executor: &dyn Executor,
) -> Result<(Vec<I>, u64)> {
    let mut offsets: Vec<I> = zeroed(rows.saturating_add(1))?;
    share(
        executor,
        &mut with_parts(bands, &mut offsets[1..]),
        &|(rows, lengths)| {
            for (row, slot) in rows.zip(lengths) {
                *slot = I::truncate(length(row));
            }
        },
    );
    let nnz = accumulate(&mut offsets);
    Ok((offsets, nnz))
}

/// Builds the matrix whose rows `entries` yields, with columns increasing. `entries` is called
/// twice for each row: once to count, and once to fill.
pub(crate) fn from_rows<T: Element, I: SparseIndex, R: Iterator<Item = (I, T)>>(
    shape: (usize, usize),
    executor: &dyn Executor,
    work_before: impl Fn(usize) -> u64 + Sync,
    entries: impl Fn(usize) -> R + Sync,
) -> Result<Csr<T, I>> {
    let source = RowSource {
        shape,
        work_before: &work_before,
        length: &|row| entries(row).count(),
        fill: &|row, cols, values| {
            let mut position = 0;
            entries(row).for_each(|entry| {
                (cols[position], values[position]) = entry;
                position += 1;
            });
        },
    };
    source.build(executor, u64::MAX)
}
