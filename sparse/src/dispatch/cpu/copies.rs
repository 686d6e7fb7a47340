//! The operators that make, copy and convert operands.

use tilewise_core::{DType, Element, Map, Quantized, Shape, Tensor, with_dtype};
use tilewise_stage::vector::{self, strided};

use super::{CpuBackend, Registrar, Result};
use crate::dispatch::ops::{self, by_name, parse_dtype, same_shape, same_type};
use crate::dispatch::{Array, ArrayView, DispatchError, DispatchKey, Operand};
use crate::{CompactPattern, Csr, Format, SparseTensor};

/// Makes a sparse matrix of a pattern and a vector of values. A cast splits a matrix in its own
/// type's table and assembles it in the new type's, so no code is compiled for each pair of types.
type Assemble<'a> = dyn Fn(CompactPattern<'_>, &dyn Operand) -> Result<Array> + 'a;

/// The kernels for one element type. Each takes [plain](CpuBackend::plain) operands.
pub(super) struct Table {
    copy: fn(&CpuBackend, &mut dyn Operand, &dyn Operand) -> Result<()>,
    conjugate: fn(&CpuBackend, &mut dyn Operand) -> Result<()>,
    split: fn(&CpuBackend, &dyn Operand, &Assemble<'_>) -> Result<Array>,
    assemble: fn(&CpuBackend, CompactPattern<'_>, &dyn Operand) -> Result<Array>,
    transpose_sparse: fn(&CpuBackend, &dyn Operand) -> Result<Array>,
    convert: fn(&CpuBackend, &dyn Operand, Option<Format>) -> Result<Array>,
    diagonal: fn(&CpuBackend, &dyn Operand) -> Result<Array>,
    pub(super) gather: fn(&CpuBackend, &mut dyn Operand, [&dyn Operand; 2]) -> Result<()>,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            copy: copy::<T>,
            conjugate: |cpu, x| {
                Ok(vector::map_in_place(
                    x.stored_mut::<T>()?,
                    Map::Conj,
                    &[],
                    cpu.executor(),
                )?)
            },
            split: split::<T>,
            assemble: assemble::<T>,
            transpose_sparse: |cpu, x| {
                Ok(Array::of_sparse(
                    cpu.compact().transpose(&x.sparse::<T>()?)?,
                ))
            },
            convert: convert::<T>,
            diagonal: diagonal::<T>,
            gather: gather::<T>,
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::UPLOAD, |cpu, _, (x,)| match x.is_pattern() {
        true => cpu.copy_pattern(x),
        false => cpu.duplicate(x),
    })?;
    add.both(ops::DOWNLOAD, |cpu, _, (x,)| cpu.duplicate(x))?;
    for transfer in [ops::UPLOAD_INTO, ops::DOWNLOAD_INTO] {
        add.both(transfer, |cpu, _, (to, x)| {
            same_type(to, x).and_then(|_| cpu.copy(to, x))
        })?;
    }
    add.both(ops::COPY, |cpu, _, (to, x)| cpu.copy(to, x))?;
    add.on(
        DispatchKey::SPARSE_CPU.into(),
        ops::CAST,
        |cpu, _, (x, dtype)| cpu.cast(x, parse_dtype(dtype)?),
    )?;
    add.both(ops::TRANSPOSE, |cpu, _, (x,)| match x.is_sparse() {
        true => (cpu.table(x.dtype())?.copies.transpose_sparse)(cpu, &*cpu.plain(x)?),
        false => cpu.duplicate(&x.view().transposed()),
    })?;
    add.both(ops::CONVERT, |cpu, _, (x, format)| {
        let formats: alloc::vec::Vec<_> = Format::ALL
            .iter()
            .copied()
            .map(Some)
            .chain([None])
            .collect();
        let format = by_name(format, &formats, |format| {
            format.map_or("dense", Format::name)
        })?;
        if x.weight_format().is_some() && format.is_none() {
            return cpu.cast(x, x.dtype());
        }
        (cpu.table(x.dtype())?.copies.convert)(cpu, &*cpu.plain(x)?, format)
    })?;
    add.both(ops::DIAGONAL, |cpu, _, (x,)| {
        (cpu.table(x.dtype())?.copies.diagonal)(cpu, &*cpu.plain(x)?)
    })?;
    add.both(ops::GATHER, |cpu, _, (table, indices)| {
        let mut rows = cpu.zeros(ops::gathered_shape(table, indices)?, table.dtype())?;
        let gather = match table.weight_format() {
            Some(_) => cpu.weights()?.gather,
            None => cpu.table(table.dtype())?.copies.gather,
        };
        gather(cpu, &mut *rows, [&*cpu.plain(table)?, indices])?;
        Ok(rows)
    })
}

impl CpuBackend {
    pub(super) fn copy(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        same_shape(to, x)?;
        let copy = match x.weight_format() {
            Some(_) => self.weights()?.decode,
            None => self.table(to.dtype())?.copies.copy,
        };
        copy(self, to, &*self.plain(x)?)
    }

    /// A copy of `x` with elements of the type `dtype`.
    pub(super) fn cast(&self, x: &dyn Operand, dtype: DType) -> Result<Array> {
        if x.is_sparse() {
            return self.cast_sparse(x, dtype, |_, _| Ok(()));
        }
        let mut copy = self.zeros(x.shape(), dtype)?;
        self.copy(&mut *copy, x).map(|()| copy)
    }

    /// [`cast`](Self::cast) for a sparse `x`, whose values `check` may refuse.
    pub(super) fn cast_sparse(
        &self,
        x: &dyn Operand,
        dtype: DType,
        check: fn(&dyn Operand, DType) -> Result<()>,
    ) -> Result<Array> {
        if x.is_pattern() {
            return self.to_ones(&x.view().retyped(dtype));
        }
        let (from, to) = (&self.table(x.dtype())?.copies, &self.table(dtype)?.copies);
        (from.split)(self, &*self.plain(x)?, &|pattern, values| {
            check(values, dtype)?;
            (to.assemble)(self, pattern, values)
        })
    }

    /// A plain copy, which undoes one by one the ways in which a view can be otherwise. Quantised weights
    /// keep their format.
    pub(super) fn duplicate(&self, x: &dyn Operand) -> Result<Array> {
        let (dtype, table) = (x.dtype(), &self.table(x.dtype())?.copies);
        match x.host() {
            Some(_) if x.weight_format().is_some() => {
                let weights = x.quantized()?;
                self.check_room(Shape::vector(weights.bytes().len()), DType::I8)?;
                Ok(Array::new(Quantized::from_view(weights)?))
            }
            Some(view) if view.pattern().is_some() => self.to_ones(x),
            Some(view) if view.is_conjugated => {
                let mut copy = self.duplicate(&ArrayView::new(x).conjugated())?;
                (table.conjugate)(self, &mut *copy).map(|()| copy)
            }
            Some(view) if view.needs_transposing() => {
                (table.transpose_sparse)(self, &*self.plain(&x.view().transposed())?)
            }
            Some(view) => match view.index_bits() {
                None | Some(u32::BITS) => self.cast(x, dtype),
                Some(bits) => self.cast(&self.reindexed(view, dtype, bits)?, dtype),
            },
            None => self.cast(x, dtype),
        }
    }
}

fn copy<T: Element>(cpu: &CpuBackend, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
    if !to.is_sparse() {
        let to = to.dense_mut::<T>()?;
        return with_dtype!(x.dtype(), U => {
            let x = x.dense::<U>()?;
            cpu.exact().conversion::<T, U>(x)?;
            Ok(strided::cast(to, x, cpu.executor())?)
        });
    }
    let new = x.sparse::<T>()?;
    let (pattern, values) = cpu.compact().split(&new)?;
    cpu.compact()
        .split(&cpu.plain(to)?.sparse::<T>()?)?
        .0
        .check_same(&pattern)?;
    super::slices::update(to.stored_mut::<T>()?, &mut |old| {
        Ok(vector::copy(old, &values, cpu.executor())?)
    })
}

fn split<T: Element>(cpu: &CpuBackend, x: &dyn Operand, assemble: &Assemble<'_>) -> Result<Array> {
    let x = x.sparse::<T>()?;
    let (pattern, values) = cpu.compact().split(&x)?;
    assemble(pattern, &&values[..])
}

fn assemble<T: Element>(
    cpu: &CpuBackend,
    pattern: CompactPattern<'_>,
    values: &dyn Operand,
) -> Result<Array> {
    cpu.check_room(values.shape(), T::DTYPE)?;
    let mut cast = tilewise_core::zeroed_vec::<T>(values.stored())?;
    cpu.copy(&mut cast, values)?;
    Ok(Array::of_sparse(pattern.with_values(cast)?))
}

/// Converts `x` to a sparse format, or to a dense tensor if `format` is `None`.
fn convert<T: Element>(cpu: &CpuBackend, x: &dyn Operand, format: Option<Format>) -> Result<Array> {
    Ok(match (x.is_sparse(), format) {
        (false, None) => cpu.duplicate(x)?,
        (true, None) => {
            cpu.check_room(x.shape(), T::DTYPE)?;
            Array::new(x.sparse::<T>()?.to_dense()?)
        }
        (false, Some(format)) => {
            let csr: Csr<T> = cpu.compact().sparsify(x.dense::<T>()?.into_matrix()?)?;
            match format {
                Format::Csr => Array::new(csr),
                _ => Array::new(cpu.compact().convert(&csr, format)?),
            }
        }
        (true, Some(format)) => Array::of_sparse(cpu.compact().convert(&x.sparse::<T>()?, format)?),
    })
}

fn diagonal<T: Element>(cpu: &CpuBackend, x: &dyn Operand) -> Result<Array> {
    let [rows, columns] = *x.shape() else {
        return Err(DispatchError::wrong_operand(
            "a matrix",
            format_args!("{x:?}"),
        ));
    };
    let shape = [rows.min(columns)];
    Ok(Array::new(if x.is_sparse() {
        Tensor::from_vec(cpu.compact().diagonal(&x.sparse::<T>()?)?, shape)?
    } else {
        let x = x.dense::<T>()?;
        Tensor::from_fn(shape, |[i]| x.get([i, i]).unwrap_or_default())?
    }))
}

fn gather<T: Element>(
    cpu: &CpuBackend,
    rows: &mut dyn Operand,
    [table, indices]: [&dyn Operand; 2],
) -> Result<()> {
    let (rows, table) = (rows.dense_mut::<T>()?, table.dense()?);
    Ok(match indices.dtype() {
        DType::I32 => vector::gather_rows(rows, table, indices.dense::<i32>()?, cpu.executor()),
        _ => vector::gather_rows(rows, table, indices.dense::<i64>()?, cpu.executor()),
    }?)
}
