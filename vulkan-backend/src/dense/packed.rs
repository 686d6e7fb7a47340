//! The kernel on matrix cores, and the passes before it.
//!
//! 1. Unless the factors are `f16` already, find each line's largest magnitude.
//! 2. Pack both factors as `f16` fragments, scaled by line. `split` keeps a high and a low plane.
//! 3. Multiply. Beside that, the tiled kernel computes the results whose row or column is not
//!    finite, and so cannot be scaled. If there are none, its workgroups return at once.

use tilewise_core::{DType, Mnk, Tiling};

use super::cost::{self, Workgroup};
use super::launch::Launch;
use super::matvec::Width;
use super::problem::Problem;
use super::{GemmKernel, GemmPlan, matvec, tiled};
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments, Kernel};
use crate::tensor::Operand;
use crate::{DeviceInfo, Error, Precision, Result};

const KERNEL: GemmKernel = GemmKernel::MatrixCores;
/// Packed memory is counted in units of this many bytes, or eight `f16`.
const UNIT: usize = 16;
/// The block that a packing workgroup takes: along memory, and across it.
const PACK_BLOCK: [usize; 2] = [64, 32];
const PACK_INVOCATIONS: usize = 128;
const MAGNITUDES_UNROLL: usize = 2;

/// Whether `precision` lets factors of `dtype` use the matrix cores.
pub(super) fn suits(dtype: DType, precision: Precision) -> bool {
    dtype == DType::F16 || (dtype != DType::F64 && precision != Precision::Exact)
}

/// How many `f16` values each element becomes. The eight significant bits of a `bf16` fit in one.
fn planes(dtype: DType, precision: Precision) -> usize {
    if dtype == DType::F32 && precision == Precision::Split {
        2
    } else {
        1
    }
}

fn matrix_shape(device: &DeviceInfo) -> Result<Mnk> {
    device
        .matrix_shape()
        .ok_or_else(|| KERNEL.refusal("the device has no matrix cores"))
}

/// The tilings that the planner chooses among.
pub(super) fn tilings(
    device: &DeviceInfo,
    problem: &Problem,
    precision: Precision,
) -> Result<Vec<Tiling>> {
    // Tiles of a subgroup, subgroups, and buffers.
    let shapes: &[([usize; 2], [usize; 2], usize)] =
        match (device.is_nvidia(), planes(problem.a.dtype, precision)) {
            (true, 1) => &[
                ([4, 4], [2, 2], 2),
                ([2, 4], [2, 2], 2),
                ([2, 2], [2, 2], 2),
            ],
            (true, _) => &[([4, 2], [2, 2], 2), ([2, 2], [2, 2], 2)],
            (false, _) => &[([2, 2], [2, 2], 1), ([2, 2], [1, 1], 1)],
        };
    let tile = matrix_shape(device)?;
    let tiling = |&([m, n], subgroups, buffers): &([usize; 2], [usize; 2], usize)| {
        let tiling = Tiling::new(tile)
            .with_tiles_per_partition(Mnk::new(m, n, 2))
            .with_partitions_per_stage(subgroups);
        Ok(tiling
            .with_buffers(buffers)
            .with_vector_size(8)
            .finish()
            .map_err(tilewise_core::Error::from)?)
    };
    shapes.iter().map(tiling).collect()
}

/// The shared memory of a workgroup. Each subgroup writes its sums out through a buffer that holds
/// one row of its tiles.
pub(super) fn shared_bytes(tiling: &Tiling) -> usize {
    let rows = tiling.partitions_per_stage()[0] * tiling.elements_per_tile().m;
    rows * tiling.elements_per_stage().n * size_of::<f32>()
}

/// Checks that the kernel can run with `tiling`, and says how fast, and how long packing takes.
pub(super) fn assess(
    device: &DeviceInfo,
    problem: &Problem,
    tiling: &Tiling,
    precision: Precision,
) -> Result<(Workgroup, f64)> {
    let (tile, tiles, [down, across]) = (
        tiling.elements_per_tile(),
        tiling.tiles_per_partition(),
        tiling.partitions_per_stage(),
    );
    let (dtype, limits) = (problem.a.dtype, device.limits());
    KERNEL.require(
        suits(dtype, precision),
        "it takes f16, or f32 and bf16 at split or half precision",
    )?;
    KERNEL.require(
        tile == matrix_shape(device)?,
        "the tile is not the shape of the device's matrix cores",
    )?;
    KERNEL.require(
        tiles.k % tiling.buffers() == 0 && tiles.k <= 16,
        "its buffers divide its steps of k, at most 16",
    )?;
    KERNEL.require(
        tiles.m * tiles.n <= 32,
        "a partition's sums do not fit the registers",
    )?;
    KERNEL.require(
        down * across * device.subgroup_size() <= limits.invocations,
        "the device's workgroups are too small",
    )?;
    KERNEL.require(
        shared_bytes(tiling) <= limits.shared_memory,
        "the sums do not fit the device's shared memory",
    )?;

    let (block, planes) = (tiling.elements_per_stage(), planes(dtype, precision) as f64);
    // The cost of each multiplication includes the fragments that a subgroup loads, and those that
    // its workgroup fetches into the first-level cache.
    let loads = (tiles.m + tiles.n) as f64 / (tiles.m * tiles.n) as f64;
    let fetches = (block.m + block.n) as f64 / (block.m * block.n) as f64;
    let group = Workgroup {
        block,
        rate: cost::MATRIX_RATE / (2.0 * planes - 1.0 + planes * (0.6 * loads + 16.0 * fetches)),
        to_fill_unit: 8.0 / (down * across) as f64,
        overhead_depth: 128,
        // With two planes, each stage is summed from zero. With one, the cores add the products to
        // the running sum and truncate, which loses about as much as rounding once in every two
        // steps.
        depth_per_rounding: if planes > 1.0 { block.k } else { 2 },
    };
    let passes = if dtype == DType::F16 { 1.0 } else { 2.0 };
    let bytes = problem.factor_elements() * (passes * dtype.size() as f64 + 2.0 * planes);
    Ok((group, passes * cost::LAUNCH + cost::traffic(device, bytes)))
}

/// One factor on its way to the packed form.
struct Side {
    operand: Operand,
    is_left: bool,
    matrices: usize,
    lines: usize,
    depth: usize,
    /// Where the first matrix's magnitudes are, and the words to the next one's.
    magnitudes: (Address, isize),
}

/// What packing and multiplying agree on.
struct Format {
    tiling: Tiling,
    planes: usize,
    scaled: bool,
    register_order: bool,
}

pub(super) fn launch(work: &mut Work<'_>, mut launch: Launch, plan: &GemmPlan) -> Result<()> {
    let (problem, tiling, device) = (launch.problem, plan.tiling(), work.device().info());
    let (Mnk { m, n, k }, tile) = (problem.size, tiling.elements_per_tile());
    let format = Format {
        tiling,
        planes: planes(problem.a.dtype, plan.precision()),
        scaled: problem.a.dtype != DType::F16,
        register_order: tile.m == tile.n && tile.m * tile.k == 8 * device.subgroup_size(),
    };
    let mut sides =
        [(problem.a, true, m), (problem.b, false, n)].map(|(operand, is_left, lines)| Side {
            matrices: problem.matrices(&operand),
            operand,
            is_left,
            lines,
            depth: k,
            magnitudes: (Address(0), 0),
        });
    if format.scaled {
        launch.magnitudes = find_magnitudes(work, &mut sides)?;
    }

    work.barrier();
    let [a, b] = [format.pack(work, &sides[0])?, format.pack(work, &sides[1])?];
    let mut packed = launch;
    (packed.problem.a, packed.problem.b) = (a, b);
    let (tiles, [down, across]) = (tiling.tiles_per_partition(), tiling.partitions_per_stage());
    let kernel = packed.kernel(
        &shader::DENSE_PACKED,
        down * across * device.subgroup_size(),
        [0, 0],
    )?;
    let kernel =
        format
            .specialize(kernel)
            .with([tiles.m, tiles.n, down, across, tiles.k, tiling.buffers()]);
    work.launch(
        &kernel,
        packed.groups(tiling.elements_per_stage()),
        packed.arguments(),
    )?;
    if format.scaled {
        tiled::launch(work, &launch, &tiled::PORTABLE, true)?;
    }
    Ok(())
}

/// Finds the largest magnitude in each row of A and each column of B. Those of A end at the
/// returned address, and those of B start there.
fn find_magnitudes(work: &mut Work<'_>, sides: &mut [Side; 2]) -> Result<Address> {
    let device = work.device().info();
    let sweeps = sides.each_ref().map(|side| {
        let sweep = |width| matvec::sweep(device, &side.operand, side.lines, side.depth, width);
        let blocks_of = |lanes: [usize; 2]| side.matrices * side.lines.div_ceil(4 * lanes[0]);
        let is_starved = !side.operand.runs_along_depth()
            && side.depth >= 2048
            && blocks_of(sweep(Width::Usual)) < 2 * device.compute_units();
        let lanes = sweep(if is_starved {
            Width::Widest
        } else {
            Width::Usual
        });
        let blocks = blocks_of(lanes);
        // Slicing needs one more launch, to zero the magnitudes, which pays only for a long k.
        let slices = (2 * device.compute_units() / blocks).clamp(1, side.depth.div_ceil(4096));
        let sweep_depth = 4 * lanes[1];
        let sweeps = side.depth.div_ceil(slices * sweep_depth);
        let slice_depth = sweeps.min(cost::MOST_STAGES) * sweep_depth;
        (
            lanes,
            blocks * side.depth.div_ceil(slice_depth),
            slice_depth,
        )
    });
    let [left, right] = sides
        .each_ref()
        .map(|side| side.matrices * side.lines.next_multiple_of(4));
    let words = Error::check_count("number of rows and columns", left + right)?;
    let sliced = sweeps
        .iter()
        .any(|&(_, _, slice_depth)| slice_depth < sides[0].depth);
    let start = if sliced {
        work.zeroed_scratch(words, 4)?
    } else {
        work.scratch(words, 4)?
    };
    let middle = start.offset(left as isize, 4);

    work.barrier();
    for (side, ([line_lanes, depth_lanes], groups, slice_depth)) in sides.iter_mut().zip(sweeps) {
        let stride = side.lines.next_multiple_of(4) as isize;
        side.magnitudes = if side.is_left {
            (middle.offset(-stride, 4), -stride)
        } else {
            (middle, stride)
        };
        let kernel = shader::DENSE_MAGNITUDES
            .kernel(line_lanes * depth_lanes)
            .with([side.operand.natural_access()?, 0, 0, 0, 0, 0, 0])
            .with([line_lanes, depth_lanes, MAGNITUDES_UNROLL]);
        let arguments = Arguments::new()
            .counts([slice_depth])
            .addresses([side.operand.address, side.magnitudes.0])
            .strides(side.operand.strides())
            .counts([side.lines, side.depth])
            .strides([side.magnitudes.1]);
        work.launch_beside(&kernel, groups, arguments)?;
    }
    Ok(middle)
}

impl Format {
    /// Appends the constants of `fragment.glsl`.
    fn specialize(&self, kernel: Kernel) -> Kernel {
        let Mnk { m, n, k } = self.tiling.elements_per_tile();
        kernel.with_full_subgroups().with([
            m,
            n,
            k,
            self.planes,
            self.scaled.into(),
            self.register_order.into(),
        ])
    }

    /// Returns the packed factor, whose strides are in units: for each matrix, panel and step.
    fn pack(&self, work: &mut Work<'_>, side: &Side) -> Result<Operand> {
        let (tile, tiles) = (
            self.tiling.elements_per_tile(),
            self.tiling.tiles_per_partition(),
        );
        let (fragments, panel_lines) = if side.is_left {
            (tiles.m, tiles.m * tile.m)
        } else {
            (tiles.n, tiles.n * tile.n)
        };
        let (panels, steps) = (
            side.lines.div_ceil(panel_lines),
            side.depth.div_ceil(tile.k).next_multiple_of(tiles.k),
        );
        let step = self.planes * panel_lines * tile.k / 8;
        // The product fetches a few steps past the end.
        let all_steps = (panels * steps)
            .saturating_mul(side.matrices)
            .saturating_add(self.tiling.buffers());
        let units = Error::check_count(
            "packed size in units of 16 bytes",
            all_steps.saturating_mul(step),
        )?;
        let target = work.scratch(units, UNIT)?;

        let [along, across] = PACK_BLOCK;
        let block = if side.operand.runs_along_depth() {
            [across, along]
        } else {
            [along, across]
        };
        let kernel = shader::DENSE_PACK.kernel(PACK_INVOCATIONS).with([
            side.operand.natural_access()?,
            side.is_left.into(),
            fragments,
            block[0],
            block[1],
            0,
            0,
        ]);
        let arguments = Arguments::new()
            .strides([side.magnitudes.1])
            .addresses([side.operand.address, side.magnitudes.0, target])
            .strides(side.operand.strides())
            .counts([side.lines, side.depth, panels, steps]);
        let groups = side.matrices
            * (panels * panel_lines).div_ceil(block[0])
            * (steps * tile.k).div_ceil(block[1]);
        work.launch_beside(&self.specialize(kernel), groups, arguments)?;

        let matrix = if side.operand.batch == 0 {
            0
        } else {
            panels * steps * step
        };
        let mut packed = Operand::rows(target, DType::F16, [matrix, steps * step]);
        packed.depth = step as isize;
        Ok(packed)
    }
}
