//! The operators that make, copy and convert operands.

use tilewise_core::{Element, Shape, Tensor, with_dtype};

use super::{CpuBackend, Registrar, Result};
use crate::dispatch::ops::{self, by_name, parse_dtype, parse_shape, same_shape, same_type};
use crate::dispatch::{Array, DispatchError, DispatchKey, Operand};
use crate::{Csr, Format, SparseError, SparseTensor};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    for transfer in [ops::UPLOAD, ops::DOWNLOAD] {
        add.both(transfer, |cpu, _, (x,)| {
            (cpu.kernels(x.dtype())?.duplicate)(x)
        })?;
    }
    for transfer in [ops::UPLOAD_INTO, ops::DOWNLOAD_INTO] {
        add.both(transfer, |cpu, _, (to, x)| {
            same_type(to, x)?;
            (cpu.kernels(to.dtype())?.copy)(to, x)
        })?;
    }
    add.both(ops::COPY, |cpu, _, (to, x)| {
        (cpu.kernels(to.dtype())?.copy)(to, x)
    })?;
    add.on(DispatchKey::CPU, ops::ZEROS, |cpu, _, (shape, dtype)| {
        (cpu.kernels(parse_dtype(dtype)?)?.zeros)(cpu, parse_shape(&shape)?)
    })?;
    add.on(DispatchKey::SPARSE_CPU, ops::CAST, |cpu, _, (x, dtype)| {
        (cpu.kernels(parse_dtype(dtype)?)?.cast_sparse)(x)
    })?;
    add.both(ops::TRANSPOSE, |cpu, _, (x,)| {
        (cpu.kernels(x.dtype())?.transpose)(cpu, x)
    })?;
    add.both(ops::CONVERT, |cpu, _, (x, format)| {
        (cpu.kernels(x.dtype())?.convert)(cpu, x, format)
    })?;
    add.both(ops::DIAGONAL, |cpu, _, (x,)| {
        (cpu.kernels(x.dtype())?.diagonal)(cpu, x)
    })
}

pub(super) fn zeros<T: Element>(cpu: &CpuBackend, shape: Shape) -> Result<Array> {
    cpu.check_room(shape, T::DTYPE)?;
    Ok(Array::new(Tensor::<T>::zeros(shape)?))
}

pub(super) fn duplicate<T: Element>(x: &dyn Operand) -> Result<Array> {
    Ok(match x.is_sparse() {
        true => Array::new(x.sparse::<T>()?.to_csr()?),
        false => Array::new(Tensor::<T>::from_view(x.dense::<T>()?)?),
    })
}

pub(super) fn copy<T: Element>(to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
    same_shape(to, x)?;
    if !to.is_sparse() {
        let mut to = to.dense_mut::<T>()?;
        return with_dtype!(x.dtype(), U => Ok(to.copy_from(x.dense::<U>()?)?));
    }
    let (old, new) = (to.sparse::<T>()?, x.sparse::<T>()?);
    let (old, new) = (old.as_csr()?, new.as_csr()?);
    let differs = |&row: &usize| old.row(row).map(|it| it.0) != new.row(row).map(|it| it.0);
    if let Some(row) = (0..old.shape().0).find(differs) {
        return Err(SparseError::PatternChanged { row }.into());
    }
    super::dense::update(to.stored_mut::<T>()?, |values| {
        values.copy_from_slice(new.values());
        Ok(())
    })
}

pub(super) fn cast_sparse<T: Element>(x: &dyn Operand) -> Result<Array> {
    let cast = with_dtype!(x.dtype(), U => x.sparse::<U>()?.as_csr()?.map(Element::cast::<T>)?);
    Ok(Array::new(cast))
}

pub(super) fn transpose<T: Element>(cpu: &CpuBackend, x: &dyn Operand) -> Result<Array> {
    Ok(match x.is_sparse() {
        true => Array::new(crate::ops::transpose(&x.sparse::<T>()?, cpu.executor())?),
        false => Array::new(Tensor::<T>::from_view(x.dense::<T>()?.transposed())?),
    })
}

pub(super) fn convert<T: Element>(
    cpu: &CpuBackend,
    x: &dyn Operand,
    format: &str,
) -> Result<Array> {
    let choices: alloc::vec::Vec<_> = Format::ALL
        .iter()
        .copied()
        .map(Some)
        .chain([None])
        .collect();
    let format = by_name(format, &choices, |format| {
        format.map_or("dense", Format::name)
    })?;
    Ok(match (x.is_sparse(), format) {
        (false, None) => duplicate::<T>(x)?,
        (true, None) => {
            cpu.check_room(x.shape(), T::DTYPE)?;
            Array::new(x.sparse::<T>()?.to_dense()?)
        }
        (false, Some(format)) => {
            let csr: Csr<T> = Csr::from_dense(x.dense::<T>()?.into_matrix()?)?;
            if format == Format::Csr {
                Array::new(csr)
            } else {
                Array::new(csr.to_format(format)?)
            }
        }
        (true, Some(Format::Csr)) => duplicate::<T>(x)?,
        (true, Some(format)) => Array::new(x.sparse::<T>()?.to_format(format)?),
    })
}

pub(super) fn diagonal<T: Element>(cpu: &CpuBackend, x: &dyn Operand) -> Result<Array> {
    let [rows, columns] = *x.shape() else {
        return Err(DispatchError::wrong_operand(
            "a matrix",
            format_args!("{x:?}"),
        ));
    };
    let shape = [rows.min(columns)];
    Ok(Array::new(if x.is_sparse() {
        Tensor::from_vec(
            crate::ops::diagonal(&x.sparse::<T>()?, cpu.executor())?,
            shape,
        )?
    } else {
        let x = x.dense::<T>()?;
        Tensor::from_fn(shape, |[i]| x.get([i, i]).unwrap_or_default())?
    }))
}
