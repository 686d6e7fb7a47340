//! Products on matrix cores.
//!
//! The cores multiply `f16`, `i8` and on some devices `bf16`. Any other factor is first packed in one
//! of those types, by its [`Encoding`]. Where that would lose what the precision promises, the tiled
//! kernel computes the results instead; the device decides that, so nothing is read back.
//!
//! A tiling's layout says how the factors reach the cores: `staged` through shared memory if it is
//! strided, and otherwise `streamed` straight into registers.

pub(super) mod fused;
mod residues;
mod staged;
mod streamed;

pub(super) use residues::{MODULI, moduli};
use tilewise_core::{DType, Mnk, Tiling, TilingLayout};

use super::cost::{self, Estimate, Workgroup};
use super::forms::{Encoding, Form, Format, Recipe, UNIT, Workspace};
use super::launch::Launch;
use super::problem::Problem;
use super::{GemmKernel, GemmOptions, matvec, tiled};
use crate::runtime::Work;
use crate::shader::{Address, Kernel, Shader};
use crate::tensor::Operand;
use crate::{DeviceInfo, Precision, Result};

const KERNEL: GemmKernel = GemmKernel::MatrixCores;

/// How a device's matrix cores multiply one type at one precision.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scheme {
    encoding: Encoding,
    /// The type that the cores take, and the size of one multiplication.
    factors: DType,
    pub(super) tile: Mnk,
}

/// What a kernel's sums stand for, numbered as in `cores.glsl`.
#[derive(Clone, Copy)]
enum Outcome {
    Results,
    ScaledResults,
    Residues,
    Guards,
}

impl Scheme {
    /// The scheme, or why there is none.
    pub(super) fn of(
        device: &DeviceInfo,
        dtype: DType,
        precision: Precision,
    ) -> Result<Self, &'static str> {
        let encoding = match (dtype, precision) {
            (DType::F32 | DType::F64, Precision::Exact) => {
                return Err("exact products of this type take plain arithmetic");
            }
            (DType::F32, Precision::Split) => Encoding::Split,
            // Each part of the product has as many bits as its depth allows.
            (DType::F64, _) => Encoding::Residues { bits: 0 },
            (DType::F32, _) => Encoding::Rounded,
            (DType::BF16, _) if device.matrix_shape_for(dtype).is_none() => Encoding::Exact,
            _ => Encoding::Same,
        };
        let factors = encoding.packed_type(dtype);
        let tile = (device.matrix_shape_for(factors))
            .ok_or("the device has no matrix cores for this type")?;
        Ok(Self {
            encoding,
            factors,
            tile,
        })
    }

    /// The precision that it computes in.
    pub(super) fn precision(&self) -> Precision {
        match self.encoding {
            Encoding::Same | Encoding::Exact => Precision::Exact,
            Encoding::Rounded => Precision::Half,
            Encoding::Split | Encoding::Residues { .. } => Precision::Split,
        }
    }

    pub(super) fn can_stream(&self) -> bool {
        self.factors != DType::I8
    }

    pub(super) fn can_stage(&self) -> bool {
        self.encoding != Encoding::Split
    }

    /// Up to this many vectors, a product is left to the matrix-vector kernel. Packing the other factor
    /// would take longer than that kernel's one sweep.
    pub(super) fn most_vectors_left(&self) -> usize {
        if self.encoding == Encoding::Same {
            1
        } else {
            matvec::MAX_VECTORS
        }
    }

    /// The steps of k that make up `bytes` of a line.
    pub(super) fn steps_in(&self, bytes: usize) -> usize {
        bytes / (self.tile.k * self.factors.size())
    }

    /// The tilings that the planner chooses among.
    pub(super) fn tilings(&self, device: &DeviceInfo) -> Vec<Tiling> {
        let streamed = streamed::shapes(device, self)
            .iter()
            .filter(|_| self.can_stream());
        let staged = staged::shapes(device).iter().filter(|_| self.can_stage());
        let streamed = streamed.filter_map(|shape| self.tiling(shape, false));
        streamed
            .chain(staged.filter_map(|shape| self.tiling(shape, true)))
            .collect()
    }

    fn tiling(
        &self,
        &([m, n], subgroups, bytes, buffers): &Shape,
        is_staged: bool,
    ) -> Option<Tiling> {
        let tiling = Tiling::new(self.tile)
            .with_tiles_per_partition(Mnk::new(m, n, self.steps_in(bytes)))
            .with_partitions_per_stage(subgroups)
            .with_buffers(buffers)
            .with_vector_size(8);
        match is_staged {
            true => tiling.with_layout(TilingLayout::Strided { padding: 1 }),
            false => tiling,
        }
        .finish()
        .ok()
    }

    /// Checks that the kernel can run with `tiling`, and says how long each way of slicing k takes.
    pub(super) fn estimates(
        &self,
        device: &DeviceInfo,
        problem: &Problem,
        tiling: &Tiling,
        options: GemmOptions,
    ) -> Result<Vec<Estimate>> {
        let (tiles, [down, across]) = (tiling.tiles_per_partition(), tiling.partitions_per_stage());
        KERNEL.require(
            tiling.elements_per_tile() == self.tile,
            "the tile is not the shape of the device's matrix cores",
        )?;
        KERNEL.require(
            tiles.m * tiles.n <= 32 && tiles.k <= 16,
            "a partition has at most 32 tiles of sums, and 16 steps of k",
        )?;
        KERNEL.require(
            down * across * device.subgroup_size() <= device.limits().invocations,
            "the device's workgroups are too small",
        )?;
        let (group, packs) = match is_staged(tiling) {
            true => (
                staged::assess(self, problem, tiling)?,
                staged::packs(self, problem),
            ),
            false => (streamed::assess(self, tiling)?, [true; 2]),
        };
        KERNEL.require(
            self.shared_units(tiling, staged::runs_along_depth(self, problem)) * UNIT
                <= device.limits().shared_memory,
            "it does not fit the device's shared memory",
        )?;
        let packing = self.packing_time(device, problem, packs);
        let estimates = match self.encoding {
            Encoding::Residues { .. } => vec![residues::estimate(device, problem, &group)],
            _ => group.estimates(device, problem, options),
        };
        Ok(estimates
            .into_iter()
            .map(|estimate| estimate.after(packing))
            .collect())
    }

    /// The time that it takes to measure the factors' lines, and to pack those that `packs` names.
    fn packing_time(&self, device: &DeviceInfo, problem: &Problem, packs: [bool; 2]) -> f64 {
        let is_scaled = self.encoding != Encoding::Same;
        let bytes: f64 = (problem.lines().iter().enumerate())
            .map(|(side, lines)| {
                let (size, is_kept) = (lines.operand.stored_size(), problem.is_kept[side]);
                let packs = packs[side] && (!is_kept || lines.operand.format.is_some());
                let each = usize::from(is_scaled && !is_kept) * size
                    + usize::from(packs) * (size + self.encoding.planes() * self.factors.size());
                lines.matrices as f64 * lines.count as f64 * lines.depth as f64 * each as f64
            })
            .sum();
        match bytes {
            0.0 => 0.0,
            _ => f64::from(1 + u8::from(is_scaled)) * cost::LAUNCH + cost::traffic(device, bytes),
        }
    }

    /// The shared memory of a workgroup, if the memory of each factor runs along k or does not. Each
    /// subgroup writes its sums out through one padded row of its tiles, once the slab is done with.
    pub(super) fn shared_units(&self, tiling: &Tiling, along_depth: [bool; 2]) -> usize {
        let [down, across] = tiling.partitions_per_stage();
        let strips = down * across * self.tile.m * (tiling.elements_per_partition().n / 4 + 2);
        match is_staged(tiling) {
            true => strips.max(staged::slab_units(self, tiling, along_depth)),
            false => strips,
        }
    }

    pub(super) fn launch(
        &self,
        work: &mut Work<'_>,
        workspace: &mut Workspace<'_>,
        mut launch: Launch,
        tiling: &Tiling,
    ) -> Result<()> {
        if let Encoding::Residues { .. } = self.encoding {
            return residues::launch(self, work, workspace, &launch.problem, tiling);
        }
        let orders = match is_staged(tiling) {
            true => staged::orders(self, &launch.problem),
            false => streamed::orders(work.device().info(), tiling).map(Some),
        };
        let wanted = [0, 1].map(|side| {
            let encoding = self.encoding;
            let recipe = orders[side].map(|order| Recipe::Packed(Format { encoding, order }));
            let measured = (encoding != Encoding::Same).then_some(Recipe::Magnitudes);
            (launch.problem.lines()[side], recipe.or(measured))
        });
        let forms = workspace.forms(work, wanted)?;

        let outcome = if self.encoding == Encoding::Same {
            Outcome::Results
        } else {
            launch.extras = forms
                .each_ref()
                .map(|form| form.as_ref().map_or(Address(0), Form::statistics));
            // It goes first, since its few workgroups that have work take long.
            tiled::repair(work, &launch, &tiled::PORTABLE)?;
            Outcome::ScaledResults
        };
        let packed = [0, 1].map(|side| orders[side].and(forms[side].as_ref()).map(Form::packed));
        match is_staged(tiling) {
            true => staged::launch(self, work, launch, packed, tiling, outcome),
            false => streamed::launch(self, work, launch, packed, tiling, outcome),
        }
    }

    /// `shader` with the constants of `cores.glsl`.
    fn kernel(
        &self,
        shader: &'static Shader,
        device: &DeviceInfo,
        launch: &Launch,
        (tiling, shared_units): (&Tiling, usize),
        outcome: Outcome,
    ) -> Result<Kernel> {
        let decoded = |factor: Operand| factor.format.map_or(Ok(0), |_| factor.access(true));
        let accesses = [decoded(launch.problem.a)?, decoded(launch.problem.b)?];
        let (tiles, [down, across]) = (tiling.tiles_per_partition(), tiling.partitions_per_stage());
        let kernel = launch.kernel(shader, down * across * device.subgroup_size(), accesses)?;
        Ok(kernel
            .decoding(launch.problem.has_blocks())
            .multiplying(self.factors)
            .with([self.tile.m, self.tile.n, self.tile.k])
            .with([tiles.m, tiles.n, down, across, tiles.k])
            .with([shared_units, outcome as usize]))
    }

    /// How fast a workgroup is, if each multiplication takes `slowdown` times what the cores need.
    fn workgroup(&self, tiling: &Tiling, slowdown: f64) -> Workgroup {
        let (block, [down, across]) = (tiling.elements_per_stage(), tiling.partitions_per_stage());
        let size = self.factors.size();
        Workgroup {
            block,
            rate: cost::MATRIX_RATE * 2.0 / size as f64 / slowdown,
            to_fill_unit: 8.0 / (down * across) as f64,
            overhead_depth: match self.encoding {
                Encoding::Same | Encoding::Residues { .. } => 256 / size,
                _ => 256,
            },
            // With two planes, each stage is summed from zero. With one, the cores add the products to
            // the running sum and truncate, which loses about as much as rounding once in every two
            // steps.
            depth_per_rounding: if self.encoding == Encoding::Split {
                block.k
            } else {
                2
            },
        }
    }
}

/// A tiling in short: the tiles of a subgroup, the subgroups, the bytes of a line that one turn of the
/// loop takes, and the buffers.
type Shape = ([usize; 2], [usize; 2], usize, usize);

pub(super) fn is_staged(tiling: &Tiling) -> bool {
    matches!(tiling.layout(), TilingLayout::Strided { .. })
}

pub(super) use staged::is_readable;
