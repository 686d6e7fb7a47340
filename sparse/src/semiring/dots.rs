//! The kernel `dots`: a dot product of a row of A and a column of B for each wanted position.
//!
//! The row is spread over an array, in which the column looks its entries up. So the time is that of
//! reading each wanted column, and each thread has a value and a byte for each inner index.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Element;

use super::Algebra;
use super::factor::Line;
use super::output::Part;
use super::plan::Operands;
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// Searching a column for one index takes about as long as reading this many of its entries.
pub(super) const ENTRIES_PER_SEARCH: usize = 32;

/// In a column of up to this many entries, a branch on each mark is cheaper than listing the marked ones.
const SHORT: usize = 4;

/// A row of A as a dense array. Between rows, no index is marked.
#[derive(Debug)]
pub struct Spread<T> {
    marks: Vec<u8>,
    values: Vec<T>,
}

impl<T: Element> Spread<T> {
    /// The mark of an index at which the row has an entry.
    const STORED: u8 = 1;
    pub(super) const BYTES_PER_INDEX: usize = size_of::<T>() + 1;

    pub(super) fn new(depth: usize) -> Result<Self> {
        Ok(Self {
            marks: zeroed(depth)?,
            values: zeroed(depth)?,
        })
    }

    /// Computes the part's columns of `row`, and adds their entries to it. `b` holds the columns of B.
    /// A mask that lists the wanted columns must come with a part that has whole rows.
    pub(super) fn multiply<I: SparseIndex, S: Copy>(
        &mut self,
        Operands { loops, a, b, mask }: &Operands<'_, T, I, S>,
        row: usize,
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        let line = a.line(row);
        for (inner, value) in line.entries() {
            (self.marks[inner], self.values[inner]) = (Self::STORED, value);
        }
        let columns = part.columns.clone();
        let mut dots = |columns: &[I]| loops.dots((self, line, row), (*b, columns), part);
        let outcome = match mask.lists_wanted() {
            true => dots(mask.listed(row)),
            false => for_each_batch(columns, mask.listed(row), &mut dots),
        };
        for inner in line.indices() {
            self.marks[inner.index()] = 0;
        }
        outcome
    }
}

/// Calls `visit` with batches that between them hold the `columns` that are not `listed`, in order.
/// Which those are is unpredictable, so they are found without a branch.
fn for_each_batch<I: SparseIndex>(
    columns: Range<usize>,
    listed: &[I],
    visit: &mut dyn FnMut(&[I]) -> Result<()>,
) -> Result<()> {
    const BATCH: usize = 256;

    let mut listed = &listed[listed.partition_point(|col| col.index() < columns.start)..];
    let (mut batch, mut count) = ([I::default(); 2 * BATCH], 0);
    for first in columns.clone().step_by(BATCH) {
        let (span, mut is_wanted) = (first..columns.end.min(first + BATCH), [true; BATCH]);
        while let [col, rest @ ..] = listed
            && col.index() < span.end
        {
            (is_wanted[col.index() - first], listed) = (false, rest);
        }
        for (col, &is_wanted) in span.zip(&is_wanted) {
            batch[count] = I::truncate(col);
            count += usize::from(is_wanted);
        }
        if count >= BATCH {
            visit(&batch[..core::mem::take(&mut count)])?;
        }
    }
    visit(&batch[..count])
}

/// A row of A, which is also `spread`, times a column of B, or `None` if no term arises.
#[inline(always)]
pub(super) fn dot<T: Element, I: SparseIndex, A: Algebra<T>>(
    algebra: &A,
    (spread, row): (&Spread<T>, Line<'_, T, I>),
    column: Line<'_, T, I>,
) -> Option<A::Sum> {
    let (mut sum, mut has_term) = (algebra.identity(), false);
    let mut add = |a, b| {
        (sum, has_term) = (algebra.add(sum, algebra.multiply(a, b)), true);
        Some(sum)
    };
    let (length, last) = (column.indices().len(), algebra.absorbing());
    if length > row.indices().len().saturating_mul(ENTRIES_PER_SEARCH) {
        for (inner, a) in row.entries() {
            if let Ok(nth) = column.indices().binary_search(&I::truncate(inner)) {
                add(a, column.entry(nth).1);
            }
        }
    } else if last.is_some() || length <= SHORT {
        for (inner, b) in column.entries() {
            if spread.marks[inner] == Spread::<T>::STORED && add(spread.values[inner], b) == last {
                break;
            }
        }
    } else {
        column.for_each_marked(&spread.marks, Spread::<T>::STORED, |inner, b| {
            add(spread.values[inner], b);
        });
    }
    has_term.then_some(sum)
}
