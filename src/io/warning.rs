//! What is odd about a file, but does not stop it from being read.

use std::fmt;
use std::mem::discriminant;

use tilewise_core::DType;

/// Something odd about a file that was read all the same. Each kind is reported once, with its
/// first instance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Warning {
    /// A skew-symmetric matrix has a diagonal entry that is not zero.
    #[non_exhaustive]
    SkewDiagonal {
        /// The entry's row, counted from 1 as in the file.
        row: usize,
    },
    /// A Hermitian matrix has a diagonal entry that is not real.
    #[non_exhaustive]
    ComplexDiagonal {
        /// The entry's row, counted from 1 as in the file.
        row: usize,
    },
    /// An `integer` matrix has a value that is not an integer.
    #[non_exhaustive]
    Fraction {
        /// The value.
        value: f64,
    },
    /// The element type holds an integer only after rounding it.
    #[non_exhaustive]
    RoundedInteger {
        /// The integer, as text.
        value: String,
        /// The element type.
        dtype: DType,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SkewDiagonal { row } => {
                write!(
                    f,
                    "skew-symmetric, but entry ({row}, {row}) is not zero; read as written"
                )
            }
            Self::ComplexDiagonal { row } => {
                write!(
                    f,
                    "Hermitian, but entry ({row}, {row}) is not real; read as written"
                )
            }
            Self::Fraction { value } => {
                write!(
                    f,
                    "the field is `integer`, but a value is {value:?}; read as written"
                )
            }
            Self::RoundedInteger { value, dtype } => {
                write!(
                    f,
                    "{dtype} cannot hold the integer {value} exactly; it was rounded"
                )
            }
        }
    }
}

/// The first warning of each kind.
#[derive(Debug, Default)]
pub(super) struct Warnings(Vec<Warning>);

impl Warnings {
    #[cold]
    pub(super) fn note(&mut self, warning: Warning) {
        if self
            .0
            .iter()
            .all(|seen| discriminant(seen) != discriminant(&warning))
        {
            self.0.push(warning);
        }
    }

    #[cold]
    pub(super) fn rounded(&mut self, integer: impl fmt::Display, dtype: DType) {
        let value = integer.to_string();
        self.note(Warning::RoundedInteger { value, dtype });
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Warning> {
        self.0.drain(..)
    }
}
