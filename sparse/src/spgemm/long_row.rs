//! Rows of A with too many entries to add up one after another without losing accuracy.
//!
//! The row is summed a block of entries at a time, and each block's sums are carried into the
//! result. The sums lie in the dense accumulator if there is one, and otherwise in the order of the
//! row's columns. The additions are the same either way.

use core::ops::Range;

use tilewise_core::Scalar;

use super::Operands;
use super::accumulator::Accumulator;
use crate::long_sum::{blocks, carry, longest_chain};
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// Overwrites the `totals` of the row that A's entries at `span` make, which has these columns.
#[cold]
pub(super) fn sum<T: Scalar, I: SparseIndex>(
    operands: &Operands<'_, T, I>,
    span: Range<usize>,
    accumulator: &mut Accumulator<T>,
    (cols, totals): (&[I], &mut [T]),
) -> Result<()> {
    let is_dense = !accumulator.sums.is_empty();
    let own = &mut Accumulator {
        sums: zeroed(if is_dense { 0 } else { cols.len() })?,
    };
    let partials = if is_dense { accumulator } else { own };
    let place_of = |col: I| cols.partition_point(|&other| other < col);
    let slot = |place: usize| if is_dense { cols[place].index() } else { place };

    totals.fill(T::ZERO);
    for block in blocks(span, longest_chain::<T>()) {
        let terms = operands.terms(block);
        if is_dense {
            partials.add_terms(terms);
        } else {
            for (factor, cols, values) in terms.iter() {
                for (&col, &value) in cols.iter().zip(values) {
                    let sum = &mut partials.sums[place_of(col)];
                    *sum = sum.plus(factor.times(value));
                }
            }
        }
        // A pass over the whole row after every block could cost far more than the products.
        let sums = &mut partials.sums[..];
        if terms.row().products() >= cols.len() / 16 {
            for (place, total) in totals.iter_mut().enumerate() {
                carry(total, &mut sums[slot(place)]);
            }
        } else {
            for run in terms.row().runs() {
                for place in run.iter().map(|&col| place_of(col)) {
                    carry(&mut totals[place], &mut sums[slot(place)]);
                }
            }
        }
    }
    for place in 0..cols.len() {
        partials.sums[slot(place)] = T::ZERO;
    }
    Ok(())
}
