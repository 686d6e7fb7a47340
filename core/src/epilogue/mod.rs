//! What happens to a product's sums on their way into the output.

mod activation;
mod channels;
mod columns;
mod host;
mod requantization;

pub use activation::Activation;
pub use channels::Channels;
pub use host::Epilogue;
pub use requantization::{FixedScale, Requantization, Rounding};

use crate::{DType, Error, Result, Scalar};

/// Everything in `C = requantize(activation(alpha · A·B + beta · C + bias))` but the product.
///
/// `A` is the type of alpha and beta, and `B` holds the bias. [`Epilogue`] is the form whose bias
/// is in host memory. The default overwrites C with the plain product; with `beta = 0`, C is never
/// read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EpilogueBase<'a, A, B> {
    alpha: A,
    beta: A,
    bias: Option<B>,
    activation: Activation,
    zero_points: [i8; 2],
    requantization: Option<Requantization<'a>>,
}

/// A view of a tensor, such as one on a device, that an epilogue can take as its bias.
pub trait BiasView: Copy {}

impl<A: Scalar, B: Copy> Default for EpilogueBase<'_, A, B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: Scalar, B: Copy> EpilogueBase<'_, A, B> {
    /// `C = A·B`.
    pub const fn new() -> Self {
        Self::linear(A::ONE, A::ZERO)
    }
}

impl<A: Copy, B: BiasView> EpilogueBase<'_, A, B> {
    /// Adds a tensor that is broadcast to the output's shape: `[n]` has a value for each column,
    /// and `[m, 1]` one for each row.
    #[must_use]
    pub fn with_bias(self, bias: impl Into<B>) -> Self {
        self.replacing_bias(Some(bias.into()))
    }
}

impl<'a, A: Copy, B: Copy> EpilogueBase<'a, A, B> {
    /// `C = alpha · A·B + beta · C`.
    pub const fn linear(alpha: A, beta: A) -> Self {
        Self {
            alpha,
            beta,
            bias: None,
            activation: Activation::Identity,
            zero_points: [0; 2],
            requantization: None,
        }
    }

    /// Scales the product.
    #[must_use]
    pub const fn with_alpha(self, alpha: A) -> Self {
        Self { alpha, ..self }
    }

    /// Scales the output's old values and adds them.
    #[must_use]
    pub const fn with_beta(self, beta: A) -> Self {
        Self { beta, ..self }
    }

    /// Applies an activation after the bias.
    #[must_use]
    pub const fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Multiplies `A − a` by `B − b`, for `i32` sums. Entries absent from a sparse operand still
    /// contribute nothing.
    #[must_use]
    pub const fn with_zero_points(self, a: i8, b: i8) -> Self {
        Self {
            zero_points: [a, b],
            ..self
        }
    }

    /// Requantises `i32` sums, after the activation.
    #[must_use]
    pub const fn with_requantization(self, requantization: Requantization<'a>) -> Self {
        Self {
            requantization: Some(requantization),
            ..self
        }
    }

    /// The same steps with another bias, or with none.
    #[inline]
    pub const fn replacing_bias<C>(&self, bias: Option<C>) -> EpilogueBase<'a, A, C> {
        self.replacing(self.alpha, self.beta, bias)
    }

    /// The same steps with alpha, beta and the bias in other forms.
    #[inline]
    pub const fn replacing<N, C>(
        &self,
        alpha: N,
        beta: N,
        bias: Option<C>,
    ) -> EpilogueBase<'a, N, C> {
        EpilogueBase {
            alpha,
            beta,
            bias,
            activation: self.activation,
            zero_points: self.zero_points,
            requantization: self.requantization,
        }
    }

    /// The factor on the product.
    pub const fn alpha(&self) -> A {
        self.alpha
    }

    /// The factor on the output's old values.
    pub const fn beta(&self) -> A {
        self.beta
    }

    /// The bias, if there is one.
    pub const fn bias(&self) -> Option<B> {
        self.bias
    }

    /// The activation.
    pub const fn activation(&self) -> Activation {
        self.activation
    }

    /// The requantisation, if there is one.
    pub const fn requantization(&self) -> Option<Requantization<'a>> {
        self.requantization
    }

    /// Whether there is a zero point or a requantisation.
    #[inline]
    pub const fn is_quantized(&self) -> bool {
        !matches!(self.zero_points, [0, 0]) || self.requantization.is_some()
    }

    /// Whether this is no more than `C = alpha · A·B + beta · C`.
    #[inline]
    pub const fn is_linear(&self) -> bool {
        self.bias.is_none()
            && matches!(self.activation, Activation::Identity)
            && !self.is_quantized()
    }

    /// Checks that each step is defined for sums of this type.
    ///
    /// # Errors
    ///
    /// If the activation is not defined for them, or the epilogue is quantised and the sums are not
    /// `i32`.
    #[inline]
    pub const fn check_sums(&self, dtype: DType) -> Result<()> {
        let activation = self.activation;
        let is_defined = match activation {
            Activation::Identity => true,
            Activation::Relu => !dtype.is_complex(),
            Activation::Gelu => matches!(dtype, DType::F32 | DType::F64),
        };
        if !is_defined {
            return Err(Error::Activation { activation, dtype });
        }
        if self.is_quantized() && !matches!(dtype, DType::I32) {
            let operation = "a zero point or a requantisation";
            return Err(Error::Undefined { operation, dtype });
        }
        Ok(())
    }
}
