//! Times the Vulkan products against cuBLAS and cuSPARSE in one process, and verifies each result.
//! Without CUDA it times ours alone.

mod cases;
mod cublas;
mod cuda;
mod cusparse;
mod dense;
mod edges;
mod first;
mod host;
mod jobs;
mod matrices;
mod operators;
mod solves;
mod sparse;
mod sparse_types;
mod spgemm;
mod timing;
mod tuning;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use tilewise::Context;
use tilewise::tune::Cache;
use tilewise_core::{DType, Element, Tensor};
use tilewise_vulkan::Device;

use crate::cuda::{Cuda, Real};

#[derive(Parser)]
struct Args {
    /// The parts to run
    #[arg(value_enum, default_values = ["host", "dense", "edges", "sparse", "sparse-f64", "spgemm", "small-spgemm", "solves", "jobs", "operators"])]
    parts: Vec<Part>,
    /// Run only the cases whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Run the dense products only in these types
    #[arg(long, value_delimiter = ',')]
    dtypes: Vec<DType>,
    /// Scale bf16 to f16, as on a device whose matrix cores lack it
    #[arg(long)]
    no_bf16_cores: bool,
    /// Divide every size by this, for a small or software device
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=32))]
    shrink: u8,
    /// The folder of the real matrices
    #[arg(long, default_value = "../shared/matrices")]
    matrices: PathBuf,
    /// The folder of the tuner's recorded timings
    #[arg(long, default_value = "stage/tests/tune/tables")]
    tables: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Dense,
    Edges,
    /// SpMV, SpMM and SDDMM in `f32`, with a plan and without
    Sparse,
    /// The same in `f64`
    SparseF64,
    /// SpMV and SpMM in the 16-bit and complex types, against our own `f32`
    SparseTypes,
    Spgemm,
    /// SpGEMM of the real matrices as they are
    SmallSpgemm,
    /// Triangular solves, with their analysis
    Solves,
    /// Solvers and networks, from host memory to host memory
    Jobs,
    /// First calls, which build their pipelines. Turn the driver's shader cache off for these
    First,
    /// Maps, reductions and gathers, which have no peer here
    Operators,
    /// What a product of host operands pays. Its start-up figure needs it to come first
    Host,
    /// Time every configuration of the dense kernels, and write the tables
    Tables,
    /// Tune each dense kernel for a minute from its portable default
    Tuning,
}

struct Bench {
    device: Device,
    /// On `device`.
    context: Context,
    cuda: Option<Cuda>,
    /// Bytes read and written in a second.
    copy_rate: f64,
    shrink: usize,
    only: Vec<String>,
    dtypes: Vec<DType>,
    matrices: PathBuf,
    tables: PathBuf,
    /// What finding and opening the device took.
    opening: Duration,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }

    fn wants_type(&self, dtype: DType) -> bool {
        self.device.supports(dtype) && (self.dtypes.is_empty() || self.dtypes.contains(&dtype))
    }

    /// Fails unless `found` is `expected`, to the accuracy of its type.
    fn verify<T: Real>(&self, what: &str, found: &[T], expected: &[f64]) -> Result<()> {
        let error = relative_error(found.iter().map(|value| value.to_f64()), expected);
        ensure!(error < T::TOLERANCE, "{what} is wrong by {error:e}");
        ensure!(self.context.fallbacks() == 0, "{what} ran on the CPU");
        Ok(())
    }

    /// The result of `work`, and the seconds from an idle device until it is idle again.
    fn timed<T>(&self, work: impl FnOnce() -> tilewise::Result<T>) -> Result<(T, f64)> {
        self.device.wait()?;
        let (clock, result) = (Instant::now(), work()?);
        self.device.wait()?;
        Ok((result, clock.elapsed().as_secs_f64()))
    }
}

fn main() -> Result<()> {
    let Args {
        parts,
        only,
        dtypes,
        no_bf16_cores,
        shrink,
        matrices,
        tables,
    } = Args::parse();
    let start = Instant::now();
    let info = tilewise_vulkan::devices()?.remove(0);
    let mut limits = info.limits();
    limits.bf16_cores &= !no_bf16_cores;
    let (device, shrink) = (info.open_within(limits)?, usize::from(shrink));
    let opening = start.elapsed();
    let cuda = Cuda::new()
        .inspect_err(|error| eprintln!("no peers: {error}"))
        .ok();
    let copy_rate = timing::copy_rate(&device, (1 << 27) / shrink)?;
    println!(
        "{}; a copy moves {:.0} GB/s",
        device.info(),
        1e-9 * copy_rate
    );
    let bench = Bench {
        context: Context::builder()
            .with_vulkan(device.clone())
            .with_tuning_cache(Cache::in_memory())
            .build()?,
        device,
        cuda,
        copy_rate,
        shrink,
        only,
        dtypes,
        matrices,
        tables,
        opening,
    };
    parts.into_iter().try_for_each(|part| match part {
        Part::Dense => dense::run(&bench),
        Part::Edges => edges::run(&bench),
        Part::Sparse => sparse::run::<f32>(&bench),
        Part::SparseF64 => sparse::run::<f64>(&bench),
        Part::SparseTypes => sparse_types::run(&bench),
        Part::Spgemm => spgemm::run_large(&bench),
        Part::SmallSpgemm => spgemm::run_small(&bench),
        Part::Solves => solves::run(&bench),
        Part::Jobs => jobs::run(&bench),
        Part::First => first::run(&bench),
        Part::Operators => operators::run(&bench),
        Part::Host => host::run(&bench),
        Part::Tables => tuning::run(&bench, true),
        Part::Tuning => tuning::run(&bench, false),
    })
}

/// Values spread evenly over (−1, 1).
fn random<T: Element>(shape: &[usize], seed: u64) -> Result<Tensor<T>> {
    let (mut tensor, mut random) = (Tensor::zeros(shape)?, fastrand::Rng::with_seed(seed));
    tensor
        .as_mut_slice()
        .fill_with(|| T::from_f64(2.0 * random.f64() - 1.0));
    Ok(tensor)
}

/// `‖found − expected‖ / ‖expected‖`.
fn relative_error(found: impl Iterator<Item = f64>, expected: &[f64]) -> f64 {
    let squares: f64 = found
        .zip(expected)
        .map(|(found, expected)| (found - expected).powi(2))
        .sum();
    (squares / expected.iter().map(|value| value * value).sum::<f64>()).sqrt()
}
