//! Sparse times sparse, a row at a time (Gustavson's method): count each row of the result, check
//! the total, allocate once, fill. Only one thread with short rows skips the count.
//!
//! All kernels but `dense` add a position's products to zero in the order of A's row, without
//! fusing, and leave a very long row of A to `long_row`. So they give the same bits, and can be
//! mixed freely within a product and between runs.
//!
//! Whatever reads only patterns is generic over the index type alone, and is compiled once for all
//! element types.

mod accumulator;
mod analysis;
mod batch;
mod bitmap;
mod block;
mod count;
mod dense;
mod diagonal;
mod expansion;
mod fill;
mod forecast;
mod hash;
mod long_row;
mod merge;
mod operands;
mod passes;
mod plan;
mod rank;
mod row;
mod short_rows;
mod top;

use core::ops::Range;

pub(crate) use analysis::SpgemmKernel;
pub use plan::{SpgemmPlan, SymbolicSpgemm};
pub use top::top_n;

use self::row::{Operands, Patterns, Row, Terms};

/// The room for one row of the result, or for several. The values start at zero.
struct Output<'a, T, I> {
    cols: Columns<'a, I>,
    values: &'a mut [T],
}

/// The columns of some entries of the result.
enum Columns<'a, I> {
    /// An earlier run has found them.
    Known(&'a [I]),
    /// They are yet to be written.
    Wanted(&'a mut [I]),
}

impl<'a, I> Columns<'a, I> {
    #[inline(always)]
    fn get(&self) -> &[I] {
        match self {
            Self::Known(cols) => cols,
            Self::Wanted(cols) => cols,
        }
    }

    #[inline(always)]
    fn wanted(&mut self) -> Option<&mut [I]> {
        match self {
            Self::Known(_) => None,
            Self::Wanted(cols) => Some(cols),
        }
    }

    #[inline(always)]
    fn part(&mut self, span: Range<usize>) -> Columns<'_, I> {
        match self {
            Self::Known(cols) => Columns::Known(&cols[span]),
            Self::Wanted(cols) => Columns::Wanted(&mut cols[span]),
        }
    }

    /// Splits the first `len` off.
    fn take(&mut self, len: usize) -> Self {
        match self {
            Self::Known(cols) => Self::Known(cols.split_off(..len).unwrap_or_default()),
            Self::Wanted(cols) => Self::Wanted(crate::split::take(cols, len)),
        }
    }
}
