//! Adding the triangle that a symmetric, skew-symmetric or Hermitian file leaves out.

use bytemuck::bytes_of;
use tilewise_core::{Element, zeroed_vec};

use super::header::Symmetry;
use crate::io::error::Result;
use crate::io::job::Job;
use crate::io::memory::grow;
use crate::io::number::Number;
use crate::io::triplets::{self, Triplets};
use crate::io::warning::{Warning, Warnings};

impl Symmetry {
    /// The first symmetry that holds for all `entries` of a matrix whose elements `get` gives.
    pub(super) fn of<T: Element>(
        (rows, cols): (usize, usize),
        entries: &mut dyn Iterator<Item = (usize, usize, T)>,
        get: &dyn Fn(usize, usize) -> T,
    ) -> Result<Self> {
        ensure!(
            rows == cols,
            Unsupported,
            "a {rows}×{cols} matrix is not symmetric"
        );
        let mut possible = vec![Self::Symmetric, Self::Skew, Self::Hermitian];
        for (row, col, value) in entries {
            let other = get(col, row);
            // A NaN equals nothing, but has the same bits as its copy.
            let is_other = |image: T| image == other || bytes_of(&image) == bytes_of(&other);
            possible.retain(|symmetry| symmetry.mirror(value).is_ok_and(is_other));
            let (i, j) = (row + 1, col + 1);
            ensure!(
                !possible.is_empty(),
                Unsupported,
                "the matrix is not symmetric: ({i}, {j}) is {value}, and ({j}, {i}) is {other}"
            );
        }
        Ok(possible[0])
    }

    /// Whether a file that tilewise writes lists this position.
    pub(super) fn lists(self, row: usize, col: usize) -> bool {
        self == Self::General || row >= col + usize::from(self == Self::Skew)
    }

    /// The entry at (j, i), given the one at (i, j).
    fn mirror<T: Element>(self, value: T) -> Result<T> {
        match self {
            Self::General | Self::Symmetric => Ok(value),
            Self::Skew => (-Number::of(value)).narrow(),
            Self::Hermitian => Ok(value.conj()),
        }
    }

    fn check_diagonal<T: Element>(self, index: usize, value: T, warnings: &mut Warnings) {
        let row = index + 1;
        match self {
            Self::Skew if value != T::ZERO => warnings.note(Warning::SkewDiagonal { row }),
            Self::Hermitian if value.to_c64().im != 0.0 => {
                warnings.note(Warning::ComplexDiagonal { row });
            }
            _ => {}
        }
    }
}

/// Appends the mirror image of each entry off the diagonal.
///
/// With the images last, a lower triangle given by columns or by rows needs no sorting within rows.
pub(super) fn mirror_triplets<T: Element>(
    entries: &mut Triplets<T>,
    symmetry: Symmetry,
    job: &mut Job,
) -> Result<()> {
    if symmetry == Symmetry::General {
        return Ok(());
    }
    let given = entries.values.len();
    let above = entries.positions().filter(|(row, col)| row < col).count();
    let below = entries.positions().filter(|(row, col)| row > col).count();
    triplets::admit::<T>(&[0, 0], (given + above + below) as u64, job.limit)?;
    if above > 0 && below > 0 {
        refuse_pairs(entries, above)?;
    }
    entries.reserve(above + below)?;
    for entry in 0..given {
        let (row, col) = (entries.rows[entry], entries.cols[entry]);
        let value = entries.values[entry];
        if row == col {
            symmetry.check_diagonal(row as usize, value, &mut job.warnings);
        } else {
            entries.push(col, row, symmetry.mirror(value)?);
        }
    }
    Ok(())
}

/// Refuses a file with both (i, j) and (j, i): summing them would double a full matrix that was
/// merely labelled symmetric.
fn refuse_pairs<T: Element>(entries: &Triplets<T>, above: usize) -> Result<()> {
    let mut upper = Vec::new();
    grow(&mut upper, above, above)?;
    upper.extend(entries.positions().filter(|(row, col)| row < col));
    upper.sort_unstable();
    let mut lower = entries.positions().filter(|(row, col)| row > col);
    match lower.find(|&(row, col)| upper.binary_search(&(col, row)).is_ok()) {
        None => Ok(()),
        Some((row, col)) => Err(fault!(
            Malformed,
            "both ({i}, {j}) and ({j}, {i}) are given; keep one triangle, or change the banner to `general`",
            i = row + 1,
            j = col + 1,
        )),
    }
}

/// The row-major square whose lower triangle is given by columns; without its diagonal if skew.
pub(super) fn fill_square<T: Element>(
    triangle: &[T],
    order: usize,
    symmetry: Symmetry,
    job: &mut Job,
) -> Result<Vec<T>> {
    let mut square = zeroed_vec(order * order)?;
    let gap = usize::from(symmetry == Symmetry::Skew);
    let positions = (0..order).flat_map(|col| (col + gap..order).map(move |row| (row, col)));
    for ((row, col), &value) in positions.zip(triangle) {
        square[row * order + col] = value;
        if row == col {
            symmetry.check_diagonal(row, value, &mut job.warnings);
        } else {
            square[col * order + row] = symmetry.mirror(value)?;
        }
    }
    Ok(square)
}
