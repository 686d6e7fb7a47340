//! The level sets of a triangle, found on the device by a sweep over the rows for each.

use tilewise_core::Scalar;
use tilewise_sparse::{SparseError, Triangle};

use super::levels::Level;
use crate::runtime::Work;
use crate::shader::{self, Arguments};
use crate::sparse::{DeviceCsr, check_turns, largest_workgroup};
use crate::{DeviceBuffer, DeviceClass, Result};

/// The words of the shader's `totals`, and of each level's `counts`.
const TOTALS: usize = 2;
const COUNTS: usize = 3;

/// The host first looks at the totals after this many sweeps, and then whenever a quarter more have run.
const FIRST_SWEEPS: usize = 16;

/// Checks the pivots, and finds the levels and fills `steps`. It gives up on a triangle with so many
/// levels that the host would have found them by then.
pub(super) fn find<T: Scalar>(
    a: &DeviceCsr<T>,
    triangle: Triangle,
    steps: &DeviceBuffer<u32>,
) -> Result<Option<Vec<Level>>> {
    let (device, order) = (a.device(), a.shape().0);
    let (most, words) = (most_sweeps(a)?, || DeviceBuffer::<u32>::new(device, order));
    let (states, lengths, unknown) = (words()?, words()?, words()?);
    let report = DeviceBuffer::from_slice(device, &vec![0u32; TOTALS + COUNTS * most])?;
    let sweep = |work: &mut Work<'_>, level: usize| {
        let totals = work.address(report.block())?;
        let arrays = [&states, &lengths, &unknown, steps].map(|it| work.address(it.block()));
        let arguments = Arguments::new()
            .counts([order, level, triangle.is_lower().into()])
            .word((!triangle.has_unit_diagonal()).into())
            .addresses(a.pattern.addresses(work)?)
            .addresses([a.values_address(work)?])
            .addresses(arrays.into_iter().collect::<Result<Vec<_>>>()?)
            .addresses([totals, totals.offset((TOTALS + COUNTS * level) as isize, 4)]);
        let invocations = largest_workgroup(device).min(512);
        let kernel = shader::SPARSE_LEVELS.kernel(invocations).summing(T::DTYPE);
        let groups = order.div_ceil(invocations);
        work.launch(&kernel.with([level.min(1)]), groups, arguments)
    };
    let mut done = 0;
    while done < most {
        let (mut work, end) = (device.work(), most.min(done + FIRST_SWEEPS.max(done / 4)));
        (std::mem::replace(&mut done, end)..end).try_for_each(|level| sweep(&mut work, level))?;
        work.queue()?;
        let report = report.to_vec()?;
        let (placed, flaw) = (report[0] as usize, !report[1]);
        if flaw != u32::MAX {
            let row = flaw as usize / 2;
            let error = match flaw % 2 {
                0 => SparseError::MissingPivot { row },
                _ => SparseError::ZeroPivot { row },
            };
            return Err(error.into());
        } else if placed == order {
            let levels = report[TOTALS..].as_chunks::<COUNTS>().0.iter();
            let levels = levels.map(|counts| counts.map(|count| count as usize));
            let levels = levels.map(|[rows, terms, longest]| Level {
                rows,
                terms,
                longest,
            });
            return Ok(Some(levels.take_while(|level| level.rows > 0).collect()));
        }
    }
    Ok(None)
}

/// How many sweeps take as long as the host does, with its transfers. The nanoseconds were measured on an
/// H200 and its Xeon. The first sweep always runs, since it checks the pivots.
fn most_sweeps<T: Scalar>(a: &DeviceCsr<T>) -> Result<usize> {
    let (rows, entries) = (a.shape().0, a.nnz());
    let on_host = 100_000 + 25 * rows as u64 + 2 * entries as u64;
    let sweep = 5000 + rows as u64 / a.device().info().compute_units() as u64;
    // One invocation may have to read a whole row.
    let is_software = a.device().info().class() == DeviceClass::Software;
    if is_software && check_turns(a.device(), a.pattern.profile()?.longest_row / 4).is_err() {
        return Ok(1);
    }
    Ok((on_host / sweep).max(1) as usize)
}
