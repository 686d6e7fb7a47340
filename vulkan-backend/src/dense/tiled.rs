//! The kernel that multiplies in plain arithmetic, through stages in shared memory.

use tilewise_core::{DType, MatrixLayout, Mnk, StageLayout, Swizzle, Tiling, TilingLayout};

use super::GemmKernel;
use super::cost::{self, Workgroup};
use super::forms::{Encoding, Format, Order, Recipe, UNIT, Workspace};
use super::launch::Launch;
use super::problem::Problem;
use crate::runtime::Work;
use crate::tensor::{Operand, check_stride};
use crate::{DeviceClass, DeviceInfo, Result, shader};

pub(super) const TILE: Mnk = Mnk::new(4, 4, 1);
/// The most sums that an invocation may hold, in tiles.
const MAX_TILES: usize = 16;
/// The kernel takes `i8` in words, each of which holds this many steps of k.
const BYTES_IN_A_WORD: usize = 4;

/// `tiles` for each of `lanes` invocations, on `buffers` slabs of `depth`.
const fn tiling(tiles: [usize; 2], lanes: [usize; 2], depth: usize, buffers: usize) -> Tiling {
    let tiling = Tiling::new(TILE)
        .with_tiles_per_partition(Mnk::new(tiles[0], tiles[1], depth))
        .with_partitions_per_stage(lanes)
        .with_layout(TilingLayout::Strided { padding: 1 })
        .with_vector_size(4)
        .with_buffers(buffers);
    match tiling.finish() {
        Ok(tiling) => tiling,
        Err(_) => panic!("invalid tiling"),
    }
}

/// Within Vulkan's minimum limits, in `f64` too, and light on registers.
pub(super) const PORTABLE: Tiling = tiling([1, 2], [16, 8], 8, 1);

const ANY_DEVICE: [Tiling; 4] = [
    PORTABLE,
    tiling([1, 1], [8, 8], 16, 1),
    tiling([1, 1], [4, 32], 16, 1),
    tiling([1, 1], [16, 8], 16, 1),
];
/// 64 sums an invocation, and 32 for products of 32 rows.
const DISCRETE: [Tiling; 4] = [
    tiling([2, 1], [4, 32], 16, 1),
    tiling([2, 2], [16, 16], 16, 1),
    tiling([2, 2], [8, 16], 16, 1),
    tiling([2, 2], [8, 8], 8, 2),
];
/// The same for `f64`, where deeper stages spill registers on an H200.
const DISCRETE_F64: [Tiling; 4] = [
    tiling([2, 1], [4, 32], 16, 1),
    tiling([2, 1], [8, 16], 8, 1),
    tiling([2, 2], [16, 16], 8, 1),
    tiling([2, 2], [8, 8], 8, 1),
];
/// 128 sums an invocation. Only NVIDIA's GPUs are known to have enough registers for that.
const NVIDIA: Tiling = tiling([4, 2], [8, 16], 8, 2);
/// The tuner's winner for row-major factors at 4096³ on an H100.
const NVIDIA_ROW_MAJOR: Tiling = tiling([4, 2], [4, 32], 8, 1);

/// The tilings that the planner chooses among. Sums in `f64` take twice the registers.
pub(super) fn tilings(device: &DeviceInfo, problem: &Problem) -> Vec<Tiling> {
    let mut tilings = ANY_DEVICE.to_vec();
    if device.class() == DeviceClass::Discrete {
        tilings.extend(if problem.real() == DType::F64 {
            DISCRETE_F64
        } else {
            DISCRETE
        });
        let is_row_major = problem.a.runs_along_depth() && !problem.b.runs_along_depth();
        tilings.push(if is_row_major {
            NVIDIA_ROW_MAJOR
        } else {
            NVIDIA
        });
    }
    let tile_registers = TILE.m * TILE.n * problem.real().size() / 4;
    tilings.retain(|tiling| {
        let tiles = tiling.tiles_per_partition();
        tiles.m * tiles.n * tile_registers <= device.sum_registers()
    });
    tilings
}

/// The fastest tiling whose blocks each lie in one square patch of this `side`.
pub(super) fn for_patches(device: &DeviceInfo, problem: &Problem, side: usize) -> Tiling {
    let rate = |tiling: &Tiling| {
        let group = assess(device, problem, tiling).ok()?;
        (side.is_multiple_of(group.block.m) && side.is_multiple_of(group.block.n))
            .then_some(group.rate)
    };
    let rated = tilings(device, problem)
        .into_iter()
        .filter_map(|tiling| Some((rate(&tiling)?, tiling)));
    rated
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map_or(PORTABLE, |(_, tiling)| tiling)
}

/// Whether summing each stage from zero costs only a few per cent: there are registers to spare for a
/// second set of sums, and the stage is deep.
pub(super) fn affords_care(tiling: &Tiling) -> bool {
    let tiles = tiling.tiles_per_partition();
    tiles.m * tiles.n <= 2 && tiles.k >= 16
}

/// Both stages keep the lines of each step of k together.
fn stages(tiling: &Tiling) -> [StageLayout; 2] {
    [
        tiling.lhs(MatrixLayout::ColumnMajor),
        tiling.rhs(MatrixLayout::RowMajor),
    ]
}

pub(super) fn shared_bytes(tiling: &Tiling, element: usize) -> usize {
    stages(tiling)
        .iter()
        .map(|stage| stage.bytes(element, 1))
        .sum()
}

/// Checks that the kernel can run with `tiling`, and says how fast.
pub(super) fn assess(device: &DeviceInfo, problem: &Problem, tiling: &Tiling) -> Result<Workgroup> {
    let require = |condition, reason| GemmKernel::Tiled.require(condition, reason);
    let (tiles, [down, across], limits) = (
        tiling.tiles_per_partition(),
        tiling.partitions_per_stage(),
        device.limits(),
    );
    let strided = matches!(tiling.layout(), TilingLayout::Strided { .. })
        && tiling.swizzle() == Swizzle::None;
    require(
        tiling.elements_per_tile() == TILE && tiling.vector_size() == 4,
        "its tiles are 4×4×1, in vectors of 4",
    )?;
    require(
        strided && tiling.buffers() <= 2,
        "its stages are strided and unswizzled, with one or two buffers",
    )?;
    require(
        down % 4 == 0 && across % 8 == 0,
        "its partitions come in groups of 4×8",
    )?;
    require(
        tiles.k % 8 == 0 && tiles.k <= 64,
        "its stage's depth is a multiple of 8, up to 64",
    )?;
    require(
        tiles.m * tiles.n <= MAX_TILES,
        "a partition's sums do not fit the registers",
    )?;
    require(
        down * across <= limits.invocations,
        "the device's workgroups are too small",
    )?;
    let bytes = shared_bytes(tiling, problem.real().size());
    require(
        bytes <= limits.shared_memory,
        "the stages do not fit the device's shared memory",
    )?;

    // For each multiply-add, an invocation also reads the stage and helps to fill it.
    let mut block = tiling.elements_per_stage();
    let reads = (tiles.m + tiles.n) as f64 / (16 * tiles.m * tiles.n) as f64;
    let fills = (block.m + block.n) as f64 / (block.m * block.n) as f64;
    let speed = match problem.real() {
        DType::F64 => 1.0 / device.double_cost() as f64,
        DType::I32 if limits.dot_products => 2.0,
        DType::I32 => 0.4,
        _ => 1.0,
    };
    if problem.real() == DType::I32 {
        block.k *= BYTES_IN_A_WORD;
    }
    // With a single tile of `f32` sums, an invocation has little to do while it waits for memory.
    let waits = device.class() == DeviceClass::Discrete
        && problem.real() == DType::F32
        && tiles.m * tiles.n == 1;
    Ok(Workgroup {
        block,
        rate: speed * cost::PLAIN_RATE / (1.0 + 3.0 * reads + 4.0 * fills),
        to_fill_unit: if waits { 512.0 } else { 256.0 } / (down * across) as f64,
        overhead_depth: 48,
        depth_per_rounding: 1,
    })
}

pub(super) fn launch(
    work: &mut Work<'_>,
    workspace: &mut Workspace<'_>,
    mut launch: Launch,
    tiling: &Tiling,
) -> Result<()> {
    if launch.problem.a.dtype == DType::I8 {
        let recipe = Recipe::Packed(Format {
            encoding: Encoding::Same,
            order: Order::Lines,
        });
        let forms = workspace.forms(
            work,
            launch.problem.lines().map(|lines| (lines, Some(recipe))),
        )?;
        [launch.problem.a, launch.problem.b] = forms.map(|form| {
            let packed = form.expect("both have a recipe").packed();
            let strides =
                [packed.batch, packed.line].map(|units| units as usize * UNIT / BYTES_IN_A_WORD);
            Operand::rows(packed.address, DType::I32, strides)
        });
        for operand in [launch.problem.a, launch.problem.b] {
            check_stride(operand.batch.max(operand.line), DType::I32)?;
        }
        launch.problem.size.k = launch.problem.size.k.div_ceil(BYTES_IN_A_WORD);
        launch.slice_depth /= BYTES_IN_A_WORD;
    }
    work.barrier();
    run(work, &launch, tiling, false)
}

/// Computes the results that the matrix cores leave out, beside the launches since the last barrier.
pub(super) fn repair(work: &mut Work<'_>, launch: &Launch, tiling: &Tiling) -> Result<()> {
    run(work, launch, tiling, true)
}

fn run(work: &mut Work<'_>, launch: &Launch, tiling: &Tiling, repairs: bool) -> Result<()> {
    let device = work.device().info();
    let (tiles, [down, across]) = (tiling.tiles_per_partition(), tiling.partitions_per_stage());
    let accesses = [
        launch.problem.a.natural_access()?,
        launch.problem.b.natural_access()?,
    ];
    let kernel = launch
        .kernel(&shader::DENSE_TILED, down * across, accesses)?
        .decoding(launch.problem.has_blocks())
        .with_dot_products(launch.problem.real() == DType::I32 && device.limits().dot_products)
        .with([tiles.m, tiles.n, down, across, tiles.k, tiling.buffers()])
        .with(stages(tiling).map(|stage| stage.stride()))
        .with([repairs.into(), launch.is_careful.into()]);
    work.launch_beside(
        &kernel,
        launch.groups(device, tiling.elements_per_stage()),
        launch.arguments(),
    )
}
