//! Keeping a long sum accurate in single precision.
//!
//! The error of a sum that adds one term after another grows with the number of terms, and an `f32`
//! sum of equal terms stops growing after 2²⁴ of them. So sums are taken in three levels. A kernel
//! adds at most a [`chain`] of terms in its registers. A running sum adds at most [`PASSES`] such
//! chains, and is then [carried](carry) into a total with no further loss. Integer sums are exact
//! and double precision has digits to spare, so neither needs this.

use tilewise_core::{DType, Scalar};

/// The most passes along k that add to one running sum.
pub(crate) const PASSES: usize = 512;

/// Whether products of this type are summed in single precision, and so need these levels.
pub(crate) const fn is_single(dtype: DType) -> bool {
    matches!(dtype.accumulator(), DType::F32 | DType::C32)
}

/// The most terms that one lane of a kernel adds in a row. A complex step rounds twice, so it gets
/// half as many.
pub(crate) const fn chain(dtype: DType) -> usize {
    match dtype.accumulator() {
        DType::F32 => 1024,
        DType::C32 => 512,
        _ => usize::MAX,
    }
}

/// Kahan's summation: adds single-precision running sums to their totals, and leaves in each
/// running sum the rounding error of that addition.
#[inline]
pub(crate) fn carry<A: Scalar>(totals: &mut [A], sums: &mut [A]) {
    if is_single(A::DTYPE) {
        carry_parts(
            bytemuck::cast_slice_mut(totals),
            bytemuck::cast_slice_mut(sums),
        );
    }
}

fn carry_parts(totals: &mut [f32], sums: &mut [f32]) {
    for (total, sum) in totals.iter_mut().zip(sums) {
        let new = *total + *sum;
        // The rounding error of an infinite total would compute as NaN, so it is dropped.
        *sum = if new.is_finite() {
            *sum - (new - *total)
        } else {
            0.0
        };
        *total = new;
    }
}
