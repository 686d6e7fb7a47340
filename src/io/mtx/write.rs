//! Writing Matrix Market text.

use std::io::Write;

use super::header::{Field, Symmetry, describe};
use crate::io::error::Result;
use crate::io::number::Number;
use crate::io::stored::{Pattern, Stored, rows_and_columns};
use crate::io::text::Text;

/// Writes an `array` or a `coordinate` file; only the lower triangle if it is to be `symmetric`.
pub(in crate::io) fn write(text: &mut Text, matrix: &Stored, symmetric: bool) -> Result<()> {
    let (rows, cols) = rows_and_columns(matrix.shape)?;
    let symmetry = match symmetric {
        true if rows != cols => bail!("a {rows}×{cols} matrix is not symmetric"),
        true => Symmetry::of(matrix)?,
        false => Symmetry::General,
    };
    let field = match matrix.values.scalar.zero() {
        Number::Integer(_) => Field::Integer,
        Number::Real(_) => Field::Real,
        Number::Complex(_) => Field::Complex,
    };
    let listed = matrix
        .entries()
        .filter(|&(row, col, _)| symmetry.lists(row, col));
    let is_dense = matches!(matrix.pattern, Pattern::Dense);
    let (format, count) = match is_dense {
        true => ("array", String::new()),
        false => ("coordinate", format!(" {}", listed.clone().count())),
    };
    let kind = describe(field, symmetry);
    writeln!(text.output, "%%MatrixMarket matrix {format} {kind}")?;
    writeln!(text.output, "{rows} {cols}{count}")?;
    for (row, col, value) in listed {
        if !is_dense {
            text.field(Number::Integer(row as i128 + 1), false)?;
            text.field(Number::Integer(col as i128 + 1), false)?;
        }
        text.field(value, true)?;
    }
    Ok(())
}
