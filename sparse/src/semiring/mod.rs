//! Products over other semirings than plus-times, and under masks, as graph algorithms need them.
//!
//! ```
//! use tilewise_core::Serial;
//! use tilewise_sparse::semiring::{Factor, Mask, Semiring};
//! use tilewise_sparse::{KernelDispatcher, Pattern, SparseOptions};
//!
//! // The edges of a complete graph of four vertices, each from its higher end to its lower.
//! let lower: Pattern = Pattern::new((4, 4), vec![0, 0, 1, 3, 6], vec![0, 0, 1, 0, 1, 2])?;
//! let (l, mask) = (Factor::<i32>::pattern(lower.view()), Mask::Within(lower.view()));
//!
//! let options = SparseOptions::new();
//! let plan = KernelDispatcher::plan_semiring(&Semiring::PlusPair, l, l.transposed(), mask, options)?;
//! let triangles: i32 = plan.run(&Serial)?.values().iter().sum();
//! assert_eq!(triangles, 4);
//! # Ok::<(), tilewise_sparse::SparseError>(())
//! ```
//!
//! An absent entry contributes nothing. A sparse result has an entry wherever a term arose and the
//! mask allows it; a dense result holds the sum's identity everywhere else. Every kernel adds an
//! entry's terms in the order of the inner index, so all give the same bits on any number of threads.
//!
//! A sparse vector is a matrix of one row.

mod accumulator;
mod algebra;
mod choice;
mod dense;
mod dots;
mod factor;
mod loops;
mod named;
mod output;
mod plan;
mod sort;

use core::ops::Range;

pub use algebra::Algebra;
pub(crate) use choice::SemiringKernel;
pub use dense::spmm;
pub(crate) use dense::spmm_by;
pub use factor::Factor;
pub(crate) use loops::Loops;
pub use named::{Ordered, Semiring};
pub use plan::SemiringPlan;

use crate::error::check_operand;
use crate::{PatternView, Result, SparseIndex};

/// The positions of a product that are computed. A mask is structural: no value counts, only where
/// its pattern has entries.
#[derive(Clone, Copy, Debug)]
pub enum Mask<'a, I = u32> {
    /// Every position.
    All,
    /// The positions of this pattern.
    Within(PatternView<'a, I>),
    /// The positions that this pattern lacks, which make a complemented mask.
    Outside(PatternView<'a, I>),
}

impl<'a, I: SparseIndex> Mask<'a, I> {
    fn pattern(&self) -> Option<PatternView<'a, I>> {
        match *self {
            Self::All => None,
            Self::Within(pattern) | Self::Outside(pattern) => Some(pattern),
        }
    }

    fn check(&self, result: (usize, usize)) -> Result<()> {
        let shape = self.pattern().map_or(result, |pattern| pattern.shape());
        check_operand("the mask", shape, result)
    }

    fn nnz(&self) -> usize {
        match self {
            Self::All => 0,
            Self::Within(pattern) | Self::Outside(pattern) => pattern.nnz(),
        }
    }

    /// Whether the columns that [`listed`](Self::listed) gives are the ones to compute. Otherwise
    /// they are the ones to leave out.
    #[inline]
    fn lists_wanted(&self) -> bool {
        matches!(self, Self::Within(_))
    }

    /// The columns that the pattern has in `row`.
    #[inline]
    fn listed(&self, row: usize) -> &'a [I] {
        self.pattern().map_or(&[], |pattern| pattern.lane(row))
    }

    /// Whether it is plain that nothing is wanted of `row`.
    #[inline]
    fn skips(&self, row: usize) -> bool {
        self.lists_wanted() && self.listed(row).is_empty()
    }

    /// Calls `visit` with stretches that between them hold the wanted `columns` of `row`, in order.
    #[inline(always)]
    fn try_for_each_stretch(
        &self,
        row: usize,
        columns: Range<usize>,
        mut visit: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let span = |pattern: PatternView<'a, I>| {
            &pattern.into_storage().1[pattern.span_within(row, columns.clone())]
        };
        let mut start = columns.start;
        for col in self.pattern().map_or(&[][..], span) {
            let col = col.index();
            let stretch = match self.lists_wanted() {
                true => col..col + 1,
                false => core::mem::replace(&mut start, col + 1)..col,
            };
            if !stretch.is_empty() {
                visit(stretch)?;
            }
        }
        match self.lists_wanted() || start == columns.end {
            true => Ok(()),
            false => visit(start..columns.end),
        }
    }
}
