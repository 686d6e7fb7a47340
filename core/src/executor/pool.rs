//! An executor on rayon's threads.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{format, thread};

use super::Executor;
use super::scoped::or_all_cores;
use crate::{Error, Result};

/// How long a thread waits for the others, or for more work, before it sleeps. Waking it costs
/// tens of microseconds, which is a large share of a small product.
const PATIENCE: Duration = Duration::from_micros(500);

/// For this long it keeps its core: even yielding takes a microsecond.
const EAGERNESS: Duration = Duration::from_micros(20);

/// A pool of threads that work beside the calling one.
#[derive(Debug)]
pub struct ThreadPool {
    helpers: Option<rayon::ThreadPool>,
}

impl ThreadPool {
    /// A pool in which `threads` threads work, the caller included. Zero means one for each core.
    ///
    /// # Errors
    ///
    /// If the system will not start that many threads.
    pub fn new(threads: usize) -> Result<Self> {
        let threads = or_all_cores(threads);
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads - 1)
                .thread_name(|index| format!("tilewise-{index}"))
                .build()
                .map_err(|_| Error::Threads { threads })
        };
        let helpers = (threads > 1).then(start).transpose()?;
        Ok(Self { helpers })
    }
}

impl Executor for ThreadPool {
    fn threads(&self) -> usize {
        1 + self
            .helpers
            .as_ref()
            .map_or(0, rayon::ThreadPool::current_num_threads)
    }

    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        let Some(pool) = &self.helpers else {
            return job();
        };
        let helpers = workers.saturating_sub(1).min(pool.current_num_threads());
        let finished = AtomicUsize::new(0);
        pool.in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| {
                    job();
                    finished.fetch_add(1, Ordering::Relaxed);
                    linger();
                });
            }
            job();
            // Only a shortcut: it is the end of the scope that waits and synchronises.
            let start = Instant::now();
            while finished.load(Ordering::Relaxed) < helpers && start.elapsed() < PATIENCE {
                pause(start);
            }
        });
    }
}

/// One turn of a wait that began at `start`.
fn pause(start: Instant) {
    if start.elapsed() < EAGERNESS {
        core::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

/// Keeps this helper awake, and taking work, for a while after its present job has returned.
fn linger() {
    std::thread_local!(static LINGERING: Cell<bool> = const { Cell::new(false) });
    if LINGERING.get() {
        return;
    }
    rayon::spawn(|| {
        if LINGERING.replace(true) {
            return;
        }
        let mut idle = Instant::now();
        while idle.elapsed() < PATIENCE {
            match rayon::yield_now() {
                Some(rayon::Yield::Executed) => idle = Instant::now(),
                _ => pause(idle),
            }
        }
        LINGERING.set(false);
    });
}
