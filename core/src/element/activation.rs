//! GELU: `x · Φ(x)`, where `Φ(x) = erfc(−x/√2) / 2` is the normal distribution function.

use core::{f32, f64};

pub(super) fn gelu_f64(x: f64) -> f64 {
    let share = 0.5 * libm::erfc(-x * f64::consts::FRAC_1_SQRT_2);
    // The limit at −∞ is zero, not ∞ · 0.
    if share == 0.0 { 0.0 } else { x * share }
}

/// GELU with no branches or calls, so that a loop over it vectorises. The error in `Φ` is at most
/// 3e-7.
#[inline(always)]
pub(super) fn gelu_f32(x: f32) -> f32 {
    /// Beyond this, `1 − Φ` is below 1e-37.
    const TAIL: f32 = 13.0;
    // Abramowitz and Stegun 7.1.26: erfc(z) ≈ t · P(t) · exp(−z²), with t = 1 / (1 + 0.3275911 z).
    const P: [f32; 5] = [
        0.254_829_6,
        -0.284_496_72,
        1.421_413_8,
        -1.453_152_1,
        1.061_405_4,
    ];

    let z = x.abs().min(TAIL) * f32::consts::FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let tail = 0.5 * t * polynomial(P, t) * exp(-z * z);
    let share = if x < 0.0 { tail } else { 1.0 - tail };
    if x < -TAIL { 0.0 } else { x * share }
}

/// `exp(x)` for `−87 < x ≤ 0`, as `2ⁿ · exp(r)` with `n` whole and `|r| ≤ ln(2) / 2`.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding 1.5 · 2²³ rounds to a whole number and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const TAYLOR: [f32; 7] = [
        1.0,
        1.0,
        0.5,
        1.0 / 6.0,
        1.0 / 24.0,
        1.0 / 120.0,
        1.0 / 720.0,
    ];

    let shifted = x * f32::consts::LOG2_E + ROUNDER;
    let r = x - (shifted - ROUNDER) * f32::consts::LN_2;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    power * polynomial(TAYLOR, r)
}

/// Horner's rule, with the constant term first.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[N - 1];
    for degree in (0..N - 1).rev() {
        sum = sum * x + coefficients[degree];
    }
    sum
}
