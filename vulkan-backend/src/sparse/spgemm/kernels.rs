//! The kernel for each bin, with the tasks that one of its workgroups takes. The sizes were measured
//! on an H100. A kernel takes more than 16 KiB of shared memory only where the device has it.

use tilewise_core::DType;

use super::bins::{CUT, DEEP, ENTRIES, LARGE, MERGED, PRODUCTS, SIZED};
use crate::shader::{self, Kernel};
use crate::sparse::pattern::Pattern;
use crate::sparse::{INVOCATIONS, largest_workgroup};

/// The lanes that hash a row of each sized bin.
const HASHING_LANES: [usize; 4] = [4, 8, 32, 128];
/// The fewest and the most lanes that sum a row of each sized bin, and a chunk of a large one.
const SUMMING_LANES: [[usize; 2]; 5] = [[4, 4], [8, 16], [32, 64], [64, 128], [64, 64]];
/// Teams wait for each other at barriers, so their workgroups are small.
const TEAM_INVOCATIONS: usize = 64;

/// The rows of B whose first entries a team fetches together.
const IN_FLIGHT: usize = 4;

/// Finds where the pieces of heavy rows start.
pub(super) fn cuts() -> (Kernel, usize) {
    (shader::SPARSE_CUTS.kernel(INVOCATIONS), 1)
}

/// Counts the columns of a bin's `tasks`, or `lists` them.
pub(super) fn columns(bin: usize, tasks: usize, lists: bool, b: &Pattern) -> (Kernel, usize) {
    if MERGED.contains(&bin) {
        merged(bin, lists, None)
    } else if SIZED.contains(&bin) {
        hashed(bin - SIZED.start, lists, b)
    } else {
        windowed(bin, tasks, lists, b)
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
    let spread = (b.mean_row() / 2).next_power_of_two().min(lanes);
    let kernel = shader::SPARSE_HASHED.kernel(invocations).with([
        lists.into(),
        PRODUCTS[size],
        lanes,
        spread,
    ]);
    (kernel, invocations / lanes)
}

fn windowed(bin: usize, tasks: usize, lists: bool, b: &Pattern) -> (Kernel, usize) {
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
        (words / WORDS_PER_INVOCATION).clamp(INVOCATIONS, largest_workgroup(b.device()));
    // With too few rows to fill the device, each gets as many invocations as it can.
    let is_idle =
        tasks <= 2 * b.device().info().compute_units() && limits.shared_memory >= 32 << 10;
    let invocations = if is_idle {
        largest_workgroup(b.device())
    } else {
        invocations
    };
    let words = words.max(invocations);
    let kernel = shader::SPARSE_WINDOWED.kernel(invocations).with([
        lists.into(),
        words,
        (bin == CUT).into(),
    ]);
    (kernel, 1)
}

/// Sums the values of a bin by entries.
pub(super) fn accumulate(bin: usize, dtype: DType, b: &Pattern) -> (Kernel, usize) {
    if bin == DEEP {
        return (accumulate_deep(dtype, b), 1);
    }
    let size = bin - SIZED.start;
    let [fewest, most] = SUMMING_LANES[size];
    let lanes = b.mean_row().next_power_of_two().clamp(fewest, most);
    let invocations = lanes.max(TEAM_INVOCATIONS);
    let kernel = shader::SPARSE_ACCUMULATE
        .kernel(invocations)
        .summing(dtype)
        .with([ENTRIES[size], lanes, (bin == LARGE).into(), IN_FLIGHT]);
    (kernel, invocations / lanes)
}

/// As many teams as fit a workgroup share the row of A.
fn accumulate_deep(dtype: DType, b: &Pattern) -> Kernel {
    /// More cost as much to clear and add up as their teams save.
    const MOST_SUMS: usize = 4096;

    let (device, chunk) = (b.device(), ENTRIES[SIZED.len()]);
    let capacity = b.shape.1.next_power_of_two().clamp(32, chunk);
    let lanes = b.mean_row().next_power_of_two().clamp(16, 32);
    // The columns are listed once. A team has sums, and each lane stages a factor and a span.
    let team_bytes = (capacity + 1 + lanes) * dtype.size() + 8 * lanes;
    let fitting = (device.limits().shared_memory - 4 * capacity - 16) / team_bytes;
    let teams = fitting.min(MOST_SUMS / capacity);
    let invocations = (lanes << teams.ilog2()).min(largest_workgroup(device));
    shader::SPARSE_ACCUMULATE
        .kernel(invocations)
        .summing(dtype)
        .with([
            capacity,
            lanes,
            (b.shape.1 > chunk).into(),
            IN_FLIGHT,
            true.into(),
        ])
}
