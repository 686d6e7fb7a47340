//! The operators that move, make and copy operands.

use std::sync::Arc;

use tilewise_core::{DType, Element, Shape, TensorView, with_dtype, zeroed_vec};
use tilewise_sparse::dispatch::ops::{self, parse_dtype, parse_shape, same_shape, same_type};
use tilewise_sparse::dispatch::{Array, Call, DispatchKey, Dispatcher, Operand, Scope};
use tilewise_sparse::{Csr, SparseError, SparseTensor};

use super::operands::{
    Matrix, Parked, Typed, cast, convert, decodable, dense, dense_mut, is_conjugated,
    is_transposed, matrix_mut, sparse_array, weights, written,
};
use super::patterns::{self, Ones};
use super::{BOTH, DENSE, ORIGIN, Registrar, Result, SPARSE, with_sums};
use crate::Device;
use crate::device::Kernels;
use crate::sparse::Pattern;
use crate::tensor::{RawView, Weights};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    let limit = add.backend.memory_limit;
    let limited = ops::DOWNLOAD.kernel(move |call, (x,)| match x.stored_bytes() {
        bytes if bytes > limit => Err(SparseError::MemoryLimit { bytes, limit }.into()),
        _ => download_view(call, x),
    });
    add.dispatcher
        .register_for_good(ops::DOWNLOAD.name(), BOTH, &limited, ORIGIN)?;
    add.on(BOTH, ops::SYNCHRONIZE, |device, _, ()| Ok(device.wait()?))?;
    register_dense(add)?;
    register_sparse(add)
}

fn register_dense(add: &Registrar<'_>) -> Result<()> {
    add.on(DENSE, ops::UPLOAD, |device, call, (x,)| {
        if x.weight_format().is_some() {
            return Ok(Array::new(Weights::upload(device, x.quantized()?)?));
        }
        written(device, x.shape(), x.dtype(), &mut |copy| {
            write(call, copy, x)
        })
    })?;
    add.on(DENSE, ops::UPLOAD_INTO, |_, call, (to, x)| {
        same_type(to, x).and_then(|_| same_shape(to, x))?;
        write(call, dense_mut(to)?, x)
    })?;
    add.on(DENSE, ops::DOWNLOAD_INTO, |_, call, (to, x)| {
        same_type(to, x).and_then(|_| same_shape(to, x))?;
        if is_conjugated(x) || x.weight_format().is_some() {
            return ops::COPY.call_from(call, DispatchKey::CPU, (to, &download_view(call, x)?));
        }
        with_dtype!(x.dtype(), T => Ok(Typed::<T>::new(dense(x)?).view()?.read_into(to.dense_mut()?)?))
    })?;
    add.on(DENSE, ops::ZEROS, |device, _, (shape, dtype)| {
        written(
            device,
            parse_shape(&shape)?,
            parse_dtype(dtype)?,
            &mut |zeros| {
                let mut work = device.work();
                work.zero(zeros.block)?;
                Ok(work.queue()?)
            },
        )
    })?;
    add.where_able(
        DENSE,
        ops::TRANSPOSE,
        |device, &(x,)| can_convert(device, x, x.dtype()),
        |device, _, (x,)| match weights(x) {
            Some((weights, is_transposed)) => Ok(Array::new(weights.duplicate(!is_transposed)?)),
            None => cast(device, dense(&x.view().transposed())?, x.dtype()),
        },
    )?;
    add.where_able(
        DENSE,
        ops::COPY,
        |device, (to, x)| can_convert(device, *x, to.dtype()),
        |device, _, (to, x)| {
            same_shape(to, x)?;
            convert(device, dense_mut(to)?, decodable(x)?)
        },
    )?;
    add.where_able(
        DENSE,
        ops::CONVERT,
        |_, &(x, format)| x.weight_format().is_some() && format == "dense",
        |device, _, (x, _)| cast(device, decodable(x)?, x.dtype()),
    )?;
    add.where_able(
        DENSE,
        ops::GATHER,
        |_, &(table, _)| !is_conjugated(table),
        |device, _, (table, indices)| {
            written(
                device,
                ops::gathered_shape(table, indices)?,
                table.dtype(),
                &mut |rows| Ok(device.gather_rows_raw(rows, decodable(table)?, dense(indices)?)?),
            )
        },
    )
}

fn register_sparse(add: &Registrar<'_>) -> Result<()> {
    add.on(SPARSE, ops::UPLOAD, |device, call, (x,)| {
        if x.is_pattern() {
            return patterns::ones(device, x);
        }
        if !device.has(Kernels::Sparse, x.dtype()) {
            return Ok(Array::new(Parked(ops::UPLOAD.call_from(
                call,
                x.keys(),
                (x,),
            )?)));
        }
        with_dtype!(x.dtype(), T => Ok(Array::new(match x.sparse::<T>() {
            Ok(matrix) => device.upload_sparse(&matrix)?,
            Err(_) => device.upload_sparse(&host_csr::<T>(call.dispatcher(), x)?)?,
        })))
    })?;
    for operator in [ops::UPLOAD_INTO, ops::COPY] {
        add.on(SPARSE, operator, |_, call, (to, x)| overwrite(call, to, x))?;
    }
    add.where_able(
        SPARSE,
        ops::TRANSPOSE,
        |device, &(x,)| device.has(Kernels::Float, x.dtype()),
        |_, _, (x,)| cast_sparse(&x.view().transposed(), x.dtype()),
    )?;
    add.where_able(
        SPARSE,
        ops::CAST,
        |device, &(x, dtype)| {
            (x.is_pattern() || device.has(Kernels::Float, x.dtype()))
                && parse_dtype(dtype).is_ok_and(|to| device.has(Kernels::Float, to))
        },
        |_, _, (x, dtype)| cast_sparse(x, parse_dtype(dtype)?),
    )?;
    add.where_able(SPARSE, ops::DIAGONAL, |device, &(x,)| device.has(Kernels::Real, x.dtype()), |device, _, (x,)| {
        with_sums!(x.dtype(), A => cast(device, dense(&Matrix::widened(x)?.typed::<A>()?.diagonal(0)?)?, x.dtype()))
    })
}

fn can_convert(device: &Device, x: &dyn Operand, to: DType) -> bool {
    let has_kernels = |dtype| device.has(Kernels::Float, dtype);
    x.dtype() == to && !is_conjugated(x) || has_kernels(x.dtype()) && has_kernels(to)
}

/// Overwrites `to` with a dense host operand of its shape and type.
fn write(call: &Call<'_>, to: RawView<'_>, x: &dyn Operand) -> Result<()> {
    if x.host().is_some_and(|view| !view.is_plain()) {
        return write(
            call,
            to,
            &ops::CAST.call_from(call, x.keys(), (x, x.dtype().name()))?,
        );
    }
    with_dtype!(to.dtype, T => Ok(Typed::<T>::new(to).view_mut()?.write(x.dense()?)?))
}

/// A host copy of any operand. The CPU finishes a view that the device cannot compute.
fn download_view(call: &Call<'_>, x: &dyn Operand) -> Result<Array> {
    let Some(view) = x.device() else {
        return download(x);
    };
    let (stored, parked);
    let mut host = match view.storage::<Parked>() {
        Some(Parked(host)) => {
            parked = host.view();
            if view.is_transposed() {
                parked.transposed()
            } else {
                parked
            }
        }
        None if view.is_conjugated() && !x.is_sparse() => {
            stored = download(x)?;
            stored.view()
        }
        None => return download(x),
    };
    if view.is_conjugated() {
        host = host.conjugated();
    }
    ops::DOWNLOAD.call_from(call, host.keys(), (&host,))
}

/// A host copy of a matrix or of what a tensor stores.
pub(super) fn download(x: &dyn Operand) -> Result<Array> {
    if let Some((weights, is_transposed)) = weights(x) {
        let copy = weights.to_host()?;
        return Ok(Array::new(if is_transposed {
            copy.transposed()
        } else {
            copy
        }));
    }
    if let Some(stored) = Ones::under(x) {
        let pattern = stored.transposed_if(is_transposed(x))?;
        return with_dtype!(x.dtype(), T => {
            let mut ones = zeroed_vec(pattern.nnz())?;
            ones.fill(T::ONE);
            Ok(Array::new(pattern.to_host(ones)?))
        });
    }
    if let Some(Parked(host)) = x.downcast_ref() {
        return with_dtype!(x.dtype(), T => Ok(Array::new(host.sparse::<T>()?.to_csr()?)));
    }
    with_dtype!(x.dtype(), T => Ok(match x.is_sparse() {
        true => Array::new(Matrix::of(x)?.typed::<T>()?.to_host()?),
        false => Array::new(Typed::<T>::new(dense(x)?).view()?.to_host()?),
    }))
}

/// A sparse host operand as CSR of the type `T`.
fn host_csr<T: Element>(dispatcher: &Dispatcher, x: &dyn Operand) -> Result<Csr<T>> {
    let cast = ops::CAST.handle(dispatcher)?;
    cast.call(&Scope::new(), (x, T::DTYPE.name()))?.into_csr()
}

fn cast_sparse(x: &dyn Operand, dtype: DType) -> Result<Array> {
    match Matrix::of(&x.view().retyped(dtype))? {
        Matrix::Stored(matrix) => sparse_array(matrix.cast(dtype)?, dtype),
        Matrix::Derived(copy) => sparse_array(copy, dtype),
    }
}

/// Gives `to` the values of `x`, which may be on the device or in host memory.
fn overwrite(call: &Call<'_>, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
    same_type(to, x).and_then(|_| same_shape(to, x))?;
    if let Some(Parked(old)) = to.downcast_mut() {
        let new = ops::DOWNLOAD.call_from(call, x.keys(), (x,))?;
        return ops::COPY.call_from(call, old.keys(), (&mut **old, &new));
    }
    let to = matrix_mut(to)?;
    with_values(call.dispatcher(), to.pattern, x, x.dtype(), &mut |values| {
        Ok(to.pattern.device().copy_raw(to.values, values)?)
    })
}

type Take<'t> = dyn FnMut(RawView<'_>) -> Result<()> + 't;

/// Hands `take` the values of `x` on the device, in `dtype`, once it is sure that `x` has this
/// `pattern`.
pub(super) fn with_values(
    dispatcher: &Dispatcher,
    pattern: &Arc<Pattern>,
    x: &dyn Operand,
    dtype: DType,
    take: &mut Take<'_>,
) -> Result<()> {
    // The device cannot make a pattern's ones in an integer type.
    let (is_here, lacks_values) = (x.host().is_none(), x.is_pattern() && dtype.is_integer());
    if is_here && !lacks_values && x.dtype() == dtype {
        let new = Matrix::of(x)?;
        if Arc::ptr_eq(new.raw().pattern, pattern) {
            return take(new.raw().values);
        }
    }
    let downloaded = is_here.then(|| download(x)).transpose()?;
    let x = downloaded.as_deref().unwrap_or(x);
    with_dtype!(dtype, T => with_host_values(pattern, &host_csr::<T>(dispatcher, x)?, take))
}

fn with_host_values<T: Element>(
    pattern: &Arc<Pattern>,
    on_host: &Csr<T>,
    take: &mut Take<'_>,
) -> Result<()> {
    // Patterns that are not shared are compared on the host.
    let old = pattern.to_host(zeroed_vec::<i8>(pattern.nnz())?)?;
    let differs = |&row: &usize| old.row(row).map(|it| it.0) != on_host.row(row).map(|it| it.0);
    if let Some(row) = (0..old.shape().0).find(differs) {
        return Err(SparseError::PatternChanged { row }.into());
    }
    let values =
        TensorView::new(on_host.values(), Shape::vector(on_host.values().len())).finish()?;
    take(pattern.device().upload(values)?.view().raw())
}
