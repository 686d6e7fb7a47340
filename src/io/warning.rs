//! What is odd about a file, but does not stop it from being read.

use std::fmt;
use std::mem::discriminant;

use tilewise_core::DType;

/// Something odd about a file that was read all the same. Each kind is reported once, with its
/// first instance.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// A skew-symmetric matrix has a diagonal entry that is not zero.
    #[error("skew-symmetric, but entry ({row}, {row}) is not zero; read as written")]
    #[non_exhaustive]
    SkewDiagonal {
        /// The entry's row, counted from 1 as in the file.
        row: usize,
    },
    /// A Hermitian matrix has a diagonal entry that is not real.
    #[error("Hermitian, but entry ({row}, {row}) is not real; read as written")]
    #[non_exhaustive]
    ComplexDiagonal {
        /// The entry's row, counted from 1 as in the file.
        row: usize,
    },
    /// An `integer` matrix has a value that is not an integer.
    #[error("the field is `integer`, but a value is {value:?}; read as written")]
    #[non_exhaustive]
    Fraction {
        /// The value.
        value: f64,
    },
    /// The element type holds an integer only after rounding it.
    #[error("{dtype} cannot hold the integer {value} exactly; it was rounded")]
    #[non_exhaustive]
    RoundedInteger {
        /// The integer, as text.
        value: String,
        /// The element type.
        dtype: DType,
    },
    /// A table starts with the row 0, 1, 2 and so on, which pandas writes as a header.
    #[error(
        "the first row counts from 0 and was read as values; if it is a header, start it with #"
    )]
    NumberedRow,
    /// A checkpoint holds a scale for the tensor, which was not applied.
    #[error("the values are quantised; read as stored, without the scale {scale:?}")]
    #[non_exhaustive]
    Unscaled {
        /// The name of the scale's tensor.
        scale: String,
    },
}

/// The first warning of each kind.
#[derive(Debug, Default)]
pub(super) struct Warnings(Vec<Warning>);

impl Warnings {
    #[cold]
    pub(super) fn note(&mut self, warning: Warning) {
        let is_new = |seen| discriminant(seen) != discriminant(&warning);
        if self.0.iter().all(is_new) {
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
