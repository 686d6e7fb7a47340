//! Making a panel from the rows of a file.

use core::array;

use tilewise_core::WeightFormat;
use tilewise_core::simd::{Kernel, MAX_LANES, Simd, Vector, WordVector, prefetch_far};

use super::{GROUP, VECTORS, channel_bytes};
use crate::kernel::CACHE_LINE;

/// The same blocks of some rows. If a panel has more channels, they repeat the last row.
#[derive(Clone, Copy)]
pub(crate) struct FileRows<'a> {
    /// From the first of those blocks on.
    pub(crate) bytes: &'a [u8],
    pub(crate) count: usize,
    pub(crate) stride: usize,
    /// The bytes to take of each row. Only in `PerChannel` can they end within a group.
    pub(crate) length: usize,
}

/// Fills a span of the format numbered `F`.
pub(super) struct Interleave<'a, const F: usize>(pub(super) FileRows<'a>, pub(super) &'a mut [u8]);

impl<const F: usize> Kernel for Interleave<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self(rows, span), lanes, size) = (self, S::F32::LANES, Self::BLOCK_BYTES);
        let (blocks, width) = (rows.length.div_ceil(size), VECTORS * lanes);
        assert!(rows.count > 0 && rows.bytes.len() >= (rows.count - 1) * rows.stride + rows.length);
        assert!(span.len() >= blocks * size * width && span.as_ptr().cast::<i32>().is_aligned());
        for vector in 0..VECTORS {
            let start = |lane: usize| (vector * lanes + lane).min(rows.count - 1) * rows.stride;
            let starts: [usize; MAX_LANES] = array::from_fn(start);
            let (mut source, mut target) = (rows.bytes.as_ptr(), span.as_mut_ptr());
            // The next panel's rows are fetched meanwhile, in the order in which they lie.
            let next = source.wrapping_add(width * rows.stride);
            for &start in &starts[..lanes] {
                for offset in (0..rows.length).step_by(CACHE_LINE) {
                    prefetch_far(next.wrapping_add(start + offset));
                }
            }
            for _ in 0..rows.length / size {
                // SAFETY: the assertions show that the rows and the span have this block.
                unsafe { Self::block(simd, source, &starts, target, vector) };
                (source, target) = (source.wrapping_add(size), target.wrapping_add(size * width));
            }
            if const { matches!(Self::FORMAT, WeightFormat::PerChannel) } && rows.length % size > 0
            {
                let (mut padded, rest) = ([[0; GROUP]; MAX_LANES], rows.length % size);
                for (copy, start) in padded.iter_mut().zip(starts) {
                    copy[..rest].copy_from_slice(&rows.bytes[start + rows.length - rest..][..rest]);
                }
                let starts = array::from_fn(|lane| lane * GROUP);
                // SAFETY: `padded` has a block for each lane, and the span has room for it.
                unsafe { Self::block(simd, padded.as_ptr().cast(), &starts, target, vector) };
            }
        }
    }
}

impl<const F: usize> Interleave<'_, F> {
    const FORMAT: WeightFormat = WeightFormat::ALL[F];
    const BLOCK_BYTES: usize =
        channel_bytes(Self::FORMAT, Self::FORMAT.block_weights().div_ceil(GROUP));

    /// Where the block's words start, and how many `f16` it has.
    const PARTS: [usize; 2] = match Self::FORMAT {
        WeightFormat::Q8_0 | WeightFormat::Q4_0 => [2, 1],
        WeightFormat::Q4K | WeightFormat::Q5K => [0, 2],
        WeightFormat::Q6K => [0, 1],
        _ => [0, 0],
    };

    /// Writes one vector of each field of a panel's block.
    ///
    /// # Safety
    ///
    /// A file's block must lie at each of `starts` from `source`, and a panel's at `target`.
    #[inline(always)]
    unsafe fn block<S: Simd>(
        simd: S,
        source: *const u8,
        starts: &[usize; MAX_LANES],
        target: *mut u8,
        vector: usize,
    ) {
        let ([first, halves], lanes) = (Self::PARTS, S::F32::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            for offset in (first..Self::BLOCK_BYTES - 15).step_by(16) {
                let words = S::I32::load_words_across(
                    simd,
                    #[inline(always)]
                    |lane| {
                        let row = source.add(starts[lane] + offset);
                        row.cast::<[i32; 4]>().read_unaligned().map(i32::from_le)
                    },
                );
                let fields = target.add(offset * VECTORS * lanes).cast::<i32>();
                // Two `f16` that start a block are fields of their own, and no word.
                repeat!(nth < 4 => if halves < 2 || offset + nth > 0 {
                    words[nth].write(fields.add((nth * VECTORS + vector) * lanes));
                });
            }
            repeat!(nth < halves => {
                let offset = Self::FORMAT.scale_offset() + 2 * nth;
                let field = target.add(offset * VECTORS * lanes).cast::<u16>().add(vector * lanes);
                repeat!(lane < lanes => {
                    let half = source.add(starts[lane] + offset).cast::<u16>().read_unaligned();
                    field.add(lane).write(u16::from_le(half));
                });
            });
        }
    }
}
