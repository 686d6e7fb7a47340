//! Setting up a context.

use std::sync::Arc;

use tilewise_core::{Executor, ThreadPool};
use tilewise_sparse::dispatch::ops::{self, CpuFallback};
use tilewise_sparse::dispatch::{BackendKeys, CpuBackend, DispatchKey, DispatchKeySet, Dispatcher};

use super::{Context, Handles, Placement, Shared};
use crate::gpu::Gpu;
use crate::memory::Limit;
use crate::tune::Cache;
use crate::{Device, DeviceInfo, Error, Result, modes};

/// The options of a [`Context`].
///
/// ```
/// use tilewise::{Context, Device};
///
/// let context = Context::builder().with_device(Device::Cpu).with_threads(2).build()?;
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    device: Device,
    threads: usize,
    memory_limit: Option<u64>,
    forbid_fallback: bool,
    tuning_cache: Option<Cache>,
    #[cfg(feature = "vulkan")]
    vulkan: Option<crate::vulkan::Device>,
}

impl ContextBuilder {
    /// Where to multiply operands that are in host memory. The default is [`Device::Auto`].
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Works on this open device: one with lower limits, on a queue of your own, or that other
    /// contexts use too. It sets the [device](Self::with_device) to [`Device::Vulkan`].
    #[cfg(feature = "vulkan")]
    pub fn with_vulkan(self, device: crate::vulkan::Device) -> Self {
        Self {
            device: Device::Vulkan,
            vulkan: Some(device),
            ..self
        }
    }

    /// How many threads the CPU's kernels use. The default, 0, is one for each core.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Refuses a result that takes more than this many bytes of host memory. The default limit is
    /// [`available_memory`](crate::available_memory).
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: Some(bytes),
            ..self
        }
    }

    /// If `true`, a call that the GPU has no kernel for is an error. By default it runs on the CPU.
    pub fn forbid_fallback(self, forbid_fallback: bool) -> Self {
        Self {
            forbid_fallback,
            ..self
        }
    }

    /// Follows the tuned choices of this cache, in place of [`Cache::for_user`].
    pub fn with_tuning_cache(self, cache: Cache) -> Self {
        Self {
            tuning_cache: Some(cache),
            ..self
        }
    }

    /// Starts the threads, and the GPU if one was named.
    ///
    /// # Errors
    /// If there is no such device, or the threads cannot be started.
    pub fn build(self) -> Result<Context> {
        let Self {
            device,
            threads,
            memory_limit,
            forbid_fallback,
            tuning_cache,
            #[cfg(feature = "vulkan")]
            vulkan,
        } = self;
        let dispatcher = Dispatcher::new();
        ops::define(&dispatcher)?;

        let pool = Arc::new(ThreadPool::new(threads)?);
        let (threads, memory) = (pool.threads(), Limit::or_available(memory_limit).0);
        let cpu = CpuBackend::new(pool.clone()).with_all_types();
        cpu.with_memory_limit(memory).register(&dispatcher)?;
        modes::register(&dispatcher, memory)?;

        let gpu = Gpu::register(&dispatcher, device, memory)?;
        #[cfg(feature = "vulkan")]
        if let Some(vulkan) = vulkan {
            gpu.adopt(vulkan);
        }
        if device.is_vulkan() {
            gpu.open().map_err(|reason| Error::Device {
                device,
                reason: reason.into(),
            })?;
        }
        let fallback = CpuFallback::new();
        fallback.forbid(forbid_fallback);
        for key in BackendKeys::VULKAN.both().iter() {
            dispatcher
                .register_fallback(key, fallback.kernel(), "tilewise CPU fallback")?
                .keep();
        }

        let cpu = DeviceInfo::cpu(threads, memory);
        let cache = tuning_cache.unwrap_or_else(Cache::for_user);
        let included = match device {
            Device::Cpu if cache.is_empty() => DispatchKeySet::EMPTY,
            _ => DispatchKey::BACKEND_SELECT.into(),
        };
        let placement = Arc::new(Placement {
            wanted: device,
            threads,
            cpu,
            gpu,
            cache,
        });
        placement.register(&dispatcher)?;

        // A handle is fastest if nothing is registered for its operator after it is made, so the
        // handles are made last.
        let handles = Handles::new(&dispatcher)?;
        Ok(Context {
            shared: Arc::new(Shared {
                dispatcher,
                handles,
                pool,
                placement,
                fallback,
            }),
            included,
            settings: modes::Settings::default(),
            observer: None,
        })
    }
}
