//! The rules that a product's operands obey on every backend.

use alloc::format;

use tilewise_core::{Activation, Shape};
use tilewise_stage::product_shape;

use super::{
    MatmulIntoArguments, PlanArguments, Precision, common_backend, parse_activation, parse_shape,
    same_type,
};
use crate::dispatch::{Arguments, Call, DispatchError, Number, Operand};

/// The sizes of a product, by the rules of NumPy's `matmul`: a vector on the left is a row, a
/// vector on the right is a column, and the axes before the last two are batches that broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProductShape {
    /// The batch axes.
    pub batch: Shape,
    /// The rows of A.
    pub m: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
    /// The columns of B.
    pub n: usize,
    /// The shape of the result, which lacks the axis that a vector operand lacks.
    pub result: Shape,
    left_is_vector: bool,
    right_is_vector: bool,
}

impl ProductShape {
    /// The product of operands with the shapes `a` and `b`.
    ///
    /// # Errors
    /// [`DispatchError::ProductShape`] if they cannot be multiplied.
    #[inline]
    pub fn of(a: Shape, b: Shape) -> Result<Self, DispatchError> {
        let result = product_shape(a, b).map_err(|_| DispatchError::ProductShape { a, b })?;
        let (left_is_vector, right_is_vector) = (a.rank() == 1, b.rank() == 1);
        let sides = usize::from(!left_is_vector) + usize::from(!right_is_vector);
        Ok(Self {
            batch: Shape::new(&result[..result.rank() - sides])?,
            m: if left_is_vector { 1 } else { a[a.rank() - 2] },
            k: a[a.rank() - 1],
            n: if right_is_vector { 1 } else { b[b.rank() - 1] },
            result,
            left_is_vector,
            right_is_vector,
        })
    }

    /// The shapes of C, A and B with the axes that vectors lack put back, so that each has two or more.
    pub fn as_matrices(&self, a: Shape, b: Shape) -> [Shape; 3] {
        let (mut c, rank) = ([0; Shape::MAX_RANK + 2], self.batch.rank());
        c[..rank].copy_from_slice(&self.batch);
        (c[rank], c[rank + 1]) = (self.m, self.n);
        [
            Shape::new(&c[..rank + 2]).expect("an operand has as many axes"),
            if self.left_is_vector {
                Shape::matrix(1, self.k)
            } else {
                a
            },
            if self.right_is_vector {
                Shape::matrix(self.k, 1)
            } else {
                b
            },
        ]
    }

    /// The columns of the dense factor when the one on `side` is sparse, and a sparse B runs as
    /// `Cᵀ = Bᵀ·Aᵀ`.
    pub fn dense_columns(&self, side: Side) -> usize {
        match side {
            Side::Left => self.n,
            Side::Right => self.m,
        }
    }

    /// How many multiplications the product of `a` and `b` takes, if sparse entries are spread evenly.
    pub fn multiplications(&self, a: &dyn Operand, b: &dyn Operand) -> f64 {
        let size = |shape: &[usize]| shape.iter().map(|&size| size as f64).product::<f64>();
        let density = |x: &dyn Operand| x.stored() as f64 / size(&x.shape()).max(1.0);
        size(&self.batch) * size(&[self.m, self.k, self.n]) * density(a) * density(b)
    }
}

/// What a product adds to its sums, by the axis along which it varies.
#[derive(Clone, Copy, Debug)]
pub enum Bias<'a> {
    /// One element for each row.
    PerRow(&'a dyn Operand),
    /// One element for each column.
    PerColumn(&'a dyn Operand),
}

impl<'a> Bias<'a> {
    /// A bias lines up with the last axes of the result, as when it is broadcast.
    fn new(bias: &'a dyn Operand, shape: &ProductShape) -> Result<Self, DispatchError> {
        let ProductShape {
            m,
            n,
            right_is_vector,
            ..
        } = *shape;
        match *bias.shape() {
            _ if bias.is_sparse() => {}
            [len] if right_is_vector && len == m => return Ok(Self::PerRow(bias)),
            [len] | [1, len] if !right_is_vector && len == n => return Ok(Self::PerColumn(bias)),
            [len, 1] if !right_is_vector && len == m => return Ok(Self::PerRow(bias)),
            _ => {}
        }
        let expected = match right_is_vector {
            true => format!("a dense bias of shape {m}"),
            false => format!("a dense bias of shape {n} or {m}×1"),
        };
        Err(DispatchError::wrong_operand(
            expected,
            format_args!("{bias:?}"),
        ))
    }
}

/// The arguments of [`MATMUL_INTO`](super::MATMUL_INTO), checked and named.
#[derive(Debug)]
#[non_exhaustive]
pub struct Product<'a> {
    /// The dense output, of the operands' accumulator type.
    pub c: &'a mut dyn Operand,
    /// The left operand.
    pub a: &'a dyn Operand,
    /// The right operand. It is not sparse if `a` is.
    pub b: &'a dyn Operand,
    /// Their sizes.
    pub shape: ProductShape,
    /// The factor of `a·b`.
    pub alpha: Number,
    /// The factor of the old `c`, which must not be read if this is zero.
    pub beta: Number,
    /// What to add, of the type of `c`.
    pub bias: Option<Bias<'a>>,
    /// What to apply last.
    pub activation: Activation,
    /// The lowest precision allowed.
    pub precision: Precision,
    /// The name of the algorithm that the caller insists on.
    pub kernel: Option<&'a str>,
}

impl<'a> Product<'a> {
    /// Checks that the arguments fit one another in shape, type and device.
    ///
    /// # Errors
    /// Says what does not fit.
    #[inline]
    pub fn new(
        call: &Call<'_>,
        arguments: <MatmulIntoArguments as Arguments>::Borrowed<'a>,
    ) -> Result<Self, DispatchError> {
        let (c, a, b, alpha, beta, bias, activation, precision, kernel) = arguments;
        common_backend(call, [&*c, a, b].into_iter().chain(bias))?;
        let shape = ProductShape::of(a.shape(), b.shape())?;
        same_type(a, b)?;
        let dtype = a.dtype().accumulator();
        if c.is_sparse() || c.shape() != shape.result || c.dtype() != dtype {
            let expected = format!("a dense {dtype} output of shape {}", shape.result);
            return Err(DispatchError::wrong_operand(
                expected,
                format_args!("{c:?}"),
            ));
        }
        if a.is_sparse() && b.is_sparse() {
            return Err(DispatchError::wrong_operand(
                "a dense operand beside a dense output",
                "two sparse ones",
            ));
        }
        bias.map_or(Ok(()), |bias| same_type(c, bias))?;
        let bias = bias.map(|bias| Bias::new(bias, &shape)).transpose()?;
        let (activation, precision) = (parse_activation(activation)?, precision.parse()?);
        Ok(Self {
            c,
            a,
            b,
            shape,
            alpha,
            beta,
            bias,
            activation,
            precision,
            kernel,
        })
    }
}

/// Which factor of a product an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The A of `A·B`.
    Left,
    /// The B of `A·B`.
    Right,
}

/// The arguments of [`MATMUL_PLAN`](super::MATMUL_PLAN), checked and named.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Planning<'a> {
    /// The operand that stays the same from run to run.
    pub x: &'a dyn Operand,
    /// Which factor it is.
    pub side: Side,
    /// The shape of the other factor, which is dense.
    pub other: Shape,
    /// The sizes of the product.
    pub shape: ProductShape,
    /// The lowest precision allowed.
    pub precision: Precision,
    /// The name of the algorithm that the caller insists on.
    pub kernel: Option<&'a str>,
}

impl<'a> Planning<'a> {
    /// Checks that the shapes can be multiplied.
    ///
    /// # Errors
    /// Says what does not fit.
    pub fn new(
        arguments: <PlanArguments as Arguments>::Borrowed<'a>,
    ) -> Result<Self, DispatchError> {
        let (x, other, right, precision, kernel) = arguments;
        let (other, precision) = (parse_shape(&other)?, precision.parse()?);
        let (side, shape) = match right {
            false => (Side::Left, ProductShape::of(x.shape(), other)?),
            true => (Side::Right, ProductShape::of(other, x.shape())?),
        };
        Ok(Self {
            x,
            side,
            other,
            shape,
            precision,
            kernel,
        })
    }
}
