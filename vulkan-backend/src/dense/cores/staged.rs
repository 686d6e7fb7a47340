//! The host's side of `staged.comp`, the loop that can read factors as they are stored.

use tilewise_core::{DType, Tiling};

use super::{KERNEL, Outcome, Scheme, Shape};
use crate::dense::cost::Workgroup;
use crate::dense::forms::{Encoding, Lines, Order, UNIT};
use crate::dense::launch::Launch;
use crate::dense::problem::Problem;
use crate::runtime::Work;
use crate::tensor::Operand;
use crate::{DeviceInfo, Result, shader};

/// The shader finds a slab's units by offsets of 32 bits. With strides up to this many bytes, those
/// reach over [`MOST_LINES`].
const LONGEST_STRIDE: usize = 1 << 22;
const MOST_LINES: usize = 512;

pub(super) fn shapes(device: &DeviceInfo) -> &'static [Shape] {
    match device.is_nvidia() {
        true => &[
            ([4, 4], [2, 2], 64, 1),
            ([2, 4], [2, 2], 64, 1),
            ([2, 2], [2, 2], 128, 1),
            ([2, 2], [2, 2], 64, 1),
            ([1, 1], [2, 2], 128, 1),
            // For a few rows, and then for a few columns.
            ([2, 2], [1, 4], 128, 1),
            ([1, 1], [1, 4], 256, 1),
            ([1, 2], [1, 4], 128, 1),
            ([2, 2], [4, 1], 128, 1),
            ([1, 1], [4, 1], 256, 1),
            ([2, 1], [4, 1], 64, 1),
        ],
        false => &[
            ([2, 2], [2, 2], 64, 1),
            ([2, 2], [1, 2], 64, 1),
            ([2, 2], [2, 1], 64, 1),
        ],
    }
}

/// Whether the factor is made of whole, aligned units, and small enough for the shader's offsets.
pub(in crate::dense) fn is_readable(lines: &Lines) -> bool {
    let (operand, size) = (lines.operand, lines.operand.dtype.size());
    let (run, runs, inner, outer) = match operand.runs_along_depth() {
        true => (lines.depth, lines.count, operand.depth, operand.line),
        false => (lines.count, lines.depth, operand.line, operand.depth),
    };
    let (Ok(outer), Ok(batch)) = (usize::try_from(outer), usize::try_from(operand.batch)) else {
        return false;
    };
    let span = lines.matrices as u64 * batch as u64 + runs as u64 * outer as u64;
    inner == 1
        && operand.address.is_aligned(UNIT)
        && ((run | outer | batch) * size).is_multiple_of(UNIT)
        && outer * size <= LONGEST_STRIDE
        && span * size as u64 / (UNIT as u64) < 1 << 30
}

/// The side of the quantised weights, if the kernel can decode them as it goes.
fn decoded_side(scheme: &Scheme, problem: &Problem) -> Option<usize> {
    let is_decodable = |factor: &Operand| factor.format.is_some() && factor.is_wide(true);
    let side = [problem.a, problem.b].iter().rposition(is_decodable);
    side.filter(|_| scheme.encoding == Encoding::Rounded)
}

/// Which factors are packed first.
pub(super) fn packs(scheme: &Scheme, problem: &Problem) -> [bool; 2] {
    let both = problem.lines();
    [0, 1].map(|side| {
        let (own, uses) = (&both[side], both[1 - side].count);
        // The uses of each byte that repay packing it, measured on an H200. Packed lines come in
        // whole cache lines, and the cores load bytes across the lines one by one.
        let worth = match (own.operand.runs_along_depth(), problem.is_kept[side]) {
            (false, true) => 0,
            // So few lines stay in the cache, and packing them would cost a launch.
            (true, false) if own.count < 256 => usize::MAX,
            (false, false) | (true, true) => 256,
            (true, false) => 2048,
        };
        match scheme.encoding {
            Encoding::Same => !is_readable(own) || scheme.factors == DType::I8 && uses >= worth,
            _ => decoded_side(scheme, problem) != Some(side),
        }
    })
}

pub(super) fn orders(scheme: &Scheme, problem: &Problem) -> [Option<Order>; 2] {
    packs(scheme, problem).map(|packs| packs.then_some(Order::Staged))
}

/// Whether the memory that the kernel reads for each factor runs along k.
pub(super) fn runs_along_depth(scheme: &Scheme, problem: &Problem) -> [bool; 2] {
    let [a, b] = packs(scheme, problem);
    [
        a || problem.a.runs_along_depth(),
        b || problem.b.runs_along_depth(),
    ]
}

/// For each factor, the runs in a slab and the slots from one to the next. An odd pitch puts the runs
/// of a fragment in different banks.
fn runs(scheme: &Scheme, tiling: &Tiling, along_depth: [bool; 2]) -> [[usize; 2]; 2] {
    let (block, tile, unit) = (
        tiling.elements_per_stage(),
        scheme.tile,
        UNIT / scheme.factors.size(),
    );
    let of = |is_along, lines: usize, tile_lines: usize| match is_along {
        true => [lines, (block.k / unit.min(tile.k)) | 1],
        false => [block.k, (lines / unit.min(tile_lines)) | 1],
    };
    [
        of(along_depth[0], block.m, tile.m),
        of(along_depth[1], block.n, tile.n),
    ]
}

pub(super) fn slab_units(scheme: &Scheme, tiling: &Tiling, along_depth: [bool; 2]) -> usize {
    runs(scheme, tiling, along_depth)
        .iter()
        .map(|[runs, pitch]| runs * pitch)
        .sum()
}

pub(super) fn assess(scheme: &Scheme, problem: &Problem, tiling: &Tiling) -> Result<Workgroup> {
    let block = tiling.elements_per_stage();
    let (size, lines) = (scheme.factors.size(), block.m.max(block.n));
    KERNEL.require(scheme.can_stage(), "split f32 takes no strided stage")?;
    KERNEL.require(
        tiling.buffers() == 1 && (block.k * size).is_multiple_of(Order::STAGED_UNITS * UNIT),
        "a strided stage has one buffer, and a multiple of 64 bytes of each line",
    )?;
    KERNEL.require(
        (block.m | block.n).is_multiple_of(Order::STAGED_LINES) && lines <= MOST_LINES,
        "a stage's sides are multiples of 16, up to 512",
    )?;
    let reach = lines.min(problem.size.m.max(problem.size.n)) as u64 * problem.size.k as u64;
    KERNEL.require(
        reach * (size as u64) < 1 << 30 || packs(scheme, problem) == [false; 2],
        "the packed lines are too long",
    )?;

    // Filling the stage is what takes the time. The figures are fitted to an H200's.
    let fills = (block.m + block.n) as f64 / (block.m * block.n) as f64;
    let each_fill = if packs(scheme, problem) == [true; 2] {
        88.0
    } else {
        96.0
    };
    let decoding =
        decoded_side(scheme, problem).map_or(0.0, |side| 32.0 / [block.n, block.m][side] as f64);
    Ok(scheme.workgroup(tiling, 0.5 + each_fill * fills + decoding))
}

/// The strides of a factor that is read as it is stored, in units. Those of quantised weights stay as they are.
fn in_units(mut operand: Operand) -> Operand {
    if operand.format.is_some() {
        return operand;
    }
    let (unit, is_along) = (
        (UNIT / operand.dtype.size()) as isize,
        operand.runs_along_depth(),
    );
    [operand.batch, operand.line, operand.depth] = operand.strides().map(|stride| stride / unit);
    if is_along {
        operand.depth = Order::STAGED_UNITS as isize;
    }
    operand
}

/// Multiplies the factors that are `packed`, and the others as they are stored.
pub(super) fn launch(
    scheme: &Scheme,
    work: &mut Work<'_>,
    mut launch: Launch,
    packed: [Option<Operand>; 2],
    tiling: &Tiling,
    outcome: Outcome,
) -> Result<()> {
    let (device, stored) = (work.device().info(), [launch.problem.a, launch.problem.b]);
    let together = [0, 1].map(|side| match packed[side] {
        Some(_) => Order::STAGED_LINES,
        None => stored[side].runs_along_depth().into(),
    });
    [launch.problem.a, launch.problem.b] =
        [0, 1].map(|side| packed[side].unwrap_or_else(|| in_units(stored[side])));
    let along_depth = together.map(|lines| lines > 0);
    let stage = (tiling, scheme.shared_units(tiling, along_depth));
    let kernel = scheme
        .kernel(&shader::DENSE_STAGED, device, &launch, stage, outcome)?
        .with(together)
        .with(runs(scheme, tiling, along_depth).map(|[_, pitch]| pitch))
        .with([device.is_nvidia().into()]);
    work.launch_beside(
        &kernel,
        launch.groups(device, tiling.elements_per_stage()),
        launch.arguments(),
    )
}
