//! What happens to a product's sums on their way into the output.

use std::marker::PhantomData;

use tilewise_core::{Activation, Scalar};

use crate::tensor::RawView;
use crate::{Error, Result, TensorViewExpand};

/// Everything in `C = activation(alpha · A·B + beta · C + bias)` but the product: an
/// [`Epilogue`](tilewise_core::Epilogue) whose bias is on the device.
///
/// `A` is the accumulator type. With `beta = 0`, C is never read.
#[derive(Clone, Copy, Debug)]
pub struct DeviceEpilogue<'a, A> {
    raw: RawEpilogue<'a>,
    accumulator: PhantomData<A>,
}

/// A [`DeviceEpilogue`] without its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawEpilogue<'a> {
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) bias: Option<RawView<'a>>,
    pub(crate) activation: Activation,
}

impl RawEpilogue<'_> {
    pub(crate) const PLAIN: Self = Self {
        alpha: 1.0,
        beta: 0.0,
        bias: None,
        activation: Activation::Identity,
    };

    /// The activation's number in `activation.glsl`.
    pub(crate) fn activation_code(&self) -> Result<usize> {
        let known = [Activation::Identity, Activation::Relu, Activation::Gelu];
        known
            .iter()
            .position(|&known| known == self.activation)
            .ok_or_else(|| Error::UnsupportedKernel {
                kernel: "epilogue",
                reason: format!("shaders do not know {}", self.activation),
            })
    }
}

impl<A: Scalar> Default for DeviceEpilogue<'_, A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, A: Scalar> DeviceEpilogue<'a, A> {
    /// `C = A·B`.
    pub const fn new() -> Self {
        Self {
            raw: RawEpilogue::PLAIN,
            accumulator: PhantomData,
        }
    }

    /// Scales the product.
    #[must_use]
    pub fn with_alpha(mut self, alpha: A) -> Self {
        self.raw.alpha = alpha.to_f64();
        self
    }

    /// Scales the output's old values and adds them.
    #[must_use]
    pub fn with_beta(mut self, beta: A) -> Self {
        self.raw.beta = beta.to_f64();
        self
    }

    /// Adds a tensor that is broadcast to the output's shape: `[n]` has a value for each column,
    /// and `[m, 1]` one for each row.
    #[must_use]
    pub fn with_bias(mut self, bias: impl Into<TensorViewExpand<'a, A>>) -> Self {
        self.raw.bias = Some(bias.into().into_raw());
        self
    }

    /// Applies an activation after the bias.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.raw.activation = activation;
        self
    }

    pub(crate) fn raw(&self) -> RawEpilogue<'a> {
        self.raw
    }
}
