//! The levels of a product. The lowest, the tile, is the micro-kernel's job.
//!
//! | Level | Job | Keeps in cache |
//! |---|---|---|
//! | [`batch`] | Deals batches and blocks of C to threads | |
//! | [`global`] | Steps along k, loads the stages and writes out | A block of A, in the last level |
//! | [`stage`] | Walks the staged block by partition | A block of B, in the second |
//! | Tile | Sums a few rows by a few vectors in registers | A panel of A, in the first |
//!
//! Every level sees both operands as depth × width: B as it is, and A transposed. None knows the
//! output's element type or the stage family, so each is compiled once for each operand type.

mod ahead;
pub(crate) mod batch;
mod direct;
mod global;
mod loader;
pub(crate) mod long;
mod matvec;
mod side;
mod stage;

pub(crate) use direct::direct;
pub(crate) use global::{ALIGNMENT, Blocking, Sums};
pub(crate) use side::{Side, Source};
pub(crate) use stage::Role;
use tilewise_core::{Element, Epilogue};

use crate::kernel::Output;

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

/// Whether `T` is its own accumulator, so that the micro-kernels can read and write it.
pub(crate) const fn is_summed<T: Element>() -> bool {
    size_of::<T>() == size_of::<T::Acc>()
}

/// The epilogue of a product of `T`s.
pub(crate) type EpilogueOf<'a, T> = Epilogue<'a, <T as Element>::Acc>;
