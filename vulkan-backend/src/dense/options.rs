//! What a caller can ask of a dense product.

use std::fmt;
use std::str::FromStr;

use tilewise_core::Tiling;

use crate::{Error, Precision};

/// A way to compute a dense product, and what a [`Tiling`] means to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GemmKernel {
    /// Plain arithmetic on stages in shared memory. A tile is 4×4×1, and a partition is one
    /// invocation's share: 4 × 8 of them divide the stage, whose depth is a multiple of 8. The layout
    /// is strided, with vectors of 4 and one or two buffers. A step of k is four elements of `i8`.
    Tiled,
    /// One sweep over the larger factor, for a few vectors. A tile is 4 × vectors × 4; a
    /// partition's depth counts invocations, and the buffers count the loads in flight. For quantised
    /// weights, a tile's depth is 32.
    MatrixVector,
    /// Cooperative matrices. A tile has the device's [shape](crate::DeviceInfo::matrix_shape_for), and
    /// a partition is one subgroup's share. With a strided layout, the factors pass through one
    /// buffer in shared memory. With any other, which `i8` and `f64` cannot have, they are always
    /// packed, and the buffers, which divide the steps of k, are in registers. For quantised weights at
    /// `int8` precision, a partition has a subgroup for each 128 of its depth.
    MatrixCores,
}

impl GemmKernel {
    /// Every kernel.
    pub const ALL: &[Self] = &[Self::Tiled, Self::MatrixVector, Self::MatrixCores];

    /// The name in plans and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tiled => "tiled",
            Self::MatrixVector => "matrix-vector",
            Self::MatrixCores => "matrix-cores",
        }
    }

    pub(super) fn require(self, condition: bool, reason: &str) -> Result<(), Error> {
        if condition {
            Ok(())
        } else {
            Err(self.refusal(reason))
        }
    }

    pub(super) fn refusal(self, reason: &str) -> Error {
        Error::UnsupportedKernel {
            kernel: self.name(),
            reason: reason.into(),
        }
    }
}

impl fmt::Display for GemmKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for GemmKernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = Self::ALL.iter().find(|kernel| kernel.name() == name);
        named.copied().ok_or(Error::UnknownKernel)
    }
}

/// The precision of a dense product, and whichever of the planner's choices are forced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct GemmOptions {
    pub(super) precision: Precision,
    pub(super) kernel: Option<GemmKernel>,
    pub(super) tiling: Option<Tiling>,
    pub(super) slices: Option<usize>,
}

impl GemmOptions {
    /// Exact arithmetic, with every choice left to the planner.
    pub const fn new() -> Self {
        Self {
            precision: Precision::Exact,
            kernel: None,
            tiling: None,
            slices: None,
        }
    }

    /// Lets `f32`, `f64` and complex factors use the matrix cores, where there are any and that is faster.
    pub const fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Forces a kernel.
    pub const fn with_kernel(self, kernel: GemmKernel) -> Self {
        Self {
            kernel: Some(kernel),
            tiling: None,
            ..self
        }
    }

    /// Forces a kernel and its tiling.
    pub const fn with_tiling(self, kernel: GemmKernel, tiling: Tiling) -> Self {
        Self {
            kernel: Some(kernel),
            tiling: Some(tiling),
            ..self
        }
    }

    /// Cuts k into this many slices, or as many as it has stages. A long k may get more.
    pub const fn with_slices(self, slices: usize) -> Self {
        Self {
            slices: Some(slices),
            ..self
        }
    }
}
