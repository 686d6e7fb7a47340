//! The kernel `accumulator`: each entry in a row of A adds a row of B to an array of sums.
//!
//! It takes time by the terms of the whole product, but a term that the mask leaves out costs only
//! the look at its mark. Each thread has a sum, an index and two bytes for each column.

use alloc::vec::Vec;

use tilewise_core::Element;

use super::factor::{Line, Lines};
use super::output::Part;
use super::plan::Operands;
use crate::memory::{with_capacity, zeroed};
use crate::sorter::sort;
use crate::{Result, SparseIndex};

/// Sorting a column into place takes about as long as passing over this many flags.
const FLAGS_PER_SORTED_COLUMN: usize = 16;

/// The sums of one row. Between rows, every sum is the identity and every byte is zero.
#[derive(Debug)]
pub struct Accumulator<I, S> {
    sums: Vec<S>,
    /// One at each column that the mask lists.
    marks: Vec<u8>,
    /// The mark of the columns that are wanted, or `None` if all are.
    wanted: Option<u8>,
    /// One at each column that has a term.
    flags: Vec<u8>,
    /// Those columns as they came, and room for one more.
    touched: Vec<I>,
    count: usize,
}

impl<I: SparseIndex, S: Copy> Accumulator<I, S> {
    pub(super) const BYTES_PER_COLUMN: usize = size_of::<S>() + size_of::<I>() + 2;

    pub(super) fn new(width: usize, identity: S) -> Result<Self> {
        let mut sums = with_capacity(width)?;
        sums.resize(width, identity);
        Ok(Self {
            sums,
            marks: zeroed(width)?,
            wanted: None,
            flags: zeroed(width)?,
            touched: zeroed(width.saturating_add(1))?,
            count: 0,
        })
    }

    /// Computes `row` of the product, and adds its entries to `part`.
    pub(super) fn multiply<T: Element>(
        &mut self,
        Operands { loops, a, b, mask }: &Operands<'_, T, I, S>,
        row: usize,
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        let listed = mask.listed(row);
        self.wanted = (!listed.is_empty()).then_some(mask.lists_wanted().into());
        listed.iter().for_each(|col| self.marks[col.index()] = 1);
        loops.accumulate(self, a.line(row), *b);
        listed.iter().for_each(|col| self.marks[col.index()] = 0);

        self.sort_touched(mask.lists_wanted().then_some(listed));
        let (identity, mut outcome) = (loops.empty_sum(), Ok(()));
        for col in self.touched[..self.count].iter().map(|col| col.index()) {
            self.flags[col] = 0;
            let sum = core::mem::replace(&mut self.sums[col], identity);
            outcome = outcome.and_then(|()| part.push(col, loops.value(sum, row, col)?));
        }
        outcome
    }

    /// Puts the touched columns in order: by reading the flags at the `candidates`, or at all the
    /// columns if there are none, unless so few are set that sorting is faster.
    fn sort_touched(&mut self, candidates: Option<&[I]>) {
        let places = candidates.map_or(self.flags.len(), <[I]>::len);
        if self.count < places / FLAGS_PER_SORTED_COLUMN {
            return sort(&mut self.touched[..self.count]);
        }
        let mut count = 0;
        let mut offer = |col: usize| {
            self.touched[count] = I::truncate(col);
            count += usize::from(self.flags[col]);
        };
        match candidates {
            Some(candidates) => candidates.iter().for_each(|col| offer(col.index())),
            None => (0..places).for_each(offer),
        }
    }

    /// Starts a row, and adds each of its wanted terms by `add_term`.
    #[inline(always)]
    pub(super) fn add_row<T: Element>(
        &mut self,
        row: Line<'_, T, I>,
        b: Lines<'_, T, I>,
        add_term: impl Fn(S, T, T) -> S,
    ) {
        let (sums, flags) = (&mut self.sums[..], &mut self.flags[..]);
        let (touched, mut count) = (&mut self.touched[..], 0);
        for (factor, line) in b.named_by(row) {
            let mut add = |col: usize, value| {
                sums[col] = add_term(sums[col], factor, value);
                // The column is always written down, and kept only if it is new. That spares a branch.
                touched[count] = I::truncate(col);
                count += usize::from(core::mem::replace(&mut flags[col], 1) == 0);
            };
            match self.wanted {
                Some(wanted) => line.for_each_marked(&self.marks, wanted, add),
                None => line.entries().for_each(|(col, value)| add(col, value)),
            }
        }
        self.count = count;
    }
}
