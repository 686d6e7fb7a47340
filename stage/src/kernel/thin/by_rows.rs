//! The thin kernel for weights whose rows are contiguous.
//!
//! Memory serves long runs fastest, so the kernel sweeps a band of a few rows from left to right.
//! It holds one cell of the band in registers, decoded, and adds it to each row of sums in turn.

use core::marker::PhantomData;
use core::slice;

use tilewise_core::simd::{Kernel, Simd, Vector, prefetch_far};
use tilewise_core::{Element, MatrixView};

use super::Job;
use super::decode::{Decoder, MOST_PARTS};
use super::factors::Factors;
use crate::kernel::word::{Quad, Word, Words, load_across, load_rest, read_across};
use crate::kernel::{CACHE_LINE, Conversion};

/// The most vectors across a cell, and the most words down it.
const WIDEST: usize = 4;
const DEEPEST: usize = 8;

/// About how many bytes of weights lie between a prefetch and its use.
const BYTES_AHEAD: usize = 16 << 10;

/// The kernel for any number of rows, or for only `ONE`.
///
/// Invariant: the CPU has any extension that `D` multiplies with.
pub(super) struct ByRows<'a, T: Element, D, const ONE: bool> {
    job: Job<'a, T>,
    weights: MatrixView<'a, T>,
    decoder: PhantomData<D>,
}

impl<'a, T: Element, D: Decoder, const ONE: bool> ByRows<'a, T, D, ONE> {
    const TERMS: usize = D::Stored::TERMS;

    /// The vectors across a cell. Bytes take more, so that a cell covers more of a cache line.
    const WIDTH: usize = if Self::TERMS == Quad::TERMS {
        WIDEST
    } else {
        2
    };

    /// # Safety
    ///
    /// The invariant must hold.
    pub(super) unsafe fn new(job: Job<'a, T>, weights: MatrixView<'a, T>) -> Self {
        assert!(weights.has_contiguous_rows() && weights.rows() == job.factors.depth);
        Self {
            job,
            weights,
            decoder: PhantomData,
        }
    }

    /// The words down a cell, which then fills half of the registers. A single row need not keep the
    /// cell, so its cell can be twice as deep.
    const fn depth<S: Simd>() -> usize {
        (S::REGISTERS / if ONE { 1 } else { 2 }).div_ceil(Self::WIDTH * D::PARTS)
    }
}

impl<T: Element, D: Decoder, const ONE: bool> Kernel for ByRows<'_, T, D, ONE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let ([rows, columns], lanes) = (self.weights.size(), Words::<T, S>::LANES);
        let (depth, cell) = (const { Self::depth::<S>() }, Self::WIDTH * lanes);
        let job = &self.job;
        assert!(job.stride >= columns.next_multiple_of(lanes));
        assert!(job.sums.len() >= job.factors.rows * job.stride);
        let conversion = D::conversion::<T, S>(job.conversion);
        let rows_ahead = (BYTES_AHEAD / (columns * size_of::<T>()).max(1)).max(depth * Self::TERMS);
        let ahead = (job.next).map(|_| self.weights.strides()[0].wrapping_mul(rows_ahead as isize));

        let mut word = 0;
        while (word + depth) * Self::TERMS <= rows {
            let mut left = 0;
            while left + cell <= columns {
                if let Some(ahead) = ahead {
                    self.fetch::<S>([word, left], ahead);
                }
                // SAFETY: the cell lies within the weights.
                unsafe { self.add_cell::<S, true, true>(simd, [word, left], &conversion) };
                left += cell;
            }
            while left < columns {
                // SAFETY: the cell's words and its first column lie within the weights.
                unsafe { self.add_cell::<S, true, false>(simd, [word, left], &conversion) };
                left += lanes;
            }
            word += depth;
        }
        for word in word..rows.div_ceil(Self::TERMS) {
            for left in (0..columns).step_by(lanes) {
                // SAFETY: as above.
                unsafe { self.add_cell::<S, false, false>(simd, [word, left], &conversion) };
            }
        }
    }
}

impl<T: Element, D: Decoder, const ONE: bool> ByRows<'_, T, D, ONE> {
    #[inline(always)]
    fn address(&self, word: usize, column: usize) -> *const T {
        let down = self.weights.strides()[0].wrapping_mul((word * Self::TERMS) as isize);
        let row = self.weights.as_ptr().wrapping_offset(down);
        row.wrapping_add(column)
    }

    /// Prefetches the cache lines that lie `ahead` elements beyond those that a cell starts.
    #[inline(always)]
    fn fetch<S: Simd>(&self, [word, left]: [usize; 2], ahead: isize) {
        let bytes = Self::WIDTH * Words::<T, S>::LANES * size_of::<T>();
        if (left * size_of::<T>()).is_multiple_of(CACHE_LINE) {
            let mut row = self.address(word, left).wrapping_offset(ahead);
            repeat!(nth < const { Self::depth::<S>() * Self::TERMS } => {
                repeat!(line < bytes.div_ceil(CACHE_LINE) => {
                    prefetch_far(row.wrapping_byte_add(line * CACHE_LINE));
                });
                row = row.wrapping_offset(self.weights.strides()[0]);
            });
        }
    }

    /// Adds the cell whose corner is at this word and column to every row of sums. A cell that is
    /// not `DEEP` has one word, and one that is not `WIDE` has one vector.
    ///
    /// # Safety
    ///
    /// A `WIDE` cell must lie within the weights. Any other may overhang by part of a vector and
    /// part of a word.
    #[inline(always)]
    unsafe fn add_cell<S: Simd, const DEEP: bool, const WIDE: bool>(
        &mut self,
        simd: S,
        [word, left]: [usize; 2],
        conversion: &Conversion<T::Acc>,
    ) {
        let (zero, lanes) = (Words::<T, S>::zero(simd), Words::<T, S>::LANES);
        let depth = const { if DEEP { Self::depth::<S>() } else { 1 } };
        let width = const { if WIDE { Self::WIDTH } else { 1 } };
        let mut cell = [[[zero; MOST_PARTS]; WIDEST]; DEEPEST];
        repeat!(down < depth => {
            let (corner, stride) = (self.address(word + down, left), self.weights.strides()[0]);
            let mut stored = [zero; WIDEST];
            if const { !WIDE && Self::TERMS == 1 } {
                let count = lanes.min(self.weights.columns() - left);
                // SAFETY: the caller's promise; the elements end with the row.
                let elements = unsafe { slice::from_raw_parts(corner, count) };
                stored[0] = match count == lanes && size_of::<T>() < size_of::<T::Acc>() {
                    true => D::Stored::along(simd, elements, conversion),
                    false => load_rest::<D::Stored, T, S>(simd, elements, conversion),
                };
            } else if const { !WIDE } {
                let corner = [(word + down) * Self::TERMS, left];
                stored[0] = load_across::<D::Stored, T, S>(simd, &self.weights, corner, conversion);
            } else if const { Self::TERMS == Quad::TERMS } {
                // SAFETY: the caller's promise.
                stored = unsafe { Quad::read_across_four::<T, S>(simd, corner, stride, conversion) };
            } else {
                repeat!(nth < width => {
                    let corner = corner.wrapping_add(nth * lanes);
                    // SAFETY: the caller's promise.
                    stored[nth] =
                        unsafe { read_across::<D::Stored, T, S>(simd, corner, stride, conversion) };
                });
            }
            repeat!(nth < width => cell[down][nth] = D::split::<T, S>(stored[nth]));
        });
        let place = Factors::<T::Acc>::place::<D>(word, lanes);
        for row in 0..if ONE { 1 } else { self.job.factors.rows } {
            // SAFETY: `run` has checked that the sums cover whole vectors, and the factors have
            // every word that the weights have. A cell whose words have several parts is no deeper
            // than a vector is long, so its factors are consecutive. The invariant vouches for the
            // extension.
            unsafe {
                let target = self.job.sums.as_mut_ptr().add(row * self.job.stride + left);
                let factors = self.job.factors.row(row).add(place);
                let mut sums = [zero; WIDEST];
                repeat!(nth < width => sums[nth] = Vector::read(simd, target.add(nth * lanes)));
                repeat!(down < depth => repeat!(part < D::PARTS => {
                    let factor = Vector::splat(simd, *factors.add(down + part * lanes));
                    repeat!(nth < width => {
                        let weights = cell[down][nth][part];
                        sums[nth] = D::Word::add_products::<T::Acc, S>(sums[nth], weights, factor);
                    });
                }));
                repeat!(nth < width => sums[nth].write(target.add(nth * lanes)));
            }
        }
    }
}
