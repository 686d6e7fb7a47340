//! Turning weights as they are stored into words that the CPU can multiply, in registers.

use core::marker::PhantomData;

use tilewise_core::simd::{Simd, Vector, WordVector};
use tilewise_core::{DType, Element};

use crate::kernel::Conversion;
use crate::kernel::word::{Bf16Pair, Quad, Single, UPPER_HALF, WidePair, Word, Words, recast};

/// The most vectors that one loaded vector is decoded into.
pub(super) const MOST_PARTS: usize = 2;

/// How a thin product reads its weights.
///
/// The factors are split in the same way, so it does not matter which terms of a stored word go to
/// which part.
pub(in crate::kernel) trait Decoder: 'static {
    /// The words that are loaded.
    type Stored: Word;
    /// The words that are multiplied.
    type Word: Word;

    /// How many vectors one loaded vector becomes.
    const PARTS: usize = Self::Stored::TERMS / Self::Word::TERMS;

    /// The first [`PARTS`](Self::PARTS) of the result are the decoded vectors.
    fn split<T: Element, S: Simd>(stored: Words<T, S>) -> [Words<T, S>; MOST_PARTS];

    /// What is done to the weights as they are loaded. The zero point of `i8` is not subtracted
    /// there: it is cheaper to correct the sums.
    #[inline(always)]
    fn conversion<T: Element, S: Simd>(wanted: Conversion<T::Acc>) -> Conversion<T::Acc> {
        if const { !matches!(T::DTYPE, DType::I8) } {
            wanted
        } else if const { Self::Word::TERMS == Quad::TERMS && S::I32::HAS_UNSIGNED_LEFT } {
            Conversion::unsigned()
        } else {
            Conversion::NONE
        }
    }
}

/// Multiplies words of kind `W` as they are loaded.
pub(in crate::kernel) struct Whole<W>(PhantomData<W>);

impl<W: Word> Decoder for Whole<W> {
    type Stored = W;
    type Word = W;

    #[inline(always)]
    fn split<T: Element, S: Simd>(stored: Words<T, S>) -> [Words<T, S>; MOST_PARTS] {
        [stored; MOST_PARTS]
    }
}

/// Splits four `i8` into two pairs of `i16`.
pub(in crate::kernel) struct SplitQuad;

impl Decoder for SplitQuad {
    type Stored = Quad;
    type Word = WidePair;

    #[inline(always)]
    fn split<T: Element, S: Simd>(stored: Words<T, S>) -> [Words<T, S>; MOST_PARTS] {
        let [even, odd] = recast::<_, S::I32>(stored).split_halves();
        [recast(even), recast(odd)]
    }
}

/// Splits two `bf16` into two `f32`, whose arithmetic keeps subnormals.
pub(in crate::kernel) struct SplitBf16;

impl Decoder for SplitBf16 {
    type Stored = Bf16Pair;
    type Word = Single;

    #[inline(always)]
    fn split<T: Element, S: Simd>(stored: Words<T, S>) -> [Words<T, S>; MOST_PARTS] {
        let pairs: S::I32 = recast(stored);
        let upper = pairs & Vector::splat(pairs.simd(), UPPER_HALF);
        [recast(pairs.shift_left(16)), recast(upper)]
    }
}
