//! Packing narrow elements into words of several terms, and taking stored words apart.

use core::marker::PhantomData;
use core::slice;

use tilewise_core::simd::{Kernel, MAX_LANES, Simd, Vector, WordVector};
use tilewise_core::{DType, Element, MatrixView, MatrixViewMut};

use super::flush::Watch;
use super::pack::transpose_vectors;
use super::word::{
    UPPER_HALF, WidePair, Word, Words, load_across, load_along, read_across, recast,
};
use super::{Conversion, LeastExponent, Pack, stored_terms};

/// How many lines along k are copied side by side. Memory serves several streams faster than one.
const STREAMS: usize = 8;

/// Packs into words of kind `W`. Row `r` of the target takes the rows of the source from
/// `r · TERMS` on, and a row that the source lacks adds nothing to a sum.
pub(super) struct PackWords<'a, T: Element, W>(pub(super) Pack<'a, T>, pub(super) PhantomData<W>);

impl<T: Element, W: Word> Kernel for PackWords<'_, T, W> {
    type Output = LeastExponent;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> LeastExponent {
        let Pack {
            target,
            source,
            conversion,
        } = self.0;
        if source.strides()[1] == 1 && source.columns() > 1 {
            Lines::<T, W, S, false>::new(simd, source, conversion).fill(target)
        } else {
            Lines::<T, W, S, true>::new(simd, source.transposed(), conversion)
                .fill(target.transposed())
        }
    }
}

/// An operand as lines of words, in the direction in which its elements are contiguous. A line
/// runs along k if `ALONG`, and otherwise across the operand.
struct Lines<'a, T: Element, W, S: Simd, const ALONG: bool> {
    simd: S,
    /// Its rows run in the direction of the lines.
    source: MatrixView<'a, T>,
    conversion: Conversion<T::Acc>,
    watch: Watch<S::I32>,
    word: PhantomData<W>,
}

impl<'a, T: Element, W: Word, S: Simd, const ALONG: bool> Lines<'a, T, W, S, ALONG> {
    const LANES: usize = Words::<T, S>::LANES;

    #[inline(always)]
    fn new(simd: S, source: MatrixView<'a, T>, conversion: Conversion<T::Acc>) -> Self {
        Self {
            simd,
            source,
            conversion,
            watch: Watch::new(simd),
            word: PhantomData,
        }
    }

    /// Writes each line to a row of `target`.
    #[inline(always)]
    fn fill(mut self, target: MatrixViewMut<'_, T::Acc>) -> LeastExponent {
        if target.has_contiguous_rows() {
            self.copy(target);
        } else {
            self.transpose(target.transposed());
        }
        match T::DTYPE {
            DType::BF16 => self.watch.least(),
            _ => LeastExponent::NONE,
        }
    }

    /// How many lines have all their terms, and how many words each has in whole vectors. Those can
    /// be [read](Self::read) without a check. `size` is the lines and words that are wanted.
    #[inline(always)]
    fn whole(&self, size: [usize; 2]) -> [usize; 2] {
        let [rows, columns] = self.source.size();
        let [lines, words] = match ALONG {
            _ if !self.source.has_contiguous_rows() => [0, 0],
            true => [rows, columns / W::TERMS],
            false => [rows / W::TERMS, columns],
        };
        [
            lines.min(size[0]),
            words.min(size[1]) / Self::LANES * Self::LANES,
        ]
    }

    /// The vector of a line's words from `start` on, which must lie within the
    /// [`whole`](Self::whole) part.
    #[inline(always)]
    unsafe fn read(&mut self, line: usize, start: usize) -> Words<T, S> {
        let (simd, conversion, stride) = (self.simd, &self.conversion, self.source.strides()[0]);
        // SAFETY: the caller's promise.
        let words = unsafe {
            if ALONG {
                let first = self.source.as_ptr().offset(line as isize * stride);
                let elements =
                    slice::from_raw_parts(first.add(start * W::TERMS), Self::LANES * W::TERMS);
                W::along(simd, elements, conversion)
            } else {
                let first = self
                    .source
                    .as_ptr()
                    .offset((line * W::TERMS) as isize * stride);
                read_across::<W, T, S>(simd, first.add(start), stride, conversion)
            }
        };
        self.watched(words)
    }

    /// The vector of a line's words from `start` on, anywhere.
    #[inline(always)]
    fn load(&mut self, line: usize, start: usize) -> Words<T, S> {
        // A copy, so that the calls for the edges do not keep `self` out of the registers.
        let (simd, source, conversion) = (self.simd, &{ self.source }, &{ self.conversion });
        self.watched(if ALONG {
            load_along::<W, T, S>(simd, source, [line, start * W::TERMS], conversion)
        } else {
            load_across::<W, T, S>(simd, source, [line * W::TERMS, start], conversion)
        })
    }

    #[inline(always)]
    fn watched(&mut self, words: Words<T, S>) -> Words<T, S> {
        if const { matches!(T::DTYPE, DType::BF16) } {
            self.watch.see(recast(words));
        }
        words
    }

    #[inline(always)]
    fn copy(&mut self, mut target: MatrixViewMut<'_, T::Acc>) {
        let (size @ [lines, length], lanes) = (target.size(), Self::LANES);
        let [whole_lines, whole] = self.whole(size);
        let (origin, stride) = (target.as_mut_ptr(), target.strides()[0]);
        let mut first = 0;
        while first < whole_lines {
            let end = if ALONG {
                whole_lines.min(first + STREAMS)
            } else {
                whole_lines
            };
            let mut start = 0;
            while start < whole {
                for line in first..end {
                    // SAFETY: the vector lies within the whole part, and so within the target,
                    // whose rows are contiguous.
                    unsafe {
                        self.read(line, start)
                            .write(origin.offset(line as isize * stride).add(start));
                    }
                }
                start += lanes;
            }
            first = end;
        }
        for line in if whole < length { 0 } else { whole_lines }..lines {
            let row = target.row_mut(line).expect("its rows are contiguous");
            let mut start = if line < whole_lines { whole } else { 0 };
            while start < length {
                self.load(line, start).store_partial(&mut row[start..]);
                start += lanes;
            }
        }
    }

    /// Writes each line to a column of `target`, turning square blocks in registers.
    #[inline(always)]
    fn transpose(&mut self, mut target: MatrixViewMut<'_, T::Acc>) {
        let ([length, lines], lanes) = (target.size(), Self::LANES);
        let [whole_lines, whole] = self.whole([lines, length]);
        for first in (0..lines).step_by(lanes) {
            for start in (0..length).step_by(lanes) {
                let block = target
                    .view_mut()
                    .block(start..start + lanes, first..first + lanes);
                let mut vectors = [Words::<T, S>::zero(self.simd); MAX_LANES];
                if first + lanes <= whole_lines && start < whole {
                    // This tells the compiler the size, so that it drops the tests for an edge.
                    assert!(block.size() == [lanes; 2] && block.has_contiguous_rows());
                    // SAFETY: the block lies within the whole part.
                    repeat!(nth < lanes => vectors[nth] = unsafe { self.read(first + nth, start) });
                    transpose_vectors(block, vectors);
                } else {
                    let mut vectors = vectors;
                    for (nth, vector) in vectors[..block.columns()].iter_mut().enumerate() {
                        *vector = self.load(first + nth, start);
                    }
                    transpose_vectors(block, vectors);
                }
            }
        }
    }
}

/// Fills `target` from words that hold their elements as [stored](stored_terms), for kernels that
/// have no extension: `i8` becomes a [`WidePair`], and `bf16` an `f32`.
pub(crate) struct Unpack<'a, T: Element> {
    /// Both have contiguous rows.
    pub(crate) target: MatrixViewMut<'a, T::Acc>,
    pub(crate) stored: MatrixView<'a, T::Acc>,
    /// How many terms of the first stored row lie above the target.
    pub(crate) skipped: usize,
    pub(crate) conversion: Conversion<T::Acc>,
}

impl<T: Element> Kernel for Unpack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (terms, lanes) = (const { stored_terms(T::DTYPE) }, Words::<T, S>::LANES);
        let zero_point = self.conversion.integer_zero();
        for row in 0..self.target.rows() {
            // A stored word makes two of the target's.
            let term = self.skipped + row * terms / 2;
            let (Some(target), Some(stored)) =
                (self.target.row_mut(row), self.stored.row(term / terms))
            else {
                unreachable!("both have contiguous rows");
            };
            let (mut targets, mut stored) =
                (target.chunks_exact_mut(lanes), stored.chunks_exact(lanes));
            for (target, words) in (&mut targets).zip(&mut stored) {
                widen::<T, S>(Vector::load(simd, words), term % terms, zero_point).store(target);
            }
            if !stored.remainder().is_empty() {
                let words = Vector::load_partial(simd, stored.remainder());
                widen::<T, S>(words, term % terms, zero_point)
                    .store_partial(targets.into_remainder());
            }
        }
    }
}

/// The `nth` `bf16` of each stored word, or its `nth` `i8` together with the next.
#[inline(always)]
fn widen<T: Element, S: Simd>(words: Words<T, S>, nth: usize, zero_point: i32) -> Words<T, S> {
    let words: S::I32 = recast(words);
    let first = raise::<T, _>(words, nth);
    recast(if const { matches!(T::DTYPE, DType::I8) } {
        let second = raise::<T, _>(words, nth + 1);
        WidePair::join(first.shift_right(24), second.shift_right(24), zero_point)
    } else {
        first & Vector::splat(words.simd(), UPPER_HALF)
    })
}

/// Shifts the `nth` element of each word to the word's top.
#[inline(always)]
fn raise<T: Element, V: WordVector>(words: V, nth: usize) -> V {
    let above = match cfg!(target_endian = "little") {
        true => stored_terms(T::DTYPE) - 1 - nth,
        false => nth,
    };
    words.shift_left((8 * size_of::<T>() * above) as u32)
}
