//! The forms that an epilogue takes on a device.

use tilewise_core::{Activation, BiasView, DType, EpilogueBase, Scalar};

use crate::tensor::RawView;
use crate::{Error, Result, TensorViewExpand};

/// Everything in `C = activation(alpha · A·B + beta · C + bias)` but the product: an
/// [`Epilogue`](tilewise_core::Epilogue) whose bias is on the device.
///
/// `A` is the accumulator type. With `beta = 0`, C is never read.
pub type DeviceEpilogue<'a, A> = EpilogueBase<'a, A, TensorViewExpand<'a, A>>;

impl<A: Scalar> BiasView for TensorViewExpand<'_, A> {}

/// A [`DeviceEpilogue`] without its type.
pub(crate) type RawEpilogue<'a> = EpilogueBase<'a, f64, RawView<'a>>;

pub(crate) fn raw_epilogue<'a, A: Scalar>(typed: &DeviceEpilogue<'a, A>) -> RawEpilogue<'a> {
    let bias = typed.bias().map(TensorViewExpand::into_raw);
    typed.replacing(typed.alpha().to_f64(), typed.beta().to_f64(), bias)
}

/// The activation's number in `activation.glsl`. It fails for zero points and requantisation, which
/// are not defined for floats.
pub(crate) fn activation_code(epilogue: &RawEpilogue<'_>) -> Result<usize> {
    epilogue.check_sums(DType::F32)?;
    let known = [Activation::Identity, Activation::Relu, Activation::Gelu];
    let code = known
        .iter()
        .position(|&known| known == epilogue.activation());
    code.ok_or_else(|| Error::UnsupportedKernel {
        kernel: "epilogue",
        reason: format!("shaders do not know {}", epilogue.activation()),
    })
}
