//! The sampled product: dense times dense, at the positions of a sparse pattern only.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf, prefetch};
use tilewise_core::{AlignedVec, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};
use tilewise_stage::{GemmOptions, PlanOptions, gemm};

use crate::error::check_operand;
use crate::format::validate;
use crate::kernel_dispatcher::check_dense;
use crate::lanes::{centred, centred_lanes, is_plain};
use crate::long_sum::{longest_chain, sum_in_blocks};
use crate::memory::zeroed;
use crate::options::area;
use crate::pack::pack;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::split::{Bands, share, take, with_entries};
use crate::structure::Outline;
use crate::{CsrViewMut, PatternCow, PatternView, Result, SparseIndex, SparseOptions};

kernel_set! {
    SddmmKernel of "SDDMM" {
        Dots = "dots",
        Dense = "dense",
    }
}

/// The `dense` kernel computes this many rows of the whole product at a time.
const DENSE_BAND: usize = 256;
/// How many sums are collected on the stack at once, before the epilogue or their next block.
const BATCH: usize = crate::lanes::WINDOW / 4;
/// A dot product is summed in at least this many chains, one for each lane.
const FEWEST_CHAINS: usize = 2;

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
    let (pattern, values) = c.into_pattern_and_values();
    let mut state = State::new(Outline::of(pattern), a.columns(), &SparseOptions::new())?;
    state.run(pattern, values, [a, b], epilogue, executor)
}

/// A pattern made ready for sampled products, by
/// [`KernelDispatcher::plan_sddmm`](crate::KernelDispatcher::plan_sddmm). Printing the plan shows
/// its kernel and the reason for it.
#[derive(Clone, Debug)]
pub struct SddmmPlan<'a, T: Scalar, I: SparseIndex = u32> {
    pattern: PatternCow<'a, I>,
    state: State<T>,
}

#[derive(Clone, Debug)]
struct State<T: Scalar> {
    outline: Outline,
    depth: usize,
    selected: Selected<SddmmKernel>,
    isa: Isa,
    memory_limit: u64,
    /// Copies of A and of Bᵀ, where their own rows are not contiguous.
    packed: [AlignedVec<T>; 2],
    band: Vec<T>,
}

impl<'a, T: Scalar, I: SparseIndex> SddmmPlan<'a, T, I> {
    /// Plans for a [`Pattern`](crate::Pattern) or a view of one, and dense factors with the inner
    /// dimension `depth`.
    ///
    /// # Errors
    /// If the forced kernel is unknown or unfit for the pattern, or the plan does not fit in memory.
    pub fn new(
        pattern: impl Into<PatternCow<'a, I>>,
        depth: usize,
        options: SparseOptions<'_>,
    ) -> Result<Self> {
        let pattern = pattern.into();
        check_dense::<T>(pattern.shape(), depth)?;
        let state = State::new(Outline::of(pattern.view()), depth, &options)?;
        Ok(Self { pattern, state })
    }

    /// The positions that were planned for, whose order the output's values follow.
    pub fn pattern(&self) -> &PatternCow<'a, I> {
        &self.pattern
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.state.selected.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.state.selected.reason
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
        validate::length("values", values.len(), self.pattern.nnz())?;
        self.state
            .run(self.pattern.view(), values, [a, b], epilogue, executor)
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SddmmPlan<'static, T, I>> {
        Ok(SddmmPlan {
            pattern: self.pattern.into_owned()?.into(),
            state: self.state,
        })
    }
}

impl<T: Scalar, I: SparseIndex> fmt::Display for SddmmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State {
            selected,
            outline,
            depth,
            ..
        } = &self.state;
        write!(f, "{selected}\n  C: {outline}\n  depth {depth}")
    }
}

impl<T: Scalar> State<T> {
    fn new(outline: Outline, depth: usize, options: &SparseOptions<'_>) -> Result<Self> {
        let (rows, cols) = outline.shape;
        let band_len = area((rows.min(DENSE_BAND), cols));
        let selected = options.select(|| {
            if outline.density() >= 0.35 && rows >= 8 && band_len <= options.room(size_of::<T>()) {
                SddmmKernel::Dense
                    .because("so many positions are wanted that computing all of them is faster")
            } else {
                SddmmKernel::Dots
                    .because("few positions are wanted, so each gets its own dot product")
            }
        })?;
        let mut band = Vec::new();
        if selected.kernel == SddmmKernel::Dense {
            // The whole product is computed, but only a band of it is held.
            let whole = (area(outline.shape), size_of::<T>());
            SparseOptions::new().check_storage(
                selected.name(),
                whole,
                (outline.nnz + rows) as u64,
            )?;
            crate::memory::check_limit::<T>(band_len, options.memory_limit)?;
            band = zeroed(band_len as usize)?;
        }
        Ok(Self {
            outline,
            depth,
            selected,
            isa: options.isa,
            memory_limit: options.memory_limit,
            packed: Default::default(),
            band,
        })
    }

    fn run<I: SparseIndex>(
        &mut self,
        pattern: PatternView<'_, I>,
        values: &mut [T],
        [a, b]: [MatrixView<'_, T>; 2],
        epilogue: &Epilogue<'_, T>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (rows, cols) = pattern.shape();
        check_operand("A", a.size().into(), (rows, self.depth))?;
        check_operand("B", b.size().into(), (self.depth, cols))?;
        epilogue.check(rows, cols)?;

        if self.selected.kernel == SddmmKernel::Dense && epilogue.zero_points() == [T::ZERO; 2] {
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
                    let (span, cols) = (pattern.span(row..row + 1), pattern.lane(row));
                    for (value, col) in values[span].iter_mut().zip(cols) {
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
            pack(a, packed_a, executor, self.memory_limit)?
        };
        let b = b.transposed();
        let b_transposed = if b.has_contiguous_rows() {
            b
        } else {
            pack(b, packed_b, executor, self.memory_limit)?
        };
        let entry_work = 2 + (self.depth * size_of::<T>() / 32) as u64;
        let work_before =
            |row: usize| pattern.offsets()[row].index() as u64 * entry_work + row as u64;
        let bands = Bands::new(rows, executor, &work_before);
        let factors = Factors {
            pattern,
            a,
            b_transposed,
            zero_points: epilogue.zero_points(),
            isa: self.isa,
        };
        share(
            executor,
            &mut with_entries(bands, pattern.offsets(), values),
            &|(rows, values)| {
                factors.write(pattern.span(rows).start, values, epilogue);
            },
        );
        Ok(())
    }
}

/// The mask, and dense factors with contiguous rows.
#[derive(Clone, Copy)]
struct Factors<'a, T: Scalar, I> {
    pattern: PatternView<'a, I>,
    a: MatrixView<'a, T>,
    b_transposed: MatrixView<'a, T>,
    zero_points: [T; 2],
    isa: Isa,
}

impl<T: Scalar, I: SparseIndex> Factors<'_, T, I> {
    /// Writes the `values` of the entries from the position `first` on.
    fn write(self, mut first: usize, values: &mut [T], epilogue: &Epilogue<'_, T>) {
        let (depth, longest) = (
            self.a.columns(),
            longest_chain::<T>().saturating_mul(FEWEST_CHAINS),
        );
        if depth <= longest && is_plain::<T>(epilogue) {
            return self.sum(first, values);
        }
        let mut buffer = [T::ZERO; BATCH];
        for values in values.chunks_mut(BATCH) {
            let sums = &mut buffer[..values.len()];
            if depth <= longest {
                self.sum(first, sums);
            } else {
                sum_in_blocks::<T, BATCH>(sums, (0..depth, longest), &mut |block, sums| {
                    let a = self.a.block(0..usize::MAX, block.clone());
                    let b_transposed = self.b_transposed.block(0..usize::MAX, block);
                    Self {
                        a,
                        b_transposed,
                        ..self
                    }
                    .sum(first, sums);
                });
            }
            let mut row = self.pattern.row_of(first);
            for (value, &sum) in values.iter_mut().zip(&*sums) {
                while self.pattern.offsets()[row + 1].index() <= first {
                    row += 1;
                }
                epilogue.write(value, sum, row, self.pattern.indices()[first].index());
                first += 1;
            }
        }
    }

    #[inline(never)]
    fn sum(self, first: usize, sums: &mut [T]) {
        self.isa.run(Dots {
            factors: self,
            first,
            sums,
        });
    }
}

/// Overwrites the `sums` of the entries from the position `first` on. It takes four entries of a
/// row at a time, so that they share their loads of A.
struct Dots<'a, T: Scalar, I> {
    factors: Factors<'a, T, I>,
    first: usize,
    sums: &'a mut [T],
}

impl<T: Scalar, I: SparseIndex> Kernel for Dots<'_, T, I> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        const GROUP: usize = 4;
        const PREFETCH_DISTANCE: usize = 8;

        let Self {
            factors,
            first: mut start,
            mut sums,
        } = self;
        let (offsets, indices) = (factors.pattern.offsets(), factors.pattern.indices());
        let column = |position: usize| {
            factors
                .b_transposed
                .row(indices[position].index())
                .unwrap_or_default()
        };
        let mut row = factors.pattern.row_of(start);
        while !sums.is_empty() {
            let end = offsets[row + 1].index().min(start + sums.len());
            let a = factors.a.row(row).unwrap_or_default();
            for group in take(&mut sums, end - start).chunks_mut(GROUP) {
                let mut columns = [a; GROUP];
                for (position, slot) in (start..).zip(&mut columns) {
                    *slot = column(position.min(end - 1));
                    prefetch(
                        column((position + PREFETCH_DISTANCE).min(indices.len() - 1)).as_ptr(),
                    );
                }
                for (lane, sum) in dots(simd, a, columns, factors.zero_points)
                    .into_iter()
                    .enumerate()
                {
                    if let Some(slot) = group.get_mut(lane) {
                        *slot = sum;
                    }
                }
                start += group.len();
            }
            row += 1;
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
