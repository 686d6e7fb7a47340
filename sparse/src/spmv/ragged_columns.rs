//! CSC whose columns are short and uneven, so that the end of nearly every one would be mispredicted.
//!
//! A batch of columns first writes each entry's element of the vector beside it, in steps of a fixed
//! width. One loop then takes all the batch's entries, whatever their columns. The terms and their
//! order are those of the plain kernel, and so are the bits.
#![allow(unsafe_code)]

use core::array::from_fn;
use core::ops::Range;

use tilewise_core::{Element, Scalar};

use super::Input;
use super::csr::{is_far, prefetch_entries};
use super::ragged::repays_steps;
use crate::lanes::{index_at, vectorized_on};
use crate::scatter::{Run, Scatter};
use crate::{CsrView, SparseIndex};

/// The most entries in a batch.
const BATCH: usize = 512;
/// The factors that are written in one step.
const STEP: usize = 12;
/// The entries that are multiplied in one turn of their loop.
const GROUP: usize = 8;

pub(super) fn suits<T: Element, I: SparseIndex>(columns: CsrView<'_, T, I>) -> bool {
    columns.values().len() / STEP < columns.shape().0 && repays_steps::<I, STEP>(*columns.pattern())
}

/// Adds the entries of a run of `columns` to the `sums` of a `band`. The type must have no zero points.
///
/// # Safety
/// `sums` must have a place for each row of the band, and the run must not stray.
#[inline(never)]
pub(super) unsafe fn add<T: Element, I: SparseIndex>(
    (band, sums): (Range<usize>, &mut Scatter<'_, T::Acc>),
    (columns, run): (CsrView<'_, T, I>, Run),
    input: Input<'_, T>,
) {
    let (top, cols) = (band.start, run.lanes);
    let (span, mut col) = (columns.span(cols.clone()), cols.start);
    let (ends, mut factors) = (&columns.offsets()[1..=cols.end], [T::ZERO; BATCH + STEP]);
    for start in span.clone().step_by(BATCH) {
        let batch = start..span.end.min(start + BATCH);
        let (rows, values) = (
            &columns.indices()[batch.clone()],
            &columns.values()[batch.clone()],
        );
        vectorized_on(
            input.isa,
            #[inline(always)]
            || {
                col += spread(&mut factors, batch, (&ends[col..], &input.x[col..]));
                sums.resume(
                    #[inline(always)]
                    // SAFETY: the caller's promise.
                    |sums| unsafe {
                        add_batch((top, sums), (rows, values, &factors), is_far(columns));
                    },
                );
            },
        );
    }
}

/// Writes the factor of each entry of `batch`, given where each column from that of the first entry on
/// `ends`, and its element of `x`. Returns how many columns come before the batch's last.
#[inline(always)]
fn spread<T: Element, I: SparseIndex>(
    factors: &mut [T; BATCH + STEP],
    batch: Range<usize>,
    (ends, x): (&[I], &[T]),
) -> usize {
    let (mut place, len) = (0, batch.len().min(BATCH));
    for (nth, (end, &x)) in ends.iter().zip(x).enumerate() {
        let end = (end.index() - batch.start).min(len);
        // What a step writes past its column, the next column overwrites.
        loop {
            factors[place..][..STEP].fill(x);
            place += STEP;
            if place >= end {
                break;
            }
        }
        if end == len {
            return nth;
        }
        place = end;
    }
    unreachable!("the last column ends with the last batch")
}

/// # Safety
/// `sums`, which are those of the rows from `top` on, must have a place for each of `rows`.
#[inline(always)]
unsafe fn add_batch<T: Element, I: SparseIndex>(
    (top, sums): (usize, &mut Scatter<'_, T::Acc>),
    (rows, values, factors): (&[I], &[T], &[T]),
    is_far: bool,
) {
    // SAFETY: the caller's promise.
    let mut add = |row: usize, term| unsafe { sums.add_apart(top, [row], [term]) };
    let product = |value: T, factor: T| value.widen().times(factor.widen());
    let groups = (rows.as_chunks::<GROUP>().0.iter())
        .zip(values.as_chunks::<GROUP>().0)
        .zip(factors.as_chunks::<GROUP>().0);
    for ((rows, values), factors) in groups {
        prefetch_entries(is_far, rows, values);
        let terms: [_; GROUP] = from_fn(|nth| product(values[nth], factors[nth]));
        for (nth, term) in terms.into_iter().enumerate() {
            add(index_at(rows, nth).unwrap_or(top), term);
        }
    }
    for nth in rows.len() / GROUP * GROUP..rows.len() {
        add(rows[nth].index(), product(values[nth], factors[nth]));
    }
}
