//! Cutting the rows of a scatter into bands, and finding the lanes that each band needs.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Executor;

use super::{Lanes, Run};
use crate::Result;
use crate::memory::{collect, zeroed};
use crate::sorter::sort;
use crate::split::{Bands, share, with_parts};
use crate::structure::sample;

/// The fewest lanes whose reach is taken together.
const BLOCK: usize = 16;

/// The share of the `rows` that a block of lanes reaches, from a sample.
pub(super) fn spread(lanes: &dyn Lanes, rows: usize) -> f32 {
    const SAMPLED_BLOCKS: usize = 8;

    let firsts = sample(lanes.count(), SAMPLED_BLOCKS);
    let reached = |first| lanes.reach(first..lanes.count().min(first + BLOCK)).len() as f32;
    firsts.clone().map(reached).sum::<f32>() / (firsts.count().max(1) as f32 * rows as f32)
}

/// How many bands a team of `threads` takes. Each thread spends `searches` on finding its terms, as a
/// share of the time that one alone would take for all of them.
pub(super) fn useful(threads: usize, searches: f32) -> usize {
    /// The estimate is rough, so the bands must promise a clear gain.
    const MOST_TIME: f32 = 0.7;

    match threads > 1 && 1.0 / threads as f32 + searches < MOST_TIME {
        true => threads,
        false => 1,
    }
}

/// Cuts the `rows` into `count` bands of about equal work, by a sample of the terms.
pub(super) fn cut(lanes: &dyn Lanes, rows: usize, count: usize) -> Result<Vec<Range<usize>>> {
    const WORK_PER_SAMPLE: u64 = 4096;
    /// Fewer samples would mislead, so the bands then get equal numbers of rows.
    const FEWEST_SAMPLES: u64 = 64;
    const MOST_SAMPLES: u64 = 512;

    let samples = match lanes.work() / WORK_PER_SAMPLE {
        enough @ FEWEST_SAMPLES.. if count > 1 => enough.min(MOST_SAMPLES) as usize,
        _ => 0,
    };
    cut_by_sample(lanes, rows, count, samples)
}

/// Cuts the `rows` into `count` bands, each with about as many of `samples` terms.
pub(crate) fn cut_by_sample(
    lanes: &dyn Lanes,
    rows: usize,
    count: usize,
    samples: usize,
) -> Result<Vec<Range<usize>>> {
    let mut sampled = collect((0..samples).map(|nth| lanes.sample_row(nth, samples)))?;
    sort(&mut sampled);
    let work_per_sample = lanes.work() / samples.max(1) as u64;
    let work_before = |row: usize| {
        work_per_sample * sampled.partition_point(|&own| own < row) as u64 + row as u64
    };
    collect(Bands::exactly(count, rows, &work_before))
}

/// The rows that each block of lanes reaches, by which a band skips most lanes unread.
pub(super) struct Reaches {
    lanes_per_block: usize,
    /// Each block's first row, and the one after its last.
    rows: Vec<[usize; 2]>,
}

impl Reaches {
    /// `None` if the blocks have such a [`spread`] that no band could skip many.
    pub(super) fn if_useful(
        lanes: &dyn Lanes,
        spread: f32,
        executor: &dyn Executor,
    ) -> Result<Option<Self>> {
        const MOST_SPREAD: f32 = 0.75;
        /// Every band looks at every block.
        const MOST_BLOCKS: usize = 2048;

        if spread >= MOST_SPREAD {
            return Ok(None);
        }
        let lanes_per_block = BLOCK.max(lanes.count().div_ceil(MOST_BLOCKS));
        let start = |block: usize| lanes.count().min(block * lanes_per_block);
        let mut rows = zeroed(lanes.count().div_ceil(lanes_per_block))?;
        let work_before = |block| lanes.work_before(start(block));
        let mut parts = with_parts(Bands::new(rows.len(), executor, &work_before), &mut rows);
        share(executor, &mut parts, &|(blocks, rows)| {
            for (block, rows) in blocks.zip(rows) {
                let reach = lanes.reach(start(block)..start(block + 1));
                *rows = [reach.start, reach.end];
            }
        });
        drop(parts);
        Ok(Some(Self {
            lanes_per_block,
            rows,
        }))
    }

    /// The runs of `lanes` whose blocks reach the `band`.
    pub(super) fn runs(
        &self,
        lanes: Range<usize>,
        band: Range<usize>,
    ) -> impl Iterator<Item = Run> {
        let size = self.lanes_per_block;
        let blocks = lanes.start / size..lanes.end.div_ceil(size);
        // `None` for a block that misses the band.
        let strays = move |&[start, end]: &[usize; 2]| {
            (start < band.end && band.start < end).then_some(start < band.start || band.end < end)
        };
        let mut end = blocks.start * size;
        let alike = self.rows[blocks].chunk_by(move |left, right| strays(left) == strays(right));
        alike.filter_map(move |run| {
            let start = end;
            end += run.len() * size;
            Some(Run {
                lanes: start.max(lanes.start)..end.min(lanes.end),
                strays: strays(&run[0])?,
            })
        })
    }
}
