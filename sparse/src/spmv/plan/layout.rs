//! The layouts that a plan can give a matrix, and the choice between them.

use core::ops::Range;

use tilewise_core::Element;

use super::sliced::Sliced;
use super::source::Outline;
use super::sweep::{self, Sweep};
use super::{blocks, diagonals};
use crate::convert::{to_bsr, to_dia};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::spmv::RowSums;
use crate::structure::best_block;
use crate::{Bsr, CsrView, Dia, Result, SparseError, SparseIndex, SparseOptions};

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
    Csr,
    Ell(Sliced<T, I>),
    Diagonal(Dia<T, I>),
    Block(Bsr<T, I>),
    Sweep(Sweep<T>),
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
        } else if let Some(dia) = diagonals::if_full(a, options)? {
            let reason = "the entries fill a few diagonals, which need no indices";
            (SpmvKernel::Diagonal.because(reason), Self::Diagonal(dia))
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
            SpmvKernel::Csr => Ok(Self::Csr),
            SpmvKernel::Ell => Sliced::new(a, options).map(Self::Ell),
            SpmvKernel::Sweep => Sweep::new(a, options).map(Self::Sweep),
            SpmvKernel::Diagonal => diagonals::if_full(a, options)?
                .map_or_else(|| to_dia(a, limit), Ok)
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

    /// Whether the matrix's values must be kept beside the layout. Those of integers are, for the
    /// products with zero points.
    pub(super) fn needs_values(&self) -> bool {
        T::DTYPE.is_integer() || matches!(self, Self::Csr)
    }

    /// Whether the matrix's columns must be kept beside the layout, which cannot otherwise tell its
    /// padding from a stored zero.
    pub(super) fn needs_columns(&self) -> bool {
        self.needs_values() || matches!(self, Self::Diagonal(_) | Self::Block(_))
    }

    /// The last row, up to `row`, at which [`read_back`](Self::read_back) may start or end.
    pub(super) fn cut_at(&self, row: usize) -> usize {
        match self {
            Self::Ell(sliced) => sliced.cut_at(row),
            Self::Sweep(bands) => bands.cut_at(row),
            _ => row,
        }
    }

    /// Visits the entries of `rows` without the padding. Those of one row come in order.
    pub(super) fn read_back(
        &self,
        outline: Outline<'_, I>,
        rows: Range<usize>,
        visit: &mut Visit<'_, T>,
    ) {
        let value_at: &dyn Fn(usize, usize) -> T = match self {
            Self::Csr => unreachable!("the `csr` kernel keeps its matrix"),
            Self::Ell(sliced) => return sliced.read_back(outline.offsets, rows, visit),
            Self::Sweep(bands) => return bands.read_back(outline.offsets, rows, visit),
            Self::Diagonal(dia) => &|row, col| diagonals::value_at(dia.view(), row, col),
            Self::Block(bsr) => &|row, col| blocks::value_at(bsr.view(), row, col),
        };
        for row in rows {
            for position in outline.offsets[row].index()..outline.offsets[row + 1].index() {
                let col = outline.indices[position].index();
                let value = value_at(row, col);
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
