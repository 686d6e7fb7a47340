//! A context's Vulkan device: finding it, opening it, and what the tuner needs to know of it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tilewise_core::DType;
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::{DispatchError, Dispatcher};
use tilewise_vulkan::{DeviceClass, DevicePlanner, GemmSpace, SOURCE_HASH, VulkanBackend};

use crate::tune::{Candidates, Failure, Problem, Target};
use crate::{Device, DeviceInfo, DeviceKind, Precision};

type Vulkan = tilewise_vulkan::Device;

pub(crate) fn list() -> Vec<DeviceInfo> {
    let devices = tilewise_vulkan::devices().unwrap_or_default();
    devices
        .iter()
        .enumerate()
        .map(|(index, info)| describe(index, info))
        .collect()
}

fn describe(index: usize, info: &tilewise_vulkan::DeviceInfo) -> DeviceInfo {
    let limits = info.limits();
    let dtypes = DType::ALL
        .iter()
        .copied()
        .filter(|&dtype| info.supports(dtype));
    DeviceInfo {
        device: Device::VulkanAt(index),
        name: info.name().into(),
        kind: match info.class() {
            DeviceClass::Discrete => DeviceKind::Discrete,
            DeviceClass::Software => DeviceKind::Software,
            _ => DeviceKind::Integrated,
        },
        memory: limits.memory,
        dtypes: dtypes.collect(),
        precisions: if limits.matrix_cores {
            vec![Precision::Exact, Precision::Split, Precision::Half]
        } else {
            vec![Precision::Exact]
        },
    }
}

/// A context's Vulkan device, which is opened when it is first needed.
#[derive(Clone)]
pub(crate) struct Gpu {
    wanted: Device,
    opened: Arc<OnceLock<Result<(Vulkan, DeviceInfo), String>>>,
}

impl Gpu {
    /// No download may take more than `memory_limit` bytes.
    pub(crate) fn register(
        dispatcher: &Dispatcher,
        wanted: Device,
        memory_limit: u64,
    ) -> Result<Self, DispatchError> {
        let gpu = Self {
            wanted,
            opened: Arc::default(),
        };
        let lazy = gpu.clone();
        let backend = VulkanBackend::opening(move || lazy.device().cloned().map_err(String::from));
        backend
            .with_memory_limit(memory_limit)
            .register(dispatcher)?;
        Ok(gpu)
    }

    /// Works on `device`, in place of one that it would open.
    pub(crate) fn adopt(&self, device: Vulkan) {
        let listed = tilewise_vulkan::devices().unwrap_or_default();
        let index = listed
            .iter()
            .position(|info| info.name() == device.info().name());
        let mut info = describe(index.unwrap_or(0), device.info());
        if index.is_none() {
            info.device = Device::Vulkan;
        }
        self.opened.get_or_init(|| Ok((device, info)));
    }

    pub(crate) fn device(&self) -> Result<&Vulkan, &str> {
        self.opened().map(|(device, _)| device)
    }

    /// The most bytes of a product's operands that are uploaded whole. The other half of the
    /// device's memory is for packed factors and partial sums.
    pub(crate) fn room(&self) -> u64 {
        let limits = self.device().map(Vulkan::limits);
        limits.map_or(0, |limits| (limits.memory / 2).min(limits.allocation))
    }

    /// Whether `error` says that the driver could not build a kernel, which then wrote nothing.
    pub(crate) fn lacks_pipeline(error: &DispatchError) -> bool {
        let is_pipeline = |error| matches!(error, &tilewise_vulkan::Error::Pipeline { .. });
        matches!(error, DispatchError::Kernel(error) if error.downcast_ref().is_some_and(is_pipeline))
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.opened.get(), Some(Ok(_)))
    }

    /// The multiplications that it is taken to do in a second, or why nothing is assumed. Finding
    /// that out opens no GPU.
    pub(crate) fn rate(&self) -> Result<f64, &str> {
        let listed = tilewise_vulkan::devices().unwrap_or_default();
        let info = match listed.first() {
            Some(best) if !self.is_open() && best.class() != DeviceClass::Software => best,
            _ => self.device()?.info(),
        };
        info.rate()
            .ok_or("only a discrete GPU is assumed to be faster than the CPU")
    }

    /// The device, or why there is none.
    pub(crate) fn open(&self) -> Result<&DeviceInfo, &str> {
        self.opened().map(|(_, info)| info)
    }

    fn opened(&self) -> Result<&(Vulkan, DeviceInfo), &str> {
        let opened = self.opened.get_or_init(|| {
            let all = tilewise_vulkan::devices().map_err(|error| error.to_string())?;
            let index = if let Device::VulkanAt(index) = self.wanted {
                index
            } else {
                0
            };
            let missing = || {
                format!(
                    "the Vulkan devices are numbered from 0 to {}",
                    all.len() - 1
                )
            };
            let info = all.get(index).ok_or_else(missing)?;
            if self.wanted == Device::Auto && info.class() == DeviceClass::Software {
                return Err("the only Vulkan drivers run in software".into());
            }
            Ok((
                info.open().map_err(|error| error.to_string())?,
                describe(index, info),
            ))
        });
        opened.as_ref().map_err(String::as_str)
    }

    /// What a tuned choice is valid for.
    pub(crate) fn target(&self) -> Target {
        let Ok((device, info)) = self.opened() else {
            return Target::cpu();
        };

        let source = format!("{} {SOURCE_HASH:016x}", env!("CARGO_PKG_VERSION"));
        Target {
            is_cpu: false,
            facts: [info.name.clone(), device.info().driver(), source],
        }
    }

    pub(crate) fn candidates(&self, problem: &Problem<'_>) -> Candidates {
        match (problem.kernel(), self.opened()) {
            ("dense", Ok((device, _))) => {
                let dense = GemmSpace::new(
                    device.info(),
                    problem.size,
                    problem.dtype,
                    problem.precision,
                );
                Candidates {
                    space: dense.space(),
                    axes: dense.axes(),
                    admits: Box::new(move |configuration| dense.admits(configuration)),
                }
            }
            ("spgemm", _) => Candidates::named(KernelDispatcher::DEVICE_SPGEMM_KERNELS),
            _ => Candidates::named(KernelDispatcher::DEVICE_SPMM_KERNELS),
        }
    }

    /// The time that `runs` runs of what `queue` queues take, by the device's own clock.
    pub(crate) fn time(
        &self,
        runs: u32,
        queue: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<Duration, Failure> {
        Ok(self.opened()?.0.record(queue)?.time(runs)? * runs)
    }
}
