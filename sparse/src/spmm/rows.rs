//! The SpMM kernel: a strip of an output row stays in registers while the sparse row passes, and is
//! stored once. Rows with the same columns go together and share their loads of B.
//!
//! Every sum takes its products in the row's order, so neither strips nor groups change its bits.
#![allow(unsafe_code)]

use tilewise_core::simd::{Kernel, Simd, Vector, prefetch};
use tilewise_core::{Element, MatrixView, MatrixViewMut};

use crate::lanes::{Sums, centred, centred_lanes};
use crate::{CsrView, SparseIndex};

/// A `b` of more bytes than this does not stay in the second-level cache, and is prefetched.
const PREFETCH_ABOVE: usize = 1 << 20;
/// How many entries ahead it is prefetched.
const PREFETCH_DISTANCE: usize = 12;
const CACHE_LINE: usize = 64;

/// Overwrites `sums` with the rows of `a · b` from `first` on. Both must have contiguous rows.
pub(super) struct Rows<'a, T: Element, I> {
    pub a: CsrView<'a, T, I>,
    /// Whether each row has the columns of the one above. May be empty.
    pub repeats: &'a [bool],
    pub first: usize,
    pub b: MatrixView<'a, T>,
    pub zero_points: [T::Acc; 2],
    pub sums: MatrixViewMut<'a, T::Acc>,
}

impl<T: Element, I: SparseIndex> Kernel for Rows<'_, T, I> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        // `strip` reads B on the strength of this.
        assert!(
            self.b.has_contiguous_rows()
                && self.b.size() == [self.a.shape().1, self.sums.columns()]
        );
        let (lanes, [height, width]) = (Sums::<T, S>::LANES, self.sums.size());
        // A microcontroller has neither the registers nor the flash for the larger strips.
        let roomy = S::REGISTERS >= 16;
        let mut top = 0;
        while top < height {
            let repeats = |below: usize| {
                roomy
                    && top + below < height
                    && self.repeats.get(self.first + top + below) == Some(&true)
            };
            let group = if !repeats(1) {
                1
            } else if repeats(2) {
                3
            } else {
                2
            };
            let mut shared = 0;
            while group > 1 && width - shared >= 4 * lanes {
                shared += match group {
                    2 => self.strip::<S, 2, 4, false>(simd, top, shared),
                    _ => self.strip::<S, 3, 4, false>(simd, top, shared),
                };
            }
            for row in top..top + group {
                let mut left = shared;
                while left < width {
                    left += match (width - left) / lanes {
                        8.. if roomy => self.strip::<S, 1, 8, false>(simd, row, left),
                        4.. if roomy => self.strip::<S, 1, 4, false>(simd, row, left),
                        2.. if roomy => self.strip::<S, 1, 2, false>(simd, row, left),
                        1.. => self.strip::<S, 1, 1, false>(simd, row, left),
                        0 => self.strip::<S, 1, 1, true>(simd, row, left),
                    };
                }
            }
            top += group;
        }
    }
}

impl<T: Element, I: SparseIndex> Rows<'_, T, I> {
    /// Writes `ROWS` rows by `VECTORS` vectors, or by the last few columns, and returns that width.
    #[inline(always)]
    fn strip<S: Simd, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
        &mut self,
        simd: S,
        top: usize,
        left: usize,
    ) -> usize {
        let (lanes, [a_zero, b_zero]) = (Sums::<T, S>::LANES, self.zero_points);
        let width = if PARTIAL {
            self.b.columns() - left
        } else {
            VECTORS * lanes
        };
        assert!(left + width <= self.b.columns());
        let (origin, stride) = (self.b.as_ptr().wrapping_add(left), self.b.strides()[0]);
        let row_of_b = |col: I| origin.wrapping_offset(col.index() as isize * stride);

        let span = self.a.span(self.first + top..self.first + top + 1);
        let cols = &self.a.indices()[span.clone()];
        let mut values = [&[][..]; ROWS];
        for (row, values) in values.iter_mut().enumerate() {
            *values = &self.a.values()[span.start + row * cols.len()..][..cols.len()];
        }
        let is_far =
            self.b.rows().saturating_mul(stride.unsigned_abs()) > PREFETCH_ABOVE / size_of::<T>();
        let ahead = self
            .a
            .indices()
            .get(span.start + PREFETCH_DISTANCE..)
            .filter(|_| is_far && ROWS == 1)
            .unwrap_or_default();

        let mut totals = [[Sums::<T, S>::zero(simd); VECTORS]; ROWS];
        for (entry, &col) in cols.iter().enumerate() {
            if let Some(&col) = ahead.get(entry) {
                for byte in (0..VECTORS * lanes * size_of::<T>()).step_by(CACHE_LINE) {
                    prefetch(row_of_b(col).wrapping_byte_add(byte));
                }
            }
            // SAFETY: a validated matrix's columns are rows of B, which are contiguous and have
            // `left + width` elements.
            let b = unsafe { core::slice::from_raw_parts(row_of_b(col), width) };
            for vector in 0..VECTORS {
                let b = if PARTIAL {
                    T::load_wide_partial(simd, b)
                } else {
                    T::load_wide(simd, &b[vector * lanes..])
                };
                let b = centred_lanes(b, b_zero);
                for (totals, values) in totals.iter_mut().zip(values) {
                    totals[vector] = b.scaled_add(centred(values[entry], a_zero), totals[vector]);
                }
            }
        }
        for (row, totals) in totals.iter().enumerate() {
            let sums = &mut self.sums.row_mut(top + row).unwrap_or_default()[left..][..width];
            for (vector, total) in totals.iter().enumerate() {
                if PARTIAL {
                    total.store_partial(sums);
                } else {
                    total.store(&mut sums[vector * lanes..]);
                }
            }
        }
        width
    }
}
