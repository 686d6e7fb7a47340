//! The largest entries in each row of a sparse product, without the whole product.
//!
//! A row is summed into a dense array, from which a heap keeps the best. Zeros are not results, so
//! nothing records which columns a row has touched: a light row finds its sums by reading its terms
//! again, and a heavy one scans the array. Each thread needs one sum for each column.

use alloc::{collections::BinaryHeap, vec::Vec};
use core::cmp::Reverse;
use core::mem;

use tilewise_core::{Error, Executor, Scalar};

use super::operands::{in_csr, without_empty_columns};
use crate::assemble::{accumulate, check_offsets, check_size};
use crate::hypersparse::{Renumbering, is_hypersparse};
use crate::long_sum::{self, longest_chain};
use crate::memory::{check_limit, zeroed};
use crate::split::{Bands, Outcome, take, with_entries, with_parts};
use crate::{Csr, CsrCow, CsrView, Result, SparseIndex, SparseMatrix, SparseTensor};

/// Reading a term again takes about as long as scanning this many sums.
const SUMS_PER_TERM: usize = 8;

/// How many sums a scan compares at once.
const GROUP: usize = 32;

/// The `n` largest entries in each row of `a · b`, at their own columns.
///
/// A sum of zero is left out, NaN counts as the largest value, and of equal values the leftmost
/// are kept. Integers wrap.
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::{Csr, SparseTensor, ops, top_n};
///
/// let a: Csr<f32> = ops::diags((3, 3), &[(0, &[1.0]), (1, &[2.0])])?;
/// let best = top_n(&a, &a, 1, &Serial, u64::MAX)?.to_csr()?;
/// assert_eq!((best.indices(), best.values()), (&[1, 2, 2][..], &[4.0, 4.0, 1.0][..]));
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If the shapes do not fit, the values are complex, or an array would take more than
/// `memory_limit` bytes.
pub fn top_n<T: Scalar, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    n: usize,
    executor: &dyn Executor,
    memory_limit: u64,
) -> Result<SparseMatrix<T, I>> {
    if const { T::DTYPE.is_complex() } {
        let (operation, dtype) = ("choosing the largest entries", T::DTYPE);
        return Err(Error::Undefined { operation, dtype }.into());
    }
    let (frame, [a, mut b]) = in_csr([a, b], memory_limit)?;
    let width = b.shape().1;
    let mut columns = Renumbering::all(width);
    if is_hypersparse(width, b.values().len()) {
        let (pattern, values) = b.into_pattern_and_values();
        let (kept, pattern) = without_empty_columns(pattern, memory_limit)?;
        (columns, b) = (kept, CsrCow::on(pattern, values));
    }
    let (offsets, mut cols, values) = select([a.view(), b.view()], n, executor, memory_limit)?;
    for col in &mut cols {
        *col = I::truncate(columns.row(col.index()));
    }
    let squeezed = Csr::trusted((a.shape().0, width), offsets, cols, values);
    frame.rows.expand(squeezed, memory_limit)
}

/// The arrays of the result. Each row is written into room for the most that it can have, and the
/// gaps are closed afterwards.
fn select<T: Scalar, I: SparseIndex>(
    [a, b]: [CsrView<'_, T, I>; 2],
    n: usize,
    executor: &dyn Executor,
    limit: u64,
) -> Result<(Vec<I>, Vec<I>, Vec<T>)> {
    let (rows, width) = (a.shape().0, b.shape().1);
    check_offsets::<u64>(rows, limit)?;
    let (mut products, mut starts) = (zeroed::<u64>(rows + 1)?, zeroed::<I>(rows + 1)?);
    for (row, (inner, _)) in a.lanes(0..rows).enumerate() {
        let lengths = inner.iter().map(|k| b.span(k.index()..k.index() + 1).len());
        let count = lengths.fold(0, usize::saturating_add);
        products[row + 1] = products[row] + count as u64;
        starts[row + 1] = I::truncate(count.min(n).min(width));
    }
    let room = accumulate(&mut starts);
    check_size::<T, I>(room, limit)?;
    let (mut cols, mut values) = (zeroed(room as usize)?, zeroed(room as usize)?);
    let mut offsets = zeroed::<I>(rows + 1)?;

    let work_before = |row: usize| products[row] + row as u64;
    let bands = Bands::new(rows, executor, &work_before);
    let threads = bands.len().min(executor.threads());
    check_limit::<T>((width as u64).saturating_mul(threads as u64), limit)?;
    let parts = with_parts(bands.clone(), &mut offsets[1..])
        .zip(with_entries(bands.clone(), &starts, &mut cols))
        .zip(with_entries(bands, &starts, &mut values));
    let (workers, outcome) = ((0..threads).map(|_| Sums::new()), Outcome::default());
    executor.for_each_with(workers, parts, |sums, part| {
        let (((mut rows, lengths), (_, mut cols)), (_, mut values)) = part;
        let (first, mut best) = (rows.start, Best::new(n));
        outcome.record(rows.try_for_each(|row| {
            let terms = a.row(row).unwrap_or_default();
            sums.add(terms, b)?;
            sums.drain(terms.0, b, products[row + 1] - products[row], &mut best);
            let room = starts[row + 1].index() - starts[row].index();
            let length = best.take(take(&mut cols, room), take(&mut values, room));
            lengths[row - first] = I::truncate(length);
            Ok(())
        }));
    });
    outcome.result()?;

    let nnz = accumulate(&mut offsets) as usize;
    for (start, ends) in starts.iter().zip(offsets.windows(2)) {
        let (from, to) = (start.index(), ends[0].index());
        let span = from..from + ends[1].index() - to;
        cols.copy_within(span.clone(), to);
        values.copy_within(span, to);
    }
    cols.truncate(nnz);
    values.truncate(nnz);
    Ok((offsets, cols, values))
}

/// One sum for each column. Both arrays hold only zeros between rows.
struct Sums<T> {
    totals: Vec<T>,
    /// What a long row's additions have rounded away. It is empty until there is such a row.
    lost: Vec<T>,
}

impl<T: Scalar> Sums<T> {
    fn new() -> Self {
        let (totals, lost) = (Vec::new(), Vec::new());
        Self { totals, lost }
    }

    /// Adds a row of A times `b`.
    fn add<I: SparseIndex>(
        &mut self,
        (inner, factors): (&[I], &[T]),
        b: CsrView<'_, T, I>,
    ) -> Result<()> {
        let is_long = inner.len() > longest_chain::<T>();
        for (array, is_needed) in [(&mut self.totals, true), (&mut self.lost, is_long)] {
            if is_needed && array.is_empty() {
                *array = zeroed(b.shape().1)?;
            }
        }
        let (totals, lost) = (&mut self.totals[..], &mut self.lost[..]);
        let row_of = |k: &I| b.row(k.index()).unwrap_or_default();
        for ((cols, values), &factor) in inner.iter().map(row_of).zip(factors) {
            let terms = cols.iter().zip(values);
            let terms = terms.map(|(col, &value)| (col.index(), factor.times(value)));
            if is_long {
                terms.for_each(|(col, x)| long_sum::add(&mut totals[col], &mut lost[col], x));
            } else {
                terms.for_each(|(col, x)| totals[col] = totals[col].plus(x));
            }
        }
        if is_long {
            let touched = inner.iter().flat_map(|k| row_of(k).0);
            touched.for_each(|col| lost[col.index()] = T::ZERO);
        }
        Ok(())
    }

    /// Offers every sum to `best` and clears it, given the rows of `b` that made them.
    fn drain<I: SparseIndex>(
        &mut self,
        inner: &[I],
        b: CsrView<'_, T, I>,
        products: u64,
        best: &mut Best<T>,
    ) {
        let totals = &mut self.totals[..];
        if products < (totals.len() / SUMS_PER_TERM) as u64 {
            for k in inner {
                for col in b.row(k.index()).unwrap_or_default().0 {
                    best.offer(col.index(), mem::take(&mut totals[col.index()]));
                }
            }
            return;
        }
        let mut offer_all = |first: usize, sums: &mut [T]| {
            if sums
                .iter()
                .fold(false, |any, &sum| any | best.may_take(sum))
            {
                (first..)
                    .zip(&*sums)
                    .for_each(|(col, &sum)| best.offer(col, sum));
            }
            sums.fill(T::ZERO);
        };
        let (groups, rest) = totals.as_chunks_mut::<GROUP>();
        offer_all(groups.len() * GROUP, rest);
        for (nth, group) in groups.iter_mut().enumerate() {
            offer_all(nth * GROUP, group);
        }
    }
}

/// The best entries of a row so far.
struct Best<T> {
    n: usize,
    /// Each entry's [`rank`] and column, with the worst entry on top.
    heap: BinaryHeap<(Reverse<i64>, usize)>,
    /// No value below this can enter.
    floor: T,
}

impl<T: Scalar> Best<T> {
    fn new(n: usize) -> Self {
        let (heap, floor) = (BinaryHeap::new(), T::from_f64(f64::NEG_INFINITY));
        Self { n, heap, floor }
    }

    #[inline(always)]
    fn may_take(&self, sum: T) -> bool {
        let is_below = sum.to_f64() < self.floor.to_f64();
        !is_below & (sum != T::ZERO)
    }

    #[inline(always)]
    fn offer(&mut self, col: usize, sum: T) {
        if self.may_take(sum) {
            self.insert(col, sum);
        }
    }

    #[inline(never)]
    fn insert(&mut self, col: usize, sum: T) {
        let entry = (Reverse(rank(sum)), col);
        if self.heap.len() < self.n {
            self.heap.push(entry);
        } else if let Some(mut worst) = self.heap.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
        if let Some(&(Reverse(worst), _)) = self.heap.peek().filter(|_| self.heap.len() == self.n) {
            self.floor = of_rank(worst);
        }
    }

    /// Writes the entries in the order of their columns, starts afresh, and returns their number.
    fn take<I: SparseIndex>(&mut self, cols: &mut [I], values: &mut [T]) -> usize {
        let mut entries = mem::replace(self, Self::new(self.n)).heap.into_vec();
        sort_by_column(&mut entries);
        let count = entries.len();
        for (nth, (Reverse(rank), col)) in entries.drain(..).enumerate() {
            (cols[nth], values[nth]) = (I::truncate(col), of_rank(rank));
        }
        self.heap = entries.into();
        count
    }
}

fn sort_by_column(entries: &mut [(Reverse<i64>, usize)]) {
    crate::sorter::sort_by_key(entries, |entry| entry.1);
}

/// An integer that orders values as they are ranked, and from which [`of_rank`] recovers them.
fn rank<T: Scalar>(value: T) -> i64 {
    match value.to_f64() {
        _ if T::DTYPE.is_integer() => value.to_i64(),
        real if real.is_nan() => i64::MAX,
        real => flip_negative(real.to_bits().cast_signed()),
    }
}

fn of_rank<T: Scalar>(rank: i64) -> T {
    match T::DTYPE.is_integer() {
        true => T::from_i64(rank),
        false => T::from_f64(f64::from_bits(flip_negative(rank).cast_unsigned())),
    }
}

/// The bits of negative floats run the wrong way. This reverses them, and is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}
