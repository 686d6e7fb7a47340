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
    let kernel = shader::SPARSE_SCAN.kernel(INVOCATIONS).with([SHARE]);
    let arguments = |totals_only: bool| {
        Arguments::new()
            .counts([count, totals_only.into()])
            .addresses([words, totals])
    };
    if groups > 1 {
        work.launch(&kernel, groups, arguments(true))?;
        scan(work, totals, groups)?;
    }
    work.launch(&kernel, groups, arguments(false))
}

/// `count` words of an array, `stride` apart from `first` on, to be copied.
pub(super) fn words_of(
    words: &DeviceBuffer<u32>,
    first: usize,
    stride: usize,
    count: usize,
) -> Result<RawView<'_>> {
    let layout = Layout::strided([count], [stride as isize], first)?;
    Ok(RawView::new(words.block(), layout, DType::I32))
}

/// Queues `work` even while this thread is recording, and waits for a few of its `words`, such as
/// the totals that a scan leaves.
pub(super) fn read_words<const N: usize>(
    mut work: Work<'_>,
    words: &DeviceBuffer<u32>,
    first: usize,
    stride: usize,
) -> Result<[usize; N]> {
    let few = DeviceBuffer::new(work.device(), N)?;
    work.copy(words_of(&few, 0, 1, N)?, words_of(words, first, stride, N)?)?;
    work.queue_unrecorded()?;
    let few = few.to_vec_unrecorded()?;
    Ok(std::array::from_fn(|index| few[index] as usize))
}
