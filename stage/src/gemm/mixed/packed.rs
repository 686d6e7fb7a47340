//! Quantised weights that are laid out once and multiplied many times.

use alloc::vec::Vec;

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{AlignedVec, Quantized, QuantizedView, WeightFormat, zeroed_vec};

use super::operand::{Form, MixedOperand, runs_along_depth};
use crate::error::Result;
use crate::kernel::quantized::Routines;
use crate::level::Role;
use crate::level::mixed::Blocks;

/// A copy of quantised weights, laid out for the kernels of [`mixed_gemm`](crate::mixed_gemm) on this
/// CPU. It keeps their format, and takes at most a tenth more memory than they do.
#[derive(Clone, Debug)]
pub struct PackedQuantized(Contents);

#[derive(Clone, Debug)]
enum Contents {
    /// For weights that panels would not suit, or would pad too much.
    Plain(Quantized),
    Panels {
        format: WeightFormat,
        /// The channels and the depth.
        size: [usize; 2],
        width: usize,
        role: Role,
        bytes: AlignedVec<u8>,
        scales: Vec<f32>,
    },
}

impl PackedQuantized {
    /// Packs the A of `A·B`.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn lhs(a: QuantizedView<'_>) -> Result<Self> {
        Self::new(a, Role::Lhs)
    }

    /// Packs the B of `A·B`, which for a layer is the transpose of what its file stores.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn rhs(b: QuantizedView<'_>) -> Result<Self> {
        Self::new(b, Role::Rhs)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Contents::Plain(copy) => copy.view().bytes().len() + size_of_val(copy.view().scales()),
            Contents::Panels { bytes, scales, .. } => bytes.len() + size_of_val(&scales[..]),
        }
    }

    fn new(view: QuantizedView<'_>, role: Role) -> Result<Self> {
        let (rows, format) = (Blocks::of(view), view.format());
        let routines = Routines::of(format, Isa::detect(), Extension::None);
        let (width, panel) = (
            routines.width,
            routines.width * rows.panel_bytes(rows.depth),
        );
        let length = rows.channels.div_ceil(width).saturating_mul(panel);
        let most = view.bytes().len() + view.bytes().len() / 10;
        if !runs_along_depth(&view, role) || !(1..=most).contains(&length) {
            return Ok(Self(Contents::Plain(Quantized::from_view(view)?)));
        }
        let (mut bytes, mut scales) = (AlignedVec::zeroed(length)?, zeroed_vec(rows.scales.len())?);
        scales.copy_from_slice(rows.scales);
        for (nth, panel) in bytes.chunks_mut(panel).enumerate() {
            rows.span(routines, nth * width, 0..rows.depth, panel);
        }
        Ok(Self(Contents::Panels {
            format,
            size: view.stored_size(),
            width,
            role,
            bytes,
            scales,
        }))
    }
}

impl<'a> From<&'a PackedQuantized> for MixedOperand<'a> {
    fn from(packed: &'a PackedQuantized) -> Self {
        match packed.0 {
            Contents::Plain(ref copy) => copy.view().into(),
            Contents::Panels {
                format,
                size: [channels, depth],
                width,
                role,
                ref bytes,
                ref scales,
            } => {
                let blocks = Blocks {
                    format,
                    channels,
                    depth,
                    bytes,
                    scales,
                    width: Some(width),
                };
                Self(Form::Panels(blocks, role))
            }
        }
    }
}
