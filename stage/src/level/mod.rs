//! The levels of a product above the tile, which is the micro-kernel's.
//!
//! | Level | Job | Keeps in cache |
//! |---|---|---|
//! | [`batch`] | Deals batches and blocks of C to threads | |
//! | [`global`] | Steps along k, loads the stages and writes out | A block of A, in the last level |
//! | [`stage`] | Walks the staged block by partition | A block of B, in the second |
//! | Tile | Sums a few rows by a few vectors in registers | A panel of A, in the first |
//!
//! Every level sees both operands as depth × width: B as it is, and A transposed.

mod ahead;
pub(crate) mod batch;
mod global;
mod matvec;
mod side;
mod stage;

pub(crate) use global::{ALIGNMENT, Blocking, Stages};
pub(crate) use side::{PanelSet, Side, Source};
pub(crate) use stage::Role;
use tilewise_core::{Element, Epilogue, MatrixViewMut};

/// A block of the output, with the parts of the operands that make it.
pub(crate) struct Product<'a, T: Element, O: Element> {
    pub(crate) c: MatrixViewMut<'a, O>,
    pub(crate) a: Side<'a, T>,
    pub(crate) b: Side<'a, T>,
    /// Where the block lies in the whole output.
    pub(crate) origin: [usize; 2],
}

impl<'a, T: Element, O: Element> Product<'a, T, O> {
    /// `Cᵀ = Bᵀ·Aᵀ`.
    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        Self {
            c: self.c.transposed(),
            a: self.b,
            b: self.a,
            origin: [self.origin[1], self.origin[0]],
        }
    }

    /// Disjoint blocks of at most this size, row by row.
    fn blocks(self, [rows, columns]: [usize; 2]) -> impl Iterator<Item = Self> + use<'a, T, O> {
        let Self { c, a, b, origin } = self;
        c.row_chunks(rows)
            .enumerate()
            .flat_map(move |(down, band)| {
                band.column_chunks(columns)
                    .enumerate()
                    .map(move |(across, c)| {
                        let (top, left) = (down * rows, across * columns);
                        Self {
                            a: a.columns(top, c.rows()),
                            b: b.columns(left, c.columns()),
                            c,
                            origin: [origin[0] + top, origin[1] + left],
                        }
                    })
            })
    }
}

/// The epilogue of a product of `T`s.
pub(crate) type EpilogueOf<'a, T> = Epilogue<'a, <T as Element>::Acc>;
