//! An open device.

mod bfloat16;
mod info;
mod limits;
mod loader;
mod matrix_shapes;
mod open;
mod report;

use std::fmt;
use std::sync::{Arc, MutexGuard};

pub(crate) use info::Kernels;
pub use info::{DeviceClass, DeviceInfo};
pub use limits::Limits;
pub use open::devices;
pub(crate) use report::Capabilities;
use tilewise_core::DType;
use vulkano::device::Queue;

use crate::dense::Plans;
use crate::runtime::{Pipelines, Pool, Recordings, Staging, Stream, lock};
use crate::{Error, Result};

/// An open Vulkan device. Clones share it, and any number of threads may use it.
///
/// Operations queue and return. They run in the order of the calls, and only reading a result waits.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    /// First, so that it drains before what its commands refer to is destroyed.
    stream: std::sync::Mutex<Stream>,
    info: DeviceInfo,
    queue: Arc<Queue>,
    pipelines: Pipelines,
    pool: Pool,
    staging: Staging,
    recordings: Recordings,
    plans: Plans,
}

/// What a device has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Kernels that have been queued.
    pub launches: u64,
    /// Batches of commands that have gone to the driver.
    pub submissions: u64,
    /// Times that the host has waited for the device.
    pub waits: u64,
    /// Pipelines that have been built.
    pub pipelines: usize,
    /// Bytes of the device's memory that tensors and the pool now hold.
    pub reserved_bytes: u64,
}

impl Device {
    fn on_queue(info: DeviceInfo, queue: Arc<Queue>) -> Result<Self> {
        let pipelines = Pipelines::new(queue.device(), info.capabilities)?;
        Ok(Self(Arc::new(Shared {
            stream: Stream::new(queue.clone(), pipelines.layout(), info.limits())?.into(),
            pool: Pool::new(queue.device(), info.limits()),
            staging: Staging::default(),
            recordings: Recordings::default(),
            plans: Plans::default(),
            pipelines,
            info,
            queue,
        })))
    }

    /// What the device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// What kernels are chosen within.
    pub fn limits(&self) -> Limits {
        self.0.info.limits()
    }

    /// As [`DeviceInfo::supports`].
    pub fn supports(&self, dtype: DType) -> bool {
        self.info().supports(dtype)
    }

    /// The vulkano queue that operations go to.
    pub fn queue(&self) -> &Arc<Queue> {
        &self.0.queue
    }

    /// Starts whatever is queued, without waiting. Operations are otherwise gathered until there are
    /// enough or a result is read. While the device is busy, enough is up to a few milliseconds' work.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn flush(&self) -> Result<()> {
        self.stream().submit()
    }

    /// Waits until everything that is queued has run.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn wait(&self) -> Result<()> {
        let ticket = self.stream().ticket();
        self.wait_for(ticket)
    }

    /// Waits, then gives the memory that no tensor uses back to the allocator.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn trim(&self) -> Result<()> {
        self.pool().trim(|| self.wait())
    }

    /// What the device has done so far.
    pub fn statistics(&self) -> Statistics {
        let (pipelines, reserved_bytes) = (self.pipelines().count(), self.pool().reserved());
        Statistics {
            pipelines,
            reserved_bytes,
            ..self.stream().statistics()
        }
    }

    /// Whether those `kernels` take `dtype` on this device.
    pub(crate) fn has(&self, kernels: Kernels, dtype: DType) -> bool {
        self.info().has(kernels, dtype)
    }

    pub(crate) fn require(&self, kernels: Kernels, dtype: DType) -> Result<()> {
        match self.has(kernels, dtype) {
            true => Ok(()),
            false => Err(Error::UnsupportedType { dtype }),
        }
    }

    pub(crate) fn stream(&self) -> MutexGuard<'_, Stream> {
        lock(&self.0.stream)
    }

    pub(crate) fn pipelines(&self) -> &Pipelines {
        &self.0.pipelines
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn staging(&self) -> &Staging {
        &self.0.staging
    }

    pub(crate) fn plans(&self) -> &Plans {
        &self.0.plans
    }

    pub(crate) fn recordings(&self) -> &Recordings {
        &self.0.recordings
    }
}

/// Devices are equal if one is a clone of the other, and so can work on its tensors.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().name()).finish()
    }
}
