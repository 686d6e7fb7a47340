//! Choosing a layout for repeated products with vectors.

use core::fmt;

use tilewise_core::simd::{Isa, Simd};
use tilewise_core::{Element, Epilogue, Executor};

use super::sliced::Sliced;
use super::sweep::{self, Sweep};
use super::{Input, Product, RowSums};
use crate::lanes::all_finite;
use crate::plan::{Choice, Kernels, kernels};
use crate::{
    Bsr, CsrCow, CsrView, Dia, Result, SparseError, SparseIndex, SparseOptions, SparseTensor,
    Structure,
};

kernels! {
    SpmvKernel of "SpMV" {
        Csr = "csr",
        Ell = "ell",
        Diagonal = "diagonal",
        Block = "block",
        Sweep = "sweep",
    }
}

/// Measuring a matrix and laying it out anew takes about as long as this many products save.
const RUNS_TO_REPAY: u64 = 100;
/// Each diagonal is a stream from memory, and the prefetchers lose track of many more than this.
const MAX_STREAMS: usize = 32;

/// A matrix made ready for products with vectors, by
/// [`KernelDispatcher::plan_spmv`](crate::KernelDispatcher::plan_spmv). Printing it explains it.
#[derive(Clone, Debug)]
pub struct SpmvPlan<'a, T: Element, I: SparseIndex = u32> {
    a: CsrCow<'a, T, I>,
    structure: Option<Structure>,
    choice: Choice<SpmvKernel>,
    layout: Layout<T, I>,
    isa: Isa,
}

#[derive(Clone, Debug)]
enum Layout<T: Element, I> {
    Csr,
    Ell(Sliced<T, I>),
    Diagonal(Dia<T, I>),
    Block(Bsr<T, I>),
    Sweep(Sweep<T>),
}

fn choose<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    structure: Option<&Structure>,
) -> (SpmvKernel, &'static str) {
    let Some(structure) = structure else {
        return (
            SpmvKernel::Csr,
            "too few runs are expected to repay another layout",
        );
    };
    if structure.block == (3, 3) && structure.block_fill >= 0.95 {
        (
            SpmvKernel::Block,
            "the entries fill blocks, which need one index each",
        )
    } else if structure
        .diagonals
        .is_some_and(|count| count <= MAX_STREAMS)
        && structure.diagonal_fill() >= 0.55
        && structure.shape.0 >= 64
    {
        (
            SpmvKernel::Diagonal,
            "the entries fill a few diagonals, which need no indices",
        )
    } else if sweep::suits(a) {
        (
            SpmvKernel::Sweep,
            "the columns are scattered over a long vector, which sorted bands read in order",
        )
    } else {
        (
            SpmvKernel::Ell,
            "rows sorted by length fill the vector lanes and spare the branches",
        )
    }
}

impl<T: Element, I: SparseIndex> Layout<T, I> {
    fn new(kernel: SpmvKernel, a: CsrView<'_, T, I>) -> Result<Self> {
        let layout = match kernel {
            SpmvKernel::Csr => Ok(Self::Csr),
            SpmvKernel::Ell => Sliced::new(a).map(Self::Ell),
            SpmvKernel::Diagonal => a.to_dia().map(Self::Diagonal),
            SpmvKernel::Block => a
                .to_bsr(crate::structure::best_block(a)?.0)
                .map(Self::Block),
            SpmvKernel::Sweep => Sweep::new(a).map(Self::Sweep),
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
        let structure = (options.expected_runs >= RUNS_TO_REPAY)
            .then(|| Structure::of(&a))
            .transpose()?;
        let choice = Choice::new(options, || choose(a.view(), structure.as_ref()))?;
        let layout = Layout::new(choice.kernel, a.view())?;
        Ok(Self {
            a,
            structure,
            choice,
            layout,
            isa: options.isa,
        })
    }

    /// The matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.a.shape()
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.choice.kernel.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.choice.reason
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
        let product = Product::new(y, self.shape(), x, epilogue, self.isa, executor)?;
        let exact = self.a.view();
        match &self.layout {
            _ if product.has_zero_points() => product.run(&exact),
            Layout::Csr => product.run(&exact),
            Layout::Ell(padded) => product.run(&Padded { padded, exact }),
            Layout::Diagonal(dia) => product.run(&Padded {
                padded: &dia.view(),
                exact,
            }),
            Layout::Block(bsr) => product.run(&Padded {
                padded: &bsr.view(),
                exact,
            }),
            Layout::Sweep(bands) => product.run_by::<{ sweep::HEIGHT }>(bands),
        }
        Ok(())
    }

    /// Takes the values of a matrix with the same pattern, in any format.
    ///
    /// # Errors
    /// If the pattern differs or memory runs out. The plan then keeps its old values.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>) -> Result<()> {
        let a = a.as_csr()?;
        self.a.check_pattern(a.view())?;
        let layout = Layout::new(self.choice.kernel, a.view())?;
        self.a.adopt_values(a)?;
        self.layout = layout;
        Ok(())
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpmvPlan<'static, T, I>> {
        let Self {
            a,
            structure,
            choice,
            layout,
            isa,
        } = self;
        Ok(SpmvPlan {
            a: a.into_owned()?.into(),
            structure,
            choice,
            layout,
            isa,
        })
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmvPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choice.fmt(f)?;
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
struct Padded<'a, K, T, I> {
    padded: &'a K,
    exact: CsrView<'a, T, I>,
}

impl<K: RowSums<T>, T: Element, I: SparseIndex> RowSums<T> for Padded<'_, K, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        self.padded.work_before(row)
    }

    fn cut_at(&self, row: usize) -> usize {
        self.padded.cut_at(row)
    }

    #[inline(always)]
    fn sum_rows<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        self.padded.sum_rows(simd, first, input, sums);
        if !all_finite(simd, sums) {
            redo(self.exact, first, input, sums);
        }
    }
}

#[cold]
fn redo<T: Element, I: SparseIndex>(
    a: CsrView<'_, T, I>,
    first: usize,
    input: Input<'_, T>,
    sums: &mut [T::Acc],
) {
    for (row, sum) in (first..).zip(sums).filter(|(_, sum)| !sum.is_finite()) {
        Isa::PORTABLE.run(super::SumRows(&a, row, input, core::slice::from_mut(sum)));
    }
}
