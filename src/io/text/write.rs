//! Writing numbers as text.
//!
//! Every value is written as the shortest decimal that names it as an f64. So an f32 takes more
//! digits than it needs, but readers that parse into f64, as SciPy does, get exactly its value.

use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use tilewise_core::Shape;

use crate::io::error::Result;
use crate::io::number::Number;

pub(in crate::io) type Text<'a> = BufWriter<&'a mut dyn Write>;

pub(in crate::io) fn write(
    output: &mut dyn Write,
    gzip: bool,
    body: &dyn Fn(&mut Text) -> Result<()>,
) -> Result<()> {
    if gzip {
        let mut encoder = GzEncoder::new(output, Compression::new(3));
        write(&mut encoder, false, body)?;
        return Ok(encoder.try_finish()?);
    }
    let mut text = BufWriter::with_capacity(1 << 16, output);
    body(&mut text)?;
    Ok(text.flush()?)
}

/// Writes `value`, and then `end`.
pub(in crate::io) fn field(text: &mut Text, value: Number, end: u8) -> Result<()> {
    match value {
        // Every element and every index fits.
        Number::Integer(integer) => {
            text.write_all(itoa::Buffer::new().format(integer as i64).as_bytes())?;
        }
        Number::Real(real) => text.write_all(zmij::Buffer::new().format(real).as_bytes())?,
        Number::Complex(complex) => {
            field(text, Number::Real(complex.re), b' ')?;
            return field(text, Number::Real(complex.im), end);
        }
    }
    Ok(text.write_all(&[end])?)
}

/// The size of a tensor in text, where a vector is one column.
pub(in crate::io) fn rows_and_columns(shape: Shape) -> Result<(usize, usize)> {
    match *shape {
        [] => Ok((1, 1)),
        [rows] => Ok((rows, 1)),
        [rows, cols] => Ok((rows, cols)),
        _ => bail!(Unsupported, "text cannot hold a {shape} tensor; use .npy"),
    }
}
