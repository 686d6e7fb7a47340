//! Allocation that can fail.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use bytemuck::Zeroable;

use crate::{Error, Executor, Result};

/// `len` zeros, whose pages the system fills in on first use. On Linux, a large vector asks for
/// huge pages, which save most of its page faults and TLB misses.
///
/// # Errors
///
/// If the memory cannot be allocated.
pub fn zeroed_vec<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut zeros = bytemuck::try_zeroed_vec(len).map_err(|()| refusal::<T>(len))?;
    #[cfg(target_os = "linux")]
    advise_huge_pages(&mut zeros);
    Ok(zeros)
}

/// [`zeroed_vec`] for an array that the executor's threads will fill. An allocator clears the memory
/// that it reuses on the calling thread, which can take longer than the filling.
///
/// # Errors
///
/// If the memory cannot be allocated.
#[allow(unsafe_code)]
pub fn zeroed_vec_on<T: Zeroable>(len: usize, executor: &dyn Executor) -> Result<Vec<T>> {
    /// Allocators map a larger array afresh, and need not clear it.
    const MOST_REUSED_BYTES: usize = 32 << 20;
    const BYTES_PER_THREAD: usize = 32 << 10;

    let bytes = len.saturating_mul(size_of::<T>());
    let threads = executor.threads().min(bytes / BYTES_PER_THREAD);
    if cfg!(target_os = "none") || threads < 2 || bytes > MOST_REUSED_BYTES {
        return zeroed_vec(len);
    }
    let mut zeros = Vec::<T>::new();
    zeros
        .try_reserve_exact(len)
        .map_err(|_| refusal::<T>(len))?;
    // SAFETY: these are the bytes of the vector's spare room.
    let room = unsafe { core::slice::from_raw_parts_mut(zeros.as_mut_ptr().cast(), bytes) };
    clear(room, threads, executor);
    // SAFETY: `len` elements have been cleared, and zero is a valid `T`.
    unsafe { zeros.set_len(len) };
    Ok(zeros)
}

fn clear(room: &mut [MaybeUninit<u8>], threads: usize, executor: &dyn Executor) {
    #[cfg(target_os = "linux")]
    advise_huge_pages(room);
    let parts = room.chunks_mut(room.len().div_ceil(threads));
    executor.for_each_pinned(parts, |part| part.fill(MaybeUninit::new(0)));
}

pub(crate) fn refusal<T>(len: usize) -> Error {
    Error::OutOfMemory {
        bytes: (len as u64).saturating_mul(size_of::<T>() as u64),
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn advise_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;

    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let len = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `memory`, and the advice changes none of its contents.
        // A refusal only leaves the pages small.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}
