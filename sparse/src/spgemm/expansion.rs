//! The products of a batch of short rows, laid end to end.
//!
//! A loop over a short row of B mispredicts its end, so the CPU cannot overlap one row's cache miss
//! with the next one's. The loop here runs across the rows of A, and copies B's rows in whole
//! chunks, even past their ends. It seldom branches, so many misses overlap. The kernels then need
//! only one loop for each row of the result.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Scalar;
use tilewise_core::simd::{Isa, prefetch};

use super::{Operands, Patterns};
use crate::lanes::vectorized_on;
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// The most products in a batch, which stays in the first-level cache.
pub(super) const CAPACITY: usize = 1024;
/// The most entries of A in a batch.
pub(super) const MAX_ENTRIES: usize = 512;
pub(super) const CHUNK: usize = 8;
/// A B of more entries than this does not stay in the second-level cache, and is prefetched.
const PREFETCH_ABOVE: usize = 1 << 16;
/// How many entries of A ahead the rows of B are prefetched.
const PREFETCH_DISTANCE: usize = 24;

/// The columns of a batch's products. Their values are in an array of the same length beside it.
#[derive(Clone, Debug)]
pub(super) struct Expansion<I> {
    cols: Vec<I>,
    /// The batch's entries of A, and where each one's products start.
    entries: Range<usize>,
    starts: Vec<u16>,
}

impl<I: SparseIndex> Expansion<I> {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            cols: zeroed(CAPACITY + CHUNK)?,
            entries: 0..0,
            starts: zeroed(MAX_ENTRIES + 1)?,
        })
    }

    pub(super) fn clear(&mut self) {
        self.entries = 0..0;
    }

    /// The places of the products of A's entries at `span`, if the batch has them.
    #[inline(always)]
    pub(super) fn get(&self, span: Range<usize>) -> Option<Range<usize>> {
        if span.start < self.entries.start || span.end > self.entries.end {
            return None;
        }
        let start_of = |entry: usize| usize::from(self.starts[entry - self.entries.start]);
        Some(start_of(span.start)..start_of(span.end))
    }

    /// Where the products of each of the batch's entries start, and last where they all end.
    #[inline(always)]
    pub(super) fn starts(&self) -> &[u16] {
        &self.starts[..=self.entries.len()]
    }

    /// The columns from the place `start` on. The slice extends a [`CHUNK`] past the batch's last
    /// column.
    #[inline(always)]
    pub(super) fn cols(&self, start: usize) -> &[I] {
        &self.cols[start..]
    }

    /// Starts a batch with as many of A's `entries` as fit, and leaves the values out.
    #[inline(never)]
    pub(super) fn refill_columns(
        &mut self,
        patterns: &Patterns<'_, I>,
        entries: Range<usize>,
        isa: Isa,
    ) {
        vectorized_on(
            isa,
            #[inline(always)]
            || self.expand(patterns, entries, |_| {}, |_, _, _| {}),
        );
    }

    /// Starts a batch with as many of A's `entries` as fit, and writes its values to `products`.
    #[inline(never)]
    pub(super) fn refill<T: Scalar>(
        &mut self,
        operands: &Operands<'_, T, I>,
        entries: Range<usize>,
        products: &mut [T],
        isa: Isa,
    ) {
        vectorized_on(
            isa,
            #[inline(always)]
            || {
                let [a, b] = operands.views();
                let (factors, products) = (
                    &a.values()[entries.clone()],
                    &mut products[..CAPACITY + CHUNK],
                );
                let values = &b.values()[..operands.patterns().b().nnz()];
                self.expand(
                    operands.patterns(),
                    entries,
                    #[inline(always)]
                    |position| prefetch(values.as_ptr().wrapping_add(position)),
                    #[inline(always)]
                    |entry, from, to| {
                        let (factor, len, mut chunk) =
                            (factors[entry], from.end - from.start, [T::ZERO; CHUNK]);
                        // SAFETY: `expand` keeps within B's entries, and within a chunk past the
                        // batch's capacity.
                        let (from, to) = unsafe {
                            (
                                values.get_unchecked(from),
                                products.get_unchecked_mut(to..to + len),
                            )
                        };
                        chunk[..len].copy_from_slice(from);
                        for value in &mut chunk {
                            *value = factor.times(*value);
                        }
                        to.copy_from_slice(&chunk[..len]);
                    },
                );
            },
        );
    }

    /// Copies the columns. For each chunk, `multiply` is given the entry's place in `entries`, the
    /// chunk's positions in B, and the place of their products in the batch.
    #[inline(always)]
    fn expand(
        &mut self,
        patterns: &Patterns<'_, I>,
        entries: Range<usize>,
        prefetch_value: impl Fn(usize),
        mut multiply: impl FnMut(usize, Range<usize>, usize),
    ) {
        let row = patterns.entries(entries.clone());
        let (from_cols, cols) = (row.b().indices(), &mut self.cols[..CAPACITY + CHUNK]);
        let (mut len, mut taken) = (0, 0);
        let distance = if from_cols.len() > PREFETCH_ABOVE {
            PREFETCH_DISTANCE
        } else {
            usize::MAX
        };
        let mut ahead = row.after(distance).spans();
        for (span, start) in row.spans().zip(&mut self.starts[1..]) {
            if let Some(span) = ahead.next() {
                for position in [span.start, span.end.max(span.start + CHUNK) - 1] {
                    prefetch(from_cols.as_ptr().wrapping_add(position));
                    prefetch_value(position);
                }
            }
            let (entry, mut from, mut to) = (taken, span.start, len);
            len += span.end - span.start;
            if len > CAPACITY {
                break;
            }
            (*start, taken) = (len as u16, taken + 1);
            if span.end + CHUNK > from_cols.len() {
                for (from, to) in span.zip(to..) {
                    cols[to] = from_cols[from];
                    multiply(entry, from..from + 1, to);
                }
                continue;
            }
            loop {
                // SAFETY: the chunk starts no later than the span ends, in B and in the batch, and
                // the tests above leave room for it in both.
                unsafe {
                    let chunk = from_cols.get_unchecked(from..from + CHUNK);
                    cols.get_unchecked_mut(to..to + CHUNK)
                        .copy_from_slice(chunk);
                }
                multiply(entry, from..from + CHUNK, to);
                (from, to) = (from + CHUNK, to + CHUNK);
                if to >= len {
                    break;
                }
            }
        }
        self.entries = entries.start..entries.start + taken;
    }
}
