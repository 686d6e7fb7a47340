//! Naming and describing devices.

use std::fmt;
use std::str::FromStr;

use tilewise_core::DType;
use tilewise_core::simd::Isa;

use crate::{Precision, gpu};

/// Where a [`Context`](crate::Context) multiplies operands that are in host memory.
/// It prints and parses as `auto`, `cpu`, `vulkan` or `vulkan:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// A discrete GPU if a product is large enough to repay starting it and copying the operands,
    /// and otherwise the CPU. An integrated GPU is not assumed to be faster.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The best Vulkan device, be it a software driver.
    Vulkan,
    /// The Vulkan device with this number in [`devices`].
    VulkanAt(usize),
}

impl Device {
    /// Whether this insists on a Vulkan device.
    pub const fn is_vulkan(self) -> bool {
        matches!(self, Self::Vulkan | Self::VulkanAt(_))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Vulkan => f.pad("vulkan"),
            Self::VulkanAt(index) => f.pad(&format!("vulkan:{index}")),
        }
    }
}

/// The text does not name a [`Device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected auto, cpu, vulkan or vulkan:N")]
#[non_exhaustive]
pub struct ParseDeviceError;

impl FromStr for Device {
    type Err = ParseDeviceError;

    fn from_str(name: &str) -> Result<Self, ParseDeviceError> {
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "vulkan" => Ok(Self::Vulkan),
            _ => {
                let index = name
                    .strip_prefix("vulkan:")
                    .and_then(|index| index.parse().ok());
                index.map(Self::VulkanAt).ok_or(ParseDeviceError)
            }
        }
    }
}

/// What a device is, and what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The value that asks for exactly this device.
    pub device: Device,
    /// Its maker's name for it.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// The bytes of its memory; for the CPU, those that are available.
    pub memory: u64,
    /// The element types whose dense products it computes without falling back to the CPU.
    pub dtypes: Vec<DType>,
    /// The precisions that it has kernels for.
    pub precisions: Vec<Precision>,
}

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's own cores.
    Cpu,
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A Vulkan driver that runs on the CPU.
    Software,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Software => "software",
        })
    }
}

impl DeviceInfo {
    pub(crate) fn cpu(threads: usize, memory: u64) -> Self {
        let plural = if threads == 1 { "" } else { "s" };
        Self {
            device: Device::Cpu,
            name: format!(
                "{} with {}, {threads} thread{plural}",
                std::env::consts::ARCH,
                Isa::detect().name()
            ),
            kind: DeviceKind::Cpu,
            memory,
            dtypes: DType::ALL.into(),
            precisions: vec![Precision::Exact, Precision::Int8],
        }
    }
}

/// The CPU, then every Vulkan device that can run the kernels.
pub fn devices() -> Vec<DeviceInfo> {
    let threads = std::thread::available_parallelism().map_or(1, Into::into);
    let cpu = DeviceInfo::cpu(threads, crate::available_memory());
    [cpu].into_iter().chain(gpu::list()).collect()
}
