//! The only code that is compiled for each semiring: the loops in which it adds many terms.
//!
//! The kernels call them through a trait object, once for a row or for a batch of dot products.

use core::ops::Range;

use tilewise_core::{Element, MatrixViewMut};

use super::Algebra;
use super::accumulator::Accumulator;
use super::dense::Dense;
use super::dots::{Spread, dot};
use super::factor::{LINES_AHEAD, Line, Lines};
use super::output::Part;
use crate::{Result, SparseError, SparseIndex};

/// How many sums of a dense result are taken at a time.
const STRIP: usize = 64;

/// An [`Algebra`] whose sums have the type `S`, and its loops.
pub trait Loops<T: Element, I, S>: Sync {
    /// The sum of no terms.
    fn empty_sum(&self) -> S;

    /// `sum`, with the term of `a` and `b` added.
    fn add_term(&self, sum: S, a: T, b: T) -> S;

    /// The value of the whole sum at a position, or the error that names the position.
    fn value(&self, sum: S, row: usize, column: usize) -> Result<T>;

    /// Whether a dot product can stop before its last term.
    fn can_stop_early(&self) -> bool;

    /// Adds a row of A times the rows of B to `sums`.
    fn accumulate(&self, sums: &mut Accumulator<I, S>, row: Line<'_, T, I>, b: Lines<'_, T, I>);

    /// Adds to `part` the products of a row of A, with its number, and the listed columns of B.
    fn dots(
        &self,
        a: (&Spread<T>, Line<'_, T, I>, usize),
        b: (Lines<'_, T, I>, &[I]),
        part: &mut Part<'_, T, I>,
    ) -> Result<()>;

    /// Writes `rows` of A times `columns` of B to `c`, which has just that size.
    fn multiply_dense(
        &self,
        c: MatrixViewMut<'_, T>,
        a: (Lines<'_, T, I>, Range<usize>),
        b: (Dense<'_, T>, Range<usize>),
    ) -> Result<()>;

    /// Adds some rows of A, which is given by its columns, times B to the `sums` of those rows.
    fn push_dense(&self, sums: &mut [S], a: (Lines<'_, T, I>, Range<usize>), b: Dense<'_, T>);
}

impl<T: Element, I: SparseIndex, A: Algebra<T>> Loops<T, I, A::Sum> for A {
    fn empty_sum(&self) -> A::Sum {
        self.identity()
    }

    fn add_term(&self, sum: A::Sum, a: T, b: T) -> A::Sum {
        self.add(sum, self.multiply(a, b))
    }

    #[inline(always)]
    fn value(&self, sum: A::Sum, row: usize, column: usize) -> Result<T> {
        self.finish(sum)
            .ok_or(SparseError::SumOverflow { row, column })
    }

    fn can_stop_early(&self) -> bool {
        self.absorbing().is_some()
    }

    fn accumulate(
        &self,
        sums: &mut Accumulator<I, A::Sum>,
        row: Line<'_, T, I>,
        b: Lines<'_, T, I>,
    ) {
        sums.add_row(row, b, |sum, a, b| self.add(sum, self.multiply(a, b)));
    }

    fn dots(
        &self,
        (spread, line, row): (&Spread<T>, Line<'_, T, I>, usize),
        (b, columns): (Lines<'_, T, I>, &[I]),
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        for (nth, col) in columns.iter().map(|col| col.index()).enumerate() {
            if let Some(later) = columns.get(nth + LINES_AHEAD) {
                b.fetch(later.index());
            }
            if let Some(sum) = dot(self, (spread, line), b.line(col)) {
                part.push(col, Loops::<T, I, _>::value(self, sum, row, col)?)?;
            }
        }
        Ok(())
    }

    fn multiply_dense(
        &self,
        mut c: MatrixViewMut<'_, T>,
        (a, rows): (Lines<'_, T, I>, Range<usize>),
        (b, columns): (Dense<'_, T>, Range<usize>),
    ) -> Result<()> {
        let (top, left) = (rows.start, columns.start);
        let mut write = |sum, row: usize, column: usize| {
            let value = Loops::<T, I, _>::value(self, sum, row, column)?;
            if let Some(element) = c.get_mut(row - top, column - left) {
                *element = value;
            }
            Ok(())
        };
        if columns.len() == 1 {
            return rows.into_iter().try_for_each(|row| {
                let add = |sum, (inner, a)| self.add(sum, self.multiply(a, b.get(inner, left)));
                write(a.line(row).entries().fold(self.identity(), add), row, left)
            });
        }
        let mut strip = [self.identity(); STRIP];
        for row in rows {
            for first in columns.clone().step_by(STRIP) {
                let sums = &mut strip[..STRIP.min(columns.end - first)];
                for (inner, a) in a.line(row).entries() {
                    for (sum, &b) in sums.iter_mut().zip(b.row_from(inner, first)) {
                        *sum = self.add(*sum, self.multiply(a, b));
                    }
                }
                for (column, sum) in (first..).zip(sums) {
                    write(core::mem::replace(sum, self.identity()), row, column)?;
                }
            }
        }
        Ok(())
    }

    fn push_dense(
        &self,
        sums: &mut [A::Sum],
        (a, rows): (Lines<'_, T, I>, Range<usize>),
        b: Dense<'_, T>,
    ) {
        for inner in 0..a.pattern.shape().0 {
            let entries = a.line_within(inner, rows.clone()).entries();
            let entries = entries.map(|(row, a)| (row - rows.start, a));
            match b.row_from(inner, 0)[..b.width] {
                [b] => entries
                    .for_each(|(row, a)| sums[row] = self.add(sums[row], self.multiply(a, b))),
                ref b => entries.for_each(|(row, a)| {
                    for (sum, &b) in sums[row * b.len()..].iter_mut().zip(b) {
                        *sum = self.add(*sum, self.multiply(a, b));
                    }
                }),
            }
        }
    }
}
