//! Times one product in one library, checks the result, and prints the median seconds. tilewise
//! also prints its plan's seconds and its kernel.
//!
//! Idle thread pools spin, so `cargo xtask bench sparse` gives each library a process of its own.

mod crates;
mod mkl;
mod operands;
mod ours;
mod scaling;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use tilewise_sparse::{Csr, generate};

#[derive(Parser)]
enum Command {
    /// Write a generated matrix, named as STRUCTURE-SIZE
    Generate { name: String, file: PathBuf },
    /// Time a product
    Time(Args),
    /// Time tilewise's products at two sizes
    Scaling,
}

#[derive(clap::Args)]
struct Args {
    library: Library,
    /// spmv, spmm16 (or any width), sddmm64 (or any depth) or spgemm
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
    Dense(usize),
    Sampled(usize),
    Sparse,
}

impl Product {
    fn parse(name: &str) -> Result<Self> {
        Ok(
            match name.split_at(
                name.find(|c: char| c.is_ascii_digit())
                    .unwrap_or(name.len()),
            ) {
                ("spmv", "") => Self::Dense(1),
                ("spmm", columns) => Self::Dense(columns.parse()?),
                ("sddmm", depth) => Self::Sampled(depth.parse()?),
                ("spgemm", "") => Self::Sparse,
                _ => bail!("there is no such product"),
            },
        )
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Generate { name, file } => operands::write(&generated(&name)?, &file),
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
        "uniform" => generate::uniform((size, size), 16, 1)?,
        "pruned" => generate::pruned((size, size), 0.9, 1)?,
        _ => bail!("there is no structure called {structure}"),
    })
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
        (Library::Mkl, Product::Dense(columns)) => mkl()?.dense(&a, columns)?,
        (Library::Mkl, Product::Sparse) => mkl()?.sparse(&a)?,
        (Library::Faer, Product::Dense(columns)) => crates::faer_dense(&a, columns, threads)?,
        (Library::Faer, Product::Sparse) => crates::faer_sparse(&a, threads)?,
        (Library::Sprs, Product::Dense(columns)) => crates::sprs_dense(&a, columns)?,
        (Library::Sprs, Product::Sparse) => crates::sprs_sparse(&a, threads)?,
        (_, Product::Sampled(_)) => bail!("no peer has a sampled product"),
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
