//! Device memory, kept for reuse by size.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use vulkano::buffer::{AllocateBufferError, Buffer, BufferCreateInfo, BufferUsage};
use vulkano::memory::MemoryPropertyFlags as Flags;
use vulkano::memory::allocator::{
    AllocationCreateInfo, DeviceLayout, MemoryTypeFilter, StandardMemoryAllocator,
};
use vulkano::{Validated, VulkanError};

use super::lock;
use crate::error::DriverResult;
use crate::{Error, Limits, Result};

/// Memory that the host can map and need not flush.
pub(crate) const MAPPED: Flags = Flags::HOST_VISIBLE.union(Flags::HOST_COHERENT);
pub(crate) const UNIFIED: Flags = Flags::DEVICE_LOCAL.union(MAPPED);

/// Buffers start and end on this boundary, so that a kernel may read a whole vector at their end.
const ALIGNMENT: u64 = 256;

pub(crate) struct Pool {
    allocator: Arc<StandardMemoryAllocator>,
    limits: Limits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare: HashMap<u64, Vec<Arc<Buffer>>>,
    spare_bytes: u64,
    /// Spare or in use.
    reserved_bytes: u64,
}

impl Pool {
    pub(crate) fn new(device: &Arc<vulkano::device::Device>, limits: Limits) -> Self {
        Self {
            allocator: Arc::new(StandardMemoryAllocator::new_default(device.clone())),
            limits,
            state: Mutex::default(),
        }
    }

    pub(crate) fn reserved(&self) -> u64 {
        lock(&self.state).reserved_bytes
    }

    /// A buffer of at least `bytes`. If spare ones have to be freed first, `drain` waits for the
    /// commands that may still use them.
    pub(super) fn take(&self, bytes: u64, drain: impl Fn() -> Result<()>) -> Result<Arc<Buffer>> {
        let size = self.size_class(bytes).ok_or(Error::OutOfMemory { bytes })?;
        let hoarding = {
            let mut state = lock(&self.state);
            if let Some(buffer) = state.spare.get_mut(&size).and_then(Vec::pop) {
                state.spare_bytes -= size;
                return Ok(buffer);
            }
            state.spare_bytes > self.limits.memory / 4
        };
        if !hoarding && let Some(buffer) = self.reserve(size)? {
            return Ok(buffer);
        }
        self.trim(drain)?;
        self.reserve(size)?.ok_or(Error::OutOfMemory { bytes })
    }

    pub(super) fn give_back(&self, buffer: Arc<Buffer>) {
        let mut state = lock(&self.state);
        state.spare_bytes += buffer.size();
        state.spare.entry(buffer.size()).or_default().push(buffer);
    }

    pub(crate) fn trim(&self, drain: impl Fn() -> Result<()>) -> Result<()> {
        // Holding the lock keeps a buffer that is still in use from being added to the spares
        // between the wait and the freeing.
        let mut state = lock(&self.state);
        drain()?;
        state.spare.clear();
        state.reserved_bytes -= std::mem::take(&mut state.spare_bytes);
        Ok(())
    }

    /// A buffer in the host's memory, for transfers.
    pub(super) fn staging_buffer(&self, bytes: u64) -> Result<Arc<Buffer>> {
        self.create(bytes, self.mapped(MAPPED))?
            .ok_or(Error::OutOfMemory { bytes })
    }

    /// Memory with the `required_flags`, in the host's cache if there is such.
    fn mapped(&self, required_flags: Flags) -> MemoryTypeFilter {
        let (preferred_flags, avoided) = match self.limits.cached_memory {
            true => (Flags::HOST_CACHED, Flags::DEVICE_LOCAL),
            false => (Flags::empty(), Flags::DEVICE_LOCAL | Flags::HOST_CACHED),
        };
        MemoryTypeFilter {
            required_flags,
            preferred_flags,
            not_preferred_flags: avoided - required_flags,
        }
    }

    /// Rounds `bytes` up to one of sixteen sizes for each power of two. Requests of similar size
    /// then share buffers, and at most 6% is wasted.
    fn size_class(&self, bytes: u64) -> Option<u64> {
        let most = self.limits.allocation / ALIGNMENT * ALIGNMENT;
        let step = (1 << bytes.max(1).ilog2() >> 4).max(ALIGNMENT);
        (bytes <= most).then(|| bytes.max(1).next_multiple_of(step).min(most.max(ALIGNMENT)))
    }

    /// A new buffer, or `None` if there is no room.
    fn reserve(&self, size: u64) -> Result<Option<Arc<Buffer>>> {
        let mut state = lock(&self.state);
        if size > self.limits.memory - state.reserved_bytes {
            return Ok(None);
        }
        let filter = match self.limits.unified_memory {
            true => self.mapped(UNIFIED),
            false => MemoryTypeFilter {
                required_flags: Flags::DEVICE_LOCAL,
                preferred_flags: Flags::empty(),
                not_preferred_flags: Flags::HOST_VISIBLE,
            },
        };
        let buffer = self.create(size, filter)?;
        state.reserved_bytes += buffer.as_ref().map_or(0, |_| size);
        Ok(buffer)
    }

    fn create(
        &self,
        size: u64,
        memory_type_filter: MemoryTypeFilter,
    ) -> Result<Option<Arc<Buffer>>> {
        let usage = BufferUsage::SHADER_DEVICE_ADDRESS
            | BufferUsage::STORAGE_BUFFER
            | BufferUsage::TRANSFER_SRC
            | BufferUsage::TRANSFER_DST;
        let Some(layout) = DeviceLayout::from_size_alignment(size, ALIGNMENT) else {
            return Ok(None);
        };
        let buffer = Buffer::new(
            self.allocator.clone(),
            BufferCreateInfo {
                usage,
                ..BufferCreateInfo::default()
            },
            AllocationCreateInfo {
                memory_type_filter,
                ..AllocationCreateInfo::default()
            },
            layout,
        );
        use AllocateBufferError::{AllocateMemory, BindMemory, CreateBuffer};
        match buffer {
            Ok(buffer) => Ok(Some(buffer)),
            Err(Validated::Error(
                AllocateMemory(_) | CreateBuffer(VulkanError::OutOfDeviceMemory),
            )) => Ok(None),
            Err(Validated::Error(CreateBuffer(error) | BindMemory(error))) => {
                Err(error).or_driver_error()
            }
            Err(Validated::ValidationError(error)) => Err(Error::Driver {
                reason: error.to_string(),
            }),
        }
    }
}
