//! Heap storage that starts on a cache line.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::heap::{refusal, zeroed_vec, zeroed_vec_on};
use crate::{Executor, Result};

/// A vector load that straddles two lines of this size costs as much as two loads.
const CACHE_LINE: usize = 64;

/// A fixed number of elements on the heap. They start on a cache line, unless they were adopted
/// from an existing `Vec`.
#[derive(Debug, Default)]
pub struct AlignedVec<T> {
    data: Vec<T>,
    start: usize,
}

impl<T: Pod> AlignedVec<T> {
    /// `len` zeros.
    ///
    /// # Errors
    ///
    /// If the memory cannot be allocated.
    pub fn zeroed(len: usize) -> Result<Self> {
        let data = zeroed_vec(len.saturating_add(Self::SLACK)).map_err(|_| refusal::<T>(len))?;
        Ok(Self::aligning(data))
    }

    /// [`zeroed`](Self::zeroed), cleared by the executor's threads as in [`zeroed_vec_on`].
    ///
    /// # Errors
    ///
    /// If the memory cannot be allocated.
    pub fn zeroed_on(len: usize, executor: &dyn Executor) -> Result<Self> {
        let data = zeroed_vec_on(len.saturating_add(Self::SLACK), executor);
        Ok(Self::aligning(data.map_err(|_| refusal::<T>(len))?))
    }

    const SLACK: usize = match CACHE_LINE.checked_div(size_of::<T>()) {
        Some(elements) => elements,
        None => 0,
    };

    /// Drops the `SLACK` spare elements of `data`: enough from the front that the rest start on a
    /// cache line, and the others from the back.
    fn aligning(mut data: Vec<T>) -> Self {
        let start = data.as_ptr().align_offset(CACHE_LINE).min(Self::SLACK);
        data.truncate(data.len() - Self::SLACK + start);
        Self { data, start }
    }

    /// The elements, moved to the front of their allocation.
    pub fn into_vec(mut self) -> Vec<T> {
        self.data.drain(..self.start);
        self.data
    }
}

impl<T> From<Vec<T>> for AlignedVec<T> {
    /// Adopts the elements where they are, aligned or not.
    fn from(data: Vec<T>) -> Self {
        Self { data, start: 0 }
    }
}

impl<T: Pod> Clone for AlignedVec<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::aligning(bytemuck::zeroed_vec(self.len() + Self::SLACK));
        copy.copy_from_slice(self);
        copy
    }
}

impl<T: PartialEq> PartialEq for AlignedVec<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T> Deref for AlignedVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.data[self.start..]
    }
}

impl<T> DerefMut for AlignedVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.data[self.start..]
    }
}
