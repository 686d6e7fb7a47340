//! Numbers that are dealt out in equal runs, one for each thread.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{Apart, MOST_PINNED};

/// The numbers below a count, and how many of each run have been taken.
pub(super) struct Runs {
    count: usize,
    runs: usize,
    taken: [Apart<AtomicUsize>; MOST_PINNED],
}

impl Runs {
    pub(super) fn new(count: usize, threads: usize) -> Self {
        Self {
            count,
            runs: threads.min(MOST_PINNED),
            taken: [const { Apart(AtomicUsize::new(0)) }; MOST_PINNED],
        }
    }

    /// Works through the thread's `own` run, and then helps with the others.
    pub(super) fn drain(&self, own: usize, mut work: impl FnMut(usize)) {
        let Self { count, runs, .. } = *self;
        let start = |run: usize| run * (count / runs) + run.min(count % runs);
        for run in (own..own + runs).map(|run| run % runs) {
            let len = start(run + 1) - start(run);
            let claim = |done| (done < len).then(|| done + 1);
            while let Ok(done) = self.taken[run].0.fetch_update(Relaxed, Relaxed, claim) {
                work(start(run) + done);
            }
        }
    }
}
