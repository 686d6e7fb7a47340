//! The commands of one operation, gathered before any of them is queued. An operation that fails
//! while it is being put together has therefore changed nothing.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Block;
use super::command::{Command, Place};
use crate::shader::{Address, Arguments, Kernel};
use crate::{Device, Error, Result};

/// The bytes that one command can write.
const MOST_WRITTEN: usize = 1 << 16;

/// Commands, with the memory that they use.
#[derive(Clone, Debug, Default)]
pub(super) struct Commands {
    pub(super) list: Vec<Command>,
    pub(super) blocks: Vec<Arc<Block>>,
}

/// An operation's launches, without the memory that they use.
pub(crate) struct Launches(Vec<Command>);

/// The workgroups of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    count: usize,
    /// The cost of one workgroup, in multiply-adds.
    work: u64,
}

impl Groups {
    /// A device does about this many multiply-adds while it loads an element.
    pub(crate) const LOAD: usize = 32;
    /// The cost of a workgroup that only moves a few thousand elements.
    const LIGHT: u64 = 4096 * Self::LOAD as u64;

    /// `count` workgroups, each of which costs the product of `factors` in multiply-adds.
    pub(crate) fn heavy<const N: usize>(count: usize, factors: [usize; N]) -> Self {
        let work = factors
            .into_iter()
            .fold(1, |work: u64, factor| work.saturating_mul(factor as u64));
        Self {
            count,
            work: work.max(Self::LIGHT),
        }
    }
}

impl From<usize> for Groups {
    fn from(count: usize) -> Self {
        Self {
            count,
            work: Self::LIGHT,
        }
    }
}

/// The commands of one operation. Kernels check no addresses, so whoever launches a kernel must
/// pass only addresses that came from this `Work`, with sizes that keep the kernel inside their
/// blocks.
#[must_use = "nothing runs until it is queued"]
pub(crate) struct Work<'a> {
    device: &'a Device,
    commands: Commands,
    /// Whether the next launch may run together with the last.
    concurrent: bool,
    /// The kernels that have no pipeline yet, each with the commands that wait for it.
    unbuilt: Vec<(Kernel, Range<usize>)>,
}

impl Device {
    pub(crate) fn work(&self) -> Work<'_> {
        Work {
            device: self,
            commands: Commands::default(),
            concurrent: false,
            unbuilt: Vec::new(),
        }
    }

    /// Queues `commands`, or adds them to the sequence that this thread is recording.
    pub(super) fn enqueue(&self, commands: &Commands) -> Result<()> {
        if self.recordings().capture(commands) {
            Ok(())
        } else {
            self.enqueue_now(commands)
        }
    }

    fn enqueue_now(&self, commands: &Commands) -> Result<()> {
        if commands.list.is_empty() {
            return Ok(());
        }
        // SAFETY: The blocks are alive now, and are not freed before the stream has drained.
        unsafe { self.stream().push(&commands.list) }
    }
}

impl<'a> Work<'a> {
    pub(crate) fn device(&self) -> &'a Device {
        self.device
    }

    /// Where `block` starts. It is kept for as long as the commands can run.
    pub(crate) fn address(&mut self, block: &Arc<Block>) -> Result<Address> {
        if block.device() != self.device {
            return Err(Error::WrongDevice);
        }
        self.commands.blocks.push(block.clone());
        Ok(block.address())
    }

    /// Room for `count` items of `size` bytes, for this operation alone.
    pub(crate) fn scratch(&mut self, count: usize, size: usize) -> Result<Address> {
        self.address(&Block::array(self.device, count, size)?)
    }

    /// As [`scratch`](Self::scratch), filled with zeros.
    pub(crate) fn zeroed_scratch(&mut self, count: usize, size: usize) -> Result<Address> {
        self.zero(&Block::array(self.device, count, size)?)
    }

    /// Scratch memory that holds a small table.
    pub(crate) fn table(&mut self, words: &[u32]) -> Result<Address> {
        let block = Block::array(self.device, words.len(), 4)?;
        for (nth, words) in words.chunks(MOST_WRITTEN / 4).enumerate() {
            let target = Place::new(block.buffer(), (nth * MOST_WRITTEN) as u64);
            self.transfer(Command::Write {
                target,
                words: words.into(),
            });
        }
        self.address(&block)
    }

    pub(crate) fn zero(&mut self, block: &Arc<Block>) -> Result<Address> {
        let (target, bytes) = (Place::new(block.buffer(), 0), block.buffer().size());
        self.transfer(Command::Zero { target, bytes });
        self.address(block)
    }

    fn transfer(&mut self, command: Command) {
        self.commands.list.push(command);
        self.concurrent = false;
    }

    /// Runs `groups` workgroups once everything before them has run.
    pub(crate) fn launch(
        &mut self,
        kernel: &Kernel,
        groups: impl Into<Groups>,
        arguments: Arguments,
    ) -> Result<()> {
        self.barrier();
        self.launch_beside(kernel, groups, arguments)
    }

    /// Runs `groups` workgroups that need nothing from the launches since the last barrier.
    pub(crate) fn launch_beside(
        &mut self,
        kernel: &Kernel,
        groups: impl Into<Groups>,
        arguments: Arguments,
    ) -> Result<()> {
        let (Groups { count, work }, limits) = (groups.into(), self.device.limits());
        if Error::check_count("number of workgroups", count)? == 0 {
            return Ok(());
        }
        let (pipeline, start) = (
            self.device.pipelines().find(kernel),
            self.commands.list.len(),
        );
        let most = (limits.submission / work).clamp(1, limits.workgroups as u64) as usize;
        let share = count.div_ceil(count.div_ceil(most));
        for first in (0..count).step_by(share) {
            let groups = first as u32..count.min(first + share) as u32;
            self.commands.list.push(Command::Dispatch {
                pipeline: pipeline.unwrap_or_default(),
                arguments,
                work: groups.len() as u64 * work,
                groups,
                concurrent: std::mem::replace(&mut self.concurrent, true),
            });
        }
        if pipeline.is_none() {
            self.unbuilt
                .push((kernel.clone(), start..self.commands.list.len()));
        }
        Ok(())
    }

    /// Names kernels that a later operation is sure to launch, so that their pipelines are built at
    /// the same time as this one's.
    pub(crate) fn expect(&mut self, kernels: impl IntoIterator<Item = Kernel>) {
        let is_unbuilt = |kernel: &Kernel| self.device.pipelines().find(kernel).is_none();
        self.unbuilt.extend(
            kernels
                .into_iter()
                .filter(is_unbuilt)
                .map(|kernel| (kernel, 0..0)),
        );
    }

    /// The commands so far, if all are launches that are ready to run and that use only these `blocks`.
    pub(crate) fn launches<'b>(
        &self,
        blocks: impl Iterator<Item = &'b Arc<Block>> + Clone,
    ) -> Option<Launches> {
        let Commands { list, blocks: used } = &self.commands;
        let is_named = |used| blocks.clone().any(|block| Arc::ptr_eq(block, used));
        let is_launch = |command| matches!(command, &Command::Dispatch { .. });
        (self.unbuilt.is_empty() && used.iter().all(is_named) && list.iter().all(is_launch))
            .then(|| Launches(list.clone()))
    }

    /// Adds `launches` again. The `blocks` must have the addresses and sizes of those that they used.
    pub(crate) fn repeat<'b>(
        &mut self,
        launches: &Launches,
        mut blocks: impl Iterator<Item = &'b Arc<Block>>,
    ) -> Result<()> {
        blocks.try_for_each(|block| self.address(block).map(drop))?;
        self.commands.list.extend_from_slice(&launches.0);
        Ok(())
    }

    /// The commands, once every kernel has its pipeline.
    fn finish(mut self) -> Result<Commands> {
        let pipelines = self.device.pipelines();
        pipelines.build_all(self.unbuilt.iter().map(|(kernel, _)| kernel))?;
        for (kernel, waiting) in self.unbuilt {
            for command in &mut self.commands.list[waiting] {
                if let Command::Dispatch { pipeline, .. } = command {
                    *pipeline = pipelines.get(&kernel)?;
                }
            }
        }
        Ok(self.commands)
    }

    /// Makes the next launch wait for everything before it.
    pub(crate) fn barrier(&mut self) {
        self.concurrent = false;
    }

    pub(crate) fn queue(self) -> Result<()> {
        self.device.enqueue(&self.finish()?)
    }

    /// Queues even while this thread is recording: for work whose result is cached.
    pub(crate) fn queue_unrecorded(self) -> Result<()> {
        self.device.enqueue_now(&self.finish()?)
    }
}
