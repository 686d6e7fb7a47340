//! The rules by which a value in a file becomes an element.

use std::fmt;

use tilewise_core::{Element, c64};

use super::error::{ErrorKind, Result};
use super::warning::{Warning, Warnings};

/// A value exactly as a file gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(i128),
    Real(f64),
    Complex(c64),
}

impl Number {
    /// The exact value of an element.
    pub(super) fn of<T: Element>(element: T) -> Self {
        match T::DTYPE {
            dtype if dtype.is_complex() => Self::Complex(element.to_c64()),
            dtype if dtype.is_integer() => Self::Integer(element.to_i64().into()),
            _ => Self::Real(element.to_f64()),
        }
    }

    #[inline(always)]
    pub(super) fn nearest(self) -> c64 {
        match self {
            // The conversion from i64 is one instruction, and the one from i128 is a call.
            Self::Integer(n) => i64::try_from(n)
                .map_or_else(|_| n as f64, |n| n as f64)
                .into(),
            Self::Real(real) => real.into(),
            Self::Complex(complex) => complex,
        }
    }

    /// The value, if it is a whole number.
    #[inline(always)]
    pub(super) fn whole(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Real(re) | Self::Complex(c64 { re, im: 0.0 }) => {
                (re.fract() == 0.0 && re.abs() < i128::MAX as f64).then_some(re as i128)
            }
            Self::Complex(_) => None,
        }
    }

    /// The nearest `T`, unless that overflows, or drops a fraction or an imaginary part. Rounding a
    /// real number is what a float type is for, but rounding an integer gets a warning.
    #[inline(always)]
    pub(super) fn to_element<T: Element>(self, warnings: &mut Warnings) -> Result<T> {
        let out_of_range = || ErrorKind::OutOfRange(self.to_string(), T::DTYPE).into();
        if T::DTYPE.is_integer() {
            let whole = self.whole().and_then(|n| i64::try_from(n).ok());
            return whole.and_then(i64::checked_cast).ok_or_else(out_of_range);
        }
        let value = self.nearest();
        let element = T::from_c64(value);
        let held = element.to_c64();
        if let Self::Integer(integer) = self
            && (held.re != value.re || is_beyond_f64(integer))
        {
            warnings.note(Warning::RoundedInteger(integer.to_string(), T::DTYPE));
        }
        let kept = |part: f64, held: f64| held.is_finite() || !part.is_finite();
        let fits = match T::DTYPE.is_complex() {
            true => kept(value.re, held.re) && kept(value.im, held.im),
            false => kept(value.re, held.re) && value.im == 0.0,
        };
        fits.then_some(element).ok_or_else(out_of_range)
    }
}

/// Whether f64 would round `integer`.
#[inline(always)]
pub(super) fn is_beyond_f64(integer: i128) -> bool {
    integer.unsigned_abs() >> f64::MANTISSA_DIGITS != 0 && integer as f64 as i128 != integer
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(re) | Self::Complex(c64 { re, im: 0.0 }) => {
                f.write_str(format!("{re:?}").trim_end_matches(".0"))
            }
            Self::Complex(c64 { re, im }) => write!(f, "{re:?}{im:+?}i"),
        }
    }
}
