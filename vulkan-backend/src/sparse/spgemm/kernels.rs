//! The kernel for each bin, with the tasks that one of its workgroups takes. The sizes were measured
//! on an H100. Only the widest bitmap needs more than 16 KiB of shared memory.

use tilewise_core::DType;

use super::bins::{CUT, ENTRIES, LARGE, MERGED, PRODUCTS, SIZED};
use crate::shader::{self, Kernel};
use crate::sparse::INVOCATIONS;
use crate::sparse::pattern::Pattern;

/// The lanes that hash a row of each sized bin.
const HASHING_LANES: [usize; 4] = [4, 8, 32, 128];
/// The fewest and the most lanes that sum a row of each sized bin, and a chunk of a large one.
const SUMMING_LANES: [[usize; 2]; 5] = [[4, 4], [8, 16], [32, 64], [64, 128], [64, 64]];
/// Teams wait for each other at barriers, so their workgroups are small.
const TEAM_INVOCATIONS: usize = 64;

/// Finds where the pieces of heavy rows start.
pub(super) fn cuts() -> (Kernel, usize) {
    (shader::SPARSE_CUTS.kernel(INVOCATIONS), 1)
}

/// Counts the columns of a bin's rows, or `lists` them.
pub(super) fn columns(bin: usize, lists: bool, b: &Pattern) -> (Kernel, usize) {
    if MERGED.contains(&bin) {
        merged(bin, lists, None)
    } else if SIZED.contains(&bin) {
        hashed(bin - SIZED.start, lists, b)
    } else {
        windowed(bin, lists, b)
    }
}

/// Counts the columns of a merged bin, unless it `lists` them or `sums` their values.
pub(super) fn merged(bin: usize, lists: bool, sums: Option<DType>) -> (Kernel, usize) {
    // Invocations wait for each other to store results, so a kernel that stores gets small
    // workgroups.
    let stores = lists || sums.is_some();
    let (invocations, ways) = (if stores { 32 } else { INVOCATIONS }, 4 << bin);
    let kernel = shader::SPARSE_MERGED
        .kernel(invocations)
        .summing(sums.unwrap_or(DType::F32))
        .with([lists.into(), sums.is_some().into(), ways, ways.min(8)]);
    (kernel, invocations)
}

fn hashed(size: usize, lists: bool, b: &Pattern) -> (Kernel, usize) {
    let lanes = HASHING_LANES[size];
    let invocations = lanes.max(TEAM_INVOCATIONS);
    let spread = (mean_row(b) / 2).next_power_of_two().min(lanes);
    let kernel = shader::SPARSE_HASHED.kernel(invocations).with([
        lists.into(),
        PRODUCTS[size],
        lanes,
        spread,
    ]);
    (kernel, invocations / lanes)
}

fn windowed(bin: usize, lists: bool, b: &Pattern) -> (Kernel, usize) {
    const WORDS_PER_INVOCATION: usize = 8;

    let limits = b.device().limits();
    // A small bitmap leaves room for more workgroups, which is worth the cost of a second window.
    let most_words = match bin {
        LARGE => 1024,
        _ if limits.shared_memory < 32 << 10 => 2048,
        _ => 4096,
    };
    let words = (b.shape.1.div_ceil(32).next_power_of_two()).clamp(INVOCATIONS, most_words);
    let invocations =
        (words / WORDS_PER_INVOCATION).clamp(INVOCATIONS, 1 << limits.invocations.ilog2());
    let kernel = shader::SPARSE_WINDOWED.kernel(invocations).with([
        lists.into(),
        words,
        (bin == CUT).into(),
    ]);
    (kernel, 1)
}

/// Sums the values of a bin by entries.
pub(super) fn accumulate(bin: usize, dtype: DType, b: &Pattern) -> (Kernel, usize) {
    const IN_FLIGHT: usize = 4;

    let size = bin - SIZED.start;
    let [fewest, most] = SUMMING_LANES[size];
    let lanes = mean_row(b).next_power_of_two().clamp(fewest, most);
    let invocations = lanes.max(TEAM_INVOCATIONS);
    let kernel = shader::SPARSE_ACCUMULATE
        .kernel(invocations)
        .summing(dtype)
        .with([ENTRIES[size], lanes, (bin == LARGE).into(), IN_FLIGHT]);
    (kernel, invocations / lanes)
}

fn mean_row(pattern: &Pattern) -> usize {
    pattern.nnz() / pattern.shape.0.max(1)
}
