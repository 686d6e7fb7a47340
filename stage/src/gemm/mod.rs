//! The dense product's entry points, and the choices behind them.

mod batched;
mod blocks;
mod method;
mod operand;
mod options;
#[cfg(feature = "alloc")]
mod packed;
#[cfg(feature = "alloc")]
mod plan;
mod problem;
mod schedule;
#[cfg(feature = "alloc")]
mod scratch;

pub use batched::{BatchOperand, batched_gemm, product_shape};
pub use blocks::workspace_bytes;
pub use method::Method;
pub use operand::Operand;
pub use options::{GemmOptions, PlanOptions};
#[cfg(feature = "alloc")]
pub use packed::Packed;
#[cfg(feature = "alloc")]
pub use plan::GemmPlan;
pub(crate) use schedule::{Route, Schedule};
use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, MatrixViewMut, Mnk};

use self::problem::{Problem, is_small};
use self::schedule::Resources;
use crate::LoadStageFamily;
use crate::error::Result;
use crate::kernel::{Ahead, Kernels};
use crate::level::batch::{Runner, direct};
use crate::level::{EpilogueOf, Product};

/// `C = epilogue(A·B)`, for matrices of any strides.
///
/// Sums are of type `T::Acc`: `f32` for `f16` and `bf16`, and `i32`, which wraps, for `i8`. The
/// output may be of any type that sums the same way. If the epilogue's `beta` is zero, C's old
/// values are not read.
///
/// # Errors
///
/// If the sizes do not agree, the workspace is too small, or an option does not suit the
/// operands. C is then untouched.
#[inline]
pub fn gemm<'a, T: Element, O: Element<Acc = T::Acc>, F: LoadStageFamily>(
    c: MatrixViewMut<'_, O>,
    a: impl Into<Operand<'a, T>>,
    b: impl Into<Operand<'a, T>>,
    epilogue: &Epilogue<'_, T::Acc>,
    options: GemmOptions<'_, F>,
) -> Result<()> {
    let (a, b) = (a.into(), b.into());
    let depth = a.size()[1];
    let mut product = operand::assemble(c, [a, b], epilogue)?;
    let size = Mnk::new(product.c.rows(), product.c.columns(), depth);
    // What a schedule would choose, without the time that choosing takes.
    if options.plan.is_none()
        && is_small(size)
        && direct(
            Kernels::on(Isa::detect()),
            &mut product,
            epilogue,
            Ahead::NOTHING,
        )
    {
        return Ok(());
    }
    run_once(Single { product, depth }, epilogue, options)
}

/// A product, or a batch of them, that waits for its schedule.
trait Job<T: Element, O: Element<Acc = T::Acc>> {
    fn problem(&mut self) -> Problem;

    fn run<F: LoadStageFamily>(
        self,
        runner: &Runner<'_, T, O, F>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    );
}

struct Single<'a, T: Element, O: Element> {
    product: Product<'a, T, O>,
    depth: usize,
}

impl<T: Element, O: Element<Acc = T::Acc>> Job<T, O> for Single<'_, T, O> {
    fn problem(&mut self) -> Problem {
        Problem::of(&self.product, self.depth)
    }

    fn run<F: LoadStageFamily>(
        self,
        runner: &Runner<'_, T, O, F>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        runner.matrix(self.product, workspace, executor);
    }
}

/// Schedules a job and runs it.
#[inline(never)]
fn run_once<T: Element, O: Element<Acc = T::Acc>, F: LoadStageFamily>(
    mut job: impl Job<T, O>,
    epilogue: &EpilogueOf<'_, T>,
    options: GemmOptions<'_, F>,
) -> Result<()> {
    let GemmOptions {
        executor,
        workspace,
        plan,
        ..
    } = options;
    let heap = if cfg!(feature = "alloc") {
        usize::MAX
    } else {
        0
    };
    let resources = Resources {
        threads: executor.threads(),
        bytes: workspace.as_deref().map_or(heap, <[u8]>::len),
    };
    let plan = plan.unwrap_or(const { &PlanOptions::new() });
    let schedule = Schedule::new::<T, F>(job.problem(), plan, resources)?;
    #[cfg(feature = "alloc")]
    let mut allocated;
    let workspace = match workspace {
        Some(workspace) => workspace,
        #[cfg(feature = "alloc")]
        None => {
            allocated = scratch::Scratch::of(schedule.bytes())?;
            &mut allocated[..]
        }
        #[cfg(not(feature = "alloc"))]
        None => &mut [],
    };
    job.run::<F>(
        &Runner::new(&schedule, epilogue, workspace)?,
        workspace,
        executor,
    );
    Ok(())
}
