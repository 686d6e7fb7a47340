//! Choosing between accumulating and dot products, by the number of B's entries that each would read.
//!
//! Accumulating needs B's rows and dot products need its columns, so one of the two must also pay for
//! a transposition. That one is only costed if the other is dearer than the transposition alone. The
//! choice for a sparse vector therefore takes time by the vector, and not by the matrix.

use alloc::vec::Vec;

use super::Mask;
use super::dots::ENTRIES_PER_SEARCH;
use crate::memory::{check_limit, zeroed};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::{PatternView, Result, SparseIndex, SparseOptions};

kernel_set! {
    /// The kernels for a sparse result.
    SemiringKernel of "SpGEMM over a semiring" {
        Accumulator = "accumulator",
        Sort = "sort",
        Dots = "dots",
    }
}

// Costs, in the time that a kernel takes to read one entry of B. They are estimates.
/// Starting on a row or a column of B, which mispredicts a branch or two.
pub(super) const LINE: u64 = 8;
/// Moving one entry into a transpose.
const TRANSPOSED_ENTRY: u64 = 6;
/// Looking one term up in the mask, and sorting it.
const SORTED_TERM: u64 = 12;
/// A dot product that can stop early is taken to read one of this many entries, as in a search.
const EARLY_STOP: u64 = 8;

/// The costs of a taller product are estimated from about this many of its rows.
const SAMPLED_ROWS: usize = 4096;

/// What the choice depends on.
pub(super) struct Problem<'a, I> {
    pub(super) a: PatternView<'a, I>,
    /// B if `has_rows`, and otherwise its transpose.
    pub(super) stored: PatternView<'a, I>,
    pub(super) has_rows: bool,
    pub(super) mask: Mask<'a, I>,
    pub(super) can_stop_early: bool,
    /// Whether each thread's arrays fit the memory limit, for `accumulator` and for `dots`.
    pub(super) fits_accumulator: bool,
    pub(super) fits_dots: bool,
}

/// A kernel, and its cost.
type Offer = (Selected<SemiringKernel>, u64);

impl<I: SparseIndex> Problem<'_, I> {
    pub(super) fn choose(&self, options: &SparseOptions<'_>) -> Result<Selected<SemiringKernel>> {
        let offer = |by_rows, offsets: &[I]| match by_rows {
            true => self.accumulating(offsets),
            false => self.dots(offsets),
        };
        let (own, cost) = offer(self.has_rows, self.stored.offsets());
        let lines = self.stored.shape().1;
        let transposing = TRANSPOSED_ENTRY * self.stored.nnz() as u64 + lines as u64;
        if cost <= transposing || check_limit::<I>(lines as u64, options.memory_limit).is_err() {
            return Ok(own);
        }
        let (other, its_cost) = offer(!self.has_rows, &self.transposed_offsets()?);
        Ok(match its_cost.saturating_add(transposing) < cost {
            true => other,
            false => own,
        })
    }

    fn width(&self) -> u64 {
        let (rows, cols) = self.stored.shape();
        (if self.has_rows { cols } else { rows }) as u64
    }

    /// Evenly spaced rows of A, and how many rows each stands for. That is odd, since the rows of
    /// generated graphs vary with the powers of two.
    fn sample(&self) -> (impl Iterator<Item = usize>, u64) {
        let height = self.a.shape().0;
        let step = (height / SAMPLED_ROWS) | 1;
        ((step / 2..height).step_by(step), step as u64)
    }

    /// The better kernel for a B whose rows have these `offsets`.
    fn accumulating(&self, offsets: &[I]) -> Offer {
        let (rows, step) = self.sample();
        let rows = rows.filter(|&row| !self.mask.skips(row));
        let inner = rows.flat_map(|row| self.a.lane(row));
        let (lines, terms) = inner.fold((0, 0u64), |(lines, terms), inner| {
            (
                lines + step,
                terms.saturating_add(step * length(offsets, inner.index())),
            )
        });
        let reading = terms.saturating_add(LINE * lines);
        let (arrays, sorting) = (
            self.width() + self.mask.nnz() as u64,
            terms.saturating_mul(SORTED_TERM),
        );
        let (choice, extra) = match self.fits_accumulator {
            false => (
                SemiringKernel::Sort.because("a sum for each column would take too much memory"),
                sorting,
            ),
            true if sorting < arrays => (
                SemiringKernel::Sort
                    .because("there are too few terms to repay a sum for each column"),
                sorting,
            ),
            true => (
                SemiringKernel::Accumulator
                    .because("adding up rows of B costs less than a dot product for each position"),
                arrays,
            ),
        };
        (choice, reading.saturating_add(extra))
    }

    /// The cost of dot products with a B whose columns have these `offsets`.
    fn dots(&self, offsets: &[I]) -> Offer {
        let share = if self.can_stop_early { EARLY_STOP } else { 1 };
        let every_column = LINE * self.width() + self.stored.nnz() as u64 / share;
        let cost_of_row = |row| {
            let searching = (self.a.lane(row).len() * ENTRIES_PER_SEARCH) as u64;
            let lengths = self.mask.listed(row).iter();
            let lengths = lengths.map(|col| length(offsets, col.index()));
            match self.mask {
                _ if searching == 0 => 0,
                Mask::Within(_) => lengths.map(|len| LINE + searching.min(len / share)).sum(),
                _ => every_column - lengths.map(|len| LINE + len / share).sum::<u64>(),
            }
        };
        let (rows, step) = self.sample();
        let cost = rows.map(|row| step.saturating_mul(cost_of_row(row)));
        let cost = cost.fold(self.a.nnz() as u64, u64::saturating_add);
        let reason = "a dot product for each wanted position costs less than adding up rows of B";
        let cost = if self.fits_dots { cost } else { u64::MAX };
        (SemiringKernel::Dots.because(reason), cost)
    }

    /// The offsets that the transpose of what is stored would have.
    fn transposed_offsets(&self) -> Result<Vec<I>> {
        let mut offsets: Vec<I> = zeroed(self.stored.shape().1.saturating_add(1))?;
        for index in self.stored.indices() {
            let count = &mut offsets[index.index() + 1];
            *count = I::truncate(count.index() + 1);
        }
        crate::assemble::accumulate(&mut offsets);
        Ok(offsets)
    }
}

#[inline]
pub(super) fn length<I: SparseIndex>(offsets: &[I], line: usize) -> u64 {
    (offsets[line + 1].index() - offsets[line].index()) as u64
}
