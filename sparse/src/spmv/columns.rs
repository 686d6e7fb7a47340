//! CSC: each column, times its element of the vector, is added to the sums of its rows.
#![allow(unsafe_code)]

use core::array::from_fn;
use core::hint::assert_unchecked;
use core::ops::Range;

use tilewise_core::{Element, Scalar};

use super::csr::{is_far, is_tuned, prefetch_entries};
use crate::lanes::{centred, extent, index_at};
use crate::scatter::{Scatter, Share, Terms};
use crate::structure::spread_evenly;
use crate::{CscView, CsrView, Result, SparseIndex};

/// From this many entries in a column on, its two ends are faster to read than all its indices.
const LONG_COLUMN: usize = 16;

/// A column's entries are added this many at a time. Shorter columns are added entry by entry, since
/// in a banded matrix each would wait for the last of the column before.
const GROUP: usize = 8;

/// The terms of a CSC matrix times `W` vectors, whose elements `factors` gives for each column.
pub(crate) struct Columns<'a, T: Element, I, F, const W: usize> {
    transpose: CsrView<'a, T, I>,
    zero_point: T::Acc,
    factors: F,
}

impl<'a, T: Element, I: SparseIndex, F, const W: usize> Columns<'a, T, I, F, W>
where
    F: Fn(usize) -> [T::Acc; W] + Sync,
{
    pub(crate) fn new(a: CscView<'a, T, I>, zero_point: T::Acc, factors: F) -> Self {
        Self {
            transpose: a.transposed(),
            zero_point,
            factors,
        }
    }

    /// Adds the entries of `cols` that lie in `band` to its `sums`.
    ///
    /// # Safety
    /// `sums` must have a place for each row of the band. Unless the columns may `stray`, they must
    /// have no other rows.
    #[inline(always)]
    unsafe fn add_columns(
        &self,
        (cols, band): (Range<usize>, Range<usize>),
        sums: &mut Scatter<'_, T::Acc, W>,
        [stray, is_far]: [bool; 2],
    ) {
        for (col, (mut rows, mut values)) in (cols.start..).zip(self.transpose.lanes(cols)) {
            prefetch_entries(is_far, rows, values);
            if stray {
                let first_from = |bound| rows.partition_point(|row| row.index() < bound);
                let own = first_from(band.start)..first_from(band.end);
                (rows, values) = (&rows[own.clone()], &values[own]);
            }
            let factors = (self.factors)(col);
            let term = |value: T, lane: usize| centred(value, self.zero_point).times(factors[lane]);
            let mut most = usize::MAX;
            if const { W == 1 && is_tuned::<T>() } {
                while let Some((own_rows, other_rows)) = rows.split_first_chunk::<GROUP>()
                    && let Some((own, others)) = values.split_first_chunk::<GROUP>()
                {
                    prefetch_entries(is_far, rows, values);
                    let place = |nth| index_at(own_rows, nth).unwrap_or(band.start) - band.start;
                    // SAFETY: a validated matrix's columns are sorted, so the search leaves only
                    // rows of the band.
                    unsafe {
                        sums.add_apart::<GROUP>(from_fn(place), from_fn(|nth| term(own[nth], 0)));
                    }
                    (rows, values) = (other_rows, others);
                }
                // The bound on the count keeps the compiler from unrolling so short a loop.
                most = GROUP;
            }
            for (row, &value) in rows.iter().zip(values).take(most) {
                let place = row.index() - band.start;
                // SAFETY: as above.
                unsafe { assert_unchecked(place < sums.places()) };
                sums.add(place, |lane| term(value, lane));
            }
        }
    }
}

impl<T: Element, I: SparseIndex, F, const W: usize> Terms<T::Acc> for Columns<'_, T, I, F, W>
where
    F: Fn(usize) -> [T::Acc; W] + Sync,
{
    fn lanes(&self) -> usize {
        self.transpose.shape().0
    }

    fn work_before(&self, lane: usize) -> u64 {
        self.transpose.pattern().work_before(lane)
    }

    fn reach(&self, lanes: Range<usize>) -> Range<usize> {
        let rows = &self.transpose.indices()[self.transpose.span(lanes.clone())];
        if rows.len() <= LONG_COLUMN * lanes.len() {
            return extent(rows);
        }
        let own = (self.transpose.lanes(lanes))
            .filter_map(|(rows, _)| Some(rows.first()?.index()..rows.last()?.index() + 1));
        own.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end))
            .unwrap_or_default()
    }

    fn sample_row(&self, nth: usize, count: usize) -> usize {
        spread_evenly(self.transpose.indices(), nth, count)
    }

    fn add(&self, share: Share<'_>, sums: &mut [T::Acc]) -> Result<()> {
        let Share {
            rows: band,
            method,
            runs,
        } = share;
        assert_eq!(sums.len(), band.len() * W);
        Scatter::<_, W>::run(
            sums.as_chunks_mut().0,
            method,
            #[inline(always)]
            |sums| {
                let is_far = is_far(self.transpose);
                for (cols, strays) in runs {
                    let part = (cols, band.clone());
                    // SAFETY: the assertion above, and what a share says of its runs.
                    unsafe {
                        match [strays, is_far] {
                            [false, false] if const { W == 1 && is_tuned::<T>() } => {
                                self.add_columns(part, sums, [false, false]);
                            }
                            tests => self.add_columns(part, sums, tests),
                        }
                    }
                }
            },
        )
    }
}
