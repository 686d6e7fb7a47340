//! Rounding activations to 8 bits, with a scale for each group.

use bytemuck::{Pod, Zeroable};
use tilewise_core::WeightFormat;
use tilewise_core::simd::{Kernel, Simd};

use super::GROUP;

/// A row of activations is prepared in *chunks* of this many.
pub(crate) const CHUNK: usize = 256;

/// A chunk of rounded activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rounded {
    /// Four quants in each word, the first in its lowest byte.
    pub(super) quants: [[i32; GROUP / 4]; CHUNK / GROUP],
    pub(super) scales: [f32; CHUNK / GROUP],
    /// The sum of the rounded values of each group, and of each run. They meet the weights' minima.
    pub(super) group_sums: [f32; CHUNK / GROUP],
    pub(super) run_sums: [[f32; 2]; CHUNK / GROUP],
}

/// Fills a [`Rounded`]. A group with an infinity or a NaN gets NaN for its scale.
pub(crate) struct Round<'a>(pub(crate) &'a mut Rounded, pub(crate) &'a [f32; CHUNK]);

impl Kernel for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        /// Adding 1.5 · 2²³ rounds to a whole number and leaves it in the low bits.
        const ROUNDER: f32 = 12_582_912.0;

        let Self(rounded, values) = self;
        for (nth, values) in values.as_chunks::<GROUP>().0.iter().enumerate() {
            // As integers, magnitudes keep their order, and NaN ranks above them all.
            let mut peak = 0;
            repeat!(at < GROUP => peak = peak.max(values[at].abs().to_bits()));
            let peak = f32::from_bits(peak);
            // The reciprocal of a tiny peak would overflow, so each value is divided.
            let divisor = if peak == 0.0 { 1.0 } else { peak };
            let mut quants = [0i8; GROUP];
            repeat!(at < GROUP => quants[at] = (values[at] / divisor * 127.0 + ROUNDER).to_bits() as i8);
            let mut sums = [0; 2];
            repeat!(run < 2 => repeat!(at < WeightFormat::RUN => {
                sums[run] += i32::from(quants[run * WeightFormat::RUN + at]);
            }));

            let scale = if peak.is_finite() {
                peak / 127.0
            } else {
                f32::NAN
            };
            rounded.quants[nth] = bytemuck::cast::<_, [i32; GROUP / 4]>(quants).map(i32::from_le);
            rounded.scales[nth] = scale;
            rounded.group_sums[nth] = scale * (sums[0] + sums[1]) as f32;
            rounded.run_sums[nth] = [scale * sums[0] as f32, scale * sums[1] as f32];
        }
    }
}
