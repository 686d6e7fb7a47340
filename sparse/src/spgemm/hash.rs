//! Rows summed in a hash table of their own size, for results too wide for a dense accumulator.

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::{Output, Row};
use crate::memory::reserve;
use crate::{Result, SparseIndex};

/// Open addressing with linear probing, at most a quarter full while that fits the first-level cache.
#[derive(Clone, Debug, Default)]
pub(super) struct Table<T, I> {
    cols: Vec<I>,
    /// All zero between rows.
    sums: Vec<T>,
    shift: u32,
}

impl<T: Scalar, I: SparseIndex> Table<T, I> {
    /// No column has this index, since the width itself fits the type.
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

    /// The slot that holds `col`, or else the empty one that is to.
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
    pub(super) fn count(&mut self, row: Row<'_, T, I>, products: usize) -> Result<usize> {
        self.reset(products.min(row.b().shape().1))?;
        let mut count = 0;
        for (_, cols, _) in row.terms() {
            for &col in cols {
                let slot = self.slot(col);
                count += usize::from(core::mem::replace(&mut self.cols[slot], col) != col);
            }
        }
        Ok(count)
    }

    /// Writes the values, and unless `is_known`, the columns.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        row: Row<'_, T, I>,
        is_known: bool,
        out: Output<'_, T, I>,
    ) -> Result<()> {
        self.reset(out.cols.len())?;
        if let Some(more) = self.cols.len().checked_sub(self.sums.len()) {
            reserve(&mut self.sums, more)?;
            self.sums.resize(self.cols.len(), T::ZERO);
        }
        let mut found = if is_known { out.cols.len() } else { 0 };
        for (factor, cols, values) in row.terms() {
            for (&col, &value) in cols.iter().zip(values) {
                let slot = self.slot(col);
                if let Some(next) = out.cols.get_mut(found) {
                    *next = col;
                }
                found += usize::from(core::mem::replace(&mut self.cols[slot], col) != col);
                self.sums[slot] = self.sums[slot].plus(factor.times(value));
            }
        }
        if !is_known {
            out.cols.sort_unstable();
        }
        for (&col, value) in out.cols.iter().zip(out.values) {
            let slot = self.slot(col);
            *value = core::mem::take(&mut self.sums[slot]);
        }
        Ok(())
    }
}
