//! Calls, registrations and waits on several threads.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;

use super::*;

#[cfg(feature = "std")]
#[test]
fn a_wait_ends_with_the_registration_or_times_out() {
    use std::time::Duration;

    let dispatcher = Dispatcher::new();
    let (long, short) = (Duration::from_secs(600), Duration::from_millis(20));
    insta::assert_snapshot!(dispatcher.wait_for_def(WHO, short).unwrap_err(), @"test::who did not get a schema within 20ms");
    insta::assert_snapshot!(dispatcher.wait_for_impl(WHO, Some(CPU), short).unwrap_err(), @"test::who did not get a CPU kernel within 20ms");
    assert!(dispatcher.all_op_names().is_empty());

    thread::scope(|threads| {
        let for_schema = threads.spawn(|| dispatcher.wait_for_def(WHO, long).unwrap());
        let for_kernel = threads.spawn(|| dispatcher.wait_for_impl(WHO, Some(CPU), long).unwrap());
        thread::sleep(short);
        let who = define(&dispatcher, WHO_SCHEMA);
        assert!(for_schema.join().unwrap().schema().is_some());
        implement(&who, VULKAN, typed("vulkan"));
        assert!(!for_kernel.is_finished());
        implement(&who, CPU, typed("cpu"));
        assert_eq!(call(&for_kernel.join().unwrap(), CPU).unwrap(), "cpu");
    });
}

/// Kernel `n` returns `n`. A call must return a kernel that was not yet dropped when the call began.
#[test]
fn calls_during_changes_run_a_live_kernel_or_fail_cleanly() {
    let dispatcher = Dispatcher::new();
    let schema = "test::serial(Tensor x) -> int";
    let first_definition = dispatcher.register_def(schema, "", &[]).unwrap();
    let serial = dispatcher
        .find_op("test::serial")
        .unwrap()
        .typed::<OneTensor, i64>()
        .unwrap();
    drop(first_definition);
    let (dropped, successes, done) = (AtomicI64::new(0), AtomicI64::new(0), AtomicBool::new(false));

    let caller = || {
        while !done.load(SeqCst) {
            let dropped_before = dropped.load(SeqCst);
            match serial.call(&Scope::new(), (&On(CPU),)) {
                Ok(n) => {
                    successes.fetch_add(1, SeqCst);
                    assert!(n > dropped_before, "kernel {n} ran after its drop");
                }
                Err(DispatchError::Kernel(error)) => panic!("{error}"),
                Err(_) => thread::yield_now(),
            }
        }
    };
    thread::scope(|threads| {
        let callers = [
            threads.spawn(caller),
            threads.spawn(caller),
            threads.spawn(caller),
        ];
        threads.spawn(|| {
            while !done.load(SeqCst) {
                drop(
                    dispatcher
                        .register_fallback(VULKAN, Kernel::fallthrough(), "")
                        .unwrap(),
                );
                thread::yield_now();
            }
        });
        let mut n = 0;
        while (n < 2000 || successes.load(SeqCst) < 100) && !callers[0].is_finished() {
            n += 1;
            let kernel = Kernel::typed::<OneTensor, i64>(move |_, _| Ok(n));
            let kernel = dispatcher
                .register_impl("test::serial", CPU, kernel, "")
                .unwrap();
            let _definition = dispatcher.register_def(schema, "", &[]).unwrap();
            dispatcher.check_invariants().unwrap();
            drop(kernel);
            dropped.store(n, SeqCst);
        }
        done.store(true, SeqCst);
    });
    assert!(dispatcher.all_op_names().is_empty());
}
