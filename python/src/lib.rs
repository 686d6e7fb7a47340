//! The native module under the Python package, which is a thin layer over [`tilewise::Context`].
//!
//! The Python side chooses types, allocates dense results and builds SciPy's objects. This side
//! borrows the operands' memory, checks it, and computes with the GIL released.

mod arrays;
mod context;
mod error;
mod operand;
mod plan;
mod process;
mod resident;
mod triangular;
mod weights;

use pyo3::prelude::*;

#[pymodule]
mod _tilewise {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{context::Context, plan::Plan, resident::Resident, triangular::TriangularPlan};

    #[pymodule_export]
    use crate::weights::{per_channel, quantized, read_gguf};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The device, name, kind and bytes of memory of the CPU and of each GPU.
    #[pyfunction]
    fn devices(py: Python<'_>) -> Vec<(String, String, String, u64)> {
        let describe = |it: tilewise::DeviceInfo| {
            (
                it.device.to_string(),
                it.name,
                it.kind.to_string(),
                it.memory,
            )
        };
        py.detach(|| tilewise::devices().into_iter().map(describe).collect())
    }
}
