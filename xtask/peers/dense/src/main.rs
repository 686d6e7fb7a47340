//! Times one product in one library, checks the result, and prints the median seconds.
//!
//! Idle thread pools spin, so `cargo xtask bench dense` gives each library a process of its own.

mod blas;
mod crates;
mod operands;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::operands::{Operands, Real, Shape};

#[derive(Parser)]
struct Args {
    library: Library,
    #[command(flatten)]
    shape: Shape,
    /// Multiply f64, not f32
    #[arg(long)]
    double: bool,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// The shared object of OpenBLAS or MKL
    #[arg(long)]
    object: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    Tilewise,
    Openblas,
    Mkl,
    Faer,
    Gemm,
}

/// Computes `C = A·B` for the whole batch.
type Multiply<T> = Box<dyn FnMut(&mut Operands<T>)>;

fn main() -> Result<()> {
    let args = Args::parse();
    if args.threads == 1 {
        let core = core_affinity::get_core_ids().and_then(|cores| cores.last().copied());
        core_affinity::set_for_current(core.context("cannot list the cores")?);
    }
    let seconds = if args.double {
        time::<f64>(&args)
    } else {
        time::<f32>(&args)
    }?;
    println!("{seconds:e}");
    Ok(())
}

fn time<T: Real>(args: &Args) -> Result<f64> {
    let object = || {
        args.object
            .as_deref()
            .context("this library needs --object")
    };
    let mut multiply: Multiply<T> = match args.library {
        Library::Tilewise => crates::tilewise(args.threads)?,
        Library::Openblas => blas::open(object()?, "scipy_", args.threads)?,
        Library::Mkl => blas::open(object()?, "", args.threads)?,
        Library::Faer => crates::faer(args.threads)?,
        Library::Gemm => crates::gemm(args.threads)?,
    };
    let mut operands = Operands::random(args.shape)?;
    let seconds = median(|| multiply(&mut operands));
    operands.verify()?;
    Ok(seconds)
}

/// The median time of a call, from samples that are long enough for the clock.
fn median(mut call: impl FnMut()) -> f64 {
    let mut sample = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed()
    };
    let (mut calls, start) = (1, Instant::now());
    while start.elapsed() < Duration::from_millis(30) {
        if sample(calls) < Duration::from_micros(200) {
            calls *= 2;
        }
    }
    let (mut samples, start) = (Vec::new(), Instant::now());
    while start.elapsed() < Duration::from_millis(80) {
        samples.push(sample(calls));
    }
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() / f64::from(calls)
}
