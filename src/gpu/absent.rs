//! What stands in for the Vulkan backend in a build without it.

use tilewise_sparse::dispatch::Dispatcher;

use crate::tune::Target;
use crate::{Device, DeviceInfo, Result};

pub(crate) fn list() -> Vec<DeviceInfo> {
    Vec::new()
}

#[derive(Debug)]
pub(crate) struct Gpu;

impl Gpu {
    pub(crate) fn register(_: &Dispatcher, _: Device) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn target(&self) -> Target {
        Target::cpu()
    }

    pub(crate) fn is_open(&self) -> bool {
        false
    }

    pub(crate) fn open(&self) -> Result<&DeviceInfo, &str> {
        Err("this build lacks the `vulkan` feature")
    }
}
