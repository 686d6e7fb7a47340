//! Sharing the host's part of an operation among threads.

use std::sync::OnceLock;

use tilewise_core::{Executor, ScopedThreads};

use crate::{Device, Result};

/// Calls `task` on each of `parts`, on at most `most` threads, and stops at the first error.
pub(super) fn on_threads<P: Send>(
    parts: Vec<P>,
    most: usize,
    task: impl Fn(P) -> Result<()> + Sync,
) -> Result<()> {
    let count = ScopedThreads::new(0).threads().min(most).min(parts.len());
    let (threads, failure): (&dyn Executor, _) = (&ScopedThreads::new(count), OnceLock::new());
    let parts = parts.into_iter().take_while(|_| failure.get().is_none());
    threads.for_each(parts, |part| {
        if let Err(error) = task(part) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

impl Device {
    /// Calls `transfer` on each of `parts`, in any order. One thread alone copies at a fraction of
    /// the bus's rate.
    pub(crate) fn transfer_all<P: Send>(
        &self,
        parts: Vec<P>,
        transfer: impl Fn(P) -> Result<()> + Sync,
    ) -> Result<()> {
        /// On an H100's host, twice as many were no faster.
        const MOST_THREADS: usize = 8;
        // Mapped memory is copied under the stream's lock, so threads would only take turns.
        if parts.len() < 2 || self.limits().unified_memory {
            return parts.into_iter().try_for_each(transfer);
        }
        on_threads(parts, MOST_THREADS, transfer)
    }
}
