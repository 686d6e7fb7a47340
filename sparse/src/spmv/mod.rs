//! Sparse times vector. A kernel only sums rows; this module cuts the work and applies the epilogue.

mod block;
mod csr;
mod diagonal;
mod ell;
#[cfg(feature = "alloc")]
mod plan;
mod scatter;
#[cfg(feature = "alloc")]
mod sliced;
#[cfg(feature = "alloc")]
mod sweep;

use core::ops::Range;

#[cfg(feature = "alloc")]
pub(crate) use plan::SpmvKernel;
#[cfg(feature = "alloc")]
pub use plan::SpmvPlan;
use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{Element, Epilogue, Executor};

use crate::error::{check_inner, check_operand};
use crate::lanes::{WINDOW, is_plain};
use crate::split::{bands, with_parts};
use crate::{Result, SparseIndex, SparseTensor, SparseView};

/// `y = alpha · a · x + beta · y`, or whatever else the epilogue says, with `a` as it is stored.
///
/// It needs no heap. Where there is one, it is used only for a COO matrix that is not canonical,
/// and for CSC with an epilogue. For many products with one matrix, a plan is faster.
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
/// If a vector has the wrong length, or the epilogue does not suit `y`.
#[inline]
pub fn spmv<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    y: &mut [O],
    a: &(impl SparseTensor<T, I> + ?Sized),
    x: &[T],
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    let a = a.as_sparse();
    let product = Product::new(y, a.shape(), x, epilogue, Isa::detect(), executor)?;
    match a {
        SparseView::Csr(csr) => product.run(&csr),
        #[cfg(feature = "alloc")]
        SparseView::Coo(coo) if !coo.is_canonical() => product.run(&coo.as_csr()?.view()),
        #[cfg(feature = "alloc")]
        SparseView::Csc(csc) => scatter::by_columns(product, csc)?,
        _ if product.has_zero_points() => product.run(&a),
        SparseView::Bsr(bsr) => product.run(&bsr),
        SparseView::Dia(dia) => product.run(&dia),
        SparseView::Ell(ell) => product.run(&ell),
        _ => product.run(&a),
    }
    Ok(())
}

/// The dense operand of a kernel.
#[derive(Clone, Copy)]
struct Input<'a, T: Element> {
    x: &'a [T],
    /// What to subtract from the matrix's values and from `x`. Only some kernels can.
    zero_points: [T::Acc; 2],
}

/// A layout that can sum the products of its rows with a vector.
trait RowSums<T: Element>: Sync {
    /// The work of the rows above `row`, in multiply-adds on CSR entries.
    fn work_before(&self, row: usize) -> u64;

    /// The last row, up to `row`, at which a call may start or end. They are at most a window apart.
    fn cut_at(&self, row: usize) -> usize {
        row
    }

    /// Overwrites `sums` with those of the rows from `first` on.
    fn sum_rows<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]);
}

struct SumRows<'a, K, T: Element>(&'a K, usize, Input<'a, T>, &'a mut [T::Acc]);

impl<K: RowSums<T>, T: Element> Kernel for SumRows<'_, K, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(layout, first, input, sums) = self;
        layout.sum_rows(simd, first, input, sums);
    }
}

/// Everything about one checked call but the matrix.
struct Product<'a, T: Element, O> {
    y: &'a mut [O],
    input: Input<'a, T>,
    epilogue: &'a Epilogue<'a, T::Acc>,
    isa: Isa,
    executor: &'a dyn Executor,
}

impl<'a, T: Element, O: Element<Acc = T::Acc>> Product<'a, T, O> {
    #[inline]
    fn new(
        y: &'a mut [O],
        shape: (usize, usize),
        x: &'a [T],
        epilogue: &'a Epilogue<'a, T::Acc>,
        isa: Isa,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        check_inner(shape, (x.len(), 1))?;
        check_operand("the output", (y.len(), 1), (shape.0, 1))?;
        epilogue.check(y.len(), 1)?;
        let input = Input {
            x,
            zero_points: epilogue.zero_points(),
        };
        Ok(Self {
            y,
            input,
            epilogue,
            isa,
            executor,
        })
    }

    fn has_zero_points(&self) -> bool {
        self.input.zero_points != [T::Acc::ZERO; 2]
    }

    fn run(self, layout: &impl RowSums<T>) {
        self.run_by::<WINDOW>(layout);
    }

    /// Sums windows of up to `ROWS` rows at a time.
    fn run_by<const ROWS: usize>(self, layout: &impl RowSums<T>) {
        let (input, isa) = (self.input, self.isa);
        self.run_windows::<ROWS>(
            &|row| layout.work_before(row),
            &|row| layout.cut_at(row),
            &|first, sums| {
                isa.run(SumRows(layout, first, input, sums));
            },
        );
    }

    /// The part of [`run_by`](Self::run_by) that is compiled once for all layouts.
    fn run_windows<const ROWS: usize>(
        self,
        work_before: &(dyn Fn(usize) -> u64 + Sync),
        cut_at: &(dyn Fn(usize) -> usize + Sync),
        sum_rows: &SumWindow<'_, T::Acc>,
    ) {
        let Self {
            y,
            epilogue,
            executor,
            ..
        } = self;
        let bands =
            bands(y.len(), executor, work_before).map(|rows| cut_at(rows.start)..cut_at(rows.end));
        executor.for_each(with_parts(bands, y), |(rows, y)| {
            let (origin, end, mut start) = (rows.start, rows.end, rows.start);
            let windows = core::iter::from_fn(|| {
                let stop = (start < end).then(|| cut_at(end.min(start + ROWS)))?;
                Some(core::mem::replace(&mut start, stop)..stop)
            });
            let part = |window: &Range<usize>| window.start - origin..window.end - origin;
            if is_plain::<O>(epilogue) {
                windows.for_each(|window| {
                    sum_rows(
                        window.start,
                        bytemuck::cast_slice_mut(&mut y[part(&window)]),
                    );
                });
            } else {
                let mut sums = [T::Acc::ZERO; ROWS];
                // `y` is a column, and a row of the transposed product.
                let epilogue = epilogue.transposed();
                for window in windows {
                    let sums = &mut sums[..window.len()];
                    sum_rows(window.start, sums);
                    epilogue.write_row(&mut y[part(&window)], sums, 0, window.start);
                }
            }
        });
    }
}

type SumWindow<'a, A> = dyn Fn(usize, &mut [A]) + Sync + 'a;
