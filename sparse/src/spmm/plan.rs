//! Choosing a kernel for products with dense matrices of one width.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::simd::Isa;
use tilewise_core::{
    AlignedVec, Element, Epilogue, Executor, MatrixView, MatrixViewMut, Mnk, Scalar, Tensor,
};
use tilewise_stage::{GemmPlan, PlanOptions};

use super::call::SpmmCall;
use super::rows::Repeats;
use crate::convert::csr_within;
use crate::error::check_operand;
use crate::lanes::{is_all_finite, vector_bytes};
use crate::options::area;
use crate::pack::pack;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::structure::{Outline, is_shifted, repeated_rows};
use crate::{CsrCow, CsrView, Result, SparseIndex, SparseOptions, SparseTensor};

kernel_set! {
    SpmmKernel of "SpMM" {
        Rows = "rows",
        Panels = "panels",
        Block = "block",
        Dense = "dense",
    }
}

/// The most bytes in a panel of B. It is sized for the second-level caches of the last decade's
/// cores.
const PANEL_BYTES: usize = 384 << 10;

/// A matrix made ready for products with dense matrices, by
/// [`KernelDispatcher::plan_spmm`](crate::KernelDispatcher::plan_spmm). Printing the plan shows its
/// kernel and the reason for it.
#[derive(Clone, Debug)]
pub struct SpmmPlan<'a, T: Element, I: SparseIndex = u32> {
    a: CsrCow<'a, T, I>,
    state: State<T>,
}

/// All of a plan but its matrix.
#[derive(Clone, Debug)]
pub(super) struct State<T: Element> {
    columns: usize,
    outline: Outline,
    pub selected: Selected<SpmmKernel>,
    isa: Isa,
    memory_limit: u64,
    /// For the `block` kernel: whether each row has the columns of the one above. A plan for one
    /// run leaves it empty, and compares the rows as it goes.
    repeats: Vec<bool>,
    /// Some columns of B, with contiguous rows.
    panel: AlignedVec<T>,
    dense: Option<(Tensor<T>, GemmPlan<T>)>,
}

/// The width of a panel of a B with `depth` rows: a whole strip of the kernel's, or half of one.
fn panel_width<T: Element>(depth: usize) -> usize {
    let strip = 256 / size_of::<T::Acc>();
    if depth > PANEL_BYTES / (strip * size_of::<T>()) {
        strip / 2
    } else {
        strip
    }
}

/// Whether panels pay on this machine. The bits are the same either way.
///
/// Each thread must fetch every panel from the caches of those that packed it, whereas a small B that
/// is left where it lies stays in them all. On Sapphire Rapids even one thread is up to half as fast
/// again without them, since a panel is narrower than a strip of 512-bit vectors.
fn packing_pays<T: Element>(nnz: usize, b: MatrixView<'_, T>, isa: Isa, threads: usize) -> bool {
    const CACHED_BYTES: u64 = 2 << 20;
    const USES_PER_THREAD: usize = 4;

    if area((b.rows(), b.columns())) <= CACHED_BYTES / size_of::<T>() as u64 {
        return threads <= 2 && vector_bytes(isa) < 64;
    }
    threads <= 2 || nnz / threads / USES_PER_THREAD >= b.rows()
}

/// Writes the columns of C from a given one on, given those of B with contiguous rows.
type WriteColumns<'a, 'c, T> =
    dyn FnMut(&mut SpmmCall<'c, <T as Element>::Acc>, MatrixView<'_, T>, usize) + 'a;

impl<'c, A: Scalar> SpmmCall<'c, A> {
    /// Hands B to `write` as it lies, unless it `packs` or the rows of B are not contiguous. Then it
    /// goes through `buffer`, a panel at a time.
    pub(super) fn by_panels<T: Element<Acc = A>>(
        &mut self,
        b: MatrixView<'_, T>,
        packs: bool,
        (buffer, limit): (&mut AlignedVec<T>, u64),
        write: &mut WriteColumns<'_, 'c, T>,
    ) -> Result<()> {
        if b.has_contiguous_rows() && !packs {
            write(self, b, 0);
            return Ok(());
        }
        let affordable = limit / (b.rows().max(1) as u64).saturating_mul(size_of::<T>() as u64);
        let width = affordable.clamp(1, panel_width::<T>(b.rows()) as u64) as usize;
        for left in (0..b.columns()).step_by(width) {
            let columns = b.block(0..usize::MAX, left..left + width);
            let panel = pack(columns, buffer, self.executor, limit)?;
            write(self, panel, left);
        }
        Ok(())
    }
}

/// Whether B has too few columns for any kernel but `rows` to pay in a single run.
pub(super) fn is_narrow<T: Element>(columns: usize) -> bool {
    columns * size_of::<T::Acc>() < 128
}

/// Whether enough rows repeat the one above to repay looking for them.
pub(super) fn has_blocks(a: &Outline) -> bool {
    a.repeated_rows >= 0.3
}

pub(super) fn unpacked() -> Selected<SpmmKernel> {
    SpmmKernel::Rows.because("packing B would not pay, so it is read where it lies")
}

fn choose<T: Element>(
    a: &Outline,
    columns: usize,
    options: &SparseOptions<'_>,
) -> Selected<SpmmKernel> {
    let (depth, runs, room) = (
        a.shape.1,
        options.expected_runs,
        options.room(size_of::<T>()),
    );
    let width = panel_width::<T>(depth);
    // The dense kernel packs B, which pays only if A has many rows.
    let is_dense = a.density() >= 0.4 + 8.0 / a.shape.0.max(1) as f64 && area(a.shape) <= room;
    if is_dense && columns >= 8 && (columns as u64).saturating_mul(runs) >= 64 {
        SpmmKernel::Dense
            .because("so few positions are empty that skipping them costs more than it saves")
    } else if has_blocks(a) && !is_narrow::<T>(columns) {
        SpmmKernel::Block
            .because("neighbouring rows have the same columns, and share their loads of B")
    } else if columns > width
        && a.nnz / 16 >= depth
        && depth <= 4 * PANEL_BYTES / (width * size_of::<T>())
        && area((depth, width)) <= room
    {
        SpmmKernel::Panels
            .because("each row of B is used often, and a panel of it stays in the cache")
    } else {
        unpacked()
    }
}

impl<T: Element> State<T> {
    pub(super) fn new<I: SparseIndex>(
        a: CsrView<'_, T, I>,
        columns: usize,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let mut state = Self::for_outline(Outline::of(*a.pattern()), columns, options)?;
        if state.selected.kernel == SpmmKernel::Block && options.expected_runs > 1 {
            state.repeats = repeated_rows(*a.pattern(), 0)?;
        }
        state.take_values(a);
        Ok(state)
    }

    fn for_outline(outline: Outline, columns: usize, options: &SparseOptions<'_>) -> Result<Self> {
        let selected = options.select(|| choose::<T>(&outline, columns, options))?;
        let ((rows, depth), mut dense) = (outline.shape, None);
        if selected.kernel == SpmmKernel::Dense {
            options.check_storage(
                selected.name(),
                (area(outline.shape), size_of::<T>()),
                (outline.nnz + rows) as u64,
            )?;
            let plan = GemmPlan::new(
                Mnk::new(rows, columns, depth),
                &PlanOptions::new().with_isa(options.isa),
            )?;
            dense = Some((Tensor::zeros([rows, depth])?, plan));
        }
        Ok(Self {
            columns,
            outline,
            selected,
            isa: options.isa,
            memory_limit: options.memory_limit,
            repeats: Vec::new(),
            panel: AlignedVec::default(),
            dense,
        })
    }

    /// Brings the dense copy, if there is one, up to date.
    fn take_values<I: SparseIndex>(&mut self, a: CsrView<'_, T, I>) {
        let Some((dense, _)) = &mut self.dense else {
            return;
        };
        let (dense, (rows, depth)) = (dense.as_mut_slice(), a.shape());
        for row in 0..rows {
            let (cols, values) = a.lane(row);
            for (col, &value) in cols.iter().zip(values) {
                dense[row * depth + col.index()] = value;
            }
        }
    }

    pub(super) fn run<I: SparseIndex>(
        &mut self,
        mut call: SpmmCall<'_, T::Acc>,
        a: CsrView<'_, T, I>,
        b: MatrixView<'_, T>,
    ) -> Result<()> {
        if call.c.size().contains(&0) || self.run_dense(&mut call, b)? {
            return Ok(());
        }
        let known = &self.repeats;
        let repeats = |row: usize| {
            known
                .get(row)
                .copied()
                .unwrap_or_else(|| is_shifted(*a.pattern(), row, 0))
        };
        let repeats =
            (self.selected.kernel == SpmmKernel::Block).then_some::<Repeats<'_>>(&repeats);
        let packs = self.selected.kernel == SpmmKernel::Panels
            && packing_pays(self.outline.nnz, b, self.isa, call.executor.threads());
        let limit = self.memory_limit;
        call.by_panels(b, packs, (&mut self.panel, limit), &mut |call, b, left| {
            call.by_rows(a, repeats, b, left);
        })
    }

    /// Runs the `dense` kernel if it was selected and suits the call, and says whether it did.
    fn run_dense(&mut self, call: &mut SpmmCall<'_, T::Acc>, b: MatrixView<'_, T>) -> Result<bool> {
        if let Some((a, plan)) = &mut self.dense
            && call.epilogue.zero_points() == [T::Acc::ZERO; 2]
            && let Some(c) = call.c.as_sums()
            && is_all_finite(self.isa, b)
        {
            plan.run(c, a.matrix()?, b, call.epilogue, call.executor)?;
            return Ok(true);
        }
        Ok(false)
    }
}

impl<'a, T: Element, I: SparseIndex> SpmmPlan<'a, T, I> {
    pub(crate) fn new(
        a: CsrCow<'a, T, I>,
        columns: usize,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let state = State::new(a.view(), columns, options)?;
        Ok(Self { a, state })
    }

    /// The sparse matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.a.shape()
    }

    /// The number of columns of B and of C.
    pub fn columns(&self) -> usize {
        self.state.columns
    }

    /// The matrix, in CSR.
    pub fn matrix(&self) -> CsrView<'_, T, I> {
        self.a.view()
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.state.selected.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.state.selected.reason
    }

    /// `C = alpha · A·B + beta · C`, or whatever else the epilogue says, for any strides. Only the
    /// first run with given strides and threads allocates.
    ///
    /// The `rows` kernel runs in place of `dense` where the zeros that fill A's absent entries
    /// would change the result (with zero points, or a B that is not finite), and for an output
    /// narrower than the sums.
    ///
    /// # Errors
    /// If a shape is not the plan's, the epilogue does not suit C, or memory runs out.
    pub fn run<O: Element<Acc = T::Acc>>(
        &mut self,
        mut c: MatrixViewMut<'_, O>,
        b: MatrixView<'_, T>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let call = SpmmCall::new(
            &mut c,
            self.shape(),
            b.size(),
            epilogue,
            self.state.isa,
            executor,
        )?;
        check_operand("B", b.size().into(), (b.rows(), self.state.columns))?;
        self.state.run(call, self.a.view(), b)
    }

    /// Takes the values of a matrix with the same pattern, in any format. If it shares the plan's
    /// [`Pattern`](crate::Pattern), no indices are compared.
    ///
    /// # Errors
    /// If the pattern differs or memory runs out. The plan then keeps its old values.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>) -> Result<()> {
        let a = csr_within(a, self.state.memory_limit)?;
        self.a.pattern().view().check_same(a.pattern().view())?;
        self.a.adopt(a)?;
        self.state.take_values(self.a.view());
        Ok(())
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpmmPlan<'static, T, I>> {
        Ok(SpmmPlan {
            a: self.a.into_owned_within(self.state.memory_limit)?.into(),
            state: self.state,
        })
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State {
            selected,
            outline,
            columns,
            ..
        } = &self.state;
        write!(
            f,
            "{selected}\n  A: {outline}\n  B: {}×{columns}",
            outline.shape.1
        )
    }
}
