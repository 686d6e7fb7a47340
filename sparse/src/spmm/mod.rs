//! Sparse times dense. A kernel only sums tiles; `call` cuts the work and applies the epilogue.

mod call;
#[cfg(feature = "alloc")]
mod plan;
mod rows;
#[cfg(feature = "alloc")]
mod scatter;
#[cfg(feature = "alloc")]
mod stored;
mod tile;
#[cfg(feature = "alloc")]
mod windows;

#[cfg(feature = "alloc")]
pub(crate) use plan::SpmmKernel;
#[cfg(feature = "alloc")]
pub use plan::SpmmPlan;
use tilewise_core::simd::{IS_MICROCONTROLLER, Isa};
use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut};

use self::call::SpmmCall;
#[cfg(feature = "alloc")]
use crate::selection::Selected;
use crate::{Result, SparseIndex, SparseTensor, SparseView, microcontroller};

/// `C = alpha · a · B + beta · C`, or whatever else the epilogue says, for dense matrices of any strides.
///
/// With a heap, CSR gets the kernel that a plan for one run would choose. It allocates only if that
/// kernel is `panels` or `dense`, or if the rows of B are not contiguous. The other formats are read
/// as they are stored, except in the few cases that the guide to sparse matrices lists. Without a
/// heap, only a CSR matrix times a B with contiguous rows is fast; every other case takes a slow path.
///
/// ```
/// use tilewise_core::{Epilogue, MatrixView, MatrixViewMut, Serial};
/// use tilewise_sparse::{CsrView, spmm};
///
/// let a: CsrView<f32> = CsrView::from_slices((2, 2), &[0, 1, 2], &[1, 0], &[2.0, 3.0])?;
/// let b = MatrixView::row_major(&[1.0, 2.0, 10.0, 20.0], 2, 2)?;
/// let mut c = [0.0f32; 4];
/// spmm(MatrixViewMut::row_major(&mut c, 2, 2)?, &a, b, &Epilogue::new(), &Serial)?;
/// assert_eq!(c, [20.0, 40.0, 3.0, 6.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If the shapes do not fit, the epilogue does not suit C, or memory runs out.
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn spmm<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    a: &(impl SparseTensor<T, I> + ?Sized),
    b: MatrixView<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    #[cfg(feature = "alloc")]
    return spmm_within(c, a, b, epilogue, executor, u64::MAX).map(drop);
    #[cfg(not(feature = "alloc"))]
    {
        let (a, mut c) = (a.as_sparse(), c);
        if const { IS_MICROCONTROLLER }
            && let Some(outcome) =
                microcontroller::multiply::<_, _, _, false>(c.view_mut(), &a, b, epilogue, executor)
        {
            return outcome;
        }
        let mut call = SpmmCall::new(
            &mut c,
            a.shape(),
            b.size(),
            epilogue,
            Isa::detect(),
            executor,
        )?;
        match a {
            SparseView::Csr(csr) if b.has_contiguous_rows() => call.by_rows(csr, None, b, 0),
            _ => call.by_entries(a, b, 0),
        }
        Ok(())
    }
}

/// [`spmm`], which allocates no array of more than `memory_limit` bytes and says which kernel ran.
///
/// # Errors
/// As for [`spmm`], and if the limit is too low.
#[cfg(feature = "alloc")]
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn spmm_within<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    mut c: MatrixViewMut<'_, O>,
    a: &(impl SparseTensor<T, I> + ?Sized),
    b: MatrixView<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
    memory_limit: u64,
) -> Result<Selected> {
    let a = a.as_sparse();
    if const { IS_MICROCONTROLLER }
        && let Some(outcome) =
            microcontroller::multiply::<_, _, _, false>(c.view_mut(), &a, b, epilogue, executor)
    {
        return outcome.map(|()| microcontroller::selected("SpMM"));
    }
    SpmmCall::new(
        &mut c,
        a.shape(),
        b.size(),
        epilogue,
        Isa::detect(),
        executor,
    )?
    .run_stored(a, b, memory_limit)
}

/// `C = alpha · A · b + beta · C` for a dense `A` and a sparse `b`.
///
/// It is [`spmm`] of the transposes, so for many rows of `A` it is fastest with a CSC `b`. To plan
/// it, plan `bᵀ` and run that on the transposed views.
///
/// # Errors
/// As for [`spmm`].
#[cfg(feature = "alloc")]
pub fn dense_times_sparse<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    a: MatrixView<'_, T>,
    b: &(impl SparseTensor<T, I> + ?Sized),
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    dense_times_sparse_within(c, a, b, epilogue, executor, u64::MAX).map(drop)
}

/// [`dense_times_sparse`], which allocates no array of more than `memory_limit` bytes and says
/// which kernel ran.
///
/// # Errors
/// As for [`spmm_within`].
#[cfg(feature = "alloc")]
pub fn dense_times_sparse_within<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    a: MatrixView<'_, T>,
    b: &(impl SparseTensor<T, I> + ?Sized),
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
    memory_limit: u64,
) -> Result<Selected> {
    let b: SparseView<'_, T, I> = b.as_sparse();
    let (rows, cols) = b.shape();
    call::check(c.size(), a.size().into(), [rows, cols], epilogue)?;
    let (mut c, a, epilogue) = (c.transposed(), a.transposed(), epilogue.transposed());
    SpmmCall::new(
        &mut c,
        (cols, rows),
        a.size(),
        &epilogue,
        Isa::detect(),
        executor,
    )?
    .run_transposed(b, a, memory_limit)
}
