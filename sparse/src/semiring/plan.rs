//! A product of two sparse factors: the choice of its kernel, and the sharing of its rows.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::{Element, Executor};

use super::accumulator::Accumulator;
use super::choice::{LINE, Problem, length};
use super::dots::Spread;
use super::factor::{Lines, Rows};
use super::output::{Budget, Part, join};
use super::sort::Terms;
use super::{Factor, Loops, Mask, SemiringKernel};
use crate::error::check_inner;
use crate::memory::{check_limit, collect, zeroed};
use crate::selection::Selected;
use crate::split::{Bands, Outcome};
use crate::{Csr, Result, SparseIndex, SparseOptions};

/// A product of two sparse factors over a semiring whose sums have the type `S`. It holds the factors
/// as its kernel reads them, and prints what it chose and why.
pub struct SemiringPlan<'a, T: Element, I, S> {
    loops: &'a dyn Loops<T, I, S>,
    a: Rows<'a, T, I>,
    /// The columns of B for `dots`, and otherwise its rows.
    b: Rows<'a, T, I>,
    mask: Mask<'a, I>,
    shape: (usize, usize),
    choice: Selected<SemiringKernel>,
    transposes_b: bool,
    /// The bytes of each thread's arrays.
    scratch: u64,
    memory_limit: u64,
}

/// What a kernel reads.
pub(super) struct Operands<'a, T: Element, I, S> {
    pub(super) loops: &'a dyn Loops<T, I, S>,
    pub(super) a: Lines<'a, T, I>,
    pub(super) b: Lines<'a, T, I>,
    pub(super) mask: Mask<'a, I>,
}

/// One thread's arrays.
enum Worker<T, I, S> {
    Accumulator(Accumulator<I, S>),
    Sort(Terms<T, I>),
    Dots(Spread<T>),
}

impl<'a, T: Element, I: SparseIndex, S: Copy + Send + Sync> SemiringPlan<'a, T, I, S> {
    pub(crate) fn new(
        loops: &'a dyn Loops<T, I, S>,
        [a, b]: [Factor<'a, T, I>; 2],
        mask: Mask<'a, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        check_inner(a.shape(), b.shape())?;
        let ((height, depth), width) = (a.shape(), b.shape().1);
        mask.check((height, width))?;
        let forced = options.forced()?;
        let lines_of_b = |by_rows| if by_rows { b } else { b.transposed() }.rows(options);
        let has_rows = !b.has_columns();
        let (a, stored) = (a.rows(options)?, lines_of_b(has_rows)?);

        let arrays = |kernel| match kernel {
            SemiringKernel::Accumulator => (width as u64, Accumulator::<I, S>::BYTES_PER_COLUMN),
            SemiringKernel::Sort => (0, 0),
            SemiringKernel::Dots => (depth as u64, Spread::<T>::BYTES_PER_INDEX),
        };
        let patterns = [a.lines().pattern, stored.lines().pattern];
        let size = patterns.map(|pattern| pattern.work_before(pattern.shape().0));
        let check = |kernel, name| options.check_storage(name, arrays(kernel), size[0] + size[1]);
        let problem = Problem {
            a: patterns[0],
            stored: patterns[1],
            has_rows,
            mask,
            can_stop_early: loops.can_stop_early(),
            fits_accumulator: check(SemiringKernel::Accumulator, "").is_ok(),
            fits_dots: check(SemiringKernel::Dots, "").is_ok(),
        };
        let choice = forced.map_or_else(|| problem.choose(options), Ok)?;
        check(choice.kernel, choice.name())?;

        let needs_rows = choice.kernel != SemiringKernel::Dots;
        let (count, bytes) = arrays(choice.kernel);
        Ok(Self {
            loops,
            a,
            b: match needs_rows == has_rows {
                true => stored,
                false => lines_of_b(needs_rows)?,
            },
            mask,
            shape: (height, width),
            choice,
            transposes_b: needs_rows != has_rows,
            scratch: count * bytes as u64,
            memory_limit: options.memory_limit,
        })
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.choice.name()
    }

    /// Computes the product.
    ///
    /// # Errors
    /// If a sum does not fit `T`, or the result does not fit its index type, the memory limit or
    /// memory. Its size is not known in advance, so the product stops when it gets there.
    pub fn run(&self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        let operands = Operands {
            loops: self.loops,
            a: self.a.lines(),
            b: self.b.lines(),
            mask: self.mask,
        };
        let (budget, outcome) = (Budget::new(self.memory_limit), Outcome::default());
        let mut parts = self.parts(&operands, executor, &budget)?;
        let affordable = self.memory_limit / self.scratch.max(1);
        let workers = (executor.threads() as u64).min(affordable).max(1);
        let workers = (0..workers).map(|_| None);
        executor.for_each_with(workers, parts.iter_mut(), |worker, part| {
            if outcome.result().is_ok() {
                outcome.record(self.fill(worker, &operands, part));
            }
        });
        outcome.result()?;
        join(self.shape, parts, self.memory_limit)
    }

    /// Cuts the result into empty parts of about equal work.
    fn parts<'b>(
        &self,
        Operands { a, b, mask, .. }: &Operands<'_, T, I, S>,
        executor: &dyn Executor,
        budget: &'b Budget,
    ) -> Result<Vec<Part<'b, T, I>>> {
        let ((height, width), is_dots) = (self.shape, self.choice.kernel == SemiringKernel::Dots);
        if height == 1 && is_dots && !mask.lists_wanted() {
            // Each part spreads the vector anew, so there are no more parts than threads.
            let stops_early = self.loops.can_stop_early();
            let work_before = |col| match stops_early {
                true => col as u64 * LINE,
                false => b.pattern.work_before(col),
            };
            let count = Bands::new(width, executor, &work_before).len();
            let bands = Bands::exactly(count.min(executor.threads()), width, &work_before);
            return collect(bands.map(|columns| Part::new(0..1, columns, budget)));
        }
        let band = |rows| Part::new(rows, 0..width, budget);
        if height <= 1 || executor.threads() == 1 {
            return collect([band(0..height)].into_iter());
        }
        // Where the lines of B are short, adding up their lengths would take as long as the product.
        let named = if is_dots {
            mask.pattern().filter(|_| mask.lists_wanted())
        } else {
            Some(a.pattern)
        };
        if let Some(named) =
            named.filter(|_| b.pattern.nnz() as u64 <= LINE * b.pattern.shape().0 as u64)
        {
            return collect(
                Bands::new(height, executor, &|row| LINE * named.work_before(row)).map(band),
            );
        }
        check_limit::<u64>(height as u64 + 1, self.memory_limit)?;
        let mut work: Vec<u64> = zeroed(height + 1)?;
        let reading = |lines: &[I]| {
            let lengths = lines
                .iter()
                .map(|line| length(b.pattern.offsets(), line.index()));
            lengths.fold(lines.len() as u64, u64::saturating_add)
        };
        for row in 0..height {
            let own = match (is_dots, mask.lists_wanted()) {
                (false, _) => reading(a.pattern.lane(row)),
                (true, true) => reading(mask.listed(row)),
                (true, false) => b.pattern.work_before(width),
            };
            work[row + 1] = work[row].saturating_add(own).saturating_add(1);
        }
        collect(Bands::new(height, executor, &|row| work[row]).map(band))
    }

    fn fill(
        &self,
        worker: &mut Option<Worker<T, I, S>>,
        operands: &Operands<'_, T, I, S>,
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        let worker = match worker {
            Some(worker) => worker,
            None => worker.insert(self.worker()?),
        };
        for row in part.rows.clone() {
            match worker {
                _ if operands.a.pattern.lane(row).is_empty() || operands.mask.skips(row) => {}
                Worker::Accumulator(sums) => sums.multiply(operands, row, part)?,
                Worker::Sort(terms) => terms.multiply(operands, row, part)?,
                Worker::Dots(spread) => spread.multiply(operands, row, part)?,
            }
            part.finish_row()?;
        }
        Ok(())
    }

    fn worker(&self) -> Result<Worker<T, I, S>> {
        let (depth, width) = (self.a.lines().pattern.shape().1, self.shape.1);
        Ok(match self.choice.kernel {
            SemiringKernel::Accumulator => {
                Worker::Accumulator(Accumulator::new(width, self.loops.empty_sum())?)
            }
            SemiringKernel::Sort => Worker::Sort(Terms::new(self.memory_limit)),
            SemiringKernel::Dots => Worker::Dots(Spread::new(depth)?),
        })
    }
}

impl<T: Element, I, S> fmt::Display for SemiringPlan<'_, T, I, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choice.fmt(f)?;
        match (self.shape.0, self.choice.kernel) {
            (1, SemiringKernel::Dots) => f.write_str("; the vector is pulled")?,
            (1, _) => f.write_str("; the vector is pushed")?,
            _ => {}
        }
        match self.transposes_b {
            true => f.write_str("; B is transposed first"),
            false => Ok(()),
        }
    }
}

impl<T: Element, I, S> fmt::Debug for SemiringPlan<'_, T, I, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
