//! Products.

use tilewise_core::Activation;
use tilewise_sparse::dispatch::{Array, Number, Operand};

use super::Context;
use crate::{Precision, Result};

/// Everything in `C = activation(alpha·A·B + beta·C + bias)` but the matrices, and how to compute it.
///
/// ```
/// use tilewise::{Activation, Context, MatmulOptions, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [1, 2])?;
/// let weights = Tensor::from_vec(vec![1.0f32, -1.0, 1.0, -1.0], [2, 2])?;
/// let bias = Tensor::from_vec(vec![0.5f32, 0.5], [2])?;
///
/// let layer = MatmulOptions::new().with_bias(&bias).with_activation(Activation::Relu);
/// let y = Context::new()?.matmul_with(&x, &weights, layer)?;
/// assert_eq!(y.into_tensor::<f32>()?.as_slice(), [3.5, 0.0]);
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MatmulOptions<'a> {
    alpha: Number,
    beta: Number,
    pub(super) bias: Option<&'a dyn Operand>,
    activation: Option<&'static str>,
    pub(super) precision: Precision,
    pub(super) kernel: Option<&'a str>,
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
            alpha: Number::ONE,
            beta: Number::ZERO,
            bias: None,
            activation: None,
            precision: Precision::Exact,
            kernel: None,
        }
    }

    /// Scales the product.
    pub fn with_alpha(self, alpha: impl Into<Number>) -> Self {
        Self {
            alpha: alpha.into(),
            ..self
        }
    }

    /// Scales the old values of an existing output and adds them. With zero they are not read.
    pub fn with_beta(self, beta: impl Into<Number>) -> Self {
        Self {
            beta: beta.into(),
            ..self
        }
    }

    /// Adds a dense bias of the result's type: of shape `n` to each row, or `m×1` to each column.
    pub fn with_bias(self, bias: &'a dyn Operand) -> Self {
        Self {
            bias: Some(bias),
            ..self
        }
    }

    /// Applies an activation after the bias.
    pub fn with_activation(self, activation: Activation) -> Self {
        let name = (activation != Activation::Identity).then(|| activation.name());
        Self {
            activation: name,
            ..self
        }
    }

    /// Lets a GPU compute an `f32` or `bf16` product at this precision.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Insists on an algorithm, by the name that a [`Plan`](super::Plan) prints. The error for an
    /// unknown name lists the known ones. A tuned [configuration](crate::tune::Configuration)'s text
    /// does as well; that of the empty one, `default`, insists on nothing.
    pub fn with_kernel(self, name: &'a str) -> Self {
        Self {
            kernel: crate::tune::kernel_argument(name),
            ..self
        }
    }
}

/// Products of any mix of dense and sparse operands, of one element type and on one device.
///
/// Vectors and batches follow the rules of NumPy's `matmul`. The result has the operands'
/// [accumulator](crate::DType::accumulator) type.
impl Context {
    /// `a·b`: sparse if both are, and otherwise dense.
    ///
    /// # Errors
    /// If the operands do not fit one another in shape, type or device, or memory runs out.
    pub fn matmul(&self, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        self.matmul_with(a, b, MatmulOptions::new())
    }

    /// `activation(alpha·a·b + bias)`.
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul), and if an option does not suit the operands.
    pub fn matmul_with(
        &self,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<Array> {
        let MatmulOptions {
            alpha,
            bias,
            activation,
            precision,
            kernel,
            ..
        } = options;
        self.call(
            |op| &op.matmul,
            (a, b, alpha, bias, activation, precision.name(), kernel),
        )
    }

    /// `c = activation(alpha·a·b + beta·c + bias)`, for a dense `c`.
    ///
    /// # Errors
    /// As for [`matmul_with`](Self::matmul_with), and if `c` has not the result's shape and type.
    pub fn matmul_into(
        &self,
        c: &mut dyn Operand,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<()> {
        let MatmulOptions {
            alpha,
            beta,
            bias,
            activation,
            precision,
            kernel,
        } = options;
        self.call(
            |op| &op.matmul_into,
            (
                c as _,
                a,
                b,
                alpha,
                beta,
                bias,
                activation,
                precision.name(),
                kernel,
            ),
        )
    }

    /// The entries of the dense product `a·b` where the sparse `mask` has entries, each times the
    /// mask's value (SDDMM).
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul).
    pub fn sddmm(&self, mask: &dyn Operand, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.sddmm, (mask, a, b))
    }
}
