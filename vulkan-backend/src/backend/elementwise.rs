//! The vector operations, element-wise functions and reductions.

use tilewise_core::{DType, Map, Shape};
use tilewise_sparse::dispatch::ops::{self, inputs_shape, same_shape, same_type};
use tilewise_sparse::dispatch::{Array, Number, Operand};

use super::operands::{
    dense, dense_mut, matrix_mut, round, sparse_array, widened, with_matrix, written,
};
use super::{BOTH, DENSE, Registrar, Result, SPARSE};
use crate::Device;
use crate::sparse::{Combination, Lines, OwnedCsr};
use crate::tensor::RawView;
use crate::vector::{Factor, Fold, Function};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::FILL,
        |device, (x, _)| device.supports(x.dtype()),
        |device, _, (x, value)| {
            let value = value.to::<f64>()?;
            update(device, x, &|x| {
                device.map_raw(x, Function::Fill(value), &[])
            })
        },
    )?;
    add.where_able(
        BOTH,
        ops::SCALE,
        |device, (x, _, s)| can_scale(device, x.dtype(), [*s, None]),
        |device, _, (x, alpha, s)| {
            let alpha = factor(alpha, s)?;
            update(device, x, &|x| {
                device.map_raw(x, Function::Scale(&alpha), &[x])
            })
        },
    )?;
    add.where_able(
        DENSE,
        ops::AXPBY,
        |device, (y, .., s, t)| can_scale(device, y.dtype(), [*s, *t]),
        |device, _, (y, x, alpha, beta, s, t)| {
            same_type(y, x).and_then(|_| same_shape(y, x))?;
            Ok(device.axpby_raw(
                dense_mut(y)?,
                dense(x)?,
                [factor(alpha, s)?, factor(beta, t)?],
            )?)
        },
    )?;
    add.where_able(
        BOTH,
        ops::MAP_INTO,
        |device, (out, ..)| device.supports(out.dtype()),
        |device, _, (out, function, a, b, c)| {
            inputs_shape(function, a, [b, c]).and_then(|_| same_type(out, a))?;
            map(device, dense_mut(out)?, function, [Some(a), b, c])
        },
    )?;
    add.where_able(
        BOTH,
        ops::MAP,
        |device, (_, a, ..)| device.supports(a.dtype()),
        |device, _, (function, a, b, c)| {
            let shape = inputs_shape(function, a, [b, c])?;
            match b.filter(|_| a.is_sparse()) {
                Some(b) => combine(device, function, [a, b]),
                None => written(device, shape, a.dtype(), &mut |out| {
                    map(device, out, function, [Some(a), b, c])
                }),
            }
        },
    )?;
    add.where_able(
        SPARSE,
        ops::SCALE_ALONG,
        |device, (x, ..)| device.supports(x.dtype()),
        |device, _, (x, axis, factors)| scale_along(device, x, axis, factors),
    )?;
    add.where_able(
        BOTH,
        ops::REDUCE,
        |device, (_, x, _)| device.supports(x.dtype()),
        |device, _, (reduction, x, axis)| {
            let (axis, shape) = ops::reduced_shape(reduction, x, axis)?;
            written(
                device,
                shape,
                x.dtype().accumulator(),
                &mut |out| match x.is_sparse() {
                    true => with_matrix(x, |x| {
                        Ok(x.sum_lines(out, [Lines::Columns, Lines::Rows][axis])?)
                    }),
                    false => Ok(device.reduce_raw(out, reduction, dense(x)?, axis)?),
                },
            )
        },
    )?;
    add.where_able(
        DENSE,
        ops::DOT,
        |device, (x, _)| device.supports(x.dtype()),
        |device, _, (x, y)| {
            same_type(x, y).and_then(|_| same_shape(x, y))?;
            total(device, Fold::Dot, [dense(x)?, dense(y)?])
        },
    )?;
    add.where_able(
        BOTH,
        ops::NORM,
        |device, (x,)| device.supports(x.dtype()),
        |device, _, (x,)| total_of_stored(device, Fold::Squares, x),
    )?;
    add.where_able(
        BOTH,
        ops::SUM,
        |device, (x,)| device.supports(x.dtype()),
        |device, _, (x,)| total_of_stored(device, Fold::Sum, x),
    )
}

/// Lets `change` work on the stored elements of a dense or sparse operand.
fn update(
    device: &Device,
    x: &mut dyn Operand,
    change: &dyn Fn(RawView<'_>) -> crate::Result<()>,
) -> Result<()> {
    let dtype = x.dtype();
    let stored = match x.is_sparse() {
        true => matrix_mut(x)?.values,
        false => dense_mut(x)?,
    };
    change(stored)?;
    round(device, stored, dtype)
}

/// Whether a shader can scale by these tensors, which it reads in the accumulator type.
fn can_scale(device: &Device, dtype: DType, tensors: [Option<&dyn Operand>; 2]) -> bool {
    let mut tensors = tensors.iter().flatten();
    device.supports(dtype) && tensors.all(|x| x.dtype() == dtype.accumulator())
}

fn factor(number: Number, tensor: Option<&dyn Operand>) -> Result<Factor<'_>> {
    Ok(Factor::new(number.to()?).times(tensor.map(dense).transpose()?))
}

fn map(
    device: &Device,
    out: RawView<'_>,
    function: Map,
    inputs: [Option<&dyn Operand>; 3],
) -> Result<()> {
    let inputs = inputs
        .into_iter()
        .flatten()
        .map(dense)
        .collect::<Result<Vec<_>>>()?;
    Ok(device.map_raw(out, Function::Map(function), &inputs)?)
}

/// Adds, subtracts or multiplies two sparse matrices.
fn combine(device: &Device, function: Map, [a, b]: [&dyn Operand; 2]) -> Result<Array> {
    let combination = match function {
        Map::Add => Combination::Sum([1.0, 1.0]),
        Map::Sub => Combination::Sum([1.0, -1.0]),
        _ => Combination::Product,
    };
    let combined = with_matrix(a, |a| with_matrix(b, |b| Ok(a.combine(combination, b)?)))?;
    sparse_array(device, combined, a.dtype())
}

fn scale_along(
    device: &Device,
    x: &dyn Operand,
    axis: i64,
    factors: &dyn Operand,
) -> Result<Array> {
    let (lines, spare) = (
        [Lines::Rows, Lines::Columns][ops::scaled_axis(x, axis, factors)?],
        &mut None,
    );
    let factors = widened(device, factors, spare)?;
    let scaled = with_matrix(x, |x| {
        let scaled = OwnedCsr::allocate(x.pattern, x.values.dtype)?;
        x.scale_lines(scaled.raw().values, lines, factors)?;
        Ok(scaled)
    })?;
    sparse_array(device, scaled, x.dtype())
}

fn total(device: &Device, fold: Fold, views: [RawView<'_>; 2]) -> Result<Array> {
    let dtype = views[0].dtype.accumulator();
    written(device, Shape::default(), dtype, &mut |result| {
        Ok(device.sum_raw(result, fold, views)?)
    })
}

fn total_of_stored(device: &Device, fold: Fold, x: &dyn Operand) -> Result<Array> {
    match x.is_sparse() {
        true => with_matrix(x, |x| total(device, fold, [x.values; 2])),
        false => total(device, fold, [dense(x)?; 2]),
    }
}
