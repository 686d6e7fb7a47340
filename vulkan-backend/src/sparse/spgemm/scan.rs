//! Prefix sums on the device.

use crate::Result;
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::sparse::INVOCATIONS;

/// Words for each invocation.
const SHARE: usize = 8;

/// Replaces each of `count` words by the sum of those before it, saturating.
pub(super) fn scan(work: &mut Work<'_>, words: Address, count: usize) -> Result<()> {
    let groups = count.div_ceil(INVOCATIONS * SHARE);
    let totals = work.scratch(groups, 4)?;
    let kernel = |totals_only: bool| {
        shader::SPARSE_SCAN
            .kernel(INVOCATIONS)
            .with([totals_only.into(), SHARE])
    };
    let arguments = Arguments::new().counts([count]).addresses([words, totals]);
    if groups > 1 {
        work.launch(&kernel(true), groups, arguments)?;
        scan(work, totals, groups)?;
    }
    work.launch(&kernel(false), groups, arguments)
}
