//! The constructors that sort their input and sum its duplicates.

use alloc::vec::Vec;

use tilewise_core::Element;

use super::transpose::offsets_of;
use crate::format::validate;
use crate::index::{check_fits, check_shape};
use crate::memory::{collect, reserve, zeroed};
use crate::number::checked_sum;
use crate::sorter::Sorter;
use crate::{Axis, Csc, Csr, Dia, Result, SparseError, SparseIndex};

/// Entries grouped by row, in their order of arrival within each.
struct Unsorted<T, I> {
    shape: (usize, usize),
    offsets: Vec<I>,
    indices: Vec<I>,
    values: Vec<T>,
}

/// The matrix of triplets that lie within `shape`, in any order.
pub(crate) fn sum_triplets<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    [rows, cols]: [&[I]; 2],
    triplet_values: &[T],
) -> Result<Csr<T, I>> {
    check_fits::<I>("entry count", rows.len() as u64)?;
    // A stable counting sort by row. `offsets[row + 1]` moves from the row's start to its end.
    let mut offsets = offsets_of(rows, shape.0)?;
    offsets.copy_within(..shape.0, 1);
    let (mut indices, mut values) = (zeroed(rows.len())?, zeroed(rows.len())?);
    for ((row, &col), &value) in rows.iter().zip(cols).zip(triplet_values) {
        let next = &mut offsets[row.index() + 1];
        let position = next.index();
        (indices[position], values[position]) = (col, value);
        *next = I::truncate(position + 1);
    }
    sort_and_sum(Unsorted {
        shape,
        offsets,
        indices,
        values,
    })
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
