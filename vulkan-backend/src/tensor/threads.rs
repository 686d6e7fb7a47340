//! Sharing a large transfer among threads: one alone copies at a fraction of the bus's rate.

use std::sync::Mutex;
use std::thread;

use crate::runtime::lock;
use crate::{Device, Result};

/// On an H100's host, twice as many were no faster.
const MOST_THREADS: usize = 8;

impl Device {
    /// Calls `transfer` on each of `parts`, in any order, and stops at the first error.
    pub(super) fn transfer_all<P: Send>(
        &self,
        parts: Vec<P>,
        transfer: impl Fn(P) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = parts.len().min(MOST_THREADS);
        // Mapped memory is copied under the stream's lock, so threads would only take turns.
        if wanted < 2 || self.limits().unified_memory {
            return parts.into_iter().try_for_each(transfer);
        }
        let threads = wanted.min(thread::available_parallelism().map_or(1, usize::from));
        let (parts, outcome) = (Mutex::new(parts.into_iter()), Mutex::new(Ok(())));
        let next = || lock(&parts).next();
        let take_parts = || {
            if let Err(error) = std::iter::from_fn(next).try_for_each(&transfer) {
                *lock(&parts) = Vec::new().into_iter();
                *lock(&outcome) = Err(error);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // If the system refuses a thread, the others take its share.
                let _ = thread::Builder::new().spawn_scoped(scope, take_parts);
            }
            take_parts();
        });
        lock(&outcome).clone()
    }
}
