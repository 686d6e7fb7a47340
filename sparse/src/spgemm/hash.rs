//! Rows summed in a hash table of their own size, for results too wide for a dense accumulator.

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::{Output, Row, Terms};
use crate::memory::reserve;
use crate::sorter::sort;
use crate::{Result, SparseIndex};

/// Open addressing with linear probing, at most a quarter full while that fits the first-level cache.
#[derive(Clone, Debug, Default)]
pub(super) struct Table<I> {
    cols: Vec<I>,
    shift: u32,
}

impl<I: SparseIndex> Table<I> {
    /// The marker of an empty slot. No column has the largest index, since the width itself must
    /// fit the type.
    fn empty() -> I {
        I::truncate(I::MAX)
    }

    /// Empties the table and sizes it for `entries` columns.
    fn reset(&mut self, entries: usize) -> Result<()> {
        let slots = ((if entries <= 512 { 4 } else { 2 }) * entries.max(1)).next_power_of_two();
        self.cols.clear();
        reserve(&mut self.cols, slots)?;
        self.cols.resize(slots, Self::empty());
        self.shift = u64::BITS - slots.ilog2();
        Ok(())
    }

    /// The slot that holds `col`, or else the empty slot where it belongs.
    #[inline(always)]
    fn slot(&self, col: I) -> usize {
        let mut slot =
            ((col.index() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize;
        while (self.cols[slot] != col) & (self.cols[slot] != Self::empty()) {
            slot = (slot + 1) & (self.cols.len() - 1);
        }
        slot
    }

    #[inline(never)]
    pub(super) fn count(&mut self, row: Row<'_, I>, products: usize) -> Result<usize> {
        self.reset(products.min(row.b().shape().1))?;
        let mut count = 0;
        for cols in row.runs() {
            for &col in cols {
                let slot = self.slot(col);
                count += usize::from(core::mem::replace(&mut self.cols[slot], col) != col);
            }
        }
        Ok(count)
    }

    /// Writes the columns of a row, in order. `cols` has room for exactly those.
    pub(super) fn list(&mut self, row: Row<'_, I>, cols: &mut [I]) -> Result<()> {
        self.count(row, cols.len())?;
        let found = self.cols.iter().filter(|&&col| col != Self::empty());
        cols.iter_mut()
            .zip(found)
            .for_each(|(slot, &col)| *slot = col);
        sort(cols);
        Ok(())
    }

    /// Writes a row. `sums` grows to have one for each slot, and is all zero between rows.
    #[inline(never)]
    pub(super) fn fill<T: Scalar>(
        &mut self,
        terms: Terms<'_, T, I>,
        sums: &mut Vec<T>,
        mut out: Output<'_, T, I>,
    ) -> Result<()> {
        self.reset(out.values.len())?;
        if let Some(more) = self.cols.len().checked_sub(sums.len()) {
            reserve(sums, more)?;
            sums.resize(self.cols.len(), T::ZERO);
        }
        let (wanted, mut found) = (out.cols.wanted().unwrap_or_default(), 0);
        for (factor, cols, values) in terms.iter() {
            for (&col, &value) in cols.iter().zip(values) {
                let slot = self.slot(col);
                if let Some(next) = wanted.get_mut(found) {
                    *next = col;
                }
                found += usize::from(core::mem::replace(&mut self.cols[slot], col) != col);
                sums[slot] = sums[slot].plus(factor.times(value));
            }
        }
        sort(wanted);
        for (&col, value) in out.cols.get().iter().zip(out.values) {
            *value = core::mem::take(&mut sums[self.slot(col)]);
        }
        Ok(())
    }
}
