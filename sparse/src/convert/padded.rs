//! From CSR to the formats that pad: BSR, DIA and ELL. Each measures its size before it allocates.

use alloc::vec::Vec;

use tilewise_core::Element;

use crate::format::{block_grid, column_on_diagonal};
use crate::index::check_fits;
use crate::memory::{collect, push, reserve, with_capacity, zeroed};
use crate::{Bsr, CsrView, Dia, Ell, Format, Result, SparseError, SparseIndex};

/// A conversion may store this many slots for each entry and row...
const MAX_SLOTS_PER_ENTRY: u64 = 16;
/// ...or this many in all, whichever is more.
const SLOTS_ALWAYS_ALLOWED: u64 = 1 << 16;

fn check_padding<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    format: Format,
    slots: u64,
) -> Result<usize> {
    let nnz = matrix.values().len();
    let allowed = (MAX_SLOTS_PER_ENTRY * (nnz + matrix.shape().0) as u64).max(SLOTS_ALWAYS_ALLOWED);
    let slot_bytes = size_of::<T>()
        + if format == Format::Ell {
            size_of::<I>()
        } else {
            0
        };
    let bytes = slots.saturating_mul(slot_bytes as u64);
    match usize::try_from(slots) {
        Ok(count) if slots <= allowed => Ok(count),
        _ => Err(SparseError::BlowUp {
            format,
            nnz,
            slots,
            bytes,
        }),
    }
}

/// Replaces `found` by the sorted block columns that `block_row` touches.
pub(crate) fn block_columns<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    (height, width): (usize, usize),
    block_row: usize,
    found: &mut Vec<I>,
) -> Result<()> {
    let rows = block_row * height..(block_row + 1) * height;
    found.clear();
    reserve(found, matrix.span(rows.clone()).len())?;
    for (cols, _) in matrix.lanes(rows) {
        let mut block_end = 0;
        for col in cols {
            if col.index() >= block_end {
                found.push(I::truncate(col.index() / width));
                block_end = (col.index() / width + 1) * width;
            }
        }
    }
    // One ascending run for each row, which the stable sort merges.
    found.sort();
    found.dedup();
    Ok(())
}

pub(crate) fn to_bsr<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    block: (usize, usize),
) -> Result<Bsr<T, I>> {
    let (block_rows, _) = block_grid(matrix.shape(), block)?;
    let (height, width) = block;
    let mut offsets = with_capacity(block_rows + 1)?;
    let (mut indices, mut found) = (Vec::new(), Vec::new());
    offsets.push(I::truncate(0));
    for block_row in 0..block_rows {
        block_columns(matrix, block, block_row, &mut found)?;
        reserve(&mut indices, found.len())?;
        indices.extend_from_slice(&found);
        offsets.push(I::truncate(indices.len()));
    }

    let slots = (indices.len() as u64).saturating_mul((height * width) as u64);
    let mut values = zeroed(check_padding(matrix, Format::Bsr, slots)?)?;
    for (row, (cols, row_values)) in matrix.lanes(0..matrix.shape().0).enumerate() {
        let (mut position, row_in_block) = (offsets[row / height].index(), row % height);
        for (col, &value) in cols.iter().zip(row_values) {
            while (indices[position].index() + 1) * width <= col.index() {
                position += 1;
            }
            values[(position * height + row_in_block) * width + col.index()
                - indices[position].index() * width] = value;
        }
    }
    Ok(Bsr::trusted(
        matrix.shape(),
        block,
        offsets,
        indices,
        values,
    ))
}

/// The sorted offsets of the diagonals that hold an entry, or `None` as soon as there are more than `limit`.
pub(crate) fn diagonal_offsets<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    limit: usize,
) -> Result<Option<Vec<i64>>> {
    let mut seen = hashbrown::HashSet::new();
    let mut offsets = Vec::new();
    let mut above: &[I] = &[];
    for (row, (cols, _)) in matrix.lanes(0..matrix.shape().0).enumerate() {
        let follows_above = cols.len() == above.len()
            && cols
                .iter()
                .zip(above)
                .all(|(col, above)| col.index() == above.index() + 1);
        above = cols;
        if follows_above {
            continue;
        }
        seen.try_reserve(cols.len().min(limit))
            .map_err(|_| SparseError::OutOfMemory {
                bytes: 16 * seen.len() as u64,
            })?;
        for col in cols {
            let offset = (col.index() as i64).wrapping_sub(row as i64);
            if seen.insert(offset) {
                if offsets.len() == limit {
                    return Ok(None);
                }
                push(&mut offsets, offset)?;
            }
        }
    }
    offsets.sort_unstable();
    Ok(Some(offsets))
}

/// Writes the entries into `values`, which has a slot for each column of each of `offsets`.
pub(crate) fn lay_diagonals<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    offsets: &[i64],
    values: &mut [T],
) {
    let (rows, width) = matrix.shape();
    for (row, (cols, row_values)) in matrix.lanes(0..rows).enumerate() {
        let mut diagonal = 0;
        for (col, &value) in cols.iter().zip(row_values) {
            if column_on_diagonal(offsets[diagonal], row) != col.index() {
                diagonal = offsets.partition_point(|&offset| {
                    offset < (col.index() as i64).wrapping_sub(row as i64)
                });
            }
            values[diagonal * width + col.index()] = value;
            diagonal += 1;
        }
    }
}

pub(crate) fn to_dia<T: Element, I: SparseIndex>(matrix: CsrView<'_, T, I>) -> Result<Dia<T, I>> {
    let offsets = diagonal_offsets(matrix, usize::MAX)?.unwrap_or_default();
    let slots = (offsets.len() as u64).saturating_mul(matrix.shape().1 as u64);
    let mut values = zeroed(check_padding(matrix, Format::Dia, slots)?)?;
    lay_diagonals(matrix, &offsets, &mut values);
    Ok(Dia::trusted(matrix.shape(), offsets, values))
}

pub(crate) fn to_ell<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    height: usize,
) -> Result<Ell<T, I>> {
    if height == 0 {
        return Err(SparseError::SliceHeight);
    }
    let lengths = collect(
        matrix
            .offsets()
            .windows(2)
            .map(|ends| I::truncate(ends[1].index() - ends[0].index())),
    )?;
    let mut offsets = with_capacity(lengths.len().div_ceil(height) + 1)?;
    let mut slots = 0u64;
    offsets.push(I::truncate(0));
    for slice in lengths.chunks(height) {
        let width = slice.iter().max().map_or(0, |length| length.index());
        slots = slots.saturating_add((width as u64).saturating_mul(height as u64));
        offsets.push(I::truncate(slots as usize));
    }
    let count = check_padding(matrix, Format::Ell, slots)?;
    check_fits::<I>("slot count", slots)?;

    let (mut indices, mut values) = (zeroed(count)?, zeroed(count)?);
    for (row, (cols, row_values)) in matrix.lanes(0..lengths.len()).enumerate() {
        let first = offsets[row / height].index() + row % height;
        for (step, (&col, &value)) in cols.iter().zip(row_values).enumerate() {
            (
                indices[first + step * height],
                values[first + step * height],
            ) = (col, value);
        }
    }
    Ok(Ell::trusted(
        matrix.shape(),
        height,
        offsets,
        lengths,
        indices,
        values,
    ))
}
