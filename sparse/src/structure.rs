//! The measured properties of a pattern, from which plans choose their kernels.

use alloc::vec::Vec;
use core::fmt;

use bytemuck::cast_slice;
use tilewise_core::Element;

use crate::convert::{block_columns, diagonal_offsets};
use crate::hypersparse::Renumbering;
use crate::{Format, PatternView, Result, SparseIndex, SparseTensor};

/// Diagonals are counted up to this many; no diagonal kernel pays beyond it.
pub(crate) const MAX_DIAGONALS: usize = 512;
/// The sides of the square blocks that are tried.
const BLOCK_SIDES: [usize; 6] = [2, 3, 4, 5, 6, 8];
/// Block fill is estimated from at most this many block rows.
const SAMPLED_BLOCK_ROWS: usize = 64;

/// Statistics of a sparse pattern. They depend on neither the machine nor the values.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Structure {
    /// The number of rows and of columns.
    pub shape: (usize, usize),
    /// The number of entries, with duplicates counted once.
    pub nnz: usize,
    /// The number of rows with no entry.
    pub empty_rows: usize,
    /// The fewest entries in a row.
    pub shortest_row: usize,
    /// The most entries in a row.
    pub longest_row: usize,
    /// The standard deviation of the rows' lengths.
    pub row_deviation: f64,
    /// How far the farthest entries lie below and above the main diagonal.
    pub bandwidth: (usize, usize),
    /// The number of diagonals that hold an entry, or `None` if there are more than 512.
    pub diagonals: Option<usize>,
    /// The block size with which BSR takes the fewest bytes: (1, 1) if no larger one helps.
    pub block: (usize, usize),
    /// The share of those blocks' slots that hold an entry, estimated from a sample of rows.
    pub block_fill: f64,
}

impl Structure {
    /// Measures a matrix, in time that grows with its entries and not with its shape.
    ///
    /// # Errors
    /// If the matrix is not CSR and cannot be converted to it.
    pub fn of<T: Element, I: SparseIndex>(matrix: &dyn SparseTensor<T, I>) -> Result<Self> {
        let matrix = matrix.as_sparse();
        let rows = Renumbering::of(&[matrix], u64::MAX)?;
        let squeezed = rows.squeeze_view(matrix, u64::MAX)?;
        Self::of_rows(squeezed.pattern().view(), &rows, size_of::<T>())
    }

    /// Measures a pattern that has only the rows that `rows` keeps, for values of `value_bytes`
    /// each.
    pub(crate) fn of_rows<I: SparseIndex>(
        pattern: PatternView<'_, I>,
        rows: &Renumbering<I>,
        value_bytes: usize,
    ) -> Result<Self> {
        let (shape, left_out) = ((rows.len(), pattern.shape().1), rows.len() - rows.count());
        // The offsets of a hypersparse matrix's block rows would outweigh anything that blocks save.
        let (block, block_fill) = if rows.keeps_all() {
            best_block(pattern, value_bytes)?
        } else {
            ((1, 1), 1.0)
        };
        let mut structure = Self {
            shape,
            nnz: pattern.nnz(),
            empty_rows: left_out,
            shortest_row: if left_out > 0 { 0 } else { pattern.nnz() },
            longest_row: 0,
            row_deviation: 0.0,
            bandwidth: (0, 0),
            diagonals: diagonal_offsets(pattern, rows, MAX_DIAGONALS)?.map(|offsets| offsets.len()),
            block,
            block_fill,
        };
        let mean = structure.mean_row();
        let mut squares = left_out as f64 * mean * mean;
        for place in 0..rows.count() {
            let (row, cols) = (rows.row(place), pattern.lane(place));
            structure.shortest_row = structure.shortest_row.min(cols.len());
            structure.longest_row = structure.longest_row.max(cols.len());
            squares += (cols.len() as f64 - mean) * (cols.len() as f64 - mean);
            let (Some(first), Some(last)) = (cols.first(), cols.last()) else {
                structure.empty_rows += 1;
                continue;
            };
            let (below, above) = structure.bandwidth;
            structure.bandwidth = (
                below.max(row.saturating_sub(first.index())),
                above.max(last.index().saturating_sub(row)),
            );
        }
        structure.row_deviation = libm::sqrt(squares / shape.0.max(1) as f64);
        Ok(structure)
    }

    /// The share of positions that hold an entry.
    pub fn density(&self) -> f64 {
        self.mean_row() / self.shape.1.max(1) as f64
    }

    /// The mean number of entries in a row.
    pub fn mean_row(&self) -> f64 {
        self.nnz as f64 / self.shape.0.max(1) as f64
    }

    /// The share of DIA's slots that would hold an entry: 0 if there are too many diagonals to count.
    pub fn diagonal_fill(&self) -> f64 {
        self.diagonals.map_or(0.0, |count| {
            self.nnz as f64 / (count as f64 * self.shape.1 as f64).max(1.0)
        })
    }

    /// The format that suits the pattern best.
    pub fn suggested_format(&self) -> Format {
        if self.diagonal_fill() >= 0.7 {
            Format::Dia
        } else if self.block != (1, 1) {
            Format::Bsr
        } else if self.nnz < self.shape.0 / 2 {
            Format::Coo
        } else if self.nnz > 0 && self.longest_row as f64 <= 1.25 * self.mean_row() {
            Format::Ell
        } else {
            Format::Csr
        }
    }
}

impl fmt::Display for Structure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((rows, cols), (below, above)) = (self.shape, self.bandwidth);
        write!(
            f,
            "{rows}×{cols}, {} entries ({:.3}%), ",
            self.nnz,
            100.0 * self.density()
        )?;
        write!(
            f,
            "rows of {:.1} ± {:.1} (longest {}), ",
            self.mean_row(),
            self.row_deviation,
            self.longest_row
        )?;
        write!(f, "bandwidth {below} below and {above} above")
    }
}

/// Up to `samples` numbers spread over `0..count`, one from each equal stretch. They are jittered so that they do not
/// fall in step with a periodic pattern.
pub(crate) fn sample(count: usize, samples: usize) -> impl Iterator<Item = usize> + Clone {
    let stride = count.div_ceil(samples).max(1);
    (0..count)
        .step_by(stride)
        .map(move |start| (start + jitter(start, stride)).min(count - 1))
}

/// The `nth` of `count` indices that are spread evenly over `indices`, or zero if there are none.
pub(crate) fn spread_evenly<I: SparseIndex>(indices: &[I], nth: usize, count: usize) -> usize {
    let stride = indices.len() / count;
    let place = nth * stride + jitter(nth, stride.max(1));
    indices.get(place).map_or(0, |index| index.index())
}

/// A number below `stride` that looks random.
fn jitter(seed: usize, stride: usize) -> usize {
    ((seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % stride
}

/// The block size with which BSR takes the fewest bytes for values of `value_bytes`, and its estimated fill.
pub(crate) fn best_block<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    value_bytes: usize,
) -> Result<((usize, usize), f64)> {
    let (rows, cols) = pattern.shape();
    let bytes_per_entry = |area: usize, fill: f64| {
        (area * value_bytes + size_of::<I>()) as f64 / (area as f64 * fill)
    };
    let (mut best, mut best_fill) = (1, 1.0);
    let mut found = Vec::new();
    for side in BLOCK_SIDES
        .into_iter()
        .filter(|&side| rows.is_multiple_of(side) && cols.is_multiple_of(side))
    {
        let (mut entries, mut blocks) = (0, 0);
        for block_row in sample(rows / side, (rows / side / 32).clamp(4, SAMPLED_BLOCK_ROWS)) {
            block_columns(pattern, (side, side), block_row, &mut found)?;
            entries += pattern.span(block_row * side..(block_row + 1) * side).len();
            blocks += found.len();
        }
        let fill = entries as f64 / (blocks.max(1) * side * side) as f64;
        if bytes_per_entry(side * side, fill) < bytes_per_entry(best * best, best_fill) {
            (best, best_fill) = (side, fill);
        }
    }
    Ok(((best, best), best_fill))
}

/// What can be told of a pattern from a sample, for products too short to repay a [`Structure`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    pub shape: (usize, usize),
    pub nnz: usize,
    /// The share of the entries whose row has the columns of the one above.
    pub repeated_rows: f64,
}

impl Outline {
    pub(crate) fn of<I: SparseIndex>(pattern: PatternView<'_, I>) -> Self {
        let (samples, repeated) = sample_rows(pattern).fold((0, 0), |(samples, repeated), row| {
            (
                samples + 1,
                repeated + u32::from(is_shifted(pattern, row, 0)),
            )
        });
        Self {
            shape: pattern.shape(),
            nnz: pattern.nnz(),
            repeated_rows: f64::from(repeated) / f64::from(samples.max(1)),
        }
    }

    pub(crate) fn density(&self) -> f64 {
        self.nnz as f64 / (self.shape.0 as f64 * self.shape.1 as f64).max(1.0)
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape;
        write!(
            f,
            "{rows}×{cols}, {} entries ({:.3}%)",
            self.nnz,
            100.0 * self.density()
        )?;
        if self.repeated_rows > 0.0 {
            write!(
                f,
                ", {:.0}% in rows that repeat the one above",
                100.0 * self.repeated_rows
            )?;
        }
        Ok(())
    }
}

/// The rows of a sample of the entries: at most 64, and few enough to cost little beside any product.
pub(crate) fn sample_rows<I: SparseIndex>(
    pattern: PatternView<'_, I>,
) -> impl Iterator<Item = usize> {
    sample(pattern.nnz(), (pattern.nnz() / 256).clamp(8, 64))
        .map(move |position| pattern.row_of(position))
}

/// Whether `row` has the columns of the one above, each moved right by `shift`.
#[inline(always)]
pub(crate) fn is_shifted<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    row: usize,
    shift: usize,
) -> bool {
    if row == 0 {
        return false;
    }
    let (above, cols) = (pattern.lane(row - 1), pattern.lane(row));
    if shift == 0 {
        // Comparing bytes is vectorised, and comparing the ends first spares most rows the call.
        return above.last() == cols.last()
            && cast_slice::<I, u8>(above) == cast_slice::<I, u8>(cols);
    }
    above.len() == cols.len()
        && above
            .iter()
            .zip(cols)
            .all(|(above, col)| above.index() + shift == col.index())
}

/// [`is_shifted`] for every row.
pub(crate) fn repeated_rows<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    shift: usize,
) -> Result<Vec<bool>> {
    crate::memory::collect((0..pattern.shape().0).map(|row| is_shifted(pattern, row, shift)))
}
