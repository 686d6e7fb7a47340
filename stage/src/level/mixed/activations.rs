//! The activations of a mixed product, as its kernels read them.

use tilewise_core::{Executor, MatrixView};

use super::Schedule;
use crate::kernel::quantized::{CHUNK, Round, Rounded};

/// The fewest chunks that are worth handing to another thread.
const CHUNKS_PER_TASK: usize = 32;

/// Some rows of activations. Each is cut into chunks and padded with zeros, and the first chunks of
/// all the rows are followed by their second ones.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    pub(super) original: MatrixView<'a, f32>,
    words: &'a [f32],
}

impl<'a> Band<'a> {
    const fn chunk_bytes(rounds: bool) -> usize {
        match rounds {
            true => size_of::<Rounded>(),
            false => size_of::<[f32; CHUNK]>(),
        }
    }

    pub(super) const fn row_bytes(depth: usize, rounds: bool) -> usize {
        depth
            .div_ceil(CHUNK)
            .saturating_mul(Self::chunk_bytes(rounds))
    }

    pub(super) fn new(
        original: MatrixView<'a, f32>,
        schedule: &Schedule,
        room: &'a mut [f32],
        executor: &dyn Executor,
    ) -> Self {
        let (rows, size) = (
            original.rows().min(schedule.band),
            Self::chunk_bytes(schedule.rounds) / 4,
        );
        let words = &mut room[..rows * schedule.depth.div_ceil(CHUNK) * size];
        // A thin kernel goes along one row, so its chunks of `f32` follow one another.
        let is_by_rows = schedule.is_thin && !schedule.rounds;
        let tasks = words.chunks_mut(CHUNKS_PER_TASK * size).enumerate();
        executor.for_each(tasks, |(task, words)| {
            for (nth, target) in (task * CHUNKS_PER_TASK..).zip(words.chunks_mut(size)) {
                let (row, chunk) = match schedule.depth.div_ceil(CHUNK) {
                    chunks if is_by_rows => (nth / chunks, nth % chunks),
                    _ => (nth % rows, nth / rows),
                };
                let (source, mut padded) = (
                    original.block(row..row + 1, chunk * CHUNK..(chunk + 1) * CHUNK),
                    None,
                );
                let values = source.row(0).and_then(<[f32]>::first_chunk);
                let values = values.unwrap_or_else(|| {
                    padded.insert(core::array::from_fn(|at| {
                        source.get(0, at).unwrap_or_default()
                    }))
                });
                match schedule.rounds {
                    true => schedule
                        .isa
                        .run(Round(&mut bytemuck::cast_slice_mut(target)[0], values)),
                    false => target.copy_from_slice(values),
                }
            }
        });
        Self { original, words }
    }

    /// The rounded chunks from those of this row and this step along k on.
    pub(super) fn rounded(&self, row: usize, step: usize) -> &'a [Rounded] {
        &bytemuck::cast_slice(self.words)[step / CHUNK * self.original.rows() + row..]
    }

    /// The chunk of each row that starts at this step, for the micro-kernels.
    pub(super) fn chunks(&self, step: usize) -> MatrixView<'a, f32> {
        let rows = self.original.rows();
        let chunks = MatrixView::row_major(&self.words[step * rows..][..CHUNK * rows], rows, CHUNK);
        chunks.expect("it has that many elements")
    }

    /// A row from this step on, for a thin kernel.
    pub(super) fn row(&self, row: usize, step: usize) -> &'a [f32] {
        &self.words[row * self.original.columns().next_multiple_of(CHUNK) + step..]
    }
}
