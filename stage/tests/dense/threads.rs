//! Threads change the time that a product takes, and nothing else.

use tilewise_core::{Epilogue, Executor, Mnk, Serial, Tensor, ThreadPool};
use tilewise_stage::{GemmOptions, GemmPlan, PlanOptions, gemm};

use crate::support::{Matrix, Order};

#[test]
fn the_thread_count_does_not_change_a_bit() {
    let sizes = [
        [301, 299, 611],
        [1, 900, 700],
        [900, 1, 700],
        [9, 700, 500],
        [700, 9, 500],
        [99, 99, 99],
    ];
    let pools = [2, 3, 7].map(|threads| ThreadPool::new(threads).unwrap());
    for [m, n, k] in sizes {
        for order in Order::ALL {
            let (a, b) = (
                Matrix::<f32>::random([m, k], order, 1),
                Matrix::random([k, n], order, 2),
            );
            let mut plan = GemmPlan::<f32>::new(Mnk::new(m, n, k), &PlanOptions::new()).unwrap();
            let mut run = |executor: &dyn Executor| {
                let (mut c, epilogue) = (
                    Matrix::random([m, n], order, 3),
                    Epilogue::new().with_alpha(0.3).with_beta(0.7),
                );
                plan.run(c.view_mut(), a.view(), b.view(), &epilogue, executor)
                    .unwrap();
                assert_eq!(plan.threads() > 1, executor.threads() > 1, "{plan:?}");
                c.values()
            };
            let alone = run(&Serial);
            assert!(
                pools.iter().all(|pool| run(pool) == alone),
                "{m}×{n}×{k} in {order:?}"
            );
        }
    }
}

#[test]
fn callers_on_several_threads_share_no_scratch() {
    let pool = ThreadPool::new(2).unwrap();
    let ones = Tensor::filled([100, 100], 1.0f32).unwrap();
    let multiply = |t: f32| {
        let (a, mut c) = (
            Tensor::filled([100, 100], t).unwrap(),
            Tensor::<f32>::zeros([100, 100]).unwrap(),
        );
        for _ in 0..200 {
            let (a, b) = (a.matrix().unwrap(), ones.matrix().unwrap());
            gemm(
                c.matrix_mut().unwrap(),
                a,
                b,
                &Epilogue::new(),
                GemmOptions::new().with_executor(&pool),
            )
            .unwrap();
            assert!(c.as_slice().iter().all(|&sum| sum == 100.0 * t));
        }
    };
    std::thread::scope(|scope| {
        for t in 1..=8u8 {
            scope.spawn(move || multiply(t.into()));
        }
    });
}
