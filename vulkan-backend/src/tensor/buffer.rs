//! A flat array on a device.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use vulkano::buffer::Subbuffer;

use crate::runtime::{Block, Piece};
use crate::{Device, Error, Result};

/// A flat array in a device's memory, which it returns to the device's pool when dropped.
pub struct DeviceBuffer<T> {
    block: Arc<Block>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    /// An array of `len` unspecified values.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        let block = Block::array(device, len, size_of::<T>())?;
        Ok(Self::from_block(block, len))
    }

    /// The first `len` elements of `block`, which has room for them and no other owner.
    pub(crate) fn from_block(block: Arc<Block>, len: usize) -> Self {
        Self {
            block,
            len,
            element: PhantomData,
        }
    }

    /// A copy of `values`.
    ///
    /// # Errors
    /// If the device has no room, or is lost.
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        let buffer = Self::new(device, values.len())?;
        write_bytes(&buffer.block, bytemuck::cast_slice(values))?;
        Ok(buffer)
    }

    /// Works on the caller's own vulkano buffer, in place. Dropping the result waits for the device.
    ///
    /// # Safety
    /// vulkano cannot see tilewise's commands. Between a call that uses the result and the next
    /// [`Device::wait`], nothing may touch the buffer but commands that are submitted to
    /// [`Device::queue`] after a [`Device::flush`]. No other adopted buffer may overlap it.
    ///
    /// # Errors
    /// Unless the buffer is on `device`, has the usages `SHADER_DEVICE_ADDRESS`, `TRANSFER_SRC` and
    /// `TRANSFER_DST`, and starts and ends on a multiple of four bytes and of its elements.
    pub unsafe fn adopt(device: &Device, buffer: Subbuffer<[u8]>) -> Result<Self> {
        let (bytes, size) = (buffer.size() as usize, size_of::<T>());
        let block = Block::adopt(device, buffer)?;
        if !bytes.is_multiple_of(size) || !block.address().is_aligned(size) {
            return Err(Error::Adoption {
                reason: "the buffer does not hold whole, aligned elements",
            });
        }
        Ok(Self::from_block(block, bytes / size))
    }

    /// Overwrites the array.
    ///
    /// # Errors
    /// If the lengths differ, or the device is lost.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        let shape = |len| tilewise_core::Shape::new([len]);
        Error::check_shape(shape(self.len)?, shape(values.len())?)?;
        self.device()
            .recordings()
            .forbid("overwriting from the host")?;
        write_bytes(&self.block, bytemuck::cast_slice(values))
    }

    /// Waits for the array and copies it to the host.
    ///
    /// # Errors
    /// If the host has no room, or the device is lost.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.device().recordings().forbid("reading a result")?;
        self.to_vec_unrecorded()
    }

    /// Copies even while this thread is recording: for an array that no recorded operation writes.
    pub(crate) fn to_vec_unrecorded(&self) -> Result<Vec<T>> {
        let mut values = tilewise_core::zeroed_vec(self.len)?;
        read_bytes(&self.block, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}

impl<T> DeviceBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds the array.
    pub fn device(&self) -> &Device {
        self.block.device()
    }

    pub(crate) fn block(&self) -> &Arc<Block> {
        &self.block
    }
}

impl<T> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "[{}; {}] on {:?}",
            std::any::type_name::<T>(),
            self.len,
            self.device()
        )
    }
}

fn pieces(bytes: usize) -> impl Iterator<Item = Piece> {
    let piece = move |start: usize| Piece {
        offset: start as u64,
        bytes: Piece::MAX_BYTES.min(bytes - start),
    };
    (0..bytes).step_by(Piece::MAX_BYTES).map(piece)
}

pub(super) fn write_bytes(block: &Block, bytes: &[u8]) -> Result<()> {
    let device = block.device();
    let parts = pieces(bytes.len()).zip(bytes.chunks(Piece::MAX_BYTES));
    device.transfer_all(parts.collect(), |(piece, source)| {
        device.write_piece(block, piece, &mut |target| target.copy_from_slice(source))
    })
}

fn read_bytes(block: &Block, bytes: &mut [u8]) -> Result<()> {
    let device = block.device();
    let parts = pieces(bytes.len()).zip(bytes.chunks_mut(Piece::MAX_BYTES));
    device.transfer_all(parts.collect(), |(piece, target)| {
        device.read_piece(block, piece, &mut |source| target.copy_from_slice(source))
    })
}
