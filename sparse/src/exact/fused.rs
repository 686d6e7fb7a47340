//! Vector loops that compute with wrapping arithmetic, and measure their operands on the way.

use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf};
use tilewise_core::{Element, Map, MatrixView, Scalar};

use super::extremes::LaneExtremes;
use crate::lanes::Sums;

/// How many rows or columns are read side by side. A single stream does not use all of the memory's
/// bandwidth.
pub(super) const STREAMS: usize = 4;

/// Runs `$body` for each vector's worth of `0..$len`, as the range `$at`. Only the last can be short.
macro_rules! for_each_vector {
    ($at:ident in $len:expr, $lanes:expr => $body:block) => {
        let len = $len;
        for nth in 0..len / $lanes {
            let $at = nth * $lanes..(nth + 1) * $lanes;
            $body
        }
        let start = len - len % $lanes;
        if start < len {
            let $at = start..len;
            $body
        }
    };
}

/// The vector of `values`, with zeros in any lanes past their end.
#[inline(always)]
fn load<T: Element, S: Simd>(simd: S, values: &[T]) -> Sums<T, S> {
    match values.len() < Sums::<T, S>::LANES {
        true => T::load_wide_partial(simd, values),
        false => T::load_wide(simd, values),
    }
}

#[inline(always)]
fn store<V: Vector>(vector: V, target: &mut [V::Lane]) {
    match target.len() < V::LANES {
        true => vector.store_partial(target),
        false => vector.store(target),
    }
}

/// Multiplies a matrix whose rows or columns are contiguous by `x`, and returns the matrix's peak.
pub(super) struct Matvec<'a, T: Element> {
    /// Zeros at first.
    pub(super) sums: &'a mut [T::Acc],
    pub(super) a: MatrixView<'a, T>,
    pub(super) x: &'a [T],
    pub(super) is_by_rows: bool,
}

impl<T: Element> Kernel for Matvec<'_, T> {
    type Output = u128;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> u128 {
        let Self {
            sums,
            a,
            x,
            is_by_rows,
        } = self;
        let (lanes, mut extremes) = (Sums::<T, S>::LANES, [LaneExtremes::new(simd); 2]);
        if is_by_rows {
            for (group, sums) in sums.chunks_mut(STREAMS).enumerate() {
                let rows = streams(&a, group * STREAMS, x.len());
                let mut dots = [Sums::<T, S>::zero(simd); STREAMS];
                for_each_vector!(at in x.len(), lanes => {
                    let x = load(simd, &x[at.clone()]);
                    for nth in 0..STREAMS {
                        let values = load(simd, &rows[nth][at.clone()]);
                        dots[nth] = values.mul_add(x, dots[nth]);
                        extremes[nth % 2].see(values);
                    }
                });
                for (nth, dot) in dots.into_iter().enumerate() {
                    if let Some(sum) = sums.get_mut(nth) {
                        *sum = dot.sum();
                    }
                }
            }
        } else {
            let transpose = a.transposed();
            for (group, x) in x.chunks(STREAMS).enumerate() {
                let columns = streams(&transpose, group * STREAMS, sums.len());
                let mut factors = [Sums::<T, S>::zero(simd); STREAMS];
                for (nth, factor) in factors.iter_mut().enumerate() {
                    *factor = Vector::splat(simd, x.get(nth).copied().unwrap_or_default().widen());
                }
                for_each_vector!(at in sums.len(), lanes => {
                    let mut sum = match at.len() < lanes {
                        true => Vector::load_partial(simd, &sums[at.clone()]),
                        false => Vector::load(simd, &sums[at.clone()]),
                    };
                    for nth in 0..STREAMS {
                        let values = load(simd, &columns[nth][at.clone()]);
                        sum = values.mul_add(factors[nth], sum);
                        extremes[nth % 2].see(values);
                    }
                    store(sum, &mut sums[at]);
                });
            }
        }
        extremes[0].peak().max(extremes[1].peak())
    }
}

/// [`STREAMS`] rows from `first` on. The last row stands in for any that are beyond it.
#[inline(always)]
fn streams<'a, T: Element>(
    matrix: &'a MatrixView<'_, T>,
    first: usize,
    len: usize,
) -> [&'a [T]; STREAMS] {
    let mut rows = [&[][..]; STREAMS];
    for (nth, row) in rows.iter_mut().enumerate() {
        *row = &matrix
            .row((first + nth).min(matrix.rows() - 1))
            .unwrap_or_default()[..len];
    }
    rows
}

/// Writes the sums, differences or products of two vectors, and returns the vectors' peaks.
pub(super) struct Pairs<'a, A> {
    pub(super) out: &'a mut [A],
    pub(super) function: Map,
    pub(super) inputs: [&'a [A]; 2],
}

impl<A: Scalar> Kernel for Pairs<'_, A> {
    type Output = [u128; 2];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [u128; 2] {
        let (out, [x, y]) = (self.out, self.inputs);
        let (x, y, mut extremes) = (
            &x[..out.len()],
            &y[..out.len()],
            [LaneExtremes::new(simd); 2],
        );
        for_each_vector!(at in out.len(), VectorOf::<A, S>::LANES => {
            let (x, y) = (load(simd, &x[at.clone()]), load(simd, &y[at.clone()]));
            extremes[0].see(x);
            extremes[1].see(y);
            let result = match self.function {
                Map::Add => x + y,
                Map::Sub => x - y,
                _ => x * y,
            };
            store(result, &mut out[at]);
        });
        [extremes[0].peak(), extremes[1].peak()]
    }
}
