//! Checks that the kernels of every backend make, so that they refuse alike.

use crate::dispatch::{BackendKeys, Call, DispatchError, DispatchKeySet, Operand};

/// Fails unless both operands have one element type.
///
/// # Errors
/// [`DispatchError::MixedTypes`].
#[inline]
pub fn same_type(a: &dyn Operand, b: &dyn Operand) -> Result<(), DispatchError> {
    let (a, b) = (a.dtype(), b.dtype());
    if a == b {
        Ok(())
    } else {
        Err(DispatchError::MixedTypes { a, b })
    }
}

/// Fails unless both operands have one shape.
///
/// # Errors
/// [`ShapeMismatch`](tilewise_core::Error::ShapeMismatch).
#[inline]
pub fn same_shape(a: &dyn Operand, b: &dyn Operand) -> Result<(), DispatchError> {
    let (expected, found) = (a.shape(), b.shape());
    match expected == found {
        true => Ok(()),
        false => Err(tilewise_core::Error::ShapeMismatch { expected, found }.into()),
    }
}

/// The one backend that holds all of `operands`; the CPU if there are none.
///
/// # Errors
/// [`DispatchError::MixedDevices`].
#[inline]
pub fn common_backend<'a>(
    call: &Call<'_>,
    operands: impl IntoIterator<Item = &'a dyn Operand>,
) -> Result<BackendKeys, DispatchError> {
    let keys = operands
        .into_iter()
        .fold(DispatchKeySet::EMPTY, |keys, x| keys | x.keys());
    let first = keys.backend().unwrap_or(BackendKeys::CPU);
    let Some(second) = (keys - first.both()).backend() else {
        return Ok(first);
    };
    let [first, second] =
        [first, second].map(|backend| call.dispatcher().key_name(backend.dense()));
    Err(DispatchError::MixedDevices { first, second })
}
