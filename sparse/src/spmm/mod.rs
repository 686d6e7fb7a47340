//! Sparse times dense. A kernel only sums tiles; this module cuts the work and applies the epilogue.

#[cfg(feature = "alloc")]
mod plan;
mod rows;

#[cfg(feature = "alloc")]
pub(crate) use plan::SpmmKernel;
#[cfg(feature = "alloc")]
pub use plan::SpmmPlan;
use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut};

use self::rows::Rows;
use crate::error::{check_inner, check_operand};
use crate::lanes::{WINDOW, is_plain};
use crate::split::{bands, with_rows};
use crate::{CsrView, Result, SparseIndex, SparseTensor, SparseView};

/// `C = alpha · a · B + beta · C`, or whatever else the epilogue says, for dense matrices of any strides.
///
/// CSR times a matrix with contiguous rows allocates nothing. Other operands are converted if there
/// is a heap, and otherwise take a slower path. For many products with one matrix, a plan is faster.
///
/// ```
/// use tilewise_core::{Epilogue, MatrixView, MatrixViewMut, Serial};
/// use tilewise_sparse::{CsrView, spmm};
///
/// let a: CsrView<f32> = CsrView::from_slices((2, 2), &[0, 1, 2], &[1, 0], &[2.0, 3.0])?;
/// let b = MatrixView::row_major(&[1.0, 2.0, 10.0, 20.0], 2, 2)?;
/// let mut c = [0.0f32; 4];
/// spmm(MatrixViewMut::row_major(&mut c, 2, 2)?, &a, b, &Epilogue::new(), &Serial)?;
/// assert_eq!(c, [20.0, 40.0, 3.0, 6.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If the shapes do not fit, the epilogue does not suit C, or memory runs out.
#[inline]
pub fn spmm<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    a: &(impl SparseTensor<T, I> + ?Sized),
    b: MatrixView<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    let a = a.as_sparse();
    let mut product = Product::new(c, a.shape(), b, epilogue, Isa::detect(), executor)?;
    match a {
        SparseView::Csr(csr) if b.has_contiguous_rows() => product.by_rows(csr, &[], b, 0),
        #[cfg(feature = "alloc")]
        _ => {
            let options = crate::SparseOptions::new().with_expected_runs(1);
            SpmmPlan::new(a.as_csr()?, b.columns(), &options)?.finish(product, b)?;
        }
        #[cfg(not(feature = "alloc"))]
        _ => product.by_entries(a, b),
    }
    Ok(())
}

/// `C = alpha · A · b + beta · C` for a dense `A` and a sparse `b`.
///
/// It is [`spmm`] of the transposes, so it is fastest for a CSC `b`. To plan it, plan `bᵀ` and run
/// that on the transposed views.
///
/// # Errors
/// As for [`spmm`].
#[cfg(feature = "alloc")]
pub fn dense_times_sparse<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    a: MatrixView<'_, T>,
    b: &(impl SparseTensor<T, I> + ?Sized),
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    let b = b.as_sparse();
    check_inner(a.size().into(), b.shape())?;
    check_operand("the output", c.size().into(), (a.rows(), b.shape().1))?;
    epilogue.check(c.rows(), c.columns())?;
    let transpose: crate::CsrCow<'_, T, I> = match b {
        SparseView::Csc(csc) => csc.transposed().into(),
        _ => crate::ops::transpose(&b, executor)?.into(),
    };
    spmm(
        c.transposed(),
        &transpose.view(),
        a.transposed(),
        &epilogue.transposed(),
        executor,
    )
}

/// The output of one checked call, and how to write it.
struct Product<'a, O: Element> {
    c: MatrixViewMut<'a, O>,
    epilogue: &'a Epilogue<'a, O::Acc>,
    isa: Isa,
    executor: &'a dyn Executor,
}

/// Overwrites a tile with the sums from a row and a column on. The tile's rows are contiguous.
type SumTile<'a, A> = dyn Fn(usize, usize, MatrixViewMut<'_, A>) + Sync + 'a;

impl<'a, O: Element> Product<'a, O> {
    #[inline]
    fn new<T: Element>(
        c: MatrixViewMut<'a, O>,
        shape: (usize, usize),
        b: MatrixView<'_, T>,
        epilogue: &'a Epilogue<'a, O::Acc>,
        isa: Isa,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        check_inner(shape, b.size().into())?;
        check_operand("the output", c.size().into(), (shape.0, b.columns()))?;
        epilogue.check(c.rows(), c.columns())?;
        Ok(Self {
            c,
            epilogue,
            isa,
            executor,
        })
    }

    fn is_written_in_place(&self) -> bool {
        is_plain::<O>(self.epilogue) && self.c.has_contiguous_rows()
    }

    /// Writes the columns from `left` on, given those of B with contiguous rows.
    fn by_rows<T: Element<Acc = O::Acc>, I: SparseIndex>(
        &mut self,
        a: CsrView<'_, T, I>,
        repeats: &[bool],
        b: MatrixView<'_, T>,
        left: usize,
    ) {
        let (isa, zero_points) = (self.isa, self.epilogue.zero_points());
        let is_output = self.is_written_in_place();
        // A vector of multiply-adds costs about what one costs in SpMV.
        let vectors = (b.columns() * size_of::<O::Acc>()).div_ceil(32) as u64;
        let work_before = |row| a.work_before(row).saturating_mul(vectors);
        self.run_tiles(
            left..left + b.columns(),
            &work_before,
            &|first, column, sums| {
                let b = b.block(0..usize::MAX, column - left..column - left + sums.columns());
                isa.run(Rows {
                    a,
                    repeats,
                    first,
                    b,
                    zero_points,
                    sums,
                    is_output,
                });
            },
        );
    }

    /// The kernel of last resort, for any format and strides.
    #[cfg(not(feature = "alloc"))]
    fn by_entries<T: Element<Acc = O::Acc>, I: SparseIndex>(
        &mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
    ) {
        use tilewise_core::Scalar;

        use crate::lanes::centred;

        let [a_zero, b_zero] = self.epilogue.zero_points();
        let row_work = (a.nnz() / a.shape().0.max(1) + 1) as u64 * b.columns() as u64;
        self.run_tiles(
            0..b.columns(),
            &|row| row as u64 * row_work,
            &|top, left, mut sums| {
                for row in 0..sums.rows() {
                    sums.row_mut(row).unwrap_or_default().fill(Element::ZERO);
                }
                for (row, col, value) in crate::Entries::new(a, top..top + sums.rows()) {
                    for (column, sum) in (left..).zip(sums.row_mut(row - top).unwrap_or_default()) {
                        let factor = centred(b.get(col, column).unwrap_or_default(), b_zero);
                        *sum = sum.plus(centred(value, a_zero).times(factor));
                    }
                }
            },
        );
    }

    fn run_tiles(
        &mut self,
        columns: core::ops::Range<usize>,
        work_before: &(dyn Fn(usize) -> u64 + Sync),
        sum_tile: &SumTile<'_, O::Acc>,
    ) {
        let (epilogue, left, in_place) = (self.epilogue, columns.start, self.is_written_in_place());
        let c = self.c.view_mut().block(0..usize::MAX, columns);
        if c.is_empty() {
            return;
        }
        let bands = bands(c.rows(), self.executor, work_before);
        self.executor
            .for_each(with_rows(bands, c), |(rows, mut band)| {
                if in_place && let Ok(sums) = band.view_mut().downcast() {
                    return sum_tile(rows.start, left, sums);
                }
                through_buffer(band, (rows.start, left), epilogue, sum_tile);
            });
    }
}

/// Writes `band`, whose corner is at (`top`, `left`), a small tile at a time.
fn through_buffer<O: Element>(
    band: MatrixViewMut<'_, O>,
    (top, left): (usize, usize),
    epilogue: &Epilogue<'_, O::Acc>,
    sum_tile: &SumTile<'_, O::Acc>,
) {
    let mut buffer = [O::Acc::ZERO; WINDOW];
    // A tile that will be transposed is square, so that it fills the cache lines that it touches.
    let width = band.columns().min(if band.has_contiguous_rows() {
        WINDOW / 4
    } else {
        WINDOW.isqrt()
    });
    let height = WINDOW / width;
    for (top, strip) in (top..).step_by(height).zip(band.row_chunks(height)) {
        for (left, mut tile) in (left..).step_by(width).zip(strip.column_chunks(width)) {
            let [rows, columns] = tile.size();
            let sums = &mut buffer[..rows * columns];
            let Ok(view) = MatrixViewMut::row_major(&mut *sums, rows, columns) else {
                unreachable!("the buffer was cut to the tile's size");
            };
            sum_tile(top, left, view);
            if tile.has_contiguous_rows() {
                for (row, sums) in sums.chunks_exact_mut(columns).enumerate() {
                    epilogue.write_row(
                        tile.row_mut(row).unwrap_or_default(),
                        sums,
                        top + row,
                        left,
                    );
                }
                continue;
            }
            let plain = is_plain::<O>(epilogue);
            for column in 0..columns {
                for (row, sums) in sums.chunks_exact(columns).enumerate() {
                    match tile.get_mut(row, column) {
                        Some(out) if plain => *out = O::narrow(sums[column]),
                        Some(out) => epilogue.write(out, sums[column], top + row, left + column),
                        None => {}
                    }
                }
            }
        }
    }
}
