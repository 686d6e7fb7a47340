//! The operands of a product, as a caller gives them.

use tilewise_core::{Element, MatrixView, MatrixViewMut, Shape};

use crate::GemmError;
use crate::error::Result;
use crate::kernel::Conversion;
use crate::level::{EpilogueOf, PanelSet, Product, Role, Side, Source};

/// A matrix or a `Packed` one, perhaps conjugated. Both convert with [`Into`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T: Element> {
    pub(super) form: Form<'a, T>,
    pub(super) conjugate: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Form<'a, T: Element> {
    Matrix(MatrixView<'a, T>),
    #[cfg_attr(not(feature = "alloc"), expect(dead_code))]
    Packed(PanelSet<'a, T::Acc>, &'a Packing<T::Acc>),
}

/// What a packed operand was made from, and for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packing<A> {
    pub(super) size: [usize; 2],
    pub(super) role: Role,
    pub(super) zero_point: A,
}

impl<'a, T: Element> From<MatrixView<'a, T>> for Operand<'a, T> {
    #[inline(always)]
    fn from(matrix: MatrixView<'a, T>) -> Self {
        Self {
            form: Form::Matrix(matrix),
            conjugate: false,
        }
    }
}

impl<'a, T: Element> Operand<'a, T> {
    /// Its complex conjugate. Real operands stay as they are.
    #[must_use]
    #[inline(always)]
    pub fn conjugated(self) -> Self {
        Self {
            conjugate: T::DTYPE.is_complex() && !self.conjugate,
            ..self
        }
    }

    /// Its rows and columns.
    #[inline(always)]
    pub fn size(&self) -> [usize; 2] {
        match self.form {
            Form::Matrix(matrix) => matrix.size(),
            Form::Packed(_, packing) => packing.size,
        }
    }

    #[inline(always)]
    pub(super) fn side(self, role: Role, zero_point: T::Acc) -> Result<Side<'a, T>> {
        let refuse = |how| Err(GemmError::Packed { how });
        let source = match self.form {
            Form::Matrix(matrix) if role == Role::Lhs => Source::Matrix(matrix.transposed()),
            Form::Matrix(matrix) => Source::Matrix(matrix),
            Form::Packed(_, packing) if packing.role != role => {
                return refuse("for the other side");
            }
            Form::Packed(_, packing) if packing.zero_point != zero_point => {
                return refuse("with another zero point than the epilogue's");
            }
            Form::Packed(..) if self.conjugate => return refuse("before it was conjugated"),
            Form::Packed(panels, _) => Source::Packed(panels),
        };
        Ok(Side {
            source,
            conversion: Conversion {
                conjugate: self.conjugate,
                zero_point,
            },
        })
    }
}

/// Checks that the parts of a product fit one another, and puts them together.
#[inline(always)]
pub(super) fn assemble<'a, T: Element, O: Element>(
    c: MatrixViewMut<'a, O>,
    [a, b]: [Operand<'a, T>; 2],
    epilogue: &EpilogueOf<'_, T>,
) -> Result<Product<'a, T, O>> {
    let shape = |[rows, columns]: [usize; 2]| Shape::matrix(rows, columns);
    let ([m, k], [depth, n]) = (a.size(), b.size());
    if k != depth {
        return Err(GemmError::Operands {
            a: shape([m, k]),
            b: shape([depth, n]),
        });
    }
    if c.rows() != m || c.columns() != n {
        return Err(GemmError::Output {
            expected: shape([m, n]),
            found: shape(c.size()),
        });
    }
    epilogue.check(m, n)?;
    let [a_zero, b_zero] = epilogue.zero_points();
    Ok(Product {
        c,
        a: a.side(Role::Lhs, a_zero)?,
        b: b.side(Role::Rhs, b_zero)?,
        origin: [0, 0],
    })
}
