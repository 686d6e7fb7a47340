//! The levels of a product. The lowest, the tile, is the micro-kernel's job.
//!
//! | Level | Job | Keeps in cache |
//! |---|---|---|
//! | Batch ([`runner`]) | Deals matrices, blocks of C and slices of k to threads | |
//! | [`global`] | Steps along k, loads the stages and writes out | A block of A, in the last level |
//! | [`stage`] | Walks the staged block by partition | A block of B, in the second |
//! | Tile | Sums a few rows by a few vectors in registers | A panel of A, in the first |
//!
//! Every level sees both operands as depth × width: B as it is, and A transposed. None knows the
//! output's element type or the stage family, so each is compiled once for each operand type.

mod ahead;
mod apart;
pub(crate) mod batch;
mod direct;
mod global;
mod loader;
pub(crate) mod long;
pub(crate) mod matvec;
pub(crate) mod mixed;
#[cfg(feature = "alloc")]
pub(crate) mod panels;
pub(crate) mod runner;
mod side;
mod stack;
mod stage;
mod task;
mod tiny;
mod zero_points;

pub(crate) use apart::Apart;
pub(crate) use direct::{BAND, Copies, direct};
pub(crate) use global::Blocking;
pub(crate) use side::{Side, Source};
pub(crate) use stage::Role;
use tilewise_core::{Element, Epilogue, MatrixViewMut, Scalar};

use crate::kernel::Output;

/// Stages and sums start on cache lines, where there are any.
pub(crate) const ALIGNMENT: usize = if cfg!(target_os = "none") { 16 } else { 64 };

/// A block of the output, with the parts of the operands that make it.
pub(crate) struct Product<'a, T: Element> {
    pub(crate) c: Output<'a, T::Acc>,
    pub(crate) a: Side<'a, T>,
    pub(crate) b: Side<'a, T>,
    /// Where the block lies in the whole output.
    pub(crate) origin: [usize; 2],
}

impl<'a, T: Element> Product<'a, T> {
    /// The whole of an output.
    #[inline]
    pub(crate) fn new(c: Output<'a, T::Acc>, [a, b]: [Side<'a, T>; 2]) -> Self {
        Self {
            c,
            a,
            b,
            origin: [0, 0],
        }
    }

    /// `Cᵀ = Bᵀ·Aᵀ`.
    fn transposed(self) -> Self {
        Self {
            c: self.c.transposed(),
            a: self.b,
            b: self.a,
            origin: [self.origin[1], self.origin[0]],
        }
    }

    /// The block of at most this size whose corner is at this row and column.
    fn block(&mut self, [top, left]: [usize; 2], [rows, columns]: [usize; 2]) -> Product<'_, T> {
        let c = self.c.block(
            top..top.saturating_add(rows),
            left..left.saturating_add(columns),
        );
        let [rows, columns] = c.size();
        Product {
            a: self.a.columns(top, rows),
            b: self.b.columns(left, columns),
            c,
            origin: [self.origin[0] + top, self.origin[1] + left],
        }
    }
}

/// The corners of the blocks of size `block` that cover a matrix, row by row.
fn corners(size: [usize; 2], block: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    let mut next = [0, 0];
    core::iter::from_fn(move || {
        let [top, left] = next;
        next = if block[1] < size[1] - left {
            [top, left + block[1]]
        } else {
            [top.saturating_add(block[0]), 0]
        };
        (top < size[0] && left < size[1]).then_some([top, left])
    })
}

/// Cuts `total` into the fewest pieces of at most `most`, as evenly as it can, and returns the size
/// of a piece, which is a multiple of `unit`.
#[inline]
pub(crate) fn even_piece(total: usize, most: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    if units.saturating_mul(unit) <= most {
        return units * unit;
    }
    units.div_ceil(units.div_ceil((most / unit).max(1))) * unit
}

/// The distance between rows of this many elements of `size` bytes. A cache line of padding is
/// added if the rows would otherwise fall into only a few cache sets.
pub(crate) fn padded_stride(columns: usize, size: usize) -> usize {
    let line = ALIGNMENT / size;
    if columns.is_multiple_of(8 * line) && !cfg!(target_os = "none") {
        columns + line
    } else {
        columns
    }
}

/// The elements that fit in `bytes` from its first cache line on.
fn aligned<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    let skipped = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let length = (bytes.len() - skipped) / size_of::<T>() * size_of::<T>();
    bytemuck::cast_slice_mut(&mut bytes[skipped..][..length])
}

/// The matrix of this size at the start of `room`, whose rows lie `stride` apart.
fn matrix<A: Scalar>(
    room: &mut [A],
    [rows, columns]: [usize; 2],
    stride: usize,
) -> MatrixViewMut<'_, A> {
    let whole = MatrixViewMut::row_major(&mut room[..rows * stride], rows, stride);
    whole
        .expect("it has that many elements")
        .block(0..rows, 0..columns)
}

/// Whether `T` is its own accumulator, so that the micro-kernels can read and write it.
pub(crate) const fn is_summed<T: Element>() -> bool {
    size_of::<T>() == size_of::<T::Acc>()
}

/// The epilogue of a product of `T`s.
pub(crate) type EpilogueOf<'a, T> = Epilogue<'a, <T as Element>::Acc>;
