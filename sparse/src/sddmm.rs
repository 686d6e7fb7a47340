//! The sampled product: dense times dense, at the positions of a sparse pattern only.

use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf, prefetch};
use tilewise_core::{AlignedVec, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};
use tilewise_stage::{GemmOptions, PlanOptions, gemm};

use crate::error::check_operand;
use crate::format::validate;
use crate::memory::zeroed;
use crate::plan::{Choice, Kernels, area, kernels, pack};
use crate::split::{bands, take};
use crate::structure::Outline;
use crate::{Csr, CsrCow, CsrView, CsrViewMut, Result, SparseIndex, SparseOptions, SparseTensor};

kernels! {
    SddmmKernel of "SDDMM" {
        Dots = "dots",
        Dense = "dense",
    }
}

/// The `dense` kernel computes this many rows of the whole product at a time.
const DENSE_BAND: usize = 256;

/// `C = alpha · A·B + beta · C` at the stored positions of the sparse `c`, which keeps its pattern.
///
/// A row-major `A` and a column-major `B` are read in place; other layouts are copied first.
///
/// ```
/// use tilewise_core::{Epilogue, MatrixView, Serial};
/// use tilewise_sparse::{Csr, ops, sddmm};
///
/// let a = MatrixView::row_major(&[1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// let mut c: Csr<f64> = ops::identity(2)?;
/// sddmm(c.view_mut(), a, a.transposed(), &Epilogue::new(), &Serial)?;
/// assert_eq!(c.values(), [5.0, 25.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If the shapes do not fit, the epilogue does not suit C, or memory runs out.
pub fn sddmm<T: Scalar, I: SparseIndex>(
    c: CsrViewMut<'_, T, I>,
    a: MatrixView<'_, T>,
    b: MatrixView<'_, T>,
    epilogue: &Epilogue<'_, T>,
    executor: &dyn Executor,
) -> Result<()> {
    crate::error::check_inner(a.size().into(), b.size().into())?;
    let mut state = State::new(Outline::of(c.view()), a.columns(), &SparseOptions::new())?;
    state.run(c, [a, b], epilogue, executor)
}

/// A pattern made ready for sampled products, by
/// [`KernelDispatcher::plan_sddmm`](crate::KernelDispatcher::plan_sddmm). Printing it explains it.
#[derive(Clone, Debug)]
pub struct SddmmPlan<'a, T: Scalar, I: SparseIndex = u32> {
    pattern: CsrCow<'a, T, I>,
    state: State<T>,
}

#[derive(Clone, Debug)]
struct State<T: Scalar> {
    outline: Outline,
    depth: usize,
    choice: Choice<SddmmKernel>,
    isa: Isa,
    /// Copies of A and of Bᵀ, where their own rows are not contiguous.
    packed: [AlignedVec<T>; 2],
    band: Vec<T>,
}

impl<'a, T: Scalar, I: SparseIndex> SddmmPlan<'a, T, I> {
    pub(crate) fn new(
        pattern: CsrCow<'a, T, I>,
        depth: usize,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        Ok(Self {
            state: State::new(Outline::of(pattern.view()), depth, options)?,
            pattern,
        })
    }

    /// The matrix that was planned for, in CSR, whose order the output's values follow.
    pub fn pattern(&self) -> CsrView<'_, T, I> {
        self.pattern.view()
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.state.choice.kernel.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.state.choice.reason
    }

    /// [`sddmm`] into `values`, which has one for each entry of the [`pattern`](Self::pattern).
    ///
    /// # Errors
    /// If a shape or length is not the plan's, the epilogue does not suit C, or memory runs out.
    pub fn run(
        &mut self,
        values: &mut [T],
        a: MatrixView<'_, T>,
        b: MatrixView<'_, T>,
        epilogue: &Epilogue<'_, T>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let pattern = &self.pattern;
        validate::length("values", values.len(), pattern.nnz())?;
        let c = CsrViewMut::trusted(
            pattern.shape(),
            pattern.offsets(),
            pattern.indices(),
            values,
        );
        self.state.run(c, [a, b], epilogue, executor)
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SddmmPlan<'static, T, I>> {
        let pattern: Csr<T, I> = self.pattern.into_owned()?;
        Ok(SddmmPlan {
            pattern: pattern.into(),
            state: self.state,
        })
    }
}

impl<T: Scalar, I: SparseIndex> fmt::Display for SddmmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State {
            choice,
            outline,
            depth,
            ..
        } = &self.state;
        write!(f, "{choice}\n  C: {outline}\n  depth {depth}")
    }
}

impl<T: Scalar> State<T> {
    fn new(outline: Outline, depth: usize, options: &SparseOptions<'_>) -> Result<Self> {
        let choice = Choice::new(options, || {
            if outline.density() >= 0.35 && outline.shape.0 >= 8 {
                (
                    SddmmKernel::Dense,
                    "so many positions are wanted that computing all of them is faster",
                )
            } else {
                (
                    SddmmKernel::Dots,
                    "few positions are wanted, so each gets its own dot product",
                )
            }
        })?;
        let mut band = Vec::new();
        if choice.kernel == SddmmKernel::Dense {
            let (rows, cols) = outline.shape;
            choice.check_storage::<T>(area(outline.shape), (outline.nnz + rows) as u64)?;
            band = zeroed(rows.min(DENSE_BAND) * cols)?;
        }
        Ok(Self {
            outline,
            depth,
            choice,
            isa: options.isa,
            packed: Default::default(),
            band,
        })
    }

    fn run<I: SparseIndex>(
        &mut self,
        c: CsrViewMut<'_, T, I>,
        [a, b]: [MatrixView<'_, T>; 2],
        epilogue: &Epilogue<'_, T>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (rows, cols) = c.shape();
        check_operand("A", a.size().into(), (rows, self.depth))?;
        check_operand("B", b.size().into(), (self.depth, cols))?;
        epilogue.check(rows, cols)?;
        let (offsets, indices, mut values) = c.into_parts();
        let span = |rows: &Range<usize>| offsets[rows.start].index()..offsets[rows.end].index();

        if self.choice.kernel == SddmmKernel::Dense && epilogue.zero_points() == [T::ZERO; 2] {
            let options = PlanOptions::new().with_isa(self.isa);
            for top in (0..rows).step_by(DENSE_BAND) {
                let a = a.block(top..top + DENSE_BAND, 0..usize::MAX);
                let sums = &mut self.band[..a.rows() * cols];
                let options = GemmOptions::new()
                    .with_executor(executor)
                    .with_plan_options(&options);
                gemm(
                    MatrixViewMut::row_major(&mut *sums, a.rows(), cols)?,
                    a,
                    b,
                    &Epilogue::new(),
                    options,
                )?;
                for (row, sums) in (top..).zip(sums.chunks_exact(cols.max(1))) {
                    let span = span(&(row..row + 1));
                    for (value, col) in values[span.clone()].iter_mut().zip(&indices[span]) {
                        epilogue.write(value, sums[col.index()], row, col.index());
                    }
                }
            }
            return Ok(());
        }

        let [packed_a, packed_b] = &mut self.packed;
        let a = if a.has_contiguous_rows() {
            a
        } else {
            pack(a, packed_a, executor)?
        };
        let b = b.transposed();
        let b_transposed = if b.has_contiguous_rows() {
            b
        } else {
            pack(b, packed_b, executor)?
        };
        let entry_work = 2 + (self.depth * size_of::<T>() / 32) as u64;
        let bands = bands(rows, executor, |row| {
            offsets[row].index() as u64 * entry_work + row as u64
        });
        let parts = bands.map(|rows| (take(&mut values, span(&rows).len()), rows));
        executor.for_each(parts, |(values, rows)| {
            self.isa.run(Dots {
                offsets,
                indices,
                values,
                rows,
                a,
                b_transposed,
                epilogue,
            });
        });
        Ok(())
    }
}

/// Writes the `values` of `rows`, four entries at a time so that they share their loads of A.
struct Dots<'a, T: Scalar, I> {
    offsets: &'a [I],
    indices: &'a [I],
    values: &'a mut [T],
    rows: Range<usize>,
    a: MatrixView<'a, T>,
    b_transposed: MatrixView<'a, T>,
    epilogue: &'a Epilogue<'a, T>,
}

impl<T: Scalar, I: SparseIndex> Kernel for Dots<'_, T, I> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        const GROUP: usize = 4;
        const PREFETCH_DISTANCE: usize = 8;

        let is_plain = crate::lanes::is_plain::<T>(self.epilogue);
        for row in self.rows {
            let span = self.offsets[row].index()..self.offsets[row + 1].index();
            let a = self.a.row(row).unwrap_or_default();
            let column = |position: usize| {
                self.b_transposed
                    .row(self.indices[position].index())
                    .unwrap_or_default()
            };
            for (start, values) in span
                .clone()
                .step_by(GROUP)
                .zip(take(&mut self.values, span.len()).chunks_mut(GROUP))
            {
                let mut columns = [a; GROUP];
                for (position, slot) in (start..).zip(&mut columns) {
                    *slot = column(position.min(span.end - 1));
                    prefetch(
                        column((position + PREFETCH_DISTANCE).min(self.indices.len() - 1)).as_ptr(),
                    );
                }
                let sums = dots(simd, a, columns, self.epilogue.zero_points());
                for ((value, sum), col) in values.iter_mut().zip(sums).zip(&self.indices[start..]) {
                    if is_plain {
                        *value = sum;
                    } else {
                        self.epilogue.write(value, sum, row, col.index());
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn dots<T: Scalar, S: Simd, const N: usize>(
    simd: S,
    a: &[T],
    mut columns: [&[T]; N],
    [a_zero, b_zero]: [T; 2],
) -> [T; N] {
    use crate::lanes::{centred, centred_lanes};

    let lanes = VectorOf::<T, S>::LANES;
    for column in &mut columns {
        *column = &column[..a.len()];
    }
    let (mut totals, mut done) = ([VectorOf::<T, S>::zero(simd); N], 0);
    while done + lanes <= a.len() {
        let a = centred_lanes(T::load_wide(simd, &a[done..done + lanes]), a_zero);
        for (total, b) in totals.iter_mut().zip(columns) {
            *total = a.mul_add(
                centred_lanes(T::load_wide(simd, &b[done..done + lanes]), b_zero),
                *total,
            );
        }
        done += lanes;
    }
    let mut sums = [T::ZERO; N];
    for ((sum, total), b) in sums.iter_mut().zip(totals).zip(columns) {
        *sum = total.sum();
        for (&a, &b) in a[done..].iter().zip(&b[done..]).take(lanes) {
            *sum = sum.plus(centred(a, a_zero).times(centred(b, b_zero)));
        }
    }
    sums
}
