//! Sums of so many terms that single precision would lose them.
//!
//! A chain is a sum that adds one term after another. Each addition rounds by up to 2⁻²⁴ of the sum
//! so far, so an `f32` chain of ones stops growing at 2²⁴. Kernels therefore never let a chain pass
//! [`longest_chain`] terms. A longer sum is cut into blocks, which the same kernel sums, and the
//! blocks are added up by Kahan's method, whose error does not grow with their number. The cuts
//! depend on the pattern alone.

use core::ops::Range;

use tilewise_core::{DType, Scalar};

use crate::SparseIndex;

/// Whether long sums of `A` need blocks. Integers do not round, and a double-precision chain of
/// 2³² terms is still within 5·10⁻⁷.
pub(crate) const fn needs_blocks<A: Scalar>() -> bool {
    matches!(A::DTYPE, DType::F32 | DType::C32)
}

/// The most terms that are added one after another. In single precision, the relative error of such
/// a sum is at most 1024 · 2⁻²⁴ = 6·10⁻⁵ if the terms have one sign.
pub(crate) const fn longest_chain<A: Scalar>() -> usize {
    if needs_blocks::<A>() {
        1024
    } else {
        usize::MAX
    }
}

/// Moves `partial` into `total`, and leaves in `partial` the little that was rounded away.
#[inline]
pub(crate) fn carry<A: Scalar>(total: &mut A, partial: &mut A) {
    let sum = total.plus(*partial);
    let lost = total.minus(sum).plus(*partial);
    // For an infinite sum the subtraction gives NaN, which must not be carried on.
    let is_finite = lost.minus(lost) == A::ZERO;
    (*total, *partial) = (sum, if is_finite { lost } else { A::ZERO });
}

/// Adds `term` to `total`. `lost` starts at zero, and keeps what the additions have rounded away.
#[inline]
pub(crate) fn add<A: Scalar>(total: &mut A, lost: &mut A, term: A) {
    if const { needs_blocks::<A>() } {
        *lost = lost.plus(term);
        carry(total, lost);
    } else {
        *total = total.plus(term);
    }
}

/// Cuts `span` into blocks of `len`.
pub(crate) fn blocks(span: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = span.end;
    span.step_by(len)
        .map(move |start| start..end.min(start.saturating_add(len)))
}

/// Overwrites up to `N` `totals` with sums over `steps`, which `sum_block` takes `len` at a time.
#[inline(never)]
pub(crate) fn sum_in_blocks<A: Scalar, const N: usize>(
    totals: &mut [A],
    (steps, len): (Range<usize>, usize),
    sum_block: &mut dyn FnMut(Range<usize>, &mut [A]),
) {
    let (mut sums, mut lost) = ([A::ZERO; N], [A::ZERO; N]);
    let sums = &mut sums[..totals.len()];
    totals.fill(A::ZERO);
    for block in blocks(steps, len) {
        sum_block(block, sums);
        for ((total, lost), &sum) in totals.iter_mut().zip(&mut lost).zip(&*sums) {
            add(total, lost, sum);
        }
    }
}

/// The first of `rows` that has more than `longest` entries.
pub(crate) fn first_long_row<I: SparseIndex>(
    offsets: &[I],
    rows: Range<usize>,
    longest: usize,
) -> Option<usize> {
    // Rows are tested in groups. A group with few entries in total has no long row, and is skipped.
    // The next group is then a little larger, and after a failure it is half as large.
    let (mut row, mut group) = (rows.start, rows.len());
    while row < rows.end {
        let end = rows.end.min(row + group);
        if offsets[end].index() - offsets[row].index() <= longest {
            (row, group) = (end, group + 1);
        } else if group > 1 {
            group /= 2;
        } else {
            return Some(row);
        }
    }
    None
}
