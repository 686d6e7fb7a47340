//! Executors run every item once.

use std::sync::Barrier;

use tilewise_core::{Executor, Serial, ThreadPool};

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
    let executors: [&dyn Executor; 3] = [&Serial, &Busy, &ThreadPool::new(3).unwrap()];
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
fn a_pool_runs_its_threads_at_once() {
    let (pool, barrier, mut leaders) = (ThreadPool::new(3).unwrap(), Barrier::new(3), [false; 3]);
    (&pool as &dyn Executor).for_each(leaders.iter_mut(), |leader| {
        *leader = barrier.wait().is_leader();
    });
    assert_eq!(leaders.into_iter().filter(|&leader| leader).count(), 1);
}

#[test]
fn a_pool_passes_on_a_panic_and_works_afterwards() {
    let pool: &dyn Executor = &ThreadPool::new(3).unwrap();
    let failing =
        std::panic::AssertUnwindSafe(|| pool.for_each(0..100, |item| assert_ne!(item, 57)));
    assert!(std::panic::catch_unwind(failing).is_err());
    let mut done = [false; 100];
    pool.for_each(done.iter_mut(), |done| *done = true);
    assert_eq!(done, [true; 100]);
}
