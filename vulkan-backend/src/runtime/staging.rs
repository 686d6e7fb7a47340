//! Moving bytes between the host and a block: directly where memory is unified, and otherwise
//! through a ring of buffers, so that the host fills or empties some while the device copies others.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;

use vulkano::buffer::{BufferMemory, Subbuffer};
use vulkano::memory::MemoryPropertyFlags;

use super::command::{Command, Place};
use super::stream::Ticket;
use super::{Block, lock};
use crate::{Device, Error, Result};

/// An upload waits for the device only when this many bytes are on their way already.
const RING_BYTES: u64 = 256 << 20;
const SMALLEST_BUFFER: u64 = 4 << 10;

/// A range of a block's bytes that is transferred in one copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub(crate) offset: u64,
    pub(crate) bytes: usize,
}

impl Piece {
    /// Small enough to stay in the host's cache between its two copies.
    pub(crate) const MAX_BYTES: usize = 4 << 20;
}

/// The staging buffers in the host's memory, oldest first. Each is free once the stream has passed
/// its ticket.
#[derive(Default)]
pub(crate) struct Staging(Mutex<VecDeque<(Subbuffer<[u8]>, Ticket)>>);

impl Device {
    /// Overwrites a piece of `block` with what `fill` puts in the slice that it is given.
    pub(crate) fn write_piece(
        &self,
        block: &Block,
        piece: Piece,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<()> {
        if self.limits().unified_memory && block.is_pooled() {
            let mut stream = self.stream();
            let end = stream.ticket();
            if stream.has_passed(end)? {
                // SAFETY: The device is idle, and stays so while the stream is locked.
                return unsafe { with_mapped(block.buffer(), piece, fill) };
            }
        }
        let buffer = self.free_staging_buffer(piece.bytes)?;
        // SAFETY: The buffer is free and out of the ring.
        unsafe { with_mapped(&buffer, Piece { offset: 0, ..piece }, fill) }?;
        let copied = self.copy_piece(
            Place::new(block.buffer(), piece.offset),
            Place::new(&buffer, 0),
            piece,
        );
        let ticket = self.stream().ticket();
        lock(&self.staging().0).push_back((buffer, ticket));
        copied
    }

    /// Waits for `block`, then shows `read` a piece of it.
    pub(crate) fn read_piece(
        &self,
        block: &Block,
        piece: Piece,
        read: &mut dyn FnMut(&mut [u8]),
    ) -> Result<()> {
        let limits = self.limits();
        if limits.unified_memory
            && limits.cached_memory
            && block.is_pooled()
            && is_cached(block.buffer())
        {
            self.wait()?;
            // Another thread may have replayed a sequence that writes the block since.
            let mut stream = self.stream();
            let end = stream.ticket();
            if stream.has_passed(end)? {
                // SAFETY: The device is idle, and stays so while the stream is locked.
                return unsafe { with_mapped(block.buffer(), piece, read) };
            }
        }
        let buffer = self.free_staging_buffer(piece.bytes)?;
        let copied = self.copy_piece(
            Place::new(&buffer, 0),
            Place::new(block.buffer(), piece.offset),
            piece,
        );
        let ticket = self.stream().ticket();
        let outcome = copied.and_then(|()| self.wait_for(ticket)).and_then(|()| {
            // SAFETY: The copy has run, and the buffer is out of the ring.
            unsafe { with_mapped(&buffer, Piece { offset: 0, ..piece }, read) }
        });
        lock(&self.staging().0).push_back((buffer, ticket));
        outcome
    }

    fn copy_piece(&self, target: Place, source: Place, piece: Piece) -> Result<()> {
        let bytes = piece.bytes as u64;
        // SAFETY: Pieces lie inside their blocks. Neither blocks nor staging buffers are freed
        // before the stream has passed their last use.
        unsafe {
            self.stream().push([&Command::Copy {
                target,
                source,
                bytes,
            }])
        }
    }

    /// Takes a buffer that the device is not using out of the ring, or makes one.
    fn free_staging_buffer(&self, bytes: usize) -> Result<Subbuffer<[u8]>> {
        let size = (bytes as u64).next_power_of_two().max(SMALLEST_BUFFER);
        let mut ring = lock(&self.staging().0);
        if let Some(index) = ring.iter().position(|(buffer, _)| buffer.size() == size)
            && self.stream().has_passed(ring[index].1)?
            && let Some((buffer, _)) = ring.remove(index)
        {
            return Ok(buffer);
        }
        while ring.iter().map(|(buffer, _)| buffer.size()).sum::<u64>() + size > RING_BYTES {
            self.wait_for(ring[0].1)?;
            if let Some((buffer, _)) = ring.pop_front().filter(|(buffer, _)| buffer.size() == size)
            {
                return Ok(buffer);
            }
        }
        self.pool().staging_buffer(size).map(Subbuffer::from)
    }
}

/// Whether the host reads this memory at full speed.
fn is_cached(buffer: &Subbuffer<[u8]>) -> bool {
    let BufferMemory::Normal(memory) = buffer.buffer().memory() else {
        return false;
    };
    let memory = memory.device_memory();
    let physical = vulkano::device::DeviceOwned::device(&**memory).physical_device();
    let kind = &physical.memory_properties().memory_types[memory.memory_type_index() as usize];
    kind.property_flags
        .contains(MemoryPropertyFlags::HOST_CACHED)
}

/// # Safety
/// Neither the device nor another thread may touch the piece during the call.
unsafe fn with_mapped(
    buffer: &Subbuffer<[u8]>,
    piece: Piece,
    visit: &mut dyn FnMut(&mut [u8]),
) -> Result<()> {
    let range = buffer
        .clone()
        .slice(piece.offset..piece.offset + piece.bytes as u64);
    let mut bytes = range.mapped_slice().map_err(|error| Error::Driver {
        reason: error.to_string(),
    })?;
    // SAFETY: The mapping lasts as long as the buffer, and the caller has it to itself.
    visit(unsafe { bytes.as_mut() });
    Ok(())
}
