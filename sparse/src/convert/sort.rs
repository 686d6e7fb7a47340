//! The constructors that sort their input and sum its duplicates.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bytemuck::Pod;
use tilewise_core::{Element, Executor};

use super::transpose::offsets_of;
use crate::format::validate;
use crate::index::{check_fits, check_shape};
use crate::memory::{collect, owned, reserve, zeroed};
use crate::number::checked_sum;
use crate::sorter::Sorter;
use crate::split::{Outcome, share};
use crate::{Axis, Coo, Csc, Csr, Dia, Result, SparseError, SparseIndex};

/// Entries grouped by row, in their order of arrival within each.
struct Unsorted<T, I> {
    shape: (usize, usize),
    offsets: Vec<I>,
    indices: Vec<I>,
    values: Vec<T>,
}

/// The matrix of triplets that lie within `shape`, in any order. An owned array becomes the result's
/// if the rows are sorted, and is otherwise freed as soon as its elements have been moved.
pub(crate) fn sum_triplets<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    [rows, mut cols]: [Cow<'_, [I]>; 2],
    mut values: Cow<'_, [T]>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    check_fits::<I>("entry count", rows.len() as u64)?;
    let mut offsets = offsets_of(&rows, 0..shape.0)?;
    if !rows.is_sorted() {
        // A stable counting sort. Finding all the places first and then moving one array at a time
        // took half as long as a single loop, for 10 million random entries on a Zen 3.
        let mut places = owned(rows)?;
        // `offsets[row + 1]` moves from the row's start to its end.
        offsets.copy_within(..shape.0, 1);
        for row in &mut places {
            let next = &mut offsets[row.index() + 1];
            (*row, *next) = (*next, I::truncate(next.index() + 1));
        }
        let outcome = Outcome::default();
        let mut move_values = || outcome.record(permute(&mut values, &places));
        let mut move_cols = || outcome.record(permute(&mut cols, &places));
        let moves: [&mut (dyn FnMut() + Send); 2] = [&mut move_values, &mut move_cols];
        share(executor, &mut moves.into_iter(), &|work| work());
        outcome.result()?;
    }
    sort_and_sum(Unsorted {
        shape,
        offsets,
        indices: owned(cols)?,
        values: owned(values)?,
    })
}

/// Moves each item to its place.
fn permute<E: Pod, I: SparseIndex>(items: &mut Cow<'_, [E]>, places: &[I]) -> Result<()> {
    let mut moved = zeroed(items.len())?;
    for (&item, place) in items.iter().zip(places) {
        moved[place.index()] = item;
    }
    *items = moved.into();
    Ok(())
}

/// Sorts each row and sums its duplicates in their order of arrival, in place.
fn sort_and_sum<T: Element, I: SparseIndex>(matrix: Unsorted<T, I>) -> Result<Csr<T, I>> {
    let Unsorted {
        shape,
        mut offsets,
        mut indices,
        mut values,
    } = matrix;
    let (mut sorter, mut arrived) = (Sorter::default(), Vec::new());
    let (mut start, mut kept) = (0, 0);
    for (row, offset) in offsets[1..].iter_mut().enumerate() {
        let span = start..offset.index();
        start = span.end;
        if kept == span.start && indices[span.clone()].is_sorted_by(|left, right| left < right) {
            kept = span.end;
            continue;
        }
        arrived.clear();
        reserve(&mut arrived, span.len())?;
        arrived.extend_from_slice(&values[span.clone()]);
        let value = |pair: &(I, I)| arrived[pair.1.index()];
        for run in sorter
            .sort(&indices[span], shape.1)?
            .chunk_by(|left, right| left.0 == right.0)
        {
            let column = run[0].0.index();
            indices[kept] = run[0].0;
            values[kept] = match run {
                [only] => value(only),
                _ => checked_sum(run.iter().map(value))
                    .ok_or(SparseError::SumOverflow { row, column })?,
            };
            kept += 1;
        }
        *offset = I::truncate(kept);
    }
    indices.truncate(kept);
    values.truncate(kept);
    Ok(Csr::trusted(shape, offsets, indices, values))
}

fn from_unsorted<T: Element, I: SparseIndex>(
    matrix: Unsorted<T, I>,
    axis: Axis,
) -> Result<Csr<T, I>> {
    validate::length("values", matrix.values.len(), matrix.indices.len())?;
    validate::offsets(&matrix.offsets, matrix.shape.0, matrix.indices.len())?;
    validate::in_bounds(&matrix.indices, axis, matrix.shape.1)?;
    sort_and_sum(matrix)
}

impl<T: Element, I: SparseIndex> Csr<T, I> {
    /// Sorts a COO matrix and sums its duplicates. It reuses or frees the arrays on the way, so it
    /// takes less memory than [`to_csr`](crate::SparseTensor::to_csr).
    ///
    /// # Errors
    /// If the result does not fit `I` or memory, or integer duplicates overflow.
    pub fn from_coo(coo: Coo<T, I>, executor: &dyn Executor) -> Result<Self> {
        let (shape, (rows, cols, values)) = (coo.shape(), coo.into_parts());
        sum_triplets(shape, [rows.into(), cols.into()], values.into(), executor)
    }

    /// Like [`new`](Self::new), but sorts each row and sums repeated columns, in place.
    ///
    /// # Errors
    /// If a length, offset or index is wrong, or integer duplicates overflow.
    pub fn from_unsorted(
        shape: (usize, usize),
        offsets: Vec<I>,
        indices: Vec<I>,
        values: Vec<T>,
    ) -> Result<Self> {
        check_shape::<I>(shape)?;
        from_unsorted(
            Unsorted {
                shape,
                offsets,
                indices,
                values,
            },
            Axis::Column,
        )
    }
}

impl<T: Element, I: SparseIndex> Csc<T, I> {
    /// Like [`new`](Self::new), but sorts each column and sums repeated rows, in place.
    ///
    /// # Errors
    /// If a length, offset or index is wrong, or integer duplicates overflow.
    pub fn from_unsorted(
        shape: (usize, usize),
        offsets: Vec<I>,
        indices: Vec<I>,
        values: Vec<T>,
    ) -> Result<Self> {
        check_shape::<I>(shape)?;
        match from_unsorted(
            Unsorted {
                shape: (shape.1, shape.0),
                offsets,
                indices,
                values,
            },
            Axis::Row,
        ) {
            Err(SparseError::SumOverflow { row, column }) => Err(SparseError::SumOverflow {
                row: column,
                column: row,
            }),
            transpose => Ok(transpose?.transposed()),
        }
    }
}

impl<T: Element, I: SparseIndex> Dia<T, I> {
    /// Like [`new`](Self::new), but puts the diagonals in order first.
    ///
    /// # Errors
    /// If an offset is repeated, or there is not one value for each diagonal and column.
    pub fn from_unsorted(shape: (usize, usize), offsets: Vec<i64>, values: Vec<T>) -> Result<Self> {
        if offsets.is_sorted() {
            return Self::new(shape, offsets, values);
        }
        let cols = shape.1;
        validate::length("values", values.len(), offsets.len().saturating_mul(cols))?;
        let mut order = collect(0..offsets.len())?;
        order.sort_unstable_by_key(|&diagonal| offsets[diagonal]);
        let mut sorted = crate::memory::with_capacity(values.len())?;
        for diagonal in &order {
            sorted.extend_from_slice(&values[diagonal * cols..][..cols]);
        }
        Self::new(
            shape,
            collect(order.iter().map(|&diagonal| offsets[diagonal]))?,
            sorted,
        )
    }
}
