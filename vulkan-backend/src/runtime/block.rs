//! A run of device memory that something owns.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex};

use vulkano::VulkanObject;
use vulkano::buffer::{BufferUsage, Subbuffer};
use vulkano::device::DeviceOwned;

use super::{lock, pipelines};
use crate::shader::Address;
use crate::{Device, Error, Result};

/// Memory from the pool, which it returns to when dropped, or a buffer of the caller's.
pub(crate) struct Block {
    device: Device,
    buffer: Subbuffer<[u8]>,
    address: Address,
    pooled: bool,
    name: Mutex<Option<String>>,
}

impl Block {
    /// At least `bytes`, with unspecified contents.
    pub(crate) fn new(device: &Device, bytes: u64) -> Result<Arc<Self>> {
        let buffer = device.pool().take(bytes, || device.wait())?;
        Self::wrap(device, buffer.into(), true)
    }

    /// Room for `count` items of `size` bytes.
    pub(crate) fn array(device: &Device, count: usize, size: usize) -> Result<Arc<Self>> {
        Self::new(device, (count as u64).saturating_mul(size as u64))
    }

    pub(crate) fn adopt(device: &Device, buffer: Subbuffer<[u8]>) -> Result<Arc<Self>> {
        let usage = BufferUsage::SHADER_DEVICE_ADDRESS
            | BufferUsage::TRANSFER_SRC
            | BufferUsage::TRANSFER_DST;
        let reason = if buffer.device() != device.queue().device() {
            "the buffer is on another device"
        } else if !buffer.buffer().usage().contains(usage) {
            "the buffer's usage lacks SHADER_DEVICE_ADDRESS, TRANSFER_SRC or TRANSFER_DST"
        } else if !(buffer.offset() | buffer.size()).is_multiple_of(4) {
            "the buffer does not start and end on a multiple of four bytes"
        } else {
            return Self::wrap(device, buffer, false);
        };
        Err(Error::Adoption { reason })
    }

    fn wrap(device: &Device, buffer: Subbuffer<[u8]>, pooled: bool) -> Result<Arc<Self>> {
        let address = buffer.device_address().map_err(|error| Error::Driver {
            reason: error.to_string(),
        })?;
        Ok(Arc::new(Self {
            device: device.clone(),
            address: Address(address.get()),
            buffer,
            pooled,
            name: Mutex::default(),
        }))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn buffer(&self) -> &Subbuffer<[u8]> {
        &self.buffer
    }

    pub(crate) fn address(&self) -> Address {
        self.address
    }

    pub(super) fn is_pooled(&self) -> bool {
        self.pooled
    }

    pub(crate) fn name(&self) -> Option<String> {
        lock(&self.name).clone()
    }

    pub(crate) fn set_name(&self, name: &str) {
        *lock(&self.name) = Some(name.to_owned());
        if self.pooled {
            self.name_buffer(name);
        }
    }

    fn name_buffer(&self, name: &str) {
        let _stream = self.device.stream();
        // SAFETY: The buffer is ours, and its handle is only used under the stream's lock.
        unsafe {
            pipelines::set_debug_name(self.buffer.device(), self.buffer.buffer().handle(), name);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.pooled {
            // Wait, because the caller may free the buffer next. An error is ignored, since a lost
            // device has stopped using the buffer too.
            let _ = self.device.wait();
            return;
        }
        if self.name().is_some() {
            self.name_buffer("");
        }
        self.device.pool().give_back(self.buffer.buffer().clone());
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on {:?}", self.buffer.size(), self.device)
    }
}
