//! Integer products, which must be exact.

use tilewise_core::{Epilogue, ExactSum};
use tilewise_sparse::dispatch::{DispatchError, Number};

use super::claim::Claim;
use super::judge::{Arithmetic, Entry};

pub(super) struct Integers<'a> {
    alpha: i128,
    beta: i128,
    /// The zero points, the activation and the requantisation.
    finish: Epilogue<'a, i32>,
}

impl<'a> Integers<'a> {
    pub(super) fn new(claim: &Claim<'a>) -> Result<Self, DispatchError> {
        let (epilogue, size) = (claim.product.options.epilogue, claim.product.shape.size);
        let finish: Epilogue<'a, i32> = epilogue.replacing(1, 0, None);
        finish.check(size.m, size.n)?;
        Ok(Self {
            alpha: epilogue.alpha().to::<i64>()?.into(),
            beta: epilogue.beta().to::<i64>()?.into(),
            finish,
        })
    }
}

impl Arithmetic for Integers<'_> {
    type Value = i64;
    type Sum = ExactSum;
    /// Modulo 2¹²⁸, which still shows a result that has wrapped at 2⁶⁴.
    type Projection = i128;

    fn centred(&self, value: i64, side: usize) -> i64 {
        value.wrapping_sub(self.finish.zero_points()[side].into())
    }

    fn add_term(sum: &mut ExactSum, a: i64, b: i64) {
        sum.add_product(a, b);
    }

    fn fault(
        &self,
        entry: &Entry<Self>,
        [row, column]: [usize; 2],
        _: f64,
    ) -> Option<(Number, f64)> {
        let scaled = entry.sum.saturated().saturating_mul(self.alpha);
        let addends = self.beta * i128::from(entry.old) + i128::from(entry.bias);
        let finished = self
            .finish
            .exactly(scaled.saturating_add(addends), 0, row, column);
        let expected = finished.saturating_mul(entry.mask.unwrap_or(1).into());
        let number = || i64::try_from(expected).map_or((expected as f64).into(), Number::from);
        (expected != i128::from(entry.found)).then(|| (number(), 0.0))
    }

    fn project(into: &mut i128, value: i64, bits: u64) {
        Self::add_scaled(into, value, (bits | 1).into());
    }

    fn add_scaled(into: &mut i128, factor: i64, other: i128) {
        *into = into.wrapping_add(other.wrapping_mul(factor.into()));
    }

    fn misfit(&self, [product, old, bias, c]: [i128; 4]) -> f64 {
        let terms = [
            product.wrapping_mul(self.alpha),
            old.wrapping_mul(self.beta),
            bias,
        ];
        f64::from(terms.into_iter().fold(c, i128::wrapping_sub) != 0)
    }
}
