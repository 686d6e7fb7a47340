//! An operand that is packed once and multiplied many times.

use tilewise_core::simd::Isa;
use tilewise_core::{AlignedVec, Buffer, Element, MatrixView, MatrixViewBase};

use super::operand::{Form, Operand, Packing};
use crate::GemmError;
use crate::error::Result;
use crate::kernel::{Kernels, Pack, depth_per_element};
use crate::level::{PanelSet, Role, Source};

/// The unused rows below the last panel, which keep the columns off one cache set.
const SLACK: usize = 16;

/// A copy of an operand, converted and laid out as the micro-kernel reads it.
///
/// ```
/// # use tilewise_core::{Epilogue, Tensor};
/// # use tilewise_stage::{GemmOptions, Packed, gemm};
/// let weights = Packed::rhs(Tensor::filled([64, 10], 0.5f32)?.matrix()?)?;
/// let (input, mut output) = (Tensor::filled([4, 64], 1.0)?, Tensor::<f32>::zeros([4, 10])?);
/// gemm(output.matrix_mut()?, input.matrix()?, &weights, &Epilogue::new(), GemmOptions::new())?;
/// assert_eq!(output.as_slice(), [32.0; 40]);
/// # Ok::<(), tilewise_stage::GemmError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Packed<T: Element> {
    panels: AlignedVec<T::Acc>,
    panel_width: usize,
    packing: Packing<T::Acc>,
}

impl<T: Element> Packed<T> {
    /// Packs the A of `A·B`.
    ///
    /// # Errors
    ///
    /// If memory runs out, or the operand is packed already.
    pub fn lhs<'a>(a: impl Into<Operand<'a, T>>) -> Result<Self> {
        Self::new(a.into(), Role::Lhs, Element::ZERO)
    }

    /// Packs the B of `A·B`.
    ///
    /// # Errors
    ///
    /// If memory runs out, or the operand is packed already.
    pub fn rhs<'a>(b: impl Into<Operand<'a, T>>) -> Result<Self> {
        Self::new(b.into(), Role::Rhs, Element::ZERO)
    }

    /// The rows and columns of the matrix that was packed.
    pub fn size(&self) -> [usize; 2] {
        self.packing.size
    }

    fn new(operand: Operand<'_, T>, role: Role, zero_point: T::Acc) -> Result<Self> {
        let again = GemmError::Packed { how: "already" };
        let side = operand.side(role, zero_point).map_err(|_| again)?;
        let Source::Matrix(matrix) = side.source else {
            return Err(again);
        };
        let kernels = Kernels::<T>::on(Isa::detect());
        let panel_width = kernels.micro.largest()[usize::from(role == Role::Rhs)];
        let packing = Packing {
            size: operand.size(),
            role,
            zero_point,
        };
        let [depth, width] = Self::staged_size(&packing);
        let rows = depth
            .saturating_mul(width.div_ceil(panel_width))
            .saturating_add(SLACK);
        let mut panels = AlignedVec::zeroed(rows.saturating_mul(panel_width))?;
        let stack = stack(&mut panels[..], [rows, panel_width], role);
        for (panel, source) in stack
            .row_chunks(depth.max(1))
            .zip(matrix.column_chunks(panel_width))
        {
            let target = panel.block(0..depth, 0..source.columns());
            kernels.pack(Pack {
                target,
                source,
                conversion: side.conversion,
            });
        }
        Ok(Self {
            panels,
            panel_width,
            packing,
        })
    }

    fn staged_size(packing: &Packing<T::Acc>) -> [usize; 2] {
        let [rows, columns] = packing.size;
        let [depth, width] = if packing.role == Role::Lhs {
            [columns, rows]
        } else {
            [rows, columns]
        };
        [depth.div_ceil(depth_per_element::<T>()), width]
    }
}

impl Packed<i8> {
    /// [`lhs`](Self::lhs), for products whose epilogue gives A this zero point.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn quantized_lhs(a: MatrixView<'_, i8>, zero_point: i8) -> Result<Self> {
        Self::new(a.into(), Role::Lhs, zero_point.into())
    }

    /// [`rhs`](Self::rhs), for products whose epilogue gives B this zero point.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn quantized_rhs(b: MatrixView<'_, i8>, zero_point: i8) -> Result<Self> {
        Self::new(b.into(), Role::Rhs, zero_point.into())
    }
}

impl<'a, T: Element> From<&'a Packed<T>> for Operand<'a, T> {
    fn from(
        Packed {
            panels,
            panel_width,
            packing,
        }: &'a Packed<T>,
    ) -> Self {
        let [depth, columns] = Packed::<T>::staged_size(packing);
        let stack = stack(
            &panels[..],
            [panels.len() / panel_width, *panel_width],
            packing.role,
        );
        let panels = PanelSet {
            stack,
            depth,
            first_column: 0,
            columns,
        };
        Self {
            form: Form::Packed(panels, packing),
            conjugate: false,
        }
    }
}

/// The panels, one below the other. A's are contiguous along their depth, as its own rows are.
fn stack<B: Buffer>(panels: B, [rows, columns]: [usize; 2], role: Role) -> MatrixViewBase<B> {
    let stack = match role {
        Role::Lhs => MatrixViewBase::column_major(panels, rows, columns),
        Role::Rhs => MatrixViewBase::row_major(panels, rows, columns),
    };
    stack.expect("it has that many elements")
}
