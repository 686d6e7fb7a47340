//! Choosing a kernel for a sparse product, and running its passes on threads.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::simd::Isa;
use tilewise_core::{Executor, Scalar};

use super::bitmap::Masks;
use super::forecast::Forecast;
use super::worker::{Count, Fill, Shared, Worker};
use super::{Operands, block, dense, one_pass, operands};
use crate::assemble::{accumulate, check_size, split_entries};
use crate::error::check_operand;
use crate::memory::zeroed;
use crate::plan::{Choice, Kernels, area, kernels};
use crate::split::{bands, cut, with_parts};
use crate::structure::repeated_rows;
use crate::{Csr, CsrCow, CsrView, Result, SparseIndex, SparseOptions, SparseTensor, SparseView};

kernels! {
    SpgemmKernel of "SpGEMM" {
        Adaptive = "adaptive",
        Accumulator = "accumulator",
        Hash = "hash",
        Merge = "merge",
        Block = "block",
        Diagonal = "diagonal",
        Dense = "dense",
    }
}

/// A sparse product, planned by [`KernelDispatcher::plan_spgemm`](crate::KernelDispatcher::plan_spgemm).
/// Printing it explains it.
///
/// The first run finds the result's pattern. The plan keeps it, and later runs compute only values.
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::{Csr, KernelDispatcher, SparseOptions, ops};
///
/// let a: Csr<f64> = ops::diags((3, 3), &[(1, &[2.0])])?;
/// let mut plan = KernelDispatcher::plan_spgemm(&a, &a, SparseOptions::new())?;
/// assert_eq!(plan.run(&Serial)?.get(0, 2), Some(4.0));
///
/// plan.update(&a.map(|value| 10.0 * value)?, &a)?;
/// assert_eq!(plan.run(&Serial)?.get(0, 2), Some(40.0));
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpgemmPlan<'a, T: Scalar, I: SparseIndex = u32> {
    operands: [CsrCow<'a, T, I>; 2],
    state: State<T, I>,
}

#[derive(Clone, Debug)]
struct State<T: Scalar, I> {
    /// The inner dimension of the caller's operands.
    depth: usize,
    forecast: Forecast,
    choice: Choice<SpgemmKernel>,
    memory_limit: u64,
    isa: Isa,
    /// See [`Shared::follows`].
    follows: Vec<bool>,
    /// Each thread's scratch, and how its last pass ended.
    workers: Vec<(Worker<T, I>, Result<()>)>,
    has_accumulator: bool,
    product: Option<Csr<T, I>>,
}

/// Whether `copies` dense accumulators are small, in themselves or beside the matrices.
fn affords_accumulators(forecast: &Forecast, copies: usize) -> bool {
    const ALWAYS_AFFORDABLE: usize = 1 << 14;
    /// An accumulator's stamps are cleared every 65,535 rows, which a wider one would make dear.
    const WIDEST: usize = 1 << 24;

    let width = forecast.b.shape.1;
    width <= ALWAYS_AFFORDABLE
        || (width <= WIDEST && (width as u64).saturating_mul(copies as u64) <= forecast.size())
}

fn choose(forecast: &Forecast) -> (SpgemmKernel, &'static str) {
    let Forecast { a, b, products, .. } = forecast;
    let is_full = forecast.nnz as f64 >= 0.7 * area((a.shape.0, b.shape.1)) as f64;
    if is_full
        && b.density() >= 0.13
        && a.nnz / 8 >= a.shape.1
        && b.shape.1 >= 8
        && *products >= 1 << 12
    {
        (
            SpgemmKernel::Dense,
            "so few of B's positions are empty that skipping them costs more than it saves",
        )
    } else if forecast.runs_on >= 0.6 && *products <= 1024 * a.shape.0 as u64 {
        (
            SpgemmKernel::Diagonal,
            "the diagonals run on from row to row, so most rows need no search for their columns",
        )
    } else if a.repeated_rows >= 0.3
        && *products >= 8 * a.nnz as u64
        && affords_accumulators(forecast, 4 * block::HEIGHT)
    {
        (
            SpgemmKernel::Block,
            "neighbouring rows have the same columns, and multiply as dense blocks",
        )
    } else if affords_accumulators(forecast, 1) {
        (
            SpgemmKernel::Adaptive,
            "short rows are merged, and the others summed in a dense accumulator",
        )
    } else {
        (
            SpgemmKernel::Adaptive,
            "short rows are merged, and the others hashed, since the result is very wide",
        )
    }
}

impl<'a, T: Scalar, I: SparseIndex> SpgemmPlan<'a, T, I> {
    pub(crate) fn new(
        a: SparseView<'a, T, I>,
        b: SparseView<'a, T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let depth = a.shape().1;
        let operands = operands::in_csr(a, b)?;
        let [a, b] = operands.each_ref().map(|operand| operand.view());
        let forecast = Forecast::new(Operands::new(a, b))?;
        let choice = Choice::new(options, || choose(&forecast))?;
        let (rows, width) = (a.shape().0, b.shape().1);
        let storage = match choice.kernel {
            SpgemmKernel::Accumulator => width as u64,
            SpgemmKernel::Block => area((block::HEIGHT, width)),
            SpgemmKernel::Dense => [(rows, width), b.shape()]
                .into_iter()
                .map(area)
                .fold(0, u64::saturating_add),
            _ => 0,
        };
        choice.check_storage::<T>(storage, forecast.size())?;
        let follows = match choice.kernel {
            SpgemmKernel::Block => repeated_rows(b, 0)?,
            SpgemmKernel::Diagonal => repeated_rows(b, 1)?,
            _ => Vec::new(),
        };
        let state = State {
            depth,
            forecast,
            choice,
            memory_limit: options.memory_limit,
            isa: options.isa,
            follows,
            workers: Vec::new(),
            has_accumulator: false,
            product: None,
        };
        Ok(Self { operands, state })
    }

    /// The result's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.operands[0].shape().0, self.operands[1].shape().1)
    }

    /// The number of multiplications that the product takes.
    pub fn products(&self) -> u64 {
        self.state.forecast.products
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.state.choice.kernel.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.state.choice.reason
    }

    /// Computes the product, which the plan keeps until its next run.
    ///
    /// # Errors
    /// If the result does not fit its index type, the memory limit or memory. That is found before
    /// it is allocated.
    pub fn run(&mut self, executor: &dyn Executor) -> Result<CsrView<'_, T, I>> {
        let product = self.compute(executor)?;
        Ok(self.state.product.insert(product).view())
    }

    /// Computes the product and gives it up.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn into_product(mut self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        self.compute(executor)
    }

    fn compute(&mut self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        let operands = self.operands.each_ref().map(|operand| operand.view());
        // A pass that fails may leave scratch half used.
        self.state
            .compute(operands, executor)
            .inspect_err(|_| self.state.workers.clear())
    }

    /// Takes the values of operands with the same patterns, in any formats.
    ///
    /// # Errors
    /// If a pattern differs, which leaves the plan as it was, or if memory runs out.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>, b: &dyn SparseTensor<T, I>) -> Result<()> {
        check_operand("the new A", a.shape(), (self.shape().0, self.state.depth))?;
        check_operand("the new B", b.shape(), (self.state.depth, self.shape().1))?;
        let new = operands::in_csr(a.as_sparse(), b.as_sparse())?;
        self.operands
            .iter()
            .zip(&new)
            .try_for_each(|(old, new)| old.check_pattern(new.view()))?;
        self.operands
            .iter_mut()
            .zip(new)
            .try_for_each(|(old, new)| old.adopt_values(new))
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpgemmPlan<'static, T, I>> {
        let [a, b] = self.operands;
        Ok(SpgemmPlan {
            operands: [a.into_owned()?.into(), b.into_owned()?.into()],
            state: self.state,
        })
    }
}

impl<T: Scalar, I: SparseIndex> State<T, I> {
    fn compute(
        &mut self,
        [a, b]: [CsrView<'_, T, I>; 2],
        executor: &dyn Executor,
    ) -> Result<Csr<T, I>> {
        let (forecast, kernel, isa) = (&self.forecast, self.choice.kernel, self.isa);
        let shape = (a.shape().0, b.shape().1);
        let work_before = |row: usize| {
            forecast
                .products_before(a.offsets()[row].index())
                .saturating_add(a.work_before(row))
                .saturating_mul(4)
        };
        let bands = bands(shape.0, executor, work_before);
        let threads = bands.len().min(executor.threads()).max(1);
        let has_accumulator = match kernel {
            SpgemmKernel::Hash | SpgemmKernel::Merge => false,
            SpgemmKernel::Adaptive | SpgemmKernel::Diagonal => {
                affords_accumulators(forecast, threads)
            }
            SpgemmKernel::Accumulator | SpgemmKernel::Block | SpgemmKernel::Dense => true,
        };
        let known = self.product.take();
        let is_known = known.is_some();
        let repays_masks =
            forecast.entries_per_word >= 1.5 && forecast.products >= 8 * forecast.b.nnz as u64;
        let is_plain = has_accumulator
            && matches!(kernel, SpgemmKernel::Adaptive | SpgemmKernel::Accumulator)
            && forecast.is_light();
        let surely_fits = check_size::<T, I>(forecast.products, self.memory_limit).is_ok();
        if is_plain && !is_known && surely_fits && one_pass::suits(forecast, threads) {
            let bands = cut(shape.0, threads, work_before);
            return one_pass::product(Operands::new(a, b), forecast, bands, isa, executor);
        }
        let masks = (has_accumulator && repays_masks && !is_known && !is_plain)
            .then(|| Masks::new(b))
            .transpose()?;
        let mut shared = Shared {
            operands: Operands::new(a, b),
            kernel,
            has_accumulator,
            is_plain,
            masks: masks.as_ref(),
            follows: &self.follows,
            dense: None,
        };

        let workers = &mut self.workers;
        if core::mem::replace(&mut self.has_accumulator, has_accumulator) != has_accumulator {
            workers.clear();
        }
        while workers.len() < threads {
            workers.push((Worker::new(&shared)?, Ok(())));
        }

        let (offsets, mut indices, mut values) = match known {
            Some(product) => product.into_parts(),
            None => {
                // Counting a result that is far too large could take minutes.
                if !surely_fits {
                    check_size::<T, I>(shared.operands.fewest_entries(), self.memory_limit)?;
                }
                let mut offsets: Vec<I> = zeroed(shape.0 + 1)?;
                let parts = with_parts(bands.clone(), &mut offsets[1..]);
                executor.for_each_with(
                    workers.iter_mut(),
                    parts,
                    |(worker, outcome), (rows, lengths)| {
                        *outcome = outcome.and_then(|()| {
                            isa.run(Count {
                                shared: &shared,
                                worker,
                                rows,
                                lengths,
                            })
                        });
                    },
                );
                workers.iter().try_for_each(|worker| worker.1)?;
                let nnz = accumulate(&mut offsets);
                check_size::<T, I>(nnz, self.memory_limit)?;
                (offsets, zeroed(nnz as usize)?, zeroed(nnz as usize)?)
            }
        };

        let dense = (kernel == SpgemmKernel::Dense)
            .then(|| dense::product([a, b], isa, executor))
            .transpose()?
            .flatten();
        shared.dense = dense.as_deref().map(|product| (product, dense::stride(b)));
        let parts = split_entries(bands, &offsets, &mut indices, &mut values);
        executor.for_each_with(workers.iter_mut(), parts, |(worker, outcome), band| {
            if is_known {
                band.values.fill(T::ZERO);
            }
            *outcome = outcome.and_then(|()| {
                isa.run(Fill {
                    shared: &shared,
                    worker,
                    offsets: &offsets,
                    band,
                    is_known,
                })
            });
        });
        workers.iter().try_for_each(|worker| worker.1)?;
        Ok(Csr::trusted(shape, offsets, indices, values))
    }
}

impl<T: Scalar, I: SparseIndex> fmt::Display for SpgemmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State {
            choice,
            forecast:
                Forecast {
                    a,
                    b,
                    products,
                    nnz,
                    runs_on,
                    ..
                },
            ..
        } = &self.state;
        write!(
            f,
            "{choice}\n  A: {a}\n  B: {b}\n  {products} products for about {nnz} entries"
        )?;
        if *runs_on > 0.0 {
            write!(
                f,
                ", with diagonals that run on in {:.0}% of the rows",
                100.0 * runs_on
            )?;
        }
        Ok(())
    }
}
