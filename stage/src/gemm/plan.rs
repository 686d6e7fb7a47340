//! A product that keeps its schedule and its workspace from one run to the next.

use core::fmt;
use core::marker::PhantomData;

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{
    Element, Epilogue, Executor, Layout, MatrixViewMut, Mnk, TensorViewMut, Tiling,
};

use super::batched::{BatchOperand, with_batch};
use super::driver::{Driver, types};
use super::operand::{Operand, sides};
use super::planner::Planner;
use super::problem::Problem;
use super::{Schedule, Split};
use crate::error::Result;
use crate::family::Family;
use crate::kernel::Output;
use crate::level::Product;
use crate::level::batch::Batch;
use crate::{GemmError, Method, PlanOptions, StridedStageFamily};

/// A product of `T`s into an output of `O`s, ready to run many times with any number of rows.
///
/// It starts out planned for row-major matrices and for the options' threads, or one. Only a run
/// with other layouts, or with more rows, matrices or threads than it has seen, can allocate.
///
/// ```
/// # use tilewise_core::{Epilogue, Mnk, Serial, Tensor};
/// # use tilewise_stage::{GemmPlan, PlanOptions};
/// let (a, mut c) = (Tensor::filled([200, 200], 1.0f64)?, Tensor::zeros([200, 200])?);
/// let mut plan = GemmPlan::<f64>::new(Mnk::new(200, 200, 200), &PlanOptions::new())?;
/// for _ in 0..3 {
///     plan.run(c.matrix_mut()?, a.matrix()?, a.matrix()?, &Epilogue::new().with_beta(1.0), &Serial)?;
/// }
/// assert_eq!(c.as_slice()[0], 600.0);
/// # Ok::<(), tilewise_stage::GemmError>(())
/// ```
#[derive(Clone)]
pub struct GemmPlan<T: Element, O: Element<Acc = T::Acc> = <T as Element>::Acc> {
    size: Mnk,
    planner: Planner,
    types: PhantomData<fn(T) -> O>,
}

impl<T: Element, O: Element<Acc = T::Acc>> GemmPlan<T, O> {
    /// Plans a product and allocates its workspace.
    ///
    /// # Errors
    ///
    /// If no matrix can be that large, an option does not suit the product, or memory runs out.
    #[inline(never)]
    pub fn new(size: Mnk, options: &PlanOptions) -> Result<Self> {
        let Mnk { m, n, k } = size;
        for shape in [[m, k], [k, n], [m, n]] {
            Layout::packed(shape)?;
        }
        let demand = (
            Problem::row_major::<T, O>(size),
            options.threads.unwrap_or(1),
        );
        let types = types::<T>(&Family::of::<StridedStageFamily>());
        Ok(Self {
            size,
            planner: Planner::new(demand, types, options)?,
            types: PhantomData,
        })
    }

    /// As [`gemm`](crate::gemm).
    ///
    /// # Errors
    ///
    /// As for [`gemm`](crate::gemm), and if the product's n or k is not the plan's.
    pub fn run<'a>(
        &mut self,
        c: MatrixViewMut<'_, O>,
        a: impl Into<Operand<'a, T>>,
        b: impl Into<Operand<'a, T>>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let sides = sides(c.size(), [a.into(), b.into()], epilogue)?;
        let batch = Batch::single(Product::new(Output::new(c), sides));
        run(&mut self.planner, self.size, batch, epilogue, executor)
    }

    /// As [`batched_gemm`](crate::batched_gemm).
    ///
    /// # Errors
    ///
    /// As for [`batched_gemm`](crate::batched_gemm), and if the products' n or k is not the plan's.
    #[inline(never)]
    pub fn run_batched<'a>(
        &mut self,
        c: TensorViewMut<'_, O>,
        a: impl Into<BatchOperand<'a, T>>,
        b: impl Into<BatchOperand<'a, T>>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        with_batch(c, [a.into(), b.into()], epilogue, &mut |batch| {
            run(&mut self.planner, self.size, batch, epilogue, executor)
        })
    }

    /// The size that it was made for.
    pub fn size(&self) -> Mnk {
        self.size
    }

    /// The method of the latest run. The getters below describe the latest run too.
    pub fn method(&self) -> Method {
        self.planner.schedule.method
    }

    /// The tiling, for the methods that have one.
    pub fn tiling(&self) -> Option<Tiling> {
        self.planner.schedule.tiling
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.planner.schedule.isa
    }

    /// The extension for narrow types. A product of `bf16` that would meet a subnormal runs
    /// without it.
    pub fn extension(&self) -> Extension {
        self.planner.schedule.extension
    }

    /// How many threads the product has work for.
    pub fn threads(&self) -> usize {
        self.planner.schedule.threads
    }

    /// The bytes of workspace that those threads use.
    pub fn workspace_bytes(&self) -> usize {
        self.planner.schedule.bytes()
    }
}

/// Runs a batch by a plan that was made for `planned`.
#[inline(never)]
fn run<T: Element>(
    planner: &mut Planner,
    planned: Mnk,
    batch: Batch<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Result<()> {
    let found = batch.size();
    if (found.n, found.k) != (planned.n, planned.k) {
        return Err(GemmError::OtherSize { planned, found });
    }
    planner.meet((Problem::of(&batch), executor.threads()))?;
    let (family, workspace) = (Family::of::<StridedStageFamily>(), &mut planner.workspace);
    (Driver::get().run)(
        batch,
        &planner.schedule,
        epilogue,
        &family,
        workspace,
        executor,
    )
}

impl<T: Element, O: Element<Acc = T::Acc>> fmt::Display for GemmPlan<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule {
            method,
            isa,
            extension,
            slice,
            split,
            threads,
            transposed,
            tiling,
            ..
        } = self.planner.schedule;
        let plural = if threads == 1 { "" } else { "s" };
        write!(f, "{method} on {isa}")?;
        if extension != Extension::None {
            write!(f, " with {extension}")?;
        }
        write!(f, ", {threads} thread{plural}")?;
        if slice < self.size.k {
            write!(f, ", {} slices of k", self.size.k.div_ceil(slice))?;
        }
        if let Split::Panels(_) = split {
            f.write_str(", panels packed together")?;
        }
        if transposed {
            f.write_str(", transposed")?;
        }
        tiling.map_or(Ok(()), |tiling| write!(f, ", {tiling}"))
    }
}

impl<T: Element, O: Element<Acc = T::Acc>> fmt::Debug for GemmPlan<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GemmPlan({} {} to {}: {self})",
            self.size,
            T::DTYPE,
            O::DTYPE
        )
    }
}
