//! What stands in for the Vulkan backend in a build without it.

use std::time::Duration;

use tilewise_sparse::dispatch::{DispatchError, Dispatcher};

use crate::tune::{Candidates, Failure, Problem, Target};
use crate::{Device, DeviceInfo, Result};

const ABSENT: &str = "this build lacks the `vulkan` feature";

pub(crate) fn list() -> Vec<DeviceInfo> {
    Vec::new()
}

#[derive(Debug)]
pub(crate) struct Gpu;

impl Gpu {
    pub(crate) fn register(_: &Dispatcher, _: Device, _: u64) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn target(&self) -> Target {
        Target::cpu()
    }

    pub(crate) fn candidates(&self, _: &Problem<'_>) -> Candidates {
        Candidates::named(&[])
    }

    pub(crate) fn time(
        &self,
        _: u32,
        _: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<Duration, Failure> {
        Err(ABSENT.into())
    }

    pub(crate) fn room(&self) -> u64 {
        0
    }

    pub(crate) fn lacks_pipeline(_: &DispatchError) -> bool {
        false
    }

    pub(crate) fn is_open(&self) -> bool {
        false
    }

    pub(crate) fn rate(&self) -> Result<f64, &str> {
        Err(ABSENT)
    }

    pub(crate) fn open(&self) -> Result<&DeviceInfo, &str> {
        Err(ABSENT)
    }
}
