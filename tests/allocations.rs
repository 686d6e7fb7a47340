//! The calls that promise to allocate nothing. One test, since the allocator counts for the process.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tilewise::sparse::generate;
use tilewise::tune::Cache;
use tilewise::{Context, Csr, Map, MatmulOptions, Operand, Result, Tensor};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// How often `call` allocates, once it has been made before.
fn allocations(mut call: impl FnMut() -> Result<()>) -> usize {
    call().unwrap();
    let region = Region::new(ALLOCATOR);
    call().unwrap();
    region.change().allocations + region.change().reallocations
}

#[test]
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
