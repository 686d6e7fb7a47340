//! Packed operands, plans and the caller's own workspace.

use tilewise_core::simd::Isa;
use tilewise_core::{
    Element, Epilogue, Executor, MatrixViewMut, Mnk, Serial, TensorView, TensorViewMut, ThreadPool,
    bf16, c32, f16,
};
use tilewise_stage::{
    CacheSizes, GemmOptions, GemmPlan, Method, Operand, Packed, PlanOptions, batched_gemm, gemm,
    workspace_bytes,
};

use crate::support::{Matrix, Order, every_kernel, for_each_type, reference, tiny_caches};

for_each_type!(
    packed_operands_give_the_same_product,
    the_least_workspace_gives_the_same_bits
);

fn packed_operands_give_the_same_product<T: Element>() {
    let pool = ThreadPool::new(3).unwrap();
    for [m, n, k] in [
        [1, 33, 7],
        [5, 0, 3],
        [5, 4, 0],
        [9, 2, 70],
        [1, 467, 41],
        [3, 131, 151],
        [43, 131, 151],
    ] {
        let (a, b) = (
            Matrix::<T>::whole([m, k], Order::Columns, 1),
            Matrix::<T>::whole([k, n], Order::Rows, 2),
        );
        let (lhs, rhs) = (
            Packed::lhs(a.view()).unwrap(),
            Packed::rhs(b.view()).unwrap(),
        );
        let expected = reference(a.view(), b.view());
        let pairs: [[Operand<'_, T>; 2]; 3] = [
            [(&lhs).into(), b.view().into()],
            [a.view().into(), (&rhs).into()],
            [(&lhs).into(), (&rhs).into()],
        ];
        for ([a, b], order) in pairs
            .into_iter()
            .flat_map(|pair| [(pair, Order::Rows), (pair, Order::Columns)])
        {
            for plan in every_kernel::<T>() {
                let plan = plan.with_caches(tiny_caches());
                let options = GemmOptions::new()
                    .with_plan_options(&plan)
                    .with_executor(&pool);
                let mut c = Matrix::<T::Acc>::poisoned([m, n], order);
                gemm(c.view_mut(), a, b, &Epilogue::new(), options).unwrap();
                assert!(
                    c.values() == expected,
                    "{m}×{n}×{k} with {plan:?} into {order:?}"
                );
            }
        }
    }
}

fn the_least_workspace_gives_the_same_bits<T: Element>() {
    let pool = ThreadPool::new(2).unwrap();
    for [m, n, k] in [[40, 70, 1500], [50, 60, 1], [3, 200, 90]] {
        let mut workspace = vec![0xff; workspace_bytes::<T>(Mnk::new(m, n, k)) + 1];
        for (order, plan) in Order::ALL
            .into_iter()
            .flat_map(|order| every_kernel::<T>().map(move |plan| (order, plan)))
        {
            let (a, b) = (
                Matrix::<T>::random([m, k], order, 1),
                Matrix::<T>::random([k, n], order, 2),
            );
            let options = plan.with_caches(CacheSizes::new(1 << 20, 1 << 24));
            let options = || {
                GemmOptions::new()
                    .with_plan_options(&options)
                    .with_executor(&pool)
            };
            let [roomy, tight] =
                [options(), options().with_workspace(&mut workspace[1..])].map(|options| {
                    let mut c = Matrix::<T>::poisoned([m, n], order);
                    gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();
                    c.values()
                });
            assert!(roomy == tight, "{m}×{n}×{k} with {plan:?} in {order:?}");
        }
    }
}

#[test]
fn a_packed_operand_keeps_the_width_of_its_elements() {
    fn check<T: Element>() {
        let b = Matrix::<T>::whole([100, 480], Order::Columns, 1);
        for packed in [Packed::lhs(b.view()), Packed::rhs(b.view())] {
            assert_eq!(packed.unwrap().bytes(), 100 * 480 * size_of::<T>());
        }
    }
    check::<f16>();
    check::<bf16>();
    check::<i8>();
}

#[test]
fn panels_take_zero_points_and_conjugation_when_they_are_used() {
    fn check<T: Element>(epilogue: &Epilogue<'_, T::Acc>) {
        let pool = ThreadPool::new(3).unwrap();
        let b = Matrix::<T>::whole([301, 500], Order::Rows, 2);
        let conjugate = Operand::from(b.view()).conjugated();
        let (plain, conjugated) = (
            Packed::rhs(b.view()).unwrap(),
            Packed::rhs(conjugate).unwrap(),
        );
        for (m, order) in [(1, Order::Rows), (2, Order::Rows), (40, Order::Columns)] {
            let a = Matrix::<T>::whole([m, 301], Order::Rows, 1);
            let product = |b: Operand<'_, T>| {
                let mut c = Matrix::<T::Acc>::poisoned([m, 500], order);
                let options = GemmOptions::new().with_executor(&pool);
                gemm(c.view_mut(), a.view(), b, epilogue, options).unwrap();
                c.values()
            };
            let expected = product(conjugate);
            assert!(product(Operand::from(&plain).conjugated()) == expected);
            assert!(product((&conjugated).into()) == expected);
        }
    }
    check::<i8>(&Epilogue::new().with_zero_points(3, -128));
    check::<i32>(&Epilogue::new().with_zero_points(3, -128));
    check::<c32>(&Epilogue::new());
}

#[test]
fn a_packed_operand_serves_a_whole_batch() {
    let whole = |length, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        Vec::from_iter((0..length).map(|_| f32::from(random.i8(-4..=4))))
    };
    let (x, w) = (whole(6 * 140 * 140, 1), whole(140 * 140, 2));
    let x = TensorView::new(&x[..], [2, 3, 140, 140]).finish().unwrap();
    let w = TensorView::new(&w[..], [140, 140]).finish().unwrap();
    let [lhs, rhs] = [Packed::lhs, Packed::rhs].map(|pack| pack(w.into_matrix().unwrap()).unwrap());
    let (plain, pool) = (&Epilogue::new(), &ThreadPool::new(3).unwrap());
    let mut plan = GemmPlan::<f32>::new(Mnk::new(1, 140, 140), &PlanOptions::new()).unwrap();
    // All of the first folds into one matrix, none of the second, and one axis of the third.
    let batches = [
        x,
        x.permuted([1, 0, 2, 3]).unwrap(),
        x.slice([0; 4], [2, 2, 1, 140]).unwrap(),
    ];
    for x in batches {
        let product = |run: &mut dyn FnMut(TensorViewMut<'_, f32>)| {
            let mut y = vec![f32::NAN; x.layout().len()];
            run(TensorViewMut::new(&mut y[..], x.shape()).finish().unwrap());
            y
        };
        let options = || GemmOptions::new().with_executor(pool);
        let b = w.into_matrix().unwrap();
        let expected = x.into_matrices().flat_map(|a| reference(a, b));
        let expected: Vec<_> = expected.map(|sum| sum.re as f32).collect();
        assert!(product(&mut |y| batched_gemm(y, x, &rhs, plain, options()).unwrap()) == expected);
        assert!(product(&mut |y| plan.run_batched(y, x, &rhs, plain, pool).unwrap()) == expected);
        if x.shape()[2] == 140 {
            let expected = product(&mut |y| batched_gemm(y, w, x, plain, options()).unwrap());
            assert!(
                product(&mut |y| batched_gemm(y, &lhs, x, plain, options()).unwrap()) == expected
            );
        }
    }
}

#[test]
fn a_plan_runs_any_fewer_rows_without_allocating() {
    fn check<T: Element>(most: usize, [k, n]: [usize; 2], order: Order, executor: &dyn Executor) {
        let (a, b) = (
            Matrix::<T>::whole([most, k], Order::Rows, 1),
            Matrix::<T>::whole([k, n], order, 2),
        );
        let (packed, expected) = (
            Packed::rhs(b.view()).unwrap(),
            reference(a.view(), b.view()),
        );
        for b in [Operand::from(b.view()), (&packed).into()] {
            let mut plan = GemmPlan::<T>::new(Mnk::new(1, n, k), &PlanOptions::new()).unwrap();
            let counts = [most, 1, 2, 0, 8, 9, 32, 33, 97, 256, 384, 385, most];
            for (nth, m) in counts.into_iter().filter(|&m| m <= most).enumerate() {
                let mut c = vec![T::Acc::ONE; m * n];
                let allocations = allocation_counter::measure(|| {
                    let c = MatrixViewMut::row_major(&mut c[..], m, n).unwrap();
                    let a = a.view().block(0..m, 0..k);
                    plan.run(c, a, b, &Epilogue::new(), executor).unwrap();
                });
                assert!(
                    nth == 0 || allocations.count_total == 0,
                    "{m} rows: {plan:?}"
                );
                assert!(
                    c.iter()
                        .map(|x| x.to_c64())
                        .eq(expected[..m * n].iter().copied())
                );
            }
        }
    }
    for executor in [&Serial as &dyn Executor, &ThreadPool::new(3).unwrap()] {
        for order in [Order::Rows, Order::Columns] {
            check::<f32>(400, [130, 140], order, executor);
            check::<f32>(40, [64, 200], order, executor);
            check::<f32>(300, [70, 3], order, executor);
            check::<f16>(40, [130, 140], order, executor);
        }
    }
}

#[test]
fn a_new_plan_has_its_workspace() {
    let a = Matrix::<f32>::whole([300, 300], Order::Rows, 1);
    let mut c = Matrix::poisoned([300, 300], Order::Rows);
    for executor in [&Serial as &dyn Executor, &ThreadPool::new(2).unwrap()] {
        // With a large enough cache, so small a product would pack nothing.
        let options = PlanOptions::new()
            .with_threads(executor.threads())
            .with_method(Method::HalfPacked);
        let mut plan = GemmPlan::<f32>::new(Mnk::new(300, 300, 300), &options).unwrap();
        assert!(plan.workspace_bytes() > 10_000);
        let run = || {
            plan.run(c.view_mut(), a.view(), a.view(), &Epilogue::new(), executor)
                .unwrap();
        };
        assert_eq!(allocation_counter::measure(run).count_total, 0);
    }
}

#[test]
fn a_plan_says_how_it_runs() {
    let options = PlanOptions::new()
        .with_isa(Isa::PORTABLE)
        .with_caches(CacheSizes::new(32 << 10, 512 << 10));
    let describe = |[m, n, k]: [usize; 3]| {
        let plan = GemmPlan::<f32>::new(Mnk::new(m, n, k), &options.with_threads(4)).unwrap();
        format!(
            "{}: {}, {} threads",
            plan.size(),
            plan.method(),
            plan.threads()
        )
    };
    let sizes = [
        [8, 8, 8],
        [1, 4096, 4096],
        [4096, 1, 4096],
        [4, 4096, 4096],
        [16, 4096, 4096],
        [16, 512, 512],
        [1024, 1024, 1024],
    ];
    insta::assert_snapshot!(sizes.map(describe).join("\n"), @"
    8×8×8: direct, 1 threads
    1×4096×4096: matrix-vector, 4 threads
    4096×1×4096: matrix-vector, 4 threads
    4×4096×4096: matrix-vector, 4 threads
    16×4096×4096: streamed, 4 threads
    16×512×512: half-packed, 4 threads
    1024×1024×1024: half-packed, 4 threads
    ");
}
