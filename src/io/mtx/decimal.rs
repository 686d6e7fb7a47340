//! The value of runs of decimal digits, many digits at a time.

use std::ops::BitAnd;

use bytemuck::Pod;
use wide::{i16x8, u16x8};

/// The most digits in a run.
pub(super) const LEAD: usize = 24;

/// With a significand of 64 bits, powers of ten within this reach give a normal `f64`.
const REACH: usize = 280;

/// The most digits that always fit 64 bits.
const MOST_DIGITS: usize = u64::MAX.ilog10() as usize;

/// The last `len` of some bytes, which are digits.
#[derive(Clone, Copy)]
pub(super) struct Digits<'a> {
    bytes: &'a [u8; LEAD],
    len: usize,
}

impl<'a> Digits<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8; LEAD], len: usize) -> Self {
        Self { bytes, len }
    }

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The digits' values in the `V` at `first`, with zeros for the other bytes.
    #[inline(always)]
    fn masked<V: Pod + BitAnd<Output = V>>(self, first: usize) -> V {
        static MASKS: [[u8; LEAD]; 2] = [[0; LEAD], [0xF; LEAD]];
        let masks = &MASKS.as_flattened()[self.len..][..LEAD];
        let read = |bytes: &[u8]| bytemuck::pod_read_unaligned(&bytes[first..][..size_of::<V>()]);
        V::bitand(read(self.bytes), read(masks))
    }

    /// The value of up to eight digits, which are joined into pairs, then fours, then all eight.
    #[inline(always)]
    pub(super) fn value(self) -> Option<u32> {
        let singles = (self.len <= 8).then(|| u64::from_le(self.masked(LEAD - 8)))?;
        let pairs = (singles.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
        Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
    }
}

/// The values of four groups of eight digits, joined as in [`Digits::value`] but side by side.
#[inline(always)]
fn join([first, second]: [u16x8; 2]) -> [u32; 4] {
    let weights = |high| i16x8::from_array([high, 1, high, 1, high, 1, high, 1]);
    let fours = |twos: u16x8| {
        let twos = if cfg!(target_endian = "big") {
            twos << 8 | twos >> 8
        } else {
            twos
        };
        let pairs = (twos * u16x8::splat(10 << 8 | 1)) >> 8;
        bytemuck::cast::<u16x8, i16x8>(pairs).dot(weights(100))
    };
    let fours = i16x8::from_i32x8_saturate(bytemuck::cast([fours(first), fours(second)]));
    bytemuck::cast(fours.dot(weights(10_000)))
}

/// The bits of the nearest `f64` to `whole.fraction · 10^exponent`, unless it has no digits or
/// too many, or is hard to round.
#[inline(always)]
pub(super) fn nearest(whole: Digits<'_>, fraction: Digits<'_>, exponent: isize) -> Option<u64> {
    /// Those that overflow only ever multiply a zero.
    const TENS: [u64; LEAD + 1] = {
        let (mut tens, mut power) = ([1u64; LEAD + 1], 1);
        while power <= LEAD {
            tens[power] = tens[power - 1].wrapping_mul(10);
            power += 1;
        }
        tens
    };

    let len = whole.len + fraction.len;
    if whole.len > 8 || fraction.len > LEAD || len == 0 {
        return None;
    }
    let leading: [u64; 2] = [whole.masked(LEAD - 8), fraction.masked(0)];
    let [units, high, middle, low] = join([bytemuck::cast(leading), fraction.masked(8)]);
    let [units, high, middle, low]: [u64; 4] =
        [units.into(), high.into(), middle.into(), low.into()];
    if len > MOST_DIGITS && (units != 0 || high >= TENS[MOST_DIGITS - 16]) {
        return None;
    }
    let significand = units * TENS[fraction.len] + high * TENS[16] + middle * TENS[8] + low;
    round(significand, exponent - fraction.len as isize)
}

/// The bits of the nearest `f64` to `significand · 10^exponent`, by the first step of Eisel and
/// Lemire's method. `None` if 64 bits of the power leave the rounding in doubt.
#[inline(always)]
fn round(significand: u64, exponent: isize) -> Option<u64> {
    /// The product's bits below an `f64`'s.
    const SPARE: u32 = u64::BITS - f64::MANTISSA_DIGITS;
    const HALF: u64 = 1 << (SPARE - 1);
    /// The product is too low by less than this, from cutting off the power and the product.
    const DOUBT: u64 = 8;

    let &(power, scale) = POWERS.get(REACH.wrapping_add_signed(exponent))?;
    let Some(top) = significand.checked_ilog2() else {
        return Some(0);
    };
    let product = ((u128::from(significand << (63 - top)) * u128::from(power)) >> 64) as u64;
    let carry = (product >> 63) as u32;
    let product = product << (1 - carry);
    if (HALF - DOUBT..=HALF).contains(&(product % (2 * HALF))) {
        return None;
    }
    // The leading one adds 1 to the exponent's field, and rounding up may add another.
    let field = (scale + (top + carry) as i32 + f64::MAX_EXP - 2) as u64;
    Some((field << (f64::MANTISSA_DIGITS - 1)) + (product >> (SPARE - 1)).div_ceil(2))
}

/// For each power of ten from `-REACH` on: its leading 64 bits, rounded down, and its `⌊log₂⌋`.
static POWERS: [(u64, i32); 2 * REACH + 1] = {
    /// Where the leading one is kept, with room to multiply by 16.
    const TOP: u32 = 123;
    let mut powers = [(0, 0); 2 * REACH + 1];
    let (mut up, mut down) = ((1u128 << TOP, 0), (1u128 << TOP, 0));
    let mut exponent = 0;
    while exponent <= REACH {
        powers[REACH + exponent] = ((up.0 >> (TOP - 63)) as u64, up.1);
        powers[REACH - exponent] = ((down.0 >> (TOP - 63)) as u64, down.1);
        let (times, over) = (up.0 * 10, (down.0 << 4) / 10);
        let excess = [times.ilog2() - TOP, over.ilog2() - TOP];
        up = (times >> excess[0], up.1 + excess[0] as i32);
        down = (over >> excess[1], down.1 + excess[1] as i32 - 4);
        exponent += 1;
    }
    powers
};
