//! Where each format keeps the bits of its weights.

use core::fmt;

use crate::f16;

/// A way to store the rows of a matrix in 4 to 8 bits for each weight.
///
/// All but the last cut a row into blocks, which are laid out as in a GGUF file. A weight is a small
/// whole number `q`, its *quant*. `d` and `dmin` are the `f16` scales of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// `d·q`, with 32 weights in 34 bytes.
    Q8_0,
    /// `d·(q − 8)`, with 32 weights in 18 bytes.
    Q4_0,
    /// `d·scale·q − dmin·minimum`, with 256 weights in 144 bytes. Each 32 have a scale and a minimum.
    Q4K,
    /// Like `Q4K`, with a fifth bit: 256 weights in 176 bytes.
    Q5K,
    /// `d·scale·(q − 32)`, with 256 weights in 210 bytes. Each 16 have a scale.
    Q6K,
    /// An `i8` for each weight, times an `f32` for each row.
    PerChannel,
}

/// Some bits in each of [`WeightFormat::RUN`] consecutive bytes of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct BitField {
    pub offset: usize,
    pub shift: u32,
    pub bits: u32,
}

impl WeightFormat {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::PerChannel,
    ];

    /// A *run* is this many consecutive weights. They share a scale, and lie in consecutive bytes.
    #[doc(hidden)]
    pub const RUN: usize = 16;

    /// The name in lower case, such as `"q4_k"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
            Self::Q4K => "q4_k",
            Self::Q5K => "q5_k",
            Self::Q6K => "q6_k",
            Self::PerChannel => "per_channel",
        }
    }

    /// The weights in a block. The length of a row must be a multiple of it.
    pub const fn block_weights(self) -> usize {
        match self {
            Self::Q8_0 | Self::Q4_0 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
            Self::PerChannel => 1,
        }
    }

    /// The bytes in a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
            Self::PerChannel => 1,
        }
    }

    /// Where a block's `d` is. A `dmin` follows it.
    #[doc(hidden)]
    pub const fn scale_offset(self) -> usize {
        if matches!(self, Self::Q6K) { 208 } else { 0 }
    }

    /// Where the low bits of a run's quants are, and where the high ones are, if there are any.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn fields(self, run: usize) -> [BitField; 2] {
        const fn field(offset: usize, shift: usize, bits: u32) -> BitField {
            let shift = shift as u32;
            BitField {
                offset,
                shift,
                bits,
            }
        }
        const NONE: BitField = field(0, 0, 0);

        // Two runs make a group of 32 weights, and the larger blocks store whole groups side by side.
        let (group, within) = (run / 2, run % 2 * Self::RUN);
        let nibbles = group / 2 * 32 + within;
        match self {
            Self::PerChannel => [field(run * Self::RUN, 0, 8), NONE],
            Self::Q8_0 => [field(2 + within, 0, 8), NONE],
            Self::Q4_0 => [field(2, run % 2 * 4, 4), NONE],
            Self::Q4K => [field(16 + nibbles, group % 2 * 4, 4), NONE],
            Self::Q5K => [
                field(48 + nibbles, group % 2 * 4, 4),
                field(16 + within, group, 1),
            ],
            Self::Q6K => [
                field(
                    group / 4 * 64 + group % 2 * 32 + within,
                    group / 2 % 2 * 4,
                    4,
                ),
                field(128 + group / 4 * 32 + within, group % 4 * 2, 2),
            ],
        }
    }

    /// The weights of one run of a `block`. `PerChannel` has no such blocks.
    pub(super) fn decode_run(self, block: &[u8], run: usize) -> [f32; Self::RUN] {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        let d = half(self.scale_offset());
        let (scale, zero, minimum) = match self {
            Self::Q4_0 => (d, 8, 0.0),
            Self::Q4K | Self::Q5K => {
                let [scale, minimum] = six_bit_pair(&block[4..16], run / 2).map(f32::from);
                (d * scale, 0, half(2) * minimum)
            }
            Self::Q6K => (d * f32::from(block[192 + run] as i8), 32, 0.0),
            Self::Q8_0 | Self::PerChannel => (d, 0, 0.0),
        };
        let [low, high] = self.fields(run).map(|field| {
            let (bytes, mask) = (
                &block[field.offset..][..Self::RUN],
                (1u32 << field.bits) - 1,
            );
            core::array::from_fn::<_, { Self::RUN }, _>(|nth| {
                bytes[nth] >> field.shift & mask as u8
            })
        });
        core::array::from_fn(|nth| {
            let quant = (low[nth] | high[nth] << 4) as i8 - zero;
            scale * f32::from(quant) - minimum
        })
    }
}

/// The scale and the minimum of one of eight groups. The first four groups have the low six bits of
/// a byte for each. The others take the top bits of those bytes, and a nibble of the last four.
fn six_bit_pair(packed: &[u8], group: usize) -> [u8; 2] {
    let [scale, minimum, nibbles] = [0, 4, 8].map(|start| packed[start + group % 4]);
    match group {
        ..4 => [scale & 63, minimum & 63],
        _ => [
            nibbles & 15 | scale >> 6 << 4,
            nibbles >> 4 | minimum >> 6 << 4,
        ],
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
