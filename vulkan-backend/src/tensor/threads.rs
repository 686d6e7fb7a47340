//! Sharing a large transfer among threads: one alone copies at a fraction of the bus's rate.

use std::sync::OnceLock;

use tilewise_core::{Executor, ScopedThreads};

use crate::{Device, Result};

/// The most threads in a transfer. On an H100's host, twice as many were no faster.
const MOST_THREADS: usize = 8;

impl Device {
    /// Calls `transfer` on each of `parts`, in any order, and stops at the first error.
    pub(super) fn transfer_all<P: Send>(
        &self,
        parts: Vec<P>,
        transfer: impl Fn(P) -> Result<()> + Sync,
    ) -> Result<()> {
        // Mapped memory is copied under the stream's lock, so threads would only take turns.
        if parts.len() < 2 || self.limits().unified_memory {
            return parts.into_iter().try_for_each(transfer);
        }
        let cores = ScopedThreads::new(0).threads();
        let threads: &dyn Executor = &ScopedThreads::new(cores.min(MOST_THREADS));
        let failure = OnceLock::new();
        let parts = parts.into_iter().take_while(|_| failure.get().is_none());
        threads.for_each(parts, |part| {
            if let Err(error) = transfer(part) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
