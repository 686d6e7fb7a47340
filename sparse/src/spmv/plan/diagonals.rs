//! Laying a matrix out by diagonals, as [`Strips`].
//!
//! A sample of the rows names the diagonals, and one pass copies the entries onto them. If that
//! pass meets diagonals that the sample missed, it is made once more with those added.

use alloc::vec::Vec;
use core::ops::Range;

use spin::mutex::SpinMutex;
use tilewise_core::{AlignedVec, Element};

use super::strips::{HEIGHT, Strips};
use crate::convert::diagonal_offsets;
use crate::hypersparse::Renumbering;
use crate::memory::{check_limit, collect, copy, with_capacity, zeroed};
use crate::split::{Bands, share, take};
use crate::structure::sample_rows;
use crate::{CsrView, Result, SparseIndex, SparseOptions};

/// Each diagonal is a stream from memory, and the prefetchers lose track of many more than this.
const MOST_DIAGONALS: usize = 64;

/// The share of their slots that so many diagonals must fill, to be faster than sliced rows. Those
/// lose most on short rows, and on long ones only take fewer bytes below four fifths.
fn least_fill(diagonals: usize) -> f64 {
    if diagonals <= 32 { 0.55 } else { 0.8 }
}

/// The sorted offsets of some diagonals. One more than the most stands for any larger number.
#[derive(Clone, Copy)]
struct Offsets {
    sorted: [i64; MOST_DIAGONALS + 1],
    len: usize,
}

impl Offsets {
    const NONE: Self = Self {
        sorted: [0; _],
        len: 0,
    };

    fn get(&self) -> &[i64] {
        &self.sorted[..self.len]
    }

    fn are_too_many(&self) -> bool {
        self.len > MOST_DIAGONALS
    }

    fn insert(&mut self, offset: i64) {
        if !self.are_too_many()
            && let Err(place) = self.get().binary_search(&offset)
        {
            self.sorted.copy_within(place..self.len, place + 1);
            (self.sorted[place], self.len) = (offset, self.len + 1);
        }
    }

    fn extend(&mut self, other: &Self) {
        other.get().iter().for_each(|&offset| self.insert(offset));
    }
}

fn offset_of(row: usize, col: usize) -> i64 {
    (col as i64).wrapping_sub(row as i64)
}

/// The number of slots on so many `diagonals`.
fn slots(rows: usize, diagonals: usize) -> u64 {
    (rows.div_ceil(HEIGHT) as u64).saturating_mul((HEIGHT * diagonals) as u64)
}

/// The matrix by diagonals, if its entries fill a few.
pub(super) fn if_full<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    options: &SparseOptions<'_>,
) -> Result<Option<Strips<T>>> {
    let (rows, nnz) = (a.shape().0, a.values().len());
    if rows < 2 * HEIGHT || nnz == 0 || nnz / MOST_DIAGONALS > rows {
        return Ok(None);
    }
    let are_full = |offsets: &Offsets| {
        let fill = nnz as f64 / slots(rows, offsets.len) as f64;
        !offsets.are_too_many() && fill >= least_fill(offsets.len)
    };
    let mut offsets = Offsets::NONE;
    for row in sample_rows(*a.pattern()) {
        let cols = a.lane(row).0;
        if is_full(row, cols, offsets.get()) {
            continue;
        }
        for col in cols.iter().take(MOST_DIAGONALS + 1) {
            offsets.insert(offset_of(row, col.index()));
        }
        if !are_full(&offsets) {
            return Ok(None);
        }
    }
    while are_full(&offsets) {
        check_limit::<T>(slots(rows, offsets.len), options.memory_limit)?;
        let (strips, missed) = lay(a, offsets.get(), options)?;
        if missed.len == 0 {
            return Ok(Some(strips));
        }
        offsets.extend(&missed);
    }
    Ok(None)
}

/// The matrix by diagonals, however many there are.
pub(super) fn of_any<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    options: &SparseOptions<'_>,
) -> Result<Strips<T>> {
    let (rows, nnz) = (a.shape().0, a.values().len());
    let offsets = diagonal_offsets(*a.pattern(), &Renumbering::all(rows), usize::MAX)?;
    let offsets = offsets.unwrap_or_default();
    let storage = (slots(rows, offsets.len()), size_of::<T>());
    options.check_storage("diagonal", storage, (nnz + rows) as u64)?;
    Ok(lay(a, &offsets, options)?.0)
}

/// The entries that lie on `offsets`, and the diagonals of the others.
fn lay<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    offsets: &[i64],
    options: &SparseOptions<'_>,
) -> Result<(Strips<T>, Offsets)> {
    let (rows, executor) = (a.shape().0, options.executor);
    let len = slots(rows, offsets.len()) as usize;
    let mut strips = Strips {
        shape: a.shape(),
        offsets: copy(offsets)?,
        values: AlignedVec::zeroed_on(len, executor)?,
        filled: zeroed(len / HEIGHT)?,
    };
    let count = rows.div_ceil(HEIGHT);
    let (top, all_missed) = (
        |strip: usize| rows.min(strip * HEIGHT),
        SpinMutex::<_>::new(Offsets::NONE),
    );
    let work_before = |strip| a.pattern().work_before(top(strip));
    let bands = collect(Bands::new(count, executor, &work_before))?;
    let mut stretches: Vec<&mut [T]> = with_capacity(bands.len() * offsets.len())?;
    stretches.resize_with(bands.len() * offsets.len(), Default::default);
    let (mut values, mut filled) = (&mut strips.values[..], &mut strips.filled[..]);
    for diagonal in 0..offsets.len() {
        for (band, own) in bands.iter().enumerate() {
            stretches[band * offsets.len() + diagonal] = take(&mut values, own.len() * HEIGHT);
        }
    }
    let mut rest = &mut stretches[..];
    let mut parts = bands.iter().map(|own| {
        let (rows, pieces) = (top(own.start)..top(own.end), own.len() * offsets.len());
        (
            rows,
            take(&mut rest, offsets.len()),
            take(&mut filled, pieces),
        )
    });
    share(executor, &mut parts, &|(rows, stretches, filled)| {
        let missed = lay_band(a, rows, offsets, (stretches, filled));
        if missed.len > 0 {
            all_missed.lock().extend(&missed);
        }
    });
    Ok((strips, all_missed.into_inner()))
}

/// Whether a row has an entry on each of `offsets`, and no other.
#[inline(always)]
fn is_full<I: SparseIndex>(row: usize, cols: &[I], offsets: &[i64]) -> bool {
    let is_on = |(col, &offset): (&I, &i64)| offset_of(row, col.index()) == offset;
    cols.len() == offsets.len() && cols.iter().zip(offsets).all(is_on)
}

/// Fills the strips of `rows`, given their stretch of each diagonal. Returns the diagonals that are not
/// among `offsets`.
fn lay_band<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    rows: Range<usize>,
    offsets: &[i64],
    (stretches, filled): (&mut [&mut [T]], &mut [u32]),
) -> Offsets {
    let (mut missed, stretches) = (Offsets::NONE, &mut stretches[..offsets.len()]);
    for (top, filled) in (rows.clone().step_by(HEIGHT)).zip(filled.chunks_mut(offsets.len().max(1)))
    {
        let mut full_rows = 0;
        for (row, (cols, values)) in (top..).zip(a.lanes(top..rows.end.min(top + HEIGHT))) {
            let (place, bit) = (row - rows.start, 1 << (row - top));
            if is_full(row, cols, offsets) {
                for (stretch, &value) in stretches.iter_mut().zip(values) {
                    stretch[place] = value;
                }
                full_rows |= bit;
                continue;
            }
            let mut diagonal = 0;
            for (col, &value) in cols.iter().zip(values) {
                let offset = offset_of(row, col.index());
                while offsets.get(diagonal).is_some_and(|&own| own < offset) {
                    diagonal += 1;
                }
                if offsets.get(diagonal) == Some(&offset) {
                    stretches[diagonal][place] = value;
                    filled[diagonal] |= bit;
                    diagonal += 1;
                } else {
                    missed.insert(offset);
                }
            }
        }
        filled.iter_mut().for_each(|bits| *bits |= full_rows);
    }
    missed
}
