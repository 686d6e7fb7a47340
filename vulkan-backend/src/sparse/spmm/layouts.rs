//! Padded layouts, worked out on the host from a pattern alone. Each gives every entry a slot, and
//! the device scatters the values there, at first and whenever they change.

use std::cmp::Reverse;

use tilewise_core::zeroed_vec;
use tilewise_sparse::{Csr, SparseTensor};

use super::SpmmKernel;
use crate::Result;
use crate::sparse::NONE;
use crate::sparse::planning::Refuse;

/// The rows in a slice, as in `sliced.comp`.
const HEIGHT: usize = 32;
/// Rows are sorted by length within windows of this many, if that saves enough padding.
const WINDOW: usize = 1024;
/// The place of a row that is not in the slices.
const NO_PLACE: u16 = u16::MAX;
const MAX_DIAGONALS: usize = 512;

/// The arrays of `sliced.comp`, or for the dense kernel just the slots.
#[derive(Default)]
pub(super) struct Padded {
    /// For each entry.
    pub(super) slots: Vec<u32>,
    pub(super) slot_count: usize,
    pub(super) shape: PaddedShape,
    pub(super) slices: Vec<[u32; 4]>,
    pub(super) indices: Vec<u32>,
    pub(super) places: Vec<u16>,
    /// The rows that are too long, and stay in CSR.
    pub(super) left_out: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct PaddedShape {
    /// Rows of blocks, one to an invocation.
    pub(super) tasks: usize,
    pub(super) side: usize,
    pub(super) diagonals: usize,
    pub(super) window: usize,
    /// The mean number of blocks in a padded row.
    pub(super) width: usize,
}

/// The row and column of each entry.
fn positions(csr: &Csr<i8>) -> impl Iterator<Item = (usize, usize)> {
    let spans = csr.offsets().windows(2).enumerate();
    spans.flat_map(|(row, span)| {
        csr.indices()[span[0] as usize..span[1] as usize]
            .iter()
            .map(move |&column| (row, column as usize))
    })
}

pub(super) fn dense(csr: &Csr<i8>) -> Result<Padded> {
    let pitch = csr.shape().1.next_multiple_of(4);
    let slot_count =
        SpmmKernel::Dense.check_storage(csr.shape().0.saturating_mul(pitch), csr.nnz())?;
    let slots = positions(csr)
        .map(|(row, column)| (row * pitch + column) as u32)
        .collect();
    Ok(Padded {
        slots,
        slot_count,
        ..Padded::default()
    })
}

pub(super) fn diagonals(csr: &Csr<i8>) -> Result<Padded> {
    let (rows, columns) = csr.shape();
    // For each diagonal from the lowest, whether it has an entry, and then its number among those.
    let mut numbers = zeroed_vec::<u16>(rows + columns)?;
    positions(csr).for_each(|(row, column)| numbers[rows + column - row] = 1);
    let mut offsets = Vec::new();
    for (diagonal, number) in numbers
        .iter_mut()
        .enumerate()
        .filter(|(_, number)| **number != 0)
    {
        *number = offsets.len() as u16;
        offsets.push(diagonal.wrapping_sub(rows) as u32);
        SpmmKernel::Diagonal.require(
            offsets.len() <= MAX_DIAGONALS,
            "the matrix has more than 512 diagonals",
        )?;
    }
    SpmmKernel::Diagonal.require(!offsets.is_empty(), "the matrix has no diagonals")?;

    let width = offsets.len();
    let slot = |(row, column)| {
        (row / HEIGHT * width + usize::from(numbers[rows + column - row])) * HEIGHT + row % HEIGHT
    };
    Ok(Padded {
        slot_count: SpmmKernel::Diagonal
            .check_storage(rows.next_multiple_of(HEIGHT) * width, csr.nnz())?,
        slots: positions(csr)
            .map(|position| slot(position) as u32)
            .collect(),
        shape: PaddedShape {
            tasks: rows,
            side: 1,
            diagonals: width,
            window: 0,
            width,
        },
        indices: offsets,
        ..Padded::default()
    })
}

/// The sorted columns of the blocks in each row of blocks.
struct Blocks {
    offsets: Vec<usize>,
    columns: Vec<u32>,
}

impl Blocks {
    fn new(csr: &Csr<i8>, side: usize) -> Self {
        let (mut offsets, mut columns, mut found) = (vec![0], Vec::new(), Vec::new());
        for span in csr.offsets().windows(side + 1).step_by(side) {
            found.extend(
                csr.indices()[span[0] as usize..span[side] as usize]
                    .iter()
                    .map(|column| column / side as u32),
            );
            found.sort();
            found.dedup();
            columns.append(&mut found);
            offsets.push(columns.len());
        }
        Self { offsets, columns }
    }

    fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.offsets[row]..self.offsets[row + 1]]
    }
}

/// Slices of blocks whose `side` divides the shape, for the rows of at most `longest` blocks.
pub(super) fn sliced(
    kernel: SpmmKernel,
    csr: &Csr<i8>,
    side: usize,
    longest: usize,
) -> Result<Padded> {
    let (blocks, tasks) = (Blocks::new(csr, side), csr.shape().0 / side);
    let is_long = |row: usize| blocks.row(row).len() > longest;
    let kept = |row: usize| if is_long(row) { &[] } else { blocks.row(row) };
    let width = |slice: &[usize]| slice.iter().map(|&row| kept(row).len()).max().unwrap_or(0);
    let padded_size = |order: &[usize]| HEIGHT * order.chunks(HEIGHT).map(width).sum::<usize>();

    let mut padded = Padded {
        slots: vec![NONE; csr.nnz()],
        ..Padded::default()
    };
    let mut order: Vec<_> = (0..tasks).collect();
    padded.left_out = order
        .iter()
        .filter(|&&row| is_long(row))
        .flat_map(|row| row * side..(row + 1) * side)
        .collect();
    let sorts = !padded.left_out.is_empty()
        || padded_size(&order) as f64 > 1.15 * blocks.columns.len() as f64;
    if sorts {
        order
            .chunks_mut(WINDOW)
            .for_each(|rows| rows.sort_by_key(|&row| Reverse(kept(row).len())));
        padded.places = order
            .iter()
            .map(|&row| {
                if is_long(row) {
                    NO_PLACE
                } else {
                    (row % WINDOW) as u16
                }
            })
            .collect();
    }
    let size = padded_size(&order);
    padded.slot_count = kernel.check_storage(size.saturating_mul(side * side), csr.nnz())?;
    padded.shape = PaddedShape {
        tasks,
        side,
        diagonals: 0,
        window: if sorts { WINDOW } else { 0 },
        width: size.div_ceil(tasks.max(1)),
    };

    let mut first_slot = 0;
    for slice in order.chunks(HEIGHT) {
        let (width, rows) = (width(slice), slice.iter().map(|&row| kept(row)));
        let first_index = padded.indices.len() / HEIGHT;
        let base = push_indices(&mut padded.indices, rows, width);
        padded
            .slices
            .push([first_slot as u32, width as u32, first_index as u32, base]);
        for (lane, &block_row) in slice.iter().enumerate().filter(|(_, row)| !is_long(**row)) {
            for (within, span) in csr.offsets()[block_row * side..][..=side]
                .windows(2)
                .enumerate()
            {
                let mut block = 0;
                for entry in span[0] as usize..span[1] as usize {
                    let column = csr.indices()[entry] as usize;
                    while blocks.row(block_row)[block] as usize != column / side {
                        block += 1;
                    }
                    let element = ((first_slot + block) * side + within) * side + column % side;
                    padded.slots[entry] = (element * HEIGHT + lane) as u32;
                }
            }
        }
        first_slot += width;
    }
    Ok(padded)
}

/// Appends one slice's indices, two to a word if they lie close enough together. Returns the column
/// that they then count from, or `NONE`.
fn push_indices<'a>(
    words: &mut Vec<u32>,
    rows: impl Iterator<Item = &'a [u32]> + Clone,
    width: usize,
) -> u32 {
    let lowest = rows
        .clone()
        .filter_map(<[u32]>::first)
        .min()
        .copied()
        .unwrap_or(0);
    let narrow = rows
        .clone()
        .filter_map(<[u32]>::last)
        .all(|last| last - lowest <= u16::MAX.into());
    let start = words.len();
    words.resize(
        start + HEIGHT * if narrow { width.div_ceil(2) } else { width },
        0,
    );
    for (lane, row) in rows.enumerate() {
        for (slot, &column) in row.iter().enumerate() {
            match narrow {
                true => {
                    words[start + slot / 2 * HEIGHT + lane] |= (column - lowest) << (slot % 2 * 16);
                }
                false => words[start + slot * HEIGHT + lane] = column,
            }
        }
    }
    if narrow { lowest } else { NONE }
}

/// Whether the rows come in groups of `height` that have the same columns.
pub(super) fn rows_repeat(csr: &Csr<i8>, height: usize) -> bool {
    let columns = |row| csr.row(row).map(|(columns, _)| columns);
    (0..csr.shape().0).all(|row| row % height == 0 || columns(row) == columns(row - 1))
}
