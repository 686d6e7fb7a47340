//! Times one product in one library, checks the result, and prints the median seconds. tilewise
//! also prints its kernel, and the seconds of its first plan and of a later one.
//!
//! Idle thread pools spin, so `cargo xtask bench sparse` gives each library a process of its own.

mod crates;
mod mkl;
mod operands;
mod ours;
mod scaling;
mod solver;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use tilewise::sparse::generate;
use tilewise::{Coo, Csr, SparseTensor};

#[derive(Parser)]
enum Command {
    /// Write a generated matrix, named as STRUCTURE-SIZE
    Generate { name: String, file: PathBuf },
    /// Write the system that conjugate gradients solve for a square matrix
    Laplacian { source: PathBuf, file: PathBuf },
    /// Time a product
    Time(Args),
    /// Time tilewise's products at two sizes
    Scaling,
}

#[derive(clap::Args)]
struct Args {
    library: Library,
    /// spmv, spmm16, spmv-once, spmm16-once, spmv-transposed, sddmm64, spgemm or cg200, with any
    /// width, depth or number of steps
    #[arg(value_parser = Product::parse)]
    product: Product,
    file: PathBuf,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// The kernel to force on tilewise
    #[arg(long)]
    kernel: Option<String>,
    /// The shared object of MKL
    #[arg(long)]
    object: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    Tilewise,
    Mkl,
    Faer,
    Sprs,
}

#[derive(Clone, Copy)]
enum Product {
    /// Times a dense matrix of this many columns, which is a vector if that is one.
    Dense(usize, Call),
    Sampled(usize),
    Sparse,
    /// This many steps of conjugate gradients, with their set-up.
    Solve(usize),
}

/// How a product with a dense operand is called.
#[derive(Clone, Copy, PartialEq)]
enum Call {
    /// After an analysis, which is not timed.
    Planned,
    /// On the matrix as it is stored.
    Once,
    /// On the transpose of the matrix as it is stored.
    Transposed,
}

impl Product {
    fn parse(name: &str) -> Result<Self> {
        let (name, call) = match name.split_once('-') {
            None => (name, Call::Planned),
            Some((name, "once")) => (name, Call::Once),
            Some((name @ "spmv", "transposed")) => (name, Call::Transposed),
            Some(_) => bail!("there is no such call"),
        };
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        Ok(match (stem, &name[stem.len()..], call) {
            ("spmv", "", _) => Self::Dense(1, call),
            ("spmm", columns, _) => Self::Dense(columns.parse()?, call),
            ("sddmm", depth, Call::Planned) => Self::Sampled(depth.parse()?),
            ("spgemm", "", Call::Planned) => Self::Sparse,
            ("cg", steps, Call::Planned) => Self::Solve(steps.parse()?),
            _ => bail!("there is no such product"),
        })
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Generate { name, file } => operands::write(&generated(&name)?, &file),
        Command::Laplacian { source, file } => {
            operands::write(&solver::laplacian(&operands::read(&source)?)?, &file)
        }
        Command::Time(args) => time(&args),
        Command::Scaling => scaling::run(),
    }
}

fn generated(name: &str) -> Result<Csr<f64>> {
    let (structure, size) = name.split_once('-').context("the name has no size")?;
    let size: usize = size.parse()?;
    Ok(match structure {
        "stencil" => generate::stencil(size, 1)?,
        "fem" => generate::fem(size, 1)?,
        "rmat" => generate::rmat(size.try_into()?, 16, 1)?,
        "shuffled" => shuffled(&generate::rmat(size.try_into()?, 16, 1)?)?,
        "uniform" => generate::uniform((size, size), 16, 1)?,
        "pruned" => generate::pruned((size, size), 0.9, 1)?,
        _ => bail!("there is no structure called {structure}"),
    })
}

/// The same graph with its vertices in a random order.
fn shuffled(a: &Csr<f64>) -> Result<Csr<f64>> {
    let mut names: Vec<usize> = (0..a.shape().0).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    let edges = a
        .entries()
        .map(|(row, col, value)| (names[row], names[col], value));
    Ok(Coo::from_triplets(a.shape(), edges)?.to_csr()?)
}

fn time(args: &Args) -> Result<()> {
    let (a, threads) = (operands::read(&args.file)?, args.threads);
    if threads == 1 {
        let core = core_affinity::get_core_ids().and_then(|cores| cores.last().copied());
        core_affinity::set_for_current(core.context("cannot list the cores")?);
    }
    let mkl = || mkl::Mkl::open(args.object.as_deref().context("MKL needs --object")?);
    let seconds = match (args.library, args.product) {
        (Library::Tilewise, product) => {
            return ours::time(&a, product, threads, args.kernel.as_deref());
        }
        (Library::Mkl, Product::Dense(columns, call)) => mkl()?.dense(&a, columns, call)?,
        (Library::Mkl, Product::Sparse) => mkl()?.sparse(&a)?,
        (Library::Mkl, Product::Solve(steps)) => mkl()?.solve(&a, steps)?,
        (Library::Faer, Product::Dense(columns, call)) => {
            crates::faer_dense(&a, columns, call, threads)?
        }
        (Library::Faer, Product::Sparse) => crates::faer_sparse(&a, threads)?,
        (Library::Sprs, Product::Dense(columns, call)) => crates::sprs_dense(&a, columns, call)?,
        (Library::Sprs, Product::Sparse) => crates::sprs_sparse(&a, threads)?,
        (_, Product::Sampled(_) | Product::Solve(_)) => bail!("this peer has no such product"),
    };
    println!("{seconds:e}");
    Ok(())
}

/// The median time of a call, and the last call's result. Freeing the others is part of the time.
/// The first call only warms up.
fn median<R>(mut call: impl FnMut() -> Result<R>) -> Result<(f64, R)> {
    let start = Instant::now();
    let mut result = call()?;
    let first = start.elapsed();
    let calls = (100_000 / first.as_nanos().max(1) + 1) as u32;
    let (mut samples, start) = (Vec::new(), Instant::now());
    // A profiler wants more than the default.
    let sampling = std::env::var("SAMPLING_MILLISECONDS").map_or(Ok(40), |text| text.parse())?;
    while start.elapsed() < Duration::from_millis(sampling * if samples.len() < 3 { 5 } else { 1 })
    {
        let start = Instant::now();
        for _ in 0..calls {
            drop(result);
            result = call()?;
        }
        samples.push(start.elapsed() / calls);
    }
    samples.sort();
    Ok((samples[(samples.len() - 1) / 2].as_secs_f64(), result))
}
