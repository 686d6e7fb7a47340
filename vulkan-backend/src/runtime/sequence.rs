//! Operations that are recorded once and replayed.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use vulkano::VulkanObject;
use vulkano::query::{QueryPool, QueryPoolCreateInfo, QueryResultFlags, QueryType};

use super::command::Command;
use super::lock;
use super::work::Commands;
use crate::error::DriverResult;
use crate::{Device, Error, Result};

/// What each thread that is recording has gathered so far.
#[derive(Default)]
pub(crate) struct Recordings(Mutex<HashMap<ThreadId, Commands>>);

impl Recordings {
    /// Takes `commands` if this thread is recording.
    pub(super) fn capture(&self, commands: &Commands) -> bool {
        let mut all = lock(&self.0);
        let Some(own) = all.get_mut(&thread::current().id()) else {
            return false;
        };
        own.list.extend_from_slice(&commands.list);
        own.blocks.extend_from_slice(&commands.blocks);
        true
    }

    /// Whether this thread is recording.
    pub(crate) fn is_active(&self) -> bool {
        lock(&self.0).contains_key(&thread::current().id())
    }

    /// Fails if this thread is recording.
    pub(crate) fn forbid(&self, what: &'static str) -> Result<()> {
        if self.is_active() {
            return Err(Error::Recording { what });
        }
        Ok(())
    }

    fn end(&self) -> Option<Commands> {
        lock(&self.0).remove(&thread::current().id())
    }
}

/// Ends this thread's recording, even if the caller's closure panics.
struct EndRecording<'a>(&'a Recordings);

impl Drop for EndRecording<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Operations that [`Device::record`] has planned, ready to run any number of times.
///
/// It keeps the memory of its operands alive, and each replay sees what they hold by then.
#[derive(Clone, Debug)]
pub struct Sequence {
    device: Device,
    commands: Commands,
}

impl Device {
    /// Records, in place of running them, the operations that `operations` asks of this device on
    /// this thread. Uploads of new tensors happen at once; any other transfer is an error.
    ///
    /// ```no_run
    /// # use tilewise_vulkan::{Device, DeviceEpilogue, GemmOptions};
    /// # let device = Device::new()?;
    /// # let (a, mut x, mut y) = (device.zeros::<f32>([9, 9])?, device.zeros::<f32>([9])?, device.zeros::<f32>([9])?);
    /// let (plain, options) = (DeviceEpilogue::new(), GemmOptions::new());
    /// let two_steps = device.record(|| {
    ///     device.gemm(&mut y, &a, &x, &plain, options)?;
    ///     device.gemm(&mut x, &a, &y, &plain, options).map(drop)
    /// })?;
    /// for _ in 0..100 {
    ///     two_steps.replay()?;
    /// }
    /// # Ok::<(), tilewise_vulkan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `operations` fails, or this thread is already recording.
    pub fn record<E: From<Error>>(
        &self,
        operations: impl FnOnce() -> Result<(), E>,
    ) -> Result<Sequence, E> {
        let recordings = self.recordings();
        recordings.forbid("starting another recording")?;
        lock(&recordings.0).insert(thread::current().id(), Commands::default());
        let _end = EndRecording(recordings);
        operations()?;
        Ok(Sequence {
            device: self.clone(),
            commands: recordings.end().unwrap_or_default(),
        })
    }
}

impl Sequence {
    /// Queues the operations.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn replay(&self) -> Result<()> {
        self.device.enqueue(&self.commands)
    }

    /// Runs the operations `runs` times in a row, and returns the mean time of a run. It uses the
    /// device's timestamps, or the host's clock if the queue has none.
    ///
    /// # Errors
    /// If the device is lost, or this thread is recording.
    pub fn time(&self, runs: u32) -> Result<Duration> {
        let (device, queue) = (&self.device, self.device.queue());
        device.recordings().forbid("timing a sequence")?;
        let physical = queue.device().physical_device();
        let family = &physical.queue_family_properties()[queue.queue_family_index() as usize];
        let Some(bits) = family.timestamp_valid_bits else {
            device.wait()?;
            let start = Instant::now();
            (0..runs).try_for_each(|_| self.replay())?;
            return device.wait().map(|()| start.elapsed() / runs.max(1));
        };

        let create_info = QueryPoolCreateInfo {
            query_count: 2,
            ..QueryPoolCreateInfo::query_type(QueryType::Timestamp)
        };
        let pool = QueryPool::new(queue.device().clone(), create_info).or_driver_error()?;
        let [start, end] = [0, 1].map(|query| Command::Timestamp {
            pool: pool.handle(),
            query,
        });
        let repeated = (0..runs).flat_map(|_| &self.commands.list);
        // SAFETY: The sequence holds its blocks, and the pool outlives the wait.
        unsafe {
            device
                .stream()
                .push([&start].into_iter().chain(repeated).chain([&end]))
        }?;
        device.wait()?;

        let mut ticks = [0u64; 2];
        pool.get_results(0..2, &mut ticks, QueryResultFlags::WAIT)
            .or_driver_error()?;
        let elapsed = ticks[1].wrapping_sub(ticks[0]) & u64::MAX >> (64 - bits);
        let nanoseconds = elapsed as f64 * f64::from(physical.properties().timestamp_period);
        Ok(Duration::from_secs_f64(
            1e-9 * nanoseconds / f64::from(runs.max(1)),
        ))
    }
}
