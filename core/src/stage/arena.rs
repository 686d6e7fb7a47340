//! The memory that stages are cut from.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::{fmt, slice};

use super::TilingError;
use crate::{Error, Result};

/// Hands out aligned regions of one block of bytes, from the bottom up.
///
/// Dropping the topmost region makes its bytes available again, and dropping the last live region
/// frees the whole arena.
pub struct Arena<'a> {
    /// Borrowed for `'a`, or owned by `_heap`.
    bytes: NonNull<[u8]>,
    /// Invariant: every live region lies below this offset, and no two of them overlap.
    top: Cell<usize>,
    live: Cell<usize>,
    #[cfg(feature = "alloc")]
    _heap: alloc::vec::Vec<u8>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: an arena is the only way to its bytes, and cannot move while a region borrows it.
unsafe impl Send for Arena<'_> {}

impl<'a> Arena<'a> {
    /// An arena over the caller's bytes, which need no alignment.
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self::over(bytes.into())
    }

    #[inline]
    fn over(bytes: NonNull<[u8]>) -> Self {
        Self {
            bytes,
            top: Cell::new(0),
            live: Cell::new(0),
            #[cfg(feature = "alloc")]
            _heap: alloc::vec::Vec::new(),
            borrow: PhantomData,
        }
    }

    /// An arena that owns `len` bytes of the heap.
    ///
    /// # Errors
    ///
    /// If they cannot be allocated.
    #[cfg(feature = "alloc")]
    pub fn on_heap(len: usize) -> Result<Self> {
        let mut heap = crate::zeroed_vec(len)?;
        let start = NonNull::new(heap.as_mut_ptr()).unwrap_or(NonNull::dangling());
        Ok(Self {
            _heap: heap,
            ..Self::over(NonNull::slice_from_raw_parts(start, len))
        })
    }

    /// The bytes above the topmost region.
    pub fn remaining(&self) -> usize {
        self.bytes.len() - self.top.get()
    }

    /// Takes `len` bytes whose address is a multiple of `alignment`. They hold whatever was last
    /// written there.
    ///
    /// # Errors
    ///
    /// If the alignment is not a power of two, or too few bytes are left.
    #[inline]
    pub fn allocate(&self, len: usize, alignment: usize) -> Result<Region<'_>> {
        TilingError::power_of_two("alignment", alignment)?;
        let below = self.top.get();
        let address = self.bytes.addr().get() + below;
        let gap = address.wrapping_neg() & (alignment - 1);
        let (needed, found) = (len.saturating_add(gap), self.remaining());
        if needed > found {
            return Err(Error::Workspace { needed, found });
        }
        self.top.set(below + needed);
        self.live.set(self.live.get() + 1);
        // SAFETY: the range ends inside the arena, as just checked.
        let start = unsafe { self.bytes.cast().add(below + gap) };
        Ok(Region {
            start,
            len,
            below,
            above: below + needed,
            top: &self.top,
            live: &self.live,
        })
    }
}

impl fmt::Debug for Arena<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Arena({} of {} bytes in use)",
            self.top.get(),
            self.bytes.len()
        )
    }
}

/// Bytes on loan from an [`Arena`].
pub struct Region<'a> {
    start: NonNull<u8>,
    len: usize,
    /// The arena's top before and after this region was taken.
    below: usize,
    above: usize,
    top: &'a Cell<usize>,
    live: &'a Cell<usize>,
}

// SAFETY: a shared reference only reads the region's bytes; the cells are used on drop alone.
unsafe impl Sync for Region<'_> {}

impl fmt::Debug for Region<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.len)
    }
}

impl Deref for Region<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and are this region's alone.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Region<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and are this region's alone.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        self.live.set(self.live.get() - 1);
        if self.live.get() == 0 {
            self.top.set(0);
        } else if self.top.get() == self.above {
            self.top.set(self.below);
        }
    }
}
