//! Why a dense product is refused.

use tilewise_core::{Error, Mnk, Shape, TilingError};

use crate::Method;

pub(crate) type Result<T, E = GemmError> = core::result::Result<T, E>;

/// Why a dense product did not run. The output is untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum GemmError {
    #[error("cannot multiply shape {a} by shape {b}")]
    Operands { a: Shape, b: Shape },

    #[error("the product has shape {expected}, but the output has shape {found}")]
    Output { expected: Shape, found: Shape },

    #[error("the plan is for a {planned} product with any number of rows, not for {found}")]
    OtherSize { planned: Mnk, found: Mnk },

    #[error("the {method} method needs {needs}")]
    Unsuitable { method: Method, needs: &'static str },

    #[error("no dense CPU method has that name; they are {}", Method::NAMES)]
    UnknownMethod,

    #[error("the CPU's kernels cannot use {what}")]
    Unsupported { what: &'static str },

    #[error("the operand was packed {how}")]
    Packed { how: &'static str },

    #[error(transparent)]
    Core(#[from] Error),
}

impl From<TilingError> for GemmError {
    fn from(error: TilingError) -> Self {
        Self::Core(error.into())
    }
}
