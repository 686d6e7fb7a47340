//! Executors run every item once.

use std::sync::Barrier;

use tilewise_core::{Executor, ScopedThreads, Serial, ThreadPool};

/// An executor that never finds a thread to spare.
#[derive(Debug)]
struct Busy;

impl Executor for Busy {
    fn threads(&self) -> usize {
        4
    }

    fn broadcast(&self, _: usize, _: &(dyn Fn() + Sync)) {}
}

#[test]
fn every_item_is_worked_once() {
    let (pool, scoped) = (ThreadPool::new(3).unwrap(), ScopedThreads::new(3));
    let executors: [&dyn Executor; 4] = [&Serial, &Busy, &pool, &scoped];
    for executor in executors {
        let (mut visits, mut tallies) = ([0; 1000], [0; 2]);
        executor.for_each_with(tallies.iter_mut(), visits.iter_mut(), |tally, visits| {
            **tally += 1;
            *visits += 1;
        });
        assert_eq!((visits, tallies[0] + tallies[1]), ([1; 1000], 1000));
    }
}

#[test]
fn threads_run_at_once() {
    let executors: [&dyn Executor; 2] = [&ThreadPool::new(3).unwrap(), &ScopedThreads::new(3)];
    for executor in executors {
        let (barrier, mut leaders) = (Barrier::new(3), [false; 3]);
        executor.for_each(leaders.iter_mut(), |leader| {
            *leader = barrier.wait().is_leader();
        });
        assert_eq!(leaders.into_iter().filter(|&leader| leader).count(), 1);
    }
}

#[test]
fn a_panic_is_passed_on_and_the_threads_work_afterwards() {
    let executors: [&dyn Executor; 2] = [&ThreadPool::new(3).unwrap(), &ScopedThreads::new(3)];
    for executor in executors {
        let failing =
            std::panic::AssertUnwindSafe(|| executor.for_each(0..100, |item| assert_ne!(item, 57)));
        assert!(std::panic::catch_unwind(failing).is_err());
        let mut done = [false; 100];
        executor.for_each(done.iter_mut(), |done| *done = true);
        assert_eq!(done, [true; 100]);
    }
}
