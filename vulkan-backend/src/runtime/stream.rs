//! Gathers commands into batches, submits them, and knows which have run.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use vulkano::VulkanObject;
use vulkano::command_buffer::pool::{CommandPool, CommandPoolCreateFlags, CommandPoolCreateInfo};
use vulkano::device::Queue;
use vulkano::sync::fence::Fence;

use super::command::{Command, Encoder};
use crate::error::DriverResult;
use crate::{Device, DeviceClass, Error, Limits, Result, Statistics};

/// A batch is submitted once its weight reaches this. A command's weight is its number of
/// workgroups or of kibibytes, plus `COMMAND_WEIGHT`. So an idle device gets a large operation at
/// once, and small ones by the dozen.
const BATCH_WEIGHT: u64 = 4096;
const COMMAND_WEIGHT: u64 = 64;
/// An H200 idles for some 20 µs between batches. So while the device is busy, a batch grows as heavy
/// as the batches in flight, up to this weight or this many multiply-adds: a millisecond or two.
const HEAVIEST_BATCH: u64 = 1 << 18;
const MOST_HELD_WORK: u64 = 1 << 35;

/// A wait polls for this long before it sleeps, because waking takes longer than most small kernels.
const POLLING: Duration = Duration::from_micros(500);

/// A caller that gets this many batches ahead of the device waits, which bounds their memory.
const MAX_IN_FLIGHT: usize = 256;

/// A point in the stream: the number of batches up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

struct Batch {
    buffer: vk::CommandBuffer,
    /// Shared with the threads that wait for it outside the lock.
    fence: Arc<Fence>,
    weight: u64,
}

pub(crate) struct Stream {
    queue: Arc<Queue>,
    command_pool: CommandPool,
    layout: vk::PipelineLayout,
    max_work: u64,
    open: Option<Encoder>,
    weight: u64,
    /// In the open batch.
    work: u64,
    /// From the oldest.
    in_flight: VecDeque<Batch>,
    spare: Vec<vk::CommandBuffer>,
    statistics: Statistics,
    /// Once a batch has failed, nothing after it can be trusted.
    failure: Option<Error>,
}

impl Stream {
    pub(crate) fn new(
        queue: Arc<Queue>,
        layout: vk::PipelineLayout,
        limits: Limits,
    ) -> Result<Self> {
        let create_info = CommandPoolCreateInfo {
            flags: CommandPoolCreateFlags::RESET_COMMAND_BUFFER | CommandPoolCreateFlags::TRANSIENT,
            queue_family_index: queue.queue_family_index(),
            ..CommandPoolCreateInfo::default()
        };
        Ok(Self {
            command_pool: CommandPool::new(queue.device().clone(), create_info)
                .or_driver_error()?,
            queue,
            layout,
            max_work: limits.submission,
            open: None,
            weight: 0,
            work: 0,
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            statistics: Statistics::default(),
            failure: None,
        })
    }

    pub(crate) fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// The point after everything that is queued.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.statistics.submissions + u64::from(self.open.is_some()))
    }

    /// Whether the device has got to `ticket`.
    pub(super) fn has_passed(&mut self, ticket: Ticket) -> Result<bool> {
        self.guarded(Self::retire)?;
        Ok(ticket.0 <= self.retired())
    }

    /// Queues commands, in as few batches as the bound on their work allows.
    ///
    /// # Safety
    /// As for [`Encoder::encode`].
    pub(super) unsafe fn push<'a>(
        &mut self,
        commands: impl IntoIterator<Item = &'a Command>,
    ) -> Result<()> {
        for command in commands {
            let (weight, work) = match *command {
                Command::Dispatch {
                    ref groups, work, ..
                } => {
                    self.statistics.launches += u64::from(groups.start == 0);
                    (groups.len() as u64, work)
                }
                Command::Copy { bytes, .. } | Command::Zero { bytes, .. } => (bytes >> 10, 0),
                Command::Write { .. } | Command::Timestamp { .. } => (0, 0),
            };
            if self.work.saturating_add(work) > self.max_work {
                self.submit()?;
            }
            self.guarded(|stream| {
                let mut encoder = stream.open.take().map_or_else(|| stream.begin(), Ok)?;
                // SAFETY: `begin` has started the recording, and the caller answers for the rest.
                unsafe { encoder.encode(&stream.queue.device().fns().v1_0, command) };
                stream.open = Some(encoder);
                Ok(())
            })?;
            self.weight += COMMAND_WEIGHT + weight;
            self.work += work;
        }
        if self.weight < BATCH_WEIGHT {
            return Ok(());
        }
        self.guarded(Self::retire)?;
        let in_flight: u64 = self.in_flight.iter().map(|batch| batch.weight).sum();
        if self.weight >= in_flight.min(HEAVIEST_BATCH) || self.work >= MOST_HELD_WORK {
            self.submit()
        } else {
            Ok(())
        }
    }

    pub(crate) fn submit(&mut self) -> Result<()> {
        self.guarded(|stream| {
            let Some(mut encoder) = stream.open.take() else {
                return Ok(());
            };
            let (device, buffer) = (stream.queue.device(), encoder.buffer);
            let fns = &device.fns().v1_0;
            let fence = Fence::from_pool(device.clone()).or_driver_error()?;
            // SAFETY: The buffer is recording.
            let ended = unsafe {
                encoder.finish(fns);
                (fns.end_command_buffer)(buffer)
            };
            ended.result().or_driver_error()?;
            let info = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&buffer));
            // SAFETY: The guard makes the queue ours, the buffer is complete, and the fence is new.
            let submitted = stream.queue.with(|_guard| unsafe {
                (fns.queue_submit)(stream.queue.handle(), 1, &info, fence.handle())
            });
            submitted.result().or_driver_error()?;
            stream.in_flight.push_back(Batch {
                buffer,
                fence: Arc::new(fence),
                weight: stream.weight,
            });
            stream.statistics.submissions += 1;
            (stream.weight, stream.work) = (0, 0);
            Ok(())
        })
    }

    /// Runs `step` unless the stream has failed, and remembers if it fails now. A failed stream is
    /// idle, so a caller whose wait gives an error may still free what its commands used.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => step(self).inspect_err(|error| {
                self.failure = Some(error.clone());
                self.drain();
            }),
        }
    }

    fn drain(&self) {
        for batch in &self.in_flight {
            // An error is ignored, since a lost device has stopped too.
            let _ = batch.fence.wait(None);
        }
    }

    fn retired(&self) -> u64 {
        self.statistics.submissions - self.in_flight.len() as u64
    }

    fn retire(&mut self) -> Result<()> {
        while let Some(oldest) = self.in_flight.front()
            && oldest.fence.is_signaled().or_driver_error()?
        {
            self.spare.push(oldest.buffer);
            self.in_flight.pop_front();
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<Encoder> {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            self.in_flight[0].fence.wait(None).or_driver_error()?;
        }
        self.retire()?;
        let device = self.queue.device();
        let fns = &device.fns().v1_0;
        let mut buffer = self.spare.pop().unwrap_or_default();
        if buffer == vk::CommandBuffer::null() {
            let info = vk::CommandBufferAllocateInfo::default()
                .command_pool(self.command_pool.handle())
                .command_buffer_count(1);
            // SAFETY: `&mut self` makes the pool ours, and there is room for the one buffer.
            unsafe { (fns.allocate_command_buffers)(device.handle(), &info, &mut buffer) }
                .result()
                .or_driver_error()?;
        }
        let info = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: The buffer is new or has run, and its pool lets it be reset.
        unsafe { (fns.begin_command_buffer)(buffer, &info) }
            .result()
            .or_driver_error()?;
        Ok(Encoder::new(buffer, self.layout))
    }

    /// The fence to wait for to get to `ticket`, if the device is not known to be there.
    fn fence_at(&mut self, ticket: Ticket) -> Result<Option<Arc<Fence>>> {
        if ticket.0 > self.statistics.submissions {
            self.submit()?;
        }
        if self.has_passed(ticket)? {
            return Ok(None);
        }
        self.statistics.waits += 1;
        let index = (ticket.0 - self.retired() - 1) as usize;
        Ok(Some(self.in_flight[index].fence.clone()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.drain();
    }
}

impl Device {
    /// Waits outside the stream's lock, so that other threads can go on queueing.
    pub(crate) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        let Some(fence) = self.stream().fence_at(ticket)? else {
            return Ok(());
        };
        // A software driver needs the core that polling would take.
        if self.info().class() != DeviceClass::Software {
            let start = Instant::now();
            while fence.is_signaled() == Ok(false) && start.elapsed() < POLLING {
                std::hint::spin_loop();
            }
        }
        let outcome = fence.wait(None).or_driver_error();
        self.stream()
            .guarded(|stream| outcome.and_then(|()| stream.retire()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_device_gives_errors_and_no_results() {
        let Ok(device) = Device::new() else {
            use std::io::Write;
            let _ = writeln!(
                std::io::stderr(),
                "SKIPPED: a_lost_device: no Vulkan driver"
            );
            return;
        };
        let mut tensor = device.zeros::<f32>([4, 4]).unwrap();
        let lost = Err::<(), _>(vk::Result::ERROR_DEVICE_LOST).or_driver_error();
        assert!(device.stream().guarded(|_| lost).is_err());

        let other = device.allocate::<f32>([4, 4]).unwrap();
        assert!(matches!(tensor.to_host(), Err(Error::DeviceLost)));
        assert!(matches!(
            device.copy(&mut tensor, &other),
            Err(Error::DeviceLost)
        ));
        assert!(matches!(device.wait(), Err(Error::DeviceLost)));
    }
}
