//! An operand that is packed once and multiplied many times.

use tilewise_core::simd::Isa;
use tilewise_core::{AlignedVec, Buffer, Element, MatrixViewBase, Serial};

use super::operand::Operand;
use super::problem::{CACHED, THIN};
use crate::error::Result;
use crate::kernel::{Kernels, Panels};
use crate::level::{Role, Source};
use crate::{GemmError, vector};

/// A copy of an operand, laid out for the kernels. The other operand of its products may have any
/// number of rows or columns.
///
/// The elements keep their type, so it takes as much memory as the matrix, and it serves any zero
/// point.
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
    elements: AlignedVec<T>,
    size: [usize; 2],
    role: Role,
    order: Order,
}

#[derive(Clone, Copy, Debug)]
enum Order {
    Rows,
    Columns,
    /// [`Panels`] of this width.
    Panels(usize),
}

impl<T: Element> Packed<T> {
    /// Packs the A of `A·B`.
    ///
    /// # Errors
    ///
    /// If memory runs out, or the operand is packed already.
    pub fn lhs<'a>(a: impl Into<Operand<'a, T>>) -> Result<Self> {
        Self::new(a.into(), Role::Lhs)
    }

    /// Packs the B of `A·B`.
    ///
    /// # Errors
    ///
    /// If memory runs out, or the operand is packed already.
    pub fn rhs<'a>(b: impl Into<Operand<'a, T>>) -> Result<Self> {
        Self::new(b.into(), Role::Rhs)
    }

    /// The rows and columns of the matrix that was packed.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.elements[..])
    }

    fn new(operand: Operand<'_, T>, role: Role) -> Result<Self> {
        let (Source::Matrix(matrix), None) = (operand.source, operand.packed_as) else {
            return Err(GemmError::Packed { how: "already" });
        };
        let size @ [rows, columns] = matrix.size();
        let strip = Kernels::<T>::on(Isa::detect()).micro.largest()[1];
        let is_by_columns =
            !matrix.has_contiguous_rows() && matrix.transposed().has_contiguous_rows();
        let order = Order::choose(role, size, is_by_columns, strip);
        let width = match order {
            Order::Panels(width) => width,
            _ => columns.max(1),
        };
        let length = rows.saturating_mul(columns.next_multiple_of(width));
        let mut elements = AlignedVec::<T>::zeroed(length)?;
        let panels = elements.chunks_mut((rows * width).max(1));
        for (panel, source) in panels.zip(matrix.column_chunks(width)) {
            let target = order
                .view(panel, [rows, width])
                .block(0..rows, 0..source.columns());
            vector::strided::cast(target.into(), source.into(), &Serial)?;
        }
        if T::DTYPE.is_complex() && operand.conjugate {
            elements.iter_mut().for_each(|x| *x = x.conj());
        }
        Ok(Self {
            elements,
            size,
            role,
            order,
        })
    }
}

impl Order {
    fn choose(role: Role, [rows, columns]: [usize; 2], is_by_columns: bool, strip: usize) -> Self {
        if role == Role::Lhs || columns <= THIN {
            // The kernels read an A or a thin B well along either axis, and which is better depends
            // on the other operand. Keeping the caller's order is never a loss.
            if is_by_columns {
                Self::Columns
            } else {
                Self::Rows
            }
        } else if rows.saturating_mul(columns) <= CACHED {
            // A B this small suits the direct method, which reads plain rows.
            Self::Rows
        } else {
            Self::Panels(strip)
        }
    }

    /// The whole matrix, or one of its panels.
    fn view<B: Buffer>(self, elements: B, [rows, columns]: [usize; 2]) -> MatrixViewBase<B> {
        let matrix = match self {
            Self::Columns => MatrixViewBase::column_major(elements, rows, columns),
            _ => MatrixViewBase::row_major(elements, rows, columns),
        };
        matrix.expect("it has that many elements")
    }
}

impl<'a, T: Element> From<&'a Packed<T>> for Operand<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        let (elements, [depth, columns]) = (&packed.elements[..], packed.size);
        let source = match packed.order {
            Order::Panels(width) => Source::Panels(Panels {
                elements,
                depth,
                width,
                first_column: 0,
                columns,
            }),
            order => Source::Matrix(order.view(elements, packed.size)),
        };
        Self {
            source,
            packed_as: Some(packed.role),
            conjugate: false,
        }
    }
}
