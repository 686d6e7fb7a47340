//! The way from an entry of A to the row of B that it scales, which every kernel takes.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::Scalar;

use crate::{CsrView, SparseIndex};

/// Two matrices that can be multiplied.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a, T, I> {
    a: CsrView<'a, T, I>,
    b: CsrView<'a, T, I>,
}

impl<'a, T: Scalar, I: SparseIndex> Operands<'a, T, I> {
    pub(super) fn new(a: CsrView<'a, T, I>, b: CsrView<'a, T, I>) -> Self {
        assert_eq!(a.shape().1, b.shape().0);
        Self { a, b }
    }

    #[inline(always)]
    pub(super) fn views(&self) -> [CsrView<'a, T, I>; 2] {
        [self.a, self.b]
    }

    /// The number of columns of the result.
    #[inline(always)]
    pub(super) fn width(&self) -> usize {
        self.b.shape().1
    }

    #[inline(always)]
    pub(super) fn span(&self, row: usize) -> Range<usize> {
        self.a.span(row..row + 1)
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> Row<'_, T, I> {
        self.entries(self.span(row))
    }

    /// A lower bound on the result's entries: each row is as long as the longest that it combines.
    pub(super) fn fewest_entries(&self) -> u64 {
        let longest = |row| self.row(row).spans().map(|(_, span)| span.len()).max();
        (0..self.a.shape().0)
            .filter_map(longest)
            .map(|len| len as u64)
            .sum()
    }

    /// Any run of A's entries, as if it were a row.
    #[inline(always)]
    pub(super) fn entries(&self, span: Range<usize>) -> Row<'_, T, I> {
        Row {
            cols: &self.a.indices()[span.clone()],
            values: &self.a.values()[span],
            b: &self.b,
        }
    }
}

/// A row of A, with the matrix whose rows it combines.
#[derive(Clone, Copy)]
pub(super) struct Row<'a, T, I> {
    /// Invariant: each is a row of `b`.
    cols: &'a [I],
    values: &'a [T],
    b: &'a CsrView<'a, T, I>,
}

impl<'a, T: Scalar, I: SparseIndex> Row<'a, T, I> {
    #[inline(always)]
    pub(super) fn cols(&self) -> &'a [I] {
        self.cols
    }

    #[inline(always)]
    pub(super) fn b(&self) -> CsrView<'a, T, I> {
        *self.b
    }

    /// All but the first `entries` entries.
    #[inline(always)]
    pub(super) fn after(&self, entries: usize) -> Self {
        let entries = entries.min(self.cols.len());
        Self {
            cols: &self.cols[entries..],
            values: &self.values[entries..],
            b: self.b,
        }
    }

    /// The number of multiplications.
    #[inline(always)]
    pub(super) fn products(&self) -> usize {
        self.spans().fold(0, |total, (_, span)| {
            total.wrapping_add(span.end - span.start)
        })
    }

    /// Each entry's value, with the positions of the entries of B that it scales.
    #[inline(always)]
    pub(super) fn spans(&self) -> impl Iterator<Item = (T, Range<usize>)> + use<'a, T, I> {
        let offsets = self.b.offsets();
        self.cols.iter().zip(self.values).map(
            #[inline(always)]
            move |(col, &factor)| {
                // SAFETY: `col` is a row of B, which has an offset for each row and one more.
                let [start, end] = unsafe {
                    [
                        offsets.get_unchecked(col.index()),
                        offsets.get_unchecked(col.index() + 1),
                    ]
                };
                (factor, start.index()..end.index())
            },
        )
    }

    /// Each entry's value, with the columns and values of the row of B that it scales.
    #[inline(always)]
    pub(super) fn terms(&self) -> impl Iterator<Item = (T, &'a [I], &'a [T])> + use<'a, T, I> {
        let (cols, values) = (self.b.indices(), self.b.values());
        self.spans().map(
            #[inline(always)]
            move |(factor, span)| {
                // SAFETY: a validated matrix's offsets never decrease, and end at its number of entries.
                unsafe {
                    (
                        factor,
                        cols.get_unchecked(span.clone()),
                        values.get_unchecked(span),
                    )
                }
            },
        )
    }
}
