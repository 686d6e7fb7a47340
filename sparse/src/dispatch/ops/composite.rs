//! Catch-all kernels that build one operator from others, and so serve every backend.

use tilewise_core::{DType, Shape};

use super::*;
use crate::dispatch::{Call, Product};

type Result<T> = core::result::Result<T, DispatchError>;

pub(super) fn register(on: &Dispatcher) -> Result<()> {
    let registrations = [
        MATMUL.implement(on, None, ORIGIN, matmul),
        SPGEMM_INTO.implement(on, None, ORIGIN, |call, (c, product)| {
            let keys = call.backend().sparse();
            let values = SPGEMM.call_from(call, keys, product)?;
            COPY.call_from(call, keys, (c, &values))
        }),
        SYNCHRONIZE.implement(on, None, ORIGIN, |_, ()| Ok(())),
        DOWNLOAD_INTO.implement(on, None, ORIGIN, |call, (to, x)| {
            let copy = DOWNLOAD.call_from(call, x.keys(), (x,))?;
            UPLOAD_INTO.call_from(call, to.keys(), (to, &copy))
        }),
        CAST.implement(on, None, ORIGIN, cast),
        MAP.implement(on, None, ORIGIN, map),
        SCALE_ALONG.implement(on, None, ORIGIN, scale_along),
    ];
    registrations
        .into_iter()
        .try_for_each(|it| it.map(Registration::keep))
}

fn zeros(call: &Call<'_>, shape: Shape, dtype: DType) -> Result<Array> {
    ZEROS.call_from(
        call,
        call.backend().dense(),
        (shape_argument(&shape)?, dtype.name()),
    )
}

fn matmul(call: &Call<'_>, mut product: Product<'_>) -> Result<Array> {
    let (keys, epilogue) = (
        product.a.keys() | product.b.keys(),
        product.options.epilogue,
    );
    if product.has_sparse_result() {
        let mut c = SPGEMM.call_from(call, keys, product)?;
        if epilogue.alpha() != Number::ONE {
            SCALE.call_from(call, keys, (&mut *c, epilogue.alpha(), None))?;
        }
        return Ok(c);
    }
    let mut c = zeros(call, product.shape.result(), product.output_dtype())?;
    product.options.epilogue = epilogue.with_beta(Number::ZERO);
    MATMUL_INTO.call_from(call, keys, (&mut *c, product))?;
    Ok(c)
}

fn cast(call: &Call<'_>, arguments @ (x, dtype): (&dyn Operand, &str)) -> Result<Array> {
    if x.is_sparse() {
        return call.fall_back::<(In, Str), _>(arguments);
    }
    let mut copy = zeros(call, x.shape(), parse_dtype(dtype)?)?;
    COPY.call_from(call, x.keys(), (&mut *copy, x))?;
    Ok(copy)
}

type Inputs<'a> = (
    Map,
    &'a dyn Operand,
    Option<&'a dyn Operand>,
    Option<&'a dyn Operand>,
);

fn map(call: &Call<'_>, arguments @ (function, a, b, c): Inputs<'_>) -> Result<Array> {
    let shape = inputs_shape(function, a, [b, c])?;
    if a.is_sparse() {
        return call.fall_back::<Inputs<'static>, _>(arguments);
    }
    let mut out = zeros(call, shape, a.dtype())?;
    MAP_INTO.call_from(call, out.keys(), (&mut *out, function, a, b, c))?;
    Ok(out)
}

fn scale_along(
    call: &Call<'_>,
    arguments @ (x, axis, factors): (&dyn Operand, i64, &dyn Operand),
) -> Result<Array> {
    let axis = scaled_axis(x, axis, factors)?;
    let has_views = factors.host().is_some() || factors.device().is_some();
    if x.is_sparse() || !has_views {
        return call.fall_back::<(In, i64, In), _>(arguments);
    }
    let mut shape = [1; 2];
    shape[axis] = factors.stored();
    let factors = factors.view().reshaped(shape)?;
    MAP.call_from(call, x.keys(), (Map::Mul, x, Some(&factors), None))
}
