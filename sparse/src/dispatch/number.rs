//! A number of any element type.

use tilewise_core::{DType, Element, c64};

/// What a schema calls `Scalar`: a real or complex number, made from any element type by `into`.
/// It holds every element exactly, an `i64` too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    nearest: c64,
    /// What an integer beyond 2⁵³ lost on its way into `nearest`.
    remainder: f64,
}

impl Number {
    /// Zero.
    pub const ZERO: Self = Self::complex(0.0, 0.0);
    /// One.
    pub const ONE: Self = Self::complex(1.0, 0.0);

    /// `re + i·im`.
    pub const fn complex(re: f64, im: f64) -> Self {
        Self {
            nearest: c64::new(re, im),
            remainder: 0.0,
        }
    }

    fn from_integer(integer: i128) -> Self {
        let nearest = integer as f64;
        Self {
            nearest: nearest.into(),
            remainder: (integer - nearest as i128) as f64,
        }
    }

    /// The number, if an `i64` holds it.
    fn integer(self) -> Option<i64> {
        match self.remainder {
            0.0 => self.nearest.checked_cast(),
            _ => self.long_integer(),
        }
    }

    /// The number, if an `i64` holds it and an `f64` does not.
    #[inline]
    pub(super) fn long_integer(self) -> Option<i64> {
        if self.remainder == 0.0 {
            return None;
        }
        i64::try_from(self.re() as i128 + self.remainder as i128).ok()
    }

    /// The nearest `f64` to the real part.
    pub const fn re(self) -> f64 {
        self.nearest.re
    }

    /// The imaginary part.
    pub const fn im(self) -> f64 {
        self.nearest.im
    }

    /// Whether the imaginary part is zero.
    pub const fn is_real(self) -> bool {
        self.nearest.im == 0.0
    }

    /// The nearest `T`.
    ///
    /// # Errors
    /// If `T` would drop an imaginary part, or is an integer type that does not hold the number.
    pub fn to<T: Element>(self) -> Result<T, super::DispatchError> {
        let nearest = match T::DTYPE.is_integer() {
            true => self.integer().and_then(i64::checked_cast),
            false => (T::DTYPE.is_complex() || self.is_real()).then(|| T::from_c64(self.nearest)),
        };
        nearest.ok_or_else(|| super::DispatchError::wrong_operand(T::DTYPE, self))
    }
}

impl<T: Element> From<T> for Number {
    fn from(value: T) -> Self {
        match T::DTYPE {
            DType::I64 => Self::from_integer(value.to_i64().into()),
            _ => Self::complex(value.to_c64().re, value.to_c64().im),
        }
    }
}

impl core::ops::Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            nearest: -self.nearest,
            remainder: -self.remainder,
        }
    }
}

impl core::ops::Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        if !(self.is_real() && other.is_real()) {
            return (self.nearest * other.nearest).into();
        }
        // Reals are multiplied as reals, since a complex product would give an infinity a NaN
        // imaginary part.
        let product = self.re() * other.re();
        let may_round = product.abs() >= (1u64 << f64::MANTISSA_DIGITS) as f64;
        match may_round.then(|| self.integer().zip(other.integer())) {
            Some(Some((a, b))) => Self::from_integer(i128::from(a) * i128::from(b)),
            _ => product.into(),
        }
    }
}

impl core::fmt::Display for Number {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        if let Some(integer) = self.long_integer() {
            return integer.fmt(f);
        }
        let is_long = |part: f64| part != 0.0 && !(1e-9..1e16).contains(&part.abs());
        match (
            self.is_real(),
            is_long(self.nearest.re) || is_long(self.nearest.im),
        ) {
            (true, false) => self.nearest.re.fmt(f),
            (false, false) => self.nearest.fmt(f),
            (true, true) => core::fmt::LowerExp::fmt(&self.nearest.re, f),
            (false, true) => core::fmt::LowerExp::fmt(&self.nearest, f),
        }
    }
}
