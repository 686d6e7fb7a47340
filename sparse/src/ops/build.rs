//! Matrices from descriptions.

use tilewise_core::{Element, Executor, Scalar, Serial};

use crate::assemble::{check_size, from_rows};
use crate::format::{column_on_diagonal, rows_on_diagonal, validate};
use crate::index::check_shape;
use crate::memory::collect;
use crate::{Csr, Result, SparseError, SparseIndex, SparseTensor};

/// The identity matrix of the given order.
pub fn identity<T: Element, I: SparseIndex>(order: usize) -> Result<Csr<T, I>> {
    diags((order, order), &[(0, &[T::ONE])])
}

/// A matrix from (offset, values) pairs, in any order. Positive offsets lie above the main diagonal. A diagonal has
/// a value for each of its positions, from the top, or one value for all of them. A repeated offset is an error.
pub fn diags<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    diagonals: &[(i64, &[T])],
) -> Result<Csr<T, I>> {
    let (rows, cols) = shape;
    let mut diagonals = collect(
        diagonals
            .iter()
            .map(|&(offset, values)| (offset, values, rows_on_diagonal(offset, 0..rows, cols))),
    )?;
    diagonals.sort_unstable_by_key(|diagonal| diagonal.0);
    let mut nnz = 0u64;
    for (position, (offset, values, crossed)) in diagonals.iter().enumerate() {
        if position > 0 && diagonals[position - 1].0 == *offset {
            return Err(SparseError::DiagonalOrder {
                position,
                offset: *offset,
                previous: *offset,
            });
        }
        if values.len() != 1 {
            validate::length("values on a diagonal", values.len(), crossed.len())?;
        }
        nnz = nnz.saturating_add(crossed.len() as u64);
    }
    check_size::<T, I>(nnz, u64::MAX)?;
    from_rows(
        shape,
        &Serial,
        |row| row as u64,
        |row| {
            diagonals
                .iter()
                .filter(move |diagonal| diagonal.2.contains(&row))
                .map(move |(offset, values, crossed)| {
                    (
                        I::truncate(column_on_diagonal(*offset, row)),
                        values[(row - crossed.start).min(values.len() - 1)],
                    )
                })
        },
    )
}

/// The Kronecker product: `a` with each entry replaced by that multiple of `b`.
pub fn kron<T: Scalar, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let (a, b) = (a.as_sparse(), b.as_sparse());
    let (height, width) = b.shape();
    let shape = (
        a.shape().0.saturating_mul(height),
        a.shape().1.saturating_mul(width),
    );
    check_shape::<I>(shape)?;
    let (a, b) = (a.as_csr()?, b.as_csr()?);
    let (a, b) = (a.view(), b.view());
    check_size::<T, I>((a.nnz() as u64).saturating_mul(b.nnz() as u64), u64::MAX)?;
    let work_before =
        |row: usize| (a.offsets()[row / height.max(1)].index() * b.nnz()) as u64 + row as u64;
    from_rows(shape, executor, work_before, |row| {
        a.pairs(row / height).flat_map(move |(outer, factor)| {
            b.pairs(row % height).map(move |(inner, value)| {
                (
                    I::truncate(outer.index() * width + inner.index()),
                    factor.times(value),
                )
            })
        })
    })
}
