//! The types and shapes that operators take as strings and lists of integers.

use alloc::{format, vec::Vec};

use tilewise_core::{DType, Shape};

use crate::dispatch::DispatchError;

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
