//! The dense product's entry points, and the choices behind them.

mod batched;
mod blocks;
mod driver;
mod extension;
mod method;
mod mixed;
mod operand;
mod options;
#[cfg(feature = "alloc")]
mod packed;
#[cfg(feature = "alloc")]
mod plan;
#[cfg(feature = "alloc")]
mod planner;
mod problem;
mod schedule;
#[cfg(feature = "alloc")]
mod scratch;
mod split;

pub use batched::{BatchOperand, batched_gemm, product_shape};
pub use blocks::workspace_bytes;
pub use method::Method;
#[cfg(feature = "alloc")]
pub use mixed::PackedQuantized;
pub use mixed::{Activations, MixedOperand, MixedRun, mixed_gemm, mixed_workspace_bytes};
pub use operand::Operand;
pub use options::{GemmOptions, PlanOptions};
#[cfg(feature = "alloc")]
pub use packed::Packed;
#[cfg(feature = "alloc")]
pub use plan::GemmPlan;
pub(crate) use schedule::{Route, Schedule};
pub(crate) use split::Split;
use tilewise_core::simd::{IS_MICROCONTROLLER, Isa};
use tilewise_core::{Element, Epilogue, MatrixViewMut, Mnk};

use self::driver::run_once;
use self::problem::is_small;
use self::split::is_brief;
use crate::LoadStageFamily;
use crate::error::Result;
use crate::family::Family;
use crate::kernel::{Ahead, Kernels, Output};
use crate::level::batch::Batch;
use crate::level::{Product, direct, is_summed};
use crate::microcontroller::{self, Factor};

/// `C = epilogue(A·B)`, for matrices of any strides.
///
/// Sums are of type `T::Acc`: `f32` for `f16` and `bf16`, and `i32`, which wraps, for `i8`. The
/// output may be of any type that sums the same way. If the epilogue's `beta` is zero, C's old
/// values are not read.
///
/// # Errors
///
/// If the sizes do not agree, the workspace is too small, or an option does not suit the
/// operands. C is then untouched.
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn gemm<'a, T: Element, O: Element<Acc = T::Acc>, F: LoadStageFamily>(
    mut c: MatrixViewMut<'_, O>,
    a: impl Into<Operand<'a, T>>,
    b: impl Into<Operand<'a, T>>,
    epilogue: &Epilogue<'_, T::Acc>,
    options: GemmOptions<'_, F>,
) -> Result<()> {
    let sides @ [a, b] = operand::sides(c.size(), [a.into(), b.into()], epilogue)?;
    if const { IS_MICROCONTROLLER }
        && options.setting.plan.is_none()
        && let (Some(a), Some(b)) = (Factor::of(&a), Factor::of(&b))
    {
        microcontroller::gemm(c, [a, b], epilogue, options.setting.executor);
        return Ok(());
    }
    // A schedule would choose the direct method here, so go straight to it and save the time of
    // scheduling.
    if const { is_summed::<T>() && is_summed::<O>() }
        && options.setting.plan.is_none()
        && let size = Mnk::new(c.rows(), c.columns(), a.depth())
        && is_small(size)
        && (is_brief::<T>(size) || options.setting.executor.threads() == 1)
        && let (Ok(c), Some(a), Some(b)) = (c.view_mut().downcast(), a.ready(), b.ready())
        && b.has_contiguous_rows()
        && c.has_contiguous_rows()
    {
        let kernels = Kernels::<T>::on(Isa::detect());
        direct(kernels, c, [a, b], epilogue, [0, 0], Ahead::NOTHING);
        return Ok(());
    }
    let batch = Batch::single(Product::new(Output::new(c), sides));
    run_once(batch, epilogue, &Family::of::<F>(), options.setting)
}
