//! Dense vectors from a sparse matrix.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor, Scalar};

use crate::memory::zeroed;
use crate::split::{bands, column_bands, with_parts};
use crate::{CsrView, Result, SparseIndex, SparseTensor, SparseView};

/// The vector of `of_row` for the first `len` rows.
fn each_row<T: Element, I: SparseIndex, U: Element>(
    a: CsrView<'_, T, I>,
    len: usize,
    executor: &dyn Executor,
    of_row: impl Fn(usize) -> U + Sync,
) -> Result<Vec<U>> {
    let mut result = zeroed(len)?;
    executor.for_each(
        with_parts(bands(len, executor, |row| a.work_before(row)), &mut result),
        |(rows, part)| {
            rows.zip(part).for_each(|(row, slot)| *slot = of_row(row));
        },
    );
    Ok(result)
}

/// Sums in several chains, which the compiler turns into vector lanes.
fn sum<T: Element>(values: &[T]) -> T::Acc {
    let (groups, rest) = values.as_chunks::<8>();
    let mut chains = [T::Acc::ZERO; 8];
    for group in groups {
        chains = core::array::from_fn(|lane| chains[lane].plus(group[lane].widen()));
    }
    let total = if groups.is_empty() {
        T::Acc::ZERO
    } else {
        chains.into_iter().fold(T::Acc::ZERO, Scalar::plus)
    };
    rest.iter()
        .fold(total, |total, value| total.plus(value.widen()))
}

/// The main diagonal, with zeros where nothing is stored.
pub fn diagonal<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T>> {
    let a = match a.as_sparse() {
        SparseView::Csc(csc) => csc.transposed().into(),
        _ => a.as_csr()?,
    };
    each_row(a.view(), a.shape().0.min(a.shape().1), executor, |row| {
        a.get(row, row).unwrap_or(T::ZERO)
    })
}

/// The sum of each row, in the accumulator type.
pub fn row_sums<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T::Acc>> {
    if let SparseView::Csc(csc) = a.as_sparse() {
        return column_sums(&csc.transposed(), executor);
    }
    let a = a.as_csr()?;
    each_row(a.view(), a.shape().0, executor, |row| {
        sum(a.view().lane(row).1)
    })
}

/// The sum of each column, in the accumulator type.
pub fn column_sums<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T::Acc>> {
    if let SparseView::Csc(csc) = a.as_sparse() {
        return row_sums(&csc.transposed(), executor);
    }
    let a = a.as_csr()?;
    let a = a.view();
    let mut result = zeroed(a.shape().1)?;
    let bands = column_bands(a, executor, |col| col as u64);
    executor.for_each(
        with_parts(bands, &mut result),
        |(cols, sums): (Range<usize>, &mut [T::Acc])| {
            for position in (0..a.shape().0).flat_map(|row| a.span_within(row, cols.clone())) {
                let sum = &mut sums[a.indices()[position].index() - cols.start];
                *sum = sum.plus(a.values()[position].widen());
            }
        },
    );
    Ok(result)
}
