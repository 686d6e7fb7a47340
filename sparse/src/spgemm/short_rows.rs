//! Products with short rows, computed without the counting pass, which would add half to the time.
//!
//! A single thread allocates for an estimate of the result, and grows the arrays if it must.
//! Several threads cannot know where their rows start, so each band of rows gets room for all its
//! products, and the gaps are closed afterwards.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;
use tilewise_core::{Executor, Scalar};

use super::accumulator::{Accumulator, Stamps, is_short};
use super::bitmap::{Bitmap, Source};
use super::forecast::Forecast;
use super::rank::Ranker;
use super::{Operands, long_row};
use crate::assemble::accumulate;
use crate::long_sum::{longest_chain, needs_blocks};
use crate::memory::{collect, reserve_exact, zeroed};
use crate::split::{Bands, share, take, with_parts};
use crate::{Csr, Result, SparseIndex};

/// With more threads than this, counting on all of them is faster than closing the gaps, which one
/// thread does alone.
const MOST_THREADS: usize = 4;

/// Whether one pass is the faster way to a light product, and takes little more room than it needs.
pub(super) fn suits(forecast: &Forecast, threads: usize) -> bool {
    threads == 1 || (threads <= MOST_THREADS && forecast.products <= forecast.nnz / 2 * 3)
}

/// The product, with a thread for each of `bands`. Its multiplications must fit the index type.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    operands: Operands<'_, T, I>,
    forecast: &Forecast,
    bands: Bands<'_>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let shape = (forecast.a.shape.0, operands.patterns().width());
    let mut offsets: Vec<I> = zeroed(shape.0 + 1)?;
    let (mut cols, mut values) = if bands.len() == 1 {
        let estimate = (forecast.nnz + forecast.nnz / 8).min(forecast.products);
        growing(operands, estimate as usize, &mut offsets[1..], isa)?
    } else {
        with_gaps(operands, forecast, bands, &mut offsets[1..], isa, executor)?
    };
    let nnz = accumulate(&mut offsets) as usize;
    trim(&mut cols, nnz);
    trim(&mut values, nnz);
    Ok(Csr::trusted(shape, offsets, cols, values))
}

fn growing<T: Scalar, I: SparseIndex>(
    operands: Operands<'_, T, I>,
    room: usize,
    lengths: &mut [I],
    isa: Isa,
) -> Result<(Vec<I>, Vec<T>)> {
    let (mut cols, mut values, mut done) = (zeroed(room)?, zeroed(room)?, Done::default());
    let mut scratch = Scratch::new(operands.patterns().width(), isa)?;
    loop {
        let out = (&mut cols[done.entries..], &mut values[done.entries..]);
        let more = scratch.pass(&operands, (done.rows, &mut lengths[done.rows..]), out)?;
        (done.rows, done.entries) = (done.rows + more.rows, done.entries + more.entries);
        let Some(next) = lengths.get(done.rows) else {
            return Ok((cols, values));
        };
        // Grow by only a quarter, so that an array and its copy stay within twice the result.
        let room = done.entries + done.entries / 4 + next.index();
        grow(&mut values, room)?;
        grow(&mut cols, room)?;
    }
}

fn with_gaps<T: Scalar, I: SparseIndex>(
    operands: Operands<'_, T, I>,
    forecast: &Forecast,
    bands: Bands<'_>,
    lengths: &mut [I],
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(Vec<I>, Vec<T>)> {
    let start = |row| forecast.products_above(*operands.patterns(), row) as usize;
    let room = forecast.products as usize;
    let (mut cols, mut values) = (zeroed(room)?, zeroed(room)?);
    let mut outcomes = collect(bands.clone().map(|_| Ok(Done::default())))?;
    let mut rest = (&mut cols[..], &mut values[..]);
    let mut parts =
        with_parts(bands.clone(), lengths)
            .zip(&mut outcomes)
            .map(|((rows, lengths), outcome)| {
                let room = start(rows.end) - start(rows.start);
                (
                    (rows.start, lengths),
                    (take(&mut rest.0, room), take(&mut rest.1, room)),
                    outcome,
                )
            });
    share(executor, &mut parts, &|(rows, out, outcome)| {
        let scratch = Scratch::new(operands.patterns().width(), isa);
        *outcome = scratch.and_then(|mut scratch| scratch.pass(&operands, rows, out));
    });
    drop(parts);
    let mut end = 0;
    for (rows, outcome) in bands.zip(outcomes) {
        let span = start(rows.start)..start(rows.start) + outcome?.entries;
        cols.copy_within(span.clone(), end);
        values.copy_within(span.clone(), end);
        end += span.len();
    }
    Ok((cols, values))
}

fn grow<T: Copy + Default>(array: &mut Vec<T>, len: usize) -> Result<()> {
    reserve_exact(array, len - array.len())?;
    array.resize(len, T::default());
    Ok(())
}

/// Cuts `array` to `len`, and gives the spare room back unless it is too little to repay a move.
fn trim<T>(array: &mut Vec<T>, len: usize) {
    array.truncate(len);
    if array.capacity() - len > len / 2 {
        array.shrink_to_fit();
    }
}

/// What a pass has written.
#[derive(Default)]
struct Done {
    rows: usize,
    entries: usize,
}

struct Scratch<T, I> {
    accumulator: Accumulator<T>,
    stamps: Stamps,
    ranker: Ranker,
    bitmap: Bitmap<I>,
}

impl<T: Scalar, I: SparseIndex> Scratch<T, I> {
    fn new(width: usize, isa: Isa) -> Result<Self> {
        Ok(Self {
            accumulator: Accumulator::new(width)?,
            stamps: Stamps::new(width)?,
            ranker: Ranker::new(isa),
            bitmap: Bitmap::new(width, isa)?,
        })
    }

    /// Writes the rows from `first` on, and their lengths. Of a row that does not fit, it writes only
    /// the length, and then stops.
    #[inline(never)]
    fn pass(
        &mut self,
        operands: &Operands<'_, T, I>,
        (first, lengths): (usize, &mut [I]),
        (cols, values): (&mut [I], &mut [T]),
    ) -> Result<Done> {
        let Self {
            accumulator,
            stamps,
            ranker,
            bitmap,
        } = self;
        let (patterns, mut done) = (operands.patterns(), Done::default());
        for length in lengths {
            let entries = patterns.span(first + done.rows);
            let terms = operands.terms(entries.clone());
            let span = done.entries..done.entries + accumulator.sum_row((stamps, ranker), terms);
            *length = I::truncate(span.len());
            let Some(cols) = cols.get_mut(span.clone()) else {
                accumulator.discard(terms.row());
                break;
            };
            (done.rows, done.entries) = (done.rows + 1, span.end);
            let values = &mut values[span];
            if is_short(cols.len(), patterns.width()) {
                accumulator.take_short(ranker, cols, values);
            } else {
                bitmap.list(Source::Rows(terms.row()), terms.row().products(), cols)?;
                accumulator.take(cols, values);
            }
            // Long rows are so rare in a light product that they are simply summed again.
            if const { needs_blocks::<T>() } && entries.len() > longest_chain::<T>() {
                long_row::sum(operands, entries, accumulator, (cols, values))?;
            }
        }
        Ok(done)
    }
}
