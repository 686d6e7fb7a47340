//! The mode that checks products, in quadratic time.
//!
//! Multiplying both sides of `C = A·B` by a random vector shows which rows of C are furthest from
//! right (Freivalds' test). Those rows, and a few others at random, are then recomputed in `f64`
//! and compared entry by entry with the worst-case rounding bound. So one wrong entry is found, and
//! a right product is never refused. An activation or a mask defeats the random vector; more rows
//! are then sampled instead.

mod reference;
mod rows;
mod tolerance;

use tilewise_core::{Shape, c64};
use tilewise_sparse::dispatch::ops::{self, ProductShape, owned_results, parse_activation};
use tilewise_sparse::dispatch::{
    Argument, Array, Call, Choice, DispatchError, DispatchKey, Number, Operand, Stack, Subject,
    Value,
};

use self::reference::Reference;
use self::rows::rows;
use self::tolerance::Tolerance;
use super::Autocast;

/// An entry of a product that is further from right than rounding explains.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "verification failed: row {row}, column {column}{} of the product is {found}, \
     but should be {expected} to within {tolerance:.1e}",
    matrix.map_or(String::new(), |matrix| format!(" of matrix {matrix}"))
)]
#[non_exhaustive]
pub struct Mismatch {
    /// Which matrix of a batch, in row-major order.
    pub matrix: Option<usize>,
    /// The row, counted from 0.
    pub row: usize,
    /// The column, counted from 0.
    pub column: usize,
    /// What the kernel gave.
    pub found: Number,
    /// What plain arithmetic in `f64` gives.
    pub expected: Number,
    /// How far apart the two may be.
    pub tolerance: f64,
}

pub(super) fn check(call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
    let mut number = |name, default: Number| {
        let value = call
            .schema()
            .position(name)
            .and_then(|index| Number::from_value(&mut stack[index]));
        let number = value.unwrap_or(default);
        c64::new(number.re(), number.im())
    };
    let (alpha, beta) = (number("alpha", Number::ONE), number("beta", Number::ZERO));
    let old = call.tensor(stack, "c").filter(|_| beta != c64::ZERO);
    let old = old.map(|c| download(call, c)).transpose()?;

    let mut inner: Stack<'_> = stack.iter_mut().map(Value::reborrow).collect();
    call.redispatch_boxed(&mut inner)?;
    let results = owned_results(call, inner)?;

    let tensor = |name| call.tensor(stack, name);
    let c = results.first().and_then(Value::as_tensor).or(tensor("c"));
    let operands = [tensor("a"), tensor("b"), c, tensor("bias"), tensor("mask")];
    let remote = operands.map(|x| x.filter(|x| x.host().is_none()));
    let copies = remote
        .into_iter()
        .map(|x| x.map(|x| download(call, x)).transpose());
    let copies = copies.collect::<Result<Vec<_>, _>>()?;
    let on_host = |index: usize| copies[index].as_deref().map(|x| x as _).or(operands[index]);
    let [Some(a), Some(b), Some(c), bias, mask] = std::array::from_fn(on_host) else {
        return Err(DispatchError::kernel(
            "only products of `a` and `b` can be verified",
        ));
    };

    let shape = ProductShape::of(a.shape(), b.shape())?;
    if c.shape() != shape.result {
        let expected = format_args!("a product of shape {}", shape.result);
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{c:?}"),
        ));
    }
    let [c_shape, a_shape, b_shape] = shape.as_matrices(a.shape(), b.shape());
    let batched = |rows, columns| Shape::new([&shape.batch[..], &[rows, columns]].concat());
    let is_column = b.shape().rank() == 1;
    let bias_shape = |bias: &dyn Operand| {
        if is_column {
            Shape::matrix(shape.m, 1)
        } else {
            bias.shape()
        }
    };
    let is_lowered = call.keys_below().contains(DispatchKey::AUTOCAST);
    let reference = Reference {
        a: rows(a, a_shape, batched(shape.m, shape.k)?)?,
        b: rows(b, b_shape, batched(shape.k, shape.n)?)?,
        c: rows(c, c_shape, c_shape)?,
        old: old
            .as_deref()
            .map(|old| rows(old, c_shape, c_shape))
            .transpose()?,
        bias: bias
            .map(|bias| rows(bias, bias_shape(bias), c_shape))
            .transpose()?,
        mask: mask.map(|mask| rows(mask, c_shape, c_shape)).transpose()?,
        shape,
        alpha,
        beta,
        activation: parse_activation(call.text(stack, "activation"))?,
        tolerance: Tolerance::new(
            a.dtype(),
            call.text(stack, "precision").map(str::parse).transpose()?,
            Autocast::of(call, stack).filter(|_| is_lowered),
        ),
    };
    let method = reference.check()?;
    call.scope()
        .report(|| Choice::new(Subject::Mode, "verified", method));
    drop(reference);
    *stack = results;
    Ok(())
}

fn download(call: &Call<'_>, x: &dyn Operand) -> Result<Array, DispatchError> {
    ops::DOWNLOAD.call_from(call, x.keys(), (x,))
}
