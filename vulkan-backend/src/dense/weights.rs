//! The matrix-vector kernel for quantised weights, which decodes them in registers.

use tilewise_core::{Mnk, Tiling};

use super::cost::{self, Workgroup};
use super::launch::Launch;
use super::problem::Problem;
use super::{GemmKernel, matvec};
use crate::runtime::Work;
use crate::{DeviceInfo, Result, shader};

/// Up to this many vectors, it beats the tiled kernel.
const MOST_VECTORS: usize = 32;
/// The weights of a row that an invocation takes in one turn.
const PAIR: usize = 32;
/// The lanes across the rows and along k that the planner chooses among.
const LANES: [[usize; 2]; 5] = [[4, 32], [8, 32], [16, 16], [16, 8], [32, 8]];
/// Decoding a weight takes about as long as this many multiply-adds.
const DECODING: f64 = 8.0;

/// Whether it can run a problem whose vectors are in B.
pub(super) fn takes(problem: &Problem) -> bool {
    problem.a.format.is_some() && problem.a.is_wide(true)
}

/// Whether it is the plain kernel for a problem, whichever side its weights are on.
pub(super) fn suits(problem: &Problem) -> bool {
    let Mnk { m, n, .. } = problem.size;
    m.min(n) <= MOST_VECTORS
        && takes(&if m < n {
            problem.transposed()
        } else {
            *problem
        })
}

pub(super) fn tilings(problem: &Problem) -> Result<Vec<Tiling>> {
    let most = problem.size.n.next_power_of_two();
    let tiling = |(vectors, [line_lanes, depth_lanes]): (usize, [usize; 2])| {
        let tiling = Tiling::new(Mnk::new(4, vectors, PAIR))
            .with_tiles_per_partition(Mnk::new(1, 1, depth_lanes))
            .with_partitions_per_stage([line_lanes, 1]);
        Ok(tiling.finish().map_err(tilewise_core::Error::from)?)
    };
    let widths = [most.min(8), most.min(16)].into_iter();
    widths
        .flat_map(|vectors| LANES.map(|lanes| (vectors, lanes)))
        .map(tiling)
        .collect()
}

/// Checks that the kernel can run with `tiling`, and says how fast.
pub(super) fn assess(device: &DeviceInfo, problem: &Problem, tiling: &Tiling) -> Result<Workgroup> {
    let (block, depth_lanes) = (tiling.elements_per_stage(), tiling.tiles_per_partition().k);
    let staged = block.n * (block.k + 2 * PAIR) * size_of::<f32>();
    matvec::check(device, problem, tiling, PAIR, staged)?;
    GemmKernel::MatrixVector.require(
        depth_lanes >= 8,
        "a stage takes whole blocks of 256 weights",
    )?;

    // Each vector is read from the stage, and the workgroup's rows share the cost of filling that.
    let each_vector = 1.5 + 8.0 / block.m as f64;
    Ok(Workgroup {
        block,
        rate: cost::PLAIN_RATE * block.n as f64 / (DECODING + each_vector * block.n as f64),
        to_fill_unit: 512.0 / (block.m / 4 * depth_lanes) as f64,
        overhead_depth: block.k / 2,
        depth_per_rounding: depth_lanes,
    })
}

pub(super) fn launch(work: &mut Work<'_>, launch: &Launch, tiling: &Tiling) -> Result<()> {
    let (block, depth_lanes) = (tiling.elements_per_stage(), tiling.tiles_per_partition().k);
    let line_lanes = tiling.partitions_per_stage()[0];
    let accesses = [
        launch.problem.a.access(true)?,
        launch.problem.b.access(true)?,
    ];
    let kernel = launch
        .kernel(&shader::DENSE_WEIGHTS, line_lanes * depth_lanes, accesses)?
        .with([line_lanes, depth_lanes, 1, block.n]);
    work.launch(
        &kernel,
        launch.groups(work.device().info(), block),
        launch.arguments(),
    )
}
