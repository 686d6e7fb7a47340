//! From `i32` sums back to `i8`, in integer arithmetic.

use core::ops::RangeInclusive;

use super::Channels;
use crate::{Error, Result};

/// The real factor `multiplier / 2^shift`, applied in integer arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FixedScale {
    pub(super) multiplier: i32,
    shift: u8,
    /// Whether [`Rounding::Tflite`] has a second step.
    rounds_twice: bool,
    /// The right shift that turns the high 32 bits of `sum · multiplier` into the scaled sum,
    /// counted in halves. The first entry is for rounding once, and the second for rounding twice.
    /// An entry above 31 means that this shortcut does not apply: the factor is negative, or the
    /// low 32 bits matter too.
    pub(super) high_shifts: [u8; 2],
}

impl FixedScale {
    const MAX_SHIFT: u8 = 62;

    /// The factor `multiplier / 2^shift`, or `None` if the shift is above 62.
    ///
    /// A multiplier `m` and a shift `s` of TensorFlow Lite or CMSIS-NN are `new(m, 31 − s)`.
    pub const fn new(mut multiplier: i32, mut shift: u8) -> Option<Self> {
        if shift > Self::MAX_SHIFT {
            return None;
        }
        let rounds_twice = shift > 31;
        // Doubling the multiplier and lengthening the shift keeps the factor the same. Once the
        // shift reaches 33, a 32-bit core can ignore the low word of the product.
        while !rounds_twice && shift < 33 && multiplier.unsigned_abs() < 1 << 30 {
            (multiplier, shift) = (2 * multiplier, shift + 1);
        }
        let high_shift = if multiplier < 0 {
            u8::MAX
        } else {
            shift.wrapping_sub(33)
        };
        Some(Self {
            multiplier,
            shift,
            rounds_twice,
            high_shifts: [high_shift, if rounds_twice { high_shift } else { u8::MAX }],
        })
    }

    /// The nearest factor to `scale`, with 31 significant bits, or `None` unless `|scale| < 2³¹`.
    /// From 2⁻³² up, it is the one that TensorFlow Lite takes.
    pub const fn from_f64(scale: f64) -> Option<Self> {
        /// From here up, a multiplier rounds to at least 2³⁰; doubled, it would round to 2³¹.
        const FULL: f64 = (1 << 30) as f64 - 0.25;

        if scale.is_nan() || scale.abs() >= (1u32 << 31) as f64 {
            return None;
        }
        let (mut scaled, mut shift) = (scale, 0);
        while scaled.abs() < FULL && shift < Self::MAX_SHIFT {
            (scaled, shift) = (scaled * 2.0, shift + 1);
        }
        Self::new((scaled + 0.5f64.copysign(scaled)) as i32, shift)
    }

    /// A multiplier and a shift that give this factor, and whether `rounding` takes two steps with it.
    pub const fn parts(self, rounding: Rounding) -> (i32, u8, bool) {
        let rounds_twice = self.rounds_twice && matches!(rounding, Rounding::Tflite);
        (self.multiplier, self.shift, rounds_twice)
    }

    /// `⌊sum · multiplier / 2^shift + ½⌋`, exactly.
    #[inline(always)]
    pub const fn apply(self, sum: i32) -> i64 {
        self.apply_with(sum, Rounding::HalfUp)
    }

    #[inline(always)]
    const fn apply_with(self, sum: i32, rounding: Rounding) -> i64 {
        let product = sum as i64 * self.multiplier as i64;
        (product + self.addend(rounding, product < 0)) >> self.shift
    }

    /// What to add to a product so that shifting it, which rounds down, gives this rounding.
    #[inline(always)]
    const fn addend(self, rounding: Rounding, is_negative: bool) -> i64 {
        let half = (1 << self.shift) >> 1;
        match rounding {
            Rounding::Tflite if self.rounds_twice => half + Self::nudge(is_negative) as i64,
            _ => half,
        }
    }

    /// What to add to a product so that rounding it once, with halves going up, gives the same as
    /// the two steps of [`Rounding::Tflite`].
    ///
    /// The first step adds 2³⁰ to round. The second step sends negative halves down by subtracting
    /// one from the first step's result, which is 2³¹ in units of the product.
    #[inline(always)]
    pub(super) const fn nudge(is_negative: bool) -> i32 {
        if is_negative { -1 << 30 } else { 1 << 30 }
    }
}

/// How a scaled sum becomes an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest, with halves going up.
    #[default]
    HalfUp,
    /// In two steps, as TensorFlow Lite Micro and CMSIS-NN do. First `sum · multiplier / 2³¹` is
    /// rounded to the nearest integer, with halves going up. That is then divided by
    /// `2^(shift − 31)` and rounded to the nearest, with halves going away from zero. With a shift
    /// of 31 or less there is no second step.
    Tflite,
}

/// Brings `i32` sums back to the range of `i8`: scale, round, add the zero point, clamp.
///
/// ```
/// use tilewise_core::{Channels, FixedScale, Requantization, Rounding};
///
/// let quarter = Channels::Uniform(FixedScale::from_f64(0.25).unwrap());
/// let plain = Requantization::new(quarter, 0);
/// assert_eq!([1, 1000].map(|sum| plain.apply(sum, 0, 0)), [0, 127]);
///
/// // ReLU6 as TensorFlow Lite computes it, if a step of the output is 0.1.
/// let relu6 = plain.with_rounding(Rounding::Tflite).with_range(0..=60);
/// assert_eq!([-50, 1, 1000].map(|sum| relu6.apply(sum, 0, 0)), [0, 1, 60]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Requantization<'a> {
    pub(super) scales: Channels<'a, FixedScale>,
    pub(super) zero_point: i8,
    pub(super) rounding: Rounding,
    pub(super) range: [i8; 2],
}

impl<'a> Requantization<'a> {
    /// Maps a sum to `scale · sum + zero_point`, with halves rounded up, within the range of `i8`.
    pub const fn new(scales: Channels<'a, FixedScale>, zero_point: i8) -> Self {
        Self {
            scales,
            zero_point,
            rounding: Rounding::HalfUp,
            range: [i8::MIN, i8::MAX],
        }
    }

    /// Rounds in this way.
    #[must_use]
    pub const fn with_rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Clamps the result, zero point included, to `range`. A product refuses an empty one.
    ///
    /// For `min(max(x, 0), 6)`, the range goes from the zero point to the value that stands for 6.
    #[must_use]
    pub const fn with_range(self, range: RangeInclusive<i8>) -> Self {
        Self {
            range: [*range.start(), *range.end()],
            ..self
        }
    }

    /// The same with other scales.
    #[must_use]
    pub const fn with_scales(self, scales: Channels<'a, FixedScale>) -> Self {
        Self { scales, ..self }
    }

    /// The factors on the sums.
    pub const fn scales(&self) -> Channels<'a, FixedScale> {
        self.scales
    }

    /// What is added to a scaled sum.
    pub const fn zero_point(&self) -> i8 {
        self.zero_point
    }

    /// How a scaled sum becomes an integer.
    pub const fn rounding(&self) -> Rounding {
        self.rounding
    }

    /// What the result is clamped to.
    pub const fn range(&self) -> RangeInclusive<i8> {
        RangeInclusive::new(self.range[0], self.range[1])
    }

    /// What the sum at (`row`, `column`) of the output becomes.
    ///
    /// # Panics
    ///
    /// If there is no scale for that row or column.
    #[inline(always)]
    pub fn apply(&self, sum: i32, row: usize, column: usize) -> i32 {
        let scaled = self.scales.at(row, column).apply_with(sum, self.rounding);
        let [least, most] = self.range.map(i64::from);
        (scaled + i64::from(self.zero_point)).max(least).min(most) as i32
    }

    #[inline]
    pub(super) fn check(&self, rows: usize, columns: usize) -> Result<()> {
        let [least, most] = self.range;
        if least > most {
            return Err(Error::EmptyRange { least, most });
        }
        self.scales.check("requantisation", rows, columns)
    }

    /// [`apply`](Self::apply) for a sum of any size.
    pub(super) fn apply_wide(&self, sum: i128, row: usize, column: usize) -> i128 {
        let scale = self.scales.at(row, column);
        let product = sum.saturating_mul(scale.multiplier.into());
        let addend = scale.addend(self.rounding, product < 0);
        let scaled = product.saturating_add(addend.into()) >> scale.shift;
        let [least, most] = self.range.map(i128::from);
        scaled
            .saturating_add(self.zero_point.into())
            .max(least)
            .min(most)
    }
}
