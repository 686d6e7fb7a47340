//! The layouts that a plan can give a matrix, and the choice between them.

use core::ops::Range;

use tilewise_core::Element;

use super::sliced::Sliced;
use super::strips::Strips;
use super::sweep::{self, Sweep};
use super::{blocks, diagonals};
use crate::convert::to_bsr;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::structure::best_block;
use crate::{Bsr, CsrView, Result, SparseError, SparseIndex, SparseOptions};

kernel_set! {
    SpmvKernel of "SpMV" {
        Csr = "csr",
        Ell = "ell",
        Diagonal = "diagonal",
        Block = "block",
        Sweep = "sweep",
    }
}

#[derive(Clone, Debug)]
pub(super) enum Layout<T: Element, I> {
    Ell(Sliced<T, I>),
    Diagonal(Strips<T>),
    Block(Bsr<T, I>),
    Sweep(Sweep<T>),
}

/// A matrix's offsets, and its indices if the layout [needs them](Layout::needs_columns).
#[derive(Clone, Copy)]
pub(super) struct Outline<'a, I> {
    pub offsets: &'a [I],
    pub indices: &'a [I],
}

/// One of the matrix's own entries, as a layout reads it back.
pub(super) struct Entry<T> {
    pub row: usize,
    /// Where CSR has it.
    pub position: usize,
    pub col: usize,
    pub value: T,
}

pub(super) type Visit<'a, T> = dyn FnMut(Entry<T>) + 'a;

impl<T: Element, I: SparseIndex> Layout<T, I> {
    /// The first layout that suits the matrix.
    pub(super) fn choose(
        a: CsrView<'_, T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<(Selected<SpmvKernel>, Self)> {
        Ok(if let Some(bsr) = blocks::if_full(a, options)? {
            let reason = "the entries fill blocks, which need one index each";
            (SpmvKernel::Block.because(reason), Self::Block(bsr))
        } else if let Some(strips) = diagonals::if_full(a, options)? {
            let reason = "the entries fill a few diagonals, which need no indices";
            (SpmvKernel::Diagonal.because(reason), Self::Diagonal(strips))
        } else if sweep::suits(*a.pattern(), size_of::<T>()) {
            let reason =
                "the columns are scattered over a long vector, which sorted bands read in order";
            let layout = Self::Sweep(Sweep::new(a, options)?);
            (SpmvKernel::Sweep.because(reason), layout)
        } else {
            let reason = "rows sorted by length fill the vector lanes and spare the branches";
            let layout = Self::Ell(Sliced::new(a, options)?);
            (SpmvKernel::Ell.because(reason), layout)
        })
    }

    /// The layout of `kernel`, whether or not it suits the matrix.
    pub(super) fn new(
        kernel: SpmvKernel,
        a: CsrView<'_, T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let limit = options.memory_limit;
        let any_blocks = || to_bsr(a, best_block(*a.pattern(), size_of::<T>())?.0, limit);
        let layout = match kernel {
            SpmvKernel::Csr => unreachable!("the `csr` kernel has no layout"),
            SpmvKernel::Ell => Sliced::new(a, options).map(Self::Ell),
            SpmvKernel::Sweep => Sweep::new(a, options).map(Self::Sweep),
            SpmvKernel::Diagonal => diagonals::if_full(a, options)?
                .map_or_else(|| diagonals::of_any(a, options), Ok)
                .map(Self::Diagonal),
            SpmvKernel::Block => blocks::if_full(a, options)?
                .map_or_else(any_blocks, Ok)
                .map(Self::Block),
        };
        layout.map_err(|error| match error {
            SparseError::BlowUp { bytes, .. } => SparseError::UnfitKernel {
                kernel: kernel.name(),
                bytes,
            },
            error => error,
        })
    }

    pub(super) fn kernel(&self) -> SpmvKernel {
        match self {
            Self::Ell(_) => SpmvKernel::Ell,
            Self::Diagonal(_) => SpmvKernel::Diagonal,
            Self::Block(_) => SpmvKernel::Block,
            Self::Sweep(_) => SpmvKernel::Sweep,
        }
    }

    /// Whether the matrix's columns must be kept beside the layout, which cannot otherwise tell its
    /// padding from a stored zero.
    pub(super) fn needs_columns(&self) -> bool {
        matches!(self, Self::Block(_))
    }

    /// Visits the entries of `rows` without the padding. Those of one row come in order.
    pub(super) fn read_back(
        &self,
        outline: Outline<'_, I>,
        rows: Range<usize>,
        visit: &mut Visit<'_, T>,
    ) {
        let bsr = match self {
            Self::Ell(sliced) => return sliced.read_back(outline.offsets, rows, visit),
            Self::Sweep(bands) => return bands.read_back(outline.offsets, rows, visit),
            Self::Diagonal(strips) => return strips.read_back(outline.offsets, rows, visit),
            Self::Block(bsr) => bsr.view(),
        };
        for row in rows {
            for position in outline.offsets[row].index()..outline.offsets[row + 1].index() {
                let col = outline.indices[position].index();
                let value = blocks::value_at(bsr, row, col);
                visit(Entry {
                    row,
                    position,
                    col,
                    value,
                });
            }
        }
    }
}
