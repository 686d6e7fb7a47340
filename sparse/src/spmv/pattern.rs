//! A pattern: each row adds up the elements of `x` that it names.

use core::slice;

use tilewise_core::{Element, Scalar};

use super::{Input, RowSums, SpmvCall, StoredKernel};
use crate::PatternView;
use crate::long_sum::{longest_chain, sum_in_blocks};

/// A row is summed in this many chains, so that no addition waits for the one before.
const CHAINS: usize = 4;

impl<T: Element> SpmvCall<'_, T> {
    /// For floats, which have no zero points.
    pub(crate) fn run_pattern(self, pattern: PatternView<'_>) -> StoredKernel {
        self.run(&pattern);
        StoredKernel::Csr
    }
}

impl<T: Element> RowSums<T> for PatternView<'_> {
    fn work_before(&self, row: usize) -> u64 {
        PatternView::work_before(self, row)
    }

    fn sum_rows(&self, first: usize, Input { x, .. }: Input<'_, T>, sums: &mut [T::Acc]) {
        let longest = CHAINS.saturating_mul(longest_chain::<T::Acc>());
        for (row, sum) in (first..).zip(sums) {
            let cols = self.lane(row);
            if cols.len() <= longest {
                *sum = sum_at(cols, x);
                continue;
            }
            let steps = (0..cols.len(), longest);
            sum_in_blocks::<_, 1>(slice::from_mut(sum), steps, &mut |block, sum| {
                sum[0] = sum_at(&cols[block], x);
            });
        }
    }
}

#[inline(always)]
fn sum_at<T: Element>(cols: &[u32], x: &[T]) -> T::Acc {
    let add = |sum: T::Acc, col: &u32| sum.plus(x[*col as usize].widen());
    let (groups, rest) = cols.as_chunks::<CHAINS>();
    let mut chains = [T::Acc::ZERO; CHAINS];
    for group in groups {
        for (chain, col) in chains.iter_mut().zip(group) {
            *chain = add(*chain, col);
        }
    }
    let [a, b, c, d] = chains;
    rest.iter().fold(a.plus(b).plus(c.plus(d)), add)
}
