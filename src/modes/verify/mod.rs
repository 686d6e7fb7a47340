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
mod tolerance;

use tilewise_sparse::dispatch::ops::{self, owned_results};
use tilewise_sparse::dispatch::{
    Array, Call, Choice, DispatchError, DispatchKey, Number, Operand, Stack, Subject, Value,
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
    let is_readable = |x: &dyn Operand| x.host().is_some_and(|view| view.is_plain());
    let copies = operands.map(|x| {
        x.filter(|&x| !is_readable(x))
            .map(|x| download(call, x))
            .transpose()
    });
    let copies = copies.into_iter().collect::<Result<Vec<_>, _>>()?;
    let on_host = |index: usize| copies[index].as_deref().map(|x| x as _).or(operands[index]);
    let [Some(a), Some(b), Some(c), bias, mask] = std::array::from_fn(on_host) else {
        return Err(DispatchError::kernel(
            "only a product with a result can be verified",
        ));
    };
    (product.a, product.b) = (a, b);
    product.options.epilogue = product.options.epilogue.replacing_bias(bias);
    if old.is_none() {
        product.options = product.options.with_beta(Number::ZERO);
    }

    let is_lowered = call.keys_below().contains(DispatchKey::AUTOCAST);
    let claim = Claim {
        product,
        c,
        old: old.as_deref().map(|old| old as _),
        mask,
        autocast: Autocast::of(call, &product).filter(|_| is_lowered),
    };
    let method = claim.check(memory_limit)?;
    call.scope()
        .report(|| Choice::new(Subject::Mode, "verified", method));
    *stack = results;
    Ok(())
}

fn download(call: &Call<'_>, x: &dyn Operand) -> Result<Array, DispatchError> {
    ops::DOWNLOAD.call_from(call, x.keys(), (x,))
}
