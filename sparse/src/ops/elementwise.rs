//! Arithmetic position by position.

use core::cmp::Ordering;

use tilewise_core::{Executor, Scalar};

use crate::assemble::from_rows;
use crate::split::{bands, with_parts};
use crate::{Csr, Result, SparseError, SparseIndex, SparseTensor};

/// Walks the union of two patterns, and stores what `combine` makes of the values at each position.
fn zip<T: Scalar, I: SparseIndex>(
    operation: &'static str,
    (a, b): (&dyn SparseTensor<T, I>, &dyn SparseTensor<T, I>),
    executor: &dyn Executor,
    combine: impl Fn(Option<T>, Option<T>) -> Option<T> + Sync,
) -> Result<Csr<T, I>> {
    // The result is trusted, so its shape comes from the arrays and not from the caller's methods.
    let (a, b) = (a.as_sparse(), b.as_sparse());
    if a.shape() != b.shape() {
        return Err(SparseError::Shapes {
            operation,
            left: a.shape(),
            right: b.shape(),
        });
    }
    let (a, b) = (a.as_csr()?, b.as_csr()?);
    let (a, b, combine) = (a.view(), b.view(), &combine);
    from_rows(
        a.shape(),
        executor,
        |row| a.work_before(row) + b.work_before(row),
        |row| {
            let (mut left, mut right) = (a.pairs(row).peekable(), b.pairs(row).peekable());
            let union = core::iter::from_fn(move || {
                let order = match (left.peek(), right.peek()) {
                    (Some(left), Some(right)) => left.0.cmp(&right.0),
                    (Some(_), None) => Ordering::Less,
                    (None, _) => Ordering::Greater,
                };
                let (left, right) = (
                    left.next_if(|_| order.is_le()),
                    right.next_if(|_| order.is_ge()),
                );
                Some((
                    left.or(right)?.0,
                    combine(left.map(|entry| entry.1), right.map(|entry| entry.1)),
                ))
            });
            union.filter_map(|(col, value)| Some((col, value?)))
        },
    )
}

/// `factor · value`. A factor of one is skipped: it would turn an infinite complex part into NaN.
#[inline]
fn scaled<T: Scalar>(factor: T, value: T) -> T {
    if factor == T::ONE {
        value
    } else {
        factor.times(value)
    }
}

/// `a + b`, on the union of the patterns. Entries that cancel stay, as stored zeros.
pub fn add<T: Scalar, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    add_scaled(T::ONE, a, T::ONE, b, executor)
}

/// `alpha · a + beta · b`, on the union of the patterns.
pub fn add_scaled<T: Scalar, I: SparseIndex>(
    alpha: T,
    a: &dyn SparseTensor<T, I>,
    beta: T,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    zip("add", (a, b), executor, |left, right| {
        match (
            left.map(|value| scaled(alpha, value)),
            right.map(|value| scaled(beta, value)),
        ) {
            (Some(left), Some(right)) => Some(left.plus(right)),
            (left, right) => left.or(right),
        }
    })
}

/// The element-wise product, on the intersection of the patterns.
pub fn mul<T: Scalar, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    zip(
        "multiply element by element",
        (a, b),
        executor,
        |left, right| Some(left?.times(right?)),
    )
}

/// `alpha · a`, on the same pattern. To scale in place, use the format's `values_mut`.
pub fn scale<T: Scalar, I: SparseIndex>(
    alpha: T,
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let mut result = a.to_csr()?;
    let values = result.values_mut();
    executor.for_each(
        with_parts(
            bands(values.len(), executor, |position| position as u64 / 4),
            values,
        ),
        |(_, part)| {
            part.iter_mut()
                .for_each(|value| *value = scaled(alpha, *value));
        },
    );
    Ok(result)
}
