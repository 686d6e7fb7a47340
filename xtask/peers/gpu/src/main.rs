//! Times the Vulkan products against cuBLAS and cuSPARSE in one process, and verifies each result.
//! Without CUDA it times ours alone.

mod cublas;
mod cuda;
mod cusparse;
mod dense;
mod host;
mod matrices;
mod operators;
mod sparse;
mod timing;
mod tuning;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use tilewise_core::{Element, Tensor};
use tilewise_vulkan::Device;

use crate::cuda::Cuda;

#[derive(Parser)]
struct Args {
    /// The parts to run
    #[arg(value_enum, default_values = ["host", "dense", "edges", "sparse", "spgemm", "operators"])]
    parts: Vec<Part>,
    /// Run only the cases whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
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
    Sparse,
    Spgemm,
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
    cuda: Option<Cuda>,
    /// Bytes read and written in a second.
    copy_rate: f64,
    shrink: usize,
    only: Vec<String>,
    matrices: PathBuf,
    tables: PathBuf,
    /// What finding and opening the device took.
    opening: Duration,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }
}

fn main() -> Result<()> {
    let Args {
        parts,
        only,
        shrink,
        matrices,
        tables,
    } = Args::parse();
    let start = Instant::now();
    let (device, shrink) = (Device::new()?, usize::from(shrink));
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
        device,
        cuda,
        copy_rate,
        shrink,
        only,
        matrices,
        tables,
        opening,
    };
    parts.into_iter().try_for_each(|part| match part {
        Part::Dense => dense::run(&bench),
        Part::Edges => dense::run_edges(&bench),
        Part::Sparse => sparse::run(&bench, false),
        Part::Spgemm => sparse::run(&bench, true),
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
