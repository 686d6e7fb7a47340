//! A product that keeps its schedule and its workspace from one run to the next.

use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;

use tilewise_core::simd::Isa;
use tilewise_core::{
    Element, Epilogue, Executor, Layout, MatrixViewMut, Mnk, TensorViewMut, Tiling, zeroed_vec,
};

use super::batched::{BatchJob, BatchOperand};
use super::operand::{Operand, assemble};
use super::problem::Problem;
use super::schedule::Resources;
use super::{Job, Schedule, Single};
use crate::error::Result;
use crate::level::batch::Runner;
use crate::{GemmError, Method, PlanOptions, StridedStageFamily};

/// A product of `T`s of one size into an output of `O`s, ready to run many times.
///
/// It starts out planned for row-major matrices and for the options' threads, or one. A run with
/// other layouts or threads plans again, and only that can allocate.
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
    options: PlanOptions,
    /// The problem and the executor's threads that the schedule was made for.
    planned: (Problem, usize),
    schedule: Schedule,
    workspace: Vec<u8>,
    types: PhantomData<fn(T) -> O>,
}

impl<T: Element, O: Element<Acc = T::Acc>> GemmPlan<T, O> {
    /// Plans a product and allocates its workspace.
    ///
    /// # Errors
    ///
    /// If no matrix can be that large, an option does not suit the product, or memory runs out.
    pub fn new(size: Mnk, options: &PlanOptions) -> Result<Self> {
        let Mnk { m, n, k } = size;
        for shape in [[m, k], [k, n], [m, n]] {
            Layout::packed(shape)?;
        }
        let planned = (
            Problem::row_major::<T, O>(size),
            options.threads.unwrap_or(1),
        );
        let schedule = Self::schedule(planned, options)?;
        let workspace = zeroed_vec(schedule.bytes())?;
        Ok(Self {
            size,
            options: *options,
            planned,
            schedule,
            workspace,
            types: PhantomData,
        })
    }

    /// As [`gemm`](crate::gemm).
    ///
    /// # Errors
    ///
    /// As there, and if the product is not of the plan's size.
    pub fn run<'a>(
        &mut self,
        c: MatrixViewMut<'_, O>,
        a: impl Into<Operand<'a, T>>,
        b: impl Into<Operand<'a, T>>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (a, b) = (a.into(), b.into());
        let ([m, n], depth) = (c.size(), a.size()[1]);
        let job = Single {
            product: assemble(c, [a, b], epilogue)?,
            depth,
        };
        self.run_job(job, Mnk::new(m, n, depth), epilogue, executor)
    }

    /// As [`batched_gemm`](crate::batched_gemm).
    ///
    /// # Errors
    ///
    /// As there, and if the batch's products are not of the plan's size.
    pub fn run_batched<'a>(
        &mut self,
        c: TensorViewMut<'_, O>,
        a: impl Into<BatchOperand<'a, T>>,
        b: impl Into<BatchOperand<'a, T>>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let job = BatchJob::new(c, [a.into(), b.into()], epilogue)?;
        let size = job.size();
        self.run_job(job.folded(epilogue), size, epilogue, executor)
    }

    /// The size that it was made for.
    pub fn size(&self) -> Mnk {
        self.size
    }

    /// The method, which like all that follows is the latest run's.
    pub fn method(&self) -> Method {
        self.schedule.method
    }

    /// The tiling, for the methods that have one.
    pub fn tiling(&self) -> Option<Tiling> {
        self.schedule.tiling
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.schedule.isa
    }

    /// The threads that it finds work for.
    pub fn threads(&self) -> usize {
        self.schedule.threads
    }

    /// The bytes of workspace that those threads use.
    pub fn workspace_bytes(&self) -> usize {
        self.schedule.bytes()
    }

    fn schedule((problem, threads): (Problem, usize), options: &PlanOptions) -> Result<Schedule> {
        let resources = Resources {
            threads,
            bytes: usize::MAX,
        };
        Schedule::new::<T, StridedStageFamily>(problem, options, resources)
    }

    fn run_job(
        &mut self,
        mut job: impl Job<T, O>,
        size: Mnk,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        if size != self.size {
            return Err(GemmError::OtherSize {
                planned: self.size,
                found: size,
            });
        }
        let wanted = (job.problem(), executor.threads());
        if wanted != self.planned {
            let schedule = Self::schedule(wanted, &self.options)?;
            if schedule.bytes() > self.workspace.len() {
                self.workspace = zeroed_vec(schedule.bytes())?;
            }
            (self.planned, self.schedule) = (wanted, schedule);
        }
        let runner = Runner::new(&self.schedule, epilogue, &mut self.workspace)?;
        job.run::<StridedStageFamily>(&runner, &mut self.workspace, executor);
        Ok(())
    }
}

impl<T: Element, O: Element<Acc = T::Acc>> fmt::Display for GemmPlan<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule {
            method,
            isa,
            threads,
            transposed,
            tiling,
            ..
        } = self.schedule;
        let plural = if threads == 1 { "" } else { "s" };
        write!(f, "{method} on {}, {threads} thread{plural}", isa.name())?;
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
