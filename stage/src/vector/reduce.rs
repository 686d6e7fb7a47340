//! Operations that sum a vector to one number, in an order that only its length decides.

use core::ops::Range;

use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf};
use tilewise_core::{DType, Element, Executor, Result, Scalar};

use super::{PIECE, same_length};

/// The most parts that a vector is summed in, and so the most threads.
const PARTS: usize = if cfg!(target_os = "none") { 1 } else { 64 };

/// The sums that are in flight at once, to hide the latency of an addition.
const CHAINS: usize = 4;

/// The sum of the elements.
pub fn sum<T: Element>(x: &[T], executor: &dyn Executor) -> T::Acc {
    sum_terms::<T, ALONE>(x, x, executor)
}

/// The sum of the elements' [magnitudes](Element::magnitude): the 1-norm.
pub fn abs_sum<T: Element>(x: &[T], executor: &dyn Executor) -> f64 {
    by_parts(x.len(), executor, |part| {
        x[part].iter().map(|x| x.magnitude()).fold(0.0, f64::plus)
    })
}

/// `Σ xᵢ · yᵢ`.
///
/// # Errors
///
/// If the lengths differ.
pub fn dot<T: Element>(x: &[T], y: &[T], executor: &dyn Executor) -> Result<T::Acc> {
    same_length(x.len(), y.len())?;
    Ok(sum_terms::<T, PRODUCT>(x, y, executor))
}

/// `Σ conj(xᵢ) · yᵢ`: the inner product of complex vectors, and [`dot`] for real ones.
///
/// # Errors
///
/// If the lengths differ.
pub fn dot_conjugated<T: Element>(x: &[T], y: &[T], executor: &dyn Executor) -> Result<T::Acc> {
    same_length(x.len(), y.len())?;
    Ok(sum_terms::<T, CONJUGATED>(x, y, executor))
}

/// The Euclidean length. It is right even where the elements' squares overflow or vanish.
pub fn norm<T: Element>(x: &[T], executor: &dyn Executor) -> f64 {
    let single = matches!(T::Acc::DTYPE, DType::F32 | DType::C32);
    // From here up, squares that have underflowed are too small to count.
    let trusted = if single { 1e-20 } else { 1e-280 }..f64::INFINITY;
    if !T::DTYPE.is_integer() {
        let squares = sum_terms::<T, CONJUGATED>(x, x, executor).to_f64();
        if trusted.contains(&squares) {
            return libm::sqrt(squares);
        }
    }
    let largest = x.iter().map(|x| x.magnitude()).fold(0.0, f64::max);
    let unit = if largest > 0.0 && largest.is_finite() {
        largest
    } else {
        1.0
    };
    let square = |x: &T| (x.magnitude() / unit) * (x.magnitude() / unit);
    let squares = by_parts(x.len(), executor, |part| {
        x[part].iter().map(square).fold(0.0, f64::plus)
    });
    unit * libm::sqrt(squares)
}

fn sum_terms<T: Element, const TERM: u8>(x: &[T], y: &[T], executor: &dyn Executor) -> T::Acc {
    by_parts(x.len(), executor, |part| {
        Isa::detect().run(Sum::<T, TERM> {
            x: &x[part.clone()],
            y: &y[part],
        })
    })
}

fn by_parts<A: Scalar>(
    length: usize,
    executor: &dyn Executor,
    sum: impl Fn(Range<usize>) -> A + Sync,
) -> A {
    if length <= PIECE {
        return sum(0..length);
    }
    let step = length.div_ceil(PARTS).next_multiple_of(PIECE);
    let mut sums = [A::ZERO; PARTS];
    executor.for_each(
        sums.iter_mut().zip((0..length).step_by(step)),
        |(slot, start)| {
            *slot = sum(start..length.min(start + step));
        },
    );
    sums.into_iter().fold(A::ZERO, A::plus)
}

/// The term is `x`.
const ALONE: u8 = 0;
/// The term is `x · y`.
const PRODUCT: u8 = 1;
/// The term is `conj(x) · y`.
const CONJUGATED: u8 = 2;

struct Sum<'a, T, const TERM: u8> {
    x: &'a [T],
    y: &'a [T],
}

impl<T: Element, const TERM: u8> Sum<'_, T, TERM> {
    #[inline(always)]
    fn add<V: Vector>(sum: V, x: V, y: V) -> V {
        match TERM {
            ALONE => sum + x,
            PRODUCT => x.mul_add(y, sum),
            _ => x.conj().mul_add(y, sum),
        }
    }
}

impl<T: Element, const TERM: u8> Kernel for Sum<'_, T, TERM> {
    type Output = T::Acc;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> T::Acc {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let (x, y) = (
            self.x.chunks_exact(CHAINS * lanes),
            self.y.chunks_exact(CHAINS * lanes),
        );
        let rest = x.remainder().chunks(lanes).zip(y.remainder().chunks(lanes));
        let mut sums = [VectorOf::<T::Acc, S>::zero(simd); CHAINS];
        for (x, y) in x.zip(y) {
            for (nth, sum) in sums.iter_mut().enumerate() {
                let (x, y) = (&x[nth * lanes..], &y[nth * lanes..]);
                *sum = Self::add(*sum, T::load_wide(simd, x), T::load_wide(simd, y));
            }
        }
        let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (x, y) in rest {
            sum = Self::add(
                sum,
                T::load_wide_partial(simd, x),
                T::load_wide_partial(simd, y),
            );
        }
        sum.sum()
    }
}
