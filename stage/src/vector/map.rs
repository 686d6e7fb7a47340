//! Operations that set each element of `y` from itself and the same element of `x`.

use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{Element, Executor, Result, Scalar};

use super::{PIECE, same_length};

/// `y = value`.
pub fn fill<T: Element>(y: &mut [T], value: T, executor: &dyn Executor) {
    executor.for_each(y.chunks_mut(PIECE), |y| y.fill(value));
}

/// `y = x`.
///
/// # Errors
///
/// If the lengths differ.
pub fn copy<T: Element>(y: &mut [T], x: &[T], executor: &dyn Executor) -> Result<()> {
    same_length(y.len(), x.len())?;
    executor.for_each(y.chunks_mut(PIECE).zip(x.chunks(PIECE)), |(y, x)| {
        y.copy_from_slice(x);
    });
    Ok(())
}

/// `y = x`, converted by the rules of [`Element::cast`].
///
/// # Errors
///
/// If the lengths differ.
pub fn cast<T: Element, U: Element>(y: &mut [U], x: &[T], executor: &dyn Executor) -> Result<()> {
    zip(y, x, executor, |_, x| x.cast())
}

/// `y = alpha · y`.
pub fn scale<T: Element>(y: &mut [T], alpha: T::Acc, executor: &dyn Executor) {
    executor.for_each(y.chunks_mut(PIECE), |y| {
        let x = core::iter::repeat_n((), y.len());
        Isa::detect().run(Map {
            y,
            x,
            rule: |y: T, ()| T::narrow(alpha.times(y.widen())),
        });
    });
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
    widened(y, x, executor, move |y, x| alpha.times(x).plus(y))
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
    if beta == Element::ZERO {
        widened(y, x, executor, move |_, x| alpha.times(x))
    } else {
        widened(y, x, executor, move |y, x| {
            alpha.times(x).plus(beta.times(y))
        })
    }
}

macro_rules! element_wise {
    ($($(#[$doc:meta])* $name:ident => $rule:path;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        ///
        /// If the lengths differ.
        pub fn $name<T: Element>(y: &mut [T], x: &[T], executor: &dyn Executor) -> Result<()> {
            widened(y, x, executor, $rule)
        }
    )*};
}

element_wise! {
    /// `y = y + x`.
    add => Scalar::plus;
    /// `y = y − x`.
    sub => Scalar::minus;
    /// `y = y · x`, element by element.
    mul => Scalar::times;
    /// `y = y / x`, element by element, by the rules of [`Scalar::over`].
    div => Scalar::over;
}

fn widened<T: Element>(
    y: &mut [T],
    x: &[T],
    executor: &dyn Executor,
    rule: impl Fn(T::Acc, T::Acc) -> T::Acc + Copy + Sync,
) -> Result<()> {
    zip(y, x, executor, move |y, x| {
        T::narrow(rule(y.widen(), x.widen()))
    })
}

fn zip<Y: Element, X: Element>(
    y: &mut [Y],
    x: &[X],
    executor: &dyn Executor,
    rule: impl Fn(Y, X) -> Y + Copy + Sync,
) -> Result<()> {
    same_length(y.len(), x.len())?;
    executor.for_each(y.chunks_mut(PIECE).zip(x.chunks(PIECE)), |(y, x)| {
        Isa::detect().run(Map {
            y,
            x: x.iter().copied(),
            rule,
        });
    });
    Ok(())
}

/// A plain loop, which the compiler vectorises for the instruction set that it is run on.
struct Map<'a, Y, X, F> {
    y: &'a mut [Y],
    x: X,
    rule: F,
}

impl<Y: Copy, X: Iterator, F: Fn(Y, X::Item) -> Y> Kernel for Map<'_, Y, X, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (y, x) in self.y.iter_mut().zip(self.x) {
            *y = (self.rule)(*y, x);
        }
    }
}
