//! Diagonal products. Where the diagonals of A and of B run on from one row to the next, so do the
//! result's, and each pair of diagonals feeds the same one of them all along the stretch.
//!
//! Such rows need no counting, accumulator or sorting. Gaps only end a stretch, so nothing is padded.

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::{Output, Row};
use crate::memory::reserve;
use crate::structure::is_shifted;
use crate::{CsrView, Result, SparseIndex};

/// Whether `row` of the product is the one above, moved a column to the right. `b_runs_on` says
/// that of B's rows.
#[inline(always)]
pub(super) fn runs_on<T: Scalar, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    row: usize,
    b_runs_on: impl Fn(usize) -> bool,
) -> bool {
    is_shifted(a, row, 1) && a.lane(row).0.iter().all(|col| b_runs_on(col.index()))
}

/// For each pair of diagonals, in the order of a row's products, the result's diagonal that it feeds.
#[derive(Clone, Debug, Default)]
pub(super) struct Stretch<I> {
    targets: Vec<I>,
}

impl<I: SparseIndex> Stretch<I> {
    /// Starts a stretch at a row of the result that has the columns `result`.
    pub(super) fn start<T: Scalar>(&mut self, row: Row<'_, T, I>, result: &[I]) -> Result<()> {
        self.targets.clear();
        reserve(&mut self.targets, row.products())?;
        for (_, cols, _) in row.terms() {
            self.targets.extend(
                cols.iter()
                    .map(|col| I::truncate(result.partition_point(|other| other < col))),
            );
        }
        Ok(())
    }

    /// Writes the values of any row of the stretch.
    #[inline(always)]
    pub(super) fn values<T: Scalar>(&self, row: Row<'_, T, I>, out: Output<'_, T, I>) {
        let mut targets = &self.targets[..];
        for (factor, _, values) in row.terms() {
            let own;
            (own, targets) = targets.split_at(values.len());
            for (target, &value) in own.iter().zip(values) {
                let sum = &mut out.values[target.index()];
                *sum = sum.plus(factor.times(value));
            }
        }
    }
}
