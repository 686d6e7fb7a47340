//! The vector operations, element-wise functions and reductions.

use tilewise_core::{DType, Map, Shape};
use tilewise_sparse::dispatch::ops::{self, inputs_shape, same_shape, same_type};
use tilewise_sparse::dispatch::{Array, Number, Operand};

use super::operands::{Matrix, dense, dense_mut, matrix_mut, sparse_array, widened, written};
use super::{BOTH, DENSE, Registrar, Result, SPARSE, number_for};
use crate::Device;
use crate::device::Kernels;
use crate::sparse::{Combination, Lines, OwnedCsr};
use crate::tensor::RawView;
use crate::vector::{Factor, Fold, Function};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::FILL,
        |device, (x, _)| device.has(Kernels::Float, x.dtype()),
        |device, _, (x, value)| {
            let value = number_for(x.dtype(), value)?;
            Ok(device.map_raw(stored_mut(x)?, Function::Fill(value), &[])?)
        },
    )?;
    add.where_able(
        BOTH,
        ops::SCALE,
        |device, (x, _, s)| can_scale(device, x.dtype(), [*s, None]),
        |device, _, (x, alpha, s)| {
            let (alpha, x) = (factor(x.dtype(), alpha, s)?, stored_mut(x)?);
            Ok(device.map_raw(x, Function::Scale(&alpha), &[x])?)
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
                [factor(x.dtype(), alpha, s)?, factor(x.dtype(), beta, t)?],
            )?)
        },
    )?;
    add.where_able(
        BOTH,
        ops::MAP_INTO,
        |device, (out, ..)| device.has(Kernels::Float, out.dtype()),
        |device, _, (out, function, a, b, c)| {
            inputs_shape(function, a, [b, c]).and_then(|_| same_type(out, a))?;
            map(device, dense_mut(out)?, function, [Some(a), b, c])
        },
    )?;
    add.where_able(
        BOTH,
        ops::MAP,
        |device, (_, a, ..)| can_take(device, *a),
        |device, _, (function, a, b, c)| {
            let shape = inputs_shape(function, a, [b, c])?;
            match b.filter(|_| a.is_sparse()) {
                Some(b) => combine(function, [a, b]),
                None => written(device, shape, a.dtype(), &mut |out| {
                    map(device, out, function, [Some(a), b, c])
                }),
            }
        },
    )?;
    add.where_able(
        SPARSE,
        ops::SCALE_ALONG,
        |device, (x, ..)| device.has(Kernels::Real, x.dtype()),
        |device, _, (x, axis, factors)| scale_along(device, x, axis, factors),
    )?;
    add.where_able(
        DENSE,
        ops::NORMALIZE,
        |device, (_, x, _)| can_take(device, *x),
        |device, _, (function, x, epsilon)| {
            ops::normalized_size(function, x, epsilon)?;
            written(device, x.shape(), x.dtype(), &mut |out| {
                Ok(device.normalize_raw(out, function, dense(x)?, epsilon)?)
            })
        },
    )?;
    add.where_able(
        BOTH,
        ops::REDUCE,
        |device, (_, x, _)| can_take(device, *x),
        |device, _, (reduction, x, axis)| {
            let (axis, shape) = ops::reduced_shape(reduction, x, axis)?;
            written(
                device,
                shape,
                x.dtype().accumulator(),
                &mut |out| match x.is_sparse() {
                    true => Ok(Matrix::widened(x)?
                        .raw()
                        .sum_lines(out, [Lines::Columns, Lines::Rows][axis])?),
                    false => Ok(device.reduce_raw(out, reduction, dense(x)?, axis)?),
                },
            )
        },
    )?;
    add.where_able(
        DENSE,
        ops::DOT,
        |device, (x, _)| device.has(Kernels::Float, x.dtype()),
        |device, _, (x, y)| {
            same_type(x, y).and_then(|_| same_shape(x, y))?;
            total(device, Fold::Dot, [dense(x)?, dense(y)?])
        },
    )?;
    add.where_able(
        BOTH,
        ops::NORM,
        |device, (x,)| device.has(Kernels::Float, x.dtype()),
        |device, _, (x,)| total_of_stored(device, Fold::Squares, x),
    )?;
    add.where_able(
        BOTH,
        ops::SUM,
        |device, (x,)| device.has(Kernels::Float, x.dtype()),
        |device, _, (x,)| total_of_stored(device, Fold::Sum, x),
    )
}

/// The stored elements of a dense or sparse operand that will be written.
fn stored_mut(x: &mut dyn Operand) -> Result<RawView<'_>> {
    match x.is_sparse() {
        true => Ok(matrix_mut(x)?.values),
        false => dense_mut(x),
    }
}

/// Whether the maps and the reductions along an axis take `x`. Those that follow a pattern are real.
fn can_take(device: &Device, x: &dyn Operand) -> bool {
    let kernels = if x.is_sparse() {
        Kernels::Real
    } else {
        Kernels::Float
    };
    device.has(kernels, x.dtype())
}

/// Whether a shader can scale by these tensors, which it reads in the accumulator type.
fn can_scale(device: &Device, dtype: DType, tensors: [Option<&dyn Operand>; 2]) -> bool {
    let mut tensors = tensors.iter().flatten();
    device.has(Kernels::Float, dtype) && tensors.all(|x| x.dtype() == dtype.accumulator())
}

fn factor(dtype: DType, number: Number, tensor: Option<&dyn Operand>) -> Result<Factor<'_>> {
    Ok(Factor::new(number_for(dtype, number)?).times(tensor.map(dense).transpose()?))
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
fn combine(function: Map, [a, b]: [&dyn Operand; 2]) -> Result<Array> {
    let combination = match function {
        Map::Add => Combination::Sum([1.0, 1.0]),
        Map::Sub => Combination::Sum([1.0, -1.0]),
        _ => Combination::Product,
    };
    let (left, right) = (Matrix::widened(a)?, Matrix::widened(b)?);
    sparse_array(left.raw().combine(combination, right.raw())?, a.dtype())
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
    let matrix = Matrix::widened(x)?;
    let scaled = OwnedCsr::allocate(matrix.raw().pattern, factors.dtype)?;
    matrix
        .raw()
        .scale_lines(scaled.raw().values, lines, factors)?;
    sparse_array(scaled, x.dtype())
}

fn total(device: &Device, fold: Fold, views: [RawView<'_>; 2]) -> Result<Array> {
    let dtype = views[0].dtype.accumulator();
    written(device, Shape::default(), dtype, &mut |result| {
        Ok(device.sum_raw(result, fold, views)?)
    })
}

fn total_of_stored(device: &Device, fold: Fold, x: &dyn Operand) -> Result<Array> {
    match x.is_sparse() {
        true => total(device, fold, [Matrix::of(x)?.raw().values; 2]),
        false => total(device, fold, [dense(x)?; 2]),
    }
}
