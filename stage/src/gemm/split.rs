//! How a product is divided among threads.

use tilewise_core::simd::Extension;
use tilewise_core::{DType, Element, Mnk};

use super::problem::{FEW_ROWS, LARGE, Problem, THIN};
use crate::Method;
use crate::kernel::THIN_DEPTH_UNIT;
use crate::level::{even_piece, long};

/// Work is counted in multiply-adds of `f32`. A product needs this much before it wakes any thread,
/// and then takes one for each quarter of it. On a Sapphire Rapids Xeon, 64³ is slower on two threads
/// than on one, and 96³ is twice as fast on six.
const LEAST_SHARED_WORK: usize = 1 << 19;
pub(super) const WORK_PER_THREAD: usize = LEAST_SHARED_WORK / 4;

/// AMX does about this many multiply-adds in the time that vectors do one of `f32`.
const TILES_SPEEDUP: usize = 16;

/// Reading a byte of an operand from memory takes as long as this many multiply-adds.
const WORK_PER_BYTE: usize = 2;

/// The numbers of slices that k may be cut into. Each divides evenly among the usual numbers of
/// threads.
const SLICES: [usize; 4] = [long::PLAIN_SLICES, 16, 8, 4];

/// The least depth of a slice, and the fewest bytes of operands in one.
pub(super) const SHALLOWEST_SLICE: usize = 256;
const SLICE_BYTES: usize = 256 << 10;

/// The operands must have this many times the bytes of the slices' sums, which are written and read
/// again. With half this ratio, one thread of a Xeon loses a tenth at 32×4096×4096.
const OPERANDS_PER_SUMS: usize = 32;

/// The most elements in a C that counts as small. A larger one has blocks enough for every thread.
const SMALL_OUTPUT: usize = 1 << 17;

/// From this many threads on, C may be cut into more blocks than there are threads.
const MANY_THREADS: usize = 6;

/// What each thread takes at a time. A size is that of a block of C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Split {
    /// Whole matrices of a batch.
    Matrices,
    /// A block, for which it packs what it needs.
    Blocks([usize; 2]),
    /// A block, once the threads have packed all of B together.
    Panels([usize; 2]),
    /// A block of one slice of k.
    Slices([usize; 2]),
}

impl Split {
    pub(crate) fn block(self) -> Option<[usize; 2]> {
        match self {
            Self::Matrices => None,
            Self::Blocks(block) | Self::Panels(block) | Self::Slices(block) => Some(block),
        }
    }
}

/// The depth of the slices that k is cut into, or `None` if it is better left whole. It decides the
/// order of the sums, so it depends on nothing but the problem.
pub(super) fn slice(problem: &Problem, method: Method) -> Option<usize> {
    let (Problem { a, b, dtype, .. }, Mnk { m, n, k }) = (*problem, problem.size);
    if k < SLICES[SLICES.len() - 1] * SHALLOWEST_SLICE || cfg!(target_os = "none") {
        return None;
    }
    // If the large operand of a thin product is contiguous along k, then threads that take blocks
    // of C already read separate runs of it.
    let is_wide = |side: usize| side >= 8 * THIN;
    let divides_well = b.packed
        || (method == Method::MatrixVector && b.contiguous_columns && is_wide(n))
        || (n <= THIN && a.contiguous_columns && is_wide(m));
    let sums = m.saturating_mul(n);
    if divides_well || sums > SMALL_OUTPUT || problem.batch >= SLICES[1] {
        return None;
    }
    let bytes = (m + n).saturating_mul(k).saturating_mul(dtype.size());
    let most = (k / SHALLOWEST_SLICE)
        .min(bytes / SLICE_BYTES)
        .min(bytes / OPERANDS_PER_SUMS / (sums.max(1) * dtype.accumulator().size()));
    let count = SLICES.into_iter().find(|&count| count <= most)?;
    Some(k.div_ceil(count).next_multiple_of(THIN_DEPTH_UNIT))
}

/// The work in one product of a batch.
fn work(problem: &Problem, extension: Extension) -> usize {
    let (Mnk { m, n, k }, dtype) = (problem.size, problem.dtype);
    let arithmetic = match extension {
        Extension::Amx => m.saturating_mul(n) / TILES_SPEEDUP,
        _ => m.saturating_mul(n).saturating_mul(cost(dtype)),
    };
    let reading = (m + n).saturating_mul(WORK_PER_BYTE * dtype.size().max(2));
    arithmetic.saturating_add(reading).saturating_mul(k.max(1))
}

/// The threads that are worth waking, and whether they work together on each matrix.
pub(super) fn threads(problem: &Problem, extension: Extension, allowed: usize) -> (usize, bool) {
    if allowed <= 1 {
        return (1, false);
    }
    let work = work(problem, extension);
    let worth = |work: usize| match work {
        ..LEAST_SHARED_WORK => 1,
        _ => allowed.min(work / WORK_PER_THREAD),
    };
    let across = worth(work.saturating_mul(problem.batch))
        .min(problem.batch)
        .max(1);
    // Giving each thread whole matrices repeats no packing, but it is only faster if the batch
    // divides nearly evenly among the threads.
    let even = problem.batch.next_multiple_of(across) <= problem.batch + problem.batch / 8;
    match worth(work) {
        within if within > across || (within == across && !even) => (within, within > 1),
        _ => (across, false),
    }
}

/// Whether a small product is too brief for a second thread.
#[inline(always)]
pub(super) fn is_brief<T: Element>(Mnk { m, n, k }: Mnk) -> bool {
    m * n * k * cost(T::DTYPE) < LEAST_SHARED_WORK
}

/// The work in one multiply-add of this type. A complex one is four real ones on twice the bytes.
#[inline(always)]
const fn cost(dtype: DType) -> usize {
    (dtype.accumulator().size() / 4) << dtype.is_complex() as u8
}

/// Into how many blocks to cut C if each thread packs for itself.
///
/// Among many threads one is usually slow, and the others can take over only blocks that it has not
/// begun. But smaller blocks repeat more packing, and cut the rows of B into shorter runs.
pub(super) fn blocks(problem: &Problem, extension: Extension, threads: usize) -> usize {
    // Measured on sixteen threads of two Xeons: on a busy host this gains up to a half, and on a quiet
    // one it loses up to a twentieth.
    const LEAST_WORK: usize = 3 << 19;

    let (Mnk { m, n, k }, b) = (problem.size, problem.b);
    let streams_b =
        b.contiguous_rows && !b.packed && m <= FEW_ROWS && n.saturating_mul(k) > 4 * LARGE;
    match threads >= MANY_THREADS && !streams_b && work(problem, extension) / threads >= LEAST_WORK
    {
        true => 2 * threads,
        false => threads,
    }
}

/// Into how many blocks to cut C if the threads are to pack B together, or `None` if each is better
/// off packing for itself.
///
/// Shared panels cost a second job and a trip through the last-level cache. They pay where C is so tall
/// that all the threads would transpose the same columns for vector kernels, and in a long product,
/// since they make small blocks cheap.
pub(super) fn blocks_of_shared(
    problem: &Problem,
    extension: Extension,
    threads: usize,
) -> Option<usize> {
    const BLOCKS_PER_THREAD: usize = 8;
    const FEWEST_ROWS: usize = 512;

    // On sixteen threads of two Xeons, they gain from 2048³ on.
    let least = if extension == Extension::Amx {
        1 << 25
    } else {
        1 << 28
    };
    if threads < MANY_THREADS || problem.size.m < FEWEST_ROWS {
        None
    } else if work(problem, extension) / threads >= least {
        Some(BLOCKS_PER_THREAD * threads)
    } else {
        let transposes = !problem.b.contiguous_rows && extension != Extension::Amx;
        let is_tall = problem.size.m / 4 >= problem.size.n;
        (transposes && is_tall).then(|| blocks(problem, extension, threads))
    }
}

/// Into how many blocks to cut each of these slices, so that the threads get equal shares.
pub(super) fn blocks_per_slice(slices: usize, threads: usize) -> usize {
    let is_even = |blocks: &usize| {
        let tasks = slices * blocks;
        tasks.next_multiple_of(threads) <= tasks + tasks / 8
    };
    (1..threads).find(is_even).unwrap_or(threads)
}

/// The block, in multiples of `unit`, that cuts C into at most `parts` and takes least time,
/// counting the reading and packing that neighbouring blocks repeat.
pub(super) fn block(problem: &Problem, unit: [usize; 2], parts: usize) -> [usize; 2] {
    /// Reading and packing a column of B takes as long as multiplying it by this many rows.
    const PER_COLUMN: usize = 16;
    /// A row of A counts for more, since blocks that lie side by side also compete for the cache
    /// lines at their common edge.
    const PER_ROW: usize = 2 * PER_COLUMN;

    let Mnk { m, n, .. } = problem.size;
    let piece = |total: usize, parts, unit| {
        even_piece(total, total.div_ceil(parts).next_multiple_of(unit), unit)
    };
    let blocks = (1..=parts.min(m.div_ceil(unit[0])).max(1))
        .rev()
        .map(|down| [piece(m, down, unit[0]), piece(n, parts / down, unit[1])]);
    let time = |&[rows, columns]: &[usize; 2]| {
        (rows.min(m) + PER_COLUMN).saturating_mul(columns.min(n) + PER_ROW)
    };
    blocks.min_by_key(time).expect("there is at least one")
}
