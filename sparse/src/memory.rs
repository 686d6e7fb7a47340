//! Allocation that can fail, for every array whose size follows the input.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tilewise_core::Executor;

use crate::split::{Bands, share, with_parts};
use crate::{Result, SparseError};

fn refused<T>(len: usize) -> SparseError {
    SparseError::OutOfMemory {
        bytes: (len as u64).saturating_mul(size_of::<T>() as u64),
    }
}

/// Fails unless `count` items of `size` bytes fit the caller's `limit`.
pub(crate) fn check_bytes(count: u64, size: usize, limit: u64) -> Result<()> {
    let bytes = count.saturating_mul(size as u64);
    if bytes > limit {
        return Err(SparseError::MemoryLimit { bytes, limit });
    }
    Ok(())
}

/// Fails unless an array of `len` elements fits the caller's `limit`.
pub(crate) fn check_limit<T>(len: u64, limit: u64) -> Result<()> {
    check_bytes(len, size_of::<T>(), limit)
}

pub(crate) fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut array = Vec::new();
    reserve_exact(&mut array, len)?;
    Ok(array)
}

pub(crate) fn reserve<T>(array: &mut Vec<T>, more: usize) -> Result<()> {
    array
        .try_reserve(more)
        .map_err(|_| refused::<T>(array.len().saturating_add(more)))
}

pub(crate) fn reserve_exact<T>(array: &mut Vec<T>, more: usize) -> Result<()> {
    array
        .try_reserve_exact(more)
        .map_err(|_| refused::<T>(array.len().saturating_add(more)))
}

#[inline]
pub(crate) fn push<T>(array: &mut Vec<T>, item: T) -> Result<()> {
    reserve(array, 1)?;
    array.push(item);
    Ok(())
}

pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut array = with_capacity(items.len())?;
    array.extend(items);
    Ok(array)
}

pub(crate) fn copy<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut array = with_capacity(items.len())?;
    array.extend_from_slice(items);
    Ok(array)
}

pub(crate) fn owned<T: Copy>(array: Cow<'_, [T]>) -> Result<Vec<T>> {
    match array {
        Cow::Owned(array) => Ok(array),
        Cow::Borrowed(array) => copy(array),
    }
}

/// Zeros that cost nothing until they are touched, where the system maps fresh pages.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    tilewise_core::zeroed_vec(len).map_err(|_| refused::<T>(len))
}

/// [`zeroed`] for an array that the executor's threads will fill.
pub(crate) fn zeroed_on<T: Pod>(len: usize, executor: &dyn Executor) -> Result<Vec<T>> {
    tilewise_core::zeroed_vec_on(len, executor).map_err(|_| refused::<T>(len))
}

/// [`copy`] on the executor's threads.
pub(crate) fn copy_on<T: Pod>(items: &[T], executor: &dyn Executor) -> Result<Vec<T>> {
    fn copy_bytes(to: &mut [u8], from: &[u8], executor: &dyn Executor) {
        /// Copying this many bytes takes as long as one multiply-add on an entry.
        const BYTES_PER_PRODUCT: u64 = 8;

        let bands = Bands::new(from.len(), executor, &|byte| {
            byte as u64 / BYTES_PER_PRODUCT
        });
        share(executor, &mut with_parts(bands, to), &|(span, to)| {
            to.copy_from_slice(&from[span]);
        });
    }

    if executor.threads() == 1 {
        return copy(items);
    }
    let mut array = zeroed_on(items.len(), executor)?;
    copy_bytes(cast_slice_mut(&mut array), cast_slice(items), executor);
    Ok(array)
}
