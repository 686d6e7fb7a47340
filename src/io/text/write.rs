//! Writing numbers as text.
//!
//! Every value is written as the shortest decimal that names it as an f64. So an f32 takes more
//! digits than it needs, but readers that parse into f64, as SciPy does, get exactly its value.

use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::io::error::Result;
use crate::io::location::extension;
use crate::io::number::Number;

pub(in crate::io) struct Text<'a> {
    pub(in crate::io) output: BufWriter<&'a mut dyn Write>,
    separator: u8,
}

/// Lets `body` write the text of the file at `path`, whose name picks the separator and gzip.
pub(in crate::io) fn write(
    output: &mut dyn Write,
    path: &Path,
    body: &dyn Fn(&mut Text) -> Result<()>,
) -> Result<()> {
    let (extension, gzip) = extension(path);
    let separator = match &*extension {
        "csv" => b',',
        "tsv" => b'\t',
        _ => b' ',
    };
    let fill = |output: &mut dyn Write| {
        let output = BufWriter::with_capacity(1 << 16, output as _);
        let mut text = Text { output, separator };
        body(&mut text).and_then(|()| Ok(text.output.flush()?))
    };
    if !gzip {
        return fill(output);
    }
    let mut encoder = GzEncoder::new(output, Compression::new(3));
    fill(&mut encoder).and_then(|()| Ok(encoder.try_finish()?))
}

impl Text<'_> {
    /// Writes `value`, and then a line's end if it `is_last`, or else the separator.
    pub(in crate::io) fn field(&mut self, value: Number, is_last: bool) -> Result<()> {
        let (mut integers, mut reals) = (itoa::Buffer::new(), zmij::Buffer::new());
        let digits = match value {
            // Every element and every index fits.
            Number::Integer(integer) => integers.format(integer as i64),
            Number::Real(real) => reals.format(real),
            Number::Complex(complex) => {
                self.field(Number::Real(complex.re), false)?;
                reals.format(complex.im)
            }
        };
        self.output.write_all(digits.as_bytes())?;
        let end = if is_last { b'\n' } else { self.separator };
        Ok(self.output.write_all(&[end])?)
    }
}
