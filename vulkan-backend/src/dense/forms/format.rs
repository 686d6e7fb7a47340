//! The packed planes that `pack.comp` writes.

use tilewise_core::{DType, Mnk, Tiling};

use super::Lines;
use crate::dense::cores::MODULI;
use crate::{Error, Result};

/// Packed memory is counted in units of this many bytes.
pub(in crate::dense) const UNIT: usize = 16;

/// What a factor's values become. All but the first scale each line by a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::dense) enum Encoding {
    Same,
    /// An `f16` that equals the `bf16`. A line for which there is none is marked.
    Exact,
    /// The nearest `f16`.
    Rounded,
    /// The nearest `f16`, and another for what that lost.
    Split,
    /// A whole number of at most `bits`, as a byte for each modulus; and its magnitude in 7 bits.
    Residues {
        bits: usize,
    },
}

impl Encoding {
    pub(in crate::dense) fn planes(self) -> usize {
        match self {
            Self::Split => 2,
            Self::Residues { .. } => MODULI + 1,
            _ => 1,
        }
    }

    /// The type of the planes, for a factor of `dtype`.
    pub(in crate::dense) fn packed_type(self, dtype: DType) -> DType {
        match self {
            Self::Same => dtype,
            Self::Residues { .. } => DType::I8,
            _ => DType::F16,
        }
    }

    /// The number by which the shader knows it, among those of floats of up to 32 bits.
    pub(super) fn code(self) -> usize {
        match self {
            Self::Same | Self::Residues { .. } => 0,
            Self::Exact => 1,
            Self::Rounded => 2,
            Self::Split => 3,
        }
    }
}

/// Where the values lie, which follows from the kernel that reads them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::dense) enum Order {
    /// Line after line, for `tiled.comp`.
    Lines,
    /// In panels of [`Order::STAGED_LINES`], plane after plane, for `staged.comp`.
    Staged,
    /// In a panel for each subgroup, with the planes of each step together, for `streamed.comp`.
    Streamed {
        tiling: Tiling,
        is_left: bool,
        in_registers: bool,
    },
}

impl Order {
    pub(in crate::dense) const STAGED_LINES: usize = 16;
    /// The units of a line that lie together, unless the order is streamed.
    pub(in crate::dense) const STAGED_UNITS: usize = 4;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::dense) struct Format {
    pub(in crate::dense) encoding: Encoding,
    pub(in crate::dense) order: Order,
}

impl Format {
    /// The lines that neighbouring invocations pack, and those in a panel.
    pub(super) fn group_and_panel(&self) -> [usize; 2] {
        match self.order {
            Order::Lines => [Order::STAGED_LINES, 1],
            Order::Staged => [Order::STAGED_LINES; 2],
            Order::Streamed {
                tiling, is_left, ..
            } => {
                let lines = |size: Mnk| if is_left { size.m } else { size.n };
                [tiling.elements_per_tile(), tiling.elements_per_partition()].map(lines)
            }
        }
    }

    /// The units of one line in a step.
    pub(super) fn line_units(&self) -> usize {
        match self.order {
            Order::Streamed { tiling, .. } => {
                tiling.elements_per_tile().k * size_of::<u16>() / UNIT
            }
            _ => Order::STAGED_UNITS,
        }
    }

    /// The lines and the steps of one packed matrix, padding included.
    pub(super) fn size(&self, lines: &Lines) -> [usize; 2] {
        let ([group, panel], dtype) = (
            self.group_and_panel(),
            self.encoding.packed_type(lines.operand.dtype),
        );
        let steps = lines
            .depth
            .div_ceil(self.line_units() * UNIT / dtype.size());
        let together = match self.order {
            Order::Streamed { tiling, .. } => tiling.tiles_per_partition().k,
            _ => 1,
        };
        [
            lines.count.next_multiple_of(group.max(panel)),
            steps.next_multiple_of(together),
        ]
    }

    /// In units: for each matrix, panel, step and plane.
    pub(in crate::dense) fn strides(&self, lines: &Lines) -> [usize; 4] {
        let ([_, panel], [count, steps]) = (self.group_and_panel(), self.size(lines));
        let (planes, step) = (self.encoding.planes(), panel * self.line_units());
        let plane = (count / panel).saturating_mul(steps * step);
        let matrix = plane.saturating_mul(planes);
        match self.order {
            Order::Streamed { .. } => [matrix, steps * planes * step, planes * step, step],
            _ => [matrix, steps * step, step, plane],
        }
    }

    /// The units that the packed factor takes.
    pub(super) fn units(&self, lines: &Lines) -> Result<usize> {
        let [matrix, _, step, _] = self.strides(lines);
        let ahead = match self.order {
            // That kernel fetches a few steps past the end.
            Order::Streamed { tiling, .. } => tiling.buffers() * step,
            _ => 0,
        };
        let units = matrix.saturating_mul(lines.matrices).saturating_add(ahead);
        Error::check_count("packed size in units of 16 bytes", units)
    }
}
