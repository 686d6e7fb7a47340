//! Writing Matrix Market text. A matrix that is to be `symmetric` gives only its lower triangle.

use std::io::Write;

use tilewise_core::Element;
use tilewise_sparse::{SparseTensor, SparseView};

use super::header::{Field, Symmetry, describe};
use crate::io::error::Result;
use crate::io::number::Number;
use crate::io::text::write::{Text, field};

fn banner<T: Element>(text: &mut Text, format: &str, symmetry: Symmetry) -> Result<()> {
    let kind = describe(
        match Number::of(T::ZERO) {
            Number::Integer(_) => Field::Integer,
            Number::Real(_) => Field::Real,
            Number::Complex(_) => Field::Complex,
        },
        symmetry,
    );
    Ok(writeln!(text, "%%MatrixMarket matrix {format} {kind}")?)
}

/// Writes an `array`, column by column.
pub(in crate::io) fn write_dense<T: Element>(
    text: &mut Text,
    (rows, cols): (usize, usize),
    values: &[T],
    symmetric: bool,
) -> Result<()> {
    let get = |row, col| values[row * cols + col];
    let entries = || {
        (0..cols.min(values.len()))
            .flat_map(|col| (0..rows).map(move |row| (row, col, get(row, col))))
    };
    let symmetry = match symmetric {
        true => Symmetry::of((rows, cols), &mut entries(), &get)?,
        false => Symmetry::General,
    };
    banner::<T>(text, "array", symmetry)?;
    writeln!(text, "{rows} {cols}")?;
    let mut listed = entries().filter(|&(row, col, _)| symmetry.lists(row, col));
    listed.try_for_each(|(.., value)| field(text, Number::of(value), b'\n'))
}

/// Writes a `coordinate` file, row by row, from CSR or sorted COO.
pub(in crate::io) fn write_sparse<T: Element>(
    text: &mut Text,
    matrix: SparseView<T>,
    symmetric: bool,
) -> Result<()> {
    let get = |row: usize, col: usize| match matrix {
        SparseView::Coo(coo) => {
            let [start, end] = [row, row + 1]
                .map(|row| coo.row_indices().partition_point(|&it| (it as usize) < row));
            let place = coo.column_indices()[start..end].binary_search(&(col as u32));
            place.map_or(T::ZERO, |place| coo.values()[start + place])
        }
        SparseView::Csr(csr) => csr.get(row, col).unwrap_or(T::ZERO),
        _ => unreachable!("the writer converts other formats"),
    };
    let (rows, cols) = matrix.shape();
    let symmetry = match symmetric {
        true => Symmetry::of((rows, cols), &mut matrix.entries(), &get)?,
        false => Symmetry::General,
    };
    banner::<T>(text, "coordinate", symmetry)?;
    let listed = || {
        matrix
            .entries()
            .filter(|&(row, col, _)| symmetry.lists(row, col))
    };
    writeln!(text, "{rows} {cols} {}", listed().count())?;
    listed().try_for_each(|(row, col, value)| {
        field(text, Number::Integer(row as i128 + 1), b' ')?;
        field(text, Number::Integer(col as i128 + 1), b' ')?;
        field(text, Number::of(value), b'\n')
    })
}
