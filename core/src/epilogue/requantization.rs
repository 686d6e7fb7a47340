//! From `i32` sums back to `i8`, in integer arithmetic.

use super::Channels;

/// The real factor `multiplier / 2^shift`, applied in integer arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FixedScale {
    multiplier: i32,
    shift: u8,
}

impl FixedScale {
    const MAX_SHIFT: u8 = 62;

    /// The factor `multiplier / 2^shift`, or `None` if the shift is above 62.
    pub const fn new(multiplier: i32, shift: u8) -> Option<Self> {
        if shift > Self::MAX_SHIFT {
            None
        } else {
            Some(Self { multiplier, shift })
        }
    }

    /// The nearest factor to `scale`, with 31 significant bits, or `None` unless `|scale| < 2³¹`.
    pub const fn from_f64(scale: f64) -> Option<Self> {
        if scale.is_nan() || scale.abs() >= (1u32 << 31) as f64 {
            return None;
        }
        let (mut scaled, mut shift) = (scale, 0);
        while scaled.abs() < (1 << 30) as f64 && shift < Self::MAX_SHIFT {
            (scaled, shift) = (scaled * 2.0, shift + 1);
        }
        Self::new((scaled + 0.5f64.copysign(scaled)) as i32, shift)
    }

    /// `⌊sum · multiplier / 2^shift + ½⌋`, exactly.
    #[inline(always)]
    pub const fn apply(self, sum: i32) -> i64 {
        let half = (1i64 << self.shift) >> 1;
        (sum as i64 * self.multiplier as i64 + half) >> self.shift
    }
}

/// Brings `i32` sums back to the range of `i8`: scale, add the zero point, saturate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Requantization<'a> {
    pub(super) scales: Channels<'a, FixedScale>,
    pub(super) zero_point: i8,
}

impl<'a> Requantization<'a> {
    /// Maps a sum to `scale · sum + zero_point`, rounded as by [`FixedScale::apply`].
    pub const fn new(scales: Channels<'a, FixedScale>, zero_point: i8) -> Self {
        Self { scales, zero_point }
    }

    #[inline(always)]
    pub(super) fn apply(&self, sum: i32, row: usize, column: usize) -> i32 {
        let value = self.scales.at(row, column).apply(sum) + i64::from(self.zero_point);
        value.clamp(i8::MIN.into(), i8::MAX.into()) as i32
    }
}
