//! An operand that is packed once and multiplied many times.

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{AlignedVec, Buffer, Element, MatrixView, MatrixViewBase, Serial};

use super::operand::Operand;
use super::problem::{CACHED, THIN};
use crate::error::Result;
use crate::kernel::{Kernels, LeastExponent, Panels};
use crate::level::{Role, Source, panels};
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
    Panels { width: usize, least: LeastExponent },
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
        let mut elements;
        let order = if let Some(order) = Order::plain(role, matrix) {
            elements = AlignedVec::<T>::zeroed(rows.saturating_mul(columns))?;
            let target = order.view(&mut elements[..], size);
            vector::strided::cast(target.into(), matrix.into(), &Serial)?;
            order
        } else {
            let isa = Isa::detect();
            let fastest = isa.extensions(T::DTYPE).next().unwrap_or(Extension::None);
            let kernels = Kernels::<T>::with(isa, fastest);
            let width = kernels.micro.largest()[1];
            elements = AlignedVec::zeroed(Panels::<T>::room(size, width))?;
            let least = panels::fill(&mut elements, (matrix, width), kernels, (&Serial, 1));
            Order::Panels { width, least }
        };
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
    /// The order of a plain copy, unless panels are faster.
    fn plain<T: Element>(role: Role, matrix: MatrixView<'_, T>) -> Option<Self> {
        let [rows, columns] = matrix.size();
        if role == Role::Lhs || columns <= THIN {
            // The kernels read an A or a thin B well along either axis, and which is better depends
            // on the other operand. Keeping the caller's order is never a loss.
            let is_by_columns =
                !matrix.has_contiguous_rows() && matrix.transposed().has_contiguous_rows();
            Some(if is_by_columns {
                Self::Columns
            } else {
                Self::Rows
            })
        } else {
            // A B this small suits the direct method, which reads plain rows.
            (rows.saturating_mul(columns) <= CACHED).then_some(Self::Rows)
        }
    }

    /// A plain copy as a matrix.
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
        let elements = &packed.elements[..];
        let source = match packed.order {
            Order::Panels { width, least } => {
                Source::Panels(panels::view(elements, packed.size, width, least))
            }
            order => Source::Matrix(order.view(elements, packed.size)),
        };
        Self {
            source,
            packed_as: Some(packed.role),
            conjugate: false,
        }
    }
}
