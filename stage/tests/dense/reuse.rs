//! Packed operands, plans and the caller's own workspace.

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, Mnk, Serial, ThreadPool};
use tilewise_stage::{
    CacheSizes, GemmOptions, GemmPlan, Operand, Packed, PlanOptions, gemm, workspace_bytes,
};

use crate::support::{Matrix, Order, for_each_type, reference, tiny_caches};

for_each_type!(
    packed_operands_give_the_same_product,
    the_least_workspace_gives_the_same_bits
);

fn packed_operands_give_the_same_product<T: Element>() {
    let pool = ThreadPool::new(3).unwrap();
    for [m, n, k] in [[1, 33, 7], [5, 0, 3], [5, 4, 0], [97, 131, 151]] {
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
            for isa in Isa::available() {
                let options = PlanOptions::new().with_isa(isa).with_caches(tiny_caches());
                let options = GemmOptions::new()
                    .with_plan_options(&options)
                    .with_executor(&pool);
                let mut c = Matrix::<T::Acc>::poisoned([m, n], order);
                gemm(c.view_mut(), a, b, &Epilogue::new(), options).unwrap();
                assert!(
                    c.values() == expected,
                    "{m}×{n}×{k} on {isa:?} into {order:?}"
                );
            }
        }
    }
}

fn the_least_workspace_gives_the_same_bits<T: Element>() {
    let pool = ThreadPool::new(2).unwrap();
    for [m, n, k] in [[40, 70, 1500], [50, 60, 1], [3, 200, 90]] {
        let mut workspace = vec![0xff; workspace_bytes::<T>(Mnk::new(m, n, k)) + 1];
        for (order, isa) in Order::ALL
            .into_iter()
            .flat_map(|order| Isa::available().map(move |isa| (order, isa)))
        {
            let (a, b) = (
                Matrix::<T>::random([m, k], order, 1),
                Matrix::<T>::random([k, n], order, 2),
            );
            let options = PlanOptions::new()
                .with_isa(isa)
                .with_caches(CacheSizes::new(1 << 20, 1 << 24));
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
            assert!(roomy == tight, "{m}×{n}×{k} on {isa:?} in {order:?}");
        }
    }
}

#[test]
fn a_reused_plan_allocates_no_buffers() {
    let (a, mut c) = (
        Matrix::<f32>::whole([200, 200], Order::Rows, 1),
        Matrix::poisoned([200, 200], Order::Rows),
    );
    let mut allocated = |executor: &dyn Executor| {
        let options = PlanOptions::new().with_threads(executor.threads());
        let mut plan = GemmPlan::<f32>::new(Mnk::new(200, 200, 200), &options).unwrap();
        assert!(plan.workspace_bytes() > 10_000);
        let run = || {
            plan.run(c.view_mut(), a.view(), a.view(), &Epilogue::new(), executor)
                .unwrap();
        };
        allocation_counter::measure(run).bytes_total
    };
    assert_eq!(allocated(&Serial), 0);
    assert!(allocated(&ThreadPool::new(2).unwrap()) < 4096);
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
    4×4096×4096: streamed, 4 threads
    16×4096×4096: streamed, 4 threads
    16×512×512: half-packed, 4 threads
    1024×1024×1024: packed, 4 threads
    ");
}
