//! Catch-all kernels that build one operator from others, and so serve every backend.

use tilewise_core::{DType, Shape};

use super::*;
use crate::dispatch::{Arguments, BackendKeys, Call};

pub(super) fn register(on: &Dispatcher) -> Result<(), DispatchError> {
    MATMUL.implement(on, None, ORIGIN, matmul)?.keep();
    SYNCHRONIZE
        .implement(on, None, ORIGIN, |_, ()| Ok(()))?
        .keep();
    let through_a_copy = DOWNLOAD_INTO.implement(on, None, ORIGIN, |call, (to, x)| {
        let copy = DOWNLOAD.call_from(call, x.keys(), (x,))?;
        UPLOAD_INTO.call_from(call, to.keys(), (to, &copy))
    });
    through_a_copy?.keep();
    let cast = CAST.implement(on, None, ORIGIN, |call, arguments @ (x, dtype)| {
        if x.is_sparse() {
            return call.fall_back::<(In, Str), _>(arguments);
        }
        let mut copy = zeros(
            call,
            common_backend(call, [x])?,
            x.shape(),
            parse_dtype(dtype)?,
        )?;
        COPY.call_from(call, x.keys(), (&mut *copy, x))?;
        Ok(copy)
    });
    cast?.keep();
    for (operator, into) in [
        (ADD, ADD_INTO),
        (SUB, SUB_INTO),
        (MUL, MUL_INTO),
        (DIV, DIV_INTO),
    ] {
        let elementwise = operator.implement(on, None, ORIGIN, move |call, (a, b)| {
            let backend = common_backend(call, [a, b])?;
            if a.is_sparse() || b.is_sparse() {
                return call.fall_back::<(In, In), _>((a, b));
            }
            let mut c = zeros(
                call,
                backend,
                a.shape().broadcast_with(b.shape())?,
                a.dtype(),
            )?;
            into.call_from(call, backend.dense(), (&mut *c, a, b))?;
            Ok(c)
        });
        elementwise?.keep();
    }
    Ok(())
}

fn zeros(
    call: &Call<'_>,
    on: BackendKeys,
    shape: Shape,
    dtype: DType,
) -> Result<Array, DispatchError> {
    ZEROS.call_from(call, on.dense(), (shape_argument(&shape)?, dtype.name()))
}

fn matmul(
    call: &Call<'_>,
    (a, b, alpha, bias, activation, precision, kernel): <MatmulArguments as Arguments>::Borrowed<
        '_,
    >,
) -> Result<Array, DispatchError> {
    let (backend, keys) = (common_backend(call, [a, b])?, a.keys() | b.keys());
    let shape = ProductShape::of(a.shape(), b.shape())?;
    same_type(a, b)?;
    if !(a.is_sparse() && b.is_sparse()) {
        let mut c = zeros(call, backend, shape.result, a.dtype().accumulator())?;
        let arguments = (
            &mut *c as _,
            a,
            b,
            alpha,
            Number::ZERO,
            bias,
            activation,
            precision,
            kernel,
        );
        MATMUL_INTO.call_from(call, keys, arguments)?;
        return Ok(c);
    }
    if bias.is_some() || activation.is_some() {
        let expected = "a dense operand beside a bias or an activation";
        return Err(DispatchError::wrong_operand(expected, "two sparse ones"));
    }
    let mut c = SPGEMM.call_from(call, keys, (a, b, kernel))?;
    if alpha != Number::ONE {
        SCALE.call_from(call, keys, (&mut *c, alpha, None))?;
    }
    Ok(c)
}
