//! What the tuner needs to know of a GPU.

use std::time::Duration;

use tilewise_sparse::KernelDispatcher;
use tilewise_vulkan::{DevicePlanner, GemmSpace, SOURCE_HASH};

use super::Gpu;
use crate::tune::{Candidates, Failure, Problem, Target};

impl Gpu {
    /// What a tuned choice is valid for.
    pub(crate) fn target(&self) -> Target {
        let Ok((device, info)) = self.opened() else {
            return Target::cpu();
        };

        let source = format!("{} {SOURCE_HASH:016x}", env!("CARGO_PKG_VERSION"));
        Target {
            is_cpu: false,
            facts: [info.name.clone(), device.info().driver(), source],
        }
    }

    pub(crate) fn candidates(&self, problem: &Problem<'_>) -> Candidates {
        match (problem.kernel(), self.opened()) {
            ("dense", Ok((device, _))) => {
                let dense = GemmSpace::new(
                    device.info(),
                    problem.size,
                    problem.dtype,
                    problem.precision,
                );
                Candidates {
                    space: dense.space(),
                    axes: dense.axes(),
                    admits: Box::new(move |configuration| dense.admits(configuration)),
                }
            }
            ("spgemm", _) => Candidates::named(KernelDispatcher::DEVICE_SPGEMM_KERNELS),
            _ => Candidates::named(KernelDispatcher::DEVICE_SPMM_KERNELS),
        }
    }

    /// The time that `runs` runs of what `queue` queues take, by the device's own clock.
    pub(crate) fn time(
        &self,
        runs: u32,
        queue: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<Duration, Failure> {
        Ok(self.opened()?.0.record(queue)?.time(runs)? * runs)
    }
}
