//! The ways in which the CPU can run a dense product.

use core::fmt;
use core::str::FromStr;

use crate::GemmError;

/// How the operands reach the micro-kernel.
///
/// A product may run as `Cᵀ = Bᵀ·Aᵀ`, and then A and B below change places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Nothing is blocked: for products that fit the nearest caches. A small operand that needs
    /// converting or transposing is copied to the stack.
    Direct,
    /// B is read once, in any layout, and converted in registers: for an A of very few rows.
    MatrixVector,
    /// B is read once, where it lies: for an A of few rows.
    Streamed,
    /// B is packed, and A is read where it lies.
    HalfPacked,
    /// Both are packed. It suits any strides and any element type.
    Packed,
}

impl Method {
    /// Every method.
    pub const ALL: &[Self] = &[
        Self::Direct,
        Self::MatrixVector,
        Self::Streamed,
        Self::HalfPacked,
        Self::Packed,
    ];

    pub(crate) const NAMES: &str = "direct, matrix-vector, streamed, half-packed and packed";

    /// The name that it is printed as and parsed from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::MatrixVector => "matrix-vector",
            Self::Streamed => "streamed",
            Self::HalfPacked => "half-packed",
            Self::Packed => "packed",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Method {
    type Err = GemmError;

    fn from_str(name: &str) -> Result<Self, GemmError> {
        let named = Self::ALL.iter().find(|method| method.name() == name);
        named.copied().ok_or(GemmError::UnknownMethod)
    }
}
