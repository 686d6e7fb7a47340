//! The host's side of `streamed.comp`, the faster loop for large products of 16-bit floats.

use tilewise_core::Tiling;

use super::{KERNEL, Outcome, Scheme, Shape};
use crate::dense::cost::Workgroup;
use crate::dense::forms::{Encoding, Order};
use crate::dense::launch::Launch;
use crate::runtime::Work;
use crate::tensor::Operand;
use crate::{DeviceInfo, Result, shader};

pub(super) fn shapes(device: &DeviceInfo, scheme: &Scheme) -> &'static [Shape] {
    match (device.is_nvidia(), scheme.encoding) {
        (true, Encoding::Split) => &[
            ([4, 2], [2, 2], 128, 2),
            ([4, 2], [2, 2], 64, 2),
            ([2, 2], [2, 2], 64, 2),
        ],
        (true, _) => &[
            ([4, 4], [2, 2], 64, 2),
            ([2, 4], [2, 2], 64, 2),
            ([2, 2], [2, 2], 64, 2),
        ],
        (false, _) => &[([2, 2], [2, 2], 64, 1), ([2, 2], [1, 1], 64, 1)],
    }
}

pub(super) fn assess(scheme: &Scheme, tiling: &Tiling) -> Result<Workgroup> {
    let (tiles, block) = (tiling.tiles_per_partition(), tiling.elements_per_stage());
    KERNEL.require(scheme.can_stream(), "bytes take a strided stage")?;
    KERNEL.require(
        tiles.k % tiling.buffers() == 0,
        "its buffers divide its steps of k",
    )?;

    // The cost of each multiplication includes the fragments that a subgroup loads, and those that
    // its workgroup fetches into the first-level cache.
    let planes = scheme.encoding.planes() as f64;
    let loads = (tiles.m + tiles.n) as f64 / (tiles.m * tiles.n) as f64;
    let fetches = (block.m + block.n) as f64 / (block.m * block.n) as f64;
    Ok(scheme.workgroup(
        tiling,
        2.0 * planes - 1.0 + planes * (0.6 * loads + 16.0 * fetches),
    ))
}

/// Whether a fragment of either factor is one unit for each invocation.
fn is_in_registers(device: &DeviceInfo, tiling: &Tiling) -> bool {
    let tile = tiling.elements_per_tile();
    tile.m == tile.n && tile.m * tile.k == 8 * device.subgroup_size()
}

pub(super) fn orders(device: &DeviceInfo, &tiling: &Tiling) -> [Order; 2] {
    let in_registers = is_in_registers(device, &tiling);
    [true, false].map(|is_left| Order::Streamed {
        tiling,
        is_left,
        in_registers,
    })
}

pub(super) fn launch(
    scheme: &Scheme,
    work: &mut Work<'_>,
    mut launch: Launch,
    packed: [Option<Operand>; 2],
    tiling: &Tiling,
    outcome: Outcome,
) -> Result<()> {
    [launch.problem.a, launch.problem.b] =
        packed.map(|operand| operand.expect("both have an order"));
    let (device, stage) = (
        work.device().info(),
        (tiling, scheme.shared_units(tiling, [true; 2])),
    );
    let kernel = scheme
        .kernel(&shader::DENSE_STREAMED, device, &launch, stage, outcome)?
        .with([
            scheme.encoding.planes(),
            is_in_registers(device, tiling).into(),
            tiling.buffers(),
        ]);
    work.launch_beside(
        &kernel,
        launch.groups(device, tiling.elements_per_stage()),
        launch.arguments(),
    )
}
