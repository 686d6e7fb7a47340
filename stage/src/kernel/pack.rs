//! Copying a block of an operand into a stage, in the form that the micro-kernel reads.

use core::slice;

use tilewise_core::simd::{Kernel, MAX_LANES, Simd, Vector, VectorOf};
use tilewise_core::{Element, MatrixView, MatrixViewMut, Scalar};

use super::tile::widest;
use super::word::{has_masked_edges, masked};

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

    /// Makes an `i8` an unsigned byte, by adding 128.
    #[inline(always)]
    pub(super) fn unsigned() -> Self {
        Self {
            conjugate: false,
            zero_point: A::from_i64(i8::MIN.into()),
        }
    }

    /// The zero point, for an `A` that is `i32`.
    #[inline(always)]
    pub(super) fn integer_zero(&self) -> i32 {
        match A::DTYPE.is_integer() {
            true => self.zero_point.to_i64() as i32,
            false => 0,
        }
    }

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
    pub(crate) fn apply(&self, value: A) -> A {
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
    pub(super) fn load_partial<S: Simd, T: Element<Acc = A>>(
        &self,
        simd: S,
        source: &[T],
    ) -> A::Vector<S> {
        self.convert(simd, T::load_wide_partial(simd, source))
    }

    /// Like [`load_partial`](Self::load_partial), for the edge of a block, which is seldom met.
    /// Widening a padded copy is a little slower than widening each element, but far less code.
    #[inline(always)]
    fn load_edge<S: Simd, T: Element<Acc = A>>(&self, simd: S, source: &[T]) -> A::Vector<S> {
        if const { has_masked_edges::<T, S>() } {
            let padded = masked(simd, source, &Self::NONE);
            self.load(simd, bytemuck::cast_slice::<i32, T>(&padded))
        } else if const { size_of::<T>() < size_of::<A>() && S::REGISTERS >= 16 } {
            self.load(simd, &padded(source))
        } else {
            self.load_partial(simd, source)
        }
    }

    /// Loads and converts a vector's worth.
    #[inline(always)]
    pub(super) fn load<S: Simd, T: Element<Acc = A>>(&self, simd: S, source: &[T]) -> A::Vector<S> {
        self.convert(simd, T::load_wide(simd, source))
    }

    #[inline(always)]
    fn convert<S: Simd>(&self, simd: S, vector: A::Vector<S>) -> A::Vector<S> {
        if const { A::DTYPE.is_integer() } {
            vector - Vector::splat(simd, self.zero_point)
        } else if const { A::DTYPE.is_complex() } && self.conjugate {
            vector.conj()
        } else {
            vector
        }
    }
}

/// At most a vector's worth, followed by zeros.
#[inline(never)]
fn padded<T: Element>(source: &[T]) -> [T; MAX_LANES] {
    let mut copy = [T::ZERO; MAX_LANES];
    copy[..source.len()].copy_from_slice(source);
    copy
}

/// Fills `target` from `source`. The rows of both run along k; `target` has a contiguous axis.
pub(crate) struct Pack<'a, T: Element> {
    pub(crate) target: MatrixViewMut<'a, T::Acc>,
    pub(crate) source: MatrixView<'a, T>,
    pub(crate) conversion: Conversion<T::Acc>,
}

/// Packs one element into each word.
impl<T: Element> Kernel for Pack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        if self.target.strides()[1] != 1 {
            (self.target, self.source) = (self.target.transposed(), self.source.transposed());
        }
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let whole = S::REGISTERS >= 16 && self.source.columns() == widest::<T::Acc, S>() * lanes;
        if self.source.has_contiguous_rows() {
            if whole && self.target.has_contiguous_rows() {
                self.copy_band(simd);
            } else {
                self.copy_rows(simd);
            }
        } else if const { VectorOf::<T::Acc, S>::LANES >= 4 }
            && self.source.transposed().has_contiguous_rows()
        {
            self.transpose(simd);
        } else {
            self.gather();
        }
    }
}

impl<T: Element> Pack<'_, T> {
    /// Copies rows of the widest kernel's width, as those of a whole panel of B are.
    #[inline(always)]
    fn copy_band<S: Simd>(mut self, simd: S) {
        let (vectors, lanes) = const { (widest::<T::Acc, S>(), VectorOf::<T::Acc, S>::LANES) };
        let (source_stride, target_stride) = (self.source.strides()[0], self.target.strides()[0]);
        let (mut source, mut target) = (self.source.as_ptr(), self.target.as_mut_ptr());
        assert!(
            self.source.size() == self.target.size() && self.source.columns() == vectors * lanes
        );
        for _ in 0..self.source.rows() {
            for nth in 0..vectors {
                let column = nth * lanes;
                // SAFETY: both point at contiguous rows of that many vectors.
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
                let last = self.conversion.load_edge(simd, sources.remainder());
                last.store_partial(targets.into_remainder());
            }
        }
    }

    /// Transposes square blocks in registers, walking down the source's contiguous columns.
    #[inline(always)]
    fn transpose<S: Simd>(mut self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let [rows, columns] = self.source.size();
        for column in (0..columns).step_by(lanes) {
            for row in (0..rows).step_by(lanes) {
                let (down, across) = (row..row + lanes, column..column + lanes);
                let source = self.source.block(down.clone(), across.clone()).transposed();
                let target = self.target.view_mut().block(down, across);
                // Both branches make the same call, but in the first the sizes are constants, so
                // the compiler specialises it for whole blocks.
                #[allow(clippy::if_same_then_else)]
                if source.size() == [lanes; 2] && target.size() == [lanes; 2] {
                    transpose_block(simd, target, source, &self.conversion);
                } else {
                    transpose_block(simd, target, source, &self.conversion);
                }
            }
        }
    }

    /// Packs one element at a time, for any strides. It uses no vectors, so it is out of line and
    /// one copy serves every instruction set.
    #[inline(never)]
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
#[inline(always)]
fn transpose_block<S: Simd, T: Element>(
    simd: S,
    target: MatrixViewMut<'_, T::Acc>,
    source: MatrixView<'_, T>,
    conversion: &Conversion<T::Acc>,
) {
    let lanes = VectorOf::<T::Acc, S>::LANES;
    let mut vectors = [VectorOf::<T::Acc, S>::zero(simd); MAX_LANES];
    repeat!(nth < lanes => match source.row(nth) {
        Some(row) if row.len() >= lanes => vectors[nth] = conversion.load(simd, row),
        Some(row) => vectors[nth] = conversion.load_edge(simd, row),
        None => {}
    });
    transpose_vectors(target, vectors);
}

/// Writes the first `LANES` vectors to the columns of `target`, as far as it reaches.
///
/// Interleaving the first half of the vectors with the second rotates the bits of each element's
/// (vector, lane) index by one, so log₂(lanes) rounds swap the two.
#[inline(always)]
pub(super) fn transpose_vectors<V: Vector>(
    mut target: MatrixViewMut<'_, V::Lane>,
    mut vectors: [V; MAX_LANES],
) {
    let lanes = V::LANES;
    repeat!(round < lanes.ilog2() => {
        let old = vectors;
        repeat!(nth < lanes / 2 => {
            [vectors[2 * nth], vectors[2 * nth + 1]] = old[nth].interleave(old[lanes / 2 + nth]);
        });
    });
    repeat!(nth < lanes => match target.row_mut(nth) {
        Some(row) if row.len() >= lanes => vectors[nth].store(row),
        Some(row) => vectors[nth].store_partial(row),
        None => {}
    });
}
