//! The kernel that multiplies in plain arithmetic, through stages in shared memory.

use tilewise_core::{DType, MatrixLayout, Mnk, StageLayout, Swizzle, Tiling, TilingLayout};

use super::GemmKernel;
use super::cost::{self, Workgroup};
use super::launch::Launch;
use super::problem::Problem;
use crate::runtime::Work;
use crate::{DeviceClass, DeviceInfo, Result, shader};

pub(super) const TILE: Mnk = Mnk::new(4, 4, 1);
/// The most sums that an invocation may hold, in tiles.
const MAX_TILES: usize = 16;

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
/// 64 sums an invocation.
const DISCRETE: [Tiling; 3] = [
    tiling([2, 2], [16, 16], 16, 1),
    tiling([2, 2], [8, 16], 16, 1),
    tiling([2, 2], [8, 8], 8, 2),
];
/// 128 sums an invocation. Only NVIDIA's GPUs are known to have enough registers for that.
const NVIDIA: Tiling = tiling([4, 2], [8, 16], 8, 2);
/// The tuner's winner for row-major factors at 4096³ on an H100.
const NVIDIA_ROW_MAJOR: Tiling = tiling([4, 2], [4, 32], 8, 1);

/// The tilings that the planner chooses among. Sums in `f64`, and careful ones, take twice the registers.
pub(super) fn tilings(device: &DeviceInfo, problem: &Problem, is_careful: bool) -> Vec<Tiling> {
    let mut tilings = ANY_DEVICE.to_vec();
    if device.class() == DeviceClass::Discrete {
        tilings.extend(DISCRETE);
        let is_row_major = problem.a.runs_along_depth() && !problem.b.runs_along_depth();
        tilings.push(if is_row_major {
            NVIDIA_ROW_MAJOR
        } else {
            NVIDIA
        });
    }
    let is_light = problem.real() == DType::F32 && !is_careful;
    let tile_registers = TILE.m * TILE.n * if is_light { 1 } else { 2 };
    tilings.retain(|tiling| {
        let tiles = tiling.tiles_per_partition();
        tiles.m * tiles.n * tile_registers <= device.sum_registers()
    });
    tilings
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
pub(super) fn assess(
    device: &DeviceInfo,
    problem: &Problem,
    tiling: &Tiling,
    is_careful: bool,
) -> Result<Workgroup> {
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
    let block = tiling.elements_per_stage();
    let reads = (tiles.m + tiles.n) as f64 / (16 * tiles.m * tiles.n) as f64;
    let fills = (block.m + block.n) as f64 / (block.m * block.n) as f64;
    let adds = if is_careful {
        1.0 / block.k as f64
    } else {
        0.0
    };
    // With a single tile of `f32` sums, an invocation has little to do while it waits for memory.
    let waits = device.class() == DeviceClass::Discrete
        && problem.real() == DType::F32
        && tiles.m * tiles.n == 1;
    Ok(Workgroup {
        block,
        rate: cost::PLAIN_RATE / (1.0 + 3.0 * reads + 4.0 * fills + adds),
        to_fill_unit: if waits { 512.0 } else { 256.0 } / (down * across) as f64,
        overhead_depth: 48,
        depth_per_rounding: if is_careful { block.k } else { 1 },
    })
}

/// Launches the kernel with no barrier before it, so it may overlap the launches since the last
/// barrier. If it `repairs`, it computes only the results that have a non-finite factor.
pub(super) fn launch(
    work: &mut Work<'_>,
    launch: &Launch,
    tiling: &Tiling,
    repairs: bool,
) -> Result<()> {
    let (tiles, [down, across]) = (tiling.tiles_per_partition(), tiling.partitions_per_stage());
    let accesses = [
        launch.problem.a.natural_access()?,
        launch.problem.b.natural_access()?,
    ];
    let kernel = launch
        .kernel(&shader::DENSE_TILED, down * across, accesses)?
        .with([tiles.m, tiles.n, down, across, tiles.k, tiling.buffers()])
        .with(stages(tiling).map(|stage| stage.stride()))
        .with([repairs.into(), launch.is_careful.into()]);
    work.launch_beside(
        &kernel,
        launch.groups(tiling.elements_per_stage()),
        launch.arguments(),
    )
}
