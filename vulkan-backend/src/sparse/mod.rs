//! Sparse matrices on a device, and their products.
//!
//! No kernel waits for another workgroup or adds floats atomically, so every result has the same
//! bits on every run.

mod combine;
mod entries;
mod lines;
mod matrix;
mod pattern;
mod planning;
mod profile;
mod scan;
mod sddmm;
pub(crate) mod semiring;
mod spgemm;
mod spmm;
mod transpose;
mod triangular;

pub(crate) use combine::Combination;
pub(crate) use lines::Lines;
pub use matrix::DeviceCsr;
pub(crate) use matrix::{OwnedCsr, RawCsr};
pub(crate) use pattern::Pattern;
pub use planning::{DevicePlanner, DeviceSparseOptions};
pub use sddmm::DeviceSddmmPlan;
pub use spgemm::DeviceSpgemmPlan;
pub use spmm::DeviceSpmmPlan;
pub(crate) use spmm::{RUNS_TO_REPAY, RawSpmmPlan};
pub(crate) use triangular::TriangularPlan;

use crate::{Device, DeviceClass, Error, Result};

/// Invocations in a workgroup, unless a kernel has a reason for another number.
const INVOCATIONS: usize = 128;

/// A word that stands for no row, slot or column.
const NONE: u32 = u32::MAX;

/// About how many invocations a device holds at once.
fn resident_invocations(device: &Device) -> usize {
    2048 * device.info().compute_units()
}

/// The most invocations in a workgroup, as a power of two.
fn largest_workgroup(device: &Device) -> usize {
    1 << device.limits().invocations.min(1024).ilog2()
}

/// The lanes of a team that shares a row of about this many entries. Each takes four or so.
fn team_size(entries: usize) -> usize {
    (entries / 4).next_power_of_two().min(32)
}

/// Refuses a row that would take one invocation's loops so many `turns` that lavapipe might end them
/// early, as it silently does after 65,535.
fn check_turns(device: &Device, turns: usize) -> Result<()> {
    const LIMIT: u64 = 50_000;
    match turns as u64 {
        value if value > LIMIT && device.info().class() == DeviceClass::Software => {
            let what = "work of the longest row, in turns of a software driver's loops,";
            Err(Error::TooLarge {
                what,
                value,
                limit: LIMIT,
            })
        }
        _ => Ok(()),
    }
}
