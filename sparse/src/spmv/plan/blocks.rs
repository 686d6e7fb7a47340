//! Laying a matrix out in 3×3 blocks, the shape that three unknowns to a point give it.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor};

use crate::assemble::accumulate;
use crate::memory::{check_limit, zeroed, zeroed_on};
use crate::split::{Bands, share, with_entries, with_parts};
use crate::structure::{is_shifted, sample};
use crate::{Bsr, BsrView, CsrView, PatternView, Result, SparseIndex, SparseOptions};

pub(super) const SIDE: usize = 3;
/// With nine tenths of their slots filled, blocks still take fewer bytes than any other layout.
const LEAST_FILL: f64 = 0.9;
const SAMPLED_BLOCK_ROWS: usize = 16;

/// The matrix in BSR, if its entries fill the blocks. A sample is tried before the whole.
pub(super) fn if_full<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    options: &SparseOptions<'_>,
) -> Result<Option<Bsr<T, I>>> {
    let (pattern, executor) = (*a.pattern(), options.executor);
    let Some(offsets) = count(pattern, executor)? else {
        return Ok(None);
    };
    let blocks = offsets[offsets.len() - 1].index();
    check_limit::<[[T; SIDE]; SIDE]>(blocks as u64, options.memory_limit)?;
    let mut indices: Vec<I> = zeroed_on(blocks, executor)?;
    let mut values: Vec<T> = zeroed_on(blocks * SIDE * SIDE, executor)?;

    let work_before = |block_row| pattern.work_before(block_row * SIDE);
    let bands = Bands::new(offsets.len() - 1, executor, &work_before);
    let squares = values.as_chunks_mut::<SIDE>().0.as_chunks_mut::<SIDE>().0;
    let mut parts = with_entries(bands.clone(), &offsets, &mut indices)
        .zip(with_entries(bands, &offsets, squares));
    share(executor, &mut parts, &|(
        (block_rows, indices),
        (_, squares),
    )| {
        let mut place = 0;
        for block_row in block_rows {
            let (rows, count) = (
                block_row * SIDE..(block_row + 1) * SIDE,
                offsets[block_row + 1].index() - offsets[block_row].index(),
            );
            if a.span(rows).len() == count * SIDE * SIDE {
                copy_full(
                    a,
                    block_row,
                    (&mut indices[place..], &mut squares[place..][..count]),
                );
                place += count;
                continue;
            }
            let mut merge = Merge::new(pattern, block_row);
            while let Some(block_col) = merge.next_block(|row, col, position| {
                squares[place][row][col] = a.values()[position];
            }) {
                indices[place] = I::truncate(block_col);
                place += 1;
            }
        }
    });
    drop(parts);
    let block = (SIDE, SIDE);
    Ok(Some(Bsr::trusted(
        a.shape(),
        block,
        offsets,
        indices,
        values,
    )))
}

/// Copies a row of blocks that have no empty slot.
fn copy_full<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    block_row: usize,
    (indices, squares): (&mut [I], &mut [[[T; SIDE]; SIDE]]),
) {
    let cols = a.lane(block_row * SIDE).0.as_chunks::<SIDE>().0;
    let [top, middle, bottom] = [0, 1, 2].map(|row| a.lane(block_row * SIDE + row).1.as_chunks().0);
    for (nth, (square, index)) in squares.iter_mut().zip(indices).enumerate() {
        *square = [top[nth], middle[nth], bottom[nth]];
        *index = I::truncate(cols[nth][0].index() / SIDE);
    }
}

/// The number of blocks in a row of them.
fn blocks_in<I: SparseIndex>(pattern: PatternView<'_, I>, block_row: usize) -> usize {
    let top = block_row * SIDE;
    let (triples, rest) = pattern.lane(top).as_chunks::<SIDE>();
    let is_block = |[left, _, right]: &[I; SIDE]| {
        left.index().is_multiple_of(SIDE) && right.index() == left.index() + 2
    };
    let are_alike = (top + 1..top + SIDE).all(|row| is_shifted(pattern, row, 0));
    if are_alike && rest.is_empty() && triples.iter().all(is_block) {
        return triples.len();
    }
    let mut merge = Merge::new(pattern, block_row);
    core::iter::from_fn(|| merge.next_block(|_, _, _| {})).count()
}

/// The offsets of the block rows, if the entries fill the blocks.
fn count<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    executor: &dyn Executor,
) -> Result<Option<Vec<I>>> {
    let ((rows, cols), height) = (pattern.shape(), pattern.shape().0 / SIDE);
    if !rows.is_multiple_of(SIDE) || !cols.is_multiple_of(SIDE) || pattern.nnz() == 0 {
        return Ok(None);
    }
    let fill = |entries: usize, blocks: usize| entries as f64 / (blocks * SIDE * SIDE) as f64;
    let (mut entries, mut blocks) = (0, 0);
    for block_row in sample(height, SAMPLED_BLOCK_ROWS) {
        entries += pattern.span(block_row * SIDE..(block_row + 1) * SIDE).len();
        blocks += blocks_in(pattern, block_row);
        // Most matrices have no blocks at all, which their first long rows show.
        if entries >= 256 && fill(entries, blocks) < LEAST_FILL / 2.0 {
            break;
        }
    }
    if blocks == 0 || fill(entries, blocks) < LEAST_FILL {
        return Ok(None);
    }

    let mut offsets: Vec<I> = zeroed(height + 1)?;
    let work_before = |block_row| pattern.work_before(block_row * SIDE);
    let bands = Bands::new(height, executor, &work_before);
    share(
        executor,
        &mut with_parts(bands, &mut offsets[1..]),
        &|(block_rows, lengths)| {
            for (block_row, length) in block_rows.zip(lengths) {
                *length = I::truncate(blocks_in(pattern, block_row));
            }
        },
    );
    let blocks = accumulate(&mut offsets) as usize;
    Ok((fill(pattern.nnz(), blocks) >= LEAST_FILL).then_some(offsets))
}

/// A walk along the rows of a block row, a block at a time.
struct Merge<'a, I> {
    indices: &'a [I],
    /// The positions that are left of each row.
    rests: [Range<usize>; SIDE],
}

impl<'a, I: SparseIndex> Merge<'a, I> {
    #[inline(always)]
    fn new(pattern: PatternView<'a, I>, block_row: usize) -> Self {
        let span = |row| pattern.span(block_row * SIDE + row..block_row * SIDE + row + 1);
        Self {
            indices: pattern.into_storage().1,
            rests: core::array::from_fn(span),
        }
    }

    /// Returns the next block's column, after giving `visit` the row and the column within it, and
    /// the position in CSR, of each of its entries.
    #[inline(always)]
    fn next_block(&mut self, mut visit: impl FnMut(usize, usize, usize)) -> Option<usize> {
        let heads = self.rests.iter().filter(|rest| rest.start < rest.end);
        let block_col = heads.map(|rest| self.indices[rest.start]).min()?.index() / SIDE;
        let left = block_col * SIDE;
        for (row, rest) in self.rests.iter_mut().enumerate() {
            let last = rest.start + SIDE - 1;
            // No column is left of the block and they rise, so these can only be the block's three.
            if last < rest.end && self.indices[last].index() < left + SIDE {
                (0..SIDE).for_each(|col| visit(row, col, rest.start + col));
                rest.start += SIDE;
                continue;
            }
            while rest.start < rest.end && self.indices[rest.start].index() < left + SIDE {
                visit(row, self.indices[rest.start].index() - left, rest.start);
                rest.start += 1;
            }
        }
        Some(block_col)
    }
}

/// The value at a position that lies in one of the blocks.
pub(super) fn value_at<T: Element, I: SparseIndex>(
    a: BsrView<'_, T, I>,
    row: usize,
    col: usize,
) -> T {
    let (height, width) = a.block();
    let (cols, values) = a.lane(row / height);
    let block = cols.partition_point(|block_col| block_col.index() < col / width);
    values[(block * height + row % height) * width + col % width]
}
