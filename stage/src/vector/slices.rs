//! The vector operations on slices.

use tilewise_core::{Element, Error, Executor, Map, Result, Shape};

use super::BLOCK;
use super::map::Pipeline;
use super::routines::{Rule, Term};
use super::total::Terms;
use super::walk::Operand;

/// `y = value`.
pub fn fill<T: Element>(y: &mut [T], value: T, executor: &dyn Executor) {
    if y.len() <= BLOCK {
        return y.fill(value);
    }
    let operands = [Operand::run(y.as_mut_ptr()), Operand::constant(&value)];
    // SAFETY: the slice is mutable, and a constant has every shape.
    unsafe { Pipeline::COPY.run(&[y.len()], &operands, executor) };
}

/// `y = x`.
///
/// # Errors
///
/// If the lengths differ.
pub fn copy<T: Element>(y: &mut [T], x: &[T], executor: &dyn Executor) -> Result<()> {
    if y.len() == x.len() && y.len() <= BLOCK {
        y.copy_from_slice(x);
        return Ok(());
    }
    cast(y, x, executor)
}

/// `y = x`, converted by the rules of [`Element::cast`].
///
/// # Errors
///
/// If the lengths differ.
pub fn cast<T: Element, U: Element>(y: &mut [U], x: &[T], executor: &dyn Executor) -> Result<()> {
    same_length(y.len(), x.len())?;
    let operands = [Operand::run(y.as_mut_ptr()), Operand::run(x.as_ptr())];
    // SAFETY: they are slices of these types and this length, and the first is mutable.
    unsafe { Pipeline::cast::<T, U>().run_on_slices(y.len(), &operands, executor) };
    Ok(())
}

/// `y = alpha · y`.
pub fn scale<T: Element>(y: &mut [T], alpha: T::Acc, executor: &dyn Executor) {
    let (operands, factors) = ([Operand::run(y.as_mut_ptr()); 2], [alpha; 2]);
    let pipeline = Pipeline::rule::<T>(Rule::Scale, &factors);
    // SAFETY: the slice is mutable, and it is the rule's one input.
    unsafe { pipeline.run_on_slices(y.len(), &operands, executor) };
}

/// `y = alpha · x + y`.
///
/// # Errors
///
/// If the lengths differ.
pub fn axpy<T: Element>(
    y: &mut [T],
    alpha: T::Acc,
    x: &[T],
    executor: &dyn Executor,
) -> Result<()> {
    update(y, Rule::Axpy, [alpha; 2], x, executor)
}

/// `y = alpha · x + beta · y`. If `beta` is zero, the old values of `y` are ignored.
///
/// # Errors
///
/// If the lengths differ.
pub fn axpby<T: Element>(
    y: &mut [T],
    alpha: T::Acc,
    x: &[T],
    beta: T::Acc,
    executor: &dyn Executor,
) -> Result<()> {
    update(y, Rule::axpby(beta), [alpha, beta], x, executor)
}

macro_rules! element_wise {
    ($($(#[$doc:meta])* $name:ident => $function:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        ///
        /// If the lengths differ.
        pub fn $name<T: Element>(y: &mut [T], x: &[T], executor: &dyn Executor) -> Result<()> {
            update(y, Rule::Map(Map::$function), [Element::ZERO; 2], x, executor)
        }
    )*};
}

element_wise! {
    /// `y = y + x`.
    add => Add;
    /// `y = y − x`.
    sub => Sub;
    /// `y = y · x`, element by element.
    mul => Mul;
    /// `y = y / x`, element by element, by the rules of [`over`](tilewise_core::Scalar::over).
    div => Div;
}

/// The sum of the elements.
pub fn sum<T: Element>(x: &[T], executor: &dyn Executor) -> T::Acc {
    with_terms(x, x, executor, |terms| terms.sum(Term::Sum))
}

/// The sum of the elements' [magnitudes](Element::magnitude): the 1-norm.
pub fn abs_sum<T: Element>(x: &[T], executor: &dyn Executor) -> f64 {
    with_terms(x, x, executor, |terms| terms.abs_sum())
}

/// `Σ xᵢ · yᵢ`.
///
/// # Errors
///
/// If the lengths differ.
pub fn dot<T: Element>(x: &[T], y: &[T], executor: &dyn Executor) -> Result<T::Acc> {
    same_length(x.len(), y.len())?;
    Ok(with_terms(x, y, executor, |terms| terms.sum(Term::Product)))
}

/// `Σ conj(xᵢ) · yᵢ`: the inner product of complex vectors, and [`dot`] for real ones.
///
/// # Errors
///
/// If the lengths differ.
pub fn dot_conjugated<T: Element>(x: &[T], y: &[T], executor: &dyn Executor) -> Result<T::Acc> {
    same_length(x.len(), y.len())?;
    Ok(with_terms(x, y, executor, |terms| {
        terms.sum(Term::ConjugatedProduct)
    }))
}

/// The Euclidean length. It is right even where the elements' squares overflow or vanish.
pub fn norm<T: Element>(x: &[T], executor: &dyn Executor) -> f64 {
    with_terms(x, x, executor, |terms| terms.norm())
}

/// `y = rule(y, x)`, or `y = rule(x)` if the rule has one input.
#[inline]
fn update<T: Element>(
    y: &mut [T],
    rule: Rule,
    factors: [T::Acc; 2],
    x: &[T],
    executor: &dyn Executor,
) -> Result<()> {
    same_length(y.len(), x.len())?;
    let out = Operand::run(y.as_mut_ptr());
    let operands = &[out, out, Operand::run(x.as_ptr())][2 - rule.inputs()..];
    // SAFETY: they are slices of this type and length, and the first is mutable.
    unsafe { Pipeline::rule::<T>(rule, &factors).run_on_slices(y.len(), operands, executor) };
    Ok(())
}

#[inline]
fn with_terms<T: Element, R>(
    x: &[T],
    y: &[T],
    executor: &dyn Executor,
    fold: impl FnOnce(Terms<'_, T>) -> R,
) -> R {
    let shape = [x.len().min(y.len())];
    let operands = [Operand::run(x.as_ptr()), Operand::run(y.as_ptr())];
    // SAFETY: both slices have that many elements of this type.
    fold(unsafe { Terms::new(&shape, operands, executor) })
}

#[inline]
fn same_length(expected: usize, found: usize) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(Error::LengthMismatch {
        shape: Shape::new([expected])?,
        found,
    })
}
