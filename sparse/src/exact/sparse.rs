//! Products with a sparse result. Time and memory grow with the entries, never with the shape.

use alloc::vec::Vec;

use tilewise_core::{Element, ExactSum, MatrixView, Scalar};

use super::bound::Effort;
use super::extremes::magnitude;
use super::{Exact, Factor, Matrix, Result, largest, narrow};
use crate::{CooView, CsrView, SparseIndex, SparseTensor, SparseView, memory};

/// The rows or entries that a thread takes at a time.
const SHARE: usize = 256;

impl Exact<'_> {
    /// Refuses `a·b` if an entry of it overflows.
    #[inline(always)]
    pub(crate) fn sparse_product<T: Element, I: SparseIndex>(
        self,
        a: SparseView<'_, T, I>,
        b: SparseView<'_, T, I>,
    ) -> Result<()> {
        if const { T::DTYPE.is_integer() } {
            let bound = |view, side| {
                let (matrix, memo) = (Matrix::Sparse(view), None);
                Factor { matrix, memo }.bound(side, Effort::Peak, self)
            };
            if bound(a, 0)?.times(bound(b, 1)?) > largest::<T::Acc>() {
                return self.check_rows(a.to_coo()?.view(), b.to_coo()?.view());
            }
        }
        Ok(())
    }

    /// Computes exactly those rows whose magnitudes are large enough that they might overflow. Both
    /// factors are sorted by row.
    fn check_rows<T: Element, I: SparseIndex>(
        self,
        a: CooView<'_, T, I>,
        b: CooView<'_, T, I>,
    ) -> Result<()> {
        let row_of = |matrix: &CooView<'_, T, I>, row: usize| {
            let rows = matrix.row_indices();
            let start = rows.partition_point(|other| other.index() < row);
            start..start + rows[start..].partition_point(|other| other.index() == row)
        };
        let (peak, rows) = (self.peak(b.values()), a.row_indices());
        self.try_for_each((0..rows.len()).step_by(SHARE), |first| {
            let mut terms = Vec::new();
            let starts = (first..rows.len().min(first + SHARE))
                .filter(|&at| at == 0 || rows[at - 1].index() != rows[at].index());
            for entries in starts.map(|at| row_of(&a, rows[at].index())) {
                let weight: u128 = a.values()[entries.clone()]
                    .iter()
                    .map(|&x| magnitude(x))
                    .sum();
                if weight.saturating_mul(peak) <= largest::<T::Acc>() {
                    continue;
                }
                terms.clear();
                for left in entries {
                    let right = row_of(&b, a.column_indices()[left].index());
                    self.check_room::<(I, T, T)>(terms.len() + right.len())?;
                    memory::reserve(&mut terms, right.len())?;
                    let x = a.values()[left];
                    terms.extend(right.map(|at| (b.column_indices()[at], x, b.values()[at])));
                }
                terms.sort_unstable_by_key(|term| term.0.index());
                for entry in terms.chunk_by(|one, other| one.0.index() == other.0.index()) {
                    let sum = ExactSum::of(entry.iter().map(|&(_, x, y)| (x, y)));
                    narrow::<T::Acc>(sum.saturated())?;
                }
            }
            Ok(())
        })
    }

    /// Refuses `mask ∘ (a·b)` if an entry of it overflows.
    #[inline(always)]
    pub(crate) fn sampled_product<T: Scalar, I: SparseIndex>(
        self,
        mask: CsrView<'_, T, I>,
        a: MatrixView<'_, T>,
        b: MatrixView<'_, T>,
    ) -> Result<()> {
        if const { T::DTYPE.is_integer() } {
            self.check_samples(mask, a, b)
        } else {
            Ok(())
        }
    }

    fn check_samples<T: Scalar, I: SparseIndex>(
        self,
        mask: CsrView<'_, T, I>,
        a: MatrixView<'_, T>,
        b: MatrixView<'_, T>,
    ) -> Result<()> {
        // Working out a few samples is quicker than measuring all of both factors.
        if 16 * mask.values().len() >= a.rows() + b.columns() {
            let peaks = [a, b].map(|factor| self.dense_peak(factor.into()));
            let sizes = [a.columns() as u128, self.peak(mask.values())];
            if peaks.into_iter().chain(sizes).fold(1, u128::saturating_mul) <= largest::<T>() {
                return Ok(());
            }
        }
        self.try_for_each((0..a.rows()).step_by(SHARE), |first| {
            for row in first..a.rows().min(first + SHARE) {
                let (columns, factors) = mask.row(row).unwrap_or_default();
                for (column, factor) in columns.iter().zip(factors) {
                    let term = |inner| a.get(row, inner).zip(b.get(inner, column.index()));
                    let sum = ExactSum::of((0..a.columns()).filter_map(term)).saturated();
                    narrow::<T>(sum.saturating_mul(factor.to_i64().into()))?;
                }
            }
            Ok(())
        })
    }
}
