//! The vector and element-wise operators.

use tilewise_core::{Element, Tensor};
use tilewise_stage::vector;

use super::dense::{slice, update};
use super::{CpuBackend, Pair, Registrar, Result};
use crate::dispatch::ops::{self, same_shape, same_type};
use crate::dispatch::{Array, DispatchError, DispatchKey, Number, Operand};
use crate::{Csr, SparseTensor};

#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

#[derive(Clone, Copy)]
pub(super) enum Reduction<'a> {
    Sum,
    Norm,
    DotWith(&'a dyn Operand),
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::FILL, |cpu, _, (x, value)| {
        (cpu.kernels(x.dtype())?.fill)(cpu, x, value)
    })?;
    add.both(ops::SCALE, |cpu, _, (x, alpha, s)| {
        (cpu.kernels(x.dtype())?.scale)(cpu, x, factor(alpha, s)?)
    })?;
    add.both(ops::AXPBY, |cpu, _, (y, x, alpha, beta, s, t)| {
        same_type(y, x).and_then(|()| same_shape(y, x))?;
        (cpu.kernels(y.dtype())?.axpby)(cpu, y, x, [factor(alpha, s)?, factor(beta, t)?])
    })?;
    for (arithmetic, operator, into) in [
        (Arithmetic::Add, ops::ADD, ops::ADD_INTO),
        (Arithmetic::Sub, ops::SUB, ops::SUB_INTO),
        (Arithmetic::Mul, ops::MUL, ops::MUL_INTO),
        (Arithmetic::Div, ops::DIV, ops::DIV_INTO),
    ] {
        add.both(into, move |cpu, _, (c, a, b)| {
            same_type(a, b).and_then(|()| same_type(c, a))?;
            (cpu.kernels(c.dtype())?.combine)(cpu, arithmetic, c, [a, b])
        })?;
        add.on(DispatchKey::SPARSE_CPU, operator, move |cpu, _, (a, b)| {
            same_type(a, b)?;
            (cpu.kernels(a.dtype())?.combine_sparse)(cpu, arithmetic, [a, b])
        })?;
    }
    for (operator, reduction) in [(ops::SUM, Reduction::Sum), (ops::NORM, Reduction::Norm)] {
        add.both(operator, move |cpu, _, (x,)| {
            (cpu.kernels(x.dtype())?.reduce)(cpu, reduction, x)
        })?;
    }
    add.both(ops::DOT, |cpu, _, (x, y)| {
        same_type(x, y).and_then(|()| same_shape(x, y))?;
        (cpu.kernels(x.dtype())?.reduce)(cpu, Reduction::DotWith(y), x)
    })
}

/// `number`, times the one element of `tensor` if there is a tensor.
fn factor(number: Number, tensor: Option<&dyn Operand>) -> Result<Number> {
    tensor.map_or(Ok(number), |tensor| Ok(number * tensor.item()?))
}

pub(super) fn fill<T: Element>(cpu: &CpuBackend, x: &mut dyn Operand, value: Number) -> Result<()> {
    let value = value.to::<T>()?;
    update(x.stored_mut()?, |x| {
        vector::fill(x, value, cpu.executor());
        Ok(())
    })
}

pub(super) fn scale<T: Element>(
    cpu: &CpuBackend,
    x: &mut dyn Operand,
    alpha: Number,
) -> Result<()> {
    let alpha = alpha.to()?;
    update(x.stored_mut::<T>()?, |x| {
        vector::scale(x, alpha, cpu.executor());
        Ok(())
    })
}

pub(super) fn axpby<T: Element>(
    cpu: &CpuBackend,
    y: &mut dyn Operand,
    x: &dyn Operand,
    [alpha, beta]: [Number; 2],
) -> Result<()> {
    let (alpha, beta, spare) = (alpha.to()?, beta.to()?, &mut None);
    let x = slice(x.dense::<T>()?, spare)?;
    update(y.dense_mut()?, |y| {
        Ok(vector::axpby(y, alpha, x, beta, cpu.executor())?)
    })
}

pub(super) fn combine<T: Element>(
    cpu: &CpuBackend,
    arithmetic: Arithmetic,
    c: &mut dyn Operand,
    [a, b]: Pair<'_>,
) -> Result<()> {
    let (a, spare) = (a.dense::<T>()?.broadcast(c.shape())?, &mut None);
    let b = slice(b.dense::<T>()?.broadcast(c.shape())?, spare)?;
    let apply = match arithmetic {
        Arithmetic::Add => vector::add,
        Arithmetic::Sub => vector::sub,
        Arithmetic::Mul => vector::mul,
        Arithmetic::Div => vector::div,
    };
    let mut c = c.dense_mut::<T>()?;
    c.copy_from(a)?;
    update(c, |c| Ok(apply(c, b, cpu.executor())?))
}

pub(super) fn combine_sparse<T: Element>(
    cpu: &CpuBackend,
    arithmetic: Arithmetic,
    [a, b]: Pair<'_>,
) -> Result<Array> {
    let widened =
        |x: &dyn Operand| -> Result<Csr<T::Acc>> { Ok(x.sparse::<T>()?.as_csr()?.map(T::widen)?) };
    if T::DTYPE != T::DTYPE.accumulator() {
        let wide = combine_sparse::<T::Acc>(cpu, arithmetic, [&widened(a)?, &widened(b)?])?;
        return Ok(Array::new(wide.into_csr()?.map(T::narrow)?));
    }
    let (a, b, executor) = (&a.sparse::<T::Acc>()?, &b.sparse()?, cpu.executor());
    Ok(Array::new(match arithmetic {
        Arithmetic::Add => crate::ops::add(a, b, executor)?,
        Arithmetic::Sub => {
            crate::ops::add_scaled(Element::ONE, a, Element::from_f64(-1.0), b, executor)?
        }
        Arithmetic::Mul => crate::ops::mul(a, b, executor)?,
        Arithmetic::Div => {
            return Err(DispatchError::wrong_operand(
                "dense operands to divide",
                "sparse ones",
            ));
        }
    }))
}

pub(super) fn reduce<T: Element>(
    cpu: &CpuBackend,
    reduction: Reduction<'_>,
    x: &dyn Operand,
) -> Result<Array> {
    let ([spare_x, spare_y], executor) = (&mut [None, None], cpu.executor());
    let (sparse, csr);
    let x = if x.is_sparse() && !matches!(reduction, Reduction::DotWith(_)) {
        sparse = x.sparse::<T>()?;
        csr = sparse.as_csr()?;
        csr.values()
    } else {
        slice(x.dense::<T>()?, spare_x)?
    };
    match reduction {
        Reduction::Sum => scalar(vector::sum(x, executor)),
        Reduction::Norm if T::DTYPE.is_integer() => scalar(vector::norm(x, executor)),
        Reduction::Norm => scalar(T::Acc::from_f64(vector::norm(x, executor))),
        Reduction::DotWith(y) => scalar(vector::dot_conjugated(
            x,
            slice(y.dense()?, spare_y)?,
            executor,
        )?),
    }
}

fn scalar<T: Element>(value: T) -> Result<Array> {
    Ok(Array::new(Tensor::filled([], value)?))
}
