//! An operand that was cut into panels beforehand.

use core::ops::Range;

use tilewise_core::{Element, MatrixView};

use super::{LeastExponent, stored_terms};

/// How far ahead of its use a panel is fetched, in bytes.
pub(crate) const PANEL_AHEAD: usize = 2048;

/// A block of a matrix whose panels lie one after another.
///
/// A panel is a row-major matrix of words, each of which holds [`stored_terms`] steps along k. The
/// last row of words and the last panel are padded with zeros.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels<'a, T> {
    /// From the block's top row in the matrix's first panel, to the end of its last panel.
    pub(crate) elements: &'a [T],
    /// The elements from one panel to the next.
    pub(crate) stride: usize,
    /// The columns of each panel: those of the widest micro-kernel that the CPU can run.
    pub(crate) width: usize,
    pub(crate) depth: usize,
    pub(crate) first_column: usize,
    pub(crate) columns: usize,
    /// That of the whole matrix.
    pub(crate) least: LeastExponent,
}

impl<'a, T: Element> Panels<'a, T> {
    const TERMS: usize = stored_terms(T::DTYPE);

    /// The elements in a panel of this size.
    fn length(depth: usize, width: usize) -> usize {
        depth.next_multiple_of(Self::TERMS).saturating_mul(width)
    }

    /// The elements from one panel of this size to the next.
    ///
    /// Addresses that differ by a multiple of 64 KiB compete for the same sets of a second-level
    /// cache. A block is the same rows of many panels, so such panels are moved apart.
    pub(crate) fn spacing(depth: usize, width: usize) -> usize {
        const WAY: usize = 64 << 10;
        const GAP: usize = (4 << 10) + 256;

        let length = Self::length(depth, width);
        let is_crowded = length.is_multiple_of(WAY / size_of::<T>());
        length.saturating_add(usize::from(is_crowded) * GAP / size_of::<T>())
    }

    /// The elements that a matrix of this size takes in panels of this width.
    pub(crate) fn room([depth, columns]: [usize; 2], width: usize) -> usize {
        Self::spacing(depth, width).saturating_mul(columns.div_ceil(width))
    }

    /// The given rows, which must start a word and may overhang.
    #[inline]
    pub(crate) fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start.is_multiple_of(Self::TERMS));
        Self {
            elements: &self.elements[rows.start * self.width..],
            depth: rows.end.min(self.depth) - rows.start,
            ..self
        }
    }

    /// The given rows, from `column` to the end of its panel or of the columns. Each word must be
    /// one element.
    #[inline]
    pub(crate) fn piece(&self, rows: Range<usize>, column: usize) -> MatrixView<'a, T> {
        let (panel, left) = self.panel_of(column);
        let panel = MatrixView::row_major(panel, self.depth, self.width);
        let panel = panel.expect("it has that many elements");
        panel.block(rows, left..left + self.columns - column)
    }

    /// The panel that holds a column, and the column's place in it.
    #[inline]
    pub(crate) fn panel_of(&self, column: usize) -> (&'a [T], usize) {
        let position = self.first_column + column;
        let panel = &self.elements[position / self.width * self.stride..];
        let length = Self::length(self.depth, self.width);
        (&panel[..length], position % self.width)
    }

    /// The same panels with their words for elements. A word must be as wide as a sum.
    #[inline]
    pub(crate) fn words(self) -> Panels<'a, T::Acc> {
        assert!(Self::TERMS * size_of::<T>() == size_of::<T::Acc>());
        Panels {
            elements: bytemuck::cast_slice(self.elements),
            stride: self.stride / Self::TERMS,
            width: self.width,
            depth: self.depth.div_ceil(Self::TERMS),
            first_column: self.first_column,
            columns: self.columns,
            least: self.least,
        }
    }
}
