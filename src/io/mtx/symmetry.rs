//! The triangle that a symmetric, skew-symmetric or Hermitian file leaves out.

use bytemuck::bytes_of;

use super::header::Symmetry;
use crate::io::entries::{self, Entries, Layout, grow};
use crate::io::error::Result;
use crate::io::number::Number;
use crate::io::stored::Stored;
use crate::io::warning::Warning;
use crate::memory::Limit;

impl Symmetry {
    /// The first symmetry that a square matrix has.
    pub(super) fn of(matrix: &Stored) -> Result<Self> {
        let mut possible = vec![Self::Symmetric, Self::Skew, Self::Hermitian];
        for (row, col, value) in matrix.entries() {
            let other = matrix.get(col, row);
            // A NaN equals nothing, but has the same bits as its copy.
            let is_copy = |image| bytes_of(&image) == bytes_of(&other.nearest());
            let is_other = |image: Number| {
                image == other || other.nearest().is_nan() && is_copy(image.nearest())
            };
            possible.retain(|symmetry| is_other(symmetry.mirror(value)));
            let (i, j) = (row + 1, col + 1);
            ensure!(
                !possible.is_empty(),
                "the matrix is not symmetric: ({i}, {j}) is {value}, and ({j}, {i}) is {other}"
            );
        }
        Ok(possible[0])
    }

    /// Whether an `array`, or any file that tilewise writes, lists this position.
    pub(super) fn lists(self, row: usize, col: usize) -> bool {
        self == Self::General || row >= col + usize::from(self == Self::Skew)
    }

    /// The entry at (j, i), given the one at (i, j).
    fn mirror(self, value: Number) -> Number {
        match (self, value) {
            (Self::Skew, Number::Integer(integer)) => Number::Integer(-integer),
            (Self::Skew, Number::Real(real)) => Number::Real(-real),
            (Self::Skew, Number::Complex(complex)) => Number::Complex(-complex),
            (Self::Hermitian, Number::Complex(complex)) => Number::Complex(complex.conj()),
            _ => value,
        }
    }

    fn check_diagonal(self, index: usize, value: Number, entries: &mut Entries) {
        entries.warnings.note(match self {
            Self::Skew if value.whole() != Some(0) => Warning::SkewDiagonal(index + 1),
            Self::Hermitian if value.nearest().im != 0.0 => Warning::ComplexDiagonal(index + 1),
            _ => return,
        });
    }

    /// Appends the mirror image of each entry off the diagonal.
    ///
    /// With the images last, a lower triangle given by columns or by rows needs no sorting within rows.
    pub(super) fn mirror_entries(self, mut entries: Entries, limit: Limit) -> Result<Entries> {
        let given = entries.len();
        let above = entries.positions().filter(|(row, col)| row < col).count();
        let below = entries.positions().filter(|(row, col)| row > col).count();
        let total = given + above + below;
        entries::admit(&[0, 0], total as u64, entries.dtype, limit)?;
        if above > 0 && below > 0 {
            refuse_pairs(&entries, above)?;
        }
        entries.grow(above + below, total)?;
        for entry in 0..given {
            let (row, col) = (entries.rows[entry], entries.cols[entry]);
            let value = entries.values.get(entry);
            if row == col {
                self.check_diagonal(row as usize, value, &mut entries);
            } else {
                entries.push_position(col, row);
                entries.push(self.mirror(value))?;
            }
        }
        Ok(entries)
    }

    /// The square whose lower triangle is given by columns; without its diagonal if skew.
    pub(super) fn fill_square(self, lower: &Entries, order: usize) -> Result<Entries> {
        let gap = usize::from(self == Self::Skew);
        // Column `col` starts after those before it, which have `order - gap` entries, one less, and so on.
        let start = |col: usize| col * (2 * (order - gap) + 1 - col) / 2;
        let given = |row: usize, col| lower.values.get(start(col) + row - col - gap);
        let mut square = lower.derive(Layout::RowMajor, order * order)?;
        for (row, col) in (0..order).flat_map(|row| (0..order).map(move |col| (row, col))) {
            let value = match self.lists(row, col) {
                true => given(row, col),
                false if row == col => Number::Integer(0),
                false => self.mirror(given(col, row)),
            };
            if row == col {
                self.check_diagonal(row, value, &mut square);
            }
            square.push(value)?;
        }
        Ok(square)
    }
}

/// Refuses a file with both (i, j) and (j, i): summing them would double a full matrix that was
/// merely labelled symmetric.
fn refuse_pairs(entries: &Entries, above: usize) -> Result<()> {
    let mut upper = Vec::new();
    grow(&mut upper, above, above)?;
    upper.extend(entries.positions().filter(|(row, col)| row < col));
    upper.sort_unstable();
    let mut lower = entries.positions().filter(|(row, col)| row > col);
    let pair = lower.find(|&(row, col)| upper.binary_search(&(col, row)).is_ok());
    match pair.map(|(row, col)| (row + 1, col + 1)) {
        None => Ok(()),
        Some((i, j)) => bail!(
            "both ({i}, {j}) and ({j}, {i}) are given; keep one triangle, or change the banner to `general`"
        ),
    }
}
