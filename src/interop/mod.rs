//! Conversions to and from other crates' matrices, each behind the feature of that crate's name.
//!
//! A view converts without a copy, whatever its strides, and is then an operand like any other.

#[cfg(feature = "nalgebra")]
pub mod nalgebra;
#[cfg(feature = "ndarray")]
pub mod ndarray;
#[cfg(feature = "sprs")]
pub mod sprs;
