//! Solving the rows of a schedule: `x[row] = (b[row] − Σ value·x[column]) / pivot`.
//!
//! Each row is summed whole and in one order, so the bits depend neither on the schedule nor on the
//! threads. Threads write scattered rows of X while they read others, which takes raw pointers.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::simd::prefetch;
use tilewise_core::{Executor, MatrixView, MatrixViewMut, Scalar};

use super::schedule::{SHORT, Schedule};
use crate::SparseIndex;
use crate::long_sum::{self, longest_chain};
use crate::split::{SharedOutput, band_count};

/// How many adjacent right-hand sides share each load of an entry.
const STRIP: usize = 8;

/// The rows of a schedule lie scattered over X and B. If a vector has this many bytes, they are
/// prefetched, this many steps ahead.
const BEYOND_CACHE: usize = 1 << 21;
const STEPS_AHEAD: usize = 24;

/// What a term and a row cost, in the multiply-adds of a product. They wait for what other cores wrote.
const TERM_WORK: u64 = 2;
const ROW_WORK: u64 = 6;

/// `A·X = B`, in which X and B have one shape and a row for each of the schedule's.
struct System<'a, T: Scalar, I> {
    schedule: &'a Schedule<T, I>,
    x: SharedOutput<T>,
    x_strides: [isize; 2],
    b: MatrixView<'a, T>,
}

/// The caller has checked that `x` and `b` have one shape, and a row for each step.
pub(super) fn solve<T: Scalar, I: SparseIndex>(
    schedule: &Schedule<T, I>,
    x: MatrixViewMut<'_, T>,
    b: MatrixView<'_, T>,
    executor: &dyn Executor,
) {
    if x.is_empty() {
        return;
    }
    // Columns that do not lie side by side gain nothing from being solved together.
    let width = match x.has_contiguous_rows() {
        true => x.columns(),
        false => 1,
    };
    for (mut x, b) in x.column_chunks(width).zip(b.column_chunks(width)) {
        let system = System {
            schedule,
            x_strides: x.strides(),
            x: SharedOutput(x.as_mut_ptr()),
            b,
        };
        system.solve(executor);
    }
}

impl<T: Scalar, I: SparseIndex> System<'_, T, I> {
    /// Gives each heavy level to the threads, and solves the light ones between them on this one.
    fn solve(&self, executor: &dyn Executor) {
        let (schedule, threads, mut solved) = (self.schedule, executor.threads(), 0);
        for groups in schedule.groups_by_level().take_while(|_| threads > 1) {
            let steps = schedule.steps(groups.clone());
            let work =
                TERM_WORK * schedule.terms(steps.clone()) as u64 + ROW_WORK * steps.len() as u64;
            let bands = band_count(work * self.b.columns() as u64, threads).min(groups.len());
            if bands < 2 {
                continue;
            }
            // SAFETY: the earlier groups are solved, and no other thread is at work.
            unsafe { self.solve_groups(solved..groups.start) };
            let start = |band| groups.start + (groups.len() as u64 * band / bands as u64) as usize;
            executor.for_each_number(bands, &|band| {
                // SAFETY: the earlier levels are solved. The other threads have other groups of
                // this level, which neither need these rows nor are needed by them.
                unsafe { self.solve_groups(start(band as u64)..start(band as u64 + 1)) };
            });
            solved = groups.end;
        }
        // SAFETY: the earlier groups are solved, and no other thread is at work.
        unsafe { self.solve_groups(solved..schedule.group_count()) };
    }

    /// # Safety
    /// No other thread may use the rows of X that these groups solve, or write those that they need.
    #[inline(never)]
    unsafe fn solve_groups(&self, groups: Range<usize>) {
        let (Some(b), 1, 1) = (self.b.as_slice(), self.b.columns(), self.x_strides[0]) else {
            // SAFETY: the caller's promise.
            return unsafe { self.solve_matrix(self.schedule.steps(groups)) };
        };
        for steps in self.schedule.batches(groups) {
            // SAFETY: the caller's promise. If a batch starts with a short row, all have its length.
            unsafe {
                match self.schedule.terms(steps.start..steps.start + 1) {
                    0 => self.solve_vector(b, steps, Some(0)),
                    1 => self.solve_vector(b, steps, Some(1)),
                    2 => self.solve_vector(b, steps, Some(2)),
                    3 => self.solve_vector(b, steps, Some(3)),
                    SHORT => self.solve_vector(b, steps, Some(SHORT)),
                    _ => self.solve_vector(b, steps, None),
                }
            }
        }
    }

    /// # Safety
    /// As for [`solve_groups`](Self::solve_groups) and [`steps`](Self::steps), and X must be contiguous.
    #[inline(always)]
    unsafe fn solve_vector(&self, b: &[T], steps: Range<usize>, length: Option<usize>) {
        let (x, rows) = (self.x.get(), &self.schedule.rows);
        let later = rows.get(steps.start + STEPS_AHEAD..);
        let later = later.filter(|_| size_of_val(b) >= BEYOND_CACHE);
        let mut later = later.unwrap_or_default().iter();
        // SAFETY: X and B are vectors with an element for each row and column of the schedule. The
        // caller answers for the rest.
        unsafe {
            for step in self.steps(steps, length) {
                if let Some(row) = later.next() {
                    prefetch(x.wrapping_add(row.index()));
                    prefetch(b.as_ptr().wrapping_add(row.index()));
                }
                let sum = step.sum(|col| x.add(col).read());
                x.add(step.row)
                    .write(step.finish(*b.get_unchecked(step.row), sum));
            }
        }
    }

    /// # Safety
    /// As for [`solve_groups`](Self::solve_groups).
    unsafe fn solve_matrix(&self, steps: Range<usize>) {
        let (x, [down, across]) = (self.x.get(), self.x_strides);
        let width = self.b.columns();
        let at = |row: usize, column: usize| {
            x.wrapping_offset(row as isize * down + column as isize * across)
        };
        // SAFETY: it is given no length.
        for step in unsafe { self.steps(steps, None) } {
            let write = |column, sum| {
                let b = self.b.get(step.row, column).unwrap_or_default();
                // SAFETY: the position lies in X, and the caller answers for the other threads.
                unsafe { at(step.row, column).write(step.finish(b, sum)) };
            };
            let strips = if step.is_long() { 0 } else { width / STRIP };
            for first in (0..strips).map(|strip| strip * STRIP) {
                let mut sums = [T::ZERO; STRIP];
                for (col, &value) in step.cols.iter().zip(step.values) {
                    // SAFETY: as above; an X with several columns has contiguous rows.
                    let known = unsafe { at(col.index(), first).cast::<[T; STRIP]>().read() };
                    sums = core::array::from_fn(|nth| sums[nth].plus(value.times(known[nth])));
                }
                (first..)
                    .zip(sums)
                    .for_each(|(column, sum)| write(column, sum));
            }
            for column in strips * STRIP..width {
                // SAFETY: as above.
                write(column, step.sum(|col| unsafe { at(col, column).read() }));
            }
        }
    }

    /// # Safety
    /// If there is a `length`, each of the steps must have that many terms.
    #[inline(always)]
    unsafe fn steps(
        &self,
        steps: Range<usize>,
        length: Option<usize>,
    ) -> impl Iterator<Item = Step<'_, T, I>> {
        let schedule = self.schedule;
        let (indices, values) = (&schedule.indices[..], &schedule.values[..]);
        let pivots = schedule.pivots.get(steps.clone()).unwrap_or_default();
        let mut start = schedule.offsets[steps.start].index();
        let ends = &schedule.offsets[steps.start + 1..steps.end + 1];
        let rows = schedule.rows[steps].iter().zip(ends).enumerate();
        rows.map(move |(nth, (row, end))| {
            let span = start..length.map_or(end.index(), |length| start + length);
            start = span.end;
            Step {
                row: row.index(),
                // SAFETY: a schedule's offsets rise, and stay within its terms.
                cols: unsafe { indices.get_unchecked(span.clone()) },
                // SAFETY: as above.
                values: unsafe { values.get_unchecked(span) },
                pivot: pivots.get(nth).copied(),
            }
        })
    }
}

/// One row's equation.
struct Step<'a, T, I> {
    row: usize,
    cols: &'a [I],
    values: &'a [T],
    /// `None` on a unit diagonal.
    pivot: Option<T>,
}

impl<T: Scalar, I: SparseIndex> Step<'_, T, I> {
    #[inline(always)]
    fn is_long(&self) -> bool {
        self.cols.len() > longest_chain::<T>()
    }

    /// `Σ value·x(column)`.
    #[inline(always)]
    fn sum(&self, x: impl Fn(usize) -> T) -> T {
        let term = |(col, value): (&I, &T)| value.times(x(col.index()));
        let in_turn = |sum, cols: &[I], values: &[T]| {
            let terms = cols.iter().zip(values).take(SHORT).map(term);
            terms.fold(sum, T::plus)
        };
        if self.cols.len() <= SHORT {
            return in_turn(T::ZERO, self.cols, self.values);
        } else if self.is_long() {
            return compensated_sum(self.cols, self.values, &x);
        }
        // The last term may have to wait for the row before, so it stays out of the partial sums.
        let head = (self.cols.len() - 1) & !3;
        let ((cols, last_cols), (values, last_values)) =
            (self.cols.split_at(head), self.values.split_at(head));
        let mut sums = [T::ZERO; 4];
        for (cols, values) in cols
            .as_chunks::<4>()
            .0
            .iter()
            .zip(values.as_chunks::<4>().0)
        {
            sums = core::array::from_fn(|nth| sums[nth].plus(term((&cols[nth], &values[nth]))));
        }
        let sum = sums[0].plus(sums[2]).plus(sums[1].plus(sums[3]));
        in_turn(sum, last_cols, last_values)
    }

    #[inline(always)]
    fn finish(&self, b: T, sum: T) -> T {
        let rest = b.minus(sum);
        self.pivot.map_or(rest, |pivot| rest.over(pivot))
    }
}

#[cold]
fn compensated_sum<T: Scalar, I: SparseIndex>(
    cols: &[I],
    values: &[T],
    x: &dyn Fn(usize) -> T,
) -> T {
    let (mut sum, mut lost) = (T::ZERO, T::ZERO);
    for (col, value) in cols.iter().zip(values) {
        long_sum::add(&mut sum, &mut lost, value.times(x(col.index())));
    }
    sum
}
