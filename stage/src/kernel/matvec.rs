//! A row vector times a matrix, reading the matrix once, in the order in which it lies.

use core::slice;

use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf};
use tilewise_core::{Element, MatrixView, Scalar};

use super::{Conversion, Panels};

/// The lines of the matrix that are read side by side.
const LINES: usize = if cfg!(target_os = "none") { 1 } else { 8 };

/// The elements of the vector that are converted at a time, on the stack.
const PIECE: usize = if cfg!(target_os = "none") { 32 } else { 1024 };

/// A matrix, and the order in which to read it, which is one in which it is contiguous.
#[derive(Clone, Copy)]
pub(crate) enum Traversal<'a, T: Element> {
    Rows(MatrixView<'a, T>),
    Columns(MatrixView<'a, T>),
    Panels(Panels<'a, T>),
}

/// `sums += vector · matrix`, for as many of the matrix's rows from `top` on as the vector is long.
pub(crate) struct MatrixVector<'a, T: Element> {
    pub(crate) sums: &'a mut [T::Acc],
    pub(crate) vector: MatrixView<'a, T>,
    pub(crate) matrix: Traversal<'a, T>,
    pub(crate) top: usize,
    /// The conversions of the vector's elements and of the matrix's.
    pub(crate) conversions: [Conversion<T::Acc>; 2],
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
                self.convert(simd, piece, start);
                piece
            };
            self.add(simd, factors, self.top + start);
        }
    }
}

impl<T: Element> MatrixVector<'_, T> {
    /// Fills `factors` from the vector's elements from `start` on.
    #[inline(always)]
    fn convert<S: Simd>(&self, simd: S, factors: &mut [T::Acc], start: usize) {
        let (lanes, conversion) = (VectorOf::<T::Acc, S>::LANES, self.conversions[0]);
        let mut nth = 0;
        if let Some(elements) = self.vector.as_slice().filter(|_| S::REGISTERS >= 16) {
            while nth + lanes <= factors.len() {
                conversion
                    .load(simd, &elements[start + nth..])
                    .store(&mut factors[nth..]);
                nth += lanes;
            }
        }
        convert_each(&mut factors[nth..], self.vector, start + nth, conversion);
    }

    /// Adds `factors` times the rows from `top` on.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, factors: &[T::Acc], top: usize) {
        let conversion = self.conversions[1];
        let matrix = match self.matrix {
            Traversal::Panels(panels) if cfg!(feature = "alloc") => {
                return panels.add_rows(simd, self.sums, factors, top, conversion);
            }
            Traversal::Panels(_) => unreachable!("packing needs a heap"),
            Traversal::Rows(matrix) | Traversal::Columns(matrix) => matrix,
        };
        let matrix = matrix.block(top..top + factors.len(), 0..usize::MAX);
        let mut nth = 0;
        if let Traversal::Columns(_) = self.matrix {
            let columns = &matrix.transposed();
            while nth + LINES <= self.sums.len() {
                Lines::<T, LINES>::new(columns, nth, &conversion).dot(
                    simd,
                    &mut self.sums[nth..],
                    factors,
                );
                nth += LINES;
            }
            while LINES > 1 && nth < self.sums.len() {
                Lines::<T, 1>::new(columns, nth, &conversion).dot(
                    simd,
                    &mut self.sums[nth..],
                    factors,
                );
                nth += 1;
            }
        } else {
            while nth + LINES <= factors.len() {
                Lines::<T, LINES>::new(&matrix, nth, &conversion).axpy(
                    simd,
                    self.sums,
                    &factors[nth..],
                );
                nth += LINES;
            }
            while LINES > 1 && nth < factors.len() {
                Lines::<T, 1>::new(&matrix, nth, &conversion).axpy(
                    simd,
                    self.sums,
                    &factors[nth..],
                );
                nth += 1;
            }
        }
    }
}

#[inline(never)]
fn convert_each<T: Element>(
    factors: &mut [T::Acc],
    vector: MatrixView<'_, T>,
    start: usize,
    conversion: Conversion<T::Acc>,
) {
    for (nth, factor) in factors.iter_mut().enumerate() {
        *factor = conversion.apply(vector.get(0, start + nth).unwrap_or_default().widen());
    }
}

/// `N` contiguous rows of a matrix.
#[derive(Clone, Copy)]
struct Lines<'a, T: Element, const N: usize> {
    /// Invariant: each is the start of `length` elements.
    starts: [*const T; N],
    length: usize,
    conversion: &'a Conversion<T::Acc>,
}

impl<'a, T: Element, const N: usize> Lines<'a, T, N> {
    #[inline(always)]
    fn new(matrix: &MatrixView<'a, T>, first: usize, conversion: &'a Conversion<T::Acc>) -> Self {
        assert!(matrix.has_contiguous_rows() && first + N <= matrix.rows());
        let mut starts = [matrix.as_ptr(); N];
        repeat!(nth < N => {
            let offset = matrix.strides()[0].wrapping_mul((first + nth) as isize);
            starts[nth] = starts[nth].wrapping_offset(offset);
        });
        Self {
            starts,
            length: matrix.columns(),
            conversion,
        }
    }

    /// Loads the vector at `start` in the `nth` line. The vector must end within the line.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, nth: usize, start: usize) -> VectorOf<T::Acc, S> {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        // SAFETY: the invariant, and the caller's promise.
        let elements = unsafe { slice::from_raw_parts(self.starts[nth].add(start), lanes) };
        self.conversion.load(simd, elements)
    }

    /// What is left of the `nth` line after its whole vectors.
    #[inline(always)]
    fn load_rest<S: Simd>(&self, simd: S, nth: usize) -> VectorOf<T::Acc, S> {
        let count = self.length % VectorOf::<T::Acc, S>::LANES;
        // SAFETY: the invariant.
        let rest =
            unsafe { slice::from_raw_parts(self.starts[nth].add(self.length - count), count) };
        self.conversion.load_partial(simd, rest)
    }

    /// Adds each line's dot product with `factors` to its sum.
    #[inline(always)]
    fn dot<S: Simd>(self, simd: S, sums: &mut [T::Acc], factors: &[T::Acc]) {
        let (lanes, factors) = (VectorOf::<T::Acc, S>::LANES, &factors[..self.length]);
        let (mut partial, mut start) = ([VectorOf::<T::Acc, S>::zero(simd); N], 0);
        while start + lanes <= self.length {
            // SAFETY: the factors are as long as the lines, and the vector ends within them.
            unsafe {
                let factors = Vector::read(simd, factors.as_ptr().add(start));
                repeat!(nth < N => partial[nth] = self.load(simd, nth, start).mul_add(factors, partial[nth]));
            }
            start += lanes;
        }
        if start < self.length {
            let factors = Vector::load_partial(simd, &factors[start..]);
            repeat!(nth < N => partial[nth] = self.load_rest(simd, nth).mul_add(factors, partial[nth]));
        }
        let sums = &mut sums[..N];
        repeat!(nth < N => sums[nth] = sums[nth].plus(partial[nth].sum()));
    }

    /// Adds each line, times its factor, to `sums`.
    #[inline(always)]
    fn axpy<S: Simd>(self, simd: S, sums: &mut [T::Acc], factors: &[T::Acc]) {
        let (lanes, sums) = (VectorOf::<T::Acc, S>::LANES, &mut sums[..self.length]);
        let factors = *factors.first_chunk::<N>().expect("each line has a factor");
        let mut start = 0;
        while start + lanes <= self.length {
            // SAFETY: the sums are as long as the lines, and the vector ends within them.
            unsafe {
                let mut sum = Vector::read(simd, sums.as_ptr().add(start));
                repeat!(nth < N => sum = self.load(simd, nth, start).scaled_add(factors[nth], sum));
                sum.write(sums.as_mut_ptr().add(start));
            }
            start += lanes;
        }
        if start < self.length {
            let mut sum = Vector::load_partial(simd, &sums[start..]);
            repeat!(nth < N => sum = self.load_rest(simd, nth).scaled_add(factors[nth], sum));
            sum.store_partial(&mut sums[start..]);
        }
    }
}
