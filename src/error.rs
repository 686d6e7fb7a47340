//! The front door's one error type.

use tilewise_sparse::SparseError;
use tilewise_sparse::dispatch::DispatchError;
use tilewise_stage::GemmError;

use crate::{Device, Mismatch, io};

/// The result of a call to the front door.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The errors of tensors, products and files all convert to it with `?`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operator refused its operands, or its kernel failed.
    #[error(transparent)]
    Operator(DispatchError),
    /// A [verified](crate::Context::verified) product is wrong.
    #[error(transparent)]
    Verification(Mismatch),
    /// A device is missing or would not start.
    #[error("cannot use the device {device}: {reason}")]
    Device {
        /// The device that was asked for.
        device: Device,
        /// What stands in the way.
        reason: String,
    },
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] io::Error),
}

impl From<DispatchError> for Error {
    fn from(error: DispatchError) -> Self {
        let DispatchError::Kernel(own) = error else {
            return Self::Operator(error);
        };
        match own.downcast() {
            Ok(mismatch) => Self::Verification(*mismatch),
            Err(other) => Self::Operator(DispatchError::Kernel(other)),
        }
    }
}

/// Lets a kernel use the front door with `?`.
impl From<Error> for DispatchError {
    fn from(error: Error) -> Self {
        match error {
            Error::Operator(error) => error,
            Error::Verification(mismatch) => Self::kernel(mismatch),
            other => Self::kernel(other),
        }
    }
}

impl From<tilewise_core::Error> for Error {
    fn from(error: tilewise_core::Error) -> Self {
        Self::Operator(error.into())
    }
}

impl From<SparseError> for Error {
    fn from(error: SparseError) -> Self {
        Self::Operator(error.into())
    }
}

impl From<GemmError> for Error {
    fn from(error: GemmError) -> Self {
        Self::Operator(error.into())
    }
}
