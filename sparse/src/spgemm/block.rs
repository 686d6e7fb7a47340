//! Block products. Neighbouring rows with the same columns, as BSR and finite elements have them,
//! form dense blocks with no padding: up to four rows of A by up to three rows of B at a time.

use core::ops::Range;

use tilewise_core::Scalar;

use crate::{CsrView, SparseIndex};

/// The most rows of A in a block. Each column of the accumulator has a lane for each.
pub(super) const HEIGHT: usize = 4;

/// Writes the `values` of `rows`, which all have the columns `cols`.
///
/// `repeats` says which rows of B have the columns of the one above. `sums` has [`HEIGHT`] elements
/// for each column, and is all zero between calls.
#[inline(always)]
pub(super) fn fill<T: Scalar, I: SparseIndex>(
    [a, b]: [CsrView<'_, T, I>; 2],
    rows: Range<usize>,
    repeats: &[bool],
    sums: &mut [T],
    (cols, values): (&[I], &mut [T]),
) {
    let sums = sums.as_chunks_mut::<HEIGHT>().0;
    let (top, height, inner) = (rows.start, rows.len(), a.lane(rows.start).0);
    // Spare lanes repeat the last row, and are dropped.
    let mut factors = [&[][..]; HEIGHT];
    for (row, factors) in factors.iter_mut().enumerate() {
        *factors = a.lane(top + row.min(height - 1)).1;
    }
    let mut entry = 0;
    while let Some(first) = inner.get(entry).map(|col| col.index()) {
        let follows = |step: usize| {
            inner
                .get(entry + step)
                .is_some_and(|col| col.index() == first + step && repeats[first + step])
        };
        entry += match (follows(1), follows(2)) {
            (true, true) => add_block::<T, I, 3>(sums, &factors, entry, b, first),
            (true, false) => add_block::<T, I, 2>(sums, &factors, entry, b, first),
            (false, _) => add_block::<T, I, 1>(sums, &factors, entry, b, first),
        };
    }
    for (position, col) in cols.iter().enumerate() {
        let lanes = core::mem::take(&mut sums[col.index()]);
        for (row, &sum) in lanes[..height].iter().enumerate() {
            values[row * cols.len() + position] = sum;
        }
    }
}

/// Adds the product of `DEPTH` columns of `factors` from `entry` and as many rows of B from `first`.
#[inline(always)]
fn add_block<T: Scalar, I: SparseIndex, const DEPTH: usize>(
    sums: &mut [[T; HEIGHT]],
    factors: &[&[T]; HEIGHT],
    entry: usize,
    b: CsrView<'_, T, I>,
    first: usize,
) -> usize {
    let cols = b.lane(first).0;
    let (mut block, mut rows) = ([[T::ZERO; HEIGHT]; DEPTH], [&[][..]; DEPTH]);
    for step in 0..DEPTH {
        rows[step] = &b.lane(first + step).1[..cols.len()];
        for lane in 0..HEIGHT {
            block[step][lane] = factors[lane][entry + step];
        }
    }
    for (position, col) in cols.iter().enumerate() {
        let mut lanes = sums[col.index()];
        for (factors, row) in block.iter().zip(rows) {
            for (sum, factor) in lanes.iter_mut().zip(factors) {
                *sum = sum.plus(factor.times(row[position]));
            }
        }
        sums[col.index()] = lanes;
    }
    DEPTH
}
