//! `tilewise convert`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tilewise::{Array, DType, Format, Quantized, WeightFormat};

use crate::files::{self, Input, Resources, one_of};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
An output that ends in .rs is Rust source with dense or CSR statics, for firmware.

Examples:
  tilewise convert A.mtx.gz A.npz --format csr
  tilewise convert graph.txt:edges graph.mtx --symmetric
  tilewise convert model.safetensors:up.weight up.npy --dtype f32
  tilewise convert model.safetensors:up.weight model.gguf:up.weight --format q4_0
  tilewise convert pruned.npy weights.rs --format csr --dtype i8")]
pub(crate) struct Args {
    /// The file to read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write; its extension picks the file format
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// How to store the matrix; the last two are quantised, for a .gguf file [default: as it is]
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
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let writer = args.resources.writer(&args.output)?;
    let writer = match args.format {
        None | Some(Storage::Q8_0 | Storage::Q4_0) => writer,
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
    let writer = writer.like(&input.reader);
    let own = input.reader.summary().weight_format;
    let wanted = match args.format {
        Some(Storage::Q8_0) => Some(WeightFormat::Q8_0),
        Some(Storage::Q4_0) => Some(WeightFormat::Q4_0),
        _ => None,
    };
    if let Some(format) = wanted {
        let is_gguf = writer
            .file()
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("gguf"));
        ensure!(is_gguf, "only a .gguf file holds {format}");
        ensure!(args.dtype.is_none(), "{format} takes no --dtype");
    }
    let matrix = match (wanted, args.dtype) {
        (Some(format), _) if wanted != own => quantized(input, format)?,
        (_, None) if own.is_some() => input.read_quantized()?,
        (_, dtype) => {
            let own = input.reader.dtype();
            input.read(dtype.unwrap_or(own), dtype.is_some())?
        }
    };
    files::write(writer, &matrix)
}

fn quantized(input: Input, format: WeightFormat) -> Result<Array> {
    let (shape, is_dense) = (
        input.reader.shape(),
        input.reader.summary().format.is_none(),
    );
    ensure!(
        shape.rank() == 2,
        "only a matrix is quantised, but the input has shape {shape}"
    );
    ensure!(
        is_dense,
        "only a dense matrix is quantised; convert the input with --format dense first"
    );
    let values = input.read(DType::F32, true)?.into_tensor::<f32>()?;
    Ok(Array::new(Quantized::from_matrix(
        format,
        values.matrix()?,
    )?))
}
