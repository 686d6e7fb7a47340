//! Products with short rows, which are computed in [batches](super::batch).
//!
//! One thread skips the counting pass, which would add a third to the time: it allocates for an
//! estimate of the result, and grows the arrays if it must. Several threads need to know where
//! their rows start, and count first.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::simd::Isa;
use tilewise_core::{Executor, Scalar};

use super::accumulator::Accumulator;
use super::batch::Batch;
use super::bitmap::{Bitmap, Source};
use super::forecast::Forecast;
use super::{Operands, long_row};
use crate::assemble::accumulate;
use crate::long_sum::{longest_chain, needs_blocks};
use crate::memory::{collect, reserve_exact, zeroed, zeroed_on};
use crate::split::{Bands, take, try_share, with_entries, with_parts};
use crate::{Csr, Result, SparseIndex};

/// The product, with a thread for each of `bands`. Its multiplications must fit the index type.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    operands: &Operands<'_, T, I>,
    forecast: &Forecast,
    bands: Bands<'_>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let shape = (forecast.a.shape.0, operands.patterns().width());
    let mut offsets: Vec<I> = zeroed_on(shape.0 + 1, executor)?;
    if bands.len() == 1 {
        let estimate = (forecast.nnz + forecast.nnz / 8).min(forecast.products);
        let mut result = Growing::with_room(estimate as usize)?;
        Worker::new(shape.1, isa)?.run(
            operands,
            (0..shape.0, &mut offsets[1..]),
            Some(&mut result),
        )?;
        let nnz = accumulate(&mut offsets) as usize;
        return Ok(Csr::trusted(
            shape,
            offsets,
            trimmed(result.cols, nnz),
            trimmed(result.values, nnz),
        ));
    }

    let mut workers = collect(bands.clone().map(|_| None))?;
    let mut parts = with_parts(bands.clone(), &mut offsets[1..]).zip(&mut workers);
    try_share(executor, &mut parts, &|(rows, worker)| {
        worker
            .insert(Worker::new(shape.1, isa)?)
            .run(operands, rows, None)
    })?;
    drop(parts);
    let nnz = accumulate(&mut offsets) as usize;
    let (mut cols, mut values) = (zeroed_on(nnz, executor)?, zeroed_on(nnz, executor)?);
    let mut parts = with_entries(bands.clone(), &offsets, &mut cols)
        .zip(with_entries(bands, &offsets, &mut values))
        .zip(workers);
    try_share(executor, &mut parts, &|(
        ((rows, cols), (_, values)),
        worker,
    )| {
        let mut worker = worker.expect("each band has been counted");
        worker.run(operands, (rows, &mut []), Some(&mut (cols, values)))
    })?;
    drop(parts);
    Ok(Csr::trusted(shape, offsets, cols, values))
}

/// Where consecutive rows of the result go.
trait Room<T, I> {
    /// The next `len` entries.
    fn next(&mut self, len: usize) -> Result<(&mut [I], &mut [T])>;
}

impl<T, I> Room<T, I> for (&mut [I], &mut [T]) {
    fn next(&mut self, len: usize) -> Result<(&mut [I], &mut [T])> {
        Ok((take(&mut self.0, len), take(&mut self.1, len)))
    }
}

struct Growing<T, I> {
    cols: Vec<I>,
    values: Vec<T>,
    taken: usize,
}

impl<T: Scalar, I: SparseIndex> Growing<T, I> {
    fn with_room(len: usize) -> Result<Self> {
        Ok(Self {
            cols: zeroed(len)?,
            values: zeroed(len)?,
            taken: 0,
        })
    }
}

impl<T: Scalar, I: SparseIndex> Room<T, I> for Growing<T, I> {
    fn next(&mut self, len: usize) -> Result<(&mut [I], &mut [T])> {
        let span = self.taken..self.taken + len;
        if span.end > self.cols.len() {
            // Grow by only a quarter, so that an array and its copy stay within twice the result.
            grow(&mut self.values, span.end + span.start / 4)?;
            grow(&mut self.cols, span.end + span.start / 4)?;
        }
        self.taken = span.end;
        Ok((&mut self.cols[span.clone()], &mut self.values[span]))
    }
}

fn grow<T: Copy + Default>(array: &mut Vec<T>, len: usize) -> Result<()> {
    reserve_exact(array, len - array.len())?;
    array.resize(len, T::default());
    Ok(())
}

/// Cuts `array` to `len`, and gives the spare room back unless it is too little to repay a move.
fn trimmed<T>(mut array: Vec<T>, len: usize) -> Vec<T> {
    array.truncate(len);
    if array.capacity() - len > len / 2 {
        array.shrink_to_fit();
    }
    array
}

/// One thread's scratch.
struct Worker<T, I> {
    batch: Batch<T, I>,
    isa: Isa,
    /// Made for the first row that is too long for a batch.
    for_long_rows: Option<(Bitmap<I>, Accumulator<T>)>,
}

impl<T: Scalar, I: SparseIndex> Worker<T, I> {
    fn new(width: usize, isa: Isa) -> Result<Self> {
        Ok(Self {
            batch: Batch::new(width, isa)?,
            isa,
            for_long_rows: None,
        })
    }

    /// Writes the lengths of `rows`, unless `lengths` is empty, and their entries if there is `room`.
    #[inline(never)]
    fn run(
        &mut self,
        operands: &Operands<'_, T, I>,
        (rows, lengths): (Range<usize>, &mut [I]),
        mut room: Option<&mut dyn Room<T, I>>,
    ) -> Result<()> {
        let (mut row, mut lengths) = (rows.start, lengths.iter_mut());
        while row < rows.end {
            let starts = self.batch.start(operands, row..rows.end, room.is_some());
            let (height, len) = (starts.len() - 1, starts[starts.len() - 1].into());
            for (ends, length) in starts.windows(2).zip(&mut lengths) {
                *length = I::truncate((ends[1] - ends[0]).into());
            }
            if height == 0 {
                let len = self.long_row(operands, row, &mut room)?;
                lengths
                    .by_ref()
                    .take(1)
                    .for_each(|length| *length = I::truncate(len));
            } else if let Some(room) = &mut room {
                self.batch.finish(room.next(len)?);
            }
            row += height.max(1);
        }
        Ok(())
    }

    /// Returns the length of a row that is too long for a batch, and writes it if there is `room`.
    fn long_row(
        &mut self,
        operands: &Operands<'_, T, I>,
        row: usize,
        room: &mut Option<&mut dyn Room<T, I>>,
    ) -> Result<usize> {
        let (width, entries) = (operands.patterns().width(), operands.patterns().span(row));
        let (bitmap, accumulator) = match &mut self.for_long_rows {
            Some(scratch) => scratch,
            none => none.insert((Bitmap::new(width, self.isa)?, Accumulator::new(width)?)),
        };
        let terms = operands.terms(entries.clone());
        let (source, products) = (Source::Rows(terms.row()), terms.row().products());
        let len = bitmap.count(source, products);
        let Some(room) = room else {
            return Ok(len);
        };
        let (cols, values) = room.next(len)?;
        bitmap.list(source, products, cols)?;
        if const { needs_blocks::<T>() } && entries.len() > longest_chain::<T>() {
            long_row::sum(operands, entries, accumulator, (cols, values))?;
        } else {
            accumulator.add_terms(terms);
            accumulator.take(cols, values);
        }
        Ok(len)
    }
}
