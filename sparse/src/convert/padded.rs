//! Between CSR and the formats that pad: BSR, DIA and ELL. Each measures its size before it allocates.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Element;

use crate::assemble::check_offsets;
use crate::format::{block_grid, column_on_diagonal};
use crate::hypersparse::Renumbering;
use crate::index::check_fits;
use crate::memory::{check_bytes, check_limit, collect, push, reserve, with_capacity, zeroed};
use crate::sorter::sort;
use crate::{
    Bsr, Csr, CsrView, Dia, Ell, Format, PatternView, Result, SparseError, SparseIndex,
    SparseTensor, SparseView,
};

/// A conversion may store this many slots for each entry and row...
const MAX_SLOTS_PER_ENTRY: u64 = 16;
/// ...or this many in all, whichever is more.
const SLOTS_ALWAYS_ALLOWED: u64 = 1 << 16;

/// The number of `slots`, unless they are out of proportion to the pattern or over `limit` bytes.
fn check_padding<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    format: Format,
    (slots, slot_bytes): (u64, usize),
    limit: u64,
) -> Result<usize> {
    let nnz = pattern.nnz();
    let allowed =
        (MAX_SLOTS_PER_ENTRY * (nnz + pattern.shape().0) as u64).max(SLOTS_ALWAYS_ALLOWED);
    match usize::try_from(slots) {
        Ok(count) if slots <= allowed => check_bytes(slots, slot_bytes, limit).map(|()| count),
        _ => Err(SparseError::BlowUp {
            format,
            nnz,
            slots,
            bytes: slots.saturating_mul(slot_bytes as u64),
        }),
    }
}

/// Converts some rows of a BSR, DIA or ELL matrix to CSR. Their number of stored entries must fit `I`.
pub(super) fn from_padded<T: Element, I: SparseIndex>(
    matrix: SparseView<'_, T, I>,
    rows: Range<usize>,
) -> Result<Csr<T, I>> {
    let length = |row: usize| match matrix {
        SparseView::Bsr(bsr) => bsr.span(row / bsr.block().0).len() * bsr.block().1,
        SparseView::Dia(dia) => dia.span(row).len(),
        SparseView::Ell(ell) => ell.lengths()[row].index(),
        _ => unreachable!("the other formats have no padding"),
    };
    let shape = (rows.len(), matrix.shape().1);
    let nnz = match shape == matrix.shape() {
        true => matrix.nnz(),
        false => rows.clone().map(length).sum(),
    };
    let mut offsets: Vec<I> = zeroed(shape.0.saturating_add(1))?;
    let (mut indices, mut values, mut len) = (zeroed(nnz)?, zeroed(nnz)?, 0);
    for (row, end) in rows.zip(&mut offsets[1..]) {
        let mut append = |col: usize, value: T| {
            (indices[len], values[len]) = (I::truncate(col), value);
            len += 1;
        };
        match matrix {
            SparseView::Bsr(bsr) => {
                let (height, width) = bsr.block();
                let ((cols, blocks), mut start) = (bsr.lane(row / height), row % height * width);
                for col in cols {
                    for within in 0..width {
                        append(col.index() * width + within, blocks[start + within]);
                    }
                    start += height * width;
                }
            }
            SparseView::Dia(dia) => {
                for diagonal in dia.span(row) {
                    let col = column_on_diagonal(dia.offsets()[diagonal], row);
                    append(col, dia.values()[diagonal * shape.1 + col]);
                }
            }
            SparseView::Ell(ell) => {
                let first = ell.slot(row, 0);
                for step in 0..ell.lengths()[row].index() {
                    let slot = first + step * ell.height();
                    append(ell.indices()[slot].index(), ell.values()[slot]);
                }
            }
            _ => unreachable!("the other formats have no padding"),
        }
        *end = I::truncate(len);
    }
    Ok(Csr::trusted(shape, offsets, indices, values))
}

/// Replaces `found` by the sorted block columns that `block_row` touches.
pub(crate) fn block_columns<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    (height, width): (usize, usize),
    block_row: usize,
    found: &mut Vec<I>,
) -> Result<()> {
    let rows = block_row * height..(block_row + 1) * height;
    found.clear();
    reserve(found, pattern.span(rows.clone()).len())?;
    let mut above = 0..0;
    for row in rows {
        let (start, mut block_end) = (found.len(), 0);
        for col in pattern.lane(row) {
            if col.index() >= block_end {
                found.push(I::truncate(col.index() / width));
                block_end = (col.index() / width + 1) * width;
            }
        }
        // In a matrix that suits blocks most rows repeat the one above, and leave nothing to sort.
        if found[above.clone()] == found[start..] {
            found.truncate(start);
        } else {
            above = start..found.len();
        }
    }
    sort(found);
    found.dedup();
    Ok(())
}

/// The offsets and block columns of BSR.
fn block_pattern<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    block: (usize, usize),
    limit: u64,
) -> Result<[Vec<I>; 2]> {
    let (block_rows, _) = block_grid(pattern.shape(), block)?;
    check_offsets::<I>(block_rows, limit)?;
    let mut offsets = with_capacity(block_rows + 1)?;
    let (mut indices, mut found) = (Vec::new(), Vec::new());
    offsets.push(I::truncate(0));
    for block_row in 0..block_rows {
        block_columns(pattern, block, block_row, &mut found)?;
        check_limit::<I>((indices.len() + found.len()) as u64, limit)?;
        reserve(&mut indices, found.len())?;
        indices.extend_from_slice(&found);
        offsets.push(I::truncate(indices.len()));
    }
    Ok([offsets, indices])
}

pub(crate) fn to_bsr<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    block: (usize, usize),
    limit: u64,
) -> Result<Bsr<T, I>> {
    let (pattern, (height, width)) = (*matrix.pattern(), block);
    let [offsets, indices] = block_pattern(pattern, block, limit)?;
    let slots = (indices.len() as u64).saturating_mul((height * width) as u64);
    let mut values = zeroed(check_padding(
        pattern,
        Format::Bsr,
        (slots, size_of::<T>()),
        limit,
    )?)?;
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

/// The sorted offsets of the diagonals that hold an entry, or `None` as soon as there are more than
/// `most`. `pattern` has only the rows that `rows` keeps.
pub(crate) fn diagonal_offsets<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    rows: &Renumbering<I>,
    most: usize,
) -> Result<Option<Vec<i64>>> {
    let mut seen = hashbrown::HashSet::new();
    let mut offsets = Vec::new();
    let mut above: &[I] = &[];
    for place in 0..pattern.shape().0 {
        let (row, cols) = (rows.row(place), pattern.lane(place));
        let follows_above = rows.keeps_all()
            && cols.len() == above.len()
            && cols
                .iter()
                .zip(above)
                .all(|(col, above)| col.index() == above.index() + 1);
        above = cols;
        if follows_above {
            continue;
        }
        seen.try_reserve(cols.len().min(most))
            .map_err(|_| SparseError::OutOfMemory {
                bytes: 16 * seen.len() as u64,
            })?;
        for col in cols {
            let offset = (col.index() as i64).wrapping_sub(row as i64);
            if seen.insert(offset) {
                if offsets.len() == most {
                    return Ok(None);
                }
                push(&mut offsets, offset)?;
            }
        }
    }
    sort(&mut offsets);
    Ok(Some(offsets))
}

/// Writes the entries into `values`, which has a slot for each column of each of `offsets`.
fn lay_diagonals<T: Element, I: SparseIndex>(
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

pub(crate) fn to_dia<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    limit: u64,
) -> Result<Dia<T, I>> {
    let (pattern, (rows, cols)) = (*matrix.pattern(), matrix.shape());
    let offsets =
        diagonal_offsets(pattern, &Renumbering::all(rows), usize::MAX)?.unwrap_or_default();
    let slots = (offsets.len() as u64).saturating_mul(cols as u64);
    let mut values = zeroed(check_padding(
        pattern,
        Format::Dia,
        (slots, size_of::<T>()),
        limit,
    )?)?;
    lay_diagonals(matrix, &offsets, &mut values);
    Ok(Dia::trusted(matrix.shape(), offsets, values))
}

/// The slice offsets and row lengths of ELL, and the number of slots. The offsets are valid only if
/// that number fits `I`.
fn slice_pattern<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    height: usize,
) -> Result<([Vec<I>; 2], u64)> {
    if height == 0 {
        return Err(SparseError::SliceHeight);
    }
    let lengths = collect(
        pattern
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
    Ok(([offsets, lengths], slots))
}

pub(crate) fn to_ell<T: Element, I: SparseIndex>(
    matrix: CsrView<'_, T, I>,
    height: usize,
    limit: u64,
) -> Result<Ell<T, I>> {
    check_offsets::<I>(matrix.shape().0, limit)?;
    let ([offsets, lengths], slots) = slice_pattern(*matrix.pattern(), height)?;
    let slot_bytes = size_of::<T>() + size_of::<I>();
    let count = check_padding(*matrix.pattern(), Format::Ell, (slots, slot_bytes), limit)?;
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
