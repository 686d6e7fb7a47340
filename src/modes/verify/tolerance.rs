//! How large the error in an entry of a product may be.

use tilewise_core::{DType, bf16, f16};

use super::claim::Claim;
use crate::{Autocast, Precision};

/// The numeric contract keeps a sum of up to `LONG_SUM_TERMS` terms within this share of the sum of
/// their magnitudes.
const LONG_SUM: f64 = 1e-4;
const LONG_SUM_TERMS: f64 = 4e7;

/// A GPU takes a sum of up to `SHORT_SUM_TERMS` terms in chains of up to `LONGEST_CHAIN`, since
/// shorter ones would slow the usual products.
const SHORT_SUM_TERMS: usize = 1 << 16;
const LONGEST_CHAIN: f64 = 8192.0;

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
    output: DType,
    /// The relative error of a term whose factors were rounded to a narrower type.
    rounding: f64,
    /// Factors below this may have been lost.
    floor: f64,
    /// The error of a term, relative to [`Sizes::peak`].
    scaled: f64,
}

impl Tolerance {
    pub(super) fn new(claim: &Claim<'_>) -> Self {
        let (operands, autocast) = (claim.product.dtype, claim.autocast);
        let precision = match (claim.product.options.precision, autocast) {
            // Split `f64` keeps within the bound of plain arithmetic.
            _ if !matches!(operands, DType::F32 | DType::C32) => Precision::Exact,
            (Precision::Exact, Some(Autocast::Precision(lowered))) => lowered,
            (precision, _) => precision,
        };
        let narrowed = autocast.and_then(Autocast::dtype);
        Self {
            sums: operands.accumulator(),
            output: claim.c.dtype(),
            rounding: narrowed.map_or(0.0, |dtype| 1.01 * dtype.epsilon()),
            floor: smallest_normal(narrowed.unwrap_or(operands)),
            scaled: match precision {
                Precision::Exact => 0.0,
                Precision::Split => 4.0 * DType::F16.epsilon().powi(2),
                Precision::Int8 if claim.is_quantized => 1.01 / 254.0,
                _ => 1.01 * DType::F16.epsilon(),
            },
        }
    }

    /// For sums of `operands` of this type that are neither lowered in precision nor narrowed.
    pub(super) fn of_sums(operands: DType) -> Self {
        Self {
            sums: operands.accumulator(),
            output: operands.accumulator(),
            rounding: 0.0,
            floor: smallest_normal(operands),
            scaled: 0.0,
        }
    }

    /// The error that the numeric contract allows a sum. It is the smaller of two bounds: the worst
    /// case of adding the terms in any order, and the worst case of a single-precision sum that is
    /// taken in blocks. The errors of the reference, which is in `f64`, are added to it.
    pub(super) fn bound(&self, sizes: Sizes) -> f64 {
        let parts = if self.sums.is_complex() { 2.0 } else { 1.0 };
        let steps = (sizes.count + 4) as f64;
        // Each step is off by half an epsilon at most, so the other half covers the reference.
        let any_order = steps * self.sums.epsilon();
        let in_blocks = match sizes.count {
            ..=SHORT_SUM_TERMS => (LONGEST_CHAIN + 64.0) * f64::from(f32::EPSILON) / 2.0,
            _ => LONG_SUM * (steps / LONG_SUM_TERMS).max(1.0),
        };
        let in_blocks = in_blocks + steps * f64::EPSILON;
        (parts * any_order.min(in_blocks) + self.rounding) * sizes.terms
            + self.floor * sizes.factors
            + product(parts * parts * self.scaled * sizes.count as f64, sizes.peak)
            + parts * steps * smallest_normal(self.sums)
    }

    /// The error of storing a sum of up to this magnitude in the output's type.
    pub(super) fn narrowing(&self, largest: f64) -> f64 {
        match self.output == self.sums {
            true => 0.0,
            false => self.output.epsilon() * largest + smallest_normal(self.output),
        }
    }

    /// Whether a sum of this magnitude may be beyond the output's type.
    pub(super) fn may_narrow_to_infinity(&self, largest: f64) -> bool {
        match self.output {
            DType::F16 => largest > f16::MAX.into(),
            DType::BF16 => largest > bf16::MAX.into(),
            _ => false,
        }
    }

    /// Whether a sum of terms this large may have overflowed, which leaves nothing to compare.
    pub(super) fn may_overflow(&self, terms: f64) -> bool {
        terms.is_infinite()
            || matches!(self.sums, DType::F32 | DType::C32) && terms > f32::MAX.into()
    }
}

/// The product of two magnitudes, except that zero times infinity is zero.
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
