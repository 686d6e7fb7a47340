//! The types that tensors hold, and the types that their products are summed in.

mod activation;
mod dtype;
mod exact;
mod scalar;

use core::convert::identity;
use core::fmt::{Debug, Display};

use bytemuck::Pod;
pub use dtype::{DType, ParseDTypeError};
pub use exact::ExactSum;
pub use half::{bf16, f16};
pub use scalar::Scalar;

use crate::sealed::Sealed;
use crate::simd::{Simd, Vector, VectorOf};

/// A complex number made of two `f32`.
#[allow(non_camel_case_types)]
pub type c32 = num_complex::Complex<f32>;

/// A complex number made of two `f64`.
#[allow(non_camel_case_types)]
pub type c64 = num_complex::Complex<f64>;

/// A type that a tensor can hold: `f16`, `bf16`, `f32`, `f64`, `c32`, `c64`, `i8`, `i32` or `i64`.
pub trait Element: Sealed + Pod + Default + PartialEq + Debug + Display + Send + Sync {
    /// The type in which products are summed: `f32` for the 16-bit floats, `i32` for `i8`, and
    /// otherwise the type itself.
    type Acc: Scalar;

    /// This type as a value.
    const DTYPE: DType;
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;

    /// The same value in the accumulator type.
    fn widen(self) -> Self::Acc;

    /// The nearest value to a sum. Integers saturate.
    fn narrow(sum: Self::Acc) -> Self;

    /// The nearest `c64`, which is exact except for an `i64` beyond 2⁵³.
    fn to_c64(self) -> c64;

    /// The nearest value. A real type drops the imaginary part; an integer type rounds halves to
    /// even, saturates, and makes NaN zero.
    fn from_c64(value: c64) -> Self;

    /// Loads and widens one vector's worth of elements.
    ///
    /// # Panics
    ///
    /// If `source` is shorter than the vector.
    fn load_wide<S: Simd>(simd: S, source: &[Self]) -> VectorOf<Self::Acc, S>;

    /// Loads and widens as many elements as there are, up to a vector's worth, and zeroes the
    /// other lanes.
    #[inline(always)]
    fn load_wide_partial<S: Simd>(simd: S, source: &[Self]) -> VectorOf<Self::Acc, S> {
        if const { size_of::<Self>() == size_of::<Self::Acc>() } {
            Vector::load_partial(simd, bytemuck::cast_slice(source))
        } else {
            Vector::from_fn(simd, |lane| {
                source.get(lane).map_or(Element::ZERO, |x| x.widen())
            })
        }
    }

    /// The complex conjugate; a real value is its own.
    #[inline(always)]
    fn conj(self) -> Self {
        self
    }

    /// The nearest value to a real number, by the rules of [`from_c64`](Self::from_c64).
    #[inline]
    fn from_f64(value: f64) -> Self {
        Self::from_c64(c64::new(value, 0.0))
    }

    /// The real part of [`to_c64`](Self::to_c64).
    #[inline]
    fn to_f64(self) -> f64 {
        self.to_c64().re
    }

    /// The nearest value to an integer. An integer type saturates.
    #[inline]
    fn from_i64(value: i64) -> Self {
        match Self::DTYPE {
            DType::F64 | DType::C64 => Self::from_f64(value as f64),
            _ => Self::from_f64(integer_to_odd(value)),
        }
    }

    /// The nearest `i64`, by the rules of [`from_c64`](Self::from_c64). It is exact for every
    /// integer type.
    #[inline]
    fn to_i64(self) -> i64 {
        i64::from_c64(self.to_c64())
    }

    /// The nearest value of another type, by the rules of [`from_c64`](Self::from_c64).
    #[inline]
    fn cast<U: Element>(self) -> U {
        bytemuck::try_cast(self)
            .ok()
            .filter(|_| Self::DTYPE == U::DTYPE)
            .unwrap_or_else(|| match Self::DTYPE.is_integer() {
                true => U::from_i64(self.to_i64()),
                false => U::from_c64(self.to_c64()),
            })
    }

    /// Like [`cast`](Self::cast), but `None` if `U` is an integer type that does not hold the value.
    #[inline]
    fn checked_cast<U: Element>(self) -> Option<U> {
        let nearest: U = self.cast();
        let holds = match (Self::DTYPE.is_integer(), U::DTYPE.is_integer()) {
            (_, false) => true,
            (true, true) => nearest.to_i64() == self.to_i64(),
            // The float 2⁶³ saturates to `i64::MAX`, which converts back to 2⁶³. The round trip
            // alone would therefore accept it, so the range is checked as well.
            (false, true) => nearest.to_c64() == self.to_c64() && self.to_f64() < i64::MAX as f64,
        };
        holds.then_some(nearest)
    }

    /// The distance from zero.
    #[inline]
    fn magnitude(self) -> f64 {
        let c64 { re, im } = self.to_c64();
        if Self::DTYPE.is_complex() {
            libm::hypot(re, im)
        } else {
            re.abs()
        }
    }

    /// Whether no part is infinite or NaN.
    #[inline]
    fn is_finite(self) -> bool {
        let c64 { re, im } = self.to_c64();
        re.is_finite() && im.is_finite()
    }
}

/// Implements [`Element`] from the conversions that set a type apart.
macro_rules! element {
    (
        $type:ty => $acc:ty, $dtype:ident, $zero:expr, $one:expr,
        narrow: $narrow:expr, to_c64: $to:expr, from_c64: $from:expr, load: $load:expr
        $(, conj: $conj:expr)? $(, integer: $integer:ty)?
    ) => {
        impl Sealed for $type {}

        impl Element for $type {
            type Acc = $acc;

            const DTYPE: DType = DType::$dtype;
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)]
            fn widen(self) -> $acc {
                <$acc>::from(self)
            }

            #[inline(always)]
            fn narrow(sum: $acc) -> Self {
                $narrow(sum)
            }

            #[inline]
            fn to_c64(self) -> c64 {
                $to(self)
            }

            #[inline]
            fn from_c64(value: c64) -> Self {
                $from(value)
            }

            #[inline(always)]
            fn load_wide<S: Simd>(simd: S, source: &[Self]) -> VectorOf<$acc, S> {
                $load(simd, source)
            }

            $(#[inline(always)]
            fn conj(self) -> Self {
                $conj(self)
            })?

            $(#[inline(always)]
            fn from_i64(value: i64) -> Self {
                value.clamp(<$integer>::MIN.to_i64(), <$integer>::MAX.to_i64()) as $integer
            }

            #[inline(always)]
            fn to_i64(self) -> i64 {
                i64::from(self)
            })?
        }
    };
}

#[inline]
fn real(value: impl Into<f64>) -> c64 {
    c64::new(value.into(), 0.0)
}

/// Rounds to odd: `value` itself if an `f32` holds it, and otherwise whichever neighbouring `f32`
/// has its last bit set. Unlike rounding to nearest, this never lands on a tie of a narrower type,
/// so rounding the result to `f16` or `bf16` gives the same as rounding `value` directly.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let inexact = f64::from(nearest) != value && !value.is_nan();
    let too_far = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(too_far)) | u32::from(inexact))
}

/// Rounds an integer with more bits than an `f64` holds to odd, as [`round_to_odd`] does, so that
/// rounding the result to a narrower float gives the same as rounding `value` directly.
#[inline]
fn integer_to_odd(value: i64) -> f64 {
    const SPARE: i64 = (1 << (i64::BITS - f64::MANTISSA_DIGITS)) - 1;
    match value.unsigned_abs() >> f64::MANTISSA_DIGITS {
        0 => value as f64,
        // The sum carries into the lowest bit that is kept if any spare bit is set.
        _ => ((value | ((value & SPARE) + SPARE)) & !SPARE) as f64,
    }
}

element!(f16 => f32, F16, f16::ZERO, f16::ONE,
    narrow: f16::from_f32, to_c64: real, from_c64: |z: c64| f16::from_f32(round_to_odd(z.re)),
    load: S::load_f16);
element!(bf16 => f32, BF16, bf16::ZERO, bf16::ONE,
    narrow: bf16::from_f32, to_c64: real, from_c64: |z: c64| bf16::from_f32(round_to_odd(z.re)),
    load: S::load_bf16);
element!(f32 => f32, F32, 0.0, 1.0,
    narrow: identity, to_c64: real, from_c64: |z: c64| z.re as f32,
    load: Vector::load);
element!(f64 => f64, F64, 0.0, 1.0,
    narrow: identity, to_c64: real, from_c64: |z: c64| z.re,
    load: Vector::load);
element!(c32 => c32, C32, c32::new(0.0, 0.0), c32::new(1.0, 0.0),
    narrow: identity, to_c64: |z: c32| c64::new(z.re.into(), z.im.into()),
    from_c64: |z: c64| c32::new(z.re as f32, z.im as f32),
    load: Vector::load, conj: |z: c32| c32::new(z.re, -z.im));
element!(c64 => c64, C64, c64::new(0.0, 0.0), c64::new(1.0, 0.0),
    narrow: identity, to_c64: identity, from_c64: identity,
    load: Vector::load, conj: |z: c64| c64::new(z.re, -z.im));
element!(i8 => i32, I8, 0, 1,
    narrow: |sum: i32| sum.clamp(i8::MIN.into(), i8::MAX.into()) as i8,
    to_c64: real, from_c64: |z: c64| libm::rint(z.re) as i8,
    load: S::load_i8, integer: i8);
element!(i32 => i32, I32, 0, 1,
    narrow: identity, to_c64: real, from_c64: |z: c64| libm::rint(z.re) as i32,
    load: Vector::load, integer: i32);
element!(i64 => i64, I64, 0, 1,
    narrow: identity, to_c64: |n: i64| real(n as f64), from_c64: |z: c64| libm::rint(z.re) as i64,
    load: Vector::load, integer: i64);
