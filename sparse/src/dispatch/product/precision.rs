//! The precisions at which a product may run.

use core::{fmt, str::FromStr};

use crate::dispatch::DispatchError;
use crate::dispatch::ops::by_name;

/// How a product of `f32`, `f64` or complex numbers may be computed. The CPU makes use only of `Int8`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Plain arithmetic.
    #[default]
    Exact,
    /// Three `f16` products on matrix cores. Relative to the largest values in the row of A and the
    /// column of B, it is about as accurate as `f32`. For `f64` it is sixteen products of `i8`, within
    /// the error bound of `Exact`.
    Split,
    /// One `f16` product with `f32` sums. For `f64` it is the same as `Split`.
    Half,
    /// Against quantised weights, each 32 activations along k may be rounded to 8 bits. That moves one by
    /// at most 1/254 of the largest among them. Otherwise, and on a GPU, it is the same as `Half`.
    Int8,
}

impl Precision {
    /// Every precision, from the highest down.
    pub const ALL: &[Self] = &[Self::Exact, Self::Split, Self::Half, Self::Int8];

    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Split => "split",
            Self::Half => "half",
            Self::Int8 => "int8",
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
