//! What is to be checked.

use tilewise_core::{Activation, Mnk, Shape};
use tilewise_sparse::dispatch::{Bias, DispatchError, Operand, Product};

use super::floats::Floats;
use super::integers::Integers;
use super::judge::{Arithmetic, Judge};
use super::rows::batch;
use crate::Autocast;

/// The claim that `c` is a product, times the mask if there is one. All operands are in host memory.
pub(super) struct Claim<'a> {
    pub(super) product: Product<'a>,
    pub(super) c: &'a dyn Operand,
    /// What `c` held before, unless `beta` is zero.
    pub(super) old: Option<&'a dyn Operand>,
    pub(super) mask: Option<&'a dyn Operand>,
    /// The autocast that the product ran under.
    pub(super) autocast: Option<Autocast>,
    /// Whether a factor was quantised, before it was decoded for this check.
    pub(super) is_quantized: bool,
}

impl Claim<'_> {
    /// Says how the claim was checked, or where it fails. Its scratch fits `memory_limit` bytes.
    pub(super) fn check(&self, memory_limit: u64) -> Result<&'static str, DispatchError> {
        let result = self.product.shape.result();
        if self.c.shape() != result {
            let expected = format_args!("a product of shape {result}");
            let found = format_args!("{:?}", self.c);
            return Err(DispatchError::wrong_operand(expected, found));
        }
        if result.contains(&0) {
            return Ok("the product is empty");
        }
        match self.product.dtype.is_integer() {
            true => self.check_in(&Integers::new(self)?, memory_limit),
            false => self.check_in(&Floats::new(self)?, memory_limit),
        }
    }

    fn check_in<A: Arithmetic>(
        &self,
        arithmetic: &A,
        memory_limit: u64,
    ) -> Result<&'static str, DispatchError> {
        let Product {
            a,
            b,
            shape,
            options,
            ..
        } = self.product;
        let (Mnk { m, n, k }, entries_of_b) = (shape.size, b.stored());
        let [c_shape, a_shape, b_shape] = shape.as_matrices();
        let like_c = |x| batch(x, c_shape, c_shape);
        let bias = self.product.bias().map(|bias| match bias {
            Bias::PerRow(bias) => batch(bias, Shape::matrix(m, 1), c_shape),
            Bias::PerColumn(bias) => batch(bias, Shape::matrix(1, n), c_shape),
        });
        let own = |x: &dyn Operand, vector| {
            if x.shape().rank() == 1 {
                vector
            } else {
                x.shape()
            }
        };
        let a = batch(a, own(a, Shape::matrix(1, k)), a_shape)?;
        let b = batch(b, own(b, Shape::matrix(k, 1)), b_shape)?;
        let (c, bias) = (like_c(self.c)?, bias.transpose()?);
        let old = self.old.map(like_c).transpose()?;
        let mask = self.mask.map(like_c).transpose()?;

        let is_linear = options.epilogue.activation() == Activation::Identity
            && options.epilogue.requantization().is_none()
            && self.mask.is_none();
        let mut thoroughness = None;
        for nth in 0..shape.count() {
            let judge = Judge {
                arithmetic,
                a: a.matrix(nth),
                b: b.matrix(nth),
                c: c.matrix(nth),
                old: old.as_ref().map(|old| old.matrix(nth)),
                bias: bias.as_ref().map(|bias| bias.matrix(nth)),
                mask: mask.as_ref().map(|mask| mask.matrix(nth)),
                matrix: (shape.batch.rank() > 0).then_some(nth),
                size: [m, k, n],
                is_linear,
                is_sparse: self.c.is_sparse(),
                entries_of_b,
                memory_limit: usize::try_from(memory_limit).unwrap_or(usize::MAX),
            };
            thoroughness = Some(judge.check()?);
        }
        Ok(thoroughness.unwrap_or_default())
    }
}
