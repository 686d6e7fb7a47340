//! The checks behind the constructors. They are `const`, so firmware validates its weights while it compiles.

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

/// Checks a compressed pattern of `lanes` runs, whose indices count along `axis` up to `bound`.
pub(crate) const fn compressed<I: SparseIndex>(
    (lanes, bound): (usize, usize),
    axis: Axis,
    starts: &[I],
    indices: &[I],
) -> Result<()> {
    ensure!(offsets(starts, lanes, indices.len()));
    ensure!(in_bounds(indices, axis, bound));
    let mut lane = 0;
    while lane < lanes {
        let (start, end) = (read(starts, lane) as usize, read(starts, lane + 1) as usize);
        ensure!(ascending(indices, axis, lane, (start, end - start, 1)));
        lane += 1;
    }
    Ok(())
}
