//! Mixed products from eight threads on one context.
//!
//! As tests they take a few turns. `cargo xtask soak` sets `TILEWISE_SOAK_SECONDS` and runs each in
//! a process of its own, whose memory must then stay flat.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use tilewise::{Activation, Array, Context, DType, MatmulOptions, Tensor, c64};

use crate::support::*;

const THREADS: u64 = 8;
const WAYS: usize = 5;
/// The readings of resident memory. The first fifth are the warm-up.
const READINGS: usize = 50;
/// What the allocator's and the driver's pools may still grow by after the warm-up.
const DRIFT_KIB: u64 = 16 << 10;

#[test]
fn on_the_cpu() {
    soak(&cpu());
}

#[cfg(feature = "vulkan")]
#[test]
fn on_vulkan() {
    vulkan().iter().for_each(soak);
}

/// Two host operands of whole numbers, and their product, which is exact in every type.
struct Case {
    a: Array,
    b: Array,
    expected: Tensor<c64>,
}

fn cases() -> Vec<Case> {
    let sizes = [[13, 17, 9], [200, 150, 1], [130, 110, 120], [3, 300, 70]];
    let dtypes = [
        DType::F32,
        DType::F16,
        DType::F64,
        DType::F32,
        DType::I8,
        DType::C32,
        DType::F32,
    ];
    let host = cpu();
    let case = |nth: usize| {
        let ([m, k, n], dtype) = (sizes[nth / 4], dtypes[nth % dtypes.len()]);
        let operand = |shape, is_sparse| match is_sparse {
            true => host.cast(&sparse::<f32>(shape, nth as u64), dtype).unwrap(),
            false => host.cast(&dense::<f32>(shape, nth as u64), dtype).unwrap(),
        };
        let (a, b) = (operand([m, k], nth & 1 == 1), operand([k, n], nth & 2 == 2));
        Case {
            expected: reference(&a, &b),
            a,
            b,
        }
    };
    (0..4 * sizes.len()).map(case).collect()
}

/// Computes the case's product in one of [`WAYS`] ways.
fn multiply(
    context: &Context,
    Case { a, b, expected }: &Case,
    way: usize,
) -> tilewise::Result<Array> {
    let (plain, dtype) = (MatmulOptions::new(), a.dtype().accumulator());
    match way {
        0 => return context.matmul(a, b),
        1 => return context.verified().matmul(a, b),
        _ => {}
    }
    let (a, b) = (context.upload(a)?, context.upload(b)?);
    let c = match (way, a.is_sparse(), b.is_sparse()) {
        (2, ..) => context.matmul(&a, &b)?,
        (_, true, true) => return context.download(context.plan_sparse(&a, &b)?.run(&a, &b)?),
        // The product is max(P, 0) − max(−P, 0).
        (3, ..) if !dtype.is_complex() => {
            let relu = |sign| {
                context.matmul_with(
                    &a,
                    &b,
                    plain.with_alpha(sign).with_activation(Activation::Relu),
                )
            };
            context.sub(&relu(1.0)?, &relu(-1.0)?)?
        }
        (_, _, is_right) => {
            let (mut plan, x) = match is_right {
                true => (context.plan_right(a.shape(), &b, plain.with_beta(1.0))?, &a),
                false => (context.plan(&a, b.shape(), plain.with_beta(1.0))?, &b),
            };
            let (mut c, once) = (
                context.zeros(expected.shape(), dtype)?,
                context.matmul(&a, &b)?,
            );
            (0..2).try_for_each(|_| plan.run(&mut c, x))?;
            context.axpy(&mut c, -1.0, &once)?;
            c
        }
    };
    context.download(&c)
}

fn soak(context: &Context) {
    let seconds = env::var("TILEWISE_SOAK_SECONDS")
        .ok()
        .map(|text| text.parse::<f64>().unwrap());
    let (cases, products, is_over) = (
        cases(),
        AtomicU64::new(0),
        AtomicBool::new(seconds.is_none()),
    );
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in (0..).take_while(|&turn| turn < 12 || !is_over.load(Relaxed)) {
            let (nth, way) = (random.usize(..cases.len()), random.usize(..WAYS));
            let c = multiply(context, &cases[nth], way).unwrap();
            assert!(
                elements(&c) == cases[nth].expected,
                "case {nth} is wrong in way {way}"
            );
            products.fetch_add(1, Relaxed);
        }
    };
    let readings = thread::scope(|scope| {
        (0..THREADS).for_each(|seed| drop(scope.spawn(move || work(seed))));
        let pause = Duration::from_secs_f64(seconds? / READINGS as f64);
        let readings = [(); READINGS].map(|()| {
            thread::sleep(pause);
            resident_kib()
        });
        is_over.store(true, Relaxed);
        Some(readings)
    });
    let Some(readings) = readings else { return };
    let mut readings = readings.map(|kib| kib.expect("the soak reads Linux's /proc"));
    let fifths = readings
        .chunks_mut(READINGS / 5)
        .map(|fifth| *fifth.select_nth_unstable(READINGS / 10).1);
    let medians: Vec<_> = fifths.collect();
    println!(
        "{} right results; resident KiB in each fifth: {medians:?}",
        products.into_inner()
    );
    assert!(medians[4] <= medians[1] + DRIFT_KIB, "memory grew");
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.trim_end_matches("kB").trim().parse().ok()
}
