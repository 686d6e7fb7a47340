//! The vector operations on views of any shape and strides.

use tilewise_core::{Element, Executor, Result, TensorView, TensorViewMut};

use super::map::{Pipeline, apply};
use super::routines::{Rule, Term};
use super::same_shape;
use super::total::Terms;
use super::walk::Operand;

/// `y = value`.
pub fn fill<T: Element>(y: TensorViewMut<'_, T>, value: T, executor: &dyn Executor) {
    let operands = [Operand::of(&y), Operand::constant(&value)];
    // SAFETY: the view is mutable, and a constant has every shape.
    unsafe { Pipeline::COPY.run(&y.shape(), &operands, executor) };
}

/// `y = x`, converted by the rules of [`Element::cast`]. Between views of one type it is a copy.
///
/// # Errors
///
/// If `x` does not broadcast to the shape of `y`.
pub fn cast<T: Element, U: Element>(
    y: TensorViewMut<'_, U>,
    x: TensorView<'_, T>,
    executor: &dyn Executor,
) -> Result<()> {
    let operands = [Operand::of(&y), Operand::broadcast(&x, y.shape())?];
    // SAFETY: they are views of these types and this shape, and the first is mutable.
    unsafe { Pipeline::cast::<T, U>().run(&y.shape(), &operands, executor) };
    Ok(())
}

/// `y = alpha · y`.
pub fn scale<T: Element>(y: TensorViewMut<'_, T>, alpha: T::Acc, executor: &dyn Executor) {
    let (operands, factors) = ([Operand::of(&y); 2], [alpha; 2]);
    // SAFETY: the view is mutable, and it is the rule's one input.
    unsafe { Pipeline::rule::<T>(Rule::Scale, &factors).run(&y.shape(), &operands, executor) };
}

/// `y = alpha · x + beta · y`. If `beta` is zero, the old values of `y` are ignored.
///
/// # Errors
///
/// If `x` does not broadcast to the shape of `y`.
pub fn axpby<T: Element>(
    y: TensorViewMut<'_, T>,
    alpha: T::Acc,
    x: TensorView<'_, T>,
    beta: T::Acc,
    executor: &dyn Executor,
) -> Result<()> {
    apply(y, Rule::axpby(beta), &[alpha, beta], &[x], executor)
}

/// The sum of the elements.
pub fn sum<T: Element>(x: TensorView<'_, T>, executor: &dyn Executor) -> T::Acc {
    let shape = x.shape();
    // SAFETY: it is a view of this type and shape.
    unsafe { Terms::<T>::new(&shape, [Operand::of(&x); 2], executor) }.sum(Term::Sum)
}

/// `Σ xᵢ · yᵢ` over all the elements.
///
/// # Errors
///
/// If the shapes differ.
pub fn dot<T: Element>(
    x: TensorView<'_, T>,
    y: TensorView<'_, T>,
    executor: &dyn Executor,
) -> Result<T::Acc> {
    sum_pairs(Term::Product, x, y, executor)
}

/// `Σ conj(xᵢ) · yᵢ` over all the elements.
///
/// # Errors
///
/// If the shapes differ.
pub fn dot_conjugated<T: Element>(
    x: TensorView<'_, T>,
    y: TensorView<'_, T>,
    executor: &dyn Executor,
) -> Result<T::Acc> {
    sum_pairs(Term::ConjugatedProduct, x, y, executor)
}

/// The Euclidean length of all the elements, as [`norm`](super::norm) takes it.
pub fn norm<T: Element>(x: TensorView<'_, T>, executor: &dyn Executor) -> f64 {
    let shape = x.shape();
    // SAFETY: it is a view of this type and shape.
    unsafe { Terms::<T>::new(&shape, [Operand::of(&x); 2], executor) }.norm()
}

fn sum_pairs<T: Element>(
    term: Term,
    x: TensorView<'_, T>,
    y: TensorView<'_, T>,
    executor: &dyn Executor,
) -> Result<T::Acc> {
    let shape = x.shape();
    same_shape(shape, y.shape())?;
    let operands = [Operand::of(&x), Operand::of(&y)];
    // SAFETY: they are views of this type and shape.
    Ok(unsafe { Terms::<T>::new(&shape, operands, executor) }.sum(term))
}
