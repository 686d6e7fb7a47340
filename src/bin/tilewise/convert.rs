//! `tilewise convert`.

use std::path::PathBuf;

use anyhow::Result;
use tilewise::{DType, Format};

use crate::files::{self, Resources, one_of};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
An output that ends in .rs is Rust source with dense or CSR statics, for firmware.

Examples:
  tilewise convert A.mtx.gz A.npz --format csr
  tilewise convert graph.txt:edges graph.mtx --symmetric
  tilewise convert model.safetensors:up.weight up.npy --dtype f32
  tilewise convert pruned.npy weights.rs --format csr --dtype i8")]
pub(crate) struct Args {
    /// The file to read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write; its extension picks the file format
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// How to store the matrix [default: as it is]
    #[arg(long, value_enum)]
    format: Option<Storage>,
    /// Write only the lower triangle, as a Matrix Market file with symmetry
    #[arg(long)]
    symmetric: bool,
    /// The type to write [default: the file's]
    #[arg(long, value_parser = one_of(DType::ALL, DType::name))]
    dtype: Option<DType>,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Storage {
    Dense,
    Coo,
    Csr,
    Csc,
    Bsr,
    Dia,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let writer = args.resources.writer(&args.output)?;
    let writer = match args.format {
        None => writer,
        Some(Storage::Dense) => writer.dense(),
        Some(Storage::Coo) => writer.sparse(Format::Coo),
        Some(Storage::Csr) => writer.sparse(Format::Csr),
        Some(Storage::Csc) => writer.sparse(Format::Csc),
        Some(Storage::Bsr) => writer.sparse(Format::Bsr),
        Some(Storage::Dia) => writer.sparse(Format::Dia),
    };
    let writer = match args.symmetric {
        true => writer.symmetric(),
        false => writer,
    };
    let input = args.resources.open(&args.input)?;
    let dtype = args.dtype.unwrap_or(input.reader.dtype());
    let writer = writer.like(&input.reader);
    files::write(writer, &input.read(dtype, args.dtype.is_some())?)
}
