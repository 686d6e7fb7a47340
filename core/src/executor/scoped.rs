//! An executor that keeps no threads.

use core::num::NonZero;
use std::thread;

use super::Executor;

/// Starts threads for each job and joins them after it, which suits a few long jobs.
///
/// If the system refuses a thread, the others take its share.
#[derive(Clone, Copy, Debug)]
pub struct ScopedThreads {
    threads: usize,
}

impl ScopedThreads {
    /// An executor in which `threads` threads work, the caller included. Zero means one for each
    /// core.
    pub fn new(threads: usize) -> Self {
        Self {
            threads: or_all_cores(threads),
        }
    }
}

impl Executor for ScopedThreads {
    fn threads(&self) -> usize {
        self.threads
    }

    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        thread::scope(|scope| {
            for _ in 1..workers.min(self.threads) {
                drop(thread::Builder::new().spawn_scoped(scope, job));
            }
            job();
        });
    }
}

/// `threads`, or for zero, the number of cores.
pub(super) fn or_all_cores(threads: usize) -> usize {
    match threads {
        0 => thread::available_parallelism().map_or(1, NonZero::get),
        threads => threads,
    }
}
