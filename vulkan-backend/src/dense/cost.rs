//! Rough times, in microseconds, by which the planner compares kernels.
//!
//! The rates are those of one multiprocessor of an H100. On other devices all the rates differ by
//! roughly the same factor, and only their ratios matter.

use tilewise_core::{DType, Mnk};

use super::GemmOptions;
use super::problem::Problem;
use crate::DeviceInfo;
use crate::chain::longest_chain;

/// One more launch, with its barrier.
pub(super) const LAUNCH: f64 = 3.0;
/// Multiply-adds in a microsecond, in plain `f32` and on matrix cores.
pub(super) const PLAIN_RATE: f64 = 225e3;
pub(super) const MATRIX_RATE: f64 = 2.27e6;
const BYTE_RATE: f64 = 20e3;
/// The bytes that the second-level cache holds.
const CACHE: f64 = 40e6;
/// Waiting for a stage to come from memory. Bytes are multiplied so fast that this can be their limit.
const STAGE_LATENCY: f64 = 0.5;

/// The most stages in a slice. A submission cannot be cut within a workgroup, and lavapipe ends
/// loops after 65,535 iterations.
pub(super) const MOST_STAGES: usize = 4096;
/// If k is sliced only because it is long, and not to fill the device, the slices run in rounds.
/// Each round has at most this many partial sums.
const MOST_FORCED_SUMS: usize = 1 << 24;
/// This many slices fill any device, and `finish.comp` adds them up in a few iterations.
const MOST_SLICES_AT_ONCE: usize = 2048;

/// The time to move `bytes` through the device's memory.
pub(super) fn traffic(device: &DeviceInfo, bytes: f64) -> f64 {
    bytes / (BYTE_RATE * device.compute_units() as f64)
}

/// One way to slice k, and how long the product then takes.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) slice_depth: usize,
    /// The slices in one round, which have partial sums of their own.
    pub(super) slices_at_once: usize,
    pub(super) time: f64,
}

impl Estimate {
    /// The same, after other work that takes this `time`.
    pub(super) fn after(self, time: f64) -> Self {
        Self {
            time: self.time + time,
            ..self
        }
    }
}

/// How fast the workgroups of one tiling are.
pub(super) struct Workgroup {
    pub(super) block: Mnk,
    /// Multiply-adds in a microsecond, on a full compute unit.
    pub(super) rate: f64,
    /// The workgroups that a unit needs to reach that rate.
    pub(super) to_fill_unit: f64,
    /// Starting and writing out take as long as this many steps of k.
    pub(super) overhead_depth: usize,
    /// The steps of k for each rounding of a running sum.
    pub(super) depth_per_rounding: usize,
}

impl Workgroup {
    /// The slices that k needs, so that none takes too long or loses too much to rounding.
    fn fewest_slices(&self, problem: &Problem) -> usize {
        let k = problem.size.k;
        let accurate_depth = match problem.c.dtype {
            DType::F64 | DType::I32 | DType::I8 => usize::MAX,
            DType::F32 => longest_chain(k) * self.depth_per_rounding,
            // Rounding the result to 16 bits loses more than this chain does.
            _ => 4 * longest_chain(k) * self.depth_per_rounding,
        };
        let stages = (accurate_depth / self.block.k).clamp(1, MOST_STAGES);
        k.div_ceil(stages * self.block.k).max(1)
    }

    /// The depth of each slice, if k is cut into at most `slices`, or into more if it needs them.
    fn slice_depth(&self, problem: &Problem, slices: usize) -> usize {
        (problem.size.k.max(1))
            .div_ceil(slices.max(self.fewest_slices(problem)))
            .next_multiple_of(self.block.k)
    }

    /// How many of the `slices` run in one round. If they were made to fill the device, all of them
    /// do, up to `MOST_SLICES_AT_ONCE`.
    fn slices_at_once(&self, problem: &Problem, slices: usize) -> usize {
        let Mnk { m, n, .. } = problem.size;
        let room = if slices > self.fewest_slices(problem) {
            slices
        } else {
            MOST_FORCED_SUMS / (problem.batch * m * n.next_multiple_of(4)).max(1)
        };
        slices.min(room.clamp(1, MOST_SLICES_AT_ONCE))
    }

    pub(super) fn time(&self, device: &DeviceInfo, problem: &Problem, slices: usize) -> f64 {
        let (Mnk { m, n, k }, block) = (problem.size, self.block);
        let depth = self.slice_depth(problem, slices);
        let slices = k.div_ceil(depth).max(1);
        let (at_once, slices) = (self.slices_at_once(problem, slices) as f64, slices as f64);
        let groups = problem.batch as f64
            * m.div_ceil(block.m) as f64
            * n.div_ceil(block.n) as f64
            * at_once;
        let on_unit = (groups / device.compute_units() as f64).ceil();
        // A unit with too few workgroups cannot hide their memory latency.
        let turns = on_unit.max((on_unit * self.to_fill_unit).sqrt()) * (slices / at_once);
        let product =
            turns * (block.m * block.n) as f64 * (depth + self.overhead_depth) as f64 / self.rate;
        let product = match problem.dtype() {
            DType::I8 => product.max(STAGE_LATENCY * (depth / block.k) as f64),
            _ => product,
        };
        if slices == 1.0 {
            return product;
        }
        let sums = problem.batch as f64 * m as f64 * n as f64 * slices;
        // The sums are written and read again, but a few of them hardly leave the cache.
        let bytes = sums * problem.real().size() as f64;
        product + LAUNCH + traffic(device, bytes * if bytes > CACHE { 2.0 } else { 0.5 })
    }

    /// For the slices that `options` force, or else for those worth trying: one, and as many as just
    /// fill the device.
    pub(super) fn estimates(
        &self,
        device: &DeviceInfo,
        problem: &Problem,
        options: GemmOptions,
    ) -> Vec<Estimate> {
        let (blocks, k) = (problem.blocks(self.block), problem.size.k);
        let estimate = |on_unit: usize| {
            let to_fill = (on_unit * device.compute_units() / blocks.max(1))
                .min(k / 64)
                .max(1);
            let slice_depth = self.slice_depth(problem, options.slices.unwrap_or(to_fill));
            let slices = k.div_ceil(slice_depth).max(1);
            Estimate {
                slice_depth,
                slices_at_once: self.slices_at_once(problem, slices),
                time: self.time(device, problem, slices),
            }
        };
        [0, 1, 2, 3, 4, 6, 8].map(estimate).into()
    }
}
