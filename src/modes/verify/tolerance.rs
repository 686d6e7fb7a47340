//! How far from right an entry of a product may be.

use tilewise_core::{DType, c64, f16};

use crate::{Autocast, Precision};

/// The sizes that the rounding errors of one entry are bounded by.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    /// The sum of the terms' magnitudes.
    pub(super) terms: f64,
    /// The sum of the factors' magnitudes, each times `alpha`'s.
    pub(super) factors: f64,
    /// The largest magnitude in A's row times the largest in B's column, times `alpha`'s.
    pub(super) peak: f64,
    /// The number of terms.
    pub(super) count: usize,
}

pub(super) struct Tolerance {
    sums: DType,
    /// The relative error of a term whose factors were rounded to a narrower type.
    rounding: f64,
    /// Factors below this may have been lost.
    floor: f64,
    /// The error of a term, relative to [`Sizes::peak`].
    scaled: f64,
}

impl Tolerance {
    pub(super) fn new(
        operands: DType,
        precision: Option<Precision>,
        autocast: Option<Autocast>,
    ) -> Self {
        let precision = match (precision.unwrap_or_default(), autocast) {
            _ if !matches!(operands, DType::F32 | DType::BF16) => Precision::Exact,
            (Precision::Exact, Some(Autocast::Precision(lowered))) => lowered,
            (precision, _) => precision,
        };
        let narrowed = autocast.and_then(Autocast::dtype);
        Self {
            sums: operands.accumulator(),
            rounding: narrowed.map_or(0.0, |dtype| 1.01 * dtype.epsilon()),
            floor: smallest_normal(narrowed.unwrap_or(operands)),
            scaled: match precision {
                Precision::Exact => 0.0,
                Precision::Split => 4.0 * DType::F16.epsilon().powi(2),
                _ => 1.01 * DType::F16.epsilon(),
            },
        }
    }

    /// The worst case. It allows as much again for the reference's own errors, in `f64`.
    pub(super) fn bound(&self, sizes: Sizes) -> f64 {
        let parts = if self.sums.is_complex() { 2.0 } else { 1.0 };
        let steps = parts * (sizes.count + 4) as f64;
        (steps * self.sums.epsilon().max(f64::EPSILON) + self.rounding) * sizes.terms
            + self.floor * sizes.factors
            + product(self.scaled * sizes.count as f64, sizes.peak)
            + steps * smallest_normal(self.sums)
    }

    /// `found − expected`. Integer sums wrap, so they are compared modulo 2³².
    pub(super) fn difference(&self, found: c64, expected: c64) -> c64 {
        const MODULUS: f64 = (1u64 << 32) as f64;
        let difference = found - expected;
        match self.sums.is_integer() {
            true => difference - (difference.re / MODULUS).round() * MODULUS,
            false => difference,
        }
    }

    /// Whether a sum of terms this large may have overflowed, which leaves nothing to compare.
    pub(super) fn may_overflow(&self, terms: f64) -> bool {
        terms.is_infinite()
            || matches!(self.sums, DType::F32 | DType::C32) && terms > f32::MAX.into()
    }
}

/// The product of two magnitudes, in which nothing times infinity is nothing.
pub(super) fn product(x: f64, y: f64) -> f64 {
    if x == 0.0 || y == 0.0 { 0.0 } else { x * y }
}

/// A GPU may flush anything smaller to zero.
fn smallest_normal(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::MIN_POSITIVE.into(),
        DType::BF16 | DType::F32 | DType::C32 => f32::MIN_POSITIVE.into(),
        DType::F64 | DType::C64 => f64::MIN_POSITIVE,
        _ => 0.0,
    }
}
