//! Sparse times vector. A kernel only sums rows; `call` cuts the work and applies the epilogue.

mod block;
mod call;
#[cfg(feature = "alloc")]
mod columns;
mod csr;
mod diagonal;
mod ell;
mod entries;
#[cfg(feature = "alloc")]
mod pattern;
#[cfg(feature = "alloc")]
mod plan;
mod ragged;
#[cfg(feature = "alloc")]
mod ragged_columns;
#[cfg(feature = "alloc")]
mod scatter;

use core::ops::Range;

pub(crate) use call::SpmvCall;
#[cfg(feature = "alloc")]
pub(crate) use plan::SpmvKernel;
#[cfg(feature = "alloc")]
pub use plan::SpmvPlan;
use tilewise_core::simd::{IS_MICROCONTROLLER, Isa, Kernel, Simd};
use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};

use crate::lanes::WINDOW;
use crate::long_sum::{needs_blocks, sum_in_blocks};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::{DiaView, Result, SparseIndex, SparseTensor, SparseView, microcontroller};

kernel_set! {
    /// The kernels that take a matrix as it is stored.
    StoredKernel of "SpMV" {
        Csr = "csr",
        Ell = "ell",
        Diagonal = "diagonal",
        Block = "block",
        Scatter = "scatter",
    }
}

/// `y = alpha · a · x + beta · y`, or whatever else the epilogue says, with `a` as it is stored.
///
/// It needs no heap. Where there is one, it is used only for CSC, and for COO that is not
/// canonical. For many products with one matrix, a plan is faster.
///
/// ```
/// use tilewise_core::{Epilogue, Serial};
/// use tilewise_sparse::{CsrView, spmv};
///
/// let a: CsrView<f32> = CsrView::from_slices((2, 3), &[0, 2, 3], &[0, 2, 1], &[5.0, 7.0, 9.0])?;
/// let mut y = [0.0f32; 2];
/// spmv(&mut y, &a, &[1.0, 10.0, 100.0], &Epilogue::new(), &Serial)?;
/// assert_eq!(y, [705.0, 90.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If a vector has the wrong length, the epilogue does not suit `y`, or memory runs out.
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn spmv<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    y: &mut [O],
    a: &(impl SparseTensor<T, I> + ?Sized),
    x: &[T],
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    spmv_within(y, a, x, epilogue, executor, u64::MAX).map(drop)
}

/// [`spmv`], which allocates no array of more than `memory_limit` bytes and says which kernel ran.
///
/// # Errors
/// As for [`spmv`], and if the limit is too low.
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn spmv_within<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    y: &mut [O],
    a: &(impl SparseTensor<T, I> + ?Sized),
    x: &[T],
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
    memory_limit: u64,
) -> Result<Selected> {
    let a = a.as_sparse();
    if const { IS_MICROCONTROLLER } {
        let (y, x) = (
            MatrixViewMut::column_vector(y),
            MatrixView::column_vector(x),
        );
        if let Some(outcome) =
            microcontroller::multiply::<_, _, _, true>(y, &a, x, epilogue, executor)
        {
            return outcome.map(|()| microcontroller::selected("SpMV"));
        }
    }
    let call = SpmvCall::new(y, a.shape(), x, epilogue, Isa::detect(), executor)?;
    // When this is inlined into a caller with a known format, the kernels of the other formats are
    // not linked.
    let kernel = match a {
        SparseView::Csr(csr) => {
            call.run_csr(csr);
            StoredKernel::Csr
        }
        _ => call.run_stored(a, memory_limit)?,
    };
    Ok(kernel.selected())
}

impl StoredKernel {
    #[inline]
    pub(crate) fn selected(self) -> Selected {
        self.because("with no plan, the matrix is read as it is stored")
            .erased()
    }
}

impl<T: Element> SpmvCall<'_, T> {
    #[cfg_attr(not(feature = "alloc"), expect(unused_variables))]
    pub(crate) fn run_stored<I: SparseIndex>(
        self,
        a: SparseView<'_, T, I>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let diagonals;
        let (layout, kernel): (&dyn RowSums<T>, _) = match &a {
            SparseView::Csr(csr) => {
                self.run_csr(*csr);
                return Ok(StoredKernel::Csr);
            }
            SparseView::Coo(coo) if coo.is_canonical() && coo.values().len() <= I::MAX => {
                (coo, StoredKernel::Csr)
            }
            #[cfg(feature = "alloc")]
            SparseView::Coo(coo) if !coo.is_canonical() => {
                return self.scatter_triplets(*coo, limit);
            }
            #[cfg(feature = "alloc")]
            SparseView::Csc(csc) => return self.scatter_columns(*csc, limit),
            _ if self.input.has_matrix_zero_point() => (&a, StoredKernel::Scatter),
            SparseView::Bsr(bsr) if block::suits::<T>(bsr.block()) => (bsr, StoredKernel::Block),
            SparseView::Ell(ell) if !self.has_zero_points() => (ell, StoredKernel::Ell),
            SparseView::Dia(dia) => {
                // DIA has no indices, so one kernel serves every index type.
                diagonals = DiaView::<T>::trusted(dia.shape(), dia.offsets(), dia.values());
                (&diagonals, StoredKernel::Diagonal)
            }
            _ => (&a, StoredKernel::Scatter),
        };
        self.run(layout);
        Ok(kernel)
    }
}

/// The dense operand of a kernel, and the instructions to read it with.
#[derive(Clone, Copy)]
struct Input<'a, T: Element> {
    x: &'a [T],
    /// What to subtract from the matrix's values and from `x`. Only some kernels support them.
    zero_points: [T::Acc; 2],
    isa: Isa,
}

impl<T: Element> Input<'_, T> {
    /// Whether the matrix has a zero point. A layout's padding then no longer stands for zero.
    fn has_matrix_zero_point(&self) -> bool {
        T::DTYPE.is_integer() && self.zero_points[0] != T::Acc::ZERO
    }
}

/// A layout that can sum the products of its rows with a vector.
trait RowSums<T: Element>: Sync {
    /// The work of the rows above `row`, in multiply-adds on CSR entries.
    fn work_before(&self, row: usize) -> u64;

    /// Whether a window has [`TALL_WINDOW`](call::TALL_WINDOW) rows, and not [`WINDOW`].
    #[cfg(feature = "alloc")]
    fn has_tall_windows(&self) -> bool {
        false
    }

    /// The last row, up to `row`, at which a call may start or end. Such rows are at most a window
    /// apart. Threads rely on this for outputs that do not overlap.
    fn cut_at(&self, row: usize) -> usize {
        row
    }

    /// Overwrites `sums` with the sums of the rows from `first` on. There is at most one window of
    /// them.
    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]);
}

/// The loops of [`RowSums::sum_rows`], which are compiled for each instruction set.
trait VectorLoops<T: Element>: Sized {
    /// Overwrites `sums` with the sums of the rows from `first` on, without cutting long rows into
    /// blocks.
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]);

    /// Runs [`sum_with`](Self::sum_with) with vectors of at most 256 bits. These loops are limited
    /// by their loads from `x`, so wider vectors would only leave more of each row to the scalar
    /// tail.
    #[inline(never)]
    fn sum_vectorized(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        input.isa.run_narrow(SumRows(self, first, input, sums));
    }
}

struct SumRows<'a, L, T: Element>(&'a L, usize, Input<'a, T>, &'a mut [T::Acc]);

impl<L: VectorLoops<T>, T: Element> Kernel for SumRows<'_, L, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(layout, first, input, sums) = self;
        layout.sum_with(simd, first, input, sums);
    }
}

/// Overwrites a window's sums with those over a range of each row's steps, or over all of them.
type SumSteps<'a, A> = dyn FnMut(Option<Range<usize>>, &mut [A]) + 'a;

/// Sums a window whose rows go in steps, such as BSR's blocks. If the `longest` row has more than
/// `most` steps, they are taken that many at a time.
fn sum_by_steps<A: Scalar>(
    sums: &mut [A],
    (longest, most): (&dyn Fn() -> usize, usize),
    sum_steps: &mut SumSteps<'_, A>,
) {
    if const { needs_blocks::<A>() }
        && let longest = longest()
        && longest > most
    {
        return sum_in_blocks::<A, WINDOW>(sums, (0..longest, most), &mut |steps, sums| {
            sum_steps(Some(steps), sums);
        });
    }
    sum_steps(None, sums);
}

/// The length of the longest run that `offsets` cuts.
pub(crate) fn longest_run<I: SparseIndex>(offsets: &[I]) -> usize {
    let lengths = offsets
        .iter()
        .zip(&offsets[1..])
        .map(|(start, end)| I::truncate(end.index() - start.index()));
    lengths.fold(I::default(), I::max).index()
}
