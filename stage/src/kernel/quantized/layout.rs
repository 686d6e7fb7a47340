//! Reading the quants and the scales of a span. A weight is `scale · quant + minimum`, where the
//! quant is unsigned.

use core::slice;

use tilewise_core::simd::{Simd, Vector, WordVector, prefetch_far};
use tilewise_core::{BitField, WeightFormat, f16};

use super::{GROUP, Span, VECTORS, channel_bytes};
use crate::kernel::CACHE_LINE;

/// The words in a run, each of which holds four quants.
pub(super) const RUN_WORDS: usize = WeightFormat::RUN / 4;

/// How far ahead, in bytes, a kernel that multiplies a panel as it decodes it prefetches that panel.
pub(super) const STREAM_AHEAD: usize = 4096;

/// Flips each byte between signed and unsigned, which is to add or subtract 128.
pub(super) const SIGN_BITS: i32 = 0x8080_8080_u32.cast_signed();

/// One group of a span. Its methods take a `run`, which is 0 or 1, and one of the panel's vectors.
pub(super) trait Group: Copy {
    const FORMAT: WeightFormat;

    /// The bits in a quant.
    const BITS: u32 = Self::FORMAT.fields(0)[0].bits + Self::FORMAT.fields(0)[1].bits;

    /// How many parts with a scale of their own a group has.
    const PARTS: usize = 1 + matches!(Self::FORMAT, WeightFormat::Q6K) as usize;

    /// The bytes of one channel in so many groups.
    fn bytes(groups: usize) -> usize;

    /// # Safety
    ///
    /// The span must have been [checked](Self::check), have this group, and outlive it.
    unsafe fn at<S: Simd>(span: &Span<'_>, nth: usize) -> Self;

    /// The scales and the minima of a run.
    fn scales<S: Simd>(self, simd: S, run: usize, vector: usize) -> [S::F32; 2];

    /// Four quants of a run for each lane.
    fn quants<S: Simd>(self, simd: S, run: usize, word: usize, vector: usize) -> S::I32;

    /// Prefetches the `nth` group's share of the memory that lies `distance` bytes further on.
    #[inline(always)]
    fn fetch_ahead<S: Simd>(_span: &Span<'_>, _nth: usize, _distance: usize) {}

    /// Panics unless the span has all the memory that its groups read.
    #[inline(always)]
    fn check<S: Simd>(span: &Span<'_>) {
        let width = VECTORS * S::F32::LANES;
        assert!(span.bytes.len() >= Self::bytes(span.groups) * width);
        assert!(span.scales.len() >= width && span.bytes.as_ptr().cast::<i32>().is_aligned());
    }
}

/// A group of a panel, in the format numbered `F`.
#[derive(Clone, Copy)]
pub(super) struct Interleaved<const F: usize> {
    /// Invariant: a block of a panel starts here, and `scales` has a value for each channel.
    block: *const u8,
    scales: *const f32,
    /// Which of the block's groups it is.
    place: usize,
}

impl<const F: usize> Interleaved<F> {
    const PER_BLOCK: usize = Self::FORMAT.block_weights().div_ceil(GROUP);

    /// Where a vector of the field at this offset in a file's block is, if the field is a `T`.
    #[inline(always)]
    fn field<S: Simd, T>(self, offset: usize, vector: usize) -> *const T {
        let all = self.block.wrapping_add(offset * VECTORS * S::F32::LANES);
        all.cast::<T>().wrapping_add(vector * S::F32::LANES)
    }

    #[inline(always)]
    fn word<S: Simd>(self, simd: S, offset: usize, vector: usize) -> S::I32 {
        // SAFETY: the invariant, since the format has such a field.
        unsafe { Vector::read(simd, self.field::<S, i32>(offset, vector)) }
    }

    #[inline(always)]
    fn half<S: Simd>(self, simd: S, offset: usize, vector: usize) -> S::F32 {
        let start = self.field::<S, f16>(offset, vector);
        // SAFETY: the invariant, since the format has such a field.
        simd.load_f16(unsafe { slice::from_raw_parts(start, S::F32::LANES) })
    }

    /// The 6-bit scale, or with a `nth` of 1 the minimum, of this group of `Q4K` or `Q5K`.
    #[inline(always)]
    fn six_bits<S: Simd>(self, simd: S, nth: usize, vector: usize) -> S::F32 {
        let shift = 8 * (self.place % 4) as u32;
        let own = self.word(simd, 4 + 4 * nth, vector).shift_right(shift);
        if self.place < 4 {
            return S::to_f32(own & Vector::splat(simd, 63));
        }
        let low = self
            .word(simd, 12, vector)
            .shift_right(shift + 4 * nth as u32);
        S::to_f32(low & Vector::splat(simd, 15) ^ own.shift_right(2) & Vector::splat(simd, 48))
    }
}

/// The lowest `bits` of each byte.
#[inline(always)]
fn low_bits<V: WordVector>(words: V, bits: u32) -> V {
    words
        & V::splat(
            words.simd(),
            (((1u32 << bits) - 1) * 0x0101_0101).cast_signed(),
        )
}

impl<const F: usize> Group for Interleaved<F> {
    const FORMAT: WeightFormat = WeightFormat::ALL[F];

    #[inline(always)]
    fn bytes(groups: usize) -> usize {
        channel_bytes(Self::FORMAT, groups.next_multiple_of(Self::PER_BLOCK))
    }

    #[inline(always)]
    unsafe fn at<S: Simd>(span: &Span<'_>, nth: usize) -> Self {
        let block_bytes = const { channel_bytes(Self::FORMAT, Self::PER_BLOCK) };
        let start = nth / Self::PER_BLOCK * block_bytes * VECTORS * S::F32::LANES;
        Self {
            block: span.bytes.as_ptr().wrapping_add(start),
            scales: span.scales.as_ptr(),
            place: nth % Self::PER_BLOCK,
        }
    }

    #[inline(always)]
    fn fetch_ahead<S: Simd>(span: &Span<'_>, nth: usize, distance: usize) {
        let share = const { channel_bytes(Self::FORMAT, 8) * VECTORS * S::F32::LANES / 8 };
        let start = span.bytes.as_ptr().wrapping_add(nth * share + distance);
        repeat!(line < share.div_ceil(CACHE_LINE) => {
            prefetch_far(start.wrapping_add(line * CACHE_LINE));
        });
    }

    #[inline(always)]
    fn scales<S: Simd>(self, simd: S, run: usize, vector: usize) -> [S::F32; 2] {
        let scale = match Self::FORMAT {
            // SAFETY: the invariant.
            WeightFormat::PerChannel => unsafe {
                Vector::read(simd, self.scales.add(vector * S::F32::LANES))
            },
            format => self.half(simd, format.scale_offset(), vector),
        };
        let scale = match Self::FORMAT {
            WeightFormat::Q4K | WeightFormat::Q5K => {
                let minimum = self.half(simd, 2, vector) * self.six_bits(simd, 1, vector);
                return [
                    scale * self.six_bits(simd, 0, vector),
                    S::F32::zero(simd) - minimum,
                ];
            }
            WeightFormat::Q6K => {
                let bytes = self.word(simd, 192 + self.place / 2 * 4, vector);
                let above = 24 - 8 * (self.place % 2 * 2 + run) as u32;
                scale * S::to_f32(bytes.shift_left(above).shift_right(24))
            }
            _ => scale,
        };
        // These formats have zero in the middle of their range.
        [
            scale,
            scale * Vector::splat(simd, -((1 << (Self::BITS - 1)) as f32)),
        ]
    }

    #[inline(always)]
    fn quants<S: Simd>(self, simd: S, run: usize, word: usize, vector: usize) -> S::I32 {
        let [low, high]: [BitField; 2] = Self::FORMAT.fields(2 * self.place + run);
        let stored = self.word(simd, low.offset + 4 * word, vector);
        if Self::BITS == 8 {
            return stored ^ Vector::splat(simd, SIGN_BITS);
        }
        let nibbles = low_bits(stored.shift_right(low.shift), low.bits);
        if Self::BITS == 4 {
            return nibbles;
        }
        let stored = self.word(simd, high.offset + 4 * word, vector);
        nibbles ^ low_bits(stored.shift_right(high.shift), high.bits).shift_left(low.bits)
    }
}

/// A group that has been unpacked from the format numbered `F`: its eight words of quants, and then
/// the scale and the minimum of each part.
#[derive(Clone, Copy)]
pub(super) struct Unpacked<const F: usize> {
    /// Invariant: such a group starts here.
    start: *const i32,
}

impl<const F: usize> Unpacked<F> {
    pub(super) const WORDS: usize = 2 * (RUN_WORDS + Self::PARTS);

    /// How many lanes into a group a vector of quants is.
    #[inline(always)]
    pub(super) fn place_of_quants<S: Simd>(run: usize, word: usize, vector: usize) -> usize {
        ((run * RUN_WORDS + word) * VECTORS + vector) * S::F32::LANES
    }

    /// The same for a vector of scales, or with a `nth` of 1 of minima.
    #[inline(always)]
    pub(super) fn place_of_scales<S: Simd>(run: usize, nth: usize, vector: usize) -> usize {
        Self::place_of_quants::<S>(2, 2 * (run % Self::PARTS) + nth, vector)
    }
}

impl<const F: usize> Group for Unpacked<F> {
    const FORMAT: WeightFormat = WeightFormat::ALL[F];

    #[inline(always)]
    fn bytes(groups: usize) -> usize {
        groups * Self::WORDS * size_of::<i32>()
    }

    #[inline(always)]
    unsafe fn at<S: Simd>(span: &Span<'_>, nth: usize) -> Self {
        let skipped = Self::bytes(nth) * VECTORS * S::F32::LANES;
        Self {
            start: span.bytes.as_ptr().wrapping_add(skipped).cast(),
        }
    }

    #[inline(always)]
    fn scales<S: Simd>(self, simd: S, run: usize, vector: usize) -> [S::F32; 2] {
        let start = self.start.cast::<f32>();
        // SAFETY: the invariant.
        unsafe {
            [
                Vector::read(simd, start.add(Self::place_of_scales::<S>(run, 0, vector))),
                Vector::read(simd, start.add(Self::place_of_scales::<S>(run, 1, vector))),
            ]
        }
    }

    #[inline(always)]
    fn quants<S: Simd>(self, simd: S, run: usize, word: usize, vector: usize) -> S::I32 {
        let place = Self::place_of_quants::<S>(run, word, vector);
        // SAFETY: the invariant.
        unsafe { Vector::read(simd, self.start.add(place)) }
    }
}
