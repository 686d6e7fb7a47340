//! What stands in for the Vulkan backend in a build without it.

use std::time::Duration;

use tilewise_sparse::dispatch::{Call, DispatchError, Dispatcher, Stack};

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

    pub(crate) fn stream(
        &self,
        _: &Call<'_>,
        _: &mut Stack<'_>,
        _: f64,
    ) -> Result<bool, DispatchError> {
        Ok(false)
    }

    pub(crate) fn is_open(&self) -> bool {
        false
    }

    pub(crate) fn open(&self) -> Result<&DeviceInfo, &str> {
        Err(ABSENT)
    }
}
