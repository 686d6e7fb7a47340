//! An operand as the levels see it: depth × width, cut into panels along its width.

use core::ops::Range;

use tilewise_core::{Element, MatrixView};

use super::ahead::Runs;
use crate::kernel::{Conversion, depth_per_element};

/// A window on panels that were packed beforehand, each over the whole depth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelSet<'a, A: Element> {
    /// The panels, one below the other.
    pub(crate) stack: MatrixView<'a, A>,
    /// The rows of each panel.
    pub(crate) depth: usize,
    pub(crate) first_column: usize,
    pub(crate) columns: usize,
}

impl<'a, A: Element> PanelSet<'a, A> {
    /// The given rows, from `column` to the end of its panel or of the window.
    #[inline]
    pub(super) fn panel(&self, rows: Range<usize>, column: usize) -> MatrixView<'a, A> {
        let (position, width) = (self.first_column + column, self.stack.columns());
        let (top, left) = (position / width * self.depth, position % width);
        self.stack.block(
            top + rows.start..top + rows.end,
            left..left + self.columns - column,
        )
    }
}

/// Where an operand's elements are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a, T: Element> {
    Matrix(MatrixView<'a, T>),
    Packed(PanelSet<'a, T::Acc>),
}

/// One operand of a product.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a, T: Element> {
    pub(crate) source: Source<'a, T>,
    pub(crate) conversion: Conversion<T::Acc>,
}

impl<'a, T: Element> Side<'a, T> {
    /// The rows that it has once staged.
    pub(super) fn staged_depth(&self) -> usize {
        match self.source {
            Source::Matrix(matrix) => matrix.rows().div_ceil(depth_per_element::<T>()),
            Source::Packed(panels) => panels.depth,
        }
    }

    /// `count` of its columns, which must exist.
    #[inline]
    pub(super) fn columns(mut self, first: usize, count: usize) -> Self {
        match &mut self.source {
            Source::Matrix(matrix) => *matrix = matrix.block(0..usize::MAX, first..first + count),
            Source::Packed(panels) => {
                panels.first_column += first;
                panels.columns = count;
            }
        }
        self
    }

    /// The memory of a block that is yet to be packed, whose rows count as they are staged.
    #[inline]
    pub(super) fn runs(&self, rows: Range<usize>, columns: Range<usize>) -> Runs {
        let per_row = depth_per_element::<T>();
        match self.source {
            Source::Matrix(matrix) => {
                Runs::of(matrix.block(rows.start * per_row..rows.end * per_row, columns))
            }
            Source::Packed(_) => Runs::NONE,
        }
    }

    /// The matrix, if the micro-kernel can read its elements as they are.
    #[inline(always)]
    pub(crate) fn ready(&self) -> Option<MatrixView<'a, T::Acc>> {
        match self.source {
            Source::Matrix(matrix) if self.conversion.is_none() => matrix.downcast().ok(),
            _ => None,
        }
    }
}
