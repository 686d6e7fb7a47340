//! Vector and element-wise operators.

use tilewise_core::{DType, Element, Scalar};
use tilewise_sparse::dispatch::ops::{self, common_backend, same_shape, same_type};
use tilewise_sparse::dispatch::{Number, Operand};
use tilewise_vulkan::Coefficient;

use super::storage::{dense, dense_mut, written};
use super::{DENSE, OrKernelError, Registrar, Result, Vulkan, with_float};

#[derive(Clone, Copy)]
enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(DENSE, ops::FILL, |device, (x, _)| device.supports(x.dtype()), |device, _, (x, value)| {
        with_float!(x.dtype(), T => device.fill(dense_mut::<T>(x)?, value.to()?).or_kernel_error())
    })?;
    add.where_able(DENSE, ops::SCALE, |device, (x, _, s)| can_scale(device, x.dtype(), [*s, None]), |device, call, (x, alpha, s)| {
        common_backend(call, [&*x].into_iter().chain(s))?;
        with_float!(x.dtype(), T => device.scale(dense_mut::<T>(x)?, coefficient(alpha, s)?).or_kernel_error())
    })?;
    add.where_able(
        DENSE,
        ops::AXPBY,
        |device, (y, .., s, t)| can_scale(device, y.dtype(), [*s, *t]),
        |device, call, (y, x, alpha, beta, s, t)| {
            common_backend(call, [&*y, x].into_iter().chain(s).chain(t))?;
            same_type(y, x).and_then(|()| same_shape(y, x))?;
            with_float!(y.dtype(), T => {
                let (alpha, beta) = (coefficient(alpha, s)?, coefficient(beta, t)?);
                device.axpby(dense_mut::<T>(y)?, alpha, dense(x)?, beta).or_kernel_error()
            })
        },
    )?;
    for (operator, arithmetic) in [
        (ops::ADD_INTO, Arithmetic::Add),
        (ops::SUB_INTO, Arithmetic::Sub),
        (ops::MUL_INTO, Arithmetic::Mul),
        (ops::DIV_INTO, Arithmetic::Div),
    ] {
        add.where_able(
            DENSE,
            operator,
            |device, (c, ..)| device.supports(c.dtype()),
            move |device, call, (c, a, b)| {
                common_backend(call, [&*c, a, b])?;
                same_type(a, b).and_then(|()| same_type(c, a))?;
                with_float!(c.dtype(), T => combine::<T>(device, arithmetic, c, [a, b]))
            },
        )?;
    }
    add.where_able(
        DENSE,
        ops::DOT,
        |device, (x, _)| device.supports(x.dtype()),
        |device, call, (x, y)| {
            common_backend(call, [x, y])?;
            same_type(x, y).and_then(|()| same_shape(x, y))?;
            with_float!(x.dtype(), T => {
                let (x, y) = (dense::<T>(x)?, dense(y)?);
                written(device, [], |result| device.dot(result, x, y))
            })
        },
    )?;
    add.where_able(DENSE, ops::NORM, |device, (x,)| device.supports(x.dtype()), |device, _, (x,)| {
        with_float!(x.dtype(), T => dense::<T>(x).and_then(|x| written(device, [], |result| device.norm(result, x))))
    })?;
    add.where_able(DENSE, ops::SUM, |device, (x,)| device.supports(x.dtype()), |device, _, (x,)| {
        with_float!(x.dtype(), T => dense::<T>(x).and_then(|x| written(device, [], |result| device.sum(result, x))))
    })
}

/// Shaders read a factor's tensor in the type of the sums.
pub(super) fn can_scale(device: &Vulkan, dtype: DType, factors: [Option<&dyn Operand>; 2]) -> bool {
    device.supports(dtype)
        && factors
            .iter()
            .flatten()
            .all(|x| x.dtype() == dtype.accumulator())
}

pub(super) fn coefficient<A: Scalar>(
    number: Number,
    tensor: Option<&dyn Operand>,
) -> Result<Coefficient<'_, A>> {
    Ok(match tensor {
        None => number.to::<A>()?.into(),
        Some(tensor) => Coefficient::from(dense(tensor)?).times(number.to()?),
    })
}

fn combine<T: Element>(
    device: &Vulkan,
    arithmetic: Arithmetic,
    c: &mut dyn Operand,
    [a, b]: [&dyn Operand; 2],
) -> Result<()> {
    let (shape, c) = (c.shape(), dense_mut::<T>(c)?);
    let b = dense::<T>(b)?.view().broadcast(shape).or_kernel_error()?;
    device.copy(&mut *c, dense(a)?).or_kernel_error()?;
    let queued = match arithmetic {
        Arithmetic::Add => device.add(c, b),
        Arithmetic::Sub => device.sub(c, b),
        Arithmetic::Mul => device.mul(c, b),
        Arithmetic::Div => device.div(c, b),
    };
    queued.or_kernel_error()
}
