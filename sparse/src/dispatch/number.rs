//! A number of any element type.

use tilewise_core::{Element, c64};

/// What a schema calls `Scalar`: a real or complex number, made from any element type by `into`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number(c64);

impl Number {
    /// Zero.
    pub const ZERO: Self = Self::complex(0.0, 0.0);
    /// One.
    pub const ONE: Self = Self::complex(1.0, 0.0);

    /// `re + i·im`.
    pub const fn complex(re: f64, im: f64) -> Self {
        Self(c64::new(re, im))
    }

    /// The real part.
    pub const fn re(self) -> f64 {
        self.0.re
    }

    /// The imaginary part.
    pub const fn im(self) -> f64 {
        self.0.im
    }

    /// Whether the imaginary part is zero.
    pub const fn is_real(self) -> bool {
        self.0.im == 0.0
    }

    /// The nearest `T`.
    ///
    /// # Errors
    /// If `T` would drop an imaginary part, or is an integer type that does not hold the number.
    pub fn to<T: Element>(self) -> Result<T, super::DispatchError> {
        let nearest = T::from_c64(self.0);
        let fits = match T::DTYPE.is_integer() {
            true => nearest.to_c64() == self.0,
            false => T::DTYPE.is_complex() || self.is_real(),
        };
        if !fits {
            return Err(super::DispatchError::wrong_operand(T::DTYPE, self));
        }
        Ok(nearest)
    }
}

impl<T: Element> From<T> for Number {
    fn from(value: T) -> Self {
        Self(value.to_c64())
    }
}

impl core::ops::Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        // A complex product would give a real infinity an imaginary NaN.
        match self.is_real() && other.is_real() {
            true => Self::complex(self.re() * other.re(), 0.0),
            false => Self(self.0 * other.0),
        }
    }
}

impl core::fmt::Display for Number {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let is_long = |part: f64| part != 0.0 && !(1e-9..1e16).contains(&part.abs());
        match (self.is_real(), is_long(self.0.re) || is_long(self.0.im)) {
            (true, false) => self.0.re.fmt(f),
            (false, false) => self.0.fmt(f),
            (true, true) => core::fmt::LowerExp::fmt(&self.0.re, f),
            (false, true) => core::fmt::LowerExp::fmt(&self.0, f),
        }
    }
}
