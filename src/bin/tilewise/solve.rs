//! `tilewise solve`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tilewise::{DType, Triangle};

use crate::product::Options;
use crate::{console, files};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Only one triangle of A is read, so A may hold both factors of an LU factorisation.

Examples:
  tilewise solve L.mtx b.npy -o y.npy --verify
  tilewise solve L.mtx y.npy -o x.npy --transpose-a
  tilewise solve LU.npz b.npy -o y.npy --unit-diagonal --device vulkan")]
pub(crate) struct Args {
    /// The sparse square matrix
    a: PathBuf,
    /// The right-hand side: a vector, or a matrix with one in each column
    b: PathBuf,
    /// The file for the solution; it is written whole or not at all
    #[arg(short, long, value_name = "X")]
    output: PathBuf,
    #[command(flatten)]
    options: Options<System>,
}

// The options that say which system a matrix stands for.
#[derive(Debug, clap::Args)]
struct System {
    /// Read the upper triangle of the file's matrix, and not the lower
    #[arg(long)]
    upper: bool,
    /// Take the diagonal to be all ones
    #[arg(long)]
    unit_diagonal: bool,
    /// Solve with the transpose of that triangle
    #[arg(long)]
    transpose_a: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (options, system) = (&args.options, &args.options.own);
    let writer = options.resources.writer(&args.output)?;
    options.keep_trace_from(writer.file())?;
    let context = options.context(options.device)?;
    let (a, b) = (options.open(&args.a)?, options.open(&args.b)?);
    let shapes = [a.reader.shape(), b.reader.shape()];
    ensure!(
        shapes[0].first() == shapes[1].first(),
        "cannot solve {} ({}) for {} ({})",
        args.a.display(),
        shapes[0],
        args.b.display(),
        shapes[1]
    );
    let own = divisible(a.reader.dtype().promote(b.reader.dtype()));
    let dtype = options.dtype.unwrap_or(own);
    let (a, b) = (a.read_sparse(&context, dtype)?, b.read(dtype, true)?);
    let b = if b.is_sparse() {
        context.to_dense(&b)?
    } else {
        b
    };

    let triangle = Triangle::new(!system.upper, system.unit_diagonal);
    let (view, triangle) = match system.transpose_a {
        true => (a.view().transposed(), triangle.transposed()),
        false => (a.view(), triangle),
    };
    let (x, account) = options.with_trace(|trace| {
        options.account(&context, trace, |it| {
            it.solve_triangular(&view, &b, triangle)
        })
    })?;
    let device = account.device(&context);
    options.explain(device, &account)?;
    if options.json {
        console::print(account.json(&context, device, [&a, &b, &x]))?;
    }
    // Last, so that no failure can follow a change to the output.
    files::write(writer, &x)
}

/// The type in which values of `dtype` are divided.
pub(crate) fn divisible(dtype: DType) -> DType {
    match dtype.is_integer() {
        true => DType::F64,
        false => dtype.accumulator(),
    }
}
