//! Choosing a layout for repeated products with vectors.

use core::fmt;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor};

use super::sliced::Sliced;
use super::sweep::{self, Sweep};
use super::{Input, RowSums, SpmvCall};
use crate::convert::{csr_within, to_bsr, to_dia};
use crate::hypersparse::Renumbering;
use crate::lanes::all_finite;
use crate::long_sum::first_long_row;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::structure::best_block;
use crate::{
    Bsr, CsrCow, CsrView, Dia, PatternView, Result, SparseError, SparseIndex, SparseOptions,
    SparseTensor, Structure,
};

kernel_set! {
    SpmvKernel of "SpMV" {
        Csr = "csr",
        Ell = "ell",
        Diagonal = "diagonal",
        Block = "block",
        Sweep = "sweep",
    }
}

/// Measuring a matrix and converting it to a faster layout takes about as much time as that layout
/// saves in this many products.
const RUNS_TO_REPAY: u64 = 100;
/// Each diagonal is a stream from memory, and the prefetchers lose track of many more than this.
const MAX_STREAMS: usize = 32;

/// A matrix made ready for products with vectors, by
/// [`KernelDispatcher::plan_spmv`](crate::KernelDispatcher::plan_spmv). Printing the plan shows its
/// kernel and the reason for it.
#[derive(Clone, Debug)]
pub struct SpmvPlan<'a, T: Element, I: SparseIndex = u32> {
    a: CsrCow<'a, T, I>,
    structure: Option<Structure>,
    selected: Selected<SpmvKernel>,
    layout: Layout<T, I>,
    isa: Isa,
    memory_limit: u64,
}

#[derive(Clone, Debug)]
enum Layout<T: Element, I> {
    Csr,
    /// The flag says whether the layout has left out any row for being too long.
    Ell(Sliced<T, I>, bool),
    Diagonal(Dia<T, I>),
    Block(Bsr<T, I>),
    Sweep(Sweep<T>),
}

fn choose<I: SparseIndex>(
    a: PatternView<'_, I>,
    value_bytes: usize,
    structure: Option<&Structure>,
) -> Selected<SpmvKernel> {
    let Some(structure) = structure else {
        return SpmvKernel::Csr.because("too few runs are expected to repay another layout");
    };
    if structure.block == (3, 3) && structure.block_fill >= 0.95 {
        SpmvKernel::Block.because("the entries fill blocks, which need one index each")
    } else if structure
        .diagonals
        .is_some_and(|count| count <= MAX_STREAMS)
        && structure.diagonal_fill() >= 0.55
        && structure.shape.0 >= 64
    {
        SpmvKernel::Diagonal.because("the entries fill a few diagonals, which need no indices")
    } else if sweep::suits(a, value_bytes) {
        SpmvKernel::Sweep.because(
            "the columns are scattered over a long vector, which sorted bands read in order",
        )
    } else {
        SpmvKernel::Ell
            .because("rows sorted by length fill the vector lanes and spare the branches")
    }
}

impl<T: Element, I: SparseIndex> Layout<T, I> {
    fn new(kernel: SpmvKernel, a: CsrView<'_, T, I>, limit: u64) -> Result<Self> {
        let layout = match kernel {
            SpmvKernel::Csr => Ok(Self::Csr),
            SpmvKernel::Ell => {
                let long_row =
                    first_long_row(a.offsets(), 0..a.shape().0, Sliced::<T, I>::LONGEST_ROW);
                Ok(Self::Ell(Sliced::new(a, limit)?, long_row.is_some()))
            }
            SpmvKernel::Diagonal => to_dia(a, limit).map(Self::Diagonal),
            SpmvKernel::Block => {
                to_bsr(a, best_block(*a.pattern(), size_of::<T>())?.0, limit).map(Self::Block)
            }
            SpmvKernel::Sweep => Sweep::new(a, limit).map(Self::Sweep),
        };
        layout.map_err(|error| match error {
            SparseError::BlowUp { bytes, .. } => SparseError::UnfitKernel {
                kernel: kernel.name(),
                bytes,
            },
            error => error,
        })
    }
}

impl<'a, T: Element, I: SparseIndex> SpmvPlan<'a, T, I> {
    pub(crate) fn new(a: CsrCow<'a, T, I>, options: &SparseOptions<'_>) -> Result<Self> {
        let (pattern, memory_limit) = (a.pattern().view(), options.memory_limit);
        let structure = (options.expected_runs >= RUNS_TO_REPAY)
            .then(|| Structure::of_rows(pattern, &Renumbering::all(a.shape().0), size_of::<T>()))
            .transpose()?;
        let mut selected =
            options.select(|| choose(pattern, size_of::<T>(), structure.as_ref()))?;
        let layout = match Layout::new(selected.kernel, a.view(), memory_limit) {
            Err(SparseError::MemoryLimit { .. }) if options.is_automatic() => {
                selected = SpmvKernel::Csr.because("another layout would pass the memory limit");
                Layout::Csr
            }
            layout => layout?,
        };
        Ok(Self {
            a,
            structure,
            selected,
            layout,
            isa: options.isa,
            memory_limit,
        })
    }

    /// The matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.a.shape()
    }

    /// The matrix, in CSR.
    pub fn matrix(&self) -> CsrView<'_, T, I> {
        self.a.view()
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
        self.finish(SpmvCall::new(
            y,
            self.shape(),
            x,
            epilogue,
            self.isa,
            executor,
        )?);
        Ok(())
    }

    fn finish(&self, call: SpmvCall<'_, T>) {
        let exact = self.a.view();
        match &self.layout {
            _ if call.has_zero_points() => call.run(&exact),
            Layout::Csr => call.run(&exact),
            Layout::Ell(sliced, omits_rows) => call.run(&Padded {
                longest_row: omits_rows.then_some(Sliced::<T, I>::LONGEST_ROW),
                ..Padded::new(sliced, exact)
            }),
            Layout::Diagonal(dia) => call.run(&Padded::new(&dia.view(), exact)),
            Layout::Block(bsr) => call.run(&Padded::new(&bsr.view(), exact)),
            Layout::Sweep(bands) => call.run(bands),
        }
    }

    /// Takes the values of a matrix with the same pattern, in any format. If it shares the plan's
    /// [`Pattern`](crate::Pattern), no indices are compared.
    ///
    /// # Errors
    /// If the pattern differs or memory runs out. The plan then keeps its old values.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>) -> Result<()> {
        let a = csr_within(a, self.memory_limit)?;
        self.a.pattern().view().check_same(a.pattern().view())?;
        let layout = Layout::new(self.selected.kernel, a.view(), self.memory_limit)?;
        self.a.adopt(a)?;
        self.layout = layout;
        Ok(())
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpmvPlan<'static, T, I>> {
        Ok(SpmvPlan {
            a: self.a.into_owned_within(self.memory_limit)?.into(),
            structure: self.structure,
            selected: self.selected,
            layout: self.layout,
            isa: self.isa,
            memory_limit: self.memory_limit,
        })
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmvPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.selected.fmt(f)?;
        let Some(structure) = &self.structure else {
            return Ok(());
        };
        write!(f, "\n  A: {structure}")?;
        if let Some(count) = structure.diagonals {
            write!(
                f,
                "\n  {count} diagonals, {:.0}% full",
                100.0 * structure.diagonal_fill()
            )?;
        }
        if let (height @ 2.., width) = structure.block {
            write!(
                f,
                "\n  {height}×{width} blocks, {:.0}% full",
                100.0 * structure.block_fill
            )?;
        }
        Ok(())
    }
}

/// A layout with zeros that the matrix does not have. Against an infinity they would make a NaN,
/// so every row whose sum is not finite is summed again from its true entries.
struct Padded<'a, T: Element, I> {
    padded: &'a dyn RowSums<T>,
    exact: CsrView<'a, T, I>,
    /// The layout has left out the rows that are longer than this.
    longest_row: Option<usize>,
}

impl<'a, T: Element, I: SparseIndex> Padded<'a, T, I> {
    fn new(padded: &'a dyn RowSums<T>, exact: CsrView<'a, T, I>) -> Self {
        Self {
            padded,
            exact,
            longest_row: None,
        }
    }
}

impl<T: Element, I: SparseIndex> RowSums<T> for Padded<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        match self.longest_row {
            Some(_) => self.exact.work_before(row),
            None => self.padded.work_before(row),
        }
    }

    fn cut_at(&self, row: usize) -> usize {
        self.padded.cut_at(row)
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let mut rows = first..first + sums.len();
        self.padded.sum_rows(first, input, sums);
        if !all_finite(input.isa, sums) {
            for row in rows.clone() {
                if !sums[row - first].is_finite() {
                    self.exact
                        .sum_rows(row, input, &mut sums[row - first..][..1]);
                }
            }
        }
        while let Some(longest) = self.longest_row
            && let Some(row) = first_long_row(self.exact.offsets(), rows.clone(), longest)
        {
            self.exact
                .sum_rows(row, input, &mut sums[row - first..][..1]);
            rows.start = row + 1;
        }
    }
}
