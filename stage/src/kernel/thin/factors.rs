//! Converting the few rows of a thin product into the words that its kernels multiply.

use core::marker::PhantomData;

use tilewise_core::simd::{Kernel, MAX_LANES, Simd, Vector};
use tilewise_core::{DType, Element, MatrixView, Scalar};

use super::decode::Decoder;
use crate::kernel::Conversion;
use crate::kernel::word::{MOST_TERMS, WidePair, Word, Words, load_along, recast};

/// The converted rows. Each vector of a row's stored words has become its decoder's `PARTS`
/// vectors, one after another. The last of them is padded with zeros.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a, A> {
    /// Invariant: this many rows, `stride` apart, hold whole vectors for `depth` steps along k.
    start: *const A,
    stride: isize,
    pub(super) rows: usize,
    pub(super) depth: usize,
    borrow: PhantomData<&'a [A]>,
}

impl<'a, A: Scalar> Factors<'a, A> {
    /// Rows that need no converting, with their terms dealt out to the parts as `D` deals the weights'.
    #[inline(always)]
    pub(super) fn dealt<D: Decoder>(
        source: MatrixView<'_, A>,
        room: &'a mut [A],
        lanes: usize,
    ) -> Self {
        let ([rows, depth], unit) = (source.size(), D::PARTS * lanes);
        let length = depth.next_multiple_of(unit);
        for row in 0..rows {
            for step in 0..length {
                let part = match cfg!(target_endian = "little") {
                    true => step % D::PARTS,
                    false => D::PARTS - 1 - step % D::PARTS,
                };
                let place = Self::place::<D>(step / D::PARTS, lanes) + part * lanes;
                room[row * length + place] = source.get(row, step).unwrap_or_default();
            }
        }
        Self {
            start: room.as_ptr(),
            stride: length as isize,
            rows,
            depth,
            borrow: PhantomData,
        }
    }

    /// Where a row starts. Any row beyond the last stands for the last.
    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> *const A {
        let row = row.min(self.rows - 1);
        self.start.wrapping_offset(row as isize * self.stride)
    }

    /// Where in a row the first part of the stored word number `word` lies. Each further part lies
    /// `lanes` further on.
    #[inline(always)]
    pub(super) fn place<D: Decoder>(word: usize, lanes: usize) -> usize {
        word + word / lanes * lanes * (D::PARTS - 1)
    }
}

/// The kernel that makes [`Factors`].
pub(super) struct Convert<'a, 's, T: Element, D> {
    rows: MatrixView<'a, T>,
    conversions: [Conversion<T::Acc>; 2],
    room: &'a mut [T::Acc],
    sums: &'s mut [T::Acc],
    stride: usize,
    decoder: PhantomData<D>,
}

impl<'a, T: Element, D> Convert<'a, '_, T, D> {
    /// The conversions are those of the rows and of the weights.
    pub(super) fn new(
        rows: MatrixView<'a, T>,
        conversions: [Conversion<T::Acc>; 2],
        room: &'a mut [T::Acc],
    ) -> Self {
        Self {
            rows,
            conversions,
            room,
            sums: &mut [],
            stride: 0,
            decoder: PhantomData,
        }
    }

    /// Also corrects the product's sums for the zero point of `i8` weights.
    pub(super) fn correcting(self, sums: &mut [T::Acc], stride: usize) -> Convert<'a, '_, T, D> {
        Convert {
            sums,
            stride,
            ..self
        }
    }
}

impl<'a, T: Element, D: Decoder> Kernel for Convert<'a, '_, T, D> {
    type Output = Factors<'a, T::Acc>;

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) -> Self::Output {
        let ([rows, depth], lanes) = (self.rows.size(), Words::<T, S>::LANES);
        let factors = |start, stride| Factors {
            start,
            stride,
            rows,
            depth,
            borrow: PhantomData,
        };
        if let Ok(ready) = self.rows.downcast::<T::Acc>()
            && ready.has_contiguous_rows()
            && depth.is_multiple_of(lanes)
            && self.conversions[0].is_none()
        {
            return factors(ready.as_ptr(), ready.strides()[0]);
        }
        let length = depth.div_ceil(D::Stored::TERMS * lanes) * D::PARTS * lanes;
        for row in 0..rows {
            self.convert(simd, row, length);
            if const { matches!(T::DTYPE, DType::I8) } {
                self.correct(simd, row, length);
            }
        }
        factors(self.room.as_ptr(), length as isize)
    }
}

impl<T: Element, D: Decoder> Convert<'_, '_, T, D> {
    #[inline(always)]
    fn convert<S: Simd>(&mut self, simd: S, row: usize, length: usize) {
        let (lanes, conversion) = (Words::<T, S>::LANES, &self.conversions[0]);
        let vectors = self.room[row * length..][..length].chunks_exact_mut(D::PARTS * lanes);
        for (nth, target) in vectors.enumerate() {
            let corner = [row, nth * D::Stored::TERMS * lanes];
            if const { D::PARTS > 1 && matches!(T::DTYPE, DType::I8) } {
                // A byte has no room for a zero point, so it is subtracted once they are split.
                let bytes = Self::bytes(simd, self.rows, corner, conversion);
                let parts = D::split::<T, S>(bytes);
                repeat!(part < D::PARTS => {
                    let pairs = recast::<_, S::I32>(parts[part]);
                    let centred = WidePair::centre(pairs, conversion.integer_zero());
                    recast::<_, Words<T, S>>(centred).store(&mut target[part * lanes..]);
                });
            } else {
                let stored = load_along::<D::Stored, T, S>(simd, &self.rows, corner, conversion);
                let parts = D::split::<T, S>(stored);
                repeat!(part < D::PARTS => parts[part].store(&mut target[part * lanes..]));
            }
        }
    }

    /// A vector of a row's bytes as they are, padded with the zero point.
    #[inline(always)]
    fn bytes<S: Simd>(
        simd: S,
        rows: MatrixView<'_, T>,
        corner: [usize; 2],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        // Loading a quad pads it with the zero point and then flips the zero point's bits in it,
        // so flipping them again restores both the elements and the padding.
        let flipped = load_along::<D::Stored, T, S>(simd, &rows, corner, conversion);
        let flips = bytemuck::cast([conversion.integer_zero() as i8; 4]);
        recast(recast::<_, S::I32>(flipped) ^ Vector::splat(simd, flips))
    }

    /// The kernels multiply by `w − loaded`, where `loaded` is the zero point that the decoder
    /// loads with, and not by `w − wanted`. So a row's sums lack `(loaded − wanted) · Σ factors`.
    #[inline(always)]
    fn correct<S: Simd>(&mut self, simd: S, row: usize, length: usize) {
        let wanted = self.conversions[1];
        let loaded = D::conversion::<T, S>(wanted);
        if loaded.zero_point == wanted.zero_point {
            return;
        }
        let ones = D::Word::along(simd, &[T::ONE; MOST_TERMS * MAX_LANES], &Conversion::NONE);
        let mut total = Words::<T, S>::zero(simd);
        for words in self.room[row * length..][..length].chunks_exact(Words::<T, S>::LANES) {
            let words = Vector::load(simd, words);
            // SAFETY: only `multiply` runs this kernel, and its caller vouches for the extension.
            total = unsafe { D::Word::add_products::<T::Acc, S>(total, ones, words) };
        }
        let lacking = total
            .sum()
            .times(loaded.zero_point.minus(wanted.zero_point));
        for sum in &mut self.sums[row * self.stride..][..self.stride] {
            *sum = sum.plus(lacking);
        }
    }
}
