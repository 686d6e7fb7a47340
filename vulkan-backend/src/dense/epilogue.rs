//! The forms that an epilogue takes on a device.

use tilewise_core::{Activation, BiasView, Channels, DType, Epilogue, EpilogueBase, Scalar, c64};

use crate::tensor::RawView;
use crate::{Error, Result, TensorViewExpand};

/// Everything in `C = requantize(activation(alpha · A·B + beta · C + bias))` but the product: an
/// [`Epilogue`] whose bias is on the device.
///
/// `A` is the accumulator type. With `beta = 0`, C is never read.
pub type DeviceEpilogue<'a, A> = EpilogueBase<'a, A, TensorViewExpand<'a, A>>;

impl<A: Scalar> BiasView for TensorViewExpand<'_, A> {}

/// A [`DeviceEpilogue`] without its type.
pub(crate) type RawEpilogue<'a> = EpilogueBase<'a, c64, RawView<'a>>;

pub(crate) fn raw_epilogue<'a, A: Scalar>(typed: &DeviceEpilogue<'a, A>) -> RawEpilogue<'a> {
    let bias = typed.bias().map(TensorViewExpand::into_raw);
    typed.replacing(typed.alpha().to_c64(), typed.beta().to_c64(), bias)
}

/// The steps of `epilogue` that the host can check and read: all but alpha, beta and the bias.
fn steps<'a, A: Scalar>(epilogue: &RawEpilogue<'a>) -> Epilogue<'a, A> {
    epilogue.replacing(A::ONE, A::ZERO, None::<Channels<'_, A>>)
}

/// Checks that the epilogue suits `rows` × `columns` sums of this type.
pub(crate) fn check_epilogue(
    epilogue: &RawEpilogue<'_>,
    sums: DType,
    [rows, columns]: [usize; 2],
) -> Result<()> {
    epilogue.check_sums(sums)?;
    if epilogue.is_quantized() {
        steps::<i32>(epilogue).check(rows, columns)?;
    }
    Ok(())
}

/// Those of A and of B.
pub(super) fn zero_points(epilogue: &RawEpilogue<'_>) -> [i32; 2] {
    steps(epilogue).zero_points()
}

/// The activation's number in `activation.glsl`.
pub(crate) fn activation_code(epilogue: &RawEpilogue<'_>) -> Result<usize> {
    let known = [Activation::Identity, Activation::Relu, Activation::Gelu];
    let code = known
        .iter()
        .position(|&known| known == epilogue.activation());
    code.ok_or_else(|| Error::unknown_to_shaders(epilogue.activation()))
}
