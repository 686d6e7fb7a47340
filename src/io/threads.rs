//! Running a few long jobs side by side.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

/// Calls `work` on every job, on at most `threads` threads, the caller's among them.
pub(super) fn share<J: Send>(threads: usize, jobs: Vec<J>, work: impl Fn(J) + Sync) {
    let helpers = threads.min(jobs.len()).saturating_sub(1);
    let jobs = Mutex::new(jobs.into_iter());
    let next = || lock(&jobs).next();
    let worker = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        // The jobs of a thread that the system refuses fall to the others.
        (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
}

/// Locks `mutex`. A panic that poisoned it resurfaces when [`share`] returns.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
