//! The products of a batch of short rows, laid end to end.
//!
//! A loop over a short row of B mispredicts its end, and each miss in the cache then stalls alone.
//! This loop runs across the rows of A, and copies B's rows a whole chunk at a time, past their
//! ends. So it seldom branches, and many misses overlap. The kernels are left one loop for each row.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Scalar;
use tilewise_core::simd::prefetch;

use super::Row;
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// The most products in a batch, which stays in the first-level cache.
pub(super) const CAPACITY: usize = 1024;
/// The most entries of A in a batch.
pub(super) const MAX_ENTRIES: usize = 512;
pub(super) const CHUNK: usize = 8;
/// A B of more entries than this does not stay in the second-level cache, and is prefetched.
const PREFETCH_ABOVE: usize = 1 << 16;
/// How many entries of A ahead it is prefetched.
const PREFETCH_DISTANCE: usize = 24;

#[derive(Clone, Debug)]
pub(super) struct Expansion<T, I> {
    cols: Vec<I>,
    values: Vec<T>,
    /// The batch's entries of A, and where each one's products start.
    entries: Range<usize>,
    starts: Vec<u16>,
}

/// One row's products. Both slices go on for at least a [`CHUNK`] after the last of them.
#[derive(Clone, Copy)]
pub(super) struct Products<'a, T, I> {
    pub cols: &'a [I],
    pub values: &'a [T],
    pub len: usize,
}

impl<T: Scalar, I: SparseIndex> Expansion<T, I> {
    pub(super) fn new() -> Result<Self> {
        let len = CAPACITY + CHUNK;
        Ok(Self {
            cols: zeroed(len)?,
            values: zeroed(len)?,
            entries: 0..0,
            starts: zeroed(MAX_ENTRIES + 1)?,
        })
    }

    pub(super) fn clear(&mut self) {
        self.entries = 0..0;
    }

    /// The products of the entries of A at `span`, if the batch has them.
    #[inline(always)]
    pub(super) fn get(&self, span: Range<usize>) -> Option<Products<'_, T, I>> {
        if span.start < self.entries.start || span.end > self.entries.end {
            return None;
        }
        let [start, end] = [span.start, span.end]
            .map(|entry| usize::from(self.starts[entry - self.entries.start]));
        Some(Products {
            cols: &self.cols[start..],
            values: &self.values[start..],
            len: end - start,
        })
    }

    /// Starts a batch with as many of `entries` as fit. They start at the position `first` in A.
    #[inline(always)]
    pub(super) fn refill<const VALUES: bool>(&mut self, first: usize, entries: Row<'_, T, I>) {
        let b = entries.b();
        let (from_cols, from_values) = (b.indices(), &b.values()[..b.indices().len()]);
        let (cols, values) = (
            &mut self.cols[..CAPACITY + CHUNK],
            &mut self.values[..CAPACITY + CHUNK],
        );
        let (mut len, mut taken) = (0, 0);
        let mut ahead = entries
            .after(if from_cols.len() > PREFETCH_ABOVE {
                PREFETCH_DISTANCE
            } else {
                usize::MAX
            })
            .spans();
        for ((factor, span), start) in entries.spans().zip(&mut self.starts[1..]) {
            if let Some((_, span)) = ahead.next() {
                for position in [span.start, span.end.max(span.start + CHUNK) - 1] {
                    prefetch(from_cols.as_ptr().wrapping_add(position));
                    if VALUES {
                        prefetch(from_values.as_ptr().wrapping_add(position));
                    }
                }
            }
            let (mut from, mut to) = (span.start, len);
            len += span.end - span.start;
            if len > CAPACITY {
                break;
            }
            (*start, taken) = (len as u16, taken + 1);
            if span.end + CHUNK > from_cols.len() {
                for (from, to) in span.zip(to..) {
                    (cols[to], values[to]) = (from_cols[from], factor.times(from_values[from]));
                }
                continue;
            }
            loop {
                cols[to..to + CHUNK].copy_from_slice(&from_cols[from..from + CHUNK]);
                if VALUES {
                    let chunk = &from_values[from..from + CHUNK];
                    let products: [T; CHUNK] =
                        core::array::from_fn(|lane| factor.times(chunk[lane]));
                    values[to..to + CHUNK].copy_from_slice(&products);
                }
                (from, to) = (from + CHUNK, to + CHUNK);
                if to >= len {
                    break;
                }
            }
        }
        self.entries = first..first + taken;
    }
}
