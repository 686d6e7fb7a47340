//! Folding runs of elements to one number.

use core::slice;

use tilewise_core::Element;
use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf};

use super::arithmetic::Arithmetic;

/// The sums that are in flight at once, to hide the latency of an addition.
const CHAINS: usize = 4;

/// The terms that a lane adds one after another, before its sum joins the total.
const CHAIN: usize = 128;

/// What is folded, for the elements `x` and `y` of the two runs. The first five give a sum of the
/// accumulator type, and the others an `f64`.
#[derive(Clone, Copy)]
pub(crate) enum Term {
    /// `Σ x`
    Sum,
    /// `Σ x · y`
    Product,
    /// `Σ conj(x) · y`
    ConjugatedProduct,
    /// The smallest `x`. The run must not be empty.
    Min,
    /// The largest `x`. The run must not be empty.
    Max,
    /// `Σ |x|`
    Magnitude,
    /// The largest `|x|` that is not NaN.
    LargestMagnitude,
    /// `Σ (|x| / unit)²`
    SquareOver(f64),
}

/// # Safety
///
/// Both runs must have `length` elements of type `T`, and `result` room for the term's result.
pub(super) unsafe fn fold<T: Element<Acc: Arithmetic>>(
    term: Term,
    [x, y]: [*const u8; 2],
    length: usize,
    result: *mut u8,
) {
    // SAFETY: the caller's promise.
    let [x, y]: [&[T]; 2] = unsafe {
        [
            slice::from_raw_parts(x.cast(), length),
            slice::from_raw_parts(y.cast(), length),
        ]
    };
    // SAFETY: the caller's promise.
    unsafe {
        match term {
            Term::Magnitude | Term::LargestMagnitude | Term::SquareOver(_) => {
                result.cast::<f64>().write(fold_magnitudes(term, x));
            }
            _ => result
                .cast::<T::Acc>()
                .write(Isa::detect().run(Fold { term, x, y })),
        }
    }
}

#[inline(never)]
fn fold_magnitudes<T: Element>(term: Term, x: &[T]) -> f64 {
    let magnitudes = x.iter().map(|x| x.magnitude());
    magnitudes.fold(0.0, |total, x| match term {
        Term::LargestMagnitude => x.max(total),
        Term::SquareOver(unit) => total + (x / unit) * (x / unit),
        _ => total + x,
    })
}

/// Invariant: the runs have the same length.
struct Fold<'a, T> {
    term: Term,
    x: &'a [T],
    y: &'a [T],
}

impl<T: Element<Acc: Arithmetic>> Kernel for Fold<'_, T> {
    type Output = T::Acc;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> T::Acc {
        match self.term {
            Term::Sum => self.add_up::<S, ALONE>(simd),
            Term::ConjugatedProduct if const { T::DTYPE.is_complex() } => {
                self.add_up::<S, CONJUGATED>(simd)
            }
            Term::Min if const { T::Acc::IS_ORDERED } => self.pick(simd, T::Acc::smaller),
            Term::Max if const { T::Acc::IS_ORDERED } => self.pick(simd, T::Acc::larger),
            _ => self.add_up::<S, PRODUCT>(simd),
        }
    }
}

/// The term is `x`.
const ALONE: u8 = 0;
/// The term is `x · y`.
const PRODUCT: u8 = 1;
/// The term is `conj(x) · y`.
const CONJUGATED: u8 = 2;

#[inline(always)]
fn add<V: Vector, const TERM: u8>(sum: V, x: V, y: V) -> V {
    match TERM {
        ALONE => sum + x,
        PRODUCT => x.mul_add(y, sum),
        _ => x.conj().mul_add(y, sum),
    }
}

impl<T: Element<Acc: Arithmetic>> Fold<'_, T> {
    #[inline(always)]
    fn add_up<S: Simd, const TERM: u8>(self, simd: S) -> T::Acc {
        let zero = VectorOf::<T::Acc, S>::zero(simd);
        let (lanes, length) = (VectorOf::<T::Acc, S>::LANES, self.x.len());
        let (step, mut total, mut start) = (CHAINS * lanes, zero, 0);
        while start + step <= length {
            let (mut sums, end) = ([zero; CHAINS], length.min(start + CHAIN * step));
            while start + step <= end {
                repeat!(nth < CHAINS => {
                    // SAFETY: the step ends within the runs.
                    let [x, y] = unsafe { self.load(simd, start + nth * lanes) };
                    sums[nth] = add::<_, TERM>(sums[nth], x, y);
                });
                start += step;
            }
            total = total + ((sums[0] + sums[1]) + (sums[2] + sums[3]));
        }
        while start + lanes <= length {
            // SAFETY: the vector ends within the runs.
            let [x, y] = unsafe { self.load(simd, start) };
            total = add::<_, TERM>(total, x, y);
            start += lanes;
        }
        if start < length {
            let x = T::load_wide_partial(simd, &self.x[start..]);
            let y = T::load_wide_partial(simd, &self.y[start..]);
            total = add::<_, TERM>(total, x, y);
        }
        total.sum()
    }

    /// The vectors at `start`, which must end within the runs.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, start: usize) -> [VectorOf<T::Acc, S>; 2] {
        let lanes = start..start + VectorOf::<T::Acc, S>::LANES;
        // SAFETY: the invariant, and the caller's promise.
        let (x, y) = unsafe {
            (
                self.x.get_unchecked(lanes.clone()),
                self.y.get_unchecked(lanes),
            )
        };
        [T::load_wide(simd, x), T::load_wide(simd, y)]
    }

    /// Reduces the run with `choose`, which picks the smaller or the larger of two elements.
    #[inline(always)]
    fn pick<S: Simd>(self, simd: S, choose: impl Fn(T::Acc, T::Acc) -> T::Acc) -> T::Acc {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let Some(last) = self.x.len().checked_sub(lanes) else {
            return pick_each(self.x, choose);
        };
        // The last vector may overlap the one before, since seeing an element twice does no harm.
        let (mut best, mut start) = (T::load_wide(simd, &self.x[last..]), 0);
        while start < last {
            let (mut lanes_of_best, new) =
                (best.lanes(), T::load_wide(simd, &self.x[start..]).lanes());
            repeat!(lane < lanes => lanes_of_best[lane] = choose(lanes_of_best[lane], new[lane]));
            best = Vector::load(simd, &lanes_of_best);
            start += lanes;
        }
        let mut best = best.lanes();
        repeat!(round < lanes.ilog2() => {
            let half = lanes >> (round + 1);
            repeat!(lane < half => best[lane] = choose(best[lane], best[lane + half]));
        });
        best[0]
    }
}

/// [`Fold::pick`] for less than a vector.
#[inline(never)]
fn pick_each<T: Element>(x: &[T], choose: impl Fn(T::Acc, T::Acc) -> T::Acc) -> T::Acc {
    x.iter()
        .map(|x| x.widen())
        .reduce(choose)
        .unwrap_or_default()
}
