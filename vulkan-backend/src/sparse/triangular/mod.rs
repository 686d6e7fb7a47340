//! Triangular solves by level sets. `sweeps` finds the levels on the device, or else `levels` on the host,
//! and `solve.comp` solves them.

mod levels;
mod sweeps;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tilewise_core::{DType, Scalar};
use tilewise_sparse::Triangle;

use self::levels::Level;
use super::{
    DeviceCsr, INVOCATIONS, check_turns, largest_workgroup, resident_invocations, team_size,
};
use crate::runtime::{Block, Groups};
use crate::shader::{self, Arguments};
use crate::tensor::RawView;
use crate::{Device, DeviceBuffer, Error, Result};

/// A team in a wide level grows until no lane has more terms than this, or it is the largest.
const TERMS_PER_LANE: usize = 32;
const LARGEST_TEAM: usize = 512;
/// A lane sums about this many terms in the time that one more launch takes.
const TERMS_PER_LAUNCH: usize = 2;

/// The most turns of all loops in a launch of narrow levels. It keeps the launch short for a driver's
/// watchdog, and well below the number at which lavapipe ends a loop.
const TURNS_PER_LAUNCH: usize = 1 << 14;

/// A triangle on a device, and the order of its rows.
pub(crate) struct TriangularPlan {
    /// The shader's `levels`, `steps`, `indices` and `values`.
    arrays: [Arc<Block>; 4],
    launches: Vec<Launch>,
    /// The invocations in a workgroup that takes narrow levels.
    narrow_group: usize,
    dtype: DType,
    triangle: Triangle,
}

struct Launch {
    levels: Range<usize>,
    /// The steps and the lanes for each, if this is one level that many workgroups share.
    wide: Option<(Range<usize>, usize)>,
    /// The most turns that the loops of one invocation take.
    turns: usize,
}

impl TriangularPlan {
    /// `a` must be square. The plan shares its indices, and copies its values without their leaving the device.
    pub(crate) fn new<T: Scalar>(a: &DeviceCsr<T>, triangle: Triangle) -> Result<Self> {
        let (device, values) = (a.device(), a.values().to_tensor()?);
        let words = Error::check_count("size of the analysis in words", 3 * a.shape().0)?;
        let mut steps = DeviceBuffer::new(device, words)?;
        let levels = match sweeps::find(a, triangle, &steps)? {
            Some(levels) => levels,
            None => {
                let (offsets, indices) = (a.pattern.offsets.to_vec()?, a.pattern.indices.to_vec()?);
                let (levels, found) = levels::find(&offsets, &indices, triangle)?;
                steps.write(found.as_flattened()).map(|()| levels)?
            }
        };
        let (table, launches, narrow_group) = launches(device, &levels)?;
        Ok(Self {
            arrays: [
                DeviceBuffer::from_slice(device, &table)?.block().clone(),
                steps.block().clone(),
                a.pattern.indices.block().clone(),
                values.view().raw().block.clone(),
            ],
            launches,
            narrow_group,
            dtype: T::DTYPE,
            triangle,
        })
    }

    /// Queues the solve. `x` and `b` must be matrices of one shape, with the plan's type and rows.
    pub(crate) fn run(&self, x: RawView<'_>, b: RawView<'_>) -> Result<()> {
        let mut work = self.arrays[0].device().work();
        let columns = Error::check_count("number of right-hand sides", b.shape()[1])?;
        let arrays = self.arrays.iter().map(|array| work.address(array));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (x, b) = (x.matrix(&mut work)?, b.matrix(&mut work)?);
        for Launch {
            levels,
            wide,
            turns,
        } in &self.launches
        {
            let (groups, invocations, span, lanes) = match *wide {
                None => (columns, self.narrow_group, levels, 0),
                Some((ref steps, lanes)) => {
                    let tasks = steps.len().saturating_mul(columns);
                    let tasks = Error::check_count("number of unknowns", tasks)?;
                    let group = lanes.max(INVOCATIONS);
                    (tasks.div_ceil(group / lanes), group, steps, lanes)
                }
            };
            let arguments = Arguments::new()
                .counts([span.start, span.end, lanes])
                .addresses(arrays.iter().copied())
                .addresses([x.address, b.address])
                .strides([x.line, x.depth, b.line, b.depth])
                .counts([columns, self.triangle.is_lower().into()])
                .word((!self.triangle.has_unit_diagonal()).into());
            let kernel = shader::SPARSE_SOLVE.kernel(invocations).summing(self.dtype);
            let kernel = kernel.with([wide.is_some().into()]);
            let groups = Groups::heavy(groups, [*turns, invocations, Groups::LOAD]);
            work.launch(&kernel, groups, arguments)?;
        }
        work.queue()
    }
}

/// The lanes for each row of a level, and whether it is wide: whether many workgroups repay a launch.
fn teams(
    device: &Device,
    Level {
        rows,
        terms,
        longest,
    }: Level,
) -> (usize, bool) {
    let [fewest, most] = [longest.div_ceil(TERMS_PER_LANE), longest].map(usize::next_power_of_two);
    // Lanes cost nothing while the level leaves most of the device idle.
    let idle = (resident_invocations(device) / rows.next_power_of_two()).next_power_of_two();
    let wide = team_size(terms / rows).max(fewest).max(most.min(idle));
    let wide = wide.min(largest_workgroup(device)).min(LARGEST_TEAM);
    let room = largest_workgroup(device) / rows.next_power_of_two();
    match most.min(room) {
        lanes if lanes > 0 && longest / lanes <= longest / wide + TERMS_PER_LAUNCH => {
            (lanes, false)
        }
        _ => (wide, true),
    }
}

/// The shader's table of the `levels`, the launches that solve them, and the size of the narrow ones' workgroups.
fn launches(device: &Device, levels: &[Level]) -> Result<(Vec<u32>, Vec<Launch>, usize)> {
    let (mut table, mut launches, mut narrow_group) =
        (Vec::new(), Vec::<Launch>::new(), INVOCATIONS);
    let mut first_step = 0;
    for (nth, &level) in levels.iter().enumerate() {
        let (lanes, is_wide) = teams(device, level);
        let turns = 2 + lanes.ilog2() as usize + level.longest.div_ceil(lanes);
        check_turns(device, turns)?;
        table.extend([first_step as u32, lanes as u32]);
        let steps = first_step..first_step + level.rows;
        first_step = steps.end;
        if !is_wide {
            narrow_group = narrow_group.max(level.rows.next_power_of_two() * lanes);
        }
        match launches.last_mut() {
            Some(last)
                if !is_wide && last.wide.is_none() && last.turns + turns <= TURNS_PER_LAUNCH =>
            {
                last.levels.end += 1;
                last.turns += turns;
            }
            _ => launches.push(Launch {
                levels: nth..nth + 1,
                wide: is_wide.then_some((steps, lanes)),
                turns,
            }),
        }
    }
    table.push(first_step as u32);
    Ok((table, launches, narrow_group))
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
