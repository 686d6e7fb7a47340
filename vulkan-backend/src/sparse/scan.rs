//! Prefix sums on the device.

use tilewise_core::{DType, Layout};

use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::sparse::INVOCATIONS;
use crate::tensor::RawView;
use crate::{DeviceBuffer, Result};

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

/// One word of an array, such as the total that a scan leaves last, to be copied.
pub(super) fn word(words: &DeviceBuffer<u32>, index: usize) -> Result<RawView<'_>> {
    Ok(RawView::new(
        words.block(),
        Layout::strided([1], [1], index)?,
        DType::I32,
    ))
}
