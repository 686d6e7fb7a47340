//! A sparse result that threads write in parts, without knowing its size in advance.
//!
//! Counting first would take as long as the product itself. Instead each part grows as it is
//! written, and reports its size often enough that the whole stops at the memory limit.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tilewise_core::Element;

use crate::assemble::{accumulate, check_offsets, check_size};
use crate::memory::{push, reserve_exact, zeroed};
use crate::{Csr, Result, SparseIndex};

/// A part reports whenever it has grown by this many entries.
const ENTRIES_PER_REPORT: usize = 1 << 12;

/// The entries that all the parts have reported, and the bytes that they may take.
#[derive(Debug)]
pub(super) struct Budget {
    entries: AtomicUsize,
    limit: u64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        let entries = AtomicUsize::new(0);
        Self { entries, limit }
    }
}

/// The entries in a block of the result: a band of whole rows, or some columns of a single row.
#[derive(Debug)]
pub struct Part<'a, T, I> {
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// The number of entries in each row that is finished.
    lengths: Vec<I>,
    indices: Vec<I>,
    values: Vec<T>,
    /// How many of the entries belong to finished rows.
    finished: usize,
    budget: &'a Budget,
}

impl<'a, T: Element, I: SparseIndex> Part<'a, T, I> {
    pub(super) fn new(rows: Range<usize>, columns: Range<usize>, budget: &'a Budget) -> Self {
        Self {
            rows,
            columns,
            lengths: Vec::new(),
            indices: Vec::new(),
            values: Vec::new(),
            finished: 0,
            budget,
        }
    }

    /// Adds an entry to the current row, to the right of those that it has.
    #[inline]
    pub(super) fn push(&mut self, column: usize, value: T) -> Result<()> {
        if (self.indices.len() + 1).is_multiple_of(ENTRIES_PER_REPORT) {
            let earlier = self.budget.entries.fetch_add(ENTRIES_PER_REPORT, Relaxed);
            check_size::<T, I>(
                earlier as u64 + ENTRIES_PER_REPORT as u64,
                self.budget.limit,
            )?;
        }
        push(&mut self.indices, I::truncate(column))?;
        push(&mut self.values, value)
    }

    #[inline]
    pub(super) fn finish_row(&mut self) -> Result<()> {
        let start = core::mem::replace(&mut self.finished, self.indices.len());
        push(&mut self.lengths, I::truncate(self.finished - start))
    }
}

/// The matrix whose entries the `parts` hold, in order. Each is freed as soon as it is copied.
pub(super) fn join<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    parts: Vec<Part<'_, T, I>>,
    limit: u64,
) -> Result<Csr<T, I>> {
    let nnz: usize = parts.iter().map(|part| part.indices.len()).sum();
    check_size::<T, I>(nnz as u64, limit)?;
    check_offsets::<I>(shape.0, limit)?;
    let mut offsets: Vec<I> = zeroed(shape.0.saturating_add(1))?;
    let (mut indices, mut values) = (Vec::new(), Vec::new());
    for part in parts {
        for (total, length) in offsets[part.rows.start + 1..].iter_mut().zip(part.lengths) {
            *total = I::truncate(total.index() + length.index());
        }
        append(&mut indices, part.indices, nnz)?;
        append(&mut values, part.values, nnz)?;
    }
    accumulate(&mut offsets);
    Ok(Csr::trusted(shape, offsets, indices, values))
}

/// Moves `items` to the end of an array that will have `total` in all.
fn append<E: Copy>(array: &mut Vec<E>, items: Vec<E>, total: usize) -> Result<()> {
    if array.is_empty() {
        *array = items;
        array.shrink_to(total);
        return Ok(());
    }
    reserve_exact(array, total - array.len())?;
    array.extend_from_slice(&items);
    Ok(())
}
