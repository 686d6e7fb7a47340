//! Products with a sparse result. Their kernels take operands that are already of the sums' type.

use tilewise_core::{Epilogue, Scalar};

use super::planned::Planned;
use super::{CpuBackend, Kernels, Pair, Registrar, Result, copies};
use crate::dispatch::ops::{self, ProductShape, same_type};
use crate::dispatch::{Array, Call, Choice, DispatchError, Operand, Subject};
use crate::{KernelDispatcher, SparseTensor, SpgemmPlan};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    for (operator, keep_plan) in [(ops::SPGEMM, false), (ops::SPGEMM_PLAN, true)] {
        add.both(operator, move |cpu, call, (a, b, kernel)| {
            widened(cpu, [a, b], |kernels, pair| {
                (kernels.spgemm)(cpu, call, pair, kernel, keep_plan)
            })
        })?;
    }
    add.both(ops::SPGEMM_INTO, |cpu, call, (c, a, b)| {
        widened(cpu, [a, b], |kernels, pair| {
            (kernels.spgemm_into)(cpu, call, c, pair)
        })
    })?;
    add.both(ops::SDDMM, |cpu, call, (mask, a, b)| {
        widened(cpu, [a, b], |kernels, pair| {
            (kernels.sddmm)(cpu, call, (kernels.cast_sparse)(mask)?, pair)
        })
    })
}

/// Checks two factors, and hands them to `work` in the type of their sums.
fn widened<R>(
    cpu: &CpuBackend,
    [a, b]: Pair<'_>,
    work: impl FnOnce(&Kernels, Pair<'_>) -> Result<R>,
) -> Result<R> {
    ProductShape::of(a.shape(), b.shape())?;
    same_type(a, b)?;
    let kernels = cpu.kernels(a.dtype().accumulator())?;
    if kernels.dtype == a.dtype() {
        return work(kernels, [a, b]);
    }
    let widen = |x: &dyn Operand| {
        if x.is_sparse() {
            return (kernels.cast_sparse)(x);
        }
        let mut copy = (kernels.zeros)(cpu, x.shape())?;
        (kernels.copy)(&mut copy, x).map(|()| copy)
    };
    work(kernels, [&widen(a)?, &widen(b)?])
}

pub(super) fn spgemm<T: Scalar>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    [a, b]: Pair<'_>,
    kernel: Option<&str>,
    keep_plan: bool,
) -> Result<Array> {
    let (a, b) = (a.sparse::<T>()?, b.sparse::<T>()?);
    let plan = KernelDispatcher::plan_spgemm(&a, &b, cpu.sparse_options(kernel))?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    if !keep_plan {
        return Ok(Array::new(plan.into_product(cpu.executor())?));
    }
    let mut plan = plan.into_owned()?;
    let c = Array::new(plan.run(cpu.executor())?.to_csr()?);
    Ok(Array::new(Planned::new(c, plan)))
}

pub(super) fn spgemm_into<T: Scalar>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    c: &mut dyn Operand,
    [a, b]: Pair<'_>,
) -> Result<()> {
    let Some(planned) = c.downcast_mut::<Planned<SpgemmPlan<'static, T>>>() else {
        return copies::copy::<T>(c, &spgemm::<T>(cpu, call, [a, b], None, false)?);
    };
    let (c, plan) = planned.parts();
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    plan.update(&a.sparse::<T>()?, &b.sparse::<T>()?)?;
    let product = plan.run(cpu.executor())?;
    super::dense::update(c.stored_mut::<T>()?, |values| {
        values.copy_from_slice(product.values());
        Ok(())
    })
}

pub(super) fn sddmm<T: Scalar>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    mask: Array,
    [a, b]: Pair<'_>,
) -> Result<Array> {
    let (a, b) = (
        a.dense::<T>()?.into_matrix()?,
        b.dense::<T>()?.into_matrix()?,
    );
    if mask.shape() != [a.rows(), b.columns()] {
        let expected = format_args!("a mask of shape {}×{}", a.rows(), b.columns());
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{mask:?}"),
        ));
    }
    let mut c = mask.into_csr::<T>()?;
    let mut sums = tilewise_core::zeroed_vec(c.values().len())?;
    let mut plan = KernelDispatcher::plan_sddmm(&c, a.columns(), cpu.sparse_options(None))?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    plan.run(&mut sums, a, b, &Epilogue::new(), cpu.executor())?;
    drop(plan);
    tilewise_stage::vector::mul(c.values_mut(), &sums, cpu.executor())?;
    Ok(Array::new(c))
}
