//! Dense vectors from a sparse matrix.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Executor, Scalar};

use crate::hypersparse::Renumbering;
use crate::long_sum::{self, longest_chain, needs_blocks};
use crate::memory::{check_limit, zeroed};
use crate::scatter::{Method, Scatter};
use crate::split::{Bands, Outcome, share, with_parts};
use crate::{Axis, CsrCow, CsrView, PatternView, Result, SparseIndex, SparseTensor, SparseView};

/// The rows of `a` that are kept, or its columns if it is in CSC, which then needs no converting.
fn lanes<T: Element, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    limit: u64,
) -> Result<(Axis, Renumbering<I>, CsrCow<'_, T, I>)> {
    Ok(match a {
        SparseView::Csc(csc) => (
            Axis::Column,
            Renumbering::all(a.shape().1),
            csc.transposed().into(),
        ),
        _ => {
            let rows = Renumbering::of(&[a], limit)?;
            let squeezed = rows.squeeze_view(a, limit)?;
            (Axis::Row, rows, squeezed)
        }
    })
}

/// Overwrites the elements for some consecutive places among the rows that are kept.
type OfPlaces<'a, U> = dyn Fn(Range<usize>, &mut [U]) + Sync + 'a;

/// A vector with an element for each of the first `len` rows: what `of_places` writes for those
/// that are kept, and zero for the others.
fn each_row<U: Element, I: SparseIndex>(
    (rows, pattern): (&Renumbering<I>, PatternView<'_, I>),
    len: usize,
    executor: &dyn Executor,
    of_places: &OfPlaces<'_, U>,
) -> Result<Vec<U>> {
    let mut result = zeroed(len)?;
    if rows.keeps_all() {
        let work_before = |row| pattern.work_before(row);
        let mut parts = with_parts(Bands::new(len, executor, &work_before), &mut result);
        share(executor, &mut parts, &|(rows, part)| of_places(rows, part));
    } else {
        for place in 0..rows.count() {
            if let Some(slot) = result.get_mut(rows.row(place)) {
                of_places(place..place + 1, core::slice::from_mut(slot));
            }
        }
    }
    Ok(result)
}

/// The sums that run side by side, which the compiler turns into vector lanes.
const CHAINS: usize = 8;

#[inline(always)]
fn sum<T: Element>(values: &[T]) -> T::Acc {
    let block = longest_chain::<T::Acc>().saturating_mul(CHAINS);
    if const { needs_blocks::<T::Acc>() } && values.len() > block {
        return sum_blocks(values, block);
    }
    sum_block(values)
}

#[cold]
fn sum_blocks<T: Element>(values: &[T], block: usize) -> T::Acc {
    let (mut total, mut lost) = (T::Acc::ZERO, T::Acc::ZERO);
    for values in values.chunks(block) {
        long_sum::add(&mut total, &mut lost, sum_block(values));
    }
    total
}

#[inline(always)]
fn sum_block<T: Element>(values: &[T]) -> T::Acc {
    let (groups, rest) = values.as_chunks::<CHAINS>();
    let mut total = T::Acc::ZERO;
    if !groups.is_empty() {
        let mut chains = [T::Acc::ZERO; CHAINS];
        for group in groups {
            for (chain, value) in chains.iter_mut().zip(group) {
                *chain = chain.plus(value.widen());
            }
        }
        total = chains.into_iter().fold(total, Scalar::plus);
    }
    rest.iter()
        .fold(total, |total, value| total.plus(value.widen()))
}

fn sum_columns<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Vec<T::Acc>> {
    let (mut result, outcome) = (zeroed::<T::Acc>(a.shape().1)?, Outcome::default());
    let method = Method::fastest::<T::Acc>(a.transposed().shape(), a.values().len(), limit);
    let bands = Bands::of_columns(a.shape(), a.values().len(), executor, &|col| col as u64);
    share(executor, &mut with_parts(bands, &mut result), &|(
        cols,
        sums,
    )| {
        outcome.record(Scatter::run(
            sums,
            method,
            #[inline(always)]
            |sums| {
                // One thread has all the entries, and need not look at the rows.
                let is_whole = cols.len() == a.shape().1;
                for row in 0..if is_whole { 1 } else { a.shape().0 } {
                    let span = if is_whole {
                        0..a.values().len()
                    } else {
                        a.pattern().span_within(row, cols.clone())
                    };
                    for (col, value) in a.indices()[span.clone()].iter().zip(&a.values()[span]) {
                        sums.add(col.index() - cols.start, value.widen());
                    }
                }
            },
        ));
    });
    outcome.result().map(|()| result)
}

/// The sum of each row or of each column.
pub(crate) fn sums<T: Element, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    of_each: Axis,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Vec<T::Acc>> {
    let len = if of_each == Axis::Row {
        a.shape().0
    } else {
        a.shape().1
    };
    check_limit::<T::Acc>(len as u64, limit)?;
    let (axis, rows, a) = lanes(a, limit)?;
    let a = a.view();
    if axis == of_each {
        each_row((&rows, *a.pattern()), len, executor, &|places, sums| {
            for (slot, (_, values)) in sums.iter_mut().zip(a.lanes(places)) {
                *slot = sum(values);
            }
        })
    } else {
        sum_columns(a, executor, limit)
    }
}

pub(crate) fn main_diagonal<T: Element, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<Vec<T>> {
    let len = a.shape().0.min(a.shape().1);
    check_limit::<T>(len as u64, limit)?;
    let (_, rows, a) = lanes(a, limit)?;
    let a = a.view();
    each_row((&rows, *a.pattern()), len, executor, &|places, slots| {
        for (place, slot) in places.zip(slots) {
            *slot = a.get(place, rows.row(place)).unwrap_or(T::ZERO);
        }
    })
}

/// The main diagonal, with zeros where nothing is stored.
pub fn diagonal<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T>> {
    main_diagonal(a.as_sparse(), executor, u64::MAX)
}

/// The sum of each row, in the accumulator type.
pub fn row_sums<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T::Acc>> {
    sums(a.as_sparse(), Axis::Row, executor, u64::MAX)
}

/// The sum of each column, in the accumulator type.
pub fn column_sums<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Vec<T::Acc>> {
    sums(a.as_sparse(), Axis::Column, executor, u64::MAX)
}
