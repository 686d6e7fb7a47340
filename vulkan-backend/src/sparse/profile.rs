//! The measured properties of a pattern, from which its products choose their kernels.

use std::fmt;

use super::INVOCATIONS;
use super::pattern::Pattern;
use crate::shader::{self, Arguments};
use crate::{DeviceBuffer, Result};

/// The words that `profile.comp` leaves.
const EMPTY: usize = 0;
const LONGEST: usize = 1;
const SQUARES: usize = 2;
const BREAKS: usize = 4;
const DIAGONALS: usize = 5;
const SAMPLES: usize = 6;
const TABLE: usize = 32;
const WORDS: usize = TABLE + 1024;

const MOST_DIAGONALS: usize = 512;
const MOST_SIDE: usize = 8;

#[derive(Clone)]
pub(super) struct Profile {
    pub(super) shape: (usize, usize),
    pub(super) nnz: usize,
    pub(super) empty_rows: usize,
    pub(super) longest_row: usize,
    /// The standard deviation of the rows' lengths.
    pub(super) row_deviation: f64,
    /// The offsets of the diagonals that hold an entry, in order, unless there are more than 512.
    pub(super) diagonals: Option<Vec<i32>>,
    /// The side of the square blocks that take the fewest bytes.
    pub(super) side: usize,
    /// The share of those blocks' slots that hold an entry, estimated from a sample of entries.
    pub(super) block_fill: f64,
    /// The rows come in groups of this many that have the same columns.
    pub(super) height: usize,
}

impl Profile {
    /// Measures `pattern` on its device, and waits for the result.
    pub(super) fn new(pattern: &Pattern) -> Result<Self> {
        let (device, (rows, columns), nnz) = (pattern.device(), pattern.shape, pattern.nnz());
        let (tallies, mut work) = (DeviceBuffer::<u32>::new(device, WORDS)?, device.work());
        // Every workgroup adds to the same few words, so there are no more than fill the device.
        let share = (rows / super::resident_invocations(device)).clamp(1, 8);
        let arguments = Arguments::new()
            .counts([rows, columns, share])
            .addresses(pattern.addresses(&mut work)?)
            .addresses([work.zero(tallies.block())?]);
        let groups = MOST_SIDE - 1 + rows.div_ceil(share * INVOCATIONS);
        work.launch(
            &shader::SPARSE_PROFILE.kernel(INVOCATIONS),
            groups,
            arguments,
        )?;
        work.queue_unrecorded()?;
        let words = tallies.to_vec_unrecorded()?;

        let squares = u64::from(words[SQUARES]) | u64::from(words[SQUARES + 1]) << 32;
        let [mean, mean_square] = [nnz as f64, squares as f64].map(|sum| sum / rows.max(1) as f64);
        let diagonals = (words[DIAGONALS] as usize <= MOST_DIAGONALS).then(|| {
            let keys = words[TABLE..].iter().filter(|&&key| key != 0);
            let mut offsets: Vec<_> = keys
                .map(|key| key.wrapping_sub(rows as u32) as i32)
                .collect();
            offsets.sort_unstable();
            offsets
        });
        let (side, block_fill) = best_blocks(&words[SAMPLES..]);
        let repeats = |&height: &usize| rows % height == 0 && words[BREAKS] >> height & 1 == 0;
        Ok(Self {
            shape: pattern.shape,
            nnz,
            empty_rows: words[EMPTY] as usize,
            longest_row: words[LONGEST] as usize,
            row_deviation: (mean_square - mean * mean).max(0.0).sqrt(),
            diagonals,
            side,
            block_fill,
            height: (2..=MOST_SIDE).rfind(repeats).unwrap_or(1),
        })
    }

    pub(super) fn mean_row(&self) -> f64 {
        self.nnz as f64 / self.shape.0.max(1) as f64
    }

    /// The share of positions that hold an entry.
    pub(super) fn density(&self) -> f64 {
        self.mean_row() / self.shape.1.max(1) as f64
    }

    /// The share of the diagonals' slots that hold an entry: 0 if there are too many to list.
    pub(super) fn diagonal_fill(&self) -> f64 {
        let fill = |offsets: &Vec<_>| self.mean_row() / offsets.len().max(1) as f64;
        self.diagonals.as_ref().map_or(0.0, fill)
    }
}

/// The side and the fill of the blocks that take the fewest words for an entry, given the blocks and
/// the entries in the sample of each side.
fn best_blocks(samples: &[u32]) -> (usize, f64) {
    let sampled = (2..=MOST_SIDE).map(|side| {
        let [blocks, entries] = [0, 1].map(|word| f64::from(samples[2 * side + word]));
        (side, entries / (blocks * (side * side) as f64).max(1.0))
    });
    let words = |&(side, fill): &(usize, f64)| (1.0 + 1.0 / (side * side) as f64) / fill;
    sampled.fold((1, 1.0), |best, other| {
        if words(&other) < words(&best) {
            other
        } else {
            best
        }
    })
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((rows, columns), percent) = (self.shape, 100.0 * self.density());
        write!(
            f,
            "{rows}×{columns}, {} entries ({percent:.3}%), ",
            self.nnz
        )?;
        let (mean, deviation) = (self.mean_row(), self.row_deviation);
        write!(
            f,
            "rows of {mean:.1} ± {deviation:.1} (longest {})",
            self.longest_row
        )
    }
}
