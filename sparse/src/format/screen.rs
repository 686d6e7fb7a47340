//! A fast test of a compressed pattern, which names no fault.
//!
//! A caller that lends its arrays for one product pays for this test each time, so its loops have no
//! branch and are vectorised. If it fails, [`validate`](super::validate) finds the fault.

use core::sync::atomic::{AtomicBool, Ordering};

use tilewise_core::Executor;
use tilewise_core::simd::IS_MICROCONTROLLER;

use crate::index::{SparseIndex, check_shape};
use crate::lanes::vectorized;
use crate::split::{Bands, share};

/// Rows are taken this many at a time, so that their indices are still in the cache for a second pass.
const ROWS: usize = 512;
/// Testing this many indices takes as long as one multiply-add on an entry.
const INDICES_PER_PRODUCT: u64 = 4;

/// Whether the arrays are sure to be a pattern of `shape` with `nnz` entries. Firmware saves the
/// code, and is never sure.
pub(super) fn passes<I: SparseIndex>(
    (shape, nnz): ((usize, usize), usize),
    offsets: &[I],
    indices: &[I],
    executor: &dyn Executor,
) -> bool {
    let ends = [offsets.first(), offsets.last()].map(|end| end.copied());
    if IS_MICROCONTROLLER
        || indices.len() != nnz
        || check_shape::<I>(shape).is_err()
        || ends != [Some(I::default()), I::try_from_usize(indices.len())]
        || offsets.len().checked_sub(1) != Some(shape.0)
    {
        return false;
    }
    let work_before = |row: usize| offsets[row].index() as u64 / INDICES_PER_PRODUCT + row as u64;
    let (mut bands, is_sound) = (
        Bands::new(shape.0, executor, &work_before),
        AtomicBool::new(true),
    );
    share(executor, &mut bands, &|rows| {
        for first in rows.clone().step_by(ROWS) {
            let offsets = &offsets[first..=rows.end.min(first + ROWS)];
            if !vectorized(
                #[inline(always)]
                || rows_pass(offsets, indices, I::truncate(shape.1)),
            ) {
                return is_sound.store(false, Ordering::Relaxed);
            }
        }
    });
    is_sound.into_inner()
}

/// Whether the rows that `offsets` cut rise strictly and stay below `width`.
///
/// They rise if an index is no larger than the one before only where a row starts, so this counts
/// such falls once everywhere and once at the starts.
#[inline(always)]
fn rows_pass<I: SparseIndex>(offsets: &[I], indices: &[I], width: I) -> bool {
    let (starts, ends) = (offsets, &offsets[1..]);
    let mut is_ordered = true;
    for (start, end) in starts.iter().zip(ends) {
        is_ordered &= start <= end;
    }
    let (first, last) = (offsets[0].index(), offsets[ends.len()].index());
    let Some(indices) = indices.get(first..last).filter(|_| is_ordered) else {
        return false;
    };
    let Some(later) = indices.get(1..).filter(|later| !later.is_empty()) else {
        return indices.iter().all(|&only| only < width);
    };
    let earlier = &indices[..later.len()];

    // A count in the indices' own type fills the same vector lanes as they do.
    let (mut falls, mut largest) = (I::default(), indices[0]);
    for (&before, &index) in earlier.iter().zip(later) {
        falls = I::truncate(falls.index() + usize::from(index <= before));
        largest = largest.max(index);
    }
    let mut falls_at_starts = 0;
    for (start, end) in starts.iter().zip(ends) {
        let place = start.index().wrapping_sub(first + 1);
        let within = place.min(later.len() - 1);
        let falls = later[within] <= earlier[within];
        falls_at_starts += usize::from(falls & (start < end) & (place == within));
    }
    largest < width && falls.index() == falls_at_starts
}
