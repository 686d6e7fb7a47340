//! What a caller may decide about a product.

use core::fmt;
use core::marker::PhantomData;

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{Executor, Serial, Tiling};

use super::driver::Setting;
use crate::{CacheSizes, LoadStageFamily, Method, StridedStageFamily};

/// Choices that a product otherwise makes for itself, from its size, its layouts and the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct PlanOptions {
    pub(super) isa: Option<Isa>,
    pub(super) extension: Option<Extension>,
    pub(super) caches: Option<CacheSizes>,
    pub(super) method: Option<Method>,
    pub(super) tiling: Option<Tiling>,
    pub(super) threads: Option<usize>,
}

impl PlanOptions {
    /// Leaves every choice to the product.
    pub const fn new() -> Self {
        Self {
            isa: None,
            extension: None,
            caches: None,
            method: None,
            tiling: None,
            threads: None,
        }
    }

    /// Runs on this instruction set, not on the CPU's widest.
    pub const fn with_isa(self, isa: Isa) -> Self {
        Self {
            isa: Some(isa),
            ..self
        }
    }

    /// Multiplies `i8` or `bf16` with this extension, which the instruction set must
    /// [have](Isa::extensions). [`Extension::None`] uses none.
    pub const fn with_extension(self, extension: Extension) -> Self {
        Self {
            extension: Some(extension),
            ..self
        }
    }

    /// Sizes the blocks for these caches, not for the detected ones.
    pub const fn with_caches(self, caches: CacheSizes) -> Self {
        Self {
            caches: Some(caches),
            ..self
        }
    }

    /// Uses this method, or fails if the operands do not allow it.
    pub const fn with_method(self, method: Method) -> Self {
        Self {
            method: Some(method),
            ..self
        }
    }

    /// Blocks the product by this tiling: a tile is a panel of A times a panel of B, and a stage
    /// is what is packed at a time. It must have no swizzle, and be one tile deep.
    ///
    /// The depth counts packed words. A word holds two `i8`, or with an extension four `i8` or two
    /// `bf16`, and one element otherwise.
    pub const fn with_tiling(self, tiling: Tiling) -> Self {
        Self {
            tiling: Some(tiling),
            ..self
        }
    }

    /// Uses at most this many of the executor's threads, and at least one.
    pub const fn with_threads(self, threads: usize) -> Self {
        Self {
            threads: Some(if threads == 0 { 1 } else { threads }),
            ..self
        }
    }
}

/// Where one product runs: its threads, its memory and its stage family.
#[must_use]
pub struct GemmOptions<'a, F = StridedStageFamily> {
    pub(super) setting: Setting<'a>,
    family: PhantomData<fn() -> F>,
}

impl GemmOptions<'_> {
    /// Runs on the calling thread, and takes what workspace it needs from the heap.
    #[inline]
    pub const fn new() -> Self {
        Self {
            setting: Setting {
                executor: &Serial,
                workspace: None,
                plan: None,
            },
            family: PhantomData,
        }
    }
}

impl Default for GemmOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, F> GemmOptions<'a, F> {
    /// Runs on this executor's threads. Their number does not change the result's bits.
    #[inline]
    pub const fn with_executor(mut self, executor: &'a dyn Executor) -> Self {
        self.setting.executor = executor;
        self
    }

    /// Works in this memory, and allocates nothing.
    ///
    /// [`workspace_bytes`](crate::workspace_bytes) is enough. More allows larger blocks and more
    /// threads, which are faster and give the same bits.
    #[inline]
    pub const fn with_workspace(mut self, workspace: &'a mut [u8]) -> Self {
        self.setting.workspace = Some(workspace);
        self
    }

    /// Follows these choices.
    #[inline]
    pub const fn with_plan_options(mut self, options: &'a PlanOptions) -> Self {
        self.setting.plan = Some(options);
        self
    }

    /// Packs into the stages of another family. Methods that pack nothing make no stages.
    #[inline]
    pub const fn with_family<G: LoadStageFamily>(self) -> GemmOptions<'a, G> {
        GemmOptions {
            setting: self.setting,
            family: PhantomData,
        }
    }
}

impl<F> fmt::Debug for GemmOptions<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GemmOptions")
            .field("executor", &self.setting.executor)
            .field(
                "workspace_bytes",
                &self.setting.workspace.as_deref().map(<[u8]>::len),
            )
            .field("plan", &self.setting.plan)
            .field("family", &core::any::type_name::<F>())
            .finish()
    }
}
