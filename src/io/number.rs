//! The rules by which a value in a file becomes an element.

use tilewise_core::{DType, Element, c64};

use super::error::{ErrorKind, Fault, Result, Warnings};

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
        let value = element.to_c64();
        match T::DTYPE {
            dtype if dtype.is_complex() => Self::Complex(value),
            dtype if dtype.is_integer() => Self::Integer((value.re as i64).into()),
            _ => Self::Real(value.re),
        }
    }

    /// The nearest `T`.
    ///
    /// Rounding a real number is what a float type is for. Rounding an integer gets a warning.
    /// Overflow, or dropping a fraction or an imaginary part, is an error.
    #[inline(always)]
    pub(super) fn to_element<T: Element>(self, warnings: &mut Warnings) -> Result<T> {
        let value = match self {
            // The conversion from i64 is one instruction, and the one from i128 is a call.
            Self::Integer(n) => i64::try_from(n)
                .map_or_else(|_| n as f64, |n| n as f64)
                .into(),
            Self::Real(real) => real.into(),
            Self::Complex(complex) => complex,
        };
        let element = narrow::<T>(value)?;
        if let Self::Integer(integer) = self {
            let held = element.to_c64().re;
            let is_exact = match integer.unsigned_abs() >> f64::MANTISSA_DIGITS {
                0 => held == value.re,
                _ => held as i128 == integer,
            };
            if !is_exact {
                warnings.rounded(integer, T::DTYPE);
            }
        }
        Ok(element)
    }
}

/// `value` rounded to `T`, unless that loses more than low bits.
#[inline(always)]
pub(super) fn narrow<T: Element>(value: c64) -> Result<T> {
    let element = T::from_c64(value);
    let held = element.to_c64();
    let kept = |part: f64, held: f64| held.is_finite() || !part.is_finite();
    let fits = match T::DTYPE {
        dtype if dtype.is_integer() => held == value,
        dtype if dtype.is_complex() => kept(value.re, held.re) && kept(value.im, held.im),
        _ => kept(value.re, held.re) && value.im == 0.0,
    };
    if fits {
        Ok(element)
    } else {
        Err(out_of_range(value, T::DTYPE))
    }
}

#[cold]
fn out_of_range(value: c64, dtype: DType) -> Fault {
    let value = match value {
        c64 { re, im: 0.0 } => format!("{re:?}").trim_end_matches(".0").to_owned(),
        c64 { re, im } => format!("{re:?}{im:+?}i"),
    };
    ErrorKind::OutOfRange { value, dtype }.into()
}
