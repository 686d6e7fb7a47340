//! A plan's own diagonals: no indices and no gathers.
//!
//! DIA keeps each value under its column. Here it is beside its row, so that a strip of rows loads
//! aligned vectors, and a wide matrix takes no more slots than its rows need. Each diagonal is still a
//! stream of its own: from memory, a single stream was a third slower on Zen 3.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{AlignedVec, Element};

use super::layout::{Entry, Visit};
use crate::SparseIndex;
use crate::format::{column_on_diagonal, rows_on_diagonal};
use crate::lanes::{Sums, centred_lanes};
use crate::long_sum::longest_chain;
use crate::spmv::{Input, RowSums, SumRows, VectorLoops, sum_by_steps};

/// The rows of a strip.
pub(super) const HEIGHT: usize = u32::BITS as usize;
/// The most vectors of sums that stay in registers. Narrow vectors take a strip in several passes.
const MOST_VECTORS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Strips<T: Element> {
    pub shape: (usize, usize),
    /// Each diagonal's column less its row, in rising order.
    pub offsets: Vec<i64>,
    /// For each diagonal, a slot for each row of each strip.
    pub values: AlignedVec<T>,
    /// For each strip and in it each diagonal, a bit for each slot that has an entry.
    pub filled: Vec<u32>,
}

impl<T: Element> Strips<T> {
    pub(super) fn read_back<I: SparseIndex>(
        &self,
        offsets: &[I],
        rows: Range<usize>,
        visit: &mut Visit<'_, T>,
    ) {
        let (count, stride) = (self.offsets.len(), self.shape.0.next_multiple_of(HEIGHT));
        for row in rows {
            let filled = &self.filled[row / HEIGHT * count..];
            let own = (0..count).filter(|&diagonal| filled[diagonal] >> (row % HEIGHT) & 1 == 1);
            for (position, diagonal) in (offsets[row].index()..).zip(own) {
                visit(Entry {
                    row,
                    position,
                    col: column_on_diagonal(self.offsets[diagonal], row),
                    value: self.values[diagonal * stride + row],
                });
            }
        }
    }
}

impl<T: Element> RowSums<T> for Strips<T> {
    /// A slot takes about half the time of an entry in CSR.
    fn work_before(&self, row: usize) -> u64 {
        (row as u64).saturating_mul(self.offsets.len() as u64 + 1) / 2
    }

    fn cut_at(&self, row: usize) -> usize {
        if row == self.shape.0 {
            row
        } else {
            row - row % HEIGHT
        }
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (count, most) = (self.offsets.len(), longest_chain::<T::Acc>());
        sum_by_steps(sums, (&|| count, most), &mut |some, sums| {
            Diagonals(self, some.unwrap_or(0..count)).sum_vectorized(first, input, sums);
        });
    }
}

/// Some of the diagonals, by their places.
struct Diagonals<'a, T: Element>(&'a Strips<T>, Range<usize>);

impl<T: Element> VectorLoops<T> for Diagonals<'_, T> {
    /// This kernel has no gathers, so it gains from the widest vectors.
    #[inline(never)]
    fn sum_vectorized(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        input.isa.run(SumRows(self, first, input, sums));
    }

    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (Self(strips, some), lanes) = (self, Sums::<T, S>::LANES);
        let (x, x_zero, height) = (
            input.x,
            input.zero_points[1],
            HEIGHT.min(MOST_VECTORS * lanes),
        );
        let (offsets, pieces) = (
            &strips.offsets[some.clone()],
            strips.values.as_chunks::<HEIGHT>().0,
        );
        let stride = strips.shape.0.div_ceil(HEIGHT);
        let mut edge = [T::ZERO; HEIGHT];
        for (top, sums) in (first..).step_by(height).zip(sums.chunks_mut(height)) {
            let mut piece = some.start * stride + top / HEIGHT;
            let mut totals = [Sums::<T, S>::zero(simd); MOST_VECTORS];
            let totals = &mut totals[..height / lanes];
            for &offset in offsets {
                let values = &pieces[piece][top % HEIGHT / height * height..][..height];
                piece += stride;
                let from = usize::try_from((top as i64).wrapping_add(offset)).unwrap_or(usize::MAX);
                let x = match x.get(from..).and_then(|x| x.get(..height)) {
                    Some(x) => x,
                    None if copy_edge(&mut edge[..height], x, top, offset) => &edge[..height],
                    None => continue,
                };
                for (vector, total) in totals.iter_mut().enumerate() {
                    let x = centred_lanes(T::load_wide(simd, &x[vector * lanes..]), x_zero);
                    *total = T::load_wide(simd, &values[vector * lanes..]).mul_add(x, *total);
                }
            }
            for (vector, total) in totals.iter().enumerate() {
                match sums.get_mut(vector * lanes..) {
                    Some(sums) if sums.len() >= lanes => total.store(sums),
                    rest => total.store_partial(rest.unwrap_or_default()),
                }
            }
        }
    }
}

/// Fills `edge` with the elements of `x` that a diagonal meets in the rows from `top` on, and with
/// zeros where it has left the matrix. Says whether it meets any.
#[inline(always)]
fn copy_edge<T: Element>(edge: &mut [T], x: &[T], top: usize, offset: i64) -> bool {
    let rows = rows_on_diagonal(offset, top..top + edge.len(), x.len());
    if rows.is_empty() {
        return false;
    }
    for (row, slot) in (top..).zip(edge) {
        *slot = match rows.contains(&row) {
            true => x[column_on_diagonal(offset, row)],
            false => T::ZERO,
        };
    }
    true
}
