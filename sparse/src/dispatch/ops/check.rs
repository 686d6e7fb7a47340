//! Checks that the kernels of every backend make, so that all refuse the same arguments in the same
//! words.

use tilewise_core::{DType, Error, Map, Normalization, Reduction, Shape};

use crate::dispatch::{DispatchError, Operand};

/// The element type of both operands.
///
/// # Errors
/// [`DispatchError::MixedTypes`].
#[inline]
pub fn same_type(a: &dyn Operand, b: &dyn Operand) -> Result<DType, DispatchError> {
    let (a, b) = (a.dtype(), b.dtype());
    if a == b {
        Ok(a)
    } else {
        Err(DispatchError::MixedTypes { a, b })
    }
}

/// Fails unless both operands have one shape.
///
/// # Errors
/// [`ShapeMismatch`](Error::ShapeMismatch).
#[inline]
pub fn same_shape(a: &dyn Operand, b: &dyn Operand) -> Result<(), DispatchError> {
    let (expected, found) = (a.shape(), b.shape());
    match expected == found {
        true => Ok(()),
        false => Err(Error::ShapeMismatch { expected, found }.into()),
    }
}

/// The shape that the inputs of an element-wise `function` broadcast to.
///
/// # Errors
/// If their number, types or shapes do not suit the function or one another, or some are sparse
/// and the function or the other inputs do not allow that.
pub fn inputs_shape(
    function: Map,
    a: &dyn Operand,
    others: [Option<&dyn Operand>; 2],
) -> Result<Shape, DispatchError> {
    let others = || others.into_iter().flatten();
    function.check(1 + others().count(), a.dtype())?;
    others().try_for_each(|other| same_type(a, other).map(drop))?;
    if !a.is_sparse() && !others().any(|other| other.is_sparse()) {
        let broadcast = |shape: Shape, other: &dyn Operand| shape.broadcast_with(other.shape());
        return Ok(others().try_fold(a.shape(), broadcast)?);
    }
    match (function, others().next()) {
        (Map::Add | Map::Sub | Map::Mul, Some(b)) if a.is_sparse() && b.is_sparse() => {
            same_shape(a, b).map(|()| a.shape())
        }
        (Map::Add | Map::Sub | Map::Mul, _) => Err(DispatchError::SparseAndDense { function }),
        _ => Err(DispatchError::wrong_operand(
            format_args!("dense operands for {function}"),
            "a sparse one",
        )),
    }
}

/// The axis that [`REDUCE`](super::REDUCE) folds away, and the shape of its result.
///
/// # Errors
/// If `x` has no such axis, or the reduction is not defined for it.
pub fn reduced_shape(
    reduction: Reduction,
    x: &dyn Operand,
    axis: i64,
) -> Result<(usize, Shape), DispatchError> {
    let (axis, shape) = (parse_axis(axis, x)?, x.shape());
    reduction.check(shape[axis], x.dtype())?;
    if x.is_sparse() && reduction != Reduction::Sum {
        let expected = format_args!("a dense operand for {reduction}");
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{x:?}"),
        ));
    }
    Ok((
        axis,
        Shape::new([&shape[..axis], &shape[axis + 1..]].concat())?,
    ))
}

/// The rows and columns of each matrix that [`NORMALIZE`](super::NORMALIZE) is given.
///
/// # Errors
/// If `x` is sparse, the function is not defined for it, or `epsilon` is negative or not finite.
pub fn normalized_size(
    function: Normalization,
    x: &dyn Operand,
    epsilon: f64,
) -> Result<[usize; 2], DispatchError> {
    if x.is_sparse() {
        let expected = format_args!("a dense operand for {function}");
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{x:?}"),
        ));
    }
    if !(0.0..f64::INFINITY).contains(&epsilon) {
        return Err(DispatchError::wrong_operand(
            "a finite epsilon that is not negative",
            epsilon,
        ));
    }
    Ok(function.matrix_size(x.shape(), x.dtype())?)
}

fn parse_axis(axis: i64, x: &dyn Operand) -> Result<usize, DispatchError> {
    let axis = usize::try_from(axis).map_err(|_| DispatchError::wrong_operand("an axis", axis))?;
    match x.shape().rank() {
        rank if axis < rank => Ok(axis),
        rank => Err(Error::NoSuchAxis { axis, rank }.into()),
    }
}

/// Reads the `axis` argument of [`SCALE_ALONG`](super::SCALE_ALONG).
///
/// # Errors
/// Unless `x` is a matrix, and `factors` a dense vector of its type and as long as that axis.
pub fn scaled_axis(
    x: &dyn Operand,
    axis: i64,
    factors: &dyn Operand,
) -> Result<usize, DispatchError> {
    if x.shape().rank() != 2 {
        return Err(DispatchError::wrong_operand(
            "a matrix",
            format_args!("{x:?}"),
        ));
    }
    let axis = parse_axis(axis, x)?;
    let len = x.shape()[axis];
    if factors.shape() != [len] {
        let expected = format_args!("a vector of {len} factors");
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{factors:?}"),
        ));
    }
    same_type(x, factors).map(|_| axis)
}

/// The shape of the result of [`GATHER`](super::GATHER).
///
/// # Errors
/// Unless the table is dense and has rows, and the indices are dense `i32` or `i64`.
pub fn gathered_shape(table: &dyn Operand, indices: &dyn Operand) -> Result<Shape, DispatchError> {
    if indices.is_sparse() || !matches!(indices.dtype(), DType::I32 | DType::I64) {
        let found = format_args!("{indices:?}");
        return Err(DispatchError::wrong_operand(
            "dense i32 or i64 indices",
            found,
        ));
    }
    match table.shape().split_first().filter(|_| !table.is_sparse()) {
        Some((_, row)) => Ok(Shape::new([&indices.shape(), row].concat())?),
        None => Err(DispatchError::wrong_operand(
            "a dense table",
            format_args!("{table:?}"),
        )),
    }
}

/// Fails unless each of the host operand `indices` names a row of `table`.
///
/// # Errors
/// Names the first that does not, or as for [`gathered_shape`].
pub fn check_indices(table: &dyn Operand, indices: &dyn Operand) -> Result<(), DispatchError> {
    gathered_shape(table, indices)?;
    let rows = table.shape()[0];
    let is_outside = |&index: &i64| !usize::try_from(index).is_ok_and(|index| index < rows);
    let outside = match indices.dtype() {
        DType::I32 => indices
            .dense::<i32>()?
            .iter()
            .map(i64::from)
            .find(is_outside),
        _ => indices.dense::<i64>()?.iter().find(is_outside),
    };
    outside.map_or(Ok(()), |index| Err(Error::NoSuchRow { index, rows }.into()))
}

/// Fails unless `a` can be solved with or factorised.
///
/// # Errors
/// Unless it is sparse and square, and its type is `f32`, `f64`, `c32` or `c64`.
pub fn check_triangular(a: &dyn Operand) -> Result<(), DispatchError> {
    let is_square = matches!(*a.shape(), [rows, columns] if rows == columns);
    let expected = match a.dtype() {
        _ if !(a.is_sparse() && is_square) => "a sparse square matrix",
        DType::F32 | DType::F64 | DType::C32 | DType::C64 => return Ok(()),
        _ => "a matrix of f32, f64, c32 or c64",
    };
    Err(DispatchError::wrong_operand(
        expected,
        format_args!("{a:?}"),
    ))
}

/// Checks the operands of [`SOLVE`](super::SOLVE).
///
/// # Errors
/// As for [`check_triangular`], and unless `b` and `x` are dense vectors or matrices of one shape, with
/// the type and the rows of `a`.
pub fn check_solve(x: &dyn Operand, a: &dyn Operand, b: &dyn Operand) -> Result<(), DispatchError> {
    check_triangular(a)?;
    let order = a.shape()[0];
    for (name, dense) in [("right-hand side", b), ("solution", x)] {
        if dense.is_sparse() || !matches!(*dense.shape(), [rows] | [rows, _] if rows == order) {
            let expected = format_args!("a dense {name} of {order} rows");
            return Err(DispatchError::wrong_operand(
                expected,
                format_args!("{dense:?}"),
            ));
        }
        same_type(a, dense)?;
    }
    same_shape(b, x)
}
