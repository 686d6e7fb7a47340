//! The operands of a product, as a caller gives them.

use tilewise_core::{Element, MatrixView, Shape};

use crate::GemmError;
use crate::error::Result;
use crate::kernel::Conversion;
use crate::level::{EpilogueOf, Role, Side, Source};

/// A matrix or a `Packed` one, perhaps conjugated. Both convert with [`Into`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T: Element> {
    pub(super) source: Source<'a, T>,
    pub(super) packed_as: Option<Role>,
    pub(super) conjugate: bool,
}

impl<'a, T: Element> From<MatrixView<'a, T>> for Operand<'a, T> {
    #[inline(always)]
    fn from(matrix: MatrixView<'a, T>) -> Self {
        Self {
            source: Source::Matrix(matrix),
            packed_as: None,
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
        self.source.size()
    }

    #[inline(always)]
    pub(super) fn side(self, role: Role, zero_point: T::Acc) -> Result<Side<'a, T>> {
        if self.packed_as.is_some_and(|packed_as| packed_as != role) {
            return Err(GemmError::Packed {
                how: "for the other side",
            });
        }
        Ok(Side {
            source: match self.source {
                Source::Matrix(matrix) if role == Role::Lhs => Source::Matrix(matrix.transposed()),
                source => source,
            },
            conversion: Conversion {
                conjugate: self.conjugate,
                zero_point,
            },
        })
    }
}

/// Checks that the parts of a product fit an output of this size, and gives the operands as the
/// levels see them.
#[inline(always)]
pub(super) fn sides<'a, T: Element>(
    output: [usize; 2],
    [a, b]: [Operand<'a, T>; 2],
    epilogue: &EpilogueOf<'_, T>,
) -> Result<[Side<'a, T>; 2]> {
    let shape = |[rows, columns]: [usize; 2]| Shape::matrix(rows, columns);
    let ([m, k], [depth, n]) = (a.size(), b.size());
    if k != depth {
        return Err(GemmError::Operands {
            a: shape([m, k]),
            b: shape([depth, n]),
        });
    }
    if output[0] != m || output[1] != n {
        return Err(GemmError::Output {
            expected: shape([m, n]),
            found: shape(output),
        });
    }
    epilogue.check(m, n)?;
    let [a_zero, b_zero] = epilogue.zero_points();
    Ok([a.side(Role::Lhs, a_zero)?, b.side(Role::Rhs, b_zero)?])
}
