//! Diagonal products. A stretch is a run of rows in which each has the columns of the row above,
//! moved one to the right. Where A and B have such stretches, so does the result, and each pair of
//! their diagonals adds to the same diagonal of the result all along the stretch.
//!
//! Such rows need no counting, accumulator or sorting. Gaps only end a stretch, so nothing is padded.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::Scalar;
use tilewise_core::simd::Isa;

use super::{Columns, Operands, Output, Patterns};
use crate::lanes::vectorized_on;
use crate::memory::reserve;
use crate::split::take;
use crate::structure::is_shifted;
use crate::{PatternView, Result, SparseIndex};

/// Whether `row` of the product has the columns of the row above, moved one to the right.
/// `b_runs_on` answers the same question for a row of B.
#[inline(always)]
pub(super) fn runs_on<I: SparseIndex>(
    a: PatternView<'_, I>,
    row: usize,
    b_runs_on: impl Fn(usize) -> bool,
) -> bool {
    is_shifted(a, row, 1) && a.lane(row).iter().all(|col| b_runs_on(col.index()))
}

/// One product of a row of a stretch: an entry of A times one of B.
#[derive(Clone, Copy, Debug)]
struct Pair {
    /// The entry's place in A's row.
    a: usize,
    /// The entry's position in B, in the stretch's first row, and how far it moves with each row.
    b: usize,
    b_stride: usize,
    /// The place in the result's row that it adds to.
    target: usize,
}

/// One thread's list of the pairs of diagonals of a stretch.
#[derive(Clone, Debug, Default)]
pub(super) struct Stretch {
    pairs: Vec<Pair>,
}

impl Stretch {
    /// Lists the pairs of the first of `rows`, whose columns are in place, and writes the columns of
    /// the others if they are wanted.
    #[inline(never)]
    fn prepare<I: SparseIndex>(
        &mut self,
        patterns: &Patterns<'_, I>,
        rows: Range<usize>,
        mut cols: Columns<'_, I>,
        isa: Isa,
    ) -> Result<()> {
        let (first, len) = (patterns.row(rows.start), cols.get().len() / rows.len());
        if let Some(cols) = cols.wanted() {
            let (top, below) = cols.split_at_mut(len);
            vectorized_on(
                isa,
                #[inline(always)]
                || {
                    for (step, cols) in (1..).zip(below.chunks_exact_mut(len)) {
                        for (col, top) in cols.iter_mut().zip(&*top) {
                            *col = I::truncate(top.index() + step);
                        }
                    }
                },
            );
        }

        let (top, b) = (&cols.get()[..len], patterns.b());
        self.pairs.clear();
        reserve(&mut self.pairs, first.products())?;
        for (place, span) in first.spans().enumerate() {
            let mut target = 0;
            for position in span.clone() {
                target += top[target..].partition_point(|&col| col < b.indices()[position]);
                self.pairs.push(Pair {
                    a: place,
                    b: position,
                    b_stride: span.len(),
                    target,
                });
            }
        }
        Ok(())
    }

    /// Writes all but the first of `rows`, which is in place.
    #[inline(never)]
    pub(super) fn fill<T: Scalar, I: SparseIndex>(
        &mut self,
        operands: &Operands<'_, T, I>,
        rows: Range<usize>,
        out: Output<'_, T, I>,
        isa: Isa,
    ) -> Result<()> {
        /// This many rows are summed together, so that each pair is read once for all of them.
        const GROUP: usize = 4;

        self.prepare(operands.patterns(), rows.clone(), out.cols, isa)?;
        let ([a, b], len) = (operands.views(), out.values.len() / rows.len());
        let (a, height) = (&a.values()[a.span(rows.clone())], rows.len());
        let mut step = 1;
        while step + GROUP <= height {
            self.add::<T, GROUP>(
                step,
                (a, a.len() / height),
                b.values(),
                &mut out.values[step * len..][..GROUP * len],
            );
            step += GROUP;
        }
        for step in step..height {
            self.add::<T, 1>(
                step,
                (a, a.len() / height),
                b.values(),
                &mut out.values[step * len..][..len],
            );
        }
        Ok(())
    }

    /// Adds up the `ROWS` rows that start `step` rows into the stretch.
    #[inline(always)]
    fn add<T: Scalar, const ROWS: usize>(
        &self,
        step: usize,
        (a, a_len): (&[T], usize),
        b: &[T],
        mut sums: &mut [T],
    ) {
        let len = sums.len() / ROWS;
        let factors: [&[T]; ROWS] = core::array::from_fn(|row| &a[(step + row) * a_len..][..a_len]);
        let mut sums: [&mut [T]; ROWS] = core::array::from_fn(|_| take(&mut sums, len));
        for pair in &self.pairs {
            let mut position = pair.b + step * pair.b_stride;
            for (sums, factors) in sums.iter_mut().zip(factors) {
                sums[pair.target] = sums[pair.target].plus(factors[pair.a].times(b[position]));
                position += pair.b_stride;
            }
        }
    }
}
