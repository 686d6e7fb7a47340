//! `tilewise info`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use tilewise::base::zeroed_vec;
use tilewise::sparse::Structure;
use tilewise::{Array, Csr, Element, Format, with_dtype};

use crate::files::Resources;
use crate::{console, spy};

/// From this share of stored entries up, dense kernels beat sparse ones.
const DENSE_FROM: f64 = 0.3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  tilewise info A.mtx.gz --spy A.png
  tilewise info model.safetensors:up.weight --json")]
pub(crate) struct Args {
    /// The file to describe
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw the pattern, darker where it is denser
    #[arg(long, value_name = "OUT.png", value_parser = spy::parse_path)]
    spy: Option<PathBuf>,
    #[command(flatten)]
    resources: Resources,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let input = args.resources.open(&args.file)?;
    let (stored_type, format) = (
        input.reader.stored_type().to_owned(),
        input.reader.sparse_format(),
    );
    let (shape, dtype) = (input.reader.shape(), input.reader.dtype());
    let x = input.read(dtype)?;
    let entries = x.stored();
    let (nonzeros, pattern) = with_dtype!(dtype, T => survey::<T>(x)?);
    let structure = pattern
        .as_ref()
        .map(|pattern| Structure::of(pattern))
        .transpose()?;
    let sparse = structure
        .as_ref()
        .filter(|structure| structure.density() < DENSE_FROM);
    let name = |format: Option<Format>| format.map_or("dense", Format::name);
    let (format, suggested) = (name(format), name(sparse.map(Structure::suggested_format)));

    if let Some(path) = &args.spy {
        let pattern = pattern.with_context(|| {
            format!(
                "--spy needs a matrix, but {} has shape {shape}",
                args.file.display()
            )
        })?;
        tilewise::io::write_bytes(path, &spy::png(&pattern)?)?;
    }
    if args.json {
        return console::print(json!({
            "shape": *shape,
            "dtype": dtype.name(),
            "stored_type": stored_type,
            "format": format,
            "entries": entries,
            "nonzeros": nonzeros,
            "row_length": structure.as_ref().map(|it| json!({
                "min": it.shortest_row,
                "mean": it.mean_row(),
                "max": it.longest_row,
                "deviation": it.row_deviation,
                "empty": it.empty_rows,
            })),
            "bandwidth": structure.as_ref().map(|it| json!({ "lower": it.bandwidth.0, "upper": it.bandwidth.1 })),
            "suggested_format": suggested,
        }));
    }

    let mut rows = vec![
        ("shape", shape.to_string()),
        (
            "type",
            format!("{dtype} (stored as {stored_type}, {format})"),
        ),
        (
            "entries",
            format!("{entries}, of which {nonzeros} are not zero"),
        ),
    ];
    if let Some(
        it @ Structure {
            shortest_row,
            longest_row,
            empty_rows,
            bandwidth,
            ..
        },
    ) = &structure
    {
        let spread = format!(
            "mean {:.1}, deviation {:.1}",
            it.mean_row(),
            it.row_deviation
        );
        rows.push(("density", format!("{:.3e}", it.density())));
        rows.push((
            "row length",
            format!("{shortest_row} to {longest_row}, {spread}, {empty_rows} empty"),
        ));
        rows.push((
            "bandwidth",
            format!("{} below the diagonal, {} above", bandwidth.0, bandwidth.1),
        ));
    }
    let blocks = sparse
        .filter(|it| it.suggested_format() == Format::Bsr)
        .map(|it| it.block);
    let blocks = blocks.map_or(String::new(), |(rows, columns)| {
        format!(", in blocks of {rows}×{columns}")
    });
    rows.push(("suggested format", format!("{suggested}{blocks}")));
    console::table(
        &rows
            .into_iter()
            .map(|(label, value)| [label.into(), value])
            .collect::<Vec<_>>(),
    )
}

/// The number of values that are not zero and, for a matrix, where its entries are.
fn survey<T: Element>(x: Array) -> Result<(usize, Option<Csr<i8>>)> {
    let count = |values: &[T]| values.iter().filter(|&&value| value != T::ZERO).count();
    let csr = match (x.is_sparse(), x.shape().rank()) {
        (true, _) => x.into_csr::<T>()?,
        (false, 2) => Csr::from_dense(x.dense::<T>()?.into_matrix()?)?,
        (false, _) => return Ok((count(x.into_tensor()?.as_slice()), None)),
    };
    let (nonzeros, blanks) = (count(csr.values()), zeroed_vec(csr.values().len())?);
    Ok((nonzeros, Some(csr.with_values(blanks)?)))
}
