//! The options that operators take as strings and lists of integers.

use alloc::{format, vec::Vec};
use core::{fmt, str::FromStr};

use tilewise_core::{Activation, DType, Shape};

use crate::dispatch::DispatchError;

/// How a GPU may compute an `f32` product. The CPU computes `Exact` whatever is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Plain `f32` arithmetic.
    #[default]
    Exact,
    /// Three `f16` products on matrix cores, about as accurate as `f32` against the largest values
    /// of the row and the column.
    Split,
    /// One `f16` product with `f32` sums.
    Half,
}

impl Precision {
    /// Every precision, from the highest down.
    pub const ALL: &[Self] = &[Self::Exact, Self::Split, Self::Half];

    /// The name in lower case, as the `precision` arguments take it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Split => "split",
            Self::Half => "half",
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = DispatchError;

    fn from_str(name: &str) -> Result<Self, DispatchError> {
        by_name(name, Self::ALL, Self::name)
    }
}

/// Reads an `activation` argument.
///
/// # Errors
/// If the name is unknown.
#[inline]
pub fn parse_activation(name: Option<&str>) -> Result<Activation, DispatchError> {
    name.map_or(Ok(Activation::Identity), |name| {
        by_name(name, Activation::ALL, Activation::name)
    })
}

/// The one of `all` that a `str` argument names.
pub(in crate::dispatch) fn by_name<T: Copy>(
    name: &str,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T, DispatchError> {
    all.iter()
        .copied()
        .find(|&item| name_of(item) == name)
        .ok_or_else(|| {
            let names: Vec<_> = all.iter().copied().map(name_of).collect();
            DispatchError::wrong_operand(
                format!("one of {}", names.join(", ")),
                format!("`{name}`"),
            )
        })
}

/// Reads a `dtype` argument.
///
/// # Errors
/// If the name is unknown.
pub fn parse_dtype(name: &str) -> Result<DType, DispatchError> {
    by_name(name, DType::ALL, DType::name)
}

/// Reads a shape argument.
///
/// # Errors
/// If a size is negative or there are too many.
pub fn parse_shape(sizes: &[i64]) -> Result<Shape, DispatchError> {
    let size =
        |&size| usize::try_from(size).map_err(|_| DispatchError::wrong_operand("a size", size));
    Ok(Shape::new(
        sizes.iter().map(size).collect::<Result<Vec<_>, _>>()?,
    )?)
}

/// Writes a shape argument.
///
/// # Errors
/// If a size is too large for an `int`.
pub fn shape_argument(shape: &[usize]) -> Result<Vec<i64>, DispatchError> {
    let size = |&size| {
        i64::try_from(size).map_err(|_| DispatchError::wrong_operand("a size below 2⁶³", size))
    };
    shape.iter().map(size).collect()
}
