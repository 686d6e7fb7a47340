//! The checks behind the constructors. They are `const`, so firmware validates its weights while it compiles.

use tilewise_core::simd::IS_MICROCONTROLLER;

use crate::error::{Axis, Result, SparseError};
use crate::index::{SparseIndex, read};

/// The `?` operator, which a `const fn` cannot use.
macro_rules! ensure {
    ($check:expr) => {
        if let Err(error) = $check {
            return Err(error);
        }
    };
}
pub(crate) use ensure;

pub(crate) const fn length(array: &'static str, found: usize, expected: usize) -> Result<()> {
    if found != expected {
        return Err(SparseError::Length {
            array,
            found,
            expected,
        });
    }
    Ok(())
}

/// Checks that `offsets` cuts `0..entries` into `lanes` consecutive runs.
pub(crate) const fn offsets<I: SparseIndex>(
    offsets: &[I],
    lanes: usize,
    entries: usize,
) -> Result<()> {
    ensure!(length("offsets", offsets.len(), lanes.saturating_add(1)));
    let mut previous = 0;
    let mut position = 0;
    while position <= lanes {
        let found = read(offsets, position);
        let min = if position == lanes {
            entries as u64
        } else {
            previous
        };
        let max = if position == 0 { 0 } else { entries as u64 };
        if found < min || found > max {
            return Err(SparseError::Offset {
                position,
                found,
                min,
                max,
            });
        }
        previous = found;
        position += 1;
    }
    Ok(())
}

pub(crate) const fn in_bounds<I: SparseIndex>(
    indices: &[I],
    axis: Axis,
    bound: usize,
) -> Result<()> {
    let mut position = 0;
    while position < indices.len() {
        let index = read(indices, position);
        if index >= bound as u64 {
            return Err(SparseError::OutOfBounds {
                axis,
                position,
                index,
                bound,
            });
        }
        position += 1;
    }
    Ok(())
}

/// Checks that `count` indices, `stride` apart from `start`, strictly increase.
pub(crate) const fn ascending<I: SparseIndex>(
    indices: &[I],
    axis: Axis,
    lane: usize,
    (start, count, stride): (usize, usize, usize),
) -> Result<()> {
    let mut step = 1;
    while step < count {
        let position = start + step * stride;
        let (previous, index) = (read(indices, position - stride), read(indices, position));
        if index == previous {
            return Err(SparseError::Duplicate {
                axis,
                lane,
                position,
                index,
            });
        }
        if index < previous {
            return Err(SparseError::Unsorted {
                axis,
                lane,
                position,
                index,
                previous,
            });
        }
        step += 1;
    }
    Ok(())
}

/// Whether each run that the valid `starts` cut strictly increases and stays below `bound`.
///
/// It names no culprit, so its long loop has no branch and is vectorised. The runs increase if the
/// only places where an index fails to rise are starts of runs, so it counts both.
const fn is_sorted_within<I: SparseIndex>(starts: &[I], indices: &[I], bound: usize) -> bool {
    /// The runs are taken this many at a time, so that their indices are still in the cache when
    /// their ends are read.
    const RUNS: usize = 256;

    let Some((_, followers)) = indices.split_first() else {
        return true;
    };
    let mut is_sorted = read(indices, followers.len()) < bound as u64;
    // Place `p` is the one between indices `p` and `p + 1`.
    let (mut run, mut place) = (1, 0);
    while run < starts.len() {
        let last_run = smaller(run + RUNS, starts.len()) - 1;
        let end = smaller(read(starts, last_run) as usize, followers.len());
        let mut falls = count_falls(indices.split_at(end + 1).0.split_at(place).1);
        while run <= last_run {
            let start = read(starts, run) as usize;
            if start > read(starts, run - 1) as usize && start < indices.len() {
                let last = read(indices, start - 1);
                falls -= (read(indices, start) <= last) as usize;
                is_sorted &= last < bound as u64;
            }
            run += 1;
        }
        (is_sorted, place) = (is_sorted & (falls == 0), end);
    }
    is_sorted
}

/// How many indices are no larger than the one before.
const fn count_falls<I: SparseIndex>(indices: &[I]) -> usize {
    let (mut falls, mut position) = (0, 1);
    while position < indices.len() {
        falls += (read(indices, position) <= read(indices, position - 1)) as usize;
        position += 1;
    }
    falls
}

const fn smaller(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

/// Checks a compressed pattern of `lanes` runs, whose indices count along `axis` up to `bound`.
pub(crate) const fn compressed<I: SparseIndex>(
    (lanes, bound): (usize, usize),
    axis: Axis,
    starts: &[I],
    indices: &[I],
) -> Result<()> {
    ensure!(offsets(starts, lanes, indices.len()));
    if !IS_MICROCONTROLLER && is_sorted_within(starts, indices, bound) {
        return Ok(());
    }
    ensure!(in_bounds(indices, axis, bound));
    let mut lane = 0;
    while lane < lanes {
        let (start, end) = (read(starts, lane) as usize, read(starts, lane + 1) as usize);
        ensure!(ascending(indices, axis, lane, (start, end - start, 1)));
        lane += 1;
    }
    Ok(())
}
