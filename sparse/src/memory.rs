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

pub(crate) fn owned<T: Copy>(array: Cow<'_, [T]>) -> Result<Vec<T>> {
    match array {
        Cow::Owned(array) => Ok(array),
        Cow::Borrowed(array) => collect(array.iter().copied()),
    }
}

/// Zeros that cost nothing until they are touched, where the system maps fresh pages.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    tilewise_core::zeroed_vec(len).map_err(|_| refused::<T>(len))
}
