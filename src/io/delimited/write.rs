//! Writing rows. Numbers need no quotes, so these are CSV as they stand.

use tilewise_core::Element;
use tilewise_sparse::{SparseTensor, SparseView};

use crate::io::error::Result;
use crate::io::number::Number;
use crate::io::text::write::{Text, field};

fn check<T: Element>((rows, cols): (usize, usize)) -> Result<()> {
    ensure!(
        !T::DTYPE.is_complex(),
        Unsupported,
        "edge lists and tables hold no complex values; use .mtx"
    );
    ensure!(
        rows > 0 && cols > 0,
        Unsupported,
        "edge lists and tables cannot be {rows}×{cols}; use .mtx"
    );
    Ok(())
}

pub(in crate::io) fn write_table<T: Element>(
    text: &mut Text,
    separator: u8,
    (rows, cols): (usize, usize),
    values: &[T],
) -> Result<()> {
    check::<T>((rows, cols))?;
    let ends = std::iter::repeat_n(separator, cols - 1)
        .chain([b'\n'])
        .cycle();
    values
        .iter()
        .zip(ends)
        .try_for_each(|(&value, end)| field(text, Number::of(value), end))
}

/// Leaves out the weights if all are 1. A list ends at its largest vertex, so if the last has no
/// edge, it gets a loop of weight 0.
pub(in crate::io) fn write_edges<T: Element>(
    text: &mut Text,
    separator: u8,
    matrix: SparseView<T>,
) -> Result<()> {
    let (rows, cols) = matrix.shape();
    check::<T>((rows, cols))?;
    ensure!(
        rows == cols,
        Unsupported,
        "an edge list is square, and cannot be {rows}×{cols}; use .mtx"
    );
    let last = rows - 1;
    let is_reached = matrix
        .entries()
        .any(|(source, target, _)| source.max(target) == last);
    let edges = || {
        matrix
            .entries()
            .chain((!is_reached).then_some((last, last, T::ZERO)))
    };
    let has_weights = edges().any(|(.., weight)| weight != T::ONE);
    for (source, target, weight) in edges() {
        field(text, Number::Integer(source as i128), separator)?;
        field(
            text,
            Number::Integer(target as i128),
            if has_weights { separator } else { b'\n' },
        )?;
        if has_weights {
            field(text, Number::of(weight), b'\n')?;
        }
    }
    Ok(())
}
