//! What can go wrong on a device.

use ash::vk;
use tilewise_core::{DType, Shape};
use tilewise_sparse::SparseError;
use vulkano::{Validated, VulkanError};

/// A result whose error defaults to this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device could not be opened, or could not do what it was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum Error {
    #[error("no usable Vulkan device: {reason}")]
    NoDevice { reason: String },

    #[error("there is no Vulkan device {index}; the devices are numbered below {count}")]
    NoSuchDevice { index: usize, count: usize },

    #[error("the Vulkan device has no kernels for {dtype}")]
    UnsupportedType { dtype: DType },

    #[error("an entry of the result overflows {dtype}")]
    Overflow { dtype: DType },

    #[error("indices must be i32 or i64, not {dtype}")]
    IndexType { dtype: DType },

    #[error("the {kernel} kernel cannot run: {reason}")]
    UnsupportedKernel {
        kernel: &'static str,
        reason: String,
    },

    #[error("no dense Vulkan kernel has that name; they are tiled, matrix-vector, matrix-cores")]
    UnknownKernel,
    #[error("the Vulkan device has no room for {bytes} more bytes")]
    OutOfMemory { bytes: u64 },

    #[error("the Vulkan device was lost, and its results with it")]
    DeviceLost,

    #[error("the operands are on different devices")]
    WrongDevice,

    #[error("the {what} is {value}, above the Vulkan kernels' limit of {limit}")]
    TooLarge {
        what: &'static str,
        value: u64,
        limit: u64,
    },

    #[error("{what} is not possible while a sequence is being recorded")]
    Recording { what: &'static str },

    #[error("the operands' patterns are not the ones that the plan was made for")]
    WrongPattern,

    #[error("the Vulkan pipeline {kernel} could not be built: {reason}")]
    Pipeline {
        kernel: &'static str,
        reason: String,
    },

    #[error("the shader cannot be used: {reason}")]
    Shader { reason: String },

    #[error("cannot adopt the Vulkan object: {reason}")]
    Adoption { reason: &'static str },

    #[error("the Vulkan driver failed: {reason}")]
    Driver { reason: String },

    #[error(transparent)]
    Core(#[from] tilewise_core::Error),

    #[error(transparent)]
    Sparse(#[from] SparseError),
}

impl Error {
    /// Fails unless `value` fits the 32-bit signed integers in which shaders count.
    pub(crate) fn check_count(what: &'static str, value: usize) -> Result<usize> {
        // Kernels round counts up to whole tiles.
        const LIMIT: u64 = i32::MAX as u64 - (1 << 20);
        match value as u64 {
            ..=LIMIT => Ok(value),
            value => Err(Self::TooLarge {
                what,
                value,
                limit: LIMIT,
            }),
        }
    }

    /// For a step of an epilogue that is newer than the shaders.
    pub(crate) fn unknown_to_shaders(step: impl std::fmt::Debug) -> Self {
        Self::UnsupportedKernel {
            kernel: "epilogue",
            reason: format!("shaders do not know {step:?}"),
        }
    }

    pub(crate) fn check_shape(expected: Shape, found: Shape) -> Result<()> {
        if expected == found {
            return Ok(());
        }
        Err(tilewise_core::Error::ShapeMismatch { expected, found }.into())
    }
}

/// The outcome of a Vulkan call. A trait of our own keeps vulkano's errors out of the public API.
pub(crate) trait DriverResult<T> {
    fn or_driver_error(self) -> Result<T>;
}

impl<T> DriverResult<T> for Result<T, Validated<VulkanError>> {
    fn or_driver_error(self) -> Result<T> {
        self.map_err(|error| match error {
            Validated::Error(VulkanError::DeviceLost) => Error::DeviceLost,
            Validated::Error(error) => Error::Driver {
                reason: error.to_string(),
            },
            Validated::ValidationError(error) => Error::Driver {
                reason: error.to_string(),
            },
        })
    }
}

impl<T> DriverResult<T> for Result<T, VulkanError> {
    fn or_driver_error(self) -> Result<T> {
        self.map_err(Validated::Error).or_driver_error()
    }
}

impl<T> DriverResult<T> for Result<T, vk::Result> {
    fn or_driver_error(self) -> Result<T> {
        self.map_err(VulkanError::from).or_driver_error()
    }
}
