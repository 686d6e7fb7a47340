//! Sparse matrices on a device, and their products.
//!
//! No kernel waits for another workgroup or adds floats atomically, so every result has the same
//! bits on every run.

mod entries;
mod matrix;
mod pattern;
mod planning;
mod sddmm;
mod spgemm;
mod spmm;

pub use matrix::DeviceCsr;
pub use planning::{DevicePlanner, DeviceSparseOptions};
pub use sddmm::DeviceSddmmPlan;
pub use spgemm::DeviceSpgemmPlan;
pub use spmm::DeviceSpmmPlan;

/// Invocations in a workgroup, unless a kernel has a reason for another number.
const INVOCATIONS: usize = 128;

/// A word that stands for no row, slot or column.
const NONE: u32 = u32::MAX;
