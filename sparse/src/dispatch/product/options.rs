//! What a caller can ask of a product.

use tilewise_core::{Activation, DType, EpilogueBase, Requantization};
use tilewise_stage::tune::Configuration;

use super::Precision;
use crate::dispatch::{Number, Operand};
use crate::semiring::Semiring;

/// An epilogue for any element type, whose bias is on any device.
pub type ProductEpilogue<'a> = EpilogueBase<'a, Number, &'a dyn Operand>;

/// Everything in `C = requantize(activation(alpha·A·B + beta·C + bias))` but the matrices, and how
/// to compute it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct MatmulOptions<'a> {
    /// What becomes of the sums.
    pub epilogue: ProductEpilogue<'a>,
    /// The element type that a new result was asked to have.
    pub output: Option<DType>,
    /// The lowest precision allowed.
    pub precision: Precision,
    /// The algorithm that the caller or the tuner insists on.
    pub algorithm: Algorithm<'a>,
    /// How terms are made and summed.
    pub semiring: Semiring,
    /// The sparse matrix whose stored positions are computed.
    pub mask: Option<&'a dyn Operand>,
    /// Whether the positions that the mask lacks are computed instead.
    pub is_complemented: bool,
}

/// Which algorithm computes a product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm<'a> {
    /// The backend chooses.
    #[default]
    Automatic,
    /// The kernel with this name.
    Named(&'a str),
    /// A point of the backend's search space.
    Configured(&'a Configuration),
}

impl<'a> Algorithm<'a> {
    /// The axis of a search space whose values are kernels' names.
    pub const KERNEL_AXIS: &'static str = "kernel";

    /// The kernel's name, for a backend that has no other settings.
    ///
    /// # Errors
    /// If this is a configuration.
    pub fn name(self) -> super::Result<Option<&'a str>> {
        match self {
            Self::Automatic => Ok(None),
            Self::Named(name) => Ok(Some(name)),
            Self::Configured(found) => Err(super::DispatchError::wrong_operand(
                "a kernel's name",
                format_args!("`{found}`"),
            )),
        }
    }
}

impl<'a> From<&'a Configuration> for Algorithm<'a> {
    /// The empty configuration leaves the choice to the backend, and a configuration that only
    /// names a kernel becomes that name.
    fn from(configuration: &'a Configuration) -> Self {
        match (
            configuration.iter().count(),
            configuration.name(Self::KERNEL_AXIS),
        ) {
            (0, _) => Self::Automatic,
            (1, Some(name)) => Self::Named(name),
            _ => Self::Configured(configuration),
        }
    }
}

impl Default for MatmulOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> MatmulOptions<'a> {
    /// `C = A·B`, at the operands' precision, by the kernel that suits them.
    pub const fn new() -> Self {
        Self {
            epilogue: EpilogueBase::linear(Number::ONE, Number::ZERO),
            output: None,
            precision: Precision::Exact,
            algorithm: Algorithm::Automatic,
            semiring: Semiring::PlusTimes,
            mask: None,
            is_complemented: false,
        }
    }

    /// Scales the product.
    pub fn with_alpha(self, alpha: impl Into<Number>) -> Self {
        self.with_epilogue(self.epilogue.with_alpha(alpha.into()))
    }

    /// Scales the old values of an existing output and adds them. With zero they are not read.
    pub fn with_beta(self, beta: impl Into<Number>) -> Self {
        self.with_epilogue(self.epilogue.with_beta(beta.into()))
    }

    /// Adds a dense bias of the sums' type: of shape `n` to each row, or `m×1` to each column.
    pub fn with_bias(self, bias: &'a dyn Operand) -> Self {
        self.with_epilogue(self.epilogue.replacing_bias(Some(bias)))
    }

    /// Applies an activation after the bias.
    pub fn with_activation(self, activation: Activation) -> Self {
        self.with_epilogue(self.epilogue.with_activation(activation))
    }

    /// Multiplies `A − a` by `B − b`, for `i8` operands.
    pub fn with_zero_points(self, a: i8, b: i8) -> Self {
        self.with_epilogue(self.epilogue.with_zero_points(a, b))
    }

    /// Brings `i32` sums back to the range of `i8`, after the activation. A new result is `i8`.
    pub fn with_requantization(self, requantization: Requantization<'a>) -> Self {
        self.with_epilogue(self.epilogue.with_requantization(requantization))
    }

    /// Gives a new result a narrower type than its sums: `f16` or `bf16` for `f32`, or `i8` for
    /// `i32`. An existing output needs no such option.
    pub fn with_output(self, dtype: DType) -> Self {
        Self {
            output: Some(dtype),
            ..self
        }
    }

    /// Lets a product of `f32`, `f64` or complex numbers run at this precision.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Insists on an algorithm, by the name that a plan prints. The error for an unknown name lists
    /// the known ones. A `Context` also takes the text of a tuned [`Configuration`].
    pub fn with_kernel(self, name: &'a str) -> Self {
        self.with_algorithm(Algorithm::Named(name))
    }

    /// Insists on an algorithm, such as a tuned [`Configuration`].
    pub fn with_algorithm(self, algorithm: impl Into<Algorithm<'a>>) -> Self {
        Self {
            algorithm: algorithm.into(),
            ..self
        }
    }

    /// Multiplies over another semiring than plus-times. One factor at least must be sparse, and
    /// nothing can be applied to the sums.
    pub fn with_semiring(self, semiring: Semiring) -> Self {
        Self { semiring, ..self }
    }

    /// Computes only the positions at which the sparse `mask` stores an entry, whatever its value and
    /// type. The factors and the other options are as for [`with_semiring`](Self::with_semiring).
    pub fn with_mask(self, mask: &'a dyn Operand) -> Self {
        Self {
            mask: Some(mask),
            is_complemented: false,
            ..self
        }
    }

    /// Like [`with_mask`](Self::with_mask), for the positions at which `mask` stores nothing.
    pub fn with_complemented_mask(self, mask: &'a dyn Operand) -> Self {
        Self {
            is_complemented: true,
            ..self.with_mask(mask)
        }
    }

    /// Whether the product is over plus-times and has no mask.
    #[inline]
    pub fn is_ordinary(&self) -> bool {
        self.semiring == Semiring::PlusTimes && self.mask.is_none() && !self.is_complemented
    }

    /// Whether these are the options of [`new`](Self::new).
    pub(super) fn are_default(&self) -> bool {
        let (
            Self {
                epilogue,
                output,
                precision,
                algorithm,
                ..
            },
            plain,
        ) = (self, Self::new());
        epilogue.is_linear()
            && self.is_ordinary()
            && (epilogue.alpha(), epilogue.beta()) == (Number::ONE, Number::ZERO)
            && (*output, *precision, *algorithm) == (plain.output, plain.precision, plain.algorithm)
    }

    fn with_epilogue(self, epilogue: ProductEpilogue<'a>) -> Self {
        Self { epilogue, ..self }
    }
}
