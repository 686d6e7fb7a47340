//! CSR whose rows are short and uneven, so that the end of nearly every row would be mispredicted.
//!
//! The last few entries of a row are taken in one step of a fixed width, which reads on into the
//! next rows and multiplies what is theirs by zero.
#![allow(unsafe_code)]

use tilewise_core::Element;
use tilewise_core::simd::{MAX_LANES, Simd, Vector};

use super::csr::{add_pairs, is_far, prefetch_entries};
use super::{Input, VectorLoops};
use crate::lanes::{Sums, all_finite, gather};
use crate::{CsrView, PatternView, SparseIndex};

/// The most entries in a row's last step.
const TAIL: usize = 4;

pub(super) fn suits<I: SparseIndex>(pattern: PatternView<'_, I>) -> bool {
    repays_steps::<I, TAIL>(pattern)
}

/// Whether steps of a fixed `WIDTH` spare enough mispredictions, by a sample of the rows. Otherwise
/// their idle lanes make a kernel 20 to 30% slower than a plain one.
pub(super) fn repays_steps<I: SparseIndex, const WIDTH: usize>(
    pattern: PatternView<'_, I>,
) -> bool {
    /// From one product to the next, Zen 3 and Emerald Rapids learn the lengths of fewer rows.
    const FEWEST_ROWS: usize = 1 << 14;
    const STRETCHES: usize = 8;
    const ROWS_PER_STRETCH: usize = 32;

    let rows = pattern.shape().0;
    if rows < FEWEST_ROWS {
        return false;
    }
    let (steps, mut spared) = (|len: usize| len.div_ceil(WIDTH).max(1), 0);
    for stretch in 0..STRETCHES {
        let offsets = &pattern.offsets()[rows / (2 * STRETCHES) * (2 * stretch + 1)..];
        for ends in offsets[..ROWS_PER_STRETCH + 2].windows(3) {
            let [above, own] = [0, 1].map(|row| ends[row + 1].index() - ends[row].index());
            spared += usize::from((above != own) & (steps(above) == steps(own)));
        }
    }
    spared >= STRETCHES * ROWS_PER_STRETCH / 6
}

pub(super) struct Ragged<'a, T, I>(pub CsrView<'a, T, I>);

impl<T: Element, I: SparseIndex> Ragged<'_, T, I> {
    /// Overwrites `sums` with the sums of the rows from `first` on, none of which is long.
    pub(super) fn sum(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (a, ends) = (self.0, &self.0.offsets()[first + 1..][..sums.len()]);
        // The last rows have too few entries after them to read on into.
        let has_room = |end: &I| a.values().len() - end.index() >= MAX_LANES;
        let (sums, last) = sums.split_at_mut(ends.partition_point(has_room));
        self.sum_vectorized(first, input, sums);
        a.sum_vectorized(first + sums.len(), input, last);
        // Zero times an infinity of the next row's would make a NaN.
        if !all_finite(input.isa, sums) {
            for (row, sum) in (first..).zip(sums).filter(|(_, sum)| !sum.is_finite()) {
                a.sum_vectorized(row, input, core::slice::from_mut(sum));
            }
        }
    }
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for Ragged<'_, T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let (a, x, lanes) = (self.0, input.x, Sums::<T, S>::LANES);
        let (span, tail) = (a.span(first..first + sums.len()), lanes.min(TAIL));
        // The unchecked reads rely on these assertions.
        assert!(
            x.len() == a.shape().1 && (sums.is_empty() || span.end + lanes <= a.values().len())
        );
        let mut ones_then_zeros = [T::Acc::ZERO; TAIL + MAX_LANES];
        ones_then_zeros[..TAIL].fill(T::Acc::ONE);
        let (mut start, is_far) = (span.start, is_far(a));
        for (sum, end) in sums.iter_mut().zip(&a.offsets()[first + 1..]) {
            let (end, mut total) = (end.index(), Sums::<T, S>::zero(simd));
            // SAFETY: a validated matrix's offsets rise, and a vector's entries follow the last row.
            let (mut cols, mut values) = unsafe {
                let span = start..end + lanes;
                (
                    a.indices().get_unchecked(span.clone()),
                    a.values().get_unchecked(span),
                )
            };
            let mut len = end - core::mem::replace(&mut start, end);
            prefetch_entries(is_far, cols, values);
            if len > 2 * lanes {
                let done = (len - 1) / (2 * lanes) * (2 * lanes);
                // SAFETY: a validated matrix's columns are below its width, `x.len()`.
                total = unsafe { add_pairs(simd, (&cols[..done], &values[..done]), input, is_far) };
                (cols, values, len) = (&cols[done..], &values[done..], len - done);
            }
            while len > tail {
                // SAFETY: as above.
                let x = unsafe { gather(simd, x, &cols[..tail]) };
                total = T::load_wide(simd, values).mul_add(x, total);
                (cols, values, len) = (&cols[tail..], &values[tail..], len - tail);
            }
            // SAFETY: as above.
            let x = unsafe { gather(simd, x, &cols[..tail]) };
            let own = Sums::<T, S>::load(simd, &ones_then_zeros[TAIL - len..]);
            *sum = (T::load_wide(simd, values) * own).mul_add(x, total).sum();
        }
    }
}
