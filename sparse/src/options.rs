//! What a caller can say about a product, and the checks that follow from it.

use tilewise_core::simd::Isa;
use tilewise_core::{Executor, Serial};

use crate::selection::{KernelSet, Selected};
use crate::{Result, SparseError};

/// How a [`KernelDispatcher`](crate::KernelDispatcher) plans.
#[derive(Clone, Copy, Debug)]
pub struct SparseOptions<'a> {
    kernel: Option<&'a str>,
    pub(crate) expected_runs: u64,
    pub(crate) memory_limit: u64,
    pub(crate) isa: Isa,
    pub(crate) executor: &'a dyn Executor,
}

impl Default for SparseOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> SparseOptions<'a> {
    /// An automatic choice, for a plan that will run many times on this CPU's best instructions.
    pub fn new() -> Self {
        Self {
            kernel: None,
            expected_runs: u64::MAX,
            memory_limit: u64::MAX,
            isa: Isa::detect(),
            executor: &Serial,
        }
    }

    /// Forces a kernel. [`KernelDispatcher`](crate::KernelDispatcher)'s constants list the names.
    #[must_use]
    pub fn with_kernel(self, name: &'a str) -> Self {
        Self {
            kernel: Some(name),
            ..self
        }
    }

    /// Says how often the plan will run. A matrix is converted to a faster layout only if that many
    /// runs repay the conversion.
    #[must_use]
    pub fn with_expected_runs(self, expected_runs: u64) -> Self {
        Self {
            expected_runs,
            ..self
        }
    }

    /// Bounds each array that the product allocates: the entries and the offsets of a sparse result
    /// or of a converted operand, a padded layout, accumulators and packed copies. An automatic
    /// choice keeps within it where a kernel can. Anything else is refused before it is allocated.
    #[must_use]
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: bytes,
            ..self
        }
    }

    /// Forces an instruction set.
    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// Lends threads to the planning itself. They change nothing about the plan.
    #[must_use]
    pub fn with_executor(self, executor: &'a dyn Executor) -> Self {
        Self { executor, ..self }
    }

    /// The kernel that is forced, or else the one that `automatic` gives.
    pub(crate) fn select<K: KernelSet>(
        &self,
        automatic: impl FnOnce() -> Selected<K>,
    ) -> Result<Selected<K>> {
        Ok(self.forced()?.unwrap_or_else(automatic))
    }

    /// The kernel that is forced, if there is one.
    pub(crate) fn forced<K: KernelSet>(&self) -> Result<Option<Selected<K>>> {
        self.kernel.map(K::named).transpose()
    }

    /// Whether no kernel is forced.
    pub(crate) fn is_automatic(&self) -> bool {
        self.kernel.is_none()
    }

    /// How many values of `value_bytes` each fit the memory limit.
    pub(crate) fn room(&self, value_bytes: usize) -> u64 {
        self.memory_limit / value_bytes as u64
    }

    /// Refuses a kernel's working storage of `count` values if it is over the limit, or out of all
    /// proportion to operands that have `size` entries and rows.
    pub(crate) fn check_storage(
        &self,
        kernel: &'static str,
        (count, value_bytes): (u64, usize),
        size: u64,
    ) -> Result<()> {
        const ALWAYS_ALLOWED: u64 = 1 << 24;
        const MAX_BLOW_UP: u64 = 32;

        if count > size.saturating_mul(MAX_BLOW_UP).max(ALWAYS_ALLOWED) {
            let bytes = count.saturating_mul(value_bytes as u64);
            return Err(SparseError::UnfitKernel { kernel, bytes });
        }
        crate::memory::check_bytes(count, value_bytes, self.memory_limit)
    }
}

/// The number of positions in a matrix.
pub(crate) fn area((rows, cols): (usize, usize)) -> u64 {
    (rows as u64).saturating_mul(cols as u64)
}
