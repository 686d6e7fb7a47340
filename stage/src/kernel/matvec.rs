//! A row vector times a matrix, reading the matrix once, in the order in which it lies.

use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf};
use tilewise_core::{Element, MatrixView, Scalar};

use super::Conversion;

/// The lines of the matrix that are read side by side.
const LINES: usize = if cfg!(target_os = "none") { 1 } else { 8 };

/// The elements of the vector that are converted at a time, on the stack.
const PIECE: usize = if cfg!(target_os = "none") { 32 } else { 1024 };

/// `sums += vector · matrix`, for a matrix with contiguous rows or contiguous columns.
pub(crate) struct MatrixVector<'a, T: Element> {
    pub(crate) sums: &'a mut [T::Acc],
    pub(crate) vector: MatrixView<'a, T>,
    pub(crate) matrix: MatrixView<'a, T>,
    /// Of the vector, and of the matrix.
    pub(crate) conversions: [Conversion<T::Acc>; 2],
    /// Whether to read the matrix by its columns.
    pub(crate) by_columns: bool,
}

impl<T: Element> Kernel for MatrixVector<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let ready = self.vector.downcast::<T::Acc>().ok();
        let ready = ready.filter(|_| self.conversions[0].is_none());
        let ready = ready.and_then(|vector| vector.as_slice());
        let mut converted;
        let (depth, step) = (self.vector.columns(), ready.map_or(PIECE, <[_]>::len));
        for start in (0..depth).step_by(step.max(1)) {
            let factors = if let Some(ready) = ready {
                ready
            } else {
                converted = [T::Acc::ZERO; PIECE];
                let piece = &mut converted[..PIECE.min(depth - start)];
                for (nth, factor) in piece.iter_mut().enumerate() {
                    let value = self.vector.get(0, start + nth).unwrap_or_default();
                    *factor = self.conversions[0].apply(value.widen());
                }
                piece
            };
            self.add(simd, factors, start);
        }
    }
}

impl<T: Element> MatrixVector<'_, T> {
    /// Adds `factors` times the rows from `start` on.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, factors: &[T::Acc], start: usize) {
        let matrix = self
            .matrix
            .block(start..start + factors.len(), 0..usize::MAX);
        let conversion = self.conversions[1];
        if self.by_columns {
            let columns = matrix.transposed();
            let (groups, rest) = self.sums.as_chunks_mut::<LINES>();
            for (nth, sums) in groups.iter_mut().enumerate() {
                dot(
                    simd,
                    sums,
                    lines(&columns, nth * LINES),
                    factors,
                    conversion,
                );
            }
            for (nth, sum) in rest.iter_mut().enumerate() {
                let line = lines(&columns, groups.len() * LINES + nth);
                dot(simd, core::array::from_mut(sum), line, factors, conversion);
            }
        } else {
            let (groups, rest) = factors.as_chunks::<LINES>();
            for (nth, &factors) in groups.iter().enumerate() {
                axpy(
                    simd,
                    self.sums,
                    lines(&matrix, nth * LINES),
                    factors,
                    conversion,
                );
            }
            for (nth, &factor) in rest.iter().enumerate() {
                let line = lines(&matrix, groups.len() * LINES + nth);
                axpy(simd, self.sums, line, [factor], conversion);
            }
        }
    }
}

#[inline(always)]
fn lines<'a, T: Element, const N: usize>(
    matrix: &'a MatrixView<'_, T>,
    first: usize,
) -> [&'a [T]; N] {
    let mut lines = [[].as_slice(); N];
    for (nth, line) in lines.iter_mut().enumerate() {
        *line = matrix.row(first + nth).expect("the lines are contiguous");
    }
    lines
}

/// Adds each line's dot product with `factors` to its sum.
#[inline(always)]
fn dot<S: Simd, T: Element, const N: usize>(
    simd: S,
    sums: &mut [T::Acc; N],
    mut lines: [&[T]; N],
    factors: &[T::Acc],
    conversion: Conversion<T::Acc>,
) {
    let lanes = VectorOf::<T::Acc, S>::LANES;
    let whole = factors.len() / lanes * lanes;
    for line in &mut lines {
        *line = &line[..factors.len()];
    }
    let mut partial = [VectorOf::<T::Acc, S>::zero(simd); N];
    for (nth, factors) in factors.chunks_exact(lanes).enumerate() {
        let factors = Vector::load(simd, factors);
        for (sum, line) in partial.iter_mut().zip(lines) {
            *sum = conversion
                .load(simd, &line[nth * lanes..][..lanes])
                .mul_add(factors, *sum);
        }
    }
    if whole < factors.len() {
        let factors = Vector::load_partial(simd, &factors[whole..]);
        for (sum, line) in partial.iter_mut().zip(lines) {
            *sum = conversion.load(simd, &line[whole..]).mul_add(factors, *sum);
        }
    }
    for (sum, partial) in sums.iter_mut().zip(partial) {
        *sum = sum.plus(partial.sum());
    }
}

/// Adds each line, times its factor, to `sums`.
#[inline(always)]
fn axpy<S: Simd, T: Element, const N: usize>(
    simd: S,
    sums: &mut [T::Acc],
    mut lines: [&[T]; N],
    factors: [T::Acc; N],
    conversion: Conversion<T::Acc>,
) {
    let lanes = VectorOf::<T::Acc, S>::LANES;
    let whole = sums.len() / lanes * lanes;
    for line in &mut lines {
        *line = &line[..sums.len()];
    }
    for (nth, sums) in sums.chunks_exact_mut(lanes).enumerate() {
        let mut sum = Vector::load(simd, sums);
        for (line, factor) in lines.into_iter().zip(factors) {
            sum = conversion
                .load(simd, &line[nth * lanes..][..lanes])
                .scaled_add(factor, sum);
        }
        sum.store(sums);
    }
    if whole < sums.len() {
        let mut sum = Vector::load_partial(simd, &sums[whole..]);
        for (line, factor) in lines.into_iter().zip(factors) {
            sum = conversion
                .load(simd, &line[whole..])
                .scaled_add(factor, sum);
        }
        sum.store_partial(&mut sums[whole..]);
    }
}
