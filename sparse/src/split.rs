//! Cutting rows into bands of equal work, for threads. No cut changes a result: each row is computed whole.

use core::ops::Range;

use tilewise_core::{Element, Executor, MatrixViewMut};

use crate::{CsrView, SparseIndex};

/// A thread is worth waking for this many multiply-adds on sparse entries, some 5 µs on Zen 3.
const MIN_WORK: u64 = 9_000;
/// With plenty of work each thread gets up to this many bands, so that a slow one holds no one up.
const BANDS_PER_THREAD: u64 = 8;
/// Smaller shares stay whole: a thread then finds the same rows in its cache on the next run.
const MIN_WORK_TO_REBALANCE: u64 = 1 << 20;

/// The number of bands into which `threads` threads should cut `work`.
pub(crate) fn band_count(work: u64, threads: usize) -> usize {
    let threads = (threads as u64).min(work / MIN_WORK);
    if threads <= 1 {
        return 1;
    }
    (threads * (work / threads / MIN_WORK_TO_REBALANCE).clamp(1, BANDS_PER_THREAD)) as usize
}

/// Cuts `0..rows` into `count` bands, some perhaps empty. `work_before(row)` totals the work of the rows above `row`.
pub(crate) fn cut(
    rows: usize,
    count: usize,
    work_before: impl Fn(usize) -> u64 + Send + Clone,
) -> impl ExactSizeIterator<Item = Range<usize>> + Send + Clone {
    let mut start = 0;
    (1..count + 1).map(move |band| {
        let (mut low, mut high) = (if band == count { rows } else { start }, rows);
        while low < high {
            let middle = low + (high - low) / 2;
            if work_before(middle) < work_before(rows) / count as u64 * band as u64 {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        core::mem::replace(&mut start, low)..low
    })
}

/// Cuts `0..rows` into as many bands as suit the executor.
pub(crate) fn bands<W: Fn(usize) -> u64 + Send + Clone>(
    rows: usize,
    executor: &dyn Executor,
    work_before: W,
) -> impl ExactSizeIterator<Item = Range<usize>> + Send + Clone + use<W> {
    cut(
        rows,
        band_count(work_before(rows), executor.threads()),
        work_before,
    )
}

/// Cuts the columns of `matrix` into bands. Each thread searches every row for its band, so short rows get one band.
#[cfg(feature = "alloc")]
pub(crate) fn column_bands<T: Element, I: SparseIndex, W: Fn(usize) -> u64 + Send + Clone>(
    matrix: CsrView<'_, T, I>,
    executor: &dyn Executor,
    work_before: W,
) -> impl ExactSizeIterator<Item = Range<usize>> + Send + Clone + use<T, I, W> {
    const MIN_ENTRIES_PER_SEARCH: usize = 16;

    let ((rows, cols), nnz) = (matrix.shape(), matrix.values().len());
    let threads = executor
        .threads()
        .min(nnz / rows.max(1) / MIN_ENTRIES_PER_SEARCH)
        .max(1);
    cut(
        cols,
        band_count(nnz as u64, threads).min(threads),
        work_before,
    )
}

/// Pairs each band of consecutive rows with its part of `output`.
pub(crate) fn with_parts<T: Send>(
    bands: impl Iterator<Item = Range<usize>> + Send,
    mut output: &mut [T],
) -> impl Iterator<Item = (Range<usize>, &mut [T])> + Send {
    bands.map(move |rows| {
        let part = take(&mut output, rows.len());
        (rows, part)
    })
}

/// Pairs each band of consecutive rows with its rows of `output`.
pub(crate) fn with_rows<T: Element>(
    bands: impl Iterator<Item = Range<usize>> + Send,
    output: MatrixViewMut<'_, T>,
) -> impl Iterator<Item = (Range<usize>, MatrixViewMut<'_, T>)> + Send {
    let mut rest = Some(output);
    bands.map_while(move |rows| {
        let (part, below) = rest.take()?.split_rows(rows.len());
        rest = Some(below);
        Some((rows, part))
    })
}

/// Splits the first `len` elements off `rest`.
#[inline(always)]
pub(crate) fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let (head, tail) = core::mem::take(rest).split_at_mut(len);
    *rest = tail;
    head
}

impl<T: Element, I: SparseIndex> CsrView<'_, T, I> {
    /// The work of visiting the rows above `row`: their entries, and two for each row itself.
    #[inline]
    pub(crate) fn work_before(&self, row: usize) -> u64 {
        self.offsets()[row].index() as u64 + 2 * row as u64
    }
}
