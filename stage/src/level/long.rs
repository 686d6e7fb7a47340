//! Keeping a long sum accurate in single precision.
//!
//! The error of a sum that adds one term after another grows with the number of terms, and an `f32`
//! sum of equal terms stops growing after 2²⁴ of them. So sums are taken in three levels. A kernel
//! adds at most a [`chain`] of terms in its registers. A running sum adds at most [`PASSES`] such
//! chains, and is then [carried](carry) into a total with no further loss. Integer sums are exact
//! and double precision has digits to spare, so neither needs this.

use tilewise_core::simd::{Isa, Kernel, Simd};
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

/// Up to this many slices of a sum are simply added. A sum of `f32` is then rounded at most
/// 1024 + 512 + 48 times on the way from any term, which is within the promised 10⁻⁴.
pub(crate) const PLAIN_SLICES: usize = 48;

/// How many elements [`Totals`] needs for each sum of this many slices.
pub(crate) const fn totals_room(dtype: DType, slices: usize) -> usize {
    if is_single(dtype) && slices > PLAIN_SLICES {
        2
    } else {
        1
    }
}

/// The totals of several sets of sums.
pub(super) struct Totals<'a, A> {
    values: &'a mut [A],
    /// What each total has lost to rounding so far. It is empty if that does not matter.
    errors: &'a mut [A],
}

impl<'a, A: Scalar> Totals<'a, A> {
    /// `length` zeros, for this many slices.
    pub(super) fn new(room: &'a mut [A], length: usize, slices: usize) -> Self {
        let room = &mut room[..length * totals_room(A::DTYPE, slices)];
        room.fill(A::ZERO);
        let (values, errors) = room.split_at_mut(length);
        Self { values, errors }
    }

    pub(super) fn add(&mut self, isa: Isa, sums: &[A]) {
        if is_single(A::DTYPE) && !self.errors.is_empty() {
            isa.run(Add(self.errors, sums));
            carry(isa, self.values, self.errors);
        } else {
            isa.run(Add(self.values, sums));
        }
    }

    pub(super) fn into_values(self) -> &'a mut [A] {
        self.values
    }
}

/// Adds the second slice to the first.
struct Add<'a, A>(&'a mut [A], &'a [A]);

impl<A: Scalar> Kernel for Add<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (total, &sum) in self.0.iter_mut().zip(self.1) {
            *total = total.plus(sum);
        }
    }
}

/// Kahan's summation: adds single-precision running sums to their totals, and leaves in each
/// running sum the rounding error of that addition.
#[inline]
pub(crate) fn carry<A: Scalar>(isa: Isa, totals: &mut [A], sums: &mut [A]) {
    if is_single(A::DTYPE) {
        isa.run(Carry {
            totals: bytemuck::cast_slice_mut(totals),
            sums: bytemuck::cast_slice_mut(sums),
        });
    }
}

struct Carry<'a> {
    totals: &'a mut [f32],
    sums: &'a mut [f32],
}

impl Kernel for Carry<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (total, sum) in self.totals.iter_mut().zip(self.sums) {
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
}
