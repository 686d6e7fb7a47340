//! The commands of a stream, and how they are written to a command buffer.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use vulkano::VulkanObject;
use vulkano::buffer::Subbuffer;

use crate::shader::Arguments;

/// A position in a buffer, as transfers name it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    buffer: vk::Buffer,
    offset: u64,
}

impl Place {
    pub(super) fn new(buffer: &Subbuffer<[u8]>, offset: u64) -> Self {
        Self {
            buffer: buffer.buffer().handle(),
            offset: buffer.offset() + offset,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Command {
    Dispatch {
        pipeline: vk::Pipeline,
        arguments: Arguments,
        /// A part of a launch's workgroups.
        groups: Range<u32>,
        /// As [`Limits::submission`](crate::Limits::submission) counts it.
        work: u64,
        /// Whether it may run together with the dispatch before it.
        concurrent: bool,
    },
    Copy {
        target: Place,
        source: Place,
        bytes: u64,
    },
    Zero {
        target: Place,
        bytes: u64,
    },
    /// Writes at most 64 KiB, which are stored in the command buffer itself.
    Write {
        target: Place,
        words: Box<[u32]>,
    },
    /// Notes the time, in query 0 or 1, once everything before it has run.
    Timestamp {
        pool: vk::QueryPool,
        query: u32,
    },
}

/// The state of a command buffer that is being recorded.
pub(super) struct Encoder {
    pub(super) buffer: vk::CommandBuffer,
    layout: vk::PipelineLayout,
    bound: vk::Pipeline,
    /// What the next barrier has to wait for.
    last_stage: Stage,
}

impl Encoder {
    pub(super) fn new(buffer: vk::CommandBuffer, layout: vk::PipelineLayout) -> Self {
        // An adopted queue also carries the caller's own work, of any kind.
        let last_stage = Stage::ALL_COMMANDS;
        Self {
            buffer,
            layout,
            bound: vk::Pipeline::null(),
            last_stage,
        }
    }

    /// # Safety
    /// The buffer must be recording. What the command refers to must stay alive until it has run,
    /// and hold the bytes that it touches.
    pub(super) unsafe fn encode(&mut self, fns: &ash::DeviceFnV1_0, command: &Command) {
        let buffer = self.buffer;
        // SAFETY: The caller's promises cover every call here.
        unsafe {
            match *command {
                Command::Dispatch {
                    pipeline,
                    ref arguments,
                    ref groups,
                    concurrent,
                    ..
                } => {
                    if !concurrent {
                        self.barrier(fns, Stage::COMPUTE_SHADER);
                    }
                    if std::mem::replace(&mut self.bound, pipeline) != pipeline {
                        (fns.cmd_bind_pipeline)(buffer, vk::PipelineBindPoint::COMPUTE, pipeline);
                    }

                    let (words, stages) =
                        (arguments.words(groups.start), vk::ShaderStageFlags::COMPUTE);
                    let bytes = size_of_val(&words) as u32;
                    (fns.cmd_push_constants)(
                        buffer,
                        self.layout,
                        stages,
                        0,
                        bytes,
                        words.as_ptr().cast(),
                    );
                    (fns.cmd_dispatch)(buffer, groups.end - groups.start, 1, 1);
                }
                Command::Copy {
                    target,
                    source,
                    bytes,
                } => {
                    self.barrier(fns, Stage::TRANSFER);
                    let region = vk::BufferCopy {
                        src_offset: source.offset,
                        dst_offset: target.offset,
                        size: bytes,
                    };
                    (fns.cmd_copy_buffer)(buffer, source.buffer, target.buffer, 1, &region);
                }
                Command::Zero { target, bytes } => {
                    self.barrier(fns, Stage::TRANSFER);
                    (fns.cmd_fill_buffer)(buffer, target.buffer, target.offset, bytes, 0);
                }
                Command::Write { target, ref words } => {
                    self.barrier(fns, Stage::TRANSFER);
                    let (bytes, data) = (4 * words.len() as u64, words.as_ptr().cast());
                    (fns.cmd_update_buffer)(buffer, target.buffer, target.offset, bytes, data);
                }
                Command::Timestamp { pool, query } => {
                    (fns.cmd_reset_query_pool)(buffer, pool, query, 1);
                    (fns.cmd_write_timestamp)(buffer, Stage::BOTTOM_OF_PIPE, pool, query);
                }
            }
        }
    }

    /// Makes all results visible to the host and to whatever the queue runs next.
    ///
    /// # Safety
    /// The buffer must be recording.
    pub(super) unsafe fn finish(&mut self, fns: &ash::DeviceFnV1_0) {
        self.last_stage = Stage::ALL_COMMANDS;
        // SAFETY: As the caller has promised.
        unsafe { self.barrier(fns, Stage::ALL_COMMANDS | Stage::HOST) };
    }

    /// Orders `stage` after the commands since the last barrier, and through that after all others.
    unsafe fn barrier(&mut self, fns: &ash::DeviceFnV1_0, stage: Stage) {
        let accesses = |stage| match stage {
            Stage::COMPUTE_SHADER => (Access::SHADER_READ, Access::SHADER_WRITE),
            Stage::TRANSFER => (Access::TRANSFER_READ, Access::TRANSFER_WRITE),
            _ => (Access::MEMORY_READ, Access::MEMORY_WRITE),
        };
        let last = std::mem::replace(&mut self.last_stage, stage);
        let ((_, written), (read, write)) = (accesses(last), accesses(stage));
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(written)
            .dst_access_mask(read | write);
        let flags = vk::DependencyFlags::empty();
        // SAFETY: The buffer is recording, and each access belongs to its stage.
        unsafe {
            (fns.cmd_pipeline_barrier)(
                self.buffer,
                last,
                stage,
                flags,
                1,
                &barrier,
                0,
                ptr::null(),
                0,
                ptr::null(),
            );
        }
    }
}
