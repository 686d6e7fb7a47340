//! The functions that a product can apply to its result.

use core::fmt;

/// A function applied to each element of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// The value itself.
    #[default]
    Identity,
    /// `max(x, 0)`; NaN stays NaN. For real and integer sums.
    Relu,
    /// `x · Φ(x)`, with `Φ` the normal distribution function (not its tanh approximation).
    /// For real sums.
    Gelu,
}

impl Activation {
    /// Every activation.
    pub const ALL: &[Self] = &[Self::Identity, Self::Relu, Self::Gelu];

    /// The name in lower case, as operators take it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Relu => "relu",
            Self::Gelu => "gelu",
        }
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Identity => "identity",
            Self::Relu => "ReLU",
            Self::Gelu => "GELU",
        })
    }
}
