//! The kernel for a matrix times a few vectors, and the sweep that it shares with `lines.comp`.

use tilewise_core::{DType, Mnk, Tiling};

use super::GemmKernel;
use super::cost::{self, Workgroup};
use super::launch::Launch;
use super::problem::Problem;
use crate::runtime::Work;
use crate::tensor::Operand;
use crate::{DeviceClass, DeviceInfo, Result, shader};

/// The most vectors in a product. With more, an invocation's sums leave too few registers for its
/// loads.
pub(super) const MAX_VECTORS: usize = 8;

/// Whether it is the plain kernel for a product of this size. In `f64`, more than two vectors leave too
/// few registers, so `tiled` is faster wherever its blocks are full.
pub(super) fn suits(Mnk { m, n, .. }: Mnk, dtype: DType) -> bool {
    m.min(n)
        <= if dtype == DType::F64 && m.max(n) >= 128 {
            2
        } else {
            MAX_VECTORS
        }
}

/// The size of a sweep's workgroups.
#[derive(Clone, Copy)]
pub(super) enum Width {
    Usual,
    /// Large workgroups, which fill a discrete device even with few lines, and avoid the second
    /// launch that slicing k would need.
    Widest,
}

/// The line lanes and depth lanes of `patch.glsl` for an operand of `lines` × `depth`.
pub(super) fn sweep(
    device: &DeviceInfo,
    operand: &Operand,
    lines: usize,
    depth: usize,
    width: Width,
) -> [usize; 2] {
    let most = match (width, device.class()) {
        (Width::Widest, DeviceClass::Discrete) => 1024,
        _ => 256,
    };
    let invocations = 1 << device.limits().invocations.min(most).ilog2();
    let quads = |count: usize| count.div_ceil(4).next_power_of_two();
    let line_lanes = if operand.runs_along_depth() {
        invocations / (quads(depth) / 2).clamp(1, invocations)
    } else {
        // A sweep that is 128 bytes wide uses whole cache lines, and leaves many workgroups.
        (invocations / quads(depth)).max(8)
    };
    let line_lanes = line_lanes.min(quads(lines));
    [line_lanes, (invocations / line_lanes).min(quads(depth))]
}

/// The tilings that the planner chooses among. The widest leaves registers for one vector only.
pub(super) fn tilings(device: &DeviceInfo, problem: &Problem) -> Result<Vec<Tiling>> {
    let Mnk { m, n, k } = problem.size;
    let vectors = n.next_power_of_two().min(MAX_VECTORS);
    let tiling = |width| {
        let [line_lanes, depth_lanes] = match sweep(device, &problem.a, m, k, width) {
            // Lanes side by side share their loads of the vectors, which would otherwise outweigh A's.
            [1..8, (16..)] if vectors >= 4 && m >= 32 && problem.a.runs_along_depth() => [8, 16],
            lanes => lanes,
        };
        let tiling = Tiling::new(Mnk::new(4, vectors, 4))
            .with_tiles_per_partition(Mnk::new(1, 1, depth_lanes))
            .with_partitions_per_stage([line_lanes, 1])
            .with_buffers(
                if vectors <= 2 || vectors == 4 && problem.a.runs_along_depth() {
                    2
                } else {
                    1
                },
            );
        Ok(tiling.finish().map_err(tilewise_core::Error::from)?)
    };
    let widest = (vectors == 1).then_some(Width::Widest);
    [Width::Usual]
        .into_iter()
        .chain(widest)
        .map(tiling)
        .collect()
}

/// Whether compensated sums cost only a few per cent, because memory is still the limit.
pub(super) fn affords_care(tiling: &Tiling) -> bool {
    tiling.elements_per_tile().n <= 2
}

/// Checks what `vectors.glsl` needs of a tiling, for a kernel whose tiles have this `depth` and which has
/// this many bytes of shared memory of its own.
pub(super) fn check(
    device: &DeviceInfo,
    problem: &Problem,
    tiling: &Tiling,
    depth: usize,
    staged: usize,
) -> Result<()> {
    let require = |condition, reason| GemmKernel::MatrixVector.require(condition, reason);
    let (tile, tiles, [line_lanes, across]) = (
        tiling.elements_per_tile(),
        tiling.tiles_per_partition(),
        tiling.partitions_per_stage(),
    );
    let (invocations, limits) = (line_lanes * tiles.k, device.limits());
    require(
        [tile.m, tile.k] == [4, depth] && tile.n <= 2 * MAX_VECTORS,
        "its tiles are 4 × at most 16 × 4, or × 32 for quantised weights",
    )?;
    require(
        [tiles.m, tiles.n, across] == [1; 3] && tiles.k.is_power_of_two(),
        "its partition is one line of 2ⁿ tiles",
    )?;
    // Results are stored in quads, which must start on a multiple of four columns.
    require(
        tile.n % 4 == 0 || problem.size.n <= tile.n,
        "its tiles take all the vectors, or a multiple of four",
    )?;
    require(tiling.buffers() <= 8, "it keeps at most 8 loads in flight")?;
    require(
        invocations <= limits.invocations,
        "the device's workgroups are too small",
    )?;
    require(
        invocations * 4 * problem.real().size() + staged <= limits.shared_memory,
        "the sums do not fit the device's shared memory",
    )
}

/// Checks that the kernel can run with `tiling`, and says how fast.
pub(super) fn assess(device: &DeviceInfo, problem: &Problem, tiling: &Tiling) -> Result<Workgroup> {
    check(device, problem, tiling, 4, 0)?;
    let (tile, tiles, block) = (
        tiling.elements_per_tile(),
        tiling.tiles_per_partition(),
        tiling.elements_per_stage(),
    );
    let invocations = tiling.partitions_per_stage()[0] * tiles.k;
    let on_unit =
        cost::traffic(device, problem.a.dtype.size() as f64) * device.compute_units() as f64;
    // Each further vector adds about a tenth to the time of reading four bytes.
    let arithmetic = 1.0 + 0.4 * (tile.n - 1) as f64 / problem.a.dtype.size() as f64;
    Ok(Workgroup {
        block,
        rate: tile.n as f64 / (on_unit * arithmetic),
        to_fill_unit: if tile.n == 4 { 1024.0 } else { 512.0 } / invocations as f64,
        overhead_depth: block.k / 2,
        depth_per_rounding: tiles.k,
    })
}

pub(super) fn launch(work: &mut Work<'_>, launch: &Launch, tiling: &Tiling) -> Result<()> {
    let (block, depth_lanes) = (tiling.elements_per_stage(), tiling.tiles_per_partition().k);
    let line_lanes = tiling.partitions_per_stage()[0];
    let accesses = [
        launch.problem.a.natural_access()?,
        launch.problem.b.access(true)?,
    ];
    let kernel = launch
        .kernel(&shader::DENSE_MATVEC, line_lanes * depth_lanes, accesses)?
        .decoding(launch.problem.has_blocks())
        .with([
            line_lanes,
            depth_lanes,
            tiling.buffers(),
            block.n,
            launch.is_careful.into(),
        ]);
    work.launch(
        &kernel,
        launch.groups(work.device().info(), block),
        launch.arguments(),
    )
}
