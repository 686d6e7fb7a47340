//! A sparse factor, with or without values, and how kernels read its rows and columns.

use alloc::borrow::Cow;
use core::ops::Range;

use tilewise_core::Element;
use tilewise_core::simd::prefetch;

use crate::convert::{as_csr, transposed, transposed_pattern};
use crate::memory::copy;
use crate::{
    CsrCow, PatternCow, PatternView, Result, SparseIndex, SparseOptions, SparseTensor, SparseView,
};

/// How many rows or columns of B ahead the kernels prefetch.
pub(super) const LINES_AHEAD: usize = 12;

/// A sparse factor of a product over a semiring. It borrows, and copies nothing.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a, T, I = u32> {
    stored: Stored<'a, T, I>,
    is_transposed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Stored<'a, T, I> {
    Matrix(SparseView<'a, T, I>),
    Pattern(PatternView<'a, I>),
}

impl<'a, T: Element, I: SparseIndex> Factor<'a, T, I> {
    /// A matrix in any format. One that is neither CSR nor CSC is converted for each product.
    pub fn matrix(matrix: &'a dyn SparseTensor<T, I>) -> Self {
        matrix.as_sparse().into()
    }

    /// A pattern, each of whose entries counts as one.
    pub fn pattern(pattern: PatternView<'a, I>) -> Self {
        Self {
            stored: Stored::Pattern(pattern),
            is_transposed: false,
        }
    }

    /// The transpose. Transposing a symmetric factor changes only whether its rows or its columns
    /// are at hand, and so whether a vector is pushed or pulled through it.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self
        }
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        let (rows, cols) = match self.stored {
            Stored::Matrix(matrix) => matrix.shape(),
            Stored::Pattern(pattern) => pattern.shape(),
        };
        match self.is_transposed {
            true => (cols, rows),
            false => (rows, cols),
        }
    }

    /// Whether its columns can be read without a copy.
    pub(super) fn has_columns(&self) -> bool {
        match self.stored {
            Stored::Matrix(SparseView::Csr(_)) | Stored::Pattern(_) => self.is_transposed,
            Stored::Matrix(SparseView::Csc(_)) => !self.is_transposed,
            Stored::Matrix(_) => false,
        }
    }

    /// Its rows, which are borrowed if they are stored so.
    pub(super) fn rows(&self, options: &SparseOptions<'_>) -> Result<Rows<'a, T, I>> {
        let (executor, limit) = (options.executor, options.memory_limit);
        let pattern = match (self.stored, self.is_transposed) {
            (Stored::Matrix(matrix), false) => return Ok(as_csr(matrix, limit)?.into()),
            (Stored::Matrix(matrix), true) => {
                return Ok(transposed(matrix, executor, limit)?.into());
            }
            (Stored::Pattern(pattern), false) => pattern.into(),
            (Stored::Pattern(pattern), true) => {
                transposed_pattern(pattern, executor, limit)?.into()
            }
        };
        Ok(Rows {
            pattern,
            values: copy(&[T::ONE])?.into(),
            position_bits: 0,
        })
    }
}

impl<'a, T, I> From<SparseView<'a, T, I>> for Factor<'a, T, I> {
    fn from(matrix: SparseView<'a, T, I>) -> Self {
        Self {
            stored: Stored::Matrix(matrix),
            is_transposed: false,
        }
    }
}

/// The rows of a factor, or of its transpose.
pub(super) struct Rows<'a, T: Clone, I> {
    pattern: PatternCow<'a, I>,
    values: Cow<'a, [T]>,
    /// As in [`Lines`].
    position_bits: usize,
}

impl<'a, T: Element, I: SparseIndex> From<CsrCow<'a, T, I>> for Rows<'a, T, I> {
    fn from(matrix: CsrCow<'a, T, I>) -> Self {
        let (pattern, values) = matrix.into_pattern_and_values();
        Self {
            pattern,
            values,
            position_bits: usize::MAX,
        }
    }
}

impl<T: Element, I: SparseIndex> Rows<'_, T, I> {
    pub(super) fn lines(&self) -> Lines<'_, T, I> {
        Lines {
            pattern: self.pattern.view(),
            values: &self.values,
            position_bits: self.position_bits,
        }
    }
}

/// Borrowed [`Rows`].
#[derive(Clone, Copy, Debug)]
pub struct Lines<'a, T, I> {
    pub(super) pattern: PatternView<'a, I>,
    values: &'a [T],
    /// The bits of an entry's position that lead to its value: all of them for a matrix, and none for
    /// a pattern, whose entries share one value. So one loop serves both, without a branch.
    position_bits: usize,
}

impl<'a, T: Element, I: SparseIndex> Lines<'a, T, I> {
    /// One row, which must exist.
    #[inline(always)]
    pub(super) fn line(&self, row: usize) -> Line<'a, T, I> {
        self.entries_at(self.pattern.span(row..row + 1))
    }

    /// The part of a row that lies in `cols`.
    #[inline(always)]
    pub(super) fn line_within(&self, row: usize, cols: Range<usize>) -> Line<'a, T, I> {
        self.entries_at(self.pattern.span_within(row, cols))
    }

    #[inline(always)]
    fn entries_at(&self, span: Range<usize>) -> Line<'a, T, I> {
        Line {
            values: &self.values[span.start & self.position_bits..],
            indices: &self.pattern.into_storage().1[span],
            position_bits: self.position_bits,
        }
    }

    /// Prefetches the start of a row, if there is such a row.
    #[inline(always)]
    pub(super) fn fetch(&self, row: usize) {
        let (offsets, indices) = self.pattern.into_storage();
        if let Some(start) = offsets.get(row).map(|start| start.index()) {
            prefetch(indices.as_ptr().wrapping_add(start));
            prefetch(
                self.values
                    .as_ptr()
                    .wrapping_add(start & self.position_bits),
            );
        }
    }

    /// Each value of `line`, with the row that its index names.
    #[inline(always)]
    pub(super) fn named_by(
        self,
        line: Line<'a, T, I>,
    ) -> impl Iterator<Item = (T, Line<'a, T, I>)> {
        line.entries().enumerate().map(move |(nth, (row, value))| {
            if let Some(later) = line.indices.get(nth + LINES_AHEAD) {
                self.fetch(later.index());
            }
            (value, self.line(row))
        })
    }
}

/// A row or a column of a factor.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a, T, I> {
    indices: &'a [I],
    /// Has an element at `nth & position_bits` for each `nth` index.
    values: &'a [T],
    position_bits: usize,
}

impl<'a, T: Element, I: SparseIndex> Line<'a, T, I> {
    #[inline(always)]
    pub(super) fn indices(&self) -> &'a [I] {
        self.indices
    }

    /// The index and the value of the `nth` entry, which must exist.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn entry(&self, nth: usize) -> (usize, T) {
        let index = self.indices[nth].index();
        // SAFETY: there is an `nth` index, and so a value for it. Without a check of its own, the
        // load vanishes for a semiring that ignores the value.
        (index, unsafe {
            *self.values.get_unchecked(nth & self.position_bits)
        })
    }

    #[inline(always)]
    pub(super) fn entries(self) -> impl Iterator<Item = (usize, T)> {
        (0..self.indices.len()).map(move |nth| self.entry(nth))
    }

    /// Calls `visit` with each entry whose index is marked `wanted`, in order.
    ///
    /// Which entries those are is unpredictable. So they are first listed without a branch, a block
    /// at a time.
    #[inline(always)]
    pub(super) fn for_each_marked(self, marks: &[u8], wanted: u8, mut visit: impl FnMut(usize, T)) {
        const BLOCK: usize = 64;

        let mut hits = [0u8; BLOCK];
        for (block, indices) in self.indices.chunks(BLOCK).enumerate() {
            let mut count = 0;
            for (nth, index) in indices.iter().enumerate() {
                hits[count % BLOCK] = nth as u8;
                count += usize::from(marks[index.index()] == wanted);
            }
            for &nth in &hits[..count] {
                let (index, value) = self.entry(block * BLOCK + usize::from(nth));
                visit(index, value);
            }
        }
    }
}
