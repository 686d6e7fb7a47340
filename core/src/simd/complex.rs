//! Complex lanes, stored as they lie in memory: real and imaginary parts in turn.

use core::ops::{Add, Mul, Sub};

use num_complex::Complex;

use super::{FloatVector, Vector};
use crate::sealed::Sealed;
use crate::{Element, Scalar};

/// A vector of complex numbers, each in two lanes of the real vector `V`.
#[derive(Clone, Copy, Debug)]
pub struct ComplexVector<V>(V);

impl<V: FloatVector> ComplexVector<V> {
    /// `re + im·i` in every pair of lanes.
    #[inline(always)]
    fn pairs(simd: V::Simd, re: V::Lane, im: V::Lane) -> V {
        V::from_fn(simd, |lane| if lane % 2 == 0 { re } else { im })
    }

    #[inline(always)]
    fn times_i(self) -> V {
        let one = V::Lane::ONE;
        self.0.swap_pairs() * Self::pairs(self.0.simd(), V::Lane::ZERO.minus(one), one)
    }

    /// `self · (re + im·i) + addend`, computed as `self · re + (self · i) · im + addend`. Products
    /// with the same `self` share `self · i`, so each costs only two fused multiply-adds.
    #[inline(always)]
    fn parts_mul_add(self, re: V, im: V, addend: Self) -> Self {
        Self(self.times_i().mul_add(im, self.0.mul_add(re, addend.0)))
    }
}

impl<V> Sealed for ComplexVector<V> {}

impl<V: FloatVector> Vector for ComplexVector<V>
where
    Complex<V::Lane>: Scalar,
{
    type Simd = V::Simd;
    type Lane = Complex<V::Lane>;

    const LANES: usize = V::LANES / 2;

    #[inline(always)]
    fn simd(self) -> V::Simd {
        self.0.simd()
    }

    #[inline(always)]
    fn splat(simd: V::Simd, value: Self::Lane) -> Self {
        Self(Self::pairs(simd, value.re, value.im))
    }

    #[inline(always)]
    unsafe fn read(simd: V::Simd, source: *const Self::Lane) -> Self {
        // SAFETY: the caller's promise; a complex number is two reals.
        Self(unsafe { V::read(simd, source.cast()) })
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut Self::Lane) {
        // SAFETY: as in `read`.
        unsafe { self.0.write(target.cast()) }
    }

    #[inline(always)]
    unsafe fn read_partial(simd: V::Simd, source: *const Self::Lane, count: usize) -> Self {
        // SAFETY: as in `read`.
        Self(unsafe { V::read_partial(simd, source.cast(), 2 * count) })
    }

    #[inline(always)]
    unsafe fn write_partial(self, target: *mut Self::Lane, count: usize) {
        // SAFETY: as in `read`.
        unsafe { self.0.write_partial(target.cast(), 2 * count) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let [re, im] = factor.0.spread_pairs();
        self.parts_mul_add(re, im, addend)
    }

    #[inline(always)]
    fn scaled_add(self, scale: Self::Lane, addend: Self) -> Self {
        let simd = self.simd();
        self.parts_mul_add(V::splat(simd, scale.re), V::splat(simd, scale.im), addend)
    }

    #[inline(always)]
    fn scaled_add_parts(self, scale: Self::Lane, [re, im]: [Self; 2]) -> [Self; 2] {
        [
            Self(self.0.scaled_add(scale.re, re.0)),
            Self(self.0.scaled_add(scale.im, im.0)),
        ]
    }

    #[inline(always)]
    fn join_parts([re, im]: [Self; 2]) -> Self {
        Self(re.0 + im.times_i())
    }

    #[inline(always)]
    fn pin(self) {
        self.0.pin();
    }

    #[inline(always)]
    fn sum(self) -> Self::Lane {
        let lanes = self.lanes();
        lanes[1..Self::LANES]
            .iter()
            .fold(lanes[0], |sum, &lane| sum.plus(lane))
    }

    #[inline(always)]
    fn conj(self) -> Self {
        let one = V::Lane::ONE;
        Self(self.0 * Self::pairs(self.simd(), one, V::Lane::ZERO.minus(one)))
    }
}

impl<V: FloatVector> Add for ComplexVector<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl<V: FloatVector> Sub for ComplexVector<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl<V: FloatVector> Mul for ComplexVector<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let [re, im] = other.0.spread_pairs();
        self.parts_mul_add(re, im, Self(V::zero(self.0.simd())))
    }
}
