//! Light rows, summed without a count, which would take half as long again.
//!
//! One thread gets room for an estimate of the result, which grows if it must. Several cannot know
//! where their rows start, so each band gets room for all its products, and the gaps are closed after.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{Executor, Scalar};

use super::accumulator::{Accumulator, is_short};
use super::bitmap::{Bitmap, Source};
use super::forecast::Forecast;
use super::{Operands, Output, outlined};
use crate::assemble::accumulate;
use crate::memory::{collect, reserve_exact, zeroed};
use crate::split::{take, with_parts};
use crate::{Csr, Result, SparseIndex};

/// With more threads than this, sharing a count is faster than closing the gaps on one.
const MOST_THREADS: usize = 4;

/// Whether one pass is the faster way to a light product, and takes little more room than it needs.
pub(super) fn suits(forecast: &Forecast, threads: usize) -> bool {
    threads == 1 || (threads <= MOST_THREADS && forecast.products <= forecast.nnz / 2 * 3)
}

/// The product, with a thread for each of `bands`. Its multiplications must fit the index type.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    operands: Operands<'_, T, I>,
    forecast: &Forecast,
    bands: impl ExactSizeIterator<Item = Range<usize>> + Send + Clone,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let shape = (forecast.a.shape.0, operands.width());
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
    let scratch = &mut Scratch::new(operands.width())?;
    loop {
        let more = isa.run(Pass {
            operands,
            scratch,
            first: done.rows,
            lengths: &mut lengths[done.rows..],
            out: Output {
                cols: &mut cols[done.entries..],
                values: &mut values[done.entries..],
            },
        })?;
        (done.rows, done.entries) = (done.rows + more.rows, done.entries + more.entries);
        let Some(next) = lengths.get(done.rows) else {
            return Ok((cols, values));
        };
        // By only a quarter, so that an array and its copy stay within twice the result.
        let room = done.entries + done.entries / 4 + next.index();
        grow(&mut values, room)?;
        grow(&mut cols, room)?;
    }
}

fn with_gaps<T: Scalar, I: SparseIndex>(
    operands: Operands<'_, T, I>,
    forecast: &Forecast,
    bands: impl ExactSizeIterator<Item = Range<usize>> + Send + Clone,
    lengths: &mut [I],
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(Vec<I>, Vec<T>)> {
    let start = |row| forecast.products_above(operands, row) as usize;
    let room = forecast.products as usize;
    let (mut cols, mut values) = (zeroed(room)?, zeroed(room)?);
    let mut outcomes = collect(bands.clone().map(|_| Ok(Done::default())))?;
    let mut rest = (&mut cols[..], &mut values[..]);
    let parts = with_parts(bands.clone(), lengths).map(|(rows, lengths)| {
        let room = start(rows.end) - start(rows.start);
        let (cols, values) = (take(&mut rest.0, room), take(&mut rest.1, room));
        (rows.start, lengths, Output { cols, values })
    });
    executor.for_each(
        parts.zip(&mut outcomes),
        |((first, lengths, out), outcome)| {
            *outcome = Scratch::new(operands.width()).and_then(|mut scratch| {
                isa.run(Pass {
                    operands,
                    scratch: &mut scratch,
                    first,
                    lengths,
                    out,
                })
            });
        },
    );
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

struct Scratch<T, I> {
    accumulator: Accumulator<T>,
    bitmap: Bitmap<I>,
}

impl<T: Scalar, I: SparseIndex> Scratch<T, I> {
    fn new(width: usize) -> Result<Self> {
        Ok(Self {
            accumulator: Accumulator::new(width)?,
            bitmap: Bitmap::new(width)?,
        })
    }
}

/// Writes the rows from `first` on, and their lengths. Of a row that does not fit `out`, it writes
/// only the length, and then stops.
struct Pass<'a, T, I> {
    operands: Operands<'a, T, I>,
    scratch: &'a mut Scratch<T, I>,
    first: usize,
    lengths: &'a mut [I],
    out: Output<'a, T, I>,
}

/// What a [`Pass`] has written.
#[derive(Default)]
struct Done {
    rows: usize,
    entries: usize,
}

impl<T: Scalar, I: SparseIndex> Kernel for Pass<'_, T, I> {
    type Output = Result<Done>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Result<Done> {
        let Self {
            operands,
            scratch,
            first,
            lengths,
            out,
        } = self;
        let (
            Scratch {
                accumulator,
                bitmap,
            },
            mut done,
        ) = (scratch, Done::default());
        for length in lengths {
            let row = operands.row(first + done.rows);
            let span = done.entries..done.entries + accumulator.sum_row(row);
            *length = I::truncate(span.len());
            let Some(cols) = out.cols.get_mut(span.clone()) else {
                accumulator.discard(row);
                break;
            };
            (done.rows, done.entries) = (done.rows + 1, span.end);
            let values = &mut out.values[span];
            if is_short(cols.len(), operands.width()) {
                accumulator.take_short(simd, Output { cols, values });
            } else {
                outlined(
                    simd,
                    #[inline(always)]
                    || bitmap.list(Source::Rows(row), row.products(), cols),
                )?;
                accumulator.take(Output { cols, values });
            }
        }
        Ok(done)
    }
}
