//! What is odd about a file, but does not stop it from being read.

use std::mem::discriminant;

use tilewise_core::DType;

/// Something odd about a file that was read all the same. Each kind is reported once, with its
/// first instance.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// A skew-symmetric matrix has a diagonal entry that is not zero, in this row of the file.
    #[error("skew-symmetric, but entry ({0}, {0}) is not zero; read as written")]
    SkewDiagonal(usize),
    /// A Hermitian matrix has a diagonal entry that is not real, in this row of the file.
    #[error("Hermitian, but entry ({0}, {0}) is not real; read as written")]
    ComplexDiagonal(usize),
    /// An `integer` matrix has this value, which is not an integer.
    #[error("the field is `integer`, but a value is {0:?}; read as written")]
    Fraction(f64),
    /// The element type holds this integer only after rounding it.
    #[error("{1} cannot hold the integer {0} exactly; it was rounded")]
    RoundedInteger(String, DType),
    /// A table starts with the row 0, 1, 2 and so on, which pandas writes as a header.
    #[error(
        "the first row counts from 0 and was read as values; if it is a header, start it with #"
    )]
    NumberedRow,
    /// A checkpoint holds a scale of this name for the tensor, which was not applied.
    #[error("the values are quantised; read as stored, without the scale {0:?}")]
    Unscaled(String),
}

/// The first warning of each kind.
#[derive(Clone, Default)]
pub(super) struct Warnings(pub(super) Vec<Warning>);

impl Warnings {
    #[cold]
    pub(super) fn note(&mut self, warning: Warning) {
        let is_new = |seen| discriminant(seen) != discriminant(&warning);
        if self.0.iter().all(is_new) {
            self.0.push(warning);
        }
    }
}
