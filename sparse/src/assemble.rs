//! Building a CSR result on several threads: count each row, check the total, allocate once, fill.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor};

use crate::index::{check_fits, check_shape};
use crate::memory::zeroed;
use crate::split::{bands, take, with_parts};
use crate::{Csr, Result, SparseError, SparseIndex};

/// One thread's share of a result: some rows, and the room for their entries.
pub(crate) struct Band<'a, T, I> {
    pub rows: Range<usize>,
    pub indices: &'a mut [I],
    pub values: &'a mut [T],
}

/// Hands each band of consecutive rows the entries that `offsets` gives it.
pub(crate) fn split_entries<'a, T: Send, I: SparseIndex>(
    bands: impl Iterator<Item = Range<usize>> + Send,
    offsets: &'a [I],
    mut indices: &'a mut [I],
    mut values: &'a mut [T],
) -> impl Iterator<Item = Band<'a, T, I>> + Send {
    bands.map(move |rows| {
        let len = offsets[rows.end].index() - offsets[rows.start].index();
        Band {
            rows,
            indices: take(&mut indices, len),
            values: take(&mut values, len),
        }
    })
}

/// Fails unless a result of `nnz` entries fits the index type and `limit` bytes.
pub(crate) fn check_size<T, I: SparseIndex>(nnz: u64, limit: u64) -> Result<()> {
    check_fits::<I>("entry count", nnz)?;
    let bytes = nnz.saturating_mul((size_of::<T>() + size_of::<I>()) as u64);
    if bytes > limit {
        return Err(SparseError::MemoryLimit { bytes, limit });
    }
    Ok(())
}

/// Turns row lengths into the rows' ends, in place, and returns their total. They are right if that fits `I`.
pub(crate) fn accumulate<I: SparseIndex>(lengths: &mut [I]) -> u64 {
    lengths.iter_mut().fold(0, |total, slot| {
        let end = total + slot.index() as u64;
        *slot = I::truncate(end as usize);
        end
    })
}

/// Builds the matrix whose rows `entries` yields, with columns increasing. It is called twice for each row.
pub(crate) fn from_rows<T: Element, I: SparseIndex, R: Iterator<Item = (I, T)>>(
    shape: (usize, usize),
    executor: &dyn Executor,
    work_before: impl Fn(usize) -> u64 + Send + Clone,
    entries: impl Fn(usize) -> R + Sync,
) -> Result<Csr<T, I>> {
    check_shape::<I>(shape)?;
    let bands = bands(shape.0, executor, work_before);
    let mut offsets: Vec<I> = zeroed(shape.0.saturating_add(1))?;
    executor.for_each(
        with_parts(bands.clone(), &mut offsets[1..]),
        |(rows, lengths)| {
            for (row, length) in rows.zip(lengths) {
                *length = I::truncate(entries(row).count());
            }
        },
    );
    let nnz = accumulate(&mut offsets);
    check_size::<T, I>(nnz, u64::MAX)?;

    let (mut indices, mut values) = (zeroed(nnz as usize)?, zeroed(nnz as usize)?);
    executor.for_each(
        split_entries(bands, &offsets, &mut indices, &mut values),
        |band| {
            let mut position = 0;
            band.rows.flat_map(&entries).for_each(|entry| {
                (band.indices[position], band.values[position]) = entry;
                position += 1;
            });
        },
    );
    Ok(Csr::trusted(shape, offsets, indices, values))
}
