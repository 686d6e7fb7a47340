//! The mode that checks products, in quadratic time.
//!
//! Multiplying both sides of `C = A·B` by a random vector shows which rows of C have the largest
//! errors (Freivalds' test). Those rows, and a few others at random, are then recomputed and
//! compared entry by entry: integers exactly, and floats in `f64`, to within what the numeric
//! contract allows. So even a single wrong entry is found, and a right product is never refused.
//! The random vector cannot check a product with an activation, a requantisation or a mask, so more
//! rows are then sampled instead.

mod claim;
mod floats;
mod integers;
mod judge;
mod rows;
mod semiring;
mod solve;
mod tolerance;

use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::ops::{self, In, Out, owned_results};
use tilewise_sparse::dispatch::{
    Array, Call, Choice, DispatchError, DispatchKey, Number, Operand, SemiringArguments,
    SemiringProduct, Stack, Subject, Value,
};

use self::claim::Claim;
use super::Autocast;

/// An entry of a product whose error is larger than rounding can explain.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "verification failed: row {row}, column {column}{} of the product is {found}, \
     but should be {expected}{}",
    matrix.map_or(String::new(), |matrix| format!(" of matrix {matrix}")),
    if *tolerance == 0.0 { String::new() } else { format!(" to within {tolerance:.1e}") }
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
    /// What plain arithmetic gives: in `f64`, or exactly for integers.
    pub expected: Number,
    /// How far apart the two may be.
    pub tolerance: f64,
}

pub(super) fn check(
    call: &Call<'_>,
    stack: &mut Stack<'_>,
    memory_limit: u64,
) -> Result<(), DispatchError> {
    let reads_output = call.product(stack)?.reads_output();
    let old = call.tensor(stack, "c").filter(|_| reads_output);
    let old = old.map(|c| download(call, c)).transpose()?;

    let mut inner: Stack<'_> = stack.iter_mut().map(Value::reborrow).collect();
    call.redispatch_boxed(&mut inner)?;
    let results = owned_results(call, inner)?;

    let (mut product, tensor) = (call.product(stack)?, |name| call.tensor(stack, name));
    let c = results.first().and_then(Value::as_tensor).or(tensor("c"));
    let operands = [
        Some(product.a),
        Some(product.b),
        c,
        tensor("bias"),
        tensor("mask"),
    ];
    let copies = readable_copies(call, &operands)?;
    let on_host = |index: usize| copies[index].as_deref().map(|x| x as _).or(operands[index]);
    let [Some(a), Some(b), Some(c), bias, mask] = std::array::from_fn(on_host) else {
        return Err(DispatchError::kernel(
            "only a product with a result can be verified",
        ));
    };
    let is_quantized = [product.a, product.b]
        .iter()
        .any(|x| x.weight_format().is_some());
    let is_lowered = call.keys_below().contains(DispatchKey::AUTOCAST);
    let autocast = Autocast::of(call, &product).filter(|_| is_lowered);
    (product.a, product.b) = (a, b);
    product.options.epilogue = product.options.epilogue.replacing_bias(bias);
    if old.is_none() {
        product.options = product.options.with_beta(Number::ZERO);
    }

    let claim = Claim {
        product,
        c,
        old: old.as_deref().map(|old| old as _),
        mask,
        autocast,
        is_quantized,
    };
    report(call, claim.check(memory_limit)?);
    *stack = results;
    Ok(())
}

pub(super) fn check_semiring(
    call: &Call<'_>,
    arguments: SemiringArguments<'_>,
) -> Result<Array, DispatchError> {
    let c: Array = call.redispatch::<SemiringArguments<'_>, _>(arguments)?;
    let mut product = SemiringProduct::new(arguments)?;
    let mask = product.mask;
    let operands = [
        Some(product.a),
        Some(product.b),
        Some(&*c),
        mask.as_ref().map(|x| x as _),
    ];
    let copies = readable_copies(call, &operands)?;
    let copy = |index: usize| copies[index].as_deref().map(|x| x as &dyn Operand);
    (product.a, product.b) = (copy(0).unwrap_or(product.a), copy(1).unwrap_or(product.b));
    product.mask = copy(3).map(|x| x.view()).or(mask);
    report(call, semiring::check(&product, copy(2).unwrap_or(&*c))?);
    Ok(c)
}

pub(super) fn check_solve(
    call: &Call<'_>,
    (x, a, b, triangle): (&mut dyn Operand, &dyn Operand, &dyn Operand, Triangle),
) -> Result<(), DispatchError> {
    ops::check_solve(x, a, b)?;
    call.redispatch::<(Out, In, In, Triangle), ()>((&mut *x as _, a, b, triangle))?;
    let operands = [&*x, a, b];
    let copies = readable_copies(call, &operands.map(Some))?;
    let on_host = |index: usize| copies[index].as_deref().map_or(operands[index], |x| x as _);
    report(call, solve::check(std::array::from_fn(on_host), triangle)?);
    Ok(())
}

fn report(call: &Call<'_>, method: &str) {
    call.scope()
        .report(|| Choice::new(Subject::Mode, "verified", method));
}

/// A plain copy in host memory of each operand that cannot be read as it is.
fn readable_copies(
    call: &Call<'_>,
    operands: &[Option<&dyn Operand>],
) -> Result<Vec<Option<Array>>, DispatchError> {
    let is_readable = |x: &dyn Operand| x.host().is_some_and(|view| view.is_plain());
    let unreadable = operands.iter().map(|x| x.filter(|&x| !is_readable(x)));
    unreadable
        .map(|x| x.map(|x| download(call, x)).transpose())
        .collect()
}

fn download(call: &Call<'_>, x: &dyn Operand) -> Result<Array, DispatchError> {
    let copy = ops::DOWNLOAD.call_from(call, x.keys(), (x,))?;
    match copy.weight_format() {
        Some(_) => ops::CONVERT.call_from(call, copy.keys(), (&copy, "dense")),
        None => Ok(copy),
    }
}
