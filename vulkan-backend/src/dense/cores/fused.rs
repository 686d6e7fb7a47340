//! The host's side of `fused.comp`, which multiplies quantised weights at `int8` precision.

use tilewise_core::{DType, Mnk, Tiling, WeightFormat};

use super::KERNEL;
use crate::dense::GemmOptions;
use crate::dense::cost::{self, Estimate, Workgroup};
use crate::dense::forms::UNIT;
use crate::dense::launch::Launch;
use crate::dense::problem::Problem;
use crate::runtime::Work;
use crate::{DeviceInfo, Precision, Result, shader};

/// With more vectors, it pays to decode the weights once, into the workspace.
const MOST_VECTORS: usize = 512;

/// The weights of a row that a subgroup takes in one turn.
const STRETCH: usize = 128;
/// The shader finds a workgroup's activations by 32-bit offsets.
const LONGEST_LINE: isize = 1 << 20;
/// The units of shared memory for half a stretch of a row, and for a stretch of a column.
const HALF_PITCH: usize = 9;
const COLUMN_PITCH: usize = 17;

/// Whether it can run a problem, as it is or transposed so that the weights are A.
pub(in crate::dense) fn takes(
    device: &DeviceInfo,
    problem: &Problem,
    precision: Precision,
) -> bool {
    let (Problem { a, b, size, .. }, lanes) = (problem, device.subgroup_size());
    let suits = |tile: Mnk| lanes >= 8 && tile.m.is_multiple_of(lanes / 4) && tile.k <= STRETCH / 2;
    precision == Precision::Int8
        && a.format.is_some() != b.format.is_some()
        && a.format.map_or(size.m, |_| size.n) <= MOST_VECTORS
        && [a, b]
            .iter()
            .all(|it| it.dtype == DType::F32 && it.is_wide(true))
        && [a, b].iter().all(|it| (0..LONGEST_LINE).contains(&it.line))
        && size.k.is_multiple_of(2 * STRETCH)
        && device.matrix_shape().is_some_and(suits)
        && device.limits().shuffles
}

/// A tiling in the shader's terms.
struct Shape {
    tile: Mnk,
    tiles_m: usize,
    columns: usize,
    subgroups_m: usize,
    slabs: usize,
    is_native: bool,
}

impl Shape {
    fn new(device: &DeviceInfo, problem: &Problem, tiling: &Tiling) -> Self {
        let (tile, stage) = (tiling.elements_per_tile(), tiling.elements_per_stage());
        Self {
            tile,
            tiles_m: tiling.tiles_per_partition().m,
            columns: stage.n.min(problem.size.n.next_power_of_two()),
            subgroups_m: tiling.partitions_per_stage()[0],
            slabs: stage.k / STRETCH,
            is_native: device.is_nvidia()
                && (tile.m, tile.k, device.subgroup_size()) == (16, 16, 32),
        }
    }

    fn subgroups(&self) -> usize {
        self.subgroups_m * self.slabs
    }

    /// The units for the slabs, or for the strips of sums if those take more.
    fn stage_units(&self) -> usize {
        let padded = self.columns.next_multiple_of(self.tile.n);
        let slabs = ((self.slabs - 1) * self.columns + padded) * COLUMN_PITCH;
        slabs.max(self.subgroups() * self.tile.m * (padded / 4 + 1))
    }

    fn shared_bytes(&self) -> usize {
        let decoded = match self.is_native {
            true => 1,
            false => self.subgroups() * self.tiles_m,
        };
        (self.stage_units() + decoded * self.tile.m * HALF_PITCH + 1) * UNIT
    }
}

/// The largest tiling that leaves every compute unit work enough. They were measured on an H100 and an H200.
pub(in crate::dense) fn tiling(device: &DeviceInfo, problem: &Problem) -> Result<Tiling> {
    /// A subgroup's tiles, the subgroups that share a slab, the slabs, and the buffers.
    type Choice = ([usize; 2], usize, usize, usize);
    const NARROW: [Choice; 2] = [([2, 1], 1, 4, 2), ([1, 1], 1, 8, 2)];
    const LEAST: Choice = ([1, 1], 1, 1, 1);

    let (n, tile) = (
        problem.size.n,
        device.matrix_shape().expect("it takes the problem"),
    );
    // The largest tiling has no registers to spare for a second buffer of weights that have high bits.
    let buffers = match problem.a.format {
        Some(WeightFormat::Q5K | WeightFormat::Q6K) => 1,
        _ => 2,
    };
    let wide: [Choice; 3] = [
        ([2, 4], 4, 1, buffers),
        ([2, 2], 2, 2, 2),
        ([1, 2], 2, 4, 2),
    ];
    let tiling = |&([down, across], subgroups_m, slabs, buffers): &Choice| {
        let across = across.min(n.next_power_of_two().div_ceil(tile.n));
        let tiling = Tiling::new(tile)
            .with_tiles_per_partition(Mnk::new(down, across, slabs * STRETCH / tile.k))
            .with_partitions_per_stage([subgroups_m, 1])
            .with_buffers(buffers);
        let tiling = tiling.finish().map_err(tilewise_core::Error::from)?;
        assess(device, problem, &tiling).map(|_| tiling)
    };
    let choices = match n {
        ..=2 => &NARROW[1..],
        3..=8 => &NARROW,
        9..=32 => &wide[1..],
        _ => &wide,
    };
    let mut fitting = choices.iter().filter_map(|choice| tiling(choice).ok());
    let fills_device = |tiling: &Tiling| {
        problem.blocks(tiling.elements_per_stage()) >= device.compute_units() * 3 / 2
    };
    let chosen = fitting.clone().find(fills_device).or(fitting.next_back());
    chosen.map_or_else(|| tiling(&LEAST), Ok)
}

/// The time for each way to slice k. The kernel writes partial sums across their rows, so slowly that
/// slices pay only if a compute unit would otherwise be idle.
pub(in crate::dense) fn estimates(
    device: &DeviceInfo,
    problem: &Problem,
    tiling: &Tiling,
    mut options: GemmOptions,
) -> Result<Vec<Estimate>> {
    if problem.blocks(tiling.elements_per_stage()) >= device.compute_units() {
        options.slices.get_or_insert(1);
    }
    Ok(assess(device, problem, tiling)?.estimates(device, problem, options))
}

/// Checks that the kernel can run with `tiling`, and says how fast.
fn assess(device: &DeviceInfo, problem: &Problem, tiling: &Tiling) -> Result<Workgroup> {
    let (block, tiles) = (tiling.elements_per_stage(), tiling.tiles_per_partition());
    let (shape, lanes) = (Shape::new(device, problem, tiling), device.subgroup_size());
    KERNEL.require(
        Some(shape.tile) == device.matrix_shape(),
        "the tile is not the shape of the device's matrix cores",
    )?;
    KERNEL.require(
        tiling.partitions_per_stage() == [shape.subgroups_m.next_power_of_two(), 1]
            && block.k % STRETCH == 0,
        "at `int8`, its 2ⁿ partitions lie in one column, and are a multiple of 128 deep",
    )?;
    KERNEL.require(
        tiles.m * tiles.n <= 32 && shape.columns <= shape.subgroups_m * lanes,
        "a partition has at most 32 tiles of sums, and a stage an invocation for each column",
    )?;
    KERNEL.require(
        shape.subgroups() * lanes <= device.limits().invocations,
        "the device's workgroups are too small",
    )?;
    KERNEL.require(
        shape.shared_bytes() <= device.limits().shared_memory,
        "it does not fit the device's shared memory",
    )?;
    let slowdown = 1.0 + 64.0 / block.n as f64 + 128.0 / block.m as f64;
    Ok(Workgroup {
        // A slice of k starts on a block of weights.
        block: Mnk::new(block.m, block.n, block.k.next_multiple_of(2 * STRETCH)),
        rate: cost::MATRIX_RATE / slowdown,
        to_fill_unit: 8.0 / shape.subgroups() as f64,
        overhead_depth: block.k,
        depth_per_rounding: 4,
    })
}

pub(in crate::dense) fn launch(
    work: &mut Work<'_>,
    launch: &Launch,
    tiling: &Tiling,
) -> Result<()> {
    let (device, Problem { a, b, .. }) = (work.device().info(), launch.problem);
    let shape = Shape::new(device, &launch.problem, tiling);
    let (invocations, Mnk { m, n, k }) = (shape.subgroups() * device.subgroup_size(), shape.tile);
    let accesses = [a.access(true)?, b.access(true)?];
    let kernel = launch
        .kernel(&shader::DENSE_FUSED, invocations, accesses)?
        .with_full_subgroups()
        .with([m, n, k, shape.tiles_m, shape.columns])
        .with([shape.subgroups_m, shape.slabs, shape.stage_units()])
        .with([
            shape.is_native.into(),
            device.is_nvidia().into(),
            (tiling.buffers() > 1).into(),
        ]);
    let groups = launch.groups(device, tiling.elements_per_stage());
    work.launch(&kernel, groups, launch.arguments())
}
