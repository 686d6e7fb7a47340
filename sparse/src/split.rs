//! Cutting rows into bands of equal work, for threads. No cut changes a result: each row is computed whole.

use core::ops::Range;

use tilewise_core::Executor;
#[cfg(feature = "alloc")]
use tilewise_core::{Element, MatrixViewMut};

/// A thread is worth waking for this many multiply-adds on sparse entries, some 2 µs on Zen 3.
const MIN_WORK: u64 = 3_000;
/// With plenty of work each thread gets up to this many bands, so that a slow one holds no one up.
const BANDS_PER_THREAD: u64 = 8;
/// The least work in a band, when a thread gets several.
const MIN_WORK_TO_REBALANCE: u64 = 1 << 15;

/// A function that gives the total work of all the rows above a given row.
pub(crate) type WorkBefore<'a> = &'a (dyn Fn(usize) -> u64 + Sync);

/// The number of bands into which `threads` threads should cut `work`.
pub(crate) fn band_count(work: u64, threads: usize) -> usize {
    let threads = (threads as u64).min(work / MIN_WORK);
    if threads <= 1 {
        return 1;
    }
    (threads * (work / threads / MIN_WORK_TO_REBALANCE).clamp(1, BANDS_PER_THREAD)) as usize
}

/// Consecutive ranges of rows with about the same work. Some may be empty.
#[derive(Clone)]
pub(crate) struct Bands<'a> {
    work_before: WorkBefore<'a>,
    rows: usize,
    /// The first row that is not in a band yet.
    next_row: usize,
    done: usize,
    count: usize,
}

impl<'a> Bands<'a> {
    /// Cuts `0..rows` into `count` bands.
    pub(crate) fn exactly(count: usize, rows: usize, work_before: WorkBefore<'a>) -> Self {
        Self {
            work_before,
            rows,
            next_row: 0,
            done: 0,
            count,
        }
    }

    /// Cuts `0..rows` into as many bands as suit the executor.
    pub(crate) fn new(rows: usize, executor: &dyn Executor, work_before: WorkBefore<'a>) -> Self {
        let count = band_count(work_before(rows), executor.threads());
        Self::exactly(count, rows, work_before)
    }

    /// The first row of the band `number`, or for the number after the last, where the rows end.
    ///
    /// It never falls as the number rises, whatever the work: two searches take the same steps until
    /// the one with the higher goal goes further down.
    pub(crate) fn start_of(&self, number: usize) -> usize {
        if number == 0 || number >= self.count {
            return number.min(1) * self.rows;
        }
        // Exactly, so that the cuts for a number of bands are among those for its multiples.
        let (total, count, number) = (
            (self.work_before)(self.rows),
            self.count as u64,
            number as u64,
        );
        let goal = total / count * number + total % count * number / count;
        let (mut low, mut high) = (0, self.rows);
        while low < high {
            let middle = low.midpoint(high);
            if (self.work_before)(middle) < goal {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Cuts the columns of a matrix into bands. Each thread must search every row for the entries
    /// of its band, so a matrix with short rows gets only one band.
    #[cfg(feature = "alloc")]
    pub(crate) fn of_columns(
        (rows, cols): (usize, usize),
        nnz: usize,
        executor: &dyn Executor,
        work_before: WorkBefore<'a>,
    ) -> Self {
        const MIN_ENTRIES_PER_SEARCH: usize = 16;

        let most = nnz / rows.max(1) / MIN_ENTRIES_PER_SEARCH;
        let threads = executor.threads().min(most).max(1);
        let count = band_count(nnz as u64, threads).min(threads);
        Self::exactly(count, cols, work_before)
    }
}

impl Iterator for Bands<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        if self.done == self.count {
            return None;
        }
        self.done += 1;
        let end = self.start_of(self.done);
        Some(core::mem::replace(&mut self.next_row, end)..end)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count - self.done, Some(self.count - self.done))
    }
}

impl ExactSizeIterator for Bands<'_> {}

/// Runs `work` on each part, on the executor's threads. Both are trait objects, so the executor's
/// loop is compiled once for each type of part and not once for each caller.
pub(crate) fn share<P: Send>(
    executor: &dyn Executor,
    parts: &mut (dyn Iterator<Item = P> + Send),
    work: &(dyn Fn(P) + Sync),
) {
    executor.for_each_pinned(parts, work);
}

/// Keeps what other threads read from this one's stack on cache lines of its own. This thread would
/// otherwise take those lines back each time that it wrote beside them.
#[cfg_attr(not(target_os = "none"), repr(align(128)))]
pub(crate) struct Apart<T>(pub T);

/// An output that threads cut for themselves, each into the part that no other takes.
#[derive(Clone, Copy)]
pub(crate) struct SharedOutput<T>(pub *mut T);

// SAFETY: the elements are `Send`, and whoever follows the pointer answers for the parts.
#[allow(unsafe_code)]
unsafe impl<T: Send> Sync for SharedOutput<T> {}

impl<T> SharedOutput<T> {
    #[inline(always)]
    pub(crate) fn get(self) -> *mut T {
        self.0
    }
}

/// [`share`] for work that can fail. It returns the first error that any thread meets.
#[cfg(feature = "alloc")]
pub(crate) fn try_share<P: Send>(
    executor: &dyn Executor,
    parts: &mut (dyn Iterator<Item = P> + Send),
    work: &(dyn Fn(P) -> crate::Result<()> + Sync),
) -> crate::Result<()> {
    let outcome = Outcome::default();
    share(executor, parts, &|part| outcome.record(work(part)));
    outcome.result()
}

/// Holds the first error that any thread meets.
#[cfg(feature = "alloc")]
#[derive(Default)]
pub(crate) struct Outcome(spin::Once<crate::SparseError>);

#[cfg(feature = "alloc")]
impl Outcome {
    pub(crate) fn record(&self, result: crate::Result<()>) {
        if let Err(error) = result {
            self.0.call_once(|| error);
        }
    }

    pub(crate) fn result(&self) -> crate::Result<()> {
        self.0.get().map_or(Ok(()), |&error| Err(error))
    }
}

/// Pairs each band with its part of `output`, which has an element for each row.
#[cfg(feature = "alloc")]
pub(crate) fn with_parts<'a, T: Send>(
    bands: Bands<'_>,
    mut output: &'a mut [T],
) -> impl Iterator<Item = (Range<usize>, &'a mut [T])> + Send {
    bands.map(move |rows| {
        let part = take(&mut output, rows.len());
        (rows, part)
    })
}

/// Pairs each band with its part of `output`, which has an element for each entry.
#[cfg(feature = "alloc")]
pub(crate) fn with_entries<'a, T: Send, I: crate::SparseIndex>(
    bands: Bands<'_>,
    offsets: &[I],
    mut output: &'a mut [T],
) -> impl Iterator<Item = (Range<usize>, &'a mut [T])> + Send {
    bands.map(move |rows| {
        let len = offsets[rows.end].index() - offsets[rows.start].index();
        (rows, take(&mut output, len))
    })
}

/// Pairs each band with its rows of `output`.
#[cfg(feature = "alloc")]
pub(crate) fn with_rows<'a, T: Element>(
    bands: Bands<'_>,
    output: MatrixViewMut<'a, T>,
) -> impl Iterator<Item = (Range<usize>, MatrixViewMut<'a, T>)> + Send {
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
