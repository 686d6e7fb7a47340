//! The functions of one accumulator that [`Scalar`] lacks. They have no branches and make no calls,
//! where that can be helped, so that they vectorise.

use tilewise_core::simd::{FloatVector, Simd, VectorOf};
use tilewise_core::{Element, Scalar, c32, c64};

/// Where a function is not defined for a type, the type keeps the default, which is never called.
pub(in crate::vector) trait Arithmetic: Scalar {
    const IS_ORDERED: bool = !Self::DTYPE.is_complex();
    const IS_REAL_FLOAT: bool = Self::IS_ORDERED && !Self::DTYPE.is_integer();

    fn absolute(self) -> Self;

    #[inline(always)]
    fn is_less(self, _: Self) -> bool {
        unreachable!("complex numbers have no order")
    }

    #[inline(always)]
    fn roots<S: Simd>(_: VectorOf<Self, S>) -> VectorOf<Self, S> {
        unreachable!("only real floats have a root")
    }

    #[inline(always)]
    fn exponential(self) -> Self {
        unreachable!("only real floats have an exponential")
    }

    /// `self / (1 + e⁻ᶻ)`. Where the denominator overflows it is zero, even for an infinite `self`.
    #[inline(always)]
    fn gated(self, z: Self) -> Self {
        let denominator = Self::ONE.plus(Self::ZERO.minus(z).exponential());
        match denominator == Self::from_f64(f64::INFINITY) {
            true => Self::ZERO,
            false => self.over(denominator),
        }
    }

    /// The smaller one, or NaN if either is.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if other.is_less(self) | is_nan(other) {
            other
        } else {
            self
        }
    }

    /// The larger one, or NaN if either is.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if self.is_less(other) | is_nan(other) {
            other
        } else {
            self
        }
    }
}

#[inline(always)]
#[allow(clippy::eq_op, reason = "only NaN differs from itself")]
fn is_nan<A: Scalar>(value: A) -> bool {
    value != value
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn absolute(self) -> Self {
                self.wrapping_abs()
            }

            #[inline(always)]
            fn is_less(self, other: Self) -> bool {
                self < other
            }
        }
    )*};
}

integers!(i32, i64);

/// Beyond `±limit`, `exp` is sure to overflow or to underflow to zero. `degree` is the degree of
/// the Taylor polynomial that is exact to the last bit on `|r| ≤ ln(2) / 2`.
macro_rules! floats {
    ($real:ident, $complex:ty, $bits:ty, limit: $limit:literal, degree: $degree:literal) => {
        impl Arithmetic for $real {
            #[inline(always)]
            fn absolute(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn is_less(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn roots<S: Simd>(vector: VectorOf<Self, S>) -> VectorOf<Self, S> {
                vector.sqrt()
            }

            /// `2ⁿ · exp(r)`, with `n` whole and `|r| ≤ ln(2) / 2`.
            #[inline(always)]
            fn exponential(self) -> Self {
                const FRACTION_BITS: u32 = $real::MANTISSA_DIGITS - 1;
                // Adding this rounds to a whole number, and leaves it in the low bits.
                const ROUNDER: $real = (3u64 << (FRACTION_BITS - 1)) as $real;
                const RECIPROCAL_FACTORIALS: [$real; $degree + 1] = {
                    let (mut terms, mut factorial, mut nth) = ([1.0; $degree + 1], 1.0, 1);
                    while nth <= $degree {
                        factorial *= nth as f64;
                        terms[nth] = (1.0 / factorial) as $real;
                        nth += 1;
                    }
                    terms
                };

                let x = self.clamp(-$limit, $limit);
                let shifted = x * core::$real::consts::LOG2_E + ROUNDER;
                let n = shifted - ROUNDER;
                let r = (x - n * LN_2_HIGH as $real) - n * LN_2_LOW as $real;
                let (mut sum, mut nth) = (RECIPROCAL_FACTORIALS[$degree], $degree);
                while nth > 0 {
                    nth -= 1;
                    sum = sum * r + RECIPROCAL_FACTORIALS[nth];
                }
                // 2ⁿ is applied in two halves, since it may itself be out of range.
                let n = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as $bits;
                let power = |n: $bits| {
                    let exponent = n.wrapping_add($real::MAX_EXP as $bits - 1);
                    $real::from_bits((exponent << FRACTION_BITS) as _)
                };
                sum * power(n >> 1) * power(n - (n >> 1))
            }
        }

        impl Arithmetic for $complex {
            #[inline(always)]
            fn absolute(self) -> Self {
                Self::from_f64(self.magnitude())
            }
        }
    };
}

/// `ln(2)` in two parts. The high part has only 15 bits, so that its product with an exponent is
/// exact.
const LN_2_HIGH: f64 = 0.693_145_751_953_125;
const LN_2_LOW: f64 = 1.428_606_820_309_417_3e-6;

floats!(f32, c32, i32, limit: 105.0, degree: 7);
floats!(f64, c64, i64, limit: 750.0, degree: 13);
