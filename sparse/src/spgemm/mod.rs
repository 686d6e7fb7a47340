//! Sparse times sparse, a row at a time (Gustavson's method): count each row of the result, check
//! the total, allocate once, fill.
//!
//! All kernels but `dense` add a position's products to zero in the order of A's row, without
//! fusing. So they give the same bits, and can be mixed freely within a product and between runs.

mod accumulator;
mod block;
mod dense;
mod diagonal;
mod forecast;
mod hash;
mod merge;
mod operands;
mod plan;
mod rank;
mod worker;

pub(crate) use operands::in_best_format;
pub(crate) use plan::SpgemmKernel;
pub use plan::SpgemmPlan;
use tilewise_core::Scalar;

use crate::{CsrView, SparseIndex};

/// One row of A, with the matrix whose rows it combines.
#[derive(Clone, Copy)]
struct Row<'a, T, I> {
    cols: &'a [I],
    values: &'a [T],
    b: CsrView<'a, T, I>,
}

impl<'a, T: Scalar, I: SparseIndex> Row<'a, T, I> {
    #[inline(always)]
    fn new(a: CsrView<'a, T, I>, row: usize, b: CsrView<'a, T, I>) -> Self {
        let (cols, values) = a.lane(row);
        Self { cols, values, b }
    }

    /// The number of multiplications.
    #[inline(always)]
    fn products(&self) -> usize {
        self.cols
            .iter()
            .map(|col| self.b.span(col.index()..col.index() + 1).len())
            .sum()
    }

    /// Each entry's value, with the columns and values of the row of B that it scales.
    #[inline(always)]
    fn terms(&self) -> impl Iterator<Item = (T, &'a [I], &'a [T])> + use<'a, T, I> {
        let b = self.b;
        self.cols.iter().zip(self.values).map(
            #[inline(always)]
            move |(col, &factor)| {
                let (cols, values) = b.lane(col.index());
                (factor, cols, values)
            },
        )
    }
}

/// The room for one row of the result, or for several. The values start at zero.
struct Output<'a, T, I> {
    cols: &'a mut [I],
    values: &'a mut [T],
}
