//! CSR: a dot product for each row, in two vectors where the row is long enough.
#![allow(unsafe_code)]

use tilewise_core::simd::{Simd, Vector, prefetch};
use tilewise_core::{Element, Scalar};

use super::ragged::{self, Ragged};
use super::{Input, RowSums, SpmvCall, VectorLoops};
use crate::format::offsets_of_sorted;
use crate::lanes::{Sums, WINDOW, centred, centred_lanes, gather, is_tuned};
use crate::long_sum::{first_long_row, longest_chain, needs_blocks, sum_in_blocks};
use crate::split::{Apart, take};
use crate::{CooView, CsrView, SparseIndex};

/// A row is summed in at least this many chains: two vectors of two lanes.
const FEWEST_CHAINS: usize = 4;

/// A matrix of more bytes than this comes from main memory, and is prefetched. That gains up to a
/// third there, and costs a tenth in the caches.
const PREFETCH_ABOVE: usize = 16 << 20;
/// How many entries ahead.
const PREFETCH_DISTANCE: usize = 256;

#[inline(always)]
pub(super) fn is_far<T: Element, I: SparseIndex>(a: CsrView<'_, T, I>) -> bool {
    let entry_bytes = size_of::<T>() + size_of::<I>();
    (const { is_tuned::<T>() }) && a.values().len() > PREFETCH_ABOVE / entry_bytes
}

/// Asks for the entries that come some way after these, if the matrix [`is_far`].
#[inline(always)]
pub(super) fn prefetch_entries<T, I>(is_far: bool, indices: &[I], values: &[T]) {
    if is_far {
        prefetch(indices.as_ptr().wrapping_add(PREFETCH_DISTANCE));
        prefetch(values.as_ptr().wrapping_add(PREFETCH_DISTANCE));
    }
}

impl<T: Element> SpmvCall<'_, T> {
    #[inline]
    pub(super) fn run_csr<I: SparseIndex>(self, a: CsrView<'_, T, I>) {
        let is_ragged = const { is_tuned::<T>() } && ragged::suits(*a.pattern());
        self.run(&Apart(Dots { a, is_ragged }).0);
    }
}

/// The two kernels round differently, so one is chosen for the whole matrix.
struct Dots<'a, T, I> {
    a: CsrView<'a, T, I>,
    is_ragged: bool,
}

impl<T: Element, I: SparseIndex> Dots<'_, T, I> {
    #[inline(always)]
    fn sum_short_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        if const { is_tuned::<T>() } && self.is_ragged {
            return Ragged(self.a).sum(first, input, sums);
        }
        self.a.sum_vectorized(first, input, sums);
    }
}

impl<T: Element, I: SparseIndex> RowSums<T> for Dots<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        self.a.pattern().work_before(row)
    }

    fn sum_rows(&self, mut first: usize, input: Input<'_, T>, mut sums: &mut [T::Acc]) {
        if const { needs_blocks::<T::Acc>() } {
            let (a, longest) = (
                &self.a,
                FEWEST_CHAINS.saturating_mul(longest_chain::<T::Acc>()),
            );
            while let Some(row) = first_long_row(a.offsets(), first..first + sums.len(), longest) {
                self.sum_short_rows(first, input, take(&mut sums, row - first));
                let steps = (a.span(row..row + 1), longest);
                sum_in_blocks::<_, 1>(take(&mut sums, 1), steps, &mut |block, sum| {
                    a.with_piece(block, |piece| piece.sum_vectorized(0, input, sum));
                });
                first = row + 1;
            }
        }
        self.sum_short_rows(first, input, sums);
    }
}

/// COO runs as CSR, with the offsets computed a window of rows at a time. It must be canonical, and
/// its number of entries must fit `I`.
impl<T: Element, I: SparseIndex> RowSums<T> for CooView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        self.span(0..row).end as u64 + 2 * row as u64
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let span = self.span(first..first + sums.len());
        let offsets = &mut [I::default(); WINDOW + 1][..=sums.len()];
        offsets_of_sorted(&self.row_indices()[span.clone()], first, offsets);
        let (cols, values) = (&self.column_indices()[span.clone()], &self.values()[span]);
        let a = CsrView::trusted((sums.len(), self.shape().1), &*offsets, cols, values);
        let is_ragged = false;
        Dots { a, is_ragged }.sum_rows(0, input, sums);
    }
}

/// The products of as many pairs of vectors as the entries fill, added lane by lane.
///
/// # Safety
/// Each of `cols` must be below the length of `input.x`.
#[inline(always)]
pub(super) unsafe fn add_pairs<T: Element, I: SparseIndex, S: Simd>(
    simd: S,
    (cols, values): (&[I], &[T]),
    input: Input<'_, T>,
    is_far: bool,
) -> Sums<T, S> {
    let (lanes, [a_zero, x_zero]) = (Sums::<T, S>::LANES, input.zero_points);
    let mut totals = [Sums::<T, S>::zero(simd); 2];
    for (cols, values) in cols
        .chunks_exact(2 * lanes)
        .zip(values.chunks_exact(2 * lanes))
    {
        prefetch_entries(is_far, cols, values);
        for (half, total) in totals.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let x = unsafe { gather(simd, input.x, &cols[half * lanes..]) };
            let a = T::load_wide(simd, &values[half * lanes..]);
            *total = centred_lanes(a, a_zero).mul_add(centred_lanes(x, x_zero), *total);
        }
    }
    totals[0] + totals[1]
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for CsrView<'_, T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        // On short rows, even testing for the prefetches would cost a tenth.
        match is_far(*self) {
            true => dots(simd, (*self, first), input, sums, true),
            false => dots(simd, (*self, first), input, sums, false),
        }
    }
}

#[inline(always)]
fn dots<T: Element, I: SparseIndex, S: Simd>(
    simd: S,
    (a, first): (CsrView<'_, T, I>, usize),
    input: Input<'_, T>,
    sums: &mut [T::Acc],
    is_far: bool,
) {
    let (x, [a_zero, x_zero], pair) = (input.x, input.zero_points, 2 * Sums::<T, S>::LANES);
    assert_eq!(x.len(), a.shape().1);
    let rows = a.lanes(first..first + sums.len());
    for (sum, (cols, values)) in sums.iter_mut().zip(rows) {
        let (mut total, mut done) = (T::Acc::ZERO, 0);
        prefetch_entries(is_far, cols, values);
        if cols.len() >= pair {
            // SAFETY: a validated matrix's columns are below its width, `x.len()`.
            total = unsafe { add_pairs(simd, (cols, values), input, is_far) }.sum();
            done = cols.len() / pair * pair;
        }
        // The bound on the count keeps the compiler from unrolling so short a loop.
        for (col, &value) in cols[done..].iter().zip(&values[done..]).take(pair) {
            // SAFETY: as above.
            let x = unsafe { *x.get_unchecked(col.index()) };
            total = total.plus(centred(value, a_zero).times(centred(x, x_zero)));
        }
        *sum = total;
    }
}
