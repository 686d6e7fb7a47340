//! What a device allows.

/// The limits and optional features that kernels are chosen within.
///
/// Open a device with lower ones to cap its memory, or to see how a weaker device would behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Workgroups in one dispatch. A larger launch is cut into several.
    pub workgroups: usize,
    /// Multiply-adds, roughly, in one submission. More work is cut into several, because drivers
    /// reset a device that spends a second or two on one.
    pub submission: u64,
    /// Invocations in one workgroup.
    pub invocations: usize,
    /// Bytes of shared memory in one workgroup.
    pub shared_memory: usize,
    /// Bytes in one tensor.
    pub allocation: u64,
    /// Bytes in all tensors together.
    pub memory: u64,
    /// Pipelines that may be built. With none, the device is like one whose driver fails to build any.
    pub pipelines: usize,
    /// Whether shaders can compute in `f64`.
    pub f64: bool,
    /// Whether `KHR_cooperative_matrix` multiplies `f16` with `f32` sums.
    pub matrix_cores: bool,
    /// Whether the matrix cores multiply `bf16` as it is. Otherwise it is first scaled to `f16`.
    pub bf16_cores: bool,
    /// Whether one instruction multiplies four pairs of `i8`.
    pub dot_products: bool,
    /// Whether the invocations of a full subgroup can exchange values.
    pub shuffles: bool,
    /// Whether the host can map the device's memory, so that transfers need no staging.
    pub unified_memory: bool,
    /// Whether the host's cache covers some of the memory that it can map.
    pub cached_memory: bool,
}

impl Limits {
    /// The least that Vulkan lets a device offer. It sets no bound on the memory or the work.
    pub const MINIMUM: Self = Self {
        workgroups: 65_535,
        submission: u64::MAX,
        invocations: 128,
        shared_memory: 16 << 10,
        allocation: 1 << 30,
        memory: u64::MAX,
        pipelines: usize::MAX,
        f64: false,
        matrix_cores: false,
        bf16_cores: false,
        dot_products: false,
        shuffles: false,
        unified_memory: false,
        cached_memory: false,
    };

    /// The lower of each limit. Kernels rely on the minimum sizes of a workgroup, so those hold.
    pub(super) fn lowered_to(self, other: Self) -> Self {
        let least = Self::MINIMUM;
        Self {
            workgroups: self.workgroups.min(other.workgroups.max(1)),
            submission: self.submission.min(other.submission),
            invocations: self
                .invocations
                .min(other.invocations.max(least.invocations)),
            shared_memory: self
                .shared_memory
                .min(other.shared_memory.max(least.shared_memory)),
            allocation: self.allocation.min(other.allocation),
            memory: self.memory.min(other.memory),
            pipelines: self.pipelines.min(other.pipelines),
            f64: self.f64 && other.f64,
            matrix_cores: self.matrix_cores && other.matrix_cores,
            bf16_cores: self.bf16_cores && other.bf16_cores,
            dot_products: self.dot_products && other.dot_products,
            shuffles: self.shuffles && other.shuffles,
            unified_memory: self.unified_memory && other.unified_memory,
            cached_memory: self.cached_memory && other.cached_memory,
        }
    }
}
