//! The levels of a product of `f32` activations and narrower weights.
//!
//! The activations are prepared once, a band of rows at a time, in memory that the threads share. Each
//! thread then takes a [block](block) of that band and of the channels. It decodes the weights in
//! registers if the rows are few, and otherwise while it packs them for the micro-kernels.

mod activations;
mod block;
mod weights;

use core::ops::Range;

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{Epilogue, Executor, MatrixView};

use self::activations::Band;
use self::block::Block;
pub(crate) use self::weights::{Blocks, Weights};
use super::{ALIGNMENT, aligned, long};
use crate::kernel::Output;
use crate::kernel::quantized::{CHUNK, GROUP, UNPACKED_WORDS, channel_bytes};

/// How a mixed product is cut up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) isa: Isa,
    pub(crate) extension: Extension,
    /// Whether the weights are decoded in registers, and not packed.
    pub(crate) is_thin: bool,
    /// Whether the activations are rounded to 8 bits.
    pub(crate) rounds: bool,
    pub(crate) depth: usize,
    /// The channels in a panel.
    pub(crate) width: usize,
    /// The rows that are prepared at a time. It is zero if the kernels read them where they lie.
    pub(crate) band: usize,
    /// The rows and channels that a thread is dealt at a time, and the channels that it sums at a
    /// time.
    pub(crate) task: [usize; 2],
    pub(crate) channels: usize,
    pub(crate) threads: usize,
}

impl Schedule {
    /// The steps along k in one pass. A thin kernel takes as many as it may add in a row, and what is
    /// packed should stay in the first-level cache.
    const fn pass(&self) -> usize {
        match (self.is_thin, self.rounds) {
            (true, _) => 4 * CHUNK,
            (false, true) => 2 * CHUNK,
            (false, false) => CHUNK,
        }
    }

    /// Whether the sums must be carried into totals, to stay accurate.
    const fn is_long(&self) -> bool {
        self.depth > long::PASSES * CHUNK
    }

    /// The words of a thread's sums, of its packed weights, and of its interleaved span.
    const fn parts(&self) -> [usize; 3] {
        if self.band == 0 {
            return [0; 3];
        }
        let groups = self.pass() / GROUP;
        let packed = match (self.is_thin, self.rounds) {
            (true, _) => 0,
            (false, true) => groups * UNPACKED_WORDS * self.width,
            (false, false) => self.pass() * self.channels,
        };
        let span = channel_bytes(tilewise_core::WeightFormat::Q8_0, groups) * self.width / 4;
        let sums = (self.task[0] * self.channels).next_multiple_of(ALIGNMENT / 4);
        [sums << self.is_long() as u8, packed, span]
    }

    pub(crate) const fn shared_bytes(&self) -> usize {
        let row = Band::row_bytes(self.depth, self.rounds);
        row.saturating_mul(self.band).saturating_add(2 * ALIGNMENT)
    }

    pub(crate) const fn bytes_per_thread(&self) -> usize {
        let [sums, packed, span] = self.parts();
        4 * (sums + packed + span) + 2 * ALIGNMENT
    }

    /// Computes `C = epilogue(A·B)`, whose sizes have been checked. The workspace must have the shared
    /// bytes, and those of each thread.
    pub(crate) fn run(
        &self,
        mut c: Output<'_, f32>,
        (a, weights): (MatrixView<'_, f32>, Weights<'_>),
        epilogue: &Epilogue<'_, f32>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        let ([m, n], [task_rows, task_channels]) = (c.size(), self.task);
        let (shared, own) = workspace.split_at_mut(self.shared_bytes());
        let height = if self.band == 0 { m } else { self.band };
        for top in (0..m).step_by(height) {
            let rows = a.block(top..top + height, 0..self.depth);
            let band = Band::new(rows, self, aligned(shared), executor);
            let (c, across) = (c.block(top..top + height, 0..n), n.div_ceil(task_channels));
            let tasks = 0..rows.rows().div_ceil(task_rows) * across;
            let rooms = own.chunks_mut(self.bytes_per_thread()).take(self.threads);
            executor.for_each_with(rooms, tasks, |room, task| {
                let (first, left) = (task / across * task_rows, task % across * task_channels);
                // SAFETY: each task writes only its own block.
                #[allow(unsafe_code)]
                let mut c = unsafe { c.shifted(0) };
                for channels in pieces(left..n.min(left + task_channels), self.channels) {
                    let block = Block {
                        schedule: self,
                        band,
                        weights,
                        rows: first..rows.rows().min(first + task_rows),
                        channels,
                    };
                    let c = c.block(block.rows.clone(), block.channels.clone());
                    block.multiply(c, (epilogue, top), aligned(room));
                }
            });
        }
    }
}

/// Cuts a range into pieces of `size`, of which the last may be shorter.
fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(size)
        .map(move |start| start..end.min(start + size))
}
