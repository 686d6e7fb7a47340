//! The way from an entry of A to the row of B that it scales, which every kernel takes.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::Scalar;

use crate::{CsrView, PatternView, SparseIndex};

/// The patterns of two matrices that can be multiplied.
#[derive(Clone, Copy)]
pub(super) struct Patterns<'a, I> {
    a: PatternView<'a, I>,
    b: PatternView<'a, I>,
}

impl<'a, I: SparseIndex> Patterns<'a, I> {
    pub(super) fn new(a: PatternView<'a, I>, b: PatternView<'a, I>) -> Self {
        assert_eq!(a.shape().1, b.shape().0);
        Self { a, b }
    }

    #[inline(always)]
    pub(super) fn a(&self) -> PatternView<'a, I> {
        self.a
    }

    #[inline(always)]
    pub(super) fn b(&self) -> PatternView<'a, I> {
        self.b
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
    pub(super) fn row(&self, row: usize) -> Row<'_, I> {
        self.entries(self.span(row))
    }

    /// Any run of A's entries, as if it were a row.
    #[inline(always)]
    pub(super) fn entries(&self, span: Range<usize>) -> Row<'_, I> {
        Row {
            cols: &self.a.indices()[span],
            b: &self.b,
        }
    }

    /// A lower bound on the result's entries: each row of the result is at least as long as the
    /// longest row of B that adds to it.
    pub(super) fn fewest_entries(&self) -> u64 {
        let longest = |row| self.row(row).spans().map(|span| span.len()).max();
        (0..self.a.shape().0)
            .filter_map(longest)
            .map(|len| len as u64)
            .sum()
    }
}

/// The columns of a row of A, with the pattern whose rows it combines.
#[derive(Clone, Copy)]
pub(super) struct Row<'a, I> {
    /// Invariant: each is a row of `b`.
    cols: &'a [I],
    b: &'a PatternView<'a, I>,
}

impl<'a, I: SparseIndex> Row<'a, I> {
    #[inline(always)]
    pub(super) fn cols(&self) -> &'a [I] {
        self.cols
    }

    #[inline(always)]
    pub(super) fn b(&self) -> &'a PatternView<'a, I> {
        self.b
    }

    /// All but the first `entries` entries.
    #[inline(always)]
    pub(super) fn after(&self, entries: usize) -> Self {
        Self {
            cols: &self.cols[entries.min(self.cols.len())..],
            b: self.b,
        }
    }

    /// The number of multiplications.
    #[inline(always)]
    pub(super) fn products(&self) -> usize {
        self.spans()
            .fold(0, |total, span| total.wrapping_add(span.end - span.start))
    }

    /// For each entry, the positions of the entries of B that it scales.
    #[inline(always)]
    pub(super) fn spans(&self) -> impl Iterator<Item = Range<usize>> + use<'a, I> {
        let offsets = self.b.offsets();
        self.cols.iter().map(
            #[inline(always)]
            move |col| {
                // SAFETY: `col` is a row of B, which has an offset for each row and one more.
                unsafe {
                    offsets.get_unchecked(col.index()).index()
                        ..offsets.get_unchecked(col.index() + 1).index()
                }
            },
        )
    }

    /// For each entry, the columns of the row of B that it scales.
    #[inline(always)]
    pub(super) fn runs(&self) -> impl Iterator<Item = &'a [I]> + use<'a, I> {
        let cols = self.b.indices();
        self.spans().map(
            #[inline(always)]
            // SAFETY: a validated pattern's offsets never decrease, and end at its number of entries.
            move |span| unsafe { cols.get_unchecked(span) },
        )
    }
}

/// Two matrices that can be multiplied.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a, T, I> {
    patterns: Patterns<'a, I>,
    views: [CsrView<'a, T, I>; 2],
}

impl<'a, T: Scalar, I: SparseIndex> Operands<'a, T, I> {
    pub(super) fn new(views: [CsrView<'a, T, I>; 2]) -> Self {
        let patterns = Patterns::new(*views[0].pattern(), *views[1].pattern());
        Self { patterns, views }
    }

    #[inline(always)]
    pub(super) fn patterns(&self) -> &Patterns<'a, I> {
        &self.patterns
    }

    #[inline(always)]
    pub(super) fn views(&self) -> &[CsrView<'a, T, I>; 2] {
        &self.views
    }

    /// The entries of A at `span`.
    #[inline(always)]
    pub(super) fn terms(&self, span: Range<usize>) -> Terms<'_, T, I> {
        Terms {
            row: self.patterns.entries(span.clone()),
            factors: &self.views[0].values()[span],
            b_values: self.views[1].values(),
        }
    }
}

/// A [`Row`] with the values of both matrices.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a, T, I> {
    row: Row<'a, I>,
    factors: &'a [T],
    /// Invariant: there is one for each entry of the row's B.
    b_values: &'a [T],
}

impl<'a, T: Scalar, I: SparseIndex> Terms<'a, T, I> {
    #[inline(always)]
    pub(super) fn row(&self) -> Row<'a, I> {
        self.row
    }

    /// Each entry's value, with the columns and values of the row of B that it scales.
    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = (T, &'a [I], &'a [T])> + use<'a, T, I> {
        let (cols, values) = (self.row.b.indices(), self.b_values);
        self.row.spans().zip(self.factors).map(
            #[inline(always)]
            // SAFETY: a validated matrix's offsets never decrease, and end at its number of entries.
            move |(span, &factor)| unsafe {
                (
                    factor,
                    cols.get_unchecked(span.clone()),
                    values.get_unchecked(span),
                )
            },
        )
    }
}
