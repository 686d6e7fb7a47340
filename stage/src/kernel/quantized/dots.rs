//! Rounded activations times quantised weights, by integer dot products.
//!
//! With weights `scale·q + minimum` and activations `s·a`, a group adds
//! `scale·s·Σ q·a + minimum·Σ s·a` to a sum. The first `Σ` is exact, and the second is known beforehand.

use core::marker::PhantomData;

use tilewise_core::simd::{Kernel, Simd, Vector, WordVector};

use super::layout::{Group, Interleaved, RUN_WORDS, SIGN_BITS, STREAM_AHEAD, Unpacked};
use super::{CHUNK, GROUP, Rounded, Span, Tile, VECTORS};
use crate::kernel::enter;
use crate::kernel::word::recast;

/// The kernel for `ROWS` rows. A tile with fewer repeats its last.
///
/// Invariant: if `EXTENDED`, the CPU has [`WordVector::add_byte_products`].
pub(super) struct Dots<'a, G, const ROWS: usize, const EXTENDED: bool> {
    span: Span<'a>,
    tile: Tile<'a>,
    group: PhantomData<G>,
}

impl<G: Group, const ROWS: usize, const EXTENDED: bool> Kernel for Dots<'_, G, ROWS, EXTENDED> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self { span, tile, .. }, lanes) = (self, S::F32::LANES);
        G::check::<S>(&span);
        let mut sums = [[S::F32::zero(simd); VECTORS]; ROWS];
        for (chunk, first) in (0..span.groups).step_by(CHUNK / GROUP).enumerate() {
            let chunks = &tile.chunks[chunk * tile.chunk_stride..][..tile.rows];
            let mut rows = [&chunks[0]; ROWS];
            repeat!(row < ROWS => rows[row] = &chunks[row.min(tile.rows - 1)]);
            for place in 0..(span.groups - first).min(CHUNK / GROUP) {
                G::fetch_ahead::<S>(&span, first + place, STREAM_AHEAD);
                // SAFETY: the span has been checked, and has this group.
                let group = unsafe { G::at::<S>(&span, first + place) };
                Self::add_part(simd, &mut sums, group, rows, [place, 0]);
                if G::PARTS > 1 {
                    Self::add_part(simd, &mut sums, group, rows, [place, 1]);
                }
            }
        }
        repeat!(row < ROWS => if row < tile.rows {
            repeat!(vector < VECTORS => {
                let target = &mut tile.sums[row * tile.sum_stride + vector * lanes..];
                (sums[row][vector] + Vector::load(simd, target)).store(target);
            });
        });
    }
}

impl<G: Group, const ROWS: usize, const EXTENDED: bool> Dots<'_, G, ROWS, EXTENDED> {
    /// The words of quants that share a scale.
    const WORDS: usize = 2 * RUN_WORDS / G::PARTS;

    /// Without an extension, products are added in 16 bits first. Two products of 8-bit quants would
    /// overflow those, so such quants are taken as two planes of nibbles.
    const PLANES: usize = if G::BITS == 8 { 2 } else { 1 };

    /// How many words' products fit 16 bits: `2 · 127 · (2^bits − 1) · CHAIN < 2¹⁵`.
    const CHAIN: usize = 128 >> (G::BITS / Self::PLANES as u32);

    /// # Safety
    ///
    /// The CPU must have `S`, and the invariant must hold.
    pub(super) unsafe fn on<S: Simd>(span: Span<'_>, tile: Tile<'_>) {
        let group = PhantomData;
        // SAFETY: the caller's promise.
        unsafe { enter::<S, _>(Dots::<G, ROWS, EXTENDED> { span, tile, group }) }
    }

    /// Adds a part of the group at this place in the rows' chunks.
    #[inline(always)]
    fn add_part<S: Simd>(
        simd: S,
        sums: &mut [[S::F32; VECTORS]; ROWS],
        group: G,
        rows: [&Rounded; ROWS],
        [place, part]: [usize; 2],
    ) {
        // NEON multiplies signed bytes, which is what 8-bit quants were before they gained 128.
        let is_signed = const { EXTENDED && G::BITS == 8 && !S::I32::HAS_UNSIGNED_LEFT };
        let zeros = [[S::I32::zero(simd); VECTORS]; ROWS];
        let mut dots = zeros;
        // Runs `$add` on the partial sums for some words of the part, whose quants become `$quants`.
        macro_rules! multiply {
            ($partials:ident.$add:ident, $first:expr, $count:expr, |$loaded:ident| $quants:expr) => {
                repeat!(nth < $count => {
                    let (word, mut weights) = (part * Self::WORDS + $first + nth, zeros[0]);
                    repeat!(vector < VECTORS => {
                        let $loaded = group.quants(simd, word / RUN_WORDS, word % RUN_WORDS, vector);
                        weights[vector] = $quants;
                    });
                    repeat!(row < ROWS => {
                        let activations = Vector::splat(simd, rows[row].quants[place][word]);
                        repeat!(vector < VECTORS => {
                            let partial = &mut $partials[row][vector];
                            *partial = partial.$add(weights[vector], activations);
                            partial.pin();
                        });
                    });
                })
            };
        }
        if EXTENDED {
            let flips = Vector::splat(simd, if is_signed { SIGN_BITS } else { 0 });
            // SAFETY: the invariant.
            unsafe {
                multiply!(dots.add_byte_products, 0, Self::WORDS, |it| it ^ flips);
            }
        } else {
            repeat!(plane < Self::PLANES => repeat!(link < Self::WORDS / Self::CHAIN => {
                let (mut halves, shift) = (zeros, 4 * plane as u32);
                multiply!(halves.add_byte_pair_products, link * Self::CHAIN, Self::CHAIN, |quants| {
                    match Self::PLANES {
                        1 => quants,
                        _ => quants.shift_right(shift) & Vector::splat(simd, 0x0f0f_0f0f),
                    }
                });
                let factors = Vector::splat(simd, 0x0001_0001 << shift);
                repeat!(row < ROWS => repeat!(vector < VECTORS => {
                    dots[row][vector] = dots[row][vector].add_half_products(halves[row][vector], factors);
                }));
            }));
        }
        repeat!(vector < VECTORS => {
            let [scale, minimum] = group.scales(simd, part, vector);
            repeat!(row < ROWS => {
                let (own, sum) = (rows[row], &mut sums[row][vector]);
                let scale = scale * Vector::splat(simd, own.scales[place]);
                *sum = S::to_f32(dots[row][vector]).mul_add(scale, *sum);
                let total = if G::PARTS > 1 { own.run_sums[place][part] } else { own.group_sums[place] };
                if !is_signed {
                    *sum = minimum.scaled_add(total, *sum);
                }
            });
        });
    }
}

/// Turns a span of the format numbered `F` into [`Unpacked`] groups.
pub(super) struct Unpack<'a, const F: usize>(pub(super) Span<'a>, pub(super) &'a mut [i32]);

impl<const F: usize> Kernel for Unpack<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self(span, words), length) = (self, Unpacked::<F>::WORDS * VECTORS * S::F32::LANES);
        Interleaved::<F>::check::<S>(&span);
        for nth in 0..span.groups {
            Interleaved::<F>::fetch_ahead::<S>(&span, nth, span.bytes.len());
            // SAFETY: the span has been checked, and has this group.
            let group = unsafe { Interleaved::<F>::at::<S>(&span, nth) };
            let target = &mut words[nth * length..][..length];
            repeat!(vector < VECTORS => {
                repeat!(run < 2 => repeat!(word < RUN_WORDS => {
                    let place = Unpacked::<F>::place_of_quants::<S>(run, word, vector);
                    group.quants(simd, run, word, vector).store(&mut target[place..]);
                }));
                repeat!(run < Unpacked::<F>::PARTS => {
                    let scales = group.scales(simd, run, vector);
                    repeat!(kind < 2 => {
                        let place = Unpacked::<F>::place_of_scales::<S>(run, kind, vector);
                        recast::<_, S::I32>(scales[kind]).store(&mut target[place..]);
                    });
                });
            });
        }
    }
}
