//! Products with a sparse result. Their kernels take operands that are already of the sums' type.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{DType, Element, Epilogue, Scalar, c64, with_dtype};

use super::{CpuBackend, Registrar, Result};
use crate::assemble::check_offsets;
use crate::dispatch::{
    Array, BackendKeys, Choice, DispatchError, MatmulOptions, Number, Operand, Prepared, Product,
    Scope, Subject, ops,
};
use crate::{KernelDispatcher, SparseTensor, SymbolicSpgemm};

#[expect(clippy::type_complexity, reason = "each is a plain function")]
pub(super) struct Table {
    spgemm: fn(&CpuBackend, &Scope<'_>, &Product<'_>) -> Result<Array>,
    prepare: fn(&Arc<CpuBackend>, &Product<'_>) -> Result<(Array, Box<dyn Prepared>)>,
    top_n: fn(&CpuBackend, &Product<'_>, usize) -> Result<Array>,
    sddmm: fn(&CpuBackend, &Scope<'_>, Array, &Product<'_>) -> Result<Array>,
}

impl Table {
    pub(super) fn of<T: Scalar>() -> Self {
        Self {
            spgemm: spgemm::<T>,
            prepare: SparsePlan::<T>::boxed,
            top_n: |cpu, product, n| {
                with_factors::<T, _>(cpu, product, |a, b| {
                    let best = crate::top_n(a, b, n, cpu.executor(), cpu.memory_limit)?;
                    Ok(Array::of_sparse(best))
                })
            },
            sddmm: sddmm::<T>,
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::SPGEMM, |cpu, call, product| {
        (cpu.table(product.dtype)?.sparse.spgemm)(cpu, call.scope(), &product)
    })?;
    add.both(ops::SPGEMM_PLAN, |cpu, call, product| {
        let (c, prepared) = (cpu.table(product.dtype)?.sparse.prepare)(cpu, &product)?;
        call.scope().report(|| prepared.choice());
        Ok((c, prepared))
    })?;
    add.both(ops::TOP_N, |cpu, _, (a, b, n)| {
        let product = Product::new(a, b, MatmulOptions::new())?;
        if let Some(dense) = [a, b].into_iter().find(|x| !x.is_sparse()) {
            let found = format_args!("{dense:?}");
            return Err(DispatchError::wrong_operand("two sparse factors", found));
        }
        let n = usize::try_from(n).map_err(|_| DispatchError::wrong_operand("a count", n))?;
        (cpu.table(product.dtype)?.sparse.top_n)(cpu, &product, n)
    })?;
    add.both(ops::SDDMM, |cpu, call, (mask, product)| {
        product.check_mask(mask)?;
        let mask = cpu.cast_sparse(mask, product.dtype.accumulator(), check_mask_values)?;
        (cpu.table(product.dtype)?.sparse.sddmm)(cpu, call.scope(), mask, &product)
    })
}

/// Refuses a mask that would lose a fraction or an imaginary part on its way to the type `sums`.
fn check_mask_values(values: &dyn Operand, sums: DType) -> Result<()> {
    let own = values.dtype();
    let drops_fraction = sums.is_integer() && !own.is_integer();
    if !(drops_fraction || own.is_complex() && !sums.is_complex()) {
        return Ok(());
    }
    let is_lost = |z: &c64| z.im != 0.0 || drops_fraction && libm::rint(z.re) != z.re;
    let lost = with_dtype!(own, U => {
        values.dense::<U>()?.as_slice().unwrap_or_default().iter().map(|value| value.to_c64()).find(is_lost)
    });
    lost.map_or(Ok(()), |value| {
        let expected = format_args!("a mask whose values {sums} holds");
        Err(DispatchError::wrong_operand(expected, Number::from(value)))
    })
}

/// Hands `work` the two sparse factors, in the type of their sums and known not to overflow it.
fn with_factors<T: Scalar, R>(
    cpu: &CpuBackend,
    product: &Product<'_>,
    work: impl FnOnce(&dyn SparseTensor<T>, &dyn SparseTensor<T>) -> Result<R>,
) -> Result<R> {
    let (a, b) = (cpu.widened(product.a)?, cpu.widened(product.b)?);
    let (a, b) = (a.sparse::<T>()?, b.sparse::<T>()?);
    cpu.exact().sparse_product(a, b)?;
    work(&a, &b)
}

fn spgemm<T: Scalar>(cpu: &CpuBackend, scope: &Scope<'_>, product: &Product<'_>) -> Result<Array> {
    with_factors::<T, _>(cpu, product, |a, b| {
        let plan =
            KernelDispatcher::plan_spgemm(a, b, cpu.sparse_options(product.options.algorithm)?)?;
        scope.report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
        Ok(Array::of_sparse(plan.into_matrix(cpu.executor())?))
    })
}

/// The pattern of a sparse product, and the scratch that computes its values.
struct SparsePlan<T: Scalar> {
    cpu: Arc<CpuBackend>,
    plan: SymbolicSpgemm<T>,
}

impl<T: Scalar> SparsePlan<T> {
    fn boxed(cpu: &Arc<CpuBackend>, product: &Product<'_>) -> Result<(Array, Box<dyn Prepared>)> {
        let options = cpu.sparse_options(product.options.algorithm)?;
        let (c, plan) = with_factors::<T, _>(cpu, product, |a, b| {
            Ok(KernelDispatcher::plan_spgemm(a, b, options)?.into_symbolic(cpu.executor())?)
        })?;
        let cpu = cpu.clone();
        Ok((Array::of_sparse(c), Box::new(Self { cpu, plan })))
    }
}

impl<T: Scalar> Prepared for SparsePlan<T> {
    fn backend(&self) -> BackendKeys {
        BackendKeys::CPU
    }

    fn kernel(&self) -> &'static str {
        self.plan.kernel()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let Self { cpu, plan } = self;
        with_factors::<T, _>(cpu, product, |a, b| {
            super::slices::update(c.stored_mut::<T>()?, &mut |values| {
                Ok(plan.run(values, a, b, cpu.executor())?)
            })
        })
    }
}

impl<T: Scalar> fmt::Display for SparsePlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}

fn sddmm<T: Scalar>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    mask: Array,
    product: &Product<'_>,
) -> Result<Array> {
    let (a, b) = (cpu.widened(product.a)?, cpu.widened(product.b)?);
    let (a, b) = (
        a.dense::<T>()?.into_matrix()?,
        b.dense::<T>()?.into_matrix()?,
    );
    check_offsets::<u32>(a.rows(), cpu.memory_limit)?;
    let mut c = mask.into_csr::<T>()?;
    cpu.exact().sampled_product(c.view(), a, b)?;
    let mut sums = tilewise_core::zeroed_vec(c.values().len())?;
    let options = cpu.sparse_options(product.options.algorithm)?;
    let mut plan = KernelDispatcher::plan_sddmm(&c, a.columns(), options)?;
    scope.report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    plan.run(&mut sums, a, b, &Epilogue::new(), cpu.executor())?;
    drop(plan);
    tilewise_stage::vector::mul(c.values_mut(), &sums, cpu.executor())?;
    Ok(Array::new(c))
}
