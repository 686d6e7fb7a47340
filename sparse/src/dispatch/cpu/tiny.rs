//! Products so brief that describing and dispatching them would take longer than multiplying.

use tilewise_core::{Element, Epilogue, Layout, with_dtype};
use tilewise_stage::{GemmOptions, gemm};

use super::CpuBackend;
use super::product::factor;
use crate::dispatch::{Algorithm, DispatchKey, HostView, HostViewMut, MatmulOptions, Operand};
use crate::exact::cannot_overflow;

/// The most multiply-adds in such a product.
const MOST_WORK: usize = 32 * 32 * 32;

impl CpuBackend {
    /// Does what the CPU's `matmul_into` would, if these are tiny matrices and the epilogue is linear.
    /// Otherwise, and if anything is wrong with them, it returns `false` and has written nothing.
    #[doc(hidden)]
    #[inline]
    pub fn multiply_if_tiny(
        c: &mut dyn Operand,
        a: &dyn Operand,
        b: &dyn Operand,
        options: &MatmulOptions<'_>,
    ) -> bool {
        let is_plain = options.epilogue.is_linear()
            && options.is_ordinary()
            && options.output.is_none()
            && matches!(options.algorithm, Algorithm::Automatic)
            && c.keys() | a.keys() | b.keys() == DispatchKey::CPU.into();
        is_plain
            && match (&mut c.host_mut(), &a.host(), &b.host()) {
                (Some(c), Some(left), Some(right)) if is_tiny(c, [left, right]) => {
                    with_dtype!(a.dtype(), T => multiply::<T>(c, [left, right], options)).is_some()
                }
                _ => false,
            }
    }
}

#[inline(always)]
fn is_tiny(c: &HostViewMut<'_>, [a, b]: [&HostView<'_>; 2]) -> bool {
    let (left, right) = (a.layout().map(Layout::sizes), b.layout().map(Layout::sizes));
    let (&[_, _], Some(&[m, k]), Some(&[_, n])) = (c.layout().sizes(), left, right) else {
        return false;
    };
    (1..=MOST_WORK).contains(&m.saturating_mul(n).saturating_mul(k))
        && !(a.is_conjugated || b.is_conjugated)
}

#[inline(never)]
fn multiply<T: Element>(
    c: &mut HostViewMut<'_>,
    [a, b]: [&HostView<'_>; 2],
    options: &MatmulOptions<'_>,
) -> Option<()> {
    let (a, b) = (a.matrix::<T>(true)?, b.matrix::<T>(false)?);
    let (alpha, beta) = (options.epilogue.alpha(), options.epilogue.beta());
    let epilogue = &Epilogue::linear(factor(alpha).ok()?, factor(beta).ok()?);
    if !cannot_overflow::<T, T::Acc>(a.columns(), epilogue) {
        return None;
    }
    gemm(
        c.matrix::<T::Acc>(true)?,
        a,
        b,
        epilogue,
        GemmOptions::new(),
    )
    .ok()
}
