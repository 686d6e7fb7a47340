//! The operators that move, make and copy operands.

use tilewise_core::{Element, Scalar, TensorView, with_dtype};
use tilewise_sparse::dispatch::ops::{
    self, common_backend, parse_dtype, parse_shape, same_shape, same_type,
};
use tilewise_sparse::dispatch::{Array, BackendKeys, Call, DispatchKey, Operand};
use tilewise_sparse::{Csr, SparseError, SparseTensor};

use super::storage::{Parked, Sparse, dense, dense_mut, sparse, sparse_mut, written};
use super::{DENSE, OrKernelError, Registrar, Result, SPARSE, Vulkan, with_float};

pub(super) fn register(add: &Registrar<'_>, limit: u64) -> Result<()> {
    add.on(
        BackendKeys::VULKAN.both(),
        ops::DOWNLOAD,
        move |_, call, (x,)| {
            let bytes = x.stored_bytes();
            if bytes > limit {
                return Err(SparseError::MemoryLimit { bytes, limit }.into());
            }
            download(call, x)
        },
    )?;
    add.on(
        BackendKeys::VULKAN.both(),
        ops::SYNCHRONIZE,
        |device, _, ()| device.wait().or_kernel_error(),
    )?;
    register_dense(add)?;
    register_sparse(add)
}

fn register_dense(add: &Registrar<'_>) -> Result<()> {
    add.on(DENSE, ops::UPLOAD, |device, _, (x,)| {
        with_dtype!(x.dtype(), T => Ok(Array::new(device.upload(x.dense::<T>()?).or_kernel_error()?)))
    })?;
    add.on(DENSE, ops::UPLOAD_INTO, |_, _, (to, x)| {
        same_type(to, x).and_then(|()| same_shape(to, x))?;
        with_dtype!(x.dtype(), T => dense_mut::<T>(to)?.write(x.dense::<T>()?).or_kernel_error())
    })?;
    add.on(DENSE, ops::DOWNLOAD_INTO, |_, _, (to, x)| {
        same_type(to, x).and_then(|()| same_shape(to, x))?;
        with_dtype!(x.dtype(), T => dense::<T>(x)?.view().read_into(to.dense_mut::<T>()?).or_kernel_error())
    })?;
    add.on(DENSE, ops::ZEROS, |device, _, (shape, dtype)| {
        let shape = parse_shape(&shape)?;
        with_dtype!(parse_dtype(dtype)?, T => Ok(Array::new(device.zeros::<T>(shape).or_kernel_error()?)))
    })?;
    add.on(DENSE, ops::TRANSPOSE, |_, _, (x,)| {
        with_dtype!(x.dtype(), T => {
            Ok(Array::new(dense::<T>(x)?.view().transposed().to_tensor().or_kernel_error()?))
        })
    })?;
    add.where_able(
        DENSE,
        ops::COPY,
        |device, (to, x)| to.dtype() == x.dtype() || device.supports(to.dtype()) && device.supports(x.dtype()),
        |device, call, (to, x)| {
            common_backend(call, [&*to, x])?;
            same_shape(to, x)?;
            if to.dtype() == x.dtype() {
                return with_dtype!(x.dtype(), T => device.copy(dense_mut::<T>(to)?, dense(x)?).or_kernel_error());
            }
            with_float!(to.dtype(), T => with_float!(x.dtype(), U => {
                device.cast(dense_mut::<T>(to)?, dense::<U>(x)?).or_kernel_error()
            }))
        },
    )
}

fn register_sparse(add: &Registrar<'_>) -> Result<()> {
    add.on(SPARSE, ops::UPLOAD, |device, call, (x,)| {
        if !device.supports(x.dtype()) {
            return Ok(Array::new(Parked(ops::UPLOAD.call_from(
                call,
                DispatchKey::SPARSE_CPU,
                (x,),
            )?)));
        }
        with_float!(x.dtype(), T => upload::<T>(device, x))
    })?;
    add.on(SPARSE, ops::UPLOAD_INTO, |_, call, (to, x)| {
        overwrite(call, to, x)
    })?;
    // Patterns are compared on the host.
    add.on(SPARSE, ops::COPY, |_, call, (to, x)| {
        common_backend(call, [&*to, x])?;
        overwrite(call, to, &download(call, x)?)
    })?;
    add.where_able(SPARSE, ops::TRANSPOSE, |device, (x,)| device.supports(x.dtype()), |_, _, (x,)| {
        with_float!(x.dtype(), T => {
            let transpose = sparse::<<T as Element>::Acc>(x)?.csr.transposed().or_kernel_error()?;
            Ok(Sparse::array(transpose, T::DTYPE, None))
        })
    })?;
    add.where_able(
        SPARSE,
        ops::DIAGONAL,
        |device, (x,)| device.supports(x.dtype()),
        |device, _, (x,)| {
            with_float!(x.dtype(), T => {
                let diagonal = sparse::<<T as Element>::Acc>(x)?.csr.diagonal(0).or_kernel_error()?;
                written::<T>(device, diagonal.shape(), |narrow| device.cast(narrow, &diagonal))
            })
        },
    )
}

fn upload<T: Element>(device: &Vulkan, x: &dyn Operand) -> Result<Array> {
    let csr = match x.sparse::<T::Acc>() {
        Ok(matrix) => device.upload_sparse(&matrix),
        Err(_) => device.upload_sparse(&x.sparse::<T>()?.as_csr()?.map(T::widen)?),
    };
    Ok(Sparse::array(csr.or_kernel_error()?, T::DTYPE, None))
}

fn download(call: &Call<'_>, x: &dyn Operand) -> Result<Array> {
    if !x.is_sparse() {
        return with_dtype!(x.dtype(), T => Ok(Array::new(dense::<T>(x)?.to_host().or_kernel_error()?)));
    }
    if let Some(Parked(host)) = x.downcast_ref() {
        return ops::DOWNLOAD.call_from(call, host.keys(), (host,));
    }
    with_float!(x.dtype(), T => {
        let wide: Csr<<T as Element>::Acc> = sparse(x)?.csr.to_host().or_kernel_error()?;
        Ok(if T::DTYPE == T::DTYPE.accumulator() { Array::new(wide) } else { Array::new(wide.map(T::narrow)?) })
    })
}

/// Gives `to` the values of the host matrix `x`, which the CPU first checks against its pattern.
fn overwrite(call: &Call<'_>, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
    let mut host = download(call, to)?;
    ops::UPLOAD_INTO.call_from(call, host.keys(), (&mut *host, x))?;
    if let Some(Parked(old)) = to.downcast_mut() {
        *old = host;
        return Ok(());
    }
    with_float!(to.dtype(), T => write_values(sparse_mut(to)?, &host.into_csr::<T>()?.map(T::widen)?))
}

fn write_values<A: Scalar>(to: &mut Sparse<A>, x: &Csr<A>) -> Result<()> {
    let values = TensorView::new(x.values(), [x.values().len()]).finish()?;
    to.csr.values_mut().write(values).or_kernel_error()?;
    to.refresh()
}
