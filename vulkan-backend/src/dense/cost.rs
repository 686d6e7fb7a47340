//! Rough times, in microseconds, by which the planner compares kernels.
//!
//! The rates are those of one multiprocessor of an H100. Other devices differ in all of them alike,
//! more or less, and only the ratios matter.

use tilewise_core::Mnk;

use super::problem::Problem;
use crate::DeviceInfo;

/// One more launch, with its barrier.
pub(super) const LAUNCH: f64 = 3.0;
/// Multiply-adds in a microsecond, in plain `f32` and on matrix cores.
pub(super) const PLAIN_RATE: f64 = 225e3;
pub(super) const MATRIX_RATE: f64 = 2.27e6;
const BYTE_RATE: f64 = 20e3;

/// A submission cannot be cut within a workgroup, and lavapipe ends loops after 65,535 turns. So a
/// slice has at most this many stages, as long as the partial sums are not more than the second.
const MOST_STAGES: usize = 4096;
const MOST_FORCED_SUMS: usize = 1 << 24;

/// The time to move `bytes` through the device's memory.
pub(super) fn traffic(device: &DeviceInfo, bytes: f64) -> f64 {
    bytes / (BYTE_RATE * device.compute_units() as f64)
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
}

impl Workgroup {
    /// The depth of each slice, if k is cut into at most `slices`, or into more where one would be
    /// too long and their sums have room.
    pub(super) fn slice_depth(&self, problem: &Problem, slices: usize) -> usize {
        let Mnk { m, n, k } = problem.size;
        let room = MOST_FORCED_SUMS / (problem.batch * m * n.next_multiple_of(4)).max(1);
        let fewest = k.div_ceil(MOST_STAGES * self.block.k).min(room).max(1);
        k.max(1)
            .div_ceil(slices.max(fewest))
            .next_multiple_of(self.block.k)
    }

    pub(super) fn time(&self, device: &DeviceInfo, problem: &Problem, slices: usize) -> f64 {
        let (Mnk { m, n, k }, block) = (problem.size, self.block);
        let depth = self.slice_depth(problem, slices);
        let slices = k.div_ceil(depth).max(1) as f64;
        let groups =
            problem.batch as f64 * m.div_ceil(block.m) as f64 * n.div_ceil(block.n) as f64 * slices;
        let on_unit = (groups / device.compute_units() as f64).ceil();
        // A unit with too few workgroups cannot hide their waits.
        let turns = on_unit.max((on_unit * self.to_fill_unit).sqrt());
        let product =
            turns * (block.m * block.n) as f64 * (depth + self.overhead_depth) as f64 / self.rate;
        if slices == 1.0 {
            return product;
        }
        let sums = problem.batch as f64 * m as f64 * n as f64 * slices;
        // The sums are written and read again, but hardly leave the cache.
        product + LAUNCH + traffic(device, 0.5 * sums * problem.real().size() as f64)
    }

    /// The numbers of slices that are worth trying: one, and those that just fill the device.
    pub(super) fn slice_counts(
        &self,
        device: &DeviceInfo,
        problem: &Problem,
    ) -> impl Iterator<Item = usize> + use<> {
        let Mnk { m, n, k } = problem.size;
        let blocks =
            (m.div_ceil(self.block.m) * n.div_ceil(self.block.n)).saturating_mul(problem.batch);
        let units = device.compute_units();
        let counts = [0, 1, 2, 3, 4, 6, 8]
            .map(|on_unit| (on_unit * units / blocks.max(1)).min(k / 64).max(1));
        counts.into_iter()
    }
}
