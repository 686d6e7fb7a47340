//! An executor that keeps its threads.
//!
//! A caller posts its job in a [`Slot`] and starts on the first seat at once. The pool's own
//! threads, the helpers, watch the slots while idle. Each has a seat of its own, which it takes
//! first, so that from one job to the next it finds the same data in its cache. A thread that has
//! finished takes the seats that are still free, and the caller then waits only for those that are
//! running. It runs no other job while it waits, so it cannot deadlock on a lock that it holds.

use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::boxed::Box;
use std::format;
use std::panic::resume_unwind;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::vec::Vec;

use super::Executor;
use super::runs::Runs;
use super::scoped::or_all_cores;
use super::slot::{Job, Offer, Slot};
use crate::{Error, Result};

/// How long a thread waits for other threads, or for more work, before it sleeps. Waking a thread
/// costs tens of microseconds, which is a large share of a small product.
const PATIENCE: Duration = Duration::from_micros(500);

/// How long a waiting thread spins before it starts to yield its core, since even a yield takes a
/// microsecond.
const EAGERNESS: Duration = Duration::from_micros(20);

/// How long a helper waits before it takes seats that are not its own. Sooner, their owners may be
/// about to come, and looking at their seats would only slow them.
const COURTESY: Duration = Duration::from_micros(15);

/// How long a caller that has finished its own seat leaves the others to helpers that are watching.
/// Fifteen of them come and go within 1.5 µs on Sapphire Rapids.
const GRACE: Duration = Duration::from_micros(3);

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
    /// For each helper, whether it is parked and has not been told to wake.
    is_asleep: Box<[AtomicBool]>,
    /// Wakes the sleeping callers when a helper leaves their job.
    left: Condvar,
    lock: Mutex<()>,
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
        if threads > Offer::MOST_SEATS {
            return Err(refused);
        }
        let mut pool = Self {
            shared: Arc::new(Shared {
                slots: (0..threads.min(SLOTS))
                    .map(|_| Slot::new(threads))
                    .collect(),
                is_asleep: (1..threads).map(|_| AtomicBool::new(false)).collect(),
                left: Condvar::new(),
                lock: Mutex::new(()),
                is_dropped: AtomicBool::new(false),
            }),
            helpers: Vec::new(),
        };
        for index in 0..threads - 1 {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("tilewise-{index}"));
            let helper = builder.spawn(move || shared.help(index));
            pool.helpers.push(helper.map_err(|_| refused)?);
        }
        Ok(pool)
    }

    /// Calls `work` exactly once with each number below `count`.
    pub(super) fn for_each_number(&self, count: usize, work: &Job<'_>) {
        if count <= self.threads() {
            return self.run_seats(count, work);
        }
        self.share_runs(count, work);
    }

    #[inline(never)]
    fn share_runs(&self, count: usize, work: &Job<'_>) {
        let runs = Runs::new(count, self.threads());
        self.run_seats(self.threads(), &|seat| runs.drain(seat, work));
    }

    /// Calls `job` exactly once for each of `seats`, which are no more than the threads.
    #[allow(unsafe_code)]
    fn run_seats(&self, seats: usize, job: &Job<'_>) {
        // SAFETY: nothing below unwinds or releases the slot before the offer is finished.
        let post = |slot| Some((slot, unsafe { Slot::post(slot, job, seats) }?));
        let posted = (seats > 1).then(|| self.shared.slots.iter().find_map(post));
        let Some((slot, offer)) = posted.flatten() else {
            return (0..seats).for_each(job);
        };
        let wanted = self.shared.demand();
        let were_watching = !self.wake(wanted) && wanted == seats - 1;
        slot.run(job, 0);
        if !(were_watching && spin_until(Instant::now(), GRACE, || slot.is_finished(offer))) {
            slot.take_the_rest(offer);
            self.shared.wait_until_finished(slot, offer);
        }
        if let Some(panic) = slot.release() {
            resume_unwind(panic);
        }
    }

    /// Wakes the first helpers, as many as are `wanted`, and says whether any was asleep.
    fn wake(&self, wanted: usize) -> bool {
        let mut has_woken = false;
        for (helper, is_asleep) in self.helpers.iter().zip(&self.shared.is_asleep).take(wanted) {
            if is_asleep.load(SeqCst) && is_asleep.swap(false, SeqCst) {
                helper.thread().unpark();
                has_woken = true;
            }
        }
        has_woken
    }
}

impl Executor for ThreadPool {
    fn threads(&self) -> usize {
        1 + self.helpers.len()
    }

    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        // Once a call has returned, no work is left for the seats that have not started.
        let is_drained = AtomicBool::new(false);
        self.run_seats(workers.clamp(1, self.threads()), &|_| {
            if !is_drained.load(Relaxed) {
                job();
                is_drained.store(true, Relaxed);
            }
        });
    }

    fn pool(&self) -> Option<&ThreadPool> {
        Some(self)
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        for helper in &self.helpers {
            helper.thread().unpark();
        }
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
    fn lock(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many helpers the posted jobs can use.
    fn demand(&self) -> usize {
        self.slots.iter().map(Slot::demand).sum()
    }

    /// The loop that each helper thread runs until the pool is dropped.
    fn help(&self, index: usize) {
        let (mut seen, mut idle_since) = ([Offer::default(); SLOTS], Instant::now());
        let is_dropped = || self.is_dropped.load(SeqCst);
        while !is_dropped() {
            let has_news =
                || (self.slots.iter().zip(&seen)).any(|(slot, &old)| slot.offer() != old);
            let is_wanted = || is_dropped() || (has_news() && self.demand() > index);
            let is_busy = idle_since.elapsed() < PATIENCE
                && spin_until(idle_since, PATIENCE, || has_news() || is_dropped());
            if !is_busy && self.sleep_unless(index, is_wanted) {
                idle_since = Instant::now();
            }
            for (slot, seen) in self.slots.iter().zip(&mut seen) {
                let offer = slot.offer();
                if core::mem::replace(seen, offer) != offer && self.join(slot, offer, index + 1) {
                    idle_since = Instant::now();
                }
            }
        }
    }

    /// Takes the seat `own` if the offer has it, and later any other. Says whether it took one.
    fn join(&self, slot: &Slot, offer: Offer, own: usize) -> bool {
        let tell_caller = |has_worked: bool| {
            if has_worked && slot.caller_sleeps().load(SeqCst) {
                drop(self.lock());
                self.left.notify_all();
            }
            has_worked
        };
        let took_own = tell_caller(own < offer.seats() && slot.take(offer, own));
        let is_over = spin_until(Instant::now(), COURTESY, || slot.offer() != offer);
        tell_caller(!is_over && slot.take_the_rest(offer)) || took_own
    }

    /// Sleeps until woken, unless `is_wanted` holds, and says whether it slept. No wake-up is lost:
    /// a caller posts its job and then looks for sleepers, while a helper marks itself as asleep and
    /// then looks for jobs, so at least one of the two sees the other.
    fn sleep_unless(&self, index: usize, is_wanted: impl Fn() -> bool) -> bool {
        self.is_asleep[index].store(true, SeqCst);
        let sleeps = !is_wanted();
        if sleeps {
            thread::park();
        }
        self.is_asleep[index].store(false, SeqCst);
        sleeps
    }

    fn wait_until_finished(&self, slot: &Slot, offer: Offer) {
        let is_finished = || slot.is_finished(offer);
        if !is_finished() && !spin_until(Instant::now(), PATIENCE, is_finished) {
            slot.caller_sleeps().store(true, SeqCst);
            drop(self.left.wait_while(self.lock(), |()| !is_finished()));
            slot.caller_sleeps().store(false, SeqCst);
        }
    }
}

/// Waits until `holds`, or until `limit` has passed since `start`. Says whether it holds.
fn spin_until(start: Instant, limit: Duration, holds: impl Fn() -> bool) -> bool {
    while !holds() {
        match start.elapsed() {
            waited if waited >= limit => return false,
            waited if waited < EAGERNESS => core::hint::spin_loop(),
            _ => thread::yield_now(),
        }
    }
    true
}
