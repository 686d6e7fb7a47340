//! Threads change the time that a product takes, and nothing else.

use tilewise_core::simd::Extension;
use tilewise_core::{Element, Epilogue, Executor, Mnk, Serial, Tensor, ThreadPool, bf16, c64};
use tilewise_stage::{GemmOptions, GemmPlan, Method, PlanOptions, gemm, workspace_bytes};

use crate::support::{Matrix, Order, check, every_kernel};

#[test]
fn the_thread_count_does_not_change_a_bit() {
    let sizes = [
        [301, 299, 611],
        [1, 900, 700],
        [900, 1, 700],
        [9, 700, 500],
        [700, 9, 500],
        [99, 99, 99],
        [300, 50, 1100],
        [20, 20, 900],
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

/// Multiplies on one thread and on seven, with the least workspace and with any, and returns what
/// the plan for seven says.
fn same_bits<T: Element>(
    size @ Mnk { m, n, k }: Mnk,
    orders: [Order; 3],
    options: PlanOptions,
) -> String {
    assert!(check::<T>(size, orders, Some(&options)));
    let fill = if T::DTYPE.is_integer() {
        Matrix::<T>::bytes
    } else {
        Matrix::random
    };
    let (a, b, pool) = (
        fill([m, k], orders[0], 1),
        fill([k, n], orders[1], 2),
        ThreadPool::new(7).unwrap(),
    );
    let epilogue = Epilogue::linear(T::Acc::from_i64(3), T::Acc::from_i64(2));
    let old = Matrix::<T::Acc>::whole([m, n], orders[2], 3);

    let (mut alone, mut least) = (old.clone(), vec![0xff; workspace_bytes::<T>(size)]);
    let run = GemmOptions::new().with_plan_options(&options);
    gemm(
        alone.view_mut(),
        a.view(),
        b.view(),
        &epilogue,
        run.with_workspace(&mut least),
    )
    .unwrap();
    let (mut together, mut plan) = (old, GemmPlan::<T>::new(size, &options).unwrap());
    plan.run(together.view_mut(), a.view(), b.view(), &epilogue, &pool)
        .unwrap();
    assert!(
        alone.values() == together.values() && plan.threads() > 1,
        "{plan:?} in {orders:?}"
    );
    plan.to_string()
}

#[test]
fn slices_of_a_long_sum_do_not_change_a_bit() {
    fn check_type<T: Element>() {
        let [rows, columns] = [Order::Rows, Order::Columns];
        let k = 1 + 120_000 / size_of::<T>();
        for (size, orders) in [
            (Mnk::new(35, 21, k), [rows, rows, columns]),
            (Mnk::new(35, 21, k), [columns, columns, rows]),
            (Mnk::new(3, 5, 8 * k), [rows, columns, rows]),
            (Mnk::new(2, 700, 1100.max(k / 16)), [rows; 3]),
        ] {
            for options in every_kernel::<T>() {
                let plan = same_bits::<T>(size, orders, options);
                assert!(plan.contains("slices of k"), "{size}: {plan}");
            }
        }
    }
    check_type::<f32>();
    check_type::<c64>();
    check_type::<bf16>();
    check_type::<i8>();
}

#[test]
fn a_tall_factor_is_copied_in_bands_whatever_the_threads() {
    fn check_type<T: Element>() {
        for options in every_kernel::<T>() {
            let options = options.with_method(Method::Direct);
            let size = Mnk::new(5000, 19, 28);
            // VNNI is for the blocked methods only.
            if GemmPlan::<T>::new(size, &options).is_ok() {
                same_bits::<T>(size, [Order::Rows, Order::Columns, Order::Rows], options);
                same_bits::<T>(size, [Order::Columns, Order::Rows, Order::Rows], options);
            }
        }
        let plan = same_bits::<T>(Mnk::new(5000, 19, 28), [Order::Rows; 3], PlanOptions::new());
        assert!(plan.starts_with("direct"), "{plan}");
    }
    check_type::<f32>();
    check_type::<bf16>();
    check_type::<i8>();
}

#[test]
fn packing_that_threads_share_does_not_change_a_bit() {
    fn check_type<T: Element>() {
        for options in every_kernel::<T>() {
            let orders = [Order::Rows, Order::Columns, Order::Rows];
            let plan = same_bits::<T>(Mnk::new(1100, 131, 203), orders, options);
            // Threads share only panels that their kernels can read in place, and AMX only larger ones.
            let is_read_in_place = T::DTYPE == T::Acc::DTYPE || plan.contains(" with ");
            let shares = is_read_in_place && !plan.contains(Extension::Amx.name());
            assert_eq!(plan.contains("packed together"), shares, "{plan}");
        }
    }
    check_type::<f32>();
    check_type::<c64>();
    check_type::<bf16>();
    check_type::<i8>();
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
