//! The factors of a mixed product, as a caller gives them.

use tilewise_core::{MatrixView, QuantizedView, bf16, f16};

use crate::error::Result;
use crate::level::Role;
use crate::level::mixed::{Blocks, Weights};
use crate::{GemmError, Operand};

pub(super) const UNMIXED: GemmError = GemmError::Unsupported {
    what: "a mixed product unless exactly one factor is f32",
};

/// A factor of [`mixed_gemm`](crate::mixed_gemm). These convert with [`Into`]: a matrix of `f32`; a
/// matrix or an [`Operand`] of `f16` or `bf16`; a [`QuantizedView`]; and a `PackedQuantized`.
#[derive(Clone, Copy, Debug)]
pub struct MixedOperand<'a>(pub(super) Form<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Form<'a> {
    F32(MatrixView<'a, f32>),
    F16(Operand<'a, f16>),
    Bf16(Operand<'a, bf16>),
    Quantized(QuantizedView<'a>),
    #[cfg_attr(not(feature = "alloc"), expect(dead_code))]
    Panels(Blocks<'a>, Role),
}

macro_rules! conversions {
    ($($type:ty => $form:ident;)*) => {$(
        impl<'a> From<$type> for MixedOperand<'a> {
            #[allow(clippy::useless_conversion, reason = "some of the types need none")]
            fn from(factor: $type) -> Self {
                Self(Form::$form(factor.into()))
            }
        }
    )*};
}

conversions! {
    MatrixView<'a, f32> => F32;
    MatrixView<'a, f16> => F16;
    MatrixView<'a, bf16> => Bf16;
    Operand<'a, f16> => F16;
    Operand<'a, bf16> => Bf16;
    QuantizedView<'a> => Quantized;
}

/// Whether the stored rows of a factor with this role run along k.
pub(super) fn runs_along_depth(view: &QuantizedView<'_>, role: Role) -> bool {
    view.is_transposed() == (role == Role::Rhs)
}

impl<'a> MixedOperand<'a> {
    /// Its rows and columns.
    pub fn size(&self) -> [usize; 2] {
        match &self.0 {
            Form::F32(matrix) => matrix.size(),
            Form::F16(operand) => operand.size(),
            Form::Bf16(operand) => operand.size(),
            Form::Quantized(view) => view.size(),
            Form::Panels(blocks, Role::Lhs) => [blocks.channels, blocks.depth],
            Form::Panels(blocks, Role::Rhs) => [blocks.depth, blocks.channels],
        }
    }

    pub(super) fn activations(&self) -> Option<MatrixView<'a, f32>> {
        match self.0 {
            Form::F32(matrix) => Some(matrix),
            _ => None,
        }
    }

    pub(super) fn weights(self, role: Role) -> Result<Weights<'a>> {
        Ok(match self.0 {
            Form::F32(_) => return Err(UNMIXED),
            Form::F16(operand) => Weights::F16(operand.side(role, 0.0)?),
            Form::Bf16(operand) => Weights::Bf16(operand.side(role, 0.0)?),
            Form::Quantized(view) if runs_along_depth(&view, role) => {
                Weights::Blocks(Blocks::of(view))
            }
            Form::Quantized(view) => Weights::Across(view),
            Form::Panels(blocks, packed_as) if packed_as == role => Weights::Blocks(blocks),
            Form::Panels(..) => {
                return Err(GemmError::Packed {
                    how: "for the other side",
                });
            }
        })
    }
}
