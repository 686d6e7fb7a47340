//! The constructors that sort their input and sum its duplicates.

use alloc::vec::Vec;

use tilewise_core::Element;

use super::Unsorted;
use crate::format::validate;
use crate::index::check_shape;
use crate::memory::{collect, reserve};
use crate::number::checked_sum;
use crate::{Axis, Csc, Csr, Dia, Result, SparseError, SparseIndex};

/// Longer rows are sorted by radix, which keeps the whole conversion linear.
const COMPARISON_SORT_MAX: usize = 256;

/// Sorts `entries` by index, keeping the order of equal ones so that their sum is reproducible.
fn sort_stably<T: Copy, I: SparseIndex>(
    entries: &mut Vec<(I, T)>,
    spare: &mut Vec<(I, T)>,
    bound: usize,
) -> Result<()> {
    if entries.len() <= COMPARISON_SORT_MAX {
        entries.sort_by_key(|entry| entry.0);
        return Ok(());
    }
    spare.clear();
    reserve(spare, entries.len())?;
    spare.extend_from_slice(entries);
    for shift in (0..usize::BITS - bound.leading_zeros()).step_by(8) {
        let digit = |entry: &(I, T)| (entry.0.index() >> shift) & 0xff;
        let mut next = [0; 256];
        entries.iter().for_each(|entry| next[digit(entry)] += 1);
        next.iter_mut()
            .fold(0, |start, slot| start + core::mem::replace(slot, start));
        for entry in entries.iter() {
            spare[next[digit(entry)]] = *entry;
            next[digit(entry)] += 1;
        }
        core::mem::swap(entries, spare);
    }
    Ok(())
}

/// Sorts each row and sums its duplicates, in place.
pub(super) fn sort_and_sum<T: Element, I: SparseIndex>(
    matrix: Unsorted<T, I>,
) -> Result<Csr<T, I>> {
    let Unsorted {
        shape,
        mut offsets,
        mut indices,
        mut values,
    } = matrix;
    let (mut entries, mut spare) = (Vec::new(), Vec::new());
    let (mut start, mut kept) = (0, 0);
    for (row, offset) in offsets[1..].iter_mut().enumerate() {
        let span = start..offset.index();
        start = span.end;
        if kept == span.start && indices[span.clone()].is_sorted_by(|left, right| left < right) {
            kept = span.end;
            continue;
        }
        entries.clear();
        reserve(&mut entries, span.len())?;
        entries.extend(
            indices[span.clone()]
                .iter()
                .copied()
                .zip(values[span].iter().copied()),
        );
        sort_stably(&mut entries, &mut spare, shape.1)?;
        for run in entries.chunk_by(|left, right| left.0 == right.0) {
            let (col, first) = run[0];
            indices[kept] = col;
            values[kept] = match run {
                [_] => first,
                _ => checked_sum(run.iter().map(|entry| entry.1)).ok_or(
                    SparseError::SumOverflow {
                        row,
                        column: col.index(),
                    },
                )?,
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
