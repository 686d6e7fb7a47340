//! `tilewise info`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tilewise::base::zeroed_vec;
use tilewise::io::{self, ErrorKind};
use tilewise::sparse::Structure;
use tilewise::{Array, Coo, Csr, Element, Format, SparseTensor, with_dtype};

use crate::files::{self, Resources};
use crate::{console, spy};

/// From this share of stored entries up, dense kernels beat sparse ones.
const DENSE_FROM: f64 = 0.3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  tilewise info A.mtx.gz --spy A.png
  tilewise info model.safetensors:up.weight --json")]
pub(crate) struct Args {
    /// The file to describe, or the archive to list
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
    let input = match args.resources.open(&args.file) {
        Err(error) if args.spy.is_none() && needs_name(&error) => return list(args),
        opened => opened?,
    };
    files::keep_apart("--spy", args.spy.as_deref(), input.reader.file())?;
    let io::Summary {
        stored_type,
        format,
        shape,
        dtype,
        ..
    } = input.reader.summary().clone();
    let x = input.read(dtype, true)?;
    let entries = x.stored();
    let (nonzeros, pattern) =
        with_dtype!(dtype, T => survey::<T>(x, args.resources.memory_limit())?);
    let structure = pattern.as_deref().map(Structure::of).transpose()?;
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
        io::write_bytes(path, &spy::png(&*pattern)?)?;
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

fn needs_name(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::NameNeeded(_)))
}

/// Prints what the headers of an archive say about each array.
fn list(args: &Args) -> Result<()> {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for (name, summary) in args.resources.read_options().list(&args.file)? {
        let shown = name.escape_debug().to_string();
        match summary {
            Ok(it) => {
                let format = it.format.map_or("dense", Format::name);
                objects.push(json!({ "name": name, "shape": *it.shape, "dtype": it.dtype.name(), "stored_type": it.stored_type, "format": format }));
                rows.push([
                    shown,
                    it.shape.to_string(),
                    format!("{}, {format}", it.stored_type),
                ]);
            }
            Err(error) => {
                objects.push(json!({ "name": name, "error": error.kind().to_string() }));
                rows.push([shown, "?".into(), error.kind().to_string()]);
            }
        }
    }
    match args.json {
        true => console::print(json!({ "arrays": objects })),
        false => console::table(&rows),
    }
}

/// Where a matrix has its entries.
type Pattern = Box<dyn SparseTensor<i8>>;

/// The number of values that are not zero and, for a matrix, its pattern.
fn survey<T: Element>(x: Array, limit: u64) -> Result<(usize, Option<Pattern>)> {
    let count = |values: &[T]| values.iter().filter(|&&value| value != T::ZERO).count();
    if !x.is_sparse() {
        let x = x.into_tensor::<T>()?;
        let nonzeros = count(x.as_slice());
        let [rows, columns] = *x.shape() else {
            return Ok((nonzeros, None));
        };
        let bytes = (rows as u64)
            .saturating_mul(4)
            .saturating_add(5 * nonzeros as u64);
        ensure!(
            bytes <= limit,
            "the pattern needs {bytes} bytes, but the memory limit is {limit}"
        );
        let (mut offsets, mut indices) = (zeroed_vec(rows + 1)?, zeroed_vec(nonzeros)?);
        indices.clear();
        for (row, end) in x.as_slice().chunks(columns.max(1)).zip(&mut offsets[1..]) {
            indices.extend(
                (0..columns)
                    .filter(|&at| row[at] != T::ZERO)
                    .map(|at| at as u32),
            );
            *end = u32::try_from(indices.len())?;
        }
        let pattern = Csr::new((rows, columns), offsets, indices, zeroed_vec(nonzeros)?)?;
        return Ok((nonzeros, Some(Box::new(pattern))));
    }
    let (nonzeros, blanks) = (count(x.sparse()?.values()), zeroed_vec(x.stored())?);
    let pattern: Pattern = match x.downcast::<Coo<T>>() {
        Ok(coo) => {
            let (shape, (rows, columns, _)) = (coo.shape(), coo.into_parts());
            Box::new(Coo::new(shape, rows, columns, blanks)?)
        }
        Err(x) => Box::new(x.into_csr::<T>()?.with_values(blanks)?),
    };
    Ok((nonzeros, Some(pattern)))
}
