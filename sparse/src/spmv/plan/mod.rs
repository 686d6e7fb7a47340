//! A matrix laid out for repeated products with vectors.
//!
//! The kernel is chosen from a sample of the rows, and its layout is built on all threads in at most
//! two passes. The layout then stands in for the matrix, of which the plan keeps only what the
//! layout lacks.

mod blocks;
mod diagonals;
mod layout;
mod padded;
mod sliced;
mod slices;
mod source;
mod sweep;

use core::fmt;

pub(crate) use layout::SpmvKernel;
use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, Serial};

use self::layout::Layout;
use self::padded::Padded;
use self::source::Source;
use super::SpmvCall;
use crate::convert::{csr_within, transposed};
use crate::hypersparse::Renumbering;
use crate::selection::{KernelSet, Selected};
use crate::{
    CsrCow, CsrView, Result, SparseError, SparseIndex, SparseOptions, SparseTensor, SparseView,
    Structure,
};

/// Building a faster layout takes about as much time as that layout saves in this many products.
const RUNS_TO_REPAY: u64 = 40;

/// A matrix made ready for products with vectors, by
/// [`KernelDispatcher::plan_spmv`](crate::KernelDispatcher::plan_spmv). Printing the plan shows its
/// kernel and the reason for it, and measures the matrix's [`Structure`].
#[derive(Clone, Debug)]
pub struct SpmvPlan<'a, T: Element, I: SparseIndex = u32> {
    source: Source<'a, T, I>,
    selected: Selected<SpmvKernel>,
    layout: Layout<T, I>,
    isa: Isa,
    memory_limit: u64,
}

/// The matrix in CSR. CSC is transposed on the options' threads.
fn in_csr<'a, T: Element, I: SparseIndex>(
    a: &'a dyn SparseTensor<T, I>,
    options: &SparseOptions<'_>,
) -> Result<CsrCow<'a, T, I>> {
    match a.as_sparse() {
        SparseView::Csc(csc) => {
            let transpose = SparseView::Csr(csc.transposed());
            transposed(transpose, options.executor, options.memory_limit)
        }
        _ => csr_within(a, options.memory_limit),
    }
}

impl<'a, T: Element, I: SparseIndex> SpmvPlan<'a, T, I> {
    pub(crate) fn new(a: &'a dyn SparseTensor<T, I>, options: &SparseOptions<'_>) -> Result<Self> {
        let a = in_csr(a, options)?;
        let as_it_is = |reason| (SpmvKernel::Csr.because(reason), Layout::Csr);
        let (selected, layout) = match options.forced::<SpmvKernel>()? {
            Some(forced) => (forced, Layout::new(forced.kernel, a.view(), options)?),
            None if options.expected_runs < RUNS_TO_REPAY => {
                as_it_is("too few runs are expected to repay another layout")
            }
            None => match Layout::choose(a.view(), options) {
                Err(SparseError::MemoryLimit { .. }) => {
                    as_it_is("another layout would pass the memory limit")
                }
                chosen => chosen?,
            },
        };
        Ok(Self {
            source: Source::new(a, &layout),
            selected,
            layout,
            isa: options.isa,
            memory_limit: options.memory_limit,
        })
    }

    /// The matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.source.shape()
    }

    /// The matrix in CSR, read back from the layout if the plan has kept no other copy.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn matrix(&self) -> Result<CsrCow<'_, T, I>> {
        self.source.recover(&self.layout, &Serial)
    }

    /// The matrix, if the plan has kept it. It always keeps one of integers.
    pub(crate) fn kept_matrix(&self) -> Option<CsrView<'_, T, I>> {
        self.source.matrix()
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.selected.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.selected.reason
    }

    /// `y = alpha · A·x + beta · y`, or whatever else the epilogue says. It allocates nothing.
    ///
    /// An epilogue with zero points always runs on the `csr` kernel.
    ///
    /// # Errors
    /// If a vector has the wrong length, or the epilogue does not suit `y`.
    pub fn run<O: Element<Acc = T::Acc>>(
        &self,
        y: &mut [O],
        x: &[T],
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let call = SpmvCall::new(y, self.shape(), x, epilogue, self.isa, executor)?;
        self.finish(call);
        Ok(())
    }

    fn finish(&self, call: SpmvCall<'_, T>) {
        let run_padded = |call: SpmvCall<'_, T>, sums| {
            call.run(&Padded::new(sums, &self.layout, self.source.outline()));
        };
        let (dia, bsr);
        match (&self.layout, self.source.matrix()) {
            (Layout::Csr, Some(a)) => call.run_csr(a),
            (_, Some(a)) if T::DTYPE.is_integer() && call.has_zero_points() => call.run_csr(a),
            (Layout::Csr, None) => unreachable!("the `csr` kernel keeps its matrix"),
            (Layout::Sweep(bands), _) => call.run(bands),
            (Layout::Ell(sliced), _) => run_padded(call, sliced),
            (Layout::Diagonal(owned), _) => {
                dia = owned.view();
                run_padded(call, &dia);
            }
            (Layout::Block(owned), _) => {
                bsr = owned.view();
                run_padded(call, &bsr);
            }
        }
    }

    /// Takes the values of a matrix with the same pattern, in any format. If it shares the plan's
    /// [`Pattern`](crate::Pattern), no indices are compared.
    ///
    /// # Errors
    /// If the pattern differs or memory runs out. The plan then keeps its old values.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>) -> Result<()> {
        self.update_on(a, &Serial)
    }

    /// [`update`](Self::update) on the executor's threads.
    ///
    /// # Errors
    /// As for `update`.
    pub fn update_on(&mut self, a: &dyn SparseTensor<T, I>, executor: &dyn Executor) -> Result<()> {
        let options = SparseOptions::new()
            .with_memory_limit(self.memory_limit)
            .with_executor(executor);
        let a = in_csr(a, &options)?;
        let own = self.source.pattern(&self.layout, executor)?;
        own.view().check_same(a.pattern().view())?;
        drop(own);
        let layout = Layout::new(self.selected.kernel, a.view(), &options)?;
        self.source.adopt(a, &layout, executor)?;
        self.layout = layout;
        Ok(())
    }

    /// The same plan, with a copy of whatever it borrowed and still needs.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpmvPlan<'static, T, I>> {
        self.into_owned_on(&Serial)
    }

    pub(crate) fn into_owned_on(self, executor: &dyn Executor) -> Result<SpmvPlan<'static, T, I>> {
        Ok(SpmvPlan {
            source: self
                .source
                .into_owned(&self.layout, executor, self.memory_limit)?,
            selected: self.selected,
            layout: self.layout,
            isa: self.isa,
            memory_limit: self.memory_limit,
        })
    }

    fn structure(&self) -> Result<Structure> {
        let pattern = self.source.pattern(&self.layout, &Serial)?;
        let rows = Renumbering::all(self.shape().0);
        Structure::of_rows(pattern.view(), &rows, size_of::<T>())
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmvPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.selected.fmt(f)?;
        if matches!(self.layout, Layout::Csr) {
            return Ok(());
        }
        let structure = match self.structure() {
            Ok(structure) => structure,
            Err(error) => return write!(f, "\n  A is not measured: {error}"),
        };
        write!(f, "\n  A: {structure}")?;
        if let Some(count) = structure.diagonals {
            let percent = 100.0 * structure.diagonal_fill();
            write!(f, "\n  {count} diagonals, {percent:.0}% full")?;
        }
        if let (height @ 2.., width) = structure.block {
            let percent = 100.0 * structure.block_fill;
            write!(f, "\n  {height}×{width} blocks, {percent:.0}% full")?;
        }
        Ok(())
    }
}
