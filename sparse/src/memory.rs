//! Allocation that can fail, for every array whose size follows the input.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bytemuck::Pod;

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
