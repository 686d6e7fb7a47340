//! The calls that promise to allocate little or nothing. One test, since the allocator counts for the process.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tilewise::dispatch::DispatchError;
use tilewise::sparse::generate;
use tilewise::tune::Cache;
use tilewise::{
    Context, Csr, Error, Map, MatmulOptions, Operand, Result, Semiring, SparseTensor, Tensor,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// How often `call` allocates, once it has been made before. It is the least of a few calls, since the harness
/// and a new thread each allocate as they start, which on a busy machine may be during any one.
fn allocations(mut call: impl FnMut() -> Result<()>) -> usize {
    call().unwrap();
    let counts = (0..4).map(|_| {
        let region = Region::new(ALLOCATOR);
        call().unwrap();
        region.change().allocations + region.change().reallocations
    });
    counts.min().unwrap()
}

fn a_plans_run_and_a_broadcast_into_allocate_nothing() {
    let ones = |shape: &[usize]| Tensor::filled(shape, 1.0f32).unwrap();
    let (dense, sparse): (_, Csr<f32>) = (ones(&[216, 216]), generate::stencil(6, 1).unwrap());
    let (row, column) = (ones(&[216]), ones(&[216, 1]));
    for threads in [1, 2] {
        let builder = Context::builder().with_tuning_cache(Cache::in_memory());
        let context = builder.with_threads(threads).build().unwrap();
        assert_ne!(allocations(|| context.add(&dense, &row).map(drop)), 0);

        let options = MatmulOptions::new().with_alpha(2.0).with_bias(&row);
        for fixed in [&dense as &dyn Operand, &sparse] {
            for mut plan in [
                context.prepare_left(fixed).unwrap(),
                context.prepare_right(fixed).unwrap(),
            ] {
                for x in [&row, &dense] {
                    let mut y = x.clone();
                    assert_eq!(allocations(|| plan.run(&mut y, x)), 0, "{plan}");
                    assert_eq!(
                        allocations(|| plan.run_with(&mut y, x, options)),
                        0,
                        "{plan}"
                    );
                }
            }
        }

        let mut c = dense.clone();
        assert_eq!(allocations(|| context.add_into(&mut c, &row, &column)), 0);
        let inputs: [&dyn Operand; 3] = [&column, &dense.view().transposed(), &[0.0f32]];
        assert_eq!(
            allocations(|| context.map_into(&mut c, Map::Select, &inputs)),
            0
        );
    }
}

/// The bytes are counted whether or not they are freed again, which also bounds their peak.
fn a_plan_of_integers_makes_no_second_copy_for_its_overflow_checks() {
    let stencil: Csr<f64> = generate::stencil(30, 1).unwrap();
    let a = stencil.map(|value| (100.0 * value) as i32).unwrap();
    let bytes = size_of_val(a.offsets()) + size_of_val(a.indices()) + size_of_val(a.values());
    let builder = Context::builder().with_tuning_cache(Cache::in_memory());
    let context = builder.with_threads(2).build().unwrap();
    let mut row_sums = vec![0; a.shape().0];
    a.entries()
        .for_each(|(row, _, value)| row_sums[row] += value);
    for columns in [1, 3] {
        let x = Tensor::filled([a.shape().1, columns], 1).unwrap();
        let (mut y, view, region) = (x.clone(), a.view(), Region::new(ALLOCATOR));
        let mut plan = context
            .plan(&view, x.shape(), MatmulOptions::new())
            .unwrap();
        plan.run(&mut y, &x).unwrap();
        let allocated = region.change().bytes_allocated;
        assert!(allocated <= bytes * 3 / 2, "{allocated} bytes: {plan}");
        assert!(y.as_slice().iter().step_by(columns).eq(&row_sums));

        let large = Tensor::filled(x.shape(), i32::MAX).unwrap();
        let refusal = plan.run(&mut y, &large).unwrap_err();
        assert!(
            matches!(refusal, Error::Operator(DispatchError::Overflow { .. })),
            "{refusal}"
        );
    }
}

fn a_pattern_is_multiplied_without_values() {
    let stencil: Csr<f32> = generate::stencil(30, 1).unwrap();
    let (edges, x) = (stencil.pattern(), vec![1.0f32; stencil.shape().1]);
    let builder = Context::builder().with_tuning_cache(Cache::in_memory());
    let context = builder.with_threads(1).build().unwrap();
    for &semiring in Semiring::ALL {
        let region = Region::new(ALLOCATOR);
        let options = MatmulOptions::new().with_semiring(semiring);
        context.matmul_with(edges, &x, options).unwrap();
        let allocated = region.change().bytes_allocated;
        assert!(
            allocated < size_of_val(stencil.values()) / 2,
            "{allocated} bytes: {semiring}"
        );
    }
}

#[test]
fn calls_keep_to_their_allocations() {
    a_plans_run_and_a_broadcast_into_allocate_nothing();
    a_plan_of_integers_makes_no_second_copy_for_its_overflow_checks();
    a_pattern_is_multiplied_without_values();
}
