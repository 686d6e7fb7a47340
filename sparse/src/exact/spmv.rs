//! A compressed matrix times a vector, in a pass that also shows the sums to be exact.
//!
//! Scalar loops wait on their loads, so testing each operation for overflow costs them little.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Element, Epilogue, Serial};

use super::extremes::peak_of;
use super::{Exact, Result, largest};
use crate::split::{Bands, with_parts};
use crate::spmv::longest_run;
use crate::{CscView, CsrView, SparseIndex, memory, spmv};

/// Rows of at least this many entries on average are faster in the wrapping kernel's vectors, even
/// though their values must then be measured.
const LONG_ROW: usize = 16;

/// Values are measured about this many bytes at a time, so that the second-level cache still has them.
const MEASURED_BYTES: usize = 64 << 10;

impl Exact<'_> {
    /// The exact `a·x`, or `None` if a term or a partial sum may overflow.
    pub(super) fn csr_sums<T: Element, I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        x: &[T],
    ) -> Result<Option<Vec<T::Acc>>> {
        let (rows, work_before) = (a.shape().0, |row| a.pattern().work_before(row));
        let has_long_rows = a.values().len() / LONG_ROW >= rows;
        let x_peak = has_long_rows.then(|| self.peak(x));
        let bands = Bands::new(rows, self.executor, &work_before);
        self.sum_bands(rows, bands, &|rows, sums| match x_peak {
            Some(x_peak) => by_long_rows(sums, (a, rows.start), x, x_peak),
            None => by_rows(sums, (a, rows.start), x),
        })
    }

    /// The exact `a·x`, or `None` if a term or a partial sum overflows.
    pub(super) fn csc_sums<T: Element, I: SparseIndex>(
        self,
        a: CscView<'_, T, I>,
        x: &[T],
    ) -> Result<Option<Vec<T::Acc>>> {
        let (columns, work_before) = (a.transposed(), |row| row as u64);
        let bands = Bands::of_columns(
            columns.shape(),
            a.values().len(),
            self.executor,
            &work_before,
        );
        self.sum_bands(a.shape().0, bands, &|rows, sums| {
            by_columns(sums, (columns, rows.start), x)
        })
    }

    fn sum_bands<A: Element>(
        self,
        rows: usize,
        bands: Bands<'_>,
        sum_band: &SumBand<'_, A>,
    ) -> Result<Option<Vec<A>>> {
        self.check_room::<A>(rows)?;
        let mut sums = memory::zeroed(rows)?;
        let has_failed = self.largest_of(with_parts(bands, &mut sums), |(rows, sums)| {
            sum_band(rows, sums).is_none().into()
        });
        Ok((has_failed == 0).then_some(sums))
    }
}

/// Takes the sums of some rows, which start at zero, or returns `None` on an overflow.
type SumBand<'a, A> = dyn Fn(Range<usize>, &mut [A]) -> Option<()> + Sync + 'a;

/// `sum + x·y`, unless a step of it overflows.
#[inline(always)]
fn checked_mul_add<T: Element>(sum: T::Acc, x: T, y: T) -> Option<T::Acc> {
    let [sum, x, y] = [sum.to_i64(), x.to_i64(), y.to_i64()];
    let sum = match size_of::<T::Acc>() {
        8 => x.checked_mul(y)?.checked_add(sum)?,
        _ => (x as i32)
            .checked_mul(y as i32)?
            .checked_add(sum as i32)?
            .into(),
    };
    Some(Element::from_i64(sum))
}

/// Overwrites `sums` with those of the rows from `first` on.
#[inline(never)]
fn by_rows<T: Element, I: SparseIndex>(
    sums: &mut [T::Acc],
    (a, first): (CsrView<'_, T, I>, usize),
    x: &[T],
) -> Option<()> {
    assert_eq!(x.len(), a.shape().1);
    let (mut at, indices, values) = (a.offsets()[first].index(), a.indices(), a.values());
    for (slot, end) in sums.iter_mut().zip(&a.offsets()[first + 1..]) {
        let mut sum = T::Acc::ZERO;
        while at < end.index() {
            // SAFETY: a validated matrix's offsets stay within its indices and values, and its
            // columns are below its width, `x.len()`.
            let (value, x) = unsafe {
                (
                    *values.get_unchecked(at),
                    *x.get_unchecked(indices.get_unchecked(at).index()),
                )
            };
            sum = checked_mul_add(sum, value, x)?;
            at += 1;
        }
        *slot = sum;
    }
    Some(())
}

/// [`by_rows`] with the wrapping kernel. It takes a few rows at a time, and measures their values
/// while they are still in the cache.
fn by_long_rows<T: Element, I: SparseIndex>(
    sums: &mut [T::Acc],
    (a, first): (CsrView<'_, T, I>, usize),
    x: &[T],
    x_peak: u128,
) -> Option<()> {
    let height =
        (MEASURED_BYTES / size_of::<T>()).div_ceil((a.values().len() / a.shape().0.max(1)).max(1));
    for (first, sums) in (first..).step_by(height).zip(sums.chunks_mut(height)) {
        let (offsets, shape) = (
            &a.offsets()[first..=first + sums.len()],
            (sums.len(), x.len()),
        );
        // The kernel does not need the first offset to be zero.
        let rows = CsrView::trusted(shape, offsets, a.indices(), a.values());
        spmv(sums, &rows, x, &Epilogue::new(), &Serial).ok()?;
        let values = &a.values()[rows.span(0..sums.len())];
        let terms = longest_run(offsets) as u128;
        if (peak_of(values) * x_peak).saturating_mul(terms) > largest::<T::Acc>() {
            by_rows(sums, (a, first), x)?;
        }
    }
    Some(())
}

/// Adds to `sums`, which are those of the rows from `first` on. The matrix is given by its transpose.
#[inline(never)]
fn by_columns<T: Element, I: SparseIndex>(
    sums: &mut [T::Acc],
    (columns, first): (CsrView<'_, T, I>, usize),
    x: &[T],
) -> Option<()> {
    /// The entries in one turn of the loop, which the compiler would not unroll by itself.
    const GROUP: usize = 4;

    let (indices, values) = (columns.indices(), columns.values());
    let (mut start, is_whole) = (0, sums.len() == columns.shape().1);
    for (column, (&factor, end)) in x.iter().zip(&columns.offsets()[1..]).enumerate() {
        let span = match is_whole {
            true => start..end.index(),
            false => columns
                .pattern()
                .span_within(column, first..first + sums.len()),
        };
        start = end.index();
        let mut add = |at: usize| {
            // SAFETY: a validated matrix's offsets stay within its indices and values. Its columns
            // are sorted and lie within its shape, so the span has only rows of this band.
            let (value, sum) = unsafe {
                let row = indices.get_unchecked(at).index();
                (
                    *values.get_unchecked(at),
                    sums.get_unchecked_mut(row - first),
                )
            };
            checked_mul_add(*sum, value, factor).map(|new| *sum = new)
        };
        let mut at = span.start;
        while span.end - at >= GROUP {
            for nth in 0..GROUP {
                add(at + nth)?;
            }
            at += GROUP;
        }
        for at in (at..span.end).take(GROUP - 1) {
            add(at)?;
        }
    }
    Some(())
}
