//! Products with a dense result: what the dense and the sparse ones share.

use alloc::sync::Arc;

use tilewise_core::{Channels, Element, Epilogue, Scalar, Tensor, TensorViewMut};

use super::slices::slice;
use super::{CpuBackend, Registrar, Result};
use crate::dispatch::{Bias, Choice, DispatchError, Number, Operand, Product, Scope, Subject, ops};
use crate::exact::Factor;

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::MATMUL_INTO, |cpu, call, (c, product)| {
        product.check_output(c)?;
        matmul(cpu, call.scope(), c, &product)
    })?;
    add.both(ops::MATMUL_PLAN, |cpu, call, (side, product)| {
        let table = cpu.table(product.dtype)?;
        let prepared = match product.factor(side).is_sparse() {
            true => (table.mixed.prepare)(cpu, side, &product)?,
            false => (table.dense.prepare)(cpu, side, &product)?,
        };
        call.scope().report(|| prepared.choice());
        Ok(prepared)
    })
}

#[inline]
fn matmul(
    cpu: &Arc<CpuBackend>,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
) -> Result<()> {
    match product.sparse_side() {
        None => (cpu.table(product.dtype)?.dense.matmul)(cpu, scope, c, product),
        Some(side) => super::mixed::matmul(cpu, scope, c, product, side),
    }
}

/// Lets `multiply` write to a copy of `c` in the type of the sums, and then narrows that into `c`.
/// It serves the types of output that a kernel is not compiled for.
pub(super) fn through_sums(
    cpu: &CpuBackend,
    c: &mut dyn Operand,
    product: &Product<'_>,
    multiply: &mut dyn FnMut(&mut dyn Operand) -> Result<()>,
) -> Result<()> {
    let mut sums = cpu.zeros(c.shape(), c.dtype().accumulator())?;
    if product.reads_output() {
        cpu.copy(&mut *sums, c)?;
    }
    multiply(&mut *sums)?;
    cpu.copy(c, &sums).map_err(DispatchError::of_result)
}

/// The product's epilogue in the type of its sums. `spare` keeps alive a copy of a strided bias.
#[inline]
pub(super) fn epilogue<'a, A: Scalar>(
    cpu: &CpuBackend,
    product: &Product<'a>,
    spare: &'a mut Option<Tensor<A>>,
) -> Result<Epilogue<'a, A>> {
    let own = &product.options.epilogue;
    let typed = |number: Number| match number {
        Number::ZERO => Ok(A::ZERO),
        Number::ONE => Ok(A::ONE),
        number => number.to(),
    };
    let bias = match product.bias() {
        None => None,
        Some(Bias::PerRow(bias)) => Some(Channels::PerRow(bias_values(cpu, bias, spare)?)),
        Some(Bias::PerColumn(bias)) => Some(Channels::PerColumn(bias_values(cpu, bias, spare)?)),
    };
    Ok(own.replacing(typed(own.alpha())?, typed(own.beta())?, bias))
}

fn bias_values<'a, A: Scalar>(
    cpu: &CpuBackend,
    bias: &'a dyn Operand,
    spare: &'a mut Option<Tensor<A>>,
) -> Result<&'a [A]> {
    match bias.dense() {
        Ok(view) => slice(view, spare),
        Err(_) => Ok(spare.insert(cpu.duplicate(bias)?.into_tensor()?).as_slice()),
    }
}

/// Checks that an integer product will be exact. Returns `true` if the check has already written
/// the result to `c`.
#[inline]
pub(super) fn is_settled<T: Element, O: Element<Acc = T::Acc>>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: TensorViewMut<'_, O>,
    factors: [Factor<'_, T>; 2],
    epilogue: &Epilogue<'_, T::Acc>,
    insists: bool,
) -> Result<bool> {
    let computed = cpu.exact().product(c, factors, epilogue, insists)?;
    if let Some(done) = computed {
        scope.report(|| Choice::new(Subject::Kernel, done.method, done.reason));
    }
    Ok(computed.is_some())
}
