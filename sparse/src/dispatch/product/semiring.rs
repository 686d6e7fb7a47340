//! The description of a product over a semiring or under a mask.
//!
//! It has an operator of its own, so that no kernel for ordinary products can be handed a semiring
//! or a mask and overlook it.

use tilewise_core::{DType, Error, Mnk, ProductShape};

use super::{MatmulOptions, Result};
use crate::dispatch::ops::same_type;
use crate::dispatch::{ArrayView, DispatchError, Number, Operand};
use crate::semiring::Semiring;

/// The arguments of [`SEMIRING_MATMUL`](crate::dispatch::ops::SEMIRING_MATMUL): the factors, the
/// semiring, the mask, whether that is complemented, and the kernel to force.
pub type SemiringArguments<'a> = (
    &'a dyn Operand,
    &'a dyn Operand,
    Semiring,
    Option<&'a dyn Operand>,
    bool,
    Option<&'a str>,
);

/// Two factors, a semiring and a mask, known to fit one another in shape and type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SemiringProduct<'a> {
    /// The left factor.
    pub a: &'a dyn Operand,
    /// The right factor. At least one of the two is sparse, and neither is a batch.
    pub b: &'a dyn Operand,
    /// The type of the result, which is the one that the factors' type is summed in.
    pub dtype: DType,
    /// The factors' sizes.
    pub shape: ProductShape,
    /// How terms are made and summed.
    pub semiring: Semiring,
    /// A sparse matrix with as many rows and columns as the product has, even if it is a vector.
    pub mask: Option<ArrayView<'a>>,
    /// Whether the positions to compute are those that the mask lacks.
    pub is_complemented: bool,
    /// The kernel that the caller insists on.
    pub kernel: Option<&'a str>,
}

impl<'a> SemiringProduct<'a> {
    /// The operator's arguments for `a·b` with these options.
    ///
    /// # Errors
    /// If an option applies only to ordinary products.
    pub fn arguments(
        a: &'a dyn Operand,
        b: &'a dyn Operand,
        options: MatmulOptions<'a>,
    ) -> Result<SemiringArguments<'a>> {
        let epilogue = &options.epilogue;
        let scales = (epilogue.alpha(), epilogue.beta()) != (Number::ONE, Number::ZERO);
        if scales || !epilogue.is_linear() || options.output.is_some() {
            let expected = "nothing applied to the sums of a product with a semiring or a mask";
            return Err(DispatchError::wrong_operand(expected, "an epilogue"));
        }
        let (mask, kernel) = (options.mask, options.algorithm.name()?);
        Ok((
            a,
            b,
            options.semiring,
            mask,
            options.is_complemented,
            kernel,
        ))
    }

    /// Checks the operator's arguments.
    ///
    /// # Errors
    /// Says which shapes or types do not fit.
    pub fn new(arguments: SemiringArguments<'a>) -> Result<Self> {
        let (a, b, semiring, mask, is_complemented, kernel) = arguments;
        let (shape, dtype) = (ProductShape::of(a.shape(), b.shape())?, same_type(a, b)?);
        if dtype.is_complex() {
            let operation = "a product with a semiring or a mask";
            return Err(Error::Undefined { operation, dtype }.into());
        }
        if !(a.is_sparse() || b.is_sparse()) || shape.batch.rank() > 0 {
            let expected = "a sparse factor and no batch beside a semiring or a mask";
            let found = format_args!("{a:?} and {b:?}");
            return Err(DispatchError::wrong_operand(expected, found));
        }
        if is_complemented && mask.is_none() {
            return Err(DispatchError::wrong_operand("a mask to complement", "none"));
        }
        Ok(Self {
            a,
            b,
            dtype: dtype.accumulator(),
            shape,
            semiring,
            mask: mask.map(|mask| oriented(mask, &shape)).transpose()?,
            is_complemented,
            kernel,
        })
    }

    /// Whether both factors are sparse, which makes the result sparse too.
    pub fn has_sparse_result(&self) -> bool {
        self.a.is_sparse() && self.b.is_sparse()
    }
}

/// The mask with the product's rows and columns. That of a vector may be a row or a column.
fn oriented<'a>(mask: &'a dyn Operand, shape: &ProductShape) -> Result<ArrayView<'a>> {
    let Mnk { m, n, .. } = shape.size;
    let is_vector = shape.left_is_vector || shape.right_is_vector;
    match *mask.shape() {
        [rows, columns] if mask.is_sparse() && (rows, columns) == (m, n) => Ok(mask.view()),
        [rows, columns] if mask.is_sparse() && (rows, columns) == (n, m) && is_vector => {
            Ok(mask.view().transposed())
        }
        _ => Err(DispatchError::wrong_operand(
            format_args!("a sparse mask of shape {m}×{n}"),
            format_args!("{mask:?}"),
        )),
    }
}
