//! The launches that make forms: one sweep over each line, and then the packing.

use tilewise_core::{DType, Mnk};

use super::{Encoding, Form, Format, Order, Recipe};
use crate::dense::cores::moduli;
use crate::dense::cost::MOST_STAGES;
use crate::dense::matvec::{self, Width};
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::{DeviceInfo, Result};

const SWEEP_UNROLL: usize = 2;
const PACK_INVOCATIONS: usize = 128;

/// Makes the `forms` side by side, after everything before them and before the next launch.
pub(super) fn make(work: &mut Work<'_>, forms: &[Form]) -> Result<()> {
    let mut sweeps = Vec::new();
    for form in forms.iter().filter(|form| !form.is_measured) {
        let Some(block) = &form.statistics else {
            continue;
        };
        let sweep = Sweep::new(work.device().info(), form);
        if sweep.slices != 1 {
            work.zero(block)?;
        }
        sweeps.push(sweep);
    }
    let has_residues = forms.iter().any(|form| {
        matches!(
            form.recipe,
            Recipe::Packed(Format {
                encoding: Encoding::Residues { .. },
                ..
            })
        )
    });
    let moduli = if has_residues {
        work.table(moduli())?
    } else {
        Address(0)
    };

    work.barrier();
    sweeps.iter().try_for_each(|sweep| sweep.launch(work))?;
    work.barrier();
    for form in forms {
        if let Recipe::Packed(format) = form.recipe {
            pack(work, form, format, moduli)?;
        }
    }
    work.barrier();
    Ok(())
}

/// A launch of `lines.comp`.
struct Sweep<'a> {
    form: &'a Form,
    /// Across the lines, and along them.
    lanes: [usize; 2],
    slices: usize,
    slice_depth: usize,
}

impl<'a> Sweep<'a> {
    fn new(device: &DeviceInfo, form: &'a Form) -> Self {
        let lines = form.lines;
        let sweep = |width| matvec::sweep(device, &lines.operand, lines.count, lines.depth, width);
        let blocks = |lanes: [usize; 2]| lines.matrices * lines.count.div_ceil(4 * lanes[0]);
        let is_starved = !lines.operand.runs_along_depth()
            && lines.depth >= 2048
            && blocks(sweep(Width::Usual)) < 2 * device.compute_units();
        let lanes = sweep(if is_starved {
            Width::Widest
        } else {
            Width::Usual
        });
        // Slicing needs one more launch, to zero the results, which pays only for a long k.
        let most_slices = lines.depth.div_ceil(4096).max(1);
        let slices = (2 * device.compute_units() / blocks(lanes)).clamp(1, most_slices);
        let turns = lines.depth.div_ceil(slices * 4 * lanes[1]);
        let slice_depth = turns.clamp(1, MOST_STAGES) * 4 * lanes[1];
        Self {
            form,
            lanes,
            slices: lines.depth.div_ceil(slice_depth),
            slice_depth,
        }
    }

    fn launch(&self, work: &mut Work<'_>) -> Result<()> {
        let (lines, [line_lanes, depth_lanes]) = (self.form.lines, self.lanes);
        let kernel = shader::DENSE_LINES
            .kernel(line_lanes * depth_lanes)
            .summing(lines.operand.dtype)
            .decoding(lines.operand.format.is_some())
            .with([
                lines.operand.natural_access()?,
                (self.form.recipe == Recipe::Sums).into(),
            ])
            .skipping_to(9)
            .with([line_lanes, depth_lanes, SWEEP_UNROLL]);
        let arguments = Arguments::new()
            .counts([self.slice_depth])
            .addresses([lines.operand.address, self.form.statistics()])
            .strides(lines.operand.strides())
            .counts([lines.count, lines.depth]);
        let groups = lines.matrices * lines.count.div_ceil(4 * line_lanes) * self.slices;
        work.launch_beside(&kernel, groups, arguments)
    }
}

fn pack(work: &mut Work<'_>, form: &Form, format: Format, moduli: Address) -> Result<()> {
    let (lines, dtype) = (form.lines, form.lines.operand.dtype);
    let ([group, panel], [count, steps]) = (format.group_and_panel(), format.size(&lines));
    // Bytes that lie across the lines are read four lines at a time, and any other values one by one.
    let is_across = dtype == DType::I8 && lines.operand.is_wide(false);
    let ([line_turns, step_turns], bits) = match format.encoding {
        Encoding::Residues { bits } => ([1, 1], bits),
        _ if is_across => ([4, 1], 0),
        _ => ([1, 2], 0),
    };
    let is_right = matches!(format.order, Order::Streamed { is_left: false, .. });
    let kernel = shader::DENSE_PACK
        .kernel(PACK_INVOCATIONS)
        .summing(dtype)
        .decoding(lines.operand.format.is_some())
        .with([
            lines.operand.access(!is_across)?,
            panel,
            format.line_units(),
            group,
            line_turns * step_turns,
            format.encoding.code(),
            (!is_right).into(),
            (format.order == Order::Staged).into(),
        ]);
    let kernel = match format.order {
        Order::Streamed {
            tiling,
            in_registers: true,
            ..
        } => {
            let Mnk { m, n, k } = tiling.elements_per_tile();
            kernel
                .in_register_order(format.encoding.packed_type(dtype))
                .with([m, n, k])
        }
        _ => kernel,
    };
    let arguments = Arguments::new()
        .counts([bits])
        .addresses([
            lines.operand.address,
            form.statistics(),
            moduli,
            form.packed().address,
        ])
        .strides(lines.operand.strides())
        .counts([lines.count, lines.depth, count / group, steps])
        .counts(format.strides(&lines));
    let invocations = count / line_turns * format.line_units() * steps.div_ceil(step_turns);
    let groups = lines.matrices * invocations.div_ceil(PACK_INVOCATIONS);
    work.launch_beside(&kernel, groups, arguments)
}
