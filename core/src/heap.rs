//! Allocation that can fail.

use alloc::vec::Vec;

use bytemuck::Zeroable;

use crate::{Error, Result};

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
