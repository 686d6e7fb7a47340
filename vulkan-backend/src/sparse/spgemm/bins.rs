//! The bins that rows are sorted into, and the kernel for each.

use tilewise_core::DType;

use super::Kernel;
use crate::runtime::{Groups, Work};
use crate::shader::{self, Address, Arguments};
use crate::sparse::INVOCATIONS;
use crate::{DeviceBuffer, Result};

pub(super) const BINS: usize = 8;
/// The bins before this are for rows that are merged. Ordered by entries, they are empty.
const FIRST_SIZED: usize = MERGED.len();

/// For the first bins, the most rows of B that one invocation merges.
const MERGED: [usize; 3] = [4, 16, 32];
/// For the next bins, the most products in a row and the lanes that hash them.
const HASHED: [[usize; 2]; 4] = [[16, 4], [64, 8], [256, 32], [1024, 128]];
/// For those and the last, the most entries in a row, or in the last a chunk, and the lanes that sum them.
const SUMMED: [[usize; 2]; 5] = [[16, 4], [64, 8], [256, 16], [512, 32], [1024, 64]];
/// Teams wait for each other at barriers, so workgroups are small. Each fits 16 KiB of shared memory.
const TEAM_INVOCATIONS: usize = 64;

/// The products that a task of the last bin is taken to have, in bounding a submission.
const HEAVY_ROW: usize = 1 << 16;

/// The arguments of `spgemm.glsl`. Each matrix is its offsets, indices and values.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub(super) dtype: DType,
    pub(super) matrices: [[Address; 3]; 3],
    pub(super) factors: [f64; 2],
    pub(super) rows: usize,
    /// A word for each row.
    pub(super) bins: Address,
}

impl Operands {
    fn arguments(&self, count: usize, tasks: Address, tallies: Address) -> Arguments {
        Arguments::new()
            .counts([count])
            .addresses([tasks])
            .addresses(self.matrices.into_iter().flatten())
            .reals(self.dtype, self.factors)
            .addresses([self.bins, tallies])
    }
}

/// What rows are sorted by.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Products(Kernel),
    Entries,
}

impl Order {
    /// Counts the tasks of each bin into `tallies`, or with `tasks`, lists them from there on.
    pub(super) fn sort(
        self,
        work: &mut Work<'_>,
        operands: &Operands,
        tallies: Address,
        tasks: Option<Address>,
    ) -> Result<()> {
        let limits = (0..HASHED.len()).map(|bin| match self {
            Self::Products(Kernel::Binned) => HASHED[bin][0],
            Self::Products(Kernel::Windowed) => 0,
            Self::Entries => SUMMED[bin][0],
        });
        let kernel = shader::SPARSE_BINS
            .kernel(INVOCATIONS)
            .with([tasks.is_some().into(), matches!(self, Self::Entries).into()]);
        let arguments = operands.arguments(operands.rows, tasks.unwrap_or_default(), tallies);
        work.launch(
            &kernel
                .with(limits)
                .with([SUMMED[HASHED.len()][0]])
                .with(MERGED),
            operands.rows.div_ceil(INVOCATIONS),
            arguments,
        )
    }
}

/// The tasks of all bins, one bin after another.
pub(super) struct Tasks {
    list: DeviceBuffer<[u32; 2]>,
    pub(super) counts: [usize; BINS],
}

impl Tasks {
    /// Lists the tasks whose `tallies` have been read back.
    pub(super) fn list(
        work: &mut Work<'_>,
        operands: &Operands,
        order: Order,
        tallies: &[u32],
    ) -> Result<Self> {
        let counts: [usize; BINS] = std::array::from_fn(|bin| tallies[bin] as usize);
        let starts: [u32; BINS] = std::array::from_fn(|bin| tallies[..bin].iter().sum());
        let list = DeviceBuffer::new(work.device(), counts.iter().sum())?;
        let (cursors, tasks) = (work.table(&starts)?, work.address(list.block())?);
        order.sort(work, operands, cursors, Some(tasks))?;
        Ok(Self { list, counts })
    }

    /// Runs the bins together, the heaviest first, with the kernel and the tasks to a workgroup that
    /// `kernel` gives for each.
    fn launch(
        &self,
        work: &mut Work<'_>,
        operands: &Operands,
        kernel: impl Fn(usize) -> (shader::Kernel, usize),
    ) -> Result<()> {
        let list = work.address(self.list.block())?;
        work.barrier();
        (0..BINS).rev().try_for_each(|bin| {
            let ((kernel, teams), count) = (kernel(bin), self.counts[bin]);
            let tasks = list.offset(self.counts[..bin].iter().sum::<usize>() as isize, 8);
            let loads = if bin == BINS - 1 { HEAVY_ROW } else { 0 };
            work.launch_beside(
                &kernel,
                Groups::heavy(count.div_ceil(teams), [loads, Groups::LOAD]),
                operands.arguments(count, tasks, Address(0)),
            )
        })
    }

    /// Counts the columns of each row of C, or `lists` them. B has `columns`, and rows of `mean_row`.
    pub(super) fn find_columns(
        &self,
        work: &mut Work<'_>,
        operands: &Operands,
        lists: bool,
        columns: usize,
        mean_row: usize,
    ) -> Result<()> {
        let most_words = if work.device().limits().shared_memory >= 32 << 10 {
            4096
        } else {
            2048
        };
        let words = columns
            .div_ceil(32)
            .next_power_of_two()
            .clamp(INVOCATIONS, most_words);
        self.launch(work, operands, |bin| {
            match HASHED.get(bin.wrapping_sub(FIRST_SIZED)) {
                None if bin < FIRST_SIZED => (
                    shader::SPARSE_MERGED
                        .kernel(INVOCATIONS)
                        .with([lists.into(), MERGED[bin]]),
                    INVOCATIONS,
                ),
                None => (
                    shader::SPARSE_WINDOWED
                        .kernel(INVOCATIONS)
                        .with([lists.into(), words]),
                    1,
                ),
                Some(&[capacity, lanes]) => {
                    let (invocations, spread) = (
                        lanes.max(TEAM_INVOCATIONS),
                        (mean_row / 2).next_power_of_two().min(lanes),
                    );
                    (
                        shader::SPARSE_HASHED.kernel(invocations).with([
                            lists.into(),
                            capacity,
                            lanes,
                            spread,
                        ]),
                        invocations / lanes,
                    )
                }
            }
        })
    }

    pub(super) fn accumulate(&self, work: &mut Work<'_>, operands: &Operands) -> Result<()> {
        const IN_FLIGHT: usize = 4;
        self.launch(work, operands, |bin| {
            let [capacity, lanes] = SUMMED[bin.saturating_sub(FIRST_SIZED)];
            let kernel = shader::SPARSE_ACCUMULATE
                .kernel(TEAM_INVOCATIONS)
                .summing(operands.dtype);
            (
                kernel.with([capacity, lanes, (bin == BINS - 1).into(), IN_FLIGHT]),
                TEAM_INVOCATIONS / lanes,
            )
        })
    }
}
