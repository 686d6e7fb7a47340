//! Decoding quantised weights to `f32`: in registers for one row, and into a panel for more.

use tilewise_core::WeightFormat;
use tilewise_core::simd::{Kernel, Simd, Vector, WordVector};

use super::layout::{Group, Interleaved, RUN_WORDS, STREAM_AHEAD};
use super::{GROUP, Span, VECTORS};

/// Calls `take` with the step along k, the vector and the weights of all that a span holds. The
/// step is given as its group, its word within that, and its byte within that.
#[inline(always)]
fn decode<S: Simd, const F: usize>(
    simd: S,
    span: &Span<'_>,
    distance: usize,
    mut take: impl FnMut([usize; 3], usize, S::F32),
) {
    Interleaved::<F>::check::<S>(span);
    for nth in 0..span.groups {
        Interleaved::<F>::fetch_ahead::<S>(span, nth, distance);
        // SAFETY: the span has been checked, and has this group.
        let group = unsafe { Interleaved::<F>::at::<S>(span, nth) };
        let mut scales = [group.scales(simd, 0, 0), group.scales(simd, 0, 1)];
        for run in 0..2 {
            if run > 0 && Interleaved::<F>::PARTS > 1 {
                scales = [group.scales(simd, 1, 0), group.scales(simd, 1, 1)];
            }
            repeat!(word < RUN_WORDS => repeat!(vector < VECTORS => {
                let (quants, [scale, minimum]) = (group.quants(simd, run, word, vector), scales[vector]);
                repeat!(byte < 4 => {
                    let quant = quants.shift_right(8 * byte as u32) & Vector::splat(simd, 0xff);
                    // A block's scale has so few bits that its product with a quant is exact. A
                    // channel's has 24, and there the minimum would cancel most of a rounded product.
                    let weights = match Interleaved::<F>::FORMAT {
                        WeightFormat::PerChannel => S::to_f32(quant - Vector::splat(simd, 128)) * scale,
                        _ => S::to_f32(quant).mul_add(scale, minimum),
                    };
                    take([nth, run * RUN_WORDS + word, byte], vector, weights);
                });
            }));
        }
    }
}

/// Adds the product of a row and a span of the format numbered `F` to some sums.
pub(super) struct RowProduct<'a, const F: usize>(
    pub(super) Span<'a>,
    pub(super) &'a [f32],
    pub(super) &'a mut [f32],
);

impl<const F: usize> Kernel for RowProduct<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(span, row, totals) = self;
        let row = &row.as_chunks::<GROUP>().0[..span.groups];
        // Two chains for each vector hide the latency of adding.
        let mut sums = [[S::F32::zero(simd); 2]; VECTORS];
        decode::<S, F>(
            simd,
            &span,
            STREAM_AHEAD,
            #[inline(always)]
            |[group, word, byte], vector, weights| {
                let sum = &mut sums[vector][byte % 2];
                *sum = weights.scaled_add(row[group][4 * word + byte], *sum);
            },
        );
        for ([even, odd], target) in sums.into_iter().zip(totals.chunks_mut(S::F32::LANES)) {
            (even + odd + Vector::load(simd, target)).store(target);
        }
    }
}

/// Writes a span of the format numbered `F` as a row for each step along k.
pub(super) struct Widen<'a, const F: usize>(pub(super) Span<'a>, pub(super) &'a mut [f32]);

impl<const F: usize> Kernel for Widen<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self(span, panel), lanes) = (self, S::F32::LANES);
        let start = panel[..span.groups * GROUP * VECTORS * lanes].as_mut_ptr();
        decode::<S, F>(
            simd,
            &span,
            span.bytes.len(),
            #[inline(always)]
            |[group, word, byte], vector, weights| {
                let step = group * GROUP + 4 * word + byte;
                // SAFETY: the panel has a row for each step of the span.
                unsafe { weights.write(start.add((step * VECTORS + vector) * lanes)) }
            },
        );
    }
}
