//! The shaders behind each [`GemmKernel`](super::GemmKernel), as the planner compares them.

use tilewise_core::Tiling;

use super::cores::{Scheme, fused};
use super::cost::Estimate;
use super::problem::Problem;
use super::{GemmOptions, matvec, tiled, weights};
use crate::{DeviceInfo, Precision, Result};

#[derive(Clone, Copy)]
pub(super) enum Shader {
    /// Matrix cores, on quantised weights that are decoded in registers.
    Fused,
    /// Matrix cores, on factors that are packed as the scheme says.
    Cores(Scheme),
    /// A few vectors against quantised weights.
    Weights,
    /// A few vectors against any other matrix.
    Vectors,
    Tiled,
}

impl Shader {
    /// The tilings that are worth comparing.
    pub(super) fn tilings(self, device: &DeviceInfo, problem: &Problem) -> Result<Vec<Tiling>> {
        match self {
            Self::Fused => Ok(vec![fused::tiling(device, problem)?]),
            Self::Cores(scheme) => Ok(scheme.tilings(device)),
            Self::Weights => weights::tilings(problem),
            Self::Vectors => matvec::tilings(device, problem),
            Self::Tiled => Ok(tiled::tilings(device, problem)),
        }
    }

    /// Its time for each way to slice k, or why it cannot run with `tiling`.
    pub(super) fn estimates(
        self,
        device: &DeviceInfo,
        problem: &Problem,
        tiling: &Tiling,
        options: GemmOptions,
    ) -> Result<Vec<Estimate>> {
        let assess = match self {
            Self::Cores(scheme) => return scheme.estimates(device, problem, tiling, options),
            Self::Fused => return fused::estimates(device, problem, tiling, options),
            Self::Weights => weights::assess,
            Self::Vectors => matvec::assess,
            Self::Tiled => tiled::assess,
        };
        Ok(assess(device, problem, tiling)?.estimates(device, problem, options))
    }

    pub(super) fn precision(self) -> Precision {
        match self {
            Self::Fused => Precision::Int8,
            Self::Cores(scheme) => scheme.precision(),
            Self::Weights | Self::Vectors | Self::Tiled => Precision::Exact,
        }
    }

    /// Whether it can sum as accurately as `split` does at next to no cost.
    pub(super) fn affords_care(self, tiling: &Tiling) -> bool {
        match self {
            Self::Vectors => matvec::affords_care(tiling),
            Self::Tiled => tiled::affords_care(tiling),
            Self::Fused | Self::Cores(_) | Self::Weights => false,
        }
    }
}
