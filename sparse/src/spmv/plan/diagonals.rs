//! Laying a matrix out by diagonals.
//!
//! A sample of the rows names the diagonals, and one pass copies the entries onto them. If that
//! pass meets diagonals that the sample missed, it is made once more with those added.

use alloc::vec::Vec;
use core::ops::Range;

use spin::mutex::SpinMutex;
use tilewise_core::{Element, Executor};

use crate::memory::{check_limit, copy, zeroed_on};
use crate::split::{Bands, share, take};
use crate::structure::sample_rows;
use crate::{CsrView, Dia, DiaView, Result, SparseIndex, SparseOptions};

/// Each diagonal is a stream from memory, and the prefetchers lose track of many more than this.
const MOST_DIAGONALS: usize = 32;
/// With fewer of their slots filled, diagonals are slower than sliced rows.
const LEAST_FILL: f64 = 0.55;
/// The kernel is fast only on whole strips of rows.
const FEWEST_ROWS: usize = 64;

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
}

fn offset_of(row: usize, col: usize) -> i64 {
    (col as i64).wrapping_sub(row as i64)
}

/// The matrix in DIA, if its entries fill a few diagonals.
pub(super) fn if_full<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    options: &SparseOptions<'_>,
) -> Result<Option<Dia<T, I>>> {
    let ((rows, cols), nnz) = (a.shape(), a.values().len() as f64);
    if rows < FEWEST_ROWS || nnz == 0.0 || nnz > (rows as f64) * MOST_DIAGONALS as f64 {
        return Ok(None);
    }
    // The plan keeps the indices too, and with them may take 1.5 times the matrix's bytes.
    let (value, index) = (size_of::<T>() as f64, size_of::<I>() as f64);
    let most_slots = nnz * (1.0 / LEAST_FILL).min(1.5 + 0.5 * index / value);
    let are_full = |offsets: &Offsets| {
        !offsets.are_too_many() && offsets.len as f64 * cols as f64 <= most_slots
    };

    let mut offsets = Offsets::NONE;
    for row in sample_rows(*a.pattern()) {
        for col in a.lane(row).0.iter().take(MOST_DIAGONALS + 1) {
            offsets.insert(offset_of(row, col.index()));
        }
        if !are_full(&offsets) {
            return Ok(None);
        }
    }
    while are_full(&offsets) {
        let slots = offsets.len * cols;
        check_limit::<T>(slots as u64, options.memory_limit)?;
        let mut values: Vec<T> = zeroed_on(slots, options.executor)?;
        let all = lay(a, &offsets, &mut values, options.executor);
        if all.len == offsets.len {
            return Ok(Some(Dia::trusted(a.shape(), copy(all.get())?, values)));
        }
        offsets = all;
    }
    Ok(None)
}

/// The slots of one diagonal that a band of rows has, and the column of the first.
type Stretch<'a, T> = (usize, &'a mut [T]);

/// Copies the entries that lie on `offsets` to `values`, and returns those offsets with the others.
fn lay<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    offsets: &Offsets,
    values: &mut [T],
    executor: &dyn Executor,
) -> Offsets {
    let ((rows, cols), all) = (a.shape(), SpinMutex::<_>::new(*offsets));
    let mut diagonals = values.chunks_exact_mut(cols);
    let mut rests: [&mut [T]; MOST_DIAGONALS] =
        core::array::from_fn(|_| diagonals.next().unwrap_or_default());
    let work_before = |row| a.pattern().work_before(row);
    let mut parts = Bands::new(rows, executor, &work_before).map(|rows| {
        let mut stretches: [Stretch<'_, T>; MOST_DIAGONALS] = Default::default();
        for ((stretch, rest), &offset) in stretches.iter_mut().zip(&mut rests).zip(offsets.get()) {
            let start = cols - rest.len();
            let end = (rows.end as i64)
                .saturating_add(offset)
                .clamp(0, cols as i64);
            *stretch = (start, take(rest, end as usize - start));
        }
        (rows, stretches)
    });
    share(executor, &mut parts, &|(rows, mut stretches)| {
        let missed = lay_band(a, rows, offsets.get(), &mut stretches[..offsets.len]);
        missed
            .get()
            .iter()
            .for_each(|&offset| all.lock().insert(offset));
    });
    all.into_inner()
}

/// Returns the diagonals that are not among `offsets`.
fn lay_band<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    rows: Range<usize>,
    offsets: &[i64],
    stretches: &mut [Stretch<'_, T>],
) -> Offsets {
    let (mut missed, stretches) = (Offsets::NONE, &mut stretches[..offsets.len()]);
    for (row, (cols, values)) in rows.clone().zip(a.lanes(rows)) {
        let mut diagonal = 0;
        for (col, &value) in cols.iter().zip(values) {
            let offset = offset_of(row, col.index());
            while offsets.get(diagonal).is_some_and(|&own| own < offset) {
                diagonal += 1;
            }
            if offsets.get(diagonal) == Some(&offset) {
                let (start, slots) = &mut stretches[diagonal];
                slots[col.index() - *start] = value;
                diagonal += 1;
            } else {
                missed.insert(offset);
            }
        }
    }
    missed
}

/// The value at a position that lies on one of the diagonals.
pub(super) fn value_at<T: Element, I: SparseIndex>(
    a: DiaView<'_, T, I>,
    row: usize,
    col: usize,
) -> T {
    let diagonal = a
        .offsets()
        .partition_point(|&own| own < offset_of(row, col));
    a.values()[diagonal * a.shape().1 + col]
}
