//! Choosing a kernel for products with dense matrices of one width.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::simd::Isa;
use tilewise_core::{
    AlignedVec, Element, Epilogue, Executor, MatrixView, MatrixViewMut, Mnk, Tensor,
};
use tilewise_stage::{GemmPlan, PlanOptions};

use super::Product;
use crate::error::check_operand;
use crate::lanes::is_all_finite;
use crate::plan::{Choice, Kernels, area, kernels, pack};
use crate::structure::{Outline, repeated_rows};
use crate::{CsrCow, Result, SparseIndex, SparseOptions, SparseTensor};

kernels! {
    SpmmKernel of "SpMM" {
        Rows = "rows",
        Panels = "panels",
        Block = "block",
        Dense = "dense",
    }
}

/// The share of the second-level cache of the last decade's cores that a panel of B may take.
const PANEL_BYTES: usize = 384 << 10;

/// A matrix made ready for products with dense matrices, by
/// [`KernelDispatcher::plan_spmm`](crate::KernelDispatcher::plan_spmm). Printing it explains it.
#[derive(Clone, Debug)]
pub struct SpmmPlan<'a, T: Element, I: SparseIndex = u32> {
    a: CsrCow<'a, T, I>,
    state: State<T>,
}

#[derive(Clone, Debug)]
struct State<T: Element> {
    columns: usize,
    outline: Outline,
    choice: Choice<SpmmKernel>,
    isa: Isa,
    /// For the `block` kernel: whether each row has the columns of the one above.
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

fn choose<T: Element>(a: &Outline, columns: usize, runs: u64) -> (SpmmKernel, &'static str) {
    let depth = a.shape.1;
    let width = panel_width::<T>(depth);
    // The dense kernel packs B, which only many rows repay.
    let is_dense = a.density() >= 0.4 + 8.0 / a.shape.0.max(1) as f64;
    if is_dense && columns >= 8 && (columns as u64).saturating_mul(runs) >= 64 {
        (
            SpmmKernel::Dense,
            "so few positions are empty that skipping them costs more than it saves",
        )
    } else if a.repeated_rows >= 0.3 && columns * size_of::<T::Acc>() >= 128 {
        (
            SpmmKernel::Block,
            "neighbouring rows have the same columns, and share their loads of B",
        )
    } else if columns > width
        && a.nnz / 16 >= depth
        && depth <= 4 * PANEL_BYTES / (width * size_of::<T>())
    {
        (
            SpmmKernel::Panels,
            "each row of B is used often, and a panel of it stays in the cache",
        )
    } else {
        (
            SpmmKernel::Rows,
            "packing B would not pay, so it is read where it lies",
        )
    }
}

impl<'a, T: Element, I: SparseIndex> SpmmPlan<'a, T, I> {
    pub(crate) fn new(
        a: CsrCow<'a, T, I>,
        columns: usize,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let outline = Outline::of(a.view());
        let choice = Choice::new(options, || {
            choose::<T>(&outline, columns, options.expected_runs)
        })?;
        let (mut repeats, mut dense) = (Vec::new(), None);
        match choice.kernel {
            SpmmKernel::Rows | SpmmKernel::Panels => {}
            SpmmKernel::Block => repeats = repeated_rows(a.view(), 0)?,
            SpmmKernel::Dense => {
                let (rows, depth) = a.shape();
                choice.check_storage::<T>(area(a.shape()), (a.nnz() + rows) as u64)?;
                let plan = GemmPlan::new(
                    Mnk::new(rows, columns, depth),
                    &PlanOptions::new().with_isa(options.isa),
                )?;
                dense = Some((a.to_dense()?, plan));
            }
        }
        let panel = AlignedVec::default();
        Ok(Self {
            a,
            state: State {
                columns,
                outline,
                choice,
                isa: options.isa,
                repeats,
                panel,
                dense,
            },
        })
    }

    /// The sparse matrix's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.a.shape()
    }

    /// The number of columns of B and of C.
    pub fn columns(&self) -> usize {
        self.state.columns
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.state.choice.kernel.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.state.choice.reason
    }

    /// `C = alpha · A·B + beta · C`, or whatever else the epilogue says, for any strides. Only the
    /// first run with given strides and threads allocates.
    ///
    /// The `dense` kernel gives way to `rows` where its padding would show (zero points, or a B that
    /// is not finite), and for an output narrower than the sums.
    ///
    /// # Errors
    /// If a shape is not the plan's, the epilogue does not suit C, or memory runs out.
    pub fn run<O: Element<Acc = T::Acc>>(
        &mut self,
        c: MatrixViewMut<'_, O>,
        b: MatrixView<'_, T>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let product = Product::new(c, self.shape(), b, epilogue, self.state.isa, executor)?;
        check_operand("B", b.size().into(), (b.rows(), self.state.columns))?;
        self.finish(product, b)
    }

    pub(super) fn finish<O: Element<Acc = T::Acc>>(
        &mut self,
        mut product: Product<'_, O>,
        b: MatrixView<'_, T>,
    ) -> Result<()> {
        let (a, state) = (self.a.view(), &mut self.state);
        if product.c.is_empty() {
            return Ok(());
        }
        if let Some((a, plan)) = &mut state.dense
            && product.epilogue.zero_points() == [T::Acc::ZERO; 2]
            && let Ok(c) = product.c.view_mut().downcast()
            && is_all_finite(state.isa, b)
        {
            return Ok(plan.run(c, a.matrix()?, b, product.epilogue, product.executor)?);
        }
        if b.has_contiguous_rows() && state.choice.kernel != SpmmKernel::Panels {
            product.by_rows(a, &state.repeats, b, 0);
            return Ok(());
        }
        let width = panel_width::<T>(b.rows());
        for left in (0..b.columns()).step_by(width) {
            let panel = pack(
                b.block(0..usize::MAX, left..left + width),
                &mut state.panel,
                product.executor,
            )?;
            product.by_rows(a, &state.repeats, panel, left);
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
        self.a.adopt_values(a)?;
        if let Some((dense, _)) = &mut self.state.dense {
            for (row, col, value) in self.a.entries() {
                dense.as_mut_slice()[row * self.a.shape().1 + col] = value;
            }
        }
        Ok(())
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpmmPlan<'static, T, I>> {
        Ok(SpmmPlan {
            a: self.a.into_owned()?.into(),
            state: self.state,
        })
    }
}

impl<T: Element, I: SparseIndex> fmt::Display for SpmmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State {
            choice,
            outline,
            columns,
            ..
        } = &self.state;
        write!(
            f,
            "{choice}\n  A: {outline}\n  B: {}×{columns}",
            outline.shape.1
        )
    }
}
