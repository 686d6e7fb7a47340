//! A product of a `Context`, as something to tune.

use std::time::Duration;

use tilewise_core::{Element, ThreadPool, with_dtype};
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::Algorithm;
use tilewise_stage::tune::GemmTuning;

use super::{Axis, Clock, Configuration, Failure, Problem, Report, SearchSpace, Tunable, Tuner};
use crate::gpu::Gpu;
use crate::{Array, Context, DType, Format, MatmulOptions, Operand, Plan, Result, c64};

/// The configurations that a backend has for a product.
pub(crate) struct Candidates {
    pub(crate) space: SearchSpace,
    pub(crate) axes: Vec<Axis>,
    pub(crate) admits: Box<dyn Fn(&Configuration) -> bool>,
}

impl Candidates {
    pub(crate) fn named(kernels: &[&'static str]) -> Self {
        Self {
            space: SearchSpace::default(),
            axes: vec![Axis::new(Algorithm::KERNEL_AXIS, kernels.iter().copied())],
            admits: Box::new(|_| true),
        }
    }
}

/// Searches on stand-ins for two host operands, through a `context` that has nothing tuned and
/// that runs on `gpu`, if there is one.
pub(crate) fn search(
    context: &Context,
    (gpu, threads): (Option<&Gpu>, usize),
    problem: &Problem<'_>,
    operands: [&dyn Operand; 2],
    tuner: Tuner<'_>,
) -> Result<Report> {
    let candidates = match (gpu, problem.kernel()) {
        (None, "dense") => {
            let (pool, size, layouts) =
                (ThreadPool::new(threads)?, problem.size, problem.layouts());
            return Ok(with_dtype!(problem.dtype, T => {
                let tuning = GemmTuning::<T>::with_layouts(size, layouts, &pool);
                tuner.run(&mut tuning.map_err(crate::dispatch::DispatchError::from)?)
            }));
        }
        (None, "spmv") => Candidates::named(KernelDispatcher::SPMV_KERNELS),
        (None, "spmm") => Candidates::named(KernelDispatcher::SPMM_KERNELS),
        (None, _) => Candidates::named(KernelDispatcher::SPGEMM_KERNELS),
        (Some(gpu), _) => gpu.candidates(problem),
    };
    let [a, b] = operands.map(|x| context.upload(&stand_in(context, x)?));
    let (a, b, options) = (
        a?,
        b?,
        MatmulOptions::new().with_precision(problem.precision),
    );
    let reference = context.verified().matmul_with(&a, &b, options)?;
    let c = context.duplicate(&reference)?;
    let is_dense = !(a.is_sparse() || b.is_sparse());
    let is_planned = problem.is_planned && !is_dense && !c.is_sparse();
    // Any other product also does work on the host, which the device's clock would miss.
    let stopwatch = gpu.filter(|_| is_dense || is_planned);
    Ok(tuner.run(&mut ProductTuning {
        context,
        candidates,
        stopwatch,
        options,
        is_planned,
        a,
        b,
        c,
        reference,
    }))
}

/// An operand of the shape and pattern of `x`, with small random integers for values. Their sums
/// are exact in any order and at any precision.
fn stand_in(context: &Context, x: &dyn Operand) -> Result<Array> {
    let mut copy = match x.is_sparse() {
        true if x.is_pattern() => return context.to_pattern(x),
        true => context.to_sparse(x, Format::Csr)?,
        false => context.download(x)?,
    };
    let mut rng = fastrand::Rng::with_seed(x.stored() as u64);
    let mut part = || f64::from(rng.i8(1..=3) * if rng.bool() { 1 } else { -1 });
    with_dtype!(x.dtype(), T => {
        let values = copy.stored_mut::<T>()?.into_slice().unwrap_or_default();
        values.fill_with(|| T::from_c64(c64::new(part(), part())));
    });
    Ok(copy)
}

struct ProductTuning<'a> {
    context: &'a Context,
    candidates: Candidates,
    stopwatch: Option<&'a Gpu>,
    options: MatmulOptions<'static>,
    is_planned: bool,
    a: Array,
    b: Array,
    c: Array,
    /// The default's result, which has been checked against plain arithmetic.
    reference: Array,
}

enum Candidate {
    Once(Configuration),
    Planned(Box<Plan<'static>>),
}

impl Tunable for ProductTuning<'_> {
    type Kernel = Candidate;

    fn space(&self) -> SearchSpace {
        self.candidates.space.clone()
    }

    fn axes(&self) -> Vec<Axis> {
        self.candidates.axes.clone()
    }

    fn admits(&self, configuration: &Configuration) -> bool {
        (self.candidates.admits)(configuration)
    }

    fn prepare(&mut self, configuration: &Configuration) -> Result<Candidate, Failure> {
        if !self.is_planned {
            return Ok(Candidate::Once(configuration.clone()));
        }
        let options = self.options.with_algorithm(configuration);
        let plan = match self.b.is_sparse() {
            false => self.context.plan(&self.a, self.b.shape(), options)?,
            true => self.context.plan_right(self.a.shape(), &self.b, options)?,
        };
        Ok(Candidate::Planned(Box::new(
            plan.with_options(self.options),
        )))
    }

    fn poison(&mut self) -> Result<(), Failure> {
        let poison = if self.c.dtype().is_integer() {
            // This value is far from any result, and a result can be subtracted from it without
            // overflow.
            (1 << 30).into()
        } else {
            f64::NAN
        };
        Ok(self.context.fill(&mut self.c, poison)?)
    }

    fn run(&mut self, candidate: &mut Candidate) -> Result<(), Failure> {
        match candidate {
            Candidate::Planned(plan) if self.b.is_sparse() => plan.run(&mut self.c, &self.a)?,
            Candidate::Planned(plan) => plan.run(&mut self.c, &self.b)?,
            Candidate::Once(configuration) => {
                let (a, b, options) = (
                    &self.a,
                    &self.b,
                    self.options.with_algorithm(&*configuration),
                );
                match self.c.is_sparse() {
                    true => self.c = self.context.matmul_with(a, b, options)?,
                    false => self.context.matmul_into(&mut self.c, a, b, options)?,
                }
            }
        }
        Ok(())
    }

    fn is_right(&mut self) -> Result<bool, Failure> {
        let Self {
            context,
            c,
            reference,
            ..
        } = self;
        if c.is_sparse() {
            let [c, reference] = [context.download(c)?, context.download(reference)?];
            return Ok(
                with_dtype!(c.dtype(), T => c.into_csr::<T>()? == reference.into_csr::<T>()?),
            );
        }
        let mut error = context.sub(c, reference)?;
        if error.dtype().is_integer() {
            error = context.cast(&error, DType::F32)?;
        }
        // A wrong element is off by a whole number, or is still poison.
        Ok(context.item(&context.norm(&error)?)?.re() < 0.5)
    }

    fn time(
        &mut self,
        candidate: &mut Candidate,
        runs: u32,
        clock: Clock<'_>,
    ) -> Result<Duration, Failure> {
        if let Some(gpu) = self.stopwatch {
            return gpu.time(runs, || self.run(candidate));
        }
        self.context.synchronize()?;
        let start = clock();
        (0..runs).try_for_each(|_| self.run(candidate))?;
        self.context.synchronize()?;
        Ok(clock().saturating_sub(start))
    }
}
