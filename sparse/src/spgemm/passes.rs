//! Running the symbolic and the numeric pass on threads.

use alloc::vec::Vec;

use tilewise_core::{Executor, Scalar};

use super::analysis::Analysis;
use super::count::Strategy;
use super::fill::{Fill, Worker};
use super::{Columns, Operands, Output, SpgemmKernel, dense, short_rows};
use crate::assemble::check_size;
use crate::memory::{collect, zeroed_on};
use crate::split::{Bands, Outcome, try_share, with_entries};
use crate::{Csr, CsrView, PatternView, Result, SparseIndex};

/// All that a product keeps between runs, apart from its factors and its result.
#[derive(Clone, Debug)]
pub(super) struct Passes<T: Scalar, I> {
    pub analysis: Analysis,
    /// Each thread's scratch.
    workers: Vec<Worker<T, I>>,
    has_accumulator: bool,
}

impl<T: Scalar, I: SparseIndex> Passes<T, I> {
    pub(super) fn new(analysis: Analysis) -> Self {
        Self {
            analysis,
            workers: Vec::new(),
            has_accumulator: false,
        }
    }

    /// Finds the product's pattern and values.
    pub(super) fn multiply(
        &mut self,
        factors: [CsrView<'_, T, I>; 2],
        executor: &dyn Executor,
    ) -> Result<Csr<T, I>> {
        let Self {
            analysis,
            workers,
            has_accumulator,
        } = self;
        let (operands, limit) = (Operands::new(factors), analysis.options.memory_limit);
        let patterns = *operands.patterns();
        let shape = (patterns.a().shape().0, patterns.width());
        crate::assemble::check_offsets::<I>(shape.0, limit)?;
        let work_before = |row| analysis.work_before(patterns.a(), row);
        let bands = Bands::new(shape.0, executor, &work_before);
        let threads = bands.len().min(executor.threads()).max(1);

        if check_size::<T, I>(analysis.forecast.products, limit).is_err() {
            // Counting a result that is far too large could take minutes.
            check_size::<T, I>(patterns.fewest_entries(), limit)?;
        } else if analysis.suits_batches(threads) {
            let bands = Bands::exactly(threads, shape.0, &work_before);
            let isa = analysis.options.isa;
            return short_rows::product(&operands, &analysis.forecast, bands, isa, executor);
        }

        let strategy = analysis.strategy(patterns, threads, true)?;
        let mut team = Team::assemble((workers, has_accumulator), &strategy, threads, executor)?;
        let mut finders = team.workers.iter_mut().map(|worker| &mut worker.finder);
        let (offsets, nnz) =
            super::analysis::count(&strategy, &mut finders, bands.clone(), executor)?;
        check_size::<T, I>(nnz, limit)?;
        let (mut indices, mut values) = (
            zeroed_on(nnz as usize, executor)?,
            zeroed_on(nnz as usize, executor)?,
        );
        let out = Output {
            cols: Columns::Wanted(&mut indices),
            values: &mut values,
        };
        team.fill(operands, (&offsets, out), bands, executor)?;
        *workers = team.workers;
        Ok(Csr::trusted(shape, offsets, indices, values))
    }

    /// Overwrites the `values` of a product whose pattern an earlier run has found.
    pub(super) fn refill(
        &mut self,
        (pattern, values): (PatternView<'_, I>, &mut [T]),
        factors: [CsrView<'_, T, I>; 2],
        executor: &dyn Executor,
    ) -> Result<()> {
        let Self {
            analysis,
            workers,
            has_accumulator,
        } = self;
        let operands = Operands::new(factors);
        let work_before = |row| analysis.work_before(operands.patterns().a(), row);
        let bands = Bands::new(pattern.shape().0, executor, &work_before);
        let threads = bands.len().min(executor.threads()).max(1);
        let strategy = analysis.strategy(*operands.patterns(), threads, false)?;
        let mut team = Team::assemble((workers, has_accumulator), &strategy, threads, executor)?;
        let out = Output {
            cols: Columns::Known(pattern.indices()),
            values,
        };
        team.fill(operands, (pattern.offsets(), out), bands, executor)?;
        *workers = team.workers;
        Ok(())
    }
}

/// The workers of one run. They are taken out of the plan and put back only if the run succeeds,
/// since a pass that fails may leave their scratch dirty.
struct Team<'a, T: Scalar, I> {
    strategy: &'a Strategy<'a, I>,
    workers: Vec<Worker<T, I>>,
}

impl<'a, T: Scalar, I: SparseIndex> Team<'a, T, I> {
    fn assemble(
        (kept, have_accumulators): (&mut Vec<Worker<T, I>>, &mut bool),
        strategy: &'a Strategy<'a, I>,
        threads: usize,
        executor: &dyn Executor,
    ) -> Result<Self> {
        let mut workers = core::mem::take(kept);
        if core::mem::replace(have_accumulators, strategy.has_accumulator)
            != strategy.has_accumulator
        {
            workers.clear();
        }
        // Clearing the scratch of sixteen threads on one can take longer than the product.
        let mut recruits = collect((workers.len()..threads).map(|_| None))?;
        try_share(executor, &mut recruits.iter_mut(), &|recruit| {
            *recruit = Some(Worker::new(strategy)?);
            Ok(())
        })?;
        workers.extend(recruits.into_iter().flatten());
        Ok(Self { strategy, workers })
    }

    fn fill(
        &mut self,
        operands: Operands<'_, T, I>,
        (offsets, Output { mut cols, values }): (&[I], Output<'_, T, I>),
        bands: Bands<'_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (strategy, [a, b]) = (self.strategy, *operands.views());
        let product = match strategy.kernel {
            SpgemmKernel::Dense => {
                dense::product([a, b], (strategy.isa, strategy.memory_limit), executor)?
            }
            _ => None,
        };
        let dense = product
            .as_deref()
            .map(|product| (product, dense::stride(b.shape(), b.values().len())));
        let (fill, outcome) = (
            Fill {
                strategy,
                operands,
                offsets,
                dense,
            },
            Outcome::default(),
        );
        let parts = with_entries(bands, offsets, values).map(|(rows, values)| {
            (
                rows,
                Output {
                    cols: cols.take(values.len()),
                    values,
                },
            )
        });
        executor.for_each_with(self.workers.iter_mut(), parts, |worker, (rows, out)| {
            if let Columns::Known(_) = out.cols {
                out.values.fill(T::ZERO);
            }
            if outcome.result().is_ok() {
                outcome.record(worker.fill(&fill, rows, out));
            }
        });
        outcome.result()
    }
}
