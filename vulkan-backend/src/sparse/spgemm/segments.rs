//! Cutting a matrix's rows into segments, on the device.

use crate::shader::{self, Arguments};
use crate::sparse::INVOCATIONS;
use crate::sparse::pattern::Pattern;
use crate::sparse::scan::{read_words, scan};
use crate::{DeviceBuffer, Result};

/// The patterns of S and A' in `A = S·A'`. The rows of A' are segments of at most `length` entries,
/// and S, which is all ones, adds them up.
pub(super) fn factor(a: &Pattern, length: usize) -> Result<[Pattern; 2]> {
    let (device, (rows, columns)) = (a.device(), a.shape);
    let words = |count| DeviceBuffer::<u32>::new(device, count);
    let kernel = |lists: bool| {
        shader::SPARSE_SEGMENTS
            .kernel(INVOCATIONS)
            .with([lists.into(), length])
    };

    let (firsts, mut work) = (words(rows + 1)?, device.work());
    let (offsets, counts) = (work.address(a.offsets.block())?, work.zero(firsts.block())?);
    let arguments = Arguments::new()
        .counts([rows, 0])
        .addresses([offsets, counts]);
    work.launch(&kernel(false), rows.div_ceil(INVOCATIONS), arguments)?;
    scan(&mut work, counts, rows + 1)?;
    let [count] = read_words(work, &firsts, rows, 1)?;

    let sum = Pattern::new((rows, count), firsts, words(count)?.into());
    let (starts, mut work) = (words(count + 1)?, device.work());
    let [firsts, numbers] = sum.addresses(&mut work)?;
    let arguments = Arguments::new().counts([rows, count]).addresses([
        work.address(a.offsets.block())?,
        firsts,
        work.address(sum.entry_rows()?.block())?,
        work.address(starts.block())?,
        numbers,
    ]);
    work.launch(&kernel(true), (count + 1).div_ceil(INVOCATIONS), arguments)?;
    work.queue()?;
    Ok([
        sum,
        Pattern::new((count, columns), starts, a.indices.clone()),
    ])
}
