//! `tilewise factor`.

use std::path::PathBuf;

use anyhow::Result;
use tilewise::{DType, Device};

use crate::files::{self, Resources, one_of};
use crate::solve::divisible;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The factors keep to the pattern of A. `tilewise solve` takes them as they are.

Examples:
  tilewise factor ic0 A.mtx.gz -o L.mtx
  tilewise factor ilu0 A.npz -o LU.npz --dtype f32")]
pub(crate) struct Args {
    /// The factorisation
    method: Method,
    /// The sparse square matrix
    a: PathBuf,
    /// The file for the factors; it is written whole or not at all
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The factors' type [default: the file's, or f64 for integers]
    #[arg(long, value_parser = one_of(&[DType::F32, DType::F64, DType::C32, DType::C64], DType::name))]
    dtype: Option<DType>,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Method {
    /// Incomplete LU: U, with L below it but for its diagonal of ones
    Ilu0,
    /// Incomplete Cholesky: L, from the lower triangle of A
    Ic0,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let writer = args.resources.writer(&args.output)?;
    let context = args.resources.context().with_device(Device::Cpu).build()?;
    let input = args.resources.open(&args.a)?;
    let dtype = args.dtype.unwrap_or(divisible(input.reader.dtype()));
    let a = input.read_sparse(&context, dtype)?;
    let factors = match args.method {
        Method::Ilu0 => context.ilu0(&a)?,
        Method::Ic0 => context.ic0(&a)?,
    };
    files::write(writer, &factors)
}
