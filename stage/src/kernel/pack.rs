//! Copying a block of an operand into a stage, in the form that the micro-kernel reads.

use core::slice;

use tilewise_core::simd::{Kernel, MAX_LANES, Simd, Vector, VectorOf};
use tilewise_core::{Element, MatrixView, MatrixViewMut, Scalar};

use super::{depth_per_element, pairs};

/// What is done to each element of an operand, once widened, before it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conversion<A> {
    pub(crate) conjugate: bool,
    pub(crate) zero_point: A,
}

impl<A: Scalar> Conversion<A> {
    pub(crate) const NONE: Self = Self {
        conjugate: false,
        zero_point: A::ZERO,
    };

    /// Whether it leaves every element as it is.
    #[inline(always)]
    pub(crate) fn is_none(&self) -> bool {
        if A::DTYPE.is_integer() {
            self.zero_point == A::ZERO
        } else {
            !(A::DTYPE.is_complex() && self.conjugate)
        }
    }

    #[inline(always)]
    pub(super) fn apply(&self, value: A) -> A {
        if A::DTYPE.is_integer() {
            value.minus(self.zero_point)
        } else if self.conjugate {
            value.conj()
        } else {
            value
        }
    }

    /// Loads and converts up to a vector's worth. Lanes beyond `source` hold a converted zero.
    #[inline(always)]
    pub(super) fn load<S: Simd, T: Element<Acc = A>>(&self, simd: S, source: &[T]) -> A::Vector<S> {
        let vector = if source.len() >= A::Vector::<S>::LANES {
            T::load_wide(simd, source)
        } else {
            T::load_wide_partial(simd, source)
        };
        if A::DTYPE.is_integer() {
            vector - Vector::splat(simd, self.zero_point)
        } else if self.conjugate {
            vector.conj()
        } else {
            vector
        }
    }
}

/// Fills `target` from `source`. The rows of both run along k; `target` has a contiguous axis.
pub(crate) struct Pack<'a, T: Element> {
    pub(crate) target: MatrixViewMut<'a, T::Acc>,
    pub(crate) source: MatrixView<'a, T>,
    pub(crate) conversion: Conversion<T::Acc>,
}

impl<T: Element> Kernel for Pack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { depth_per_element::<T>() == 2 } {
            pairs::pack(simd, self);
        } else {
            self.copy(simd);
        }
    }
}

impl<T: Element> Pack<'_, T> {
    /// Packs element for element.
    #[inline(always)]
    pub(super) fn copy<S: Simd>(mut self, simd: S) {
        if self.target.strides()[1] != 1 {
            (self.target, self.source) = (self.target.transposed(), self.source.transposed());
        }
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let widest = if S::REGISTERS >= 32 { 3 } else { 2 };
        let whole = S::REGISTERS >= 16 && self.source.columns() == widest * lanes;
        if self.source.has_contiguous_rows() {
            match (whole && self.target.has_contiguous_rows(), widest) {
                (true, 3) => self.copy_band::<S, 3>(simd),
                (true, _) => self.copy_band::<S, 2>(simd),
                (false, _) => self.copy_rows(simd),
            }
        } else if self.source.transposed().has_contiguous_rows() && lanes >= 4 {
            self.transpose(simd);
        } else {
            self.gather();
        }
    }

    /// Copies rows of `WIDTH` vectors, as those of a whole panel of B are.
    #[inline(always)]
    fn copy_band<S: Simd, const WIDTH: usize>(mut self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let (source_stride, target_stride) = (self.source.strides()[0], self.target.strides()[0]);
        let (mut source, mut target) = (self.source.as_ptr(), self.target.as_mut_ptr());
        assert!(self.source.size() == self.target.size() && self.source.columns() == WIDTH * lanes);
        for _ in 0..self.source.rows() {
            for nth in 0..WIDTH {
                let column = nth * lanes;
                // SAFETY: both point at contiguous rows of `WIDTH` vectors.
                unsafe {
                    let values = slice::from_raw_parts(source.add(column), lanes);
                    self.conversion.load(simd, values).write(target.add(column));
                }
            }
            source = source.wrapping_offset(source_stride);
            target = target.wrapping_offset(target_stride);
        }
    }

    #[inline(always)]
    fn copy_rows<S: Simd>(mut self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        for row in 0..self.source.rows() {
            let (Some(target), Some(source)) = (self.target.row_mut(row), self.source.row(row))
            else {
                unreachable!("both have contiguous rows");
            };
            let (mut targets, mut sources) =
                (target.chunks_exact_mut(lanes), source.chunks_exact(lanes));
            for (target, source) in (&mut targets).zip(&mut sources) {
                self.conversion.load(simd, source).store(target);
            }
            if !sources.remainder().is_empty() {
                let last = self.conversion.load(simd, sources.remainder());
                last.store_partial(targets.into_remainder());
            }
        }
    }

    /// Turns square blocks over in registers, walking down the source's contiguous columns.
    #[inline(always)]
    fn transpose<S: Simd>(mut self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let [rows, columns] = self.source.size();
        for column in (0..columns).step_by(lanes) {
            for row in (0..rows).step_by(lanes) {
                let (down, across) = (row..row + lanes, column..column + lanes);
                let source = self.source.block(down.clone(), across.clone()).transposed();
                let target = self.target.view_mut().block(down, across);
                // The same call twice: in the first, the compiler knows the sizes.
                #[allow(clippy::if_same_then_else)]
                if source.size() == [lanes; 2] && target.size() == [lanes; 2] {
                    transpose_block(simd, target, source, &self.conversion);
                } else {
                    transpose_block(simd, target, source, &self.conversion);
                }
            }
        }
    }

    #[inline(always)]
    fn gather(mut self) {
        for row in 0..self.source.rows() {
            let targets = self.target.row_mut(row).expect("its rows are contiguous");
            for (column, target) in targets.iter_mut().enumerate() {
                let value = self.source.get(row, column).unwrap_or_default();
                *target = self.conversion.apply(value.widen());
            }
        }
    }
}

/// Writes the rows of `source` to the columns of `target`; neither exceeds a vector either way.
///
/// Interleaving the first half of the vectors with the second rotates the bits of each element's
/// (vector, lane) index by one, so log₂(lanes) rounds swap the two.
#[inline(always)]
fn transpose_block<S: Simd, T: Element>(
    simd: S,
    mut target: MatrixViewMut<'_, T::Acc>,
    source: MatrixView<'_, T>,
    conversion: &Conversion<T::Acc>,
) {
    let lanes = VectorOf::<T::Acc, S>::LANES;
    let mut vectors = [VectorOf::<T::Acc, S>::zero(simd); MAX_LANES];
    for (row, vector) in vectors[..lanes].iter_mut().enumerate() {
        if let Some(row) = source.row(row) {
            *vector = conversion.load(simd, row);
        }
    }
    for _ in 0..lanes.ilog2() {
        let old = vectors;
        for nth in 0..lanes / 2 {
            [vectors[2 * nth], vectors[2 * nth + 1]] = old[nth].interleave(old[lanes / 2 + nth]);
        }
    }
    for (row, vector) in vectors[..lanes].iter().enumerate() {
        match target.row_mut(row) {
            Some(row) if row.len() >= lanes => vector.store(row),
            Some(row) => vector.store_partial(row),
            None => {}
        }
    }
}
