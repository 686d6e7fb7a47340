//! The workspace of a product whose caller gives none.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use tilewise_core::{Result, zeroed_vec};

/// A workspace from the heap. On an operating system it is kept for the next product, because
/// zeroing a fresh workspace would take a tenth of a small product's time, and would pull its
/// memory out of the other threads' caches.
pub(super) struct Scratch(Vec<u8>);

impl Scratch {
    pub(super) fn of(bytes: usize) -> Result<Self> {
        #[cfg(any(unix, windows))]
        if let Some(spare) = spare::take(bytes) {
            return Ok(Self(spare));
        }
        zeroed_vec(bytes).map(Self)
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(any(unix, windows))]
mod spare {
    use alloc::vec::Vec;
    use core::mem;

    use spin::mutex::SpinMutex;

    /// The most that stays allocated between products.
    const LIMIT: usize = 64 << 20;

    static SPARE: SpinMutex<Vec<u8>> = SpinMutex::new(Vec::new());

    pub(super) fn take(bytes: usize) -> Option<Vec<u8>> {
        if bytes == 0 {
            return None;
        }
        let mut spare = SPARE.try_lock()?;
        (spare.len() >= bytes).then(|| mem::take(&mut *spare))
    }

    impl Drop for super::Scratch {
        fn drop(&mut self) {
            if (1..=LIMIT).contains(&self.0.len())
                && let Some(mut spare) = SPARE.try_lock()
                && spare.len() < self.0.len()
            {
                mem::swap(&mut *spare, &mut self.0);
            }
        }
    }
}
