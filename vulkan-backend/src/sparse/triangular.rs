//! Triangular solves by level sets. The host finds the levels, and `solve.comp` solves them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tilewise_core::{DType, Scalar};
use tilewise_sparse::{CsrView, Schedule, Triangle};

use super::{INVOCATIONS, check_turns, team_size};
use crate::runtime::{Block, Groups};
use crate::shader::{self, Arguments};
use crate::tensor::RawView;
use crate::{Device, DeviceBuffer, Error, Result};

/// A team grows until no lane of it has more terms than this, or it fills a workgroup.
const TERMS_PER_LANE: usize = 64;

/// The most turns of all loops in a launch of narrow levels. It keeps the launch short for a driver's
/// watchdog, and well below the number at which lavapipe ends a loop.
const TURNS_PER_LAUNCH: usize = 1 << 14;

/// A triangle on a device, with its rows in the order of their levels.
pub(crate) struct TriangularPlan {
    /// The shader's `levels`, and then the schedule's rows, offsets, indices, values and pivots.
    arrays: [Arc<Block>; 6],
    launches: Vec<Launch>,
    dtype: DType,
    has_pivots: bool,
}

struct Launch {
    levels: Range<usize>,
    /// The rows and the lanes for each, if this is one level that does not fit a workgroup.
    wide: Option<(usize, usize)>,
    /// The most turns that the loops of one invocation take.
    turns: usize,
}

impl TriangularPlan {
    /// The device must have kernels for `T`.
    pub(crate) fn new<T: Scalar>(
        device: &Device,
        a: CsrView<'_, T>,
        triangle: Triangle,
    ) -> Result<Self> {
        fn upload<E: Pod>(device: &Device, array: &[E]) -> Result<Arc<Block>> {
            Ok(DeviceBuffer::from_slice(device, array)?.block().clone())
        }

        let schedule = Schedule::by_levels(a, triangle, 1, u64::MAX)?;
        let (table, launches) = launches(device, &schedule.offsets, schedule.steps_by_level())?;
        Ok(Self {
            arrays: [
                upload(device, &table)?,
                upload(device, &schedule.rows)?,
                upload(device, &schedule.offsets)?,
                upload(device, &schedule.indices)?,
                upload(device, &schedule.values)?,
                upload(device, &schedule.pivots)?,
            ],
            launches,
            dtype: T::DTYPE,
            has_pivots: !triangle.has_unit_diagonal(),
        })
    }

    /// Queues the solve. `x` and `b` must be matrices of one shape, with the plan's type and rows.
    pub(crate) fn run(&self, x: RawView<'_>, b: RawView<'_>) -> Result<()> {
        let mut work = self.arrays[0].device().work();
        let columns = Error::check_count("number of right-hand sides", b.shape()[1])?;
        let arrays = self.arrays.iter().map(|array| work.address(array));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (x, b) = (x.matrix(&mut work)?, b.matrix(&mut work)?);
        let kernel = shader::SPARSE_SOLVE.kernel(INVOCATIONS).summing(self.dtype);
        for Launch {
            levels,
            wide,
            turns,
        } in &self.launches
        {
            let groups = match *wide {
                None => columns,
                Some((rows, lanes)) => {
                    let tasks = rows.saturating_mul(columns);
                    Error::check_count("number of unknowns", tasks)?.div_ceil(INVOCATIONS / lanes)
                }
            };
            let arguments = Arguments::new()
                .counts([levels.start, levels.end, wide.is_some().into()])
                .addresses(arrays.iter().copied())
                .addresses([x.address, b.address])
                .strides([x.line, x.depth, b.line, b.depth])
                .counts([columns, self.has_pivots.into()]);
            let groups = Groups::heavy(groups, [*turns, INVOCATIONS, Groups::LOAD]);
            work.launch(&kernel, groups, arguments)?;
        }
        work.queue()
    }
}

/// The shader's table of the `levels`, and the launches that solve them.
fn launches(
    device: &Device,
    offsets: &[u32],
    levels: impl Iterator<Item = Range<usize>>,
) -> Result<(Vec<u32>, Vec<Launch>)> {
    let (mut table, mut launches) = (Vec::new(), Vec::<Launch>::new());
    for (level, steps) in levels.enumerate() {
        let (rows, ends) = (steps.len(), &offsets[steps.start..=steps.end]);
        let lengths = ends.windows(2).map(|ends| (ends[1] - ends[0]) as usize);
        let (longest, terms) = (lengths.clone().max().unwrap_or(0), lengths.sum::<usize>());
        let fewest = longest.div_ceil(TERMS_PER_LANE).next_power_of_two();
        let lanes = team_size(terms / rows).max(fewest).min(INVOCATIONS);
        let turns = 2 + lanes.ilog2() as usize + longest.div_ceil(lanes);
        check_turns(device, turns)?;
        table.extend([steps.start as u32, lanes as u32]);

        let wide = (rows > INVOCATIONS / lanes).then_some((rows, lanes));
        match launches.last_mut() {
            Some(last)
                if wide.or(last.wide).is_none() && last.turns + turns <= TURNS_PER_LAUNCH =>
            {
                last.levels.end += 1;
                last.turns += turns;
            }
            _ => launches.push(Launch {
                levels: level..level + 1,
                wide,
                turns,
            }),
        }
    }
    table.push(offsets.len() as u32 - 1);
    Error::check_count("number of levels", table.len())?;
    Ok((table, launches))
}

impl fmt::Display for TriangularPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = self.launches.last().map_or(0, |last| last.levels.end);
        write!(
            f,
            "triangular solve by the levels kernel: independent rows can be solved side by side; \
             {levels} levels in {} launches",
            self.launches.len()
        )
    }
}
