//! The kernel `dots`: a dot product of a row of A and a column of B for each wanted position.
//!
//! The row is spread over an array, in which the column looks its entries up. So the time is that of
//! reading each wanted column, and each thread has a value and a byte for each inner index.

use alloc::vec::Vec;

use tilewise_core::Element;

use super::factor::{LINES_AHEAD, Line};
use super::output::Part;
use super::plan::Operands;
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// Searching a column for one index takes about as long as reading this many of its entries.
pub(super) const ENTRIES_PER_SEARCH: usize = 32;

/// A row of A as a dense array. Between rows, no index is marked.
#[derive(Debug)]
pub struct Spread<T> {
    pub(super) marks: Vec<u8>,
    pub(super) values: Vec<T>,
}

impl<T: Element> Spread<T> {
    /// The mark of an index at which the row has an entry.
    pub(super) const STORED: u8 = 1;
    pub(super) const BYTES_PER_INDEX: usize = size_of::<T>() + 1;

    pub(super) fn new(depth: usize) -> Result<Self> {
        Ok(Self {
            marks: zeroed(depth)?,
            values: zeroed(depth)?,
        })
    }

    /// Computes the part's columns of `row`, and adds their entries to it. `b` holds the columns of B.
    pub(super) fn multiply<I: SparseIndex, S: Copy>(
        &mut self,
        operands @ Operands { loops, a, b, mask }: &Operands<'_, T, I, S>,
        row: usize,
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        let line = a.line(row);
        for (inner, value) in line.entries() {
            (self.marks[inner], self.values[inner]) = (Self::STORED, value);
        }
        let longest_read = line.indices().len().saturating_mul(ENTRIES_PER_SEARCH);
        let outcome = mask.try_for_each_stretch(row, part.columns.clone(), |columns| {
            for col in columns {
                if !mask.lists_wanted() {
                    b.fetch(col + LINES_AHEAD);
                }
                let column = b.line(col);
                let sum = match column.indices().len() {
                    0 => None,
                    len if len > longest_read => dot_by_search(operands, line, column),
                    _ => loops.dot(self, column),
                };
                if let Some(sum) = sum {
                    part.push(col, loops.value(sum, row, col)?)?;
                }
            }
            Ok(())
        });
        for inner in line.indices() {
            self.marks[inner.index()] = 0;
        }
        outcome
    }
}

/// The dot product of a short row and a long column, which is searched for each of the row's indices.
fn dot_by_search<T: Element, I: SparseIndex, S: Copy>(
    Operands { loops, .. }: &Operands<'_, T, I, S>,
    row: Line<'_, T, I>,
    column: Line<'_, T, I>,
) -> Option<S> {
    row.entries().fold(None, |sum, (inner, a)| {
        let Ok(nth) = column.indices().binary_search(&I::truncate(inner)) else {
            return sum;
        };
        let sum = sum.unwrap_or_else(|| loops.empty_sum());
        Some(loops.add_term(sum, a, column.entry(nth).1))
    })
}
