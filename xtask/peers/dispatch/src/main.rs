//! `dispatch-cost OPERATOR WAY CALLS THREADS` makes that many calls of an empty kernel on each
//! thread, through one shared handle, and prints the seconds and the allocations that they took.

use std::alloc::System;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, bail};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tilewise_core::Tensor;
use tilewise_sparse::dispatch::ops::{self, Factors, In, Out};
use tilewise_sparse::dispatch::{
    Arguments, DispatchError, DispatchKey, Dispatcher, MatmulOptions, Operand, Operator, Product,
    Scope,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Outcome = Result<(), DispatchError>;

/// An operator, and how to write its arguments as Rust values.
trait Case {
    type A: Arguments;
    const OPERATOR: Operator<Self::A, ()>;

    fn arguments<'a>(
        c: &'a mut dyn Operand,
        x: &'a dyn Operand,
    ) -> <Self::A as Arguments>::Borrowed<'a>;
}

/// Three tensors.
struct Add;

impl Case for Add {
    type A = (Out, In, In);
    const OPERATOR: Operator<Self::A, ()> = Operator::new(
        "bench::add.into(Tensor(a!) c, Tensor a, Tensor b) -> ()",
        &[],
    );

    fn arguments<'a>(
        c: &'a mut dyn Operand,
        x: &'a dyn Operand,
    ) -> <Self::A as Arguments>::Borrowed<'a> {
        (c, x, x)
    }
}

/// An output and a product, whose description is checked again when it is unboxed.
struct Matmul;

impl Case for Matmul {
    type A = (Out, Factors);
    const OPERATOR: Operator<Self::A, ()> = ops::MATMUL_INTO;

    fn arguments<'a>(
        c: &'a mut dyn Operand,
        x: &'a dyn Operand,
    ) -> <Self::A as Arguments>::Borrowed<'a> {
        (
            c,
            Product::new(x, x, MatmulOptions::new()).expect("it is square"),
        )
    }
}

#[inline(never)]
fn kernel<A>(arguments: A) -> Outcome {
    black_box(&arguments);
    black_box(Ok(()))
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [operator, way, calls, threads] = &words[..] else {
        bail!("expected OPERATOR WAY CALLS THREADS")
    };
    match &**operator {
        "add.into" => measure::<Add>(way, calls.parse()?, threads.parse()?),
        "matmul.into" => measure::<Matmul>(way, calls.parse()?, threads.parse()?),
        _ => bail!("there is no case for {operator}"),
    }
}

fn measure<C: Case>(way: &str, calls: usize, threads: usize) -> Result<()> {
    let dispatcher = Dispatcher::new();
    C::OPERATOR.define(&dispatcher, file!())?.keep();
    C::OPERATOR
        .implement(&dispatcher, DispatchKey::CPU, file!(), |_, arguments| {
            kernel(arguments)
        })?
        .keep();
    let handle = C::OPERATOR.handle(&dispatcher)?;
    // A registration that comes and goes leaves the handle older than the operator's table.
    let (way, is_stale) = way
        .strip_prefix("stale-")
        .map_or((way, false), |way| (way, true));
    if is_stale {
        drop(C::OPERATOR.implement(&dispatcher, DispatchKey::CPU, file!(), |_, _| Ok(()))?);
        // Its first use fetches the new table, which allocates.
        handle.operator().schema();
    }
    let x = Tensor::<f32>::zeros([1, 1])?;

    let work = || -> Result<usize> {
        let (scope, x) = (Scope::new(), &x as &dyn Operand);
        // A stack borrows its output for good, so each boxed call needs its own. One of size
        // zero costs nothing to make.
        let (c, mut stack) = (&mut Nothing, Vec::with_capacity(16));
        let region = Region::new(ALLOCATOR);
        match way {
            "direct" => (0..calls)
                .try_for_each(|_| kernel(C::arguments(black_box(&mut *c), black_box(x))))?,
            "typed" => (0..calls).try_for_each(|_| {
                handle.call(
                    black_box(&scope),
                    C::arguments(black_box(&mut *c), black_box(x)),
                )
            })?,
            "boxed" => (0..calls).try_for_each(|_| {
                let c = Box::leak(Box::new(Nothing));
                C::A::push(C::arguments(black_box(c), black_box(x)), &mut stack);
                handle.operator().call_boxed(black_box(&scope), &mut stack)
            })?,
            _ => bail!("there is no way called {way}"),
        }
        Ok(region.change().allocations + region.change().reallocations)
    };
    let start = Instant::now();
    let allocations = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        others.into_iter().fold(work(), |own, other| {
            other.join().expect("no call panics").and(own)
        })
    })?;
    println!("{} {allocations}", start.elapsed().as_secs_f64());
    Ok(())
}

/// An output with no elements.
struct Nothing;

impl Operand for Nothing {
    fn keys(&self) -> tilewise_sparse::dispatch::DispatchKeySet {
        DispatchKey::CPU.into()
    }
    fn dtype(&self) -> tilewise_core::DType {
        tilewise_core::DType::F32
    }
    fn shape(&self) -> tilewise_core::Shape {
        tilewise_core::Shape::matrix(0, 0)
    }
}
