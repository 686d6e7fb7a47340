//! Times dense products in tilewise and in its peers, checks each result, and prints the ratios.
//!
//! Idle thread pools spin, so `compare` gives each library a process of its own, which runs `time`.

mod blas;
mod compare;
mod faer;
mod onednn;
mod operands;
mod ours;
mod shape;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tilewise::base::with_dtype;
use tilewise::{DType, Element};

use crate::operands::{Operands, Values};
use crate::ours::Way;
use crate::shape::Shape;

#[derive(Parser)]
enum Command {
    /// Has the libraries take turns, and prints a table for each type and number of threads
    Compare(compare::Args),
    /// Prints one library's median seconds for each shape, or `inf` if it has no right result
    Time(Case),
}

#[derive(clap::Args)]
struct Case {
    library: String,
    dtype: DType,
    threads: usize,
    /// For how long each shape is timed
    milliseconds: u64,
    #[arg(value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// The library's shared object
    #[arg(long)]
    object: Option<PathBuf>,
}

/// Computes `C = A·B` for a whole batch, with the copy of B that it is given the number of.
type Multiply<'a> = Box<dyn FnMut(usize) + 'a>;

/// Gets a library ready for some operands, unless it has no such product.
type Prepare<T> = Box<dyn for<'a> Fn(Operands<'a, T>) -> Option<Multiply<'a>>>;

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compare(args) => compare::run(&args),
        Command::Time(case) => {
            if case.threads == 1 {
                let core = core_affinity::get_core_ids().and_then(|cores| cores.last().copied());
                core_affinity::set_for_current(core.context("cannot list the cores")?);
            }
            with_dtype!(case.dtype, T => time::<T>(&case))
        }
    }
}

fn time<T: Element>(case: &Case) -> Result<()> {
    let object = || {
        case.object
            .as_deref()
            .context("this library needs --object")
    };
    let prepare: Prepare<T> = match &*case.library {
        "tilewise" => ours::open(case.threads, Way::Call)?,
        "avx2" => ours::open(case.threads, Way::Avx2)?,
        "planned" => ours::open(case.threads, Way::Planned)?,
        "openblas" => blas::open(object()?, "scipy_", case.threads)?,
        "mkl" => blas::open(object()?, "", case.threads)?,
        "onednn" => onednn::open(object()?)?,
        "faer" => faer::open(case.threads)?,
        other => bail!("there is no library called {other}"),
    };
    let mut values = Values::<T>::random(&case.shapes)?;
    for shape in &case.shapes {
        let operands = values.poisoned(*shape);
        let (copies, mut last) = (operands.b.len(), 0);
        let limit = Duration::from_millis(case.milliseconds);
        // A plan is made for each copy beforehand, but only its first run allocates.
        let untimed = if case.library == "planned" { copies } else { 1 };
        let seconds = prepare(operands).map(|mut multiply| {
            median(untimed, limit, || {
                last = if last + 1 < copies { last + 1 } else { 0 };
                multiply(last);
            })
        });
        let seconds = seconds.filter(|_| values.operands(*shape).is_right(last));
        let is_ours = matches!(&*case.library, "tilewise" | "avx2" | "planned");
        ensure!(
            seconds.is_some() || !is_ours,
            "tilewise is wrong for {shape} in {}",
            T::DTYPE
        );
        let seconds = seconds.unwrap_or(f64::INFINITY);
        println!("{seconds:e}");
    }
    Ok(())
}

/// The median time of a call, from samples that are long enough for the clock. At least `untimed`
/// calls come first.
fn median(untimed: usize, limit: Duration, mut call: impl FnMut()) -> f64 {
    let mut sample = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed()
    };
    let (mut calls, start) = (1, Instant::now());
    sample(untimed);
    while start.elapsed() < limit / 3 {
        if sample(calls) < Duration::from_micros(200) {
            calls *= 2;
        }
    }
    let (mut samples, start) = (Vec::new(), Instant::now());
    while start.elapsed() < limit {
        samples.push(sample(calls));
    }
    samples.sort();
    samples[(samples.len() - 1) / 2].as_secs_f64() / calls as f64
}
