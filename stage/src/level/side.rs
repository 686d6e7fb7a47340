//! An operand as the levels see it: depth × width, cut into panels along its width.

use core::ops::Range;
use core::ptr::NonNull;

use tilewise_core::{Element, MatrixView};

use super::ahead::Runs;
use super::is_summed;
use crate::kernel::{Conversion, Kernels, LeastExponent, Panels, Scan};

/// Where an operand's elements are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a, T: Element> {
    Matrix(MatrixView<'a, T>),
    #[cfg_attr(not(feature = "alloc"), expect(dead_code))]
    Panels(Panels<'a, T>),
}

impl<'a, T: Element> Source<'a, T> {
    /// The rows and columns.
    #[inline(always)]
    pub(crate) fn size(&self) -> [usize; 2] {
        match self {
            Self::Matrix(matrix) => matrix.size(),
            Self::Panels(panels) => [panels.depth, panels.columns],
        }
    }

    /// How many columns there are from this one to the end of the matrix, or of its panel.
    #[inline]
    pub(super) fn run_from(&self, column: usize) -> usize {
        let rest = self.size()[1] - column;
        match self {
            Self::Matrix(_) => rest,
            Self::Panels(panels) => rest.min(panels.width - panels.panel_of(column).1),
        }
    }
}

/// One operand of a product.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a, T: Element> {
    pub(crate) source: Source<'a, T>,
    pub(crate) conversion: Conversion<T::Acc>,
}

impl<'a, T: Element> Side<'a, T> {
    /// The product's k.
    #[inline(always)]
    pub(crate) fn depth(&self) -> usize {
        self.source.size()[0]
    }

    /// The bytes from one column to the next.
    #[inline]
    pub(super) fn pitch(&self) -> usize {
        match self.source {
            Source::Matrix(matrix) => {
                (matrix.strides()[1].unsigned_abs()).wrapping_mul(size_of::<T>())
            }
            Source::Panels(_) => size_of::<T::Acc>(),
        }
    }

    /// The given steps along k, which may overhang. In panels they must start a word.
    #[inline]
    pub(super) fn rows(mut self, rows: Range<usize>) -> Self {
        match &mut self.source {
            Source::Matrix(matrix) => *matrix = matrix.block(rows, 0..usize::MAX),
            Source::Panels(panels) => *panels = panels.rows(rows),
        }
        self
    }

    /// The same elements with another conversion.
    #[inline]
    pub(super) fn converted(self, conversion: Conversion<T::Acc>) -> Self {
        Self { conversion, ..self }
    }

    /// Where the element at a position lies, or the start of its row if that is in a panel.
    #[inline]
    pub(super) fn address(&self, [row, column]: [usize; 2]) -> *const T {
        match self.rows(row..usize::MAX).columns(column, 1).source {
            Source::Matrix(matrix) => matrix.as_ptr(),
            Source::Panels(panels) => panels.panel_of(0).0.as_ptr(),
        }
    }

    /// `count` of its columns, which must exist.
    #[inline]
    pub(super) fn columns(mut self, first: usize, count: usize) -> Self {
        match &mut self.source {
            Source::Matrix(matrix) => *matrix = matrix.block(0..usize::MAX, first..first + count),
            Source::Panels(panels) => {
                panels.first_column += first;
                panels.columns = count;
            }
        }
        self
    }

    /// The matrix of the same layout that lies `bytes` further on. Panels stay where they are.
    ///
    /// # Safety
    ///
    /// Such a matrix must exist, and be borrowed in the same way as this one.
    #[inline]
    #[allow(unsafe_code)]
    pub(super) unsafe fn shifted(mut self, bytes: isize) -> Self {
        if let Source::Matrix(matrix) = &mut self.source {
            let origin = matrix.as_ptr().cast_mut().wrapping_byte_offset(bytes);
            // SAFETY: the caller's promise.
            *matrix = unsafe {
                let origin = NonNull::new_unchecked(origin);
                MatrixView::from_raw_parts(origin, matrix.size(), matrix.strides())
            };
        }
        self
    }

    /// The memory to prefetch for a block, whose `rows` count words of `terms` steps each. Both
    /// ranges may overhang.
    #[inline]
    pub(super) fn runs(&self, rows: Range<usize>, terms: usize, columns: Range<usize>) -> Runs {
        let (steps, rows) = (rows.len(), rows.start * terms..rows.end * terms);
        match &self.source {
            Source::Matrix(matrix) => Runs::of(matrix.block(rows, columns)),
            Source::Panels(panels) => Runs::of_panels(panels, rows, columns, steps),
        }
    }

    /// The given rows of the kernels' words and their least exponent, if the elements lie in memory as
    /// such words.
    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn scanned_words(
        &self,
        rows: Range<usize>,
        kernels: &Kernels<T>,
    ) -> Option<(MatrixView<'a, T::Acc>, LeastExponent)> {
        let (Source::Matrix(matrix), terms) = (self.source, kernels.terms) else {
            return None;
        };
        let elements = matrix.block(rows.start * terms..rows.end * terms, 0..usize::MAX);
        let (origin, [down, across]) = (elements.as_ptr().cast::<T::Acc>(), elements.strides());
        let are_words = terms * size_of::<T>() == size_of::<T::Acc>()
            && elements.rows() == rows.len() * terms
            && (down, across % terms as isize) == (1, 0)
            && origin.is_aligned()
            && self.conversion.is_none();
        let (size, strides) = (
            [rows.len(), elements.columns()],
            [1, across / terms as isize],
        );
        let origin = NonNull::new(origin.cast_mut()).filter(|_| are_words)?;
        // SAFETY: the words are aligned and cover the same bytes as the elements, and any bytes are a sum.
        let words = unsafe { MatrixView::from_raw_parts(origin, size, strides) };
        Some((words, kernels.scan(Scan(elements))))
    }

    /// Whether the micro-kernel can read its elements as they are.
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        is_summed::<T>() && self.conversion.is_none()
    }

    /// The operand as a matrix, if it is not in panels and is [ready](Self::is_ready).
    #[inline(always)]
    pub(crate) fn ready(&self) -> Option<MatrixView<'a, T::Acc>> {
        match self.source {
            Source::Matrix(matrix) if self.is_ready() => matrix.downcast().ok(),
            _ => None,
        }
    }
}
