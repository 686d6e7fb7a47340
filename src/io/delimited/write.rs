//! Writing rows. Numbers need no quotes, so these are CSV as they stand.

use crate::io::error::Result;
use crate::io::number::Number;
use crate::io::stored::{Pattern, Stored, rows_and_columns};
use crate::io::text::Text;

/// Writes a dense matrix as a table, and a sparse one as an edge list.
///
/// That has no weights if all are 1. It ends at its largest vertex, so if the last has no edge, it
/// gets a loop of weight 0.
pub(in crate::io) fn write(text: &mut Text, matrix: &Stored) -> Result<()> {
    let ((rows, cols), values) = (rows_and_columns(matrix.shape)?, matrix.values);
    if values.scalar.dtype.is_complex() {
        bail!("edge lists and tables hold no complex values; use .mtx");
    }
    if rows == 0 || cols == 0 {
        bail!("edge lists and tables cannot be {rows}×{cols}; use .mtx");
    }
    if let Pattern::Dense = matrix.pattern {
        let mut cells = values.numbers().zip((1..=cols).cycle());
        return cells.try_for_each(|(value, col)| text.field(value, col == cols));
    }
    ensure!(
        rows == cols,
        "an edge list is square, and cannot be {rows}×{cols}; use .mtx"
    );
    let last = rows - 1;
    let is_reached = matrix.entries().any(|(from, to, _)| from.max(to) == last);
    let has_weights = !is_reached || values.numbers().any(|weight| weight.nearest().re != 1.0);
    let last_loop = (!is_reached).then_some((last, last, values.scalar.zero()));
    for (source, target, weight) in matrix.entries().chain(last_loop) {
        text.field(Number::Integer(source as i128), false)?;
        text.field(Number::Integer(target as i128), !has_weights)?;
        if has_weights {
            text.field(weight, true)?;
        }
    }
    Ok(())
}
