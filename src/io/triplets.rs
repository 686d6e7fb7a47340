//! Turning a file's (row, column, value) entries into a matrix.
//!
//! Unlike a conversion from a borrowed COO matrix, this consumes its arrays: they become the
//! result's if the file was sorted by rows, and otherwise each is freed as soon as it is moved.

use tilewise_core::{Element, Executor, ScopedThreads, Shape, Tensor, zeroed_vec};
use tilewise_sparse::{Coo, Csr, is_hypersparse};

use super::error::Result;
use super::job::Job;
use super::matrix::Matrix;
use super::memory::{Limit, grow, volume};
use super::number::Number;

/// Fewer entries than this do not repay starting a thread.
const ENTRIES_PER_THREAD: usize = 1 << 16;

/// Entries in any order, whose indices have been checked against the shape.
#[derive(Default)]
pub(super) struct Triplets<T> {
    pub(super) rows: Vec<u32>,
    pub(super) cols: Vec<u32>,
    pub(super) values: Vec<T>,
}

/// Refuses `entries` triplets for a matrix of `shape` unless they, and the matrix, fit.
pub(super) fn admit<T>(shape: &[usize], entries: u64, limit: Limit) -> Result<()> {
    let result = match *shape {
        [rows, _] if is_hypersparse(rows, entries as usize) => (0, 0),
        [rows, _] => (rows as u64, size_of::<u32>()),
        _ => (volume(shape), size_of::<T>()),
    };
    limit.admit(&[(entries, 2 * size_of::<u32>() + 2 * size_of::<T>()), result])?;
    let (cols, leading) = shape.split_last().unwrap_or((&1, &[]));
    let count = entries.max(*cols as u64).max(volume(leading));
    ensure!(
        count <= u32::MAX.into(),
        Unsupported,
        "{count} is beyond the 32-bit indices of a file's matrix"
    );
    Ok(())
}

impl<T: Element> Triplets<T> {
    pub(super) fn positions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.rows.iter().copied().zip(self.cols.iter().copied())
    }

    /// No entries yet, in memory that the system provides as it is used, in huge pages if it can.
    pub(super) fn with_room(entries: usize, has_indices: bool) -> Result<Self> {
        let indices = || zeroed_vec(if has_indices { entries } else { 0 });
        let mut room = Self {
            rows: indices()?,
            cols: indices()?,
            values: zeroed_vec(entries)?,
        };
        room.clear();
        Ok(room)
    }

    pub(super) fn clear(&mut self) {
        self.rows.clear();
        self.cols.clear();
        self.values.clear();
    }

    pub(super) fn reserve(&mut self, more: usize) -> Result<()> {
        grow(&mut self.rows, more, 0)?;
        grow(&mut self.cols, more, 0)?;
        grow(&mut self.values, more, 0)
    }

    pub(super) fn push(&mut self, row: u32, col: u32, value: T) {
        self.rows.push(row);
        self.cols.push(col);
        self.values.push(value);
    }

    /// Appends `other`, on the way to at most `total` entries.
    pub(super) fn append(&mut self, other: &Self, total: usize) -> Result<()> {
        fn extend<E: Copy>(all: &mut Vec<E>, more: &[E], total: usize) -> Result<()> {
            grow(all, more.len(), total).map(|()| all.extend_from_slice(more))
        }
        extend(&mut self.rows, &other.rows, total)?;
        extend(&mut self.cols, &other.cols, total)?;
        extend(&mut self.values, &other.values, total)
    }

    /// The entries in order, with those at one position made one by `merge`.
    pub(super) fn merged(mut self, limit: Limit, merge: fn(T, T) -> Result<T>) -> Result<Self> {
        let count = self.values.len();
        limit.admit(&[(count as u64, 5 * size_of::<u32>() + 2 * size_of::<T>())])?;
        let mut order = Vec::new();
        grow(&mut order, count, count)?;
        order.extend(self.positions().zip(0_u32..));
        order.sort_unstable();
        let values = std::mem::take(&mut self.values);
        self.clear();
        self.reserve(count)?;
        for run in order.chunk_by(|a, b| a.0 == b.0) {
            let ((row, col), first) = run[0];
            let mut others = run[1..].iter().map(|&(_, place)| values[place as usize]);
            self.push(row, col, others.try_fold(values[first as usize], merge)?);
        }
        Ok(self)
    }

    /// Sums entries at the same position. The sparse formats have two axes, so any other `shape`
    /// gives a dense tensor, whose last axis the columns index if it has more than one.
    pub(super) fn into_matrix(self, shape: Shape, job: &Job) -> Result<Matrix<T>> {
        admit::<T>(&shape, self.values.len() as u64, job.limit)?;
        let width = match *shape {
            [height, width] if is_hypersparse(height, self.values.len()) => {
                let Self { rows, cols, values } = self.merged(job.limit, sum)?;
                return Ok(Matrix::Hypersparse(Coo::new(
                    (height, width),
                    rows,
                    cols,
                    values,
                )?));
            }
            [rows, cols] => return self.into_csr((rows, cols), job.threads).map(Matrix::Sparse),
            [_, .., last] => last,
            _ => 1,
        };
        let mut dense = Tensor::zeros(shape)?;
        for ((row, col), &value) in self.positions().zip(&self.values) {
            let total = &mut dense.as_mut_slice()[row as usize * width + col as usize];
            *total = sum(*total, value)?;
        }
        Ok(Matrix::Dense(dense))
    }

    fn into_csr(self, shape: (usize, usize), threads: usize) -> Result<Csr<T>> {
        let Self {
            rows,
            mut cols,
            mut values,
        } = self;
        let threads = threads.min(1 + values.len() / ENTRIES_PER_THREAD);
        let mut offsets = row_offsets(&rows, shape.0)?;
        if !rows.is_sorted() {
            let mut places = rows;
            assign_places(&mut places, &mut offsets);
            let mut outcomes = [Ok(()), Ok(())];
            let [first, second] = &mut outcomes;
            let moves: [Box<dyn FnOnce() + Send>; 2] = [
                Box::new(|| *first = scatter(&mut values, &places)),
                Box::new(|| *second = scatter(&mut cols, &places)),
            ];
            let executor: &dyn Executor = &ScopedThreads::new(threads);
            executor.for_each(moves.into_iter(), |job| job());
            outcomes.into_iter().collect::<Result<()>>()?;
        }
        Ok(Csr::from_unsorted(shape, offsets, cols, values)?)
    }
}

/// `a + b`, or an error where that overflows an integer type.
fn sum<T: Element>(a: T, b: T) -> Result<T> {
    match (Number::of(a), Number::of(b)) {
        (Number::Integer(a), Number::Integer(b)) => Number::Integer(a + b).narrow(),
        _ => Ok(T::from_c64(a.to_c64() + b.to_c64())),
    }
}

/// Where each row starts, and last the number of entries.
fn row_offsets(rows: &[u32], row_count: usize) -> Result<Vec<u32>> {
    let mut offsets = zeroed_vec::<u32>(row_count + 1)?;
    rows.iter().for_each(|&row| offsets[row as usize + 1] += 1);
    let mut total = 0;
    for offset in &mut offsets {
        total += *offset;
        *offset = total;
    }
    Ok(offsets)
}

/// Replaces each entry's row with its place in a stable order by rows.
fn assign_places(rows: &mut [u32], offsets: &mut [u32]) {
    for row in rows {
        let next = &mut offsets[*row as usize];
        *row = *next;
        *next += 1;
    }
    // Each row's offset has moved on to the next row's.
    offsets.rotate_right(1);
    offsets[0] = 0;
}

fn scatter<E: bytemuck::Pod>(items: &mut Vec<E>, places: &[u32]) -> Result<()> {
    let mut moved = zeroed_vec(items.len())?;
    items
        .iter()
        .zip(places)
        .for_each(|(&item, &place)| moved[place as usize] = item);
    *items = moved;
    Ok(())
}
