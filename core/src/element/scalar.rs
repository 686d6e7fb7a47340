//! The types that kernels compute in.

use super::{Element, activation, c32, c64};
use crate::simd::{ComplexVector, Simd, Vector};

/// An element type that is its own accumulator: `f32`, `f64`, `c32`, `c64`, `i32` or `i64`.
///
/// Arithmetic is spelt as methods because integers wrap here, in debug builds too.
pub trait Scalar: Element<Acc = Self> {
    /// A register's worth of this type on the instruction set `S`.
    type Vector<S: Simd>: Vector<Lane = Self, Simd = S>;

    /// `self + other`.
    fn plus(self, other: Self) -> Self;

    /// `self − other`.
    fn minus(self, other: Self) -> Self;

    /// `self · other`.
    fn times(self, other: Self) -> Self;

    /// `self / other`. An integer quotient rounds toward zero, and is zero if `other` is.
    fn over(self, other: Self) -> Self;

    /// `max(self, 0)`, keeping NaN. Complex values, which [`Epilogue::check`] refuses, pass through.
    ///
    /// [`Epilogue::check`]: crate::Epilogue::check
    #[inline(always)]
    fn relu(self) -> Self {
        self
    }

    /// `self · Φ(self)` for real floats; other types pass through.
    #[inline(always)]
    fn gelu(self) -> Self {
        self
    }
}

macro_rules! field_operations {
    () => {
        #[inline(always)]
        fn plus(self, other: Self) -> Self {
            self + other
        }

        #[inline(always)]
        fn minus(self, other: Self) -> Self {
            self - other
        }

        #[inline(always)]
        fn times(self, other: Self) -> Self {
            self * other
        }
    };
}

macro_rules! float_scalars {
    ($real:ty, $complex:ty, $vector:ident, $gelu:path) => {
        impl Scalar for $real {
            type Vector<S: Simd> = S::$vector;

            field_operations!();

            #[inline(always)]
            fn over(self, other: Self) -> Self {
                self / other
            }

            #[inline(always)]
            fn relu(self) -> Self {
                if self < 0.0 { 0.0 } else { self }
            }

            #[inline(always)]
            fn gelu(self) -> Self {
                $gelu(self)
            }
        }

        impl Scalar for $complex {
            type Vector<S: Simd> = ComplexVector<S::$vector>;

            field_operations!();

            #[inline(always)]
            fn over(self, other: Self) -> Self {
                // Scaling the divisor to about 1 keeps its squared norm in range.
                let scale = other.re.abs().max(other.im.abs());
                (self / scale) / (other / scale)
            }
        }
    };
}

float_scalars!(f32, c32, F32, activation::gelu_f32);
float_scalars!(f64, c64, F64, activation::gelu_f64);

macro_rules! integer_scalar {
    ($integer:ty, $vector:ident) => {
        impl Scalar for $integer {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn over(self, other: Self) -> Self {
                if other == 0 {
                    0
                } else {
                    self.wrapping_div(other)
                }
            }

            #[inline(always)]
            fn relu(self) -> Self {
                self.max(0)
            }
        }
    };
}

integer_scalar!(i32, I32);
integer_scalar!(i64, I64);
