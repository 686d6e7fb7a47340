//! A matrix laid out for repeated products with vectors.
//!
//! The kernel is chosen from a sample of the rows, and its layout is built on all threads in at most
//! two passes. The layout then stands in for the matrix, of which the plan keeps only what the
//! layout lacks. DIA and BSR are fast as they are, and are only copied.

mod blocks;
mod diagonals;
mod layout;
mod part;
mod sliced;
mod slices;
mod stack;
mod strips;
mod sweep;

use core::fmt;

pub(crate) use layout::SpmvKernel;
use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, Serial};

use self::stack::Stack;
use super::{SpmvCall, block};
use crate::convert::{rows_as_csr, to_bsr, to_dia};
use crate::hypersparse::Renumbering;
use crate::memory::{check_limit, copy, copy_on};
use crate::selection::{KernelSet, Selected};
use crate::{
    Bsr, CsrCow, Dia, PatternCow, Result, SparseError, SparseIndex, SparseMatrix, SparseOptions,
    SparseTensor, SparseView, Structure,
};

/// Building a faster layout takes about as much time as that layout saves in this many products.
const RUNS_TO_REPAY: u64 = 40;

/// A matrix made ready for products with vectors, by
/// [`KernelDispatcher::plan_spmv`](crate::KernelDispatcher::plan_spmv). Printing the plan shows its
/// kernel and the reason for it, and measures the matrix's [`Structure`].
#[derive(Clone, Debug)]
pub struct SpmvPlan<'a, T: Element, I: SparseIndex = u32> {
    form: Form<'a, T, I>,
    selected: Selected<SpmvKernel>,
    isa: Isa,
    memory_limit: u64,
}

/// How a plan holds its matrix.
#[derive(Clone, Debug)]
enum Form<'a, T: Element, I> {
    Csr(CsrCow<'a, T, I>),
    /// DIA or BSR, which is a fast layout already.
    Copied(SparseMatrix<T, I>),
    LaidOut(Stack<'a, T, I>),
}

fn in_csr<'a, T: Element, I: SparseIndex>(
    a: &'a dyn SparseTensor<T, I>,
    options: &SparseOptions<'_>,
) -> Result<CsrCow<'a, T, I>> {
    rows_as_csr(a, 0..a.shape().0, options.executor, options.memory_limit)
}

type Chosen<'a, T, I> = (Selected<SpmvKernel>, Form<'a, T, I>);

impl<'a, T: Element, I: SparseIndex> Form<'a, T, I> {
    fn choose(
        a: &'a dyn SparseTensor<T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Chosen<'a, T, I>> {
        let as_csr = |selected| Ok((selected, Self::Csr(in_csr(a, options)?)));
        let forced = options.forced::<SpmvKernel>()?;
        if forced.is_none()
            && let Some(copied) = Self::copy_if_fast(a.as_sparse(), options)?
        {
            return Ok(copied);
        }
        let stack = match forced {
            Some(forced) if forced.kernel == SpmvKernel::Csr => return as_csr(forced),
            None if options.expected_runs < RUNS_TO_REPAY => {
                let reason = "too few runs are expected to repay another layout";
                return as_csr(SpmvKernel::Csr.because(reason));
            }
            _ => Stack::new(a, forced, options),
        };
        match stack {
            Err(SparseError::MemoryLimit { .. }) if forced.is_none() => {
                as_csr(SpmvKernel::Csr.because("another layout would pass the memory limit"))
            }
            _ => stack.map(|(selected, stack)| (selected, Self::LaidOut(stack))),
        }
    }

    /// A copy of DIA that lies mostly inside its matrix, or of BSR whose kernel is fast.
    fn copy_if_fast(
        a: SparseView<'_, T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Option<Chosen<'a, T, I>>> {
        let values = || {
            check_limit::<T>(a.values().len() as u64, options.memory_limit)?;
            copy_on(a.values(), options.executor)
        };
        let (kernel, matrix) = match a {
            SparseView::Dia(dia) if a.values().len() / 2 <= a.nnz() => {
                let own = Dia::trusted(a.shape(), copy(dia.offsets())?, values()?);
                (SpmvKernel::Diagonal, own.into())
            }
            SparseView::Bsr(bsr) if block::is_fast::<T>(bsr.block()) => {
                let (values, offsets, cols) =
                    (values()?, copy(bsr.offsets())?, copy(bsr.indices())?);
                let own = Bsr::trusted(a.shape(), bsr.block(), offsets, cols, values);
                (SpmvKernel::Block, own.into())
            }
            _ => return Ok(None),
        };
        let selected = kernel.because("the matrix is stored in this kernel's layout");
        Ok(Some((selected, Self::Copied(matrix))))
    }
}

impl<'a, T: Element, I: SparseIndex> SpmvPlan<'a, T, I> {
    pub(crate) fn new(a: &'a dyn SparseTensor<T, I>, options: &SparseOptions<'_>) -> Result<Self> {
        let (selected, form) = Form::choose(a, options)?;
        Ok(Self {
            form,
            selected,
            isa: options.isa,
            memory_limit: options.memory_limit,
        })
    }

    /// The matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        match &self.form {
            Form::Csr(a) => a.shape(),
            Form::Copied(a) => a.shape(),
            Form::LaidOut(stack) => stack.shape(),
        }
    }

    /// The matrix in CSR, read back from the layout if the plan has one.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn matrix(&self) -> Result<CsrCow<'_, T, I>> {
        match &self.form {
            Form::Csr(a) => Ok(a.view().into()),
            Form::Copied(a) => a.as_csr(),
            Form::LaidOut(stack) => Ok(stack.matrix(&Serial)?.into()),
        }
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
    /// If the matrix has a zero point, every kernel but `csr` takes its entries one at a time.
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
        match &self.form {
            Form::Csr(a) => call.run_csr(a.view()),
            Form::Copied(a) => _ = call.run_stored(a.as_sparse(), self.memory_limit)?,
            Form::LaidOut(stack) => stack.run(call),
        }
        Ok(())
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
        match &mut self.form {
            Form::LaidOut(stack) => stack.update(a, &options)?,
            Form::Csr(own) => {
                let new = in_csr(a, &options)?;
                own.pattern().view().check_same(new.pattern().view())?;
                own.adopt(new)?;
            }
            Form::Copied(own) => {
                let new = in_csr(a, &options)?;
                (own.as_csr()?.pattern().view()).check_same(new.pattern().view())?;
                *own = match own {
                    SparseMatrix::Bsr(old) => {
                        to_bsr(new.view(), old.block(), self.memory_limit)?.into()
                    }
                    _ => to_dia(new.view(), self.memory_limit)?.into(),
                };
            }
        }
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
            form: match self.form {
                Form::Csr(a) => Form::Csr(a.into_owned_within(self.memory_limit)?.into()),
                Form::Copied(a) => Form::Copied(a),
                Form::LaidOut(stack) => {
                    Form::LaidOut(stack.into_owned(executor, self.memory_limit)?)
                }
            },
            selected: self.selected,
            isa: self.isa,
            memory_limit: self.memory_limit,
        })
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmvPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.selected.fmt(f)?;
        let Form::LaidOut(stack) = &self.form else {
            return Ok(());
        };
        let rows = Renumbering::all(self.shape().0);
        let measure =
            |pattern: PatternCow<'_, I>| Structure::of_rows(pattern.view(), &rows, size_of::<T>());
        let structure = match stack.pattern(&Serial).and_then(measure) {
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
