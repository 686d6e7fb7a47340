//! Writing Matrix Market text.
//!
//! Every value is written as the shortest decimal that names it as an f64. So an f32 takes more
//! digits than it needs, but readers that parse into f64, as SciPy does, get exactly its value.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use tilewise_core::{Element, Shape};
use tilewise_sparse::CsrView;

use crate::io::error::{Result, fault};
use crate::io::number::Number;

/// Writes an `array`, with a vector as one column.
pub(in crate::io) fn write_dense<T: Element>(
    output: &mut dyn Write,
    gzip: bool,
    shape: Shape,
    values: &[T],
) -> Result<()> {
    let (rows, cols) = match *shape {
        [] | [_] => (values.len(), 1),
        [rows, cols] => (rows, cols),
        _ => {
            return Err(fault!(
                Unsupported,
                "Matrix Market cannot hold a {shape} tensor; use .npy"
            ));
        }
    };
    write_text(output, gzip, &|text| array(text, rows, cols, values))
}

/// Writes a `coordinate` file, row by row.
pub(in crate::io) fn write_sparse<T: Element>(
    output: &mut dyn Write,
    gzip: bool,
    matrix: CsrView<T>,
) -> Result<()> {
    write_text(output, gzip, &|text| coordinate(text, matrix))
}

type Text<'a> = BufWriter<&'a mut dyn Write>;

fn write_text(
    output: &mut dyn Write,
    gzip: bool,
    body: &dyn Fn(&mut Text) -> io::Result<()>,
) -> Result<()> {
    if gzip {
        let mut encoder = GzEncoder::new(output, Compression::new(3));
        write_text(&mut encoder, false, body)?;
        return Ok(encoder.try_finish()?);
    }
    let mut text = BufWriter::with_capacity(1 << 16, output);
    body(&mut text)?;
    Ok(text.flush()?)
}

fn banner<T: Element>(text: &mut Text, format: &str) -> io::Result<()> {
    let field = match Number::of(T::ZERO) {
        Number::Integer(_) => "integer",
        Number::Real(_) => "real",
        Number::Complex(_) => "complex",
    };
    writeln!(text, "%%MatrixMarket matrix {format} {field} general")
}

fn array<T: Element>(text: &mut Text, rows: usize, cols: usize, values: &[T]) -> io::Result<()> {
    banner::<T>(text, "array")?;
    writeln!(text, "{rows} {cols}")?;
    let columns = (0..cols.min(values.len())).map(|col| values[col..].iter().step_by(cols));
    columns
        .flatten()
        .try_for_each(|&value| last_field(text, Number::of(value)))
}

fn coordinate<T: Element>(text: &mut Text, matrix: CsrView<T>) -> io::Result<()> {
    banner::<T>(text, "coordinate")?;
    let (rows, cols) = matrix.shape();
    writeln!(text, "{rows} {cols} {}", matrix.values().len())?;
    let mut digits = itoa::Buffer::new();
    for (row, (cols, values)) in (0..).map_while(|row| matrix.row(row)).enumerate() {
        for (&col, &value) in cols.iter().zip(values) {
            for index in [row, col as usize] {
                text.write_all(digits.format(index + 1).as_bytes())?;
                text.write_all(b" ")?;
            }
            last_field(text, Number::of(value))?;
        }
    }
    Ok(())
}

fn last_field(text: &mut Text, value: Number) -> io::Result<()> {
    let mut digits = zmij::Buffer::new();
    match value {
        Number::Integer(integer) => {
            text.write_all(itoa::Buffer::new().format(integer).as_bytes())?;
        }
        Number::Real(real) => text.write_all(digits.format(real).as_bytes())?,
        Number::Complex(complex) => {
            text.write_all(digits.format(complex.re).as_bytes())?;
            text.write_all(b" ")?;
            text.write_all(digits.format(complex.im).as_bytes())?;
        }
    }
    text.write_all(b"\n")
}
