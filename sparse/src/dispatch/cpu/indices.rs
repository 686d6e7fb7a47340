//! Sparse operands whose indices are not `u32`, the type that the kernels are compiled for.

use tilewise_core::{DType, Element};

use super::mixed::{Multiply, spmv_as_stored};
use super::{CpuBackend, Result, made_without};
use crate::dispatch::{Array, HostView};
use crate::{Coo, SparseIndex, SparseTensor, SparseView};

/// The kernels for one element type with one other type of index.
pub(super) struct IndexTable {
    dtype: DType,
    bits: u32,
    reindex: fn(HostView<'_>) -> Result<Array>,
    /// An SpMV that reads these indices directly. Only `f32` and `f64`, the types that solvers use,
    /// have one; converting the indices would take as long as the product itself.
    spmv: Option<Multiply>,
}

impl IndexTable {
    pub(super) fn of<T: Element, I: SparseIndex>() -> Self {
        Self {
            dtype: T::DTYPE,
            bits: I::BITS,
            reindex: reindex::<T, I>,
            spmv: const {
                match T::DTYPE {
                    DType::F32 => Some(spmv_as_stored::<f32, I> as Multiply),
                    DType::F64 => Some(spmv_as_stored::<f64, I> as Multiply),
                    _ => None,
                }
            },
        }
    }
}

impl CpuBackend {
    fn index_table(&self, dtype: DType, bits: u32) -> Option<&IndexTable> {
        let mut tables = self.index_types.iter();
        tables.find(|table| (table.dtype, table.bits) == (dtype, bits))
    }

    /// The entries of `view` as they are stored, in a copy with 32-bit indices.
    pub(super) fn reindexed(&self, view: HostView<'_>, dtype: DType, bits: u32) -> Result<Array> {
        let table = self.index_table(dtype, bits);
        let missing = || made_without(&format_args!("{bits}-bit indices for {dtype}"));
        (table.ok_or_else(missing)?.reindex)(view)
    }

    /// The SpMV that reads `matrix` without converting it, if its indices are not `u32` and such a
    /// kernel exists.
    pub(super) fn spmv_for_indices(&self, matrix: &HostView<'_>, dtype: DType) -> Option<Multiply> {
        let spmv = self.index_table(dtype, matrix.index_bits()?)?.spmv;
        spmv.filter(|_| !matrix.is_conjugated && !matrix.needs_transposing())
    }
}

fn reindex<T: Element, I: SparseIndex>(view: HostView<'_>) -> Result<Array> {
    let view = view
        .sparse::<T, I>()
        .expect("the table was chosen by these types");
    Ok(match view {
        SparseView::Csr(csr) => Array::new(csr.to_index::<u32>()?),
        SparseView::Csc(csc) => Array::new(csc.transposed().to_index::<u32>()?.transposed()),
        _ => Array::new(Coo::<T>::from_triplets(view.shape(), view.entries())?),
    })
}
