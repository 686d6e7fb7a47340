//! Softmax, and layer and RMS normalisation.

use tilewise_core::Normalization;
use tilewise_sparse::dispatch::{Array, DispatchError, Operand};

use super::Context;
use crate::Result;

/// Functions of each row of a dense tensor of real floats, where a row runs along the last axis. The
/// result has the tensor's type and device. Each fails for any other operand, or if memory runs out.
#[expect(
    clippy::missing_errors_doc,
    reason = "the block's documentation says it once"
)]
impl Context {
    /// `eˣ / Σ eˣ`.
    pub fn softmax(&self, x: &dyn Operand) -> Result<Array> {
        self.normalize(Normalization::Softmax, x, 0.0)
    }

    /// The softmax of attention scores, with a row for each query and a column for each key. The last
    /// query sees every key, and each one before it sees one fewer, so earlier keys may come from a cache.
    ///
    /// ```
    /// use tilewise::{Context, Tensor};
    ///
    /// let context = Context::new()?;
    /// let weights = context.causal_softmax(&Tensor::<f32>::zeros([2, 2])?)?;
    /// assert_eq!(context.to_vec::<f32>(&weights)?, [1.0, 0.0, 0.5, 0.5]);
    /// # Ok::<(), tilewise::Error>(())
    /// ```
    pub fn causal_softmax(&self, scores: &dyn Operand) -> Result<Array> {
        self.normalize(Normalization::CausalSoftmax, scores, 0.0)
    }

    /// `gain · (x − mean) / √(variance + epsilon) + bias`. The gain and the bias are as long as a row.
    pub fn layer_norm(
        &self,
        x: &dyn Operand,
        gain: &dyn Operand,
        bias: &dyn Operand,
        epsilon: f64,
    ) -> Result<Array> {
        check_row("bias", bias, x)?;
        self.add(
            &self.with_gain(Normalization::Layer, x, gain, epsilon)?,
            bias,
        )
    }

    /// `gain · x / √(mean of x² + epsilon)`. The gain is as long as a row.
    pub fn rms_norm(&self, x: &dyn Operand, gain: &dyn Operand, epsilon: f64) -> Result<Array> {
        self.with_gain(Normalization::Rms, x, gain, epsilon)
    }

    /// Any of these, with no gain and no bias. A softmax makes no use of `epsilon`.
    pub fn normalize(
        &self,
        function: Normalization,
        x: &dyn Operand,
        epsilon: f64,
    ) -> Result<Array> {
        self.call(|op| &op.normalize, (function, x, epsilon))
    }

    fn with_gain(
        &self,
        function: Normalization,
        x: &dyn Operand,
        gain: &dyn Operand,
        epsilon: f64,
    ) -> Result<Array> {
        check_row("gain", gain, x)?;
        self.mul(&self.normalize(function, x, epsilon)?, gain)
    }
}

/// Any other shape that broadcasts would give a result that is silently wrong.
fn check_row(name: &str, row: &dyn Operand, x: &dyn Operand) -> Result<()> {
    match x.shape().last() {
        Some(&len) if row.shape() != [len] => {
            let expected = format_args!("a {name} of shape {len}");
            Err(DispatchError::wrong_operand(expected, format_args!("{row:?}")).into())
        }
        _ => Ok(()),
    }
}
