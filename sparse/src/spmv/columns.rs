//! CSC: each column, times its element of the vector, is added to the sums of its rows.
#![allow(unsafe_code)]

use core::array::from_fn;
use core::ops::Range;

use tilewise_core::{Element, Scalar};

use super::csr::{is_far, prefetch_entries};
use super::{Input, ragged_columns};
use crate::lanes::{centred, index_at, is_tuned};
use crate::scatter::{Run, Scatter, Share};
use crate::{CscView, CsrView, Result, SparseIndex};

/// A column's entries are added this many at a time. The rest are added entry by entry, since in a
/// banded matrix a group would wait for the last store of the column before.
const GROUP: usize = 8;

/// Adds a share of the product to the `sums` of its rows, which are zero.
pub(super) fn add_columns<T: Element, I: SparseIndex>(
    a: CscView<'_, T, I>,
    input: Input<'_, T>,
    Share { rows, method, runs }: Share<'_>,
    sums: &mut [T::Acc],
) -> Result<()> {
    assert_eq!(sums.len(), rows.len());
    let columns = a.transposed();
    let is_ragged = const { is_tuned::<T>() } && ragged_columns::suits(columns);
    let are_short = columns.values().len() / GROUP < columns.shape().0;
    Scatter::run(sums, method, |sums| {
        for run in runs {
            let add = if const { !is_tuned::<T>() } || run.strays {
                add_run::<T, I, true, true>
            } else if is_ragged {
                ragged_columns::add
            } else if are_short {
                add_run::<T, I, false, false>
            } else {
                add_run::<T, I, false, true>
            };
            // SAFETY: the assertion above, and what a share says of its runs.
            unsafe { add((rows.clone(), sums), (columns, run), input) };
        }
    })
}

/// Adds the entries of a run of `columns` that lie in `band` to its `sums`.
///
/// The loops for short columns have no registers to spare. So this is not inlined, and has copies that
/// never search, and that never hold a whole group in registers.
///
/// # Safety
/// `sums` must have a place for each row of the band. The run may have other rows only if it
/// strays and this `SEARCHES`.
#[inline(never)]
unsafe fn add_run<T: Element, I: SparseIndex, const SEARCHES: bool, const GROUPS: bool>(
    (band, sums): (Range<usize>, &mut Scatter<'_, T::Acc>),
    (columns, run): (CsrView<'_, T, I>, Run),
    input: Input<'_, T>,
) {
    let ([a_zero, x_zero], x) = (input.zero_points, &input.x[run.lanes.clone()]);
    let (strays, is_far) = (SEARCHES && run.strays, is_far(columns));
    sums.resume(
        #[inline(always)]
        |sums| {
            for (&x, (mut rows, mut values)) in x.iter().zip(columns.lanes(run.lanes)) {
                prefetch_entries(is_far, rows, values);
                if strays {
                    let first_from = |bound| rows.partition_point(|row| row.index() < bound);
                    let own = first_from(band.start)..first_from(band.end);
                    (rows, values) = (&rows[own.clone()], &values[own]);
                }
                let term = |value: T| centred(value, a_zero).times(centred(x, x_zero));
                // SAFETY: the caller's promise, or else the search, as a column's rows are sorted.
                unsafe {
                    add_column::<T, I, GROUPS>((band.start, sums), (rows, values), term, is_far);
                }
            }
        },
    );
}

/// Adds the `term` of each of a column's values to `sums`, which are those of the rows from `top` on.
///
/// # Safety
/// `sums` must have a place for each of `rows`.
#[inline(always)]
unsafe fn add_column<T: Element, I: SparseIndex, const GROUPS: bool>(
    (top, sums): (usize, &mut Scatter<'_, T::Acc>),
    (mut rows, mut values): (&[I], &[T]),
    term: impl Fn(T) -> T::Acc,
    is_far: bool,
) {
    if const { is_tuned::<T>() } {
        while let Some((own_rows, other_rows)) = rows.split_first_chunk::<GROUP>()
            && let Some((own, others)) = values.split_first_chunk::<GROUP>()
        {
            prefetch_entries(is_far, rows, values);
            let row = |nth| index_at(own_rows, nth).unwrap_or(top);
            // SAFETY: the caller's promise.
            unsafe {
                if GROUPS {
                    sums.add_apart::<GROUP>(top, from_fn(row), from_fn(|nth| term(own[nth])));
                } else {
                    (0..GROUP).for_each(|nth| sums.add_apart(top, [row(nth)], [term(own[nth])]));
                }
            }
            (rows, values) = (other_rows, others);
        }
    }
    // The bound on the count keeps the compiler from unrolling so short a loop.
    let most = if const { is_tuned::<T>() } {
        GROUP
    } else {
        usize::MAX
    };
    for (row, &value) in rows.iter().zip(values).take(most) {
        // SAFETY: the caller's promise.
        unsafe { sums.add_apart(top, [row.index()], [term(value)]) };
    }
}
