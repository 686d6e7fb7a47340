//! Executors run every item once, and a pool's callers keep out of one another's way.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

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
fn every_number_and_every_pinned_item_is_worked_once() {
    let (pool, scoped) = (ThreadPool::new(3).unwrap(), ScopedThreads::new(3));
    let executors: [&dyn Executor; 4] = [&Serial, &Busy, &pool, &scoped];
    for (executor, count) in executors
        .iter()
        .flat_map(|on| (0..9).map(move |it| (on, it)))
    {
        let calls = [const { AtomicUsize::new(0) }; 9];
        executor.for_each_number(count, &|number| {
            calls[number].fetch_add(1, Ordering::Relaxed);
        });
        executor.for_each_number_with([100; 3].into_iter(), count, |step, number| {
            calls[number].fetch_add(*step, Ordering::Relaxed);
        });
        let mut visits = calls.map(AtomicUsize::into_inner);
        executor.for_each_pinned(visits[..count].iter_mut(), |visits| *visits += 10);
        let expected = std::array::from_fn(|place| if place < count { 111 } else { 0 });
        assert_eq!(visits, expected, "{executor:?}");
    }
}

/// The barrier keeps every thread at its first item until all have one.
#[test]
fn pinned_items_keep_their_threads() {
    let (pool, all): (&dyn Executor, _) = (&ThreadPool::new(4).unwrap(), Barrier::new(4));
    let threads = || {
        let mut threads = [None; 4];
        pool.for_each_pinned(threads.iter_mut(), |id| {
            *id = Some(thread::current().id());
            all.wait();
        });
        threads
    };
    let first = threads();
    assert_eq!(first[0], Some(thread::current().id()));
    assert!((0..20).all(|_| threads() == first));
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
        let failing = AssertUnwindSafe(|| executor.for_each(0..100, |item| assert_ne!(item, 57)));
        assert!(catch_unwind(failing).is_err());
        let mut done = [false; 100];
        executor.for_each(done.iter_mut(), |done| *done = true);
        assert_eq!(done, [true; 100]);
    }
}

#[test]
fn a_helpers_panic_reaches_the_caller_with_its_message() {
    let (pool, both, caller) = (
        ThreadPool::new(2).unwrap(),
        Barrier::new(2),
        thread::current().id(),
    );
    let job = || {
        both.wait();
        assert!(thread::current().id() == caller, "in the helper");
    };
    let panic = catch_unwind(AssertUnwindSafe(|| pool.broadcast(2, &job))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"in the helper"));
    pool.broadcast(2, &|| _ = both.wait());
}

#[test]
fn a_caller_does_not_wait_for_helpers_that_are_busy() {
    let (pool, all, calls) = (
        ThreadPool::new(3).unwrap(),
        Barrier::new(4),
        AtomicUsize::new(0),
    );
    thread::scope(|scope| {
        // Holds both helpers from the first meeting to the second.
        scope.spawn(|| pool.broadcast(3, &|| _ = [all.wait(), all.wait()]));
        all.wait();
        pool.broadcast(3, &|| _ = calls.fetch_add(1, Ordering::Relaxed));
        all.wait();
    });
    drop(pool);
    assert_eq!(calls.into_inner(), 1);
}

#[test]
fn a_helper_that_comes_free_joins_a_job_that_has_begun() {
    let (pool, held, joined) = (
        ThreadPool::new(2).unwrap(),
        Barrier::new(3),
        Barrier::new(2),
    );
    let (caller, calls) = (thread::current().id(), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| pool.broadcast(2, &|| _ = [held.wait(), held.wait()]));
        held.wait();
        pool.broadcast(2, &|| {
            if thread::current().id() == caller {
                held.wait();
            }
            joined.wait();
            calls.fetch_add(1, Ordering::Relaxed);
        });
    });
    assert_eq!(calls.into_inner(), 2);
}

/// The pauses only make it likely that threads fall asleep. The outcome is the same if they do not.
#[test]
fn sleeping_helpers_and_callers_are_woken() {
    let (pool, caller) = (ThreadPool::new(4).unwrap(), thread::current().id());
    let pause = || thread::sleep(Duration::from_millis(3));
    for workers in [2, 4, 3, 2, 4] {
        let (all, finished) = (Barrier::new(workers), AtomicUsize::new(0));
        pause();
        pool.broadcast(workers, &|| {
            all.wait();
            if thread::current().id() != caller {
                pause();
            }
            finished.fetch_add(1, Ordering::Relaxed);
        });
        assert_eq!(finished.into_inner(), workers);
    }
}

#[test]
fn a_waiting_caller_runs_none_of_its_other_rayon_jobs() {
    let (pool, both, total) = (ThreadPool::new(2).unwrap(), Barrier::new(2), Mutex::new(0));
    let add = || {
        let mut total = total
            .try_lock()
            .expect("the other job is running beneath this one");
        let caller = thread::current().id();
        pool.broadcast(2, &|| {
            both.wait();
            if thread::current().id() != caller {
                // Gives the caller every chance to look for other work.
                thread::sleep(Duration::from_millis(5));
            }
        });
        *total += 1;
    };
    let one_thread = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build()
        .unwrap();
    one_thread.join(add, add);
    assert_eq!(total.into_inner().unwrap(), 2);
}

#[test]
fn many_callers_and_nested_calls_share_a_pool() {
    let pool: &dyn Executor = &ThreadPool::new(3).unwrap();
    let total = AtomicUsize::new(0);
    let inner = |_| pool.for_each(0..5, |item| _ = total.fetch_add(item, Ordering::Relaxed));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..500).for_each(|_| pool.for_each(0..4, inner)));
        }
    });
    assert_eq!(total.into_inner(), 8 * 500 * 4 * 10);
}

#[test]
fn a_broadcast_allocates_nothing() {
    let (pool, all) = (ThreadPool::new(3).unwrap(), Barrier::new(3));
    let run = || pool.broadcast(3, &|| _ = all.wait());
    // Some systems allocate a lock when it is first used.
    run();
    assert_eq!(allocation_counter::measure(run).count_total, 0);
}

#[test]
fn an_absurd_number_of_threads_is_refused() {
    assert!(ThreadPool::new(usize::MAX).is_err());
}
