//! An executor that keeps its threads.
//!
//! A caller posts its job in a [`Slot`] and starts on it at once. The pool's own threads, the
//! helpers, watch the slots while idle and join in. When the caller runs out of work, it closes the
//! slot and waits only for the helpers that are still running the job. It runs no other job while
//! it waits, so it cannot deadlock on a lock that it holds.

use core::fmt;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use std::boxed::Box;
use std::format;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::vec::Vec;

use super::Executor;
use super::scoped::or_all_cores;
use super::slot::{Job, Slot};
use crate::{Error, Result};

/// How long a thread waits for other threads, or for more work, before it sleeps. Waking a thread
/// costs tens of microseconds, which is a large share of a small product.
const PATIENCE: Duration = Duration::from_micros(500);

/// How long a waiting thread spins before it starts to yield its core, since even a yield takes a
/// microsecond.
const EAGERNESS: Duration = Duration::from_micros(20);

/// The most jobs that can have helpers at one time. A further caller works alone.
const SLOTS: usize = 16;

/// A pool of threads that work beside the calling one.
///
/// Any number of threads may call it at once. A call never waits for a helper that is busy with
/// another job, and never runs anything but its own job, so it is safe under a lock.
pub struct ThreadPool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    slots: Box<[Slot]>,
    /// How many helpers are asleep and have not been told to wake. It changes only under the lock
    /// of `calls`.
    sleepers: AtomicUsize,
    /// How many sleeping helpers have been told to wake and have not woken yet.
    calls: Mutex<usize>,
    called: Condvar,
    /// Wakes the sleeping callers when the last helper leaves a slot.
    left: Condvar,
    is_dropped: AtomicBool,
}

impl ThreadPool {
    /// A pool in which `threads` threads work, the caller included. Zero means one for each core.
    ///
    /// # Errors
    ///
    /// If the system will not start that many threads.
    pub fn new(threads: usize) -> Result<Self> {
        let threads = or_all_cores(threads);
        let refused = Error::Threads { threads };
        if threads > Slot::MOST_HELPERS {
            return Err(refused);
        }
        let mut pool = Self {
            shared: Arc::new(Shared {
                slots: (0..threads.min(SLOTS)).map(|_| Slot::default()).collect(),
                sleepers: AtomicUsize::new(0),
                calls: Mutex::new(0),
                called: Condvar::new(),
                left: Condvar::new(),
                is_dropped: AtomicBool::new(false),
            }),
            helpers: Vec::new(),
        };
        for index in 0..threads - 1 {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("tilewise-{index}"));
            let helper = builder.spawn(move || shared.help());
            pool.helpers.push(helper.map_err(|_| refused)?);
        }
        Ok(pool)
    }
}

impl Executor for ThreadPool {
    fn threads(&self) -> usize {
        1 + self.helpers.len()
    }

    #[allow(unsafe_code)]
    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        let (shared, places) = (
            &*self.shared,
            workers.saturating_sub(1).min(self.helpers.len()),
        );
        let posted = Job::new(job);
        // SAFETY: nothing below unwinds before the slot is empty and released.
        let post = |slot: &&Slot| places > 0 && unsafe { slot.post(&posted, places) };
        let Some(slot) = shared.slots.iter().find(post) else {
            return job();
        };
        shared.wake(self.helpers.len());
        let outcome = catch_unwind(AssertUnwindSafe(job));
        slot.close();
        shared.wait_until_empty(slot);
        slot.release();
        if let Some(panic) = outcome.err().or_else(|| posted.into_panic()) {
            resume_unwind(panic);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        drop(self.shared.lock());
        self.shared.called.notify_all();
        for helper in self.helpers.drain(..) {
            // A helper hands its panics to their callers, so it has none to report.
            drop(helper.join());
        }
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool")
            .field("threads", &self.threads())
            .finish()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, usize> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The loop that each helper thread runs until the pool is dropped.
    fn help(&self) {
        let has_news = || self.slots.iter().any(Slot::has_place) || self.is_dropped.load(SeqCst);
        let mut idle_since = Instant::now();
        while !self.is_dropped.load(SeqCst) {
            if !spin_until(idle_since, has_news) {
                self.sleep_unless(has_news);
                idle_since = Instant::now();
            }
            if let Some(wakes_caller) = self.slots.iter().find_map(Slot::help) {
                if wakes_caller {
                    drop(self.lock());
                    self.left.notify_all();
                }
                idle_since = Instant::now();
            }
        }
    }

    /// Sleeps until woken, unless `has_news` holds. No wake-up is lost: a caller posts its job and
    /// then counts the sleepers, while a helper counts itself as a sleeper and then looks for jobs,
    /// so at least one of the two sees the other.
    fn sleep_unless(&self, has_news: impl Fn() -> bool) {
        let calls = self.lock();
        self.sleepers.fetch_add(1, SeqCst);
        if has_news() {
            self.sleepers.fetch_sub(1, SeqCst);
            return;
        }
        let is_uncalled = |calls: &mut usize| *calls == 0 && !self.is_dropped.load(SeqCst);
        let calls = self.called.wait_while(calls, is_uncalled);
        let mut calls = calls.unwrap_or_else(PoisonError::into_inner);
        *calls = calls.saturating_sub(1);
    }

    /// Wakes enough sleeping helpers that, with those already awake, the posted jobs have as many
    /// as they can use.
    fn wake(&self, helpers: usize) {
        if self.sleepers.load(SeqCst) == 0 {
            return;
        }
        let wanted = self
            .slots
            .iter()
            .map(Slot::demand)
            .sum::<usize>()
            .min(helpers);
        let lacking = || (wanted + self.sleepers.load(SeqCst)).saturating_sub(helpers);
        if lacking() == 0 {
            return;
        }
        let mut calls = self.lock();
        let count = lacking();
        *calls += count;
        let is_all = self.sleepers.fetch_sub(count, SeqCst) == count;
        drop(calls);
        if is_all {
            self.called.notify_all();
        } else {
            (0..count).for_each(|_| self.called.notify_one());
        }
    }

    fn wait_until_empty(&self, slot: &Slot) {
        if !slot.is_empty() && !spin_until(Instant::now(), || slot.is_empty()) {
            slot.ask_for_waking();
            drop(self.left.wait_while(self.lock(), |_| !slot.is_empty()));
        }
    }
}

/// Waits until `holds`, or until [`PATIENCE`] has passed since `start`. Says whether it holds.
fn spin_until(start: Instant, holds: impl Fn() -> bool) -> bool {
    while !holds() {
        match start.elapsed() {
            waited if waited < EAGERNESS => core::hint::spin_loop(),
            waited if waited < PATIENCE => thread::yield_now(),
            _ => return false,
        }
    }
    true
}
