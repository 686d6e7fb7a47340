//! Products of real and complex floats, which may be off by what rounding explains.

use tilewise_core::{Activation, Epilogue, c64};
use tilewise_sparse::dispatch::{DispatchError, Number};

use super::claim::Claim;
use super::judge::{Arithmetic, Entry};
use super::tolerance::{Sizes, Tolerance, product};

/// GELU's slope is at most this, and the kernels' `Φ` is within `GELU_ERROR` of right.
const GELU_SLOPE: f64 = 1.13;
const GELU_ERROR: f64 = 2e-6;

pub(super) struct Floats {
    alpha: c64,
    beta: c64,
    activation: Activation,
    tolerance: Tolerance,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    value: c64,
    sizes: Sizes,
    /// Whether an input is infinite or NaN. That differs from a sum that merely overflows, which
    /// might not overflow if its terms were added in another order.
    is_tainted: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Projection {
    value: c64,
    /// The sum of the terms' magnitudes.
    terms: f64,
}

/// An upper bound on the magnitude, which is cheaper to compute than the magnitude itself.
fn size(value: c64) -> f64 {
    value.re.abs() + value.im.abs()
}

/// A product that, like the kernels', does not give a real infinity an imaginary NaN.
fn times(x: c64, y: c64) -> c64 {
    if x.im == 0.0 && y.im == 0.0 {
        c64::new(x.re * y.re, 0.0)
    } else {
        x * y
    }
}

impl Floats {
    pub(super) fn new(claim: &Claim<'_>) -> Result<Self, DispatchError> {
        let epilogue = &claim.product.options.epilogue;
        Ok(Self {
            alpha: epilogue.alpha().to()?,
            beta: epilogue.beta().to()?,
            activation: epilogue.activation(),
            tolerance: Tolerance::new(claim),
        })
    }

    /// `alpha·a·b + beta·old + bias`.
    fn linear_part(&self, entry: &Entry<Self>, row_peak: f64) -> Sum {
        let (mut sum, scale) = (entry.sum, size(self.alpha));
        sum.value = times(self.alpha, sum.value);
        sum.sizes.terms = product(sum.sizes.terms, scale);
        sum.sizes.factors = product(sum.sizes.factors, scale);
        sum.sizes.peak = product(sum.sizes.peak, product(scale, row_peak));
        sum.is_tainted |= !self.alpha.is_finite();
        for (factor, value) in [(self.beta, entry.old), (c64::ONE, entry.bias)] {
            sum.is_tainted |= !(factor.is_finite() && value.is_finite());
            sum.value += times(factor, value);
            sum.sizes.terms += size(factor) * size(value);
        }
        sum
    }

    /// An expected value and its tolerance, after the activation.
    fn activate(&self, sum: c64, tolerance: f64) -> (c64, f64) {
        let mut value = [sum.re];
        Epilogue::new()
            .with_activation(self.activation)
            .finish_row(&mut value, 0, 0);
        match self.activation {
            Activation::Identity => (sum, tolerance),
            Activation::Relu => (value[0].into(), tolerance),
            _ => (
                value[0].into(),
                GELU_SLOPE * tolerance + GELU_ERROR * size(sum),
            ),
        }
    }
}

impl Arithmetic for Floats {
    type Value = c64;
    type Sum = Sum;
    type Projection = Projection;

    fn add_term(sum: &mut Sum, a: c64, b: c64) {
        sum.is_tainted |= !(a.is_finite() && b.is_finite());
        sum.value += times(a, b);
        sum.sizes.terms += size(a) * size(b);
        sum.sizes.factors += size(a) + size(b);
        sum.sizes.peak = sum.sizes.peak.max(size(b));
        sum.sizes.count += 1;
    }

    fn fault(&self, entry: &Entry<Self>, _: [usize; 2], peak: f64) -> Option<(Number, f64)> {
        let (sum, found) = (self.linear_part(entry, peak), entry.found);
        let (expected, tolerance) = self.activate(sum.value, self.tolerance.bound(sum.sizes));
        let (expected, tolerance) = match entry.mask {
            None => (expected, tolerance),
            Some(factor) => (
                times(factor, expected),
                product(size(factor), tolerance) + self.tolerance.bound(Sizes::default()),
            ),
        };
        let largest = size(expected) + tolerance;
        let tolerance = tolerance + self.tolerance.narrowing(largest);
        let is_tainted = sum.is_tainted || entry.mask.is_some_and(|factor| !factor.is_finite());
        let is_right = match expected.is_finite() {
            true => {
                size(found - expected) <= tolerance
                    || self
                        .tolerance
                        .may_overflow(sum.sizes.terms.max(size(expected)))
                    || self.tolerance.may_narrow_to_infinity(largest)
                        && found.re == f64::INFINITY.copysign(expected.re)
            }
            false => !(is_tainted && found.is_finite()),
        };
        (!is_right).then(|| (expected.into(), tolerance))
    }

    fn project(into: &mut Projection, value: c64, bits: u64) {
        // A random number of magnitude in [1, 2): a random sign and fraction, with the exponent of
        // 1.
        const EXPONENT: u64 = f64::INFINITY.to_bits();
        into.value += value * f64::from_bits(bits & !EXPONENT | 1f64.to_bits());
        into.terms += size(value);
    }

    fn add_scaled(into: &mut Projection, factor: c64, other: Projection) {
        into.value += factor * other.value;
        into.terms += size(factor) * other.terms;
    }

    /// The error as a share of the terms' size.
    fn misfit(&self, [product, old, bias, c]: [Projection; 4]) -> f64 {
        let mut expected = bias;
        Self::add_scaled(&mut expected, self.alpha, product);
        Self::add_scaled(&mut expected, self.beta, old);
        if !expected.value.is_finite() || self.tolerance.may_overflow(expected.terms) {
            return 0.0;
        }
        let error = size(c.value - expected.value) / expected.terms.max(f64::MIN_POSITIVE);
        if error.is_nan() { f64::INFINITY } else { error }
    }
}
