//! tilewise, through a `Context`.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use tilewise::base::{Epilogue, MatrixView};
use tilewise::dispatch::{DispatchError, Subject};
use tilewise::sparse::{KernelDispatcher, SparseError, SparseOptions};
use tilewise::tune::Cache;
use tilewise::{ArrayView, Context, Csr, Device, MatmulOptions, Plan, TensorView, TensorViewMut};

use crate::{Call, Product, median, operands, solver};

/// Prints a [`Timing`], or infinity if a forced kernel is unfit.
pub fn time(a: &Csr<f64>, product: Product, threads: usize, kernel: Option<&str>) -> Result<()> {
    let ours = Ours::new(threads, kernel)?;
    let timing = match product {
        Product::Dense(columns, call) => ours.dense(a, columns, call),
        Product::Sampled(depth) => ours.sampled(a, depth),
        Product::Sparse => ours.sparse(a, &operands::partner(a)?),
        Product::Solve(steps) => ours.solve(a, steps),
    };
    match timing {
        Ok(timing) => {
            let plans = timing
                .plans
                .map(|[first, later]| format!(" {first:e} {later:e}"));
            let plans = plans.unwrap_or_default();
            println!("{:e} {}{plans}", timing.seconds, timing.kernel);
        }
        Err(error) if is_unfit(&error) => println!("inf"),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn is_unfit(error: &anyhow::Error) -> bool {
    let own = match error.downcast_ref() {
        Some(tilewise::Error::Operator(DispatchError::Sparse(own))) => Some(own),
        _ => error.downcast_ref(),
    };
    matches!(own, Some(SparseError::UnfitKernel { .. }))
}

pub struct Timing {
    pub seconds: f64,
    kernel: String,
    /// The seconds of the process's first plan, which waits for fresh pages, and of a later one.
    plans: Option<[f64; 2]>,
}

impl Timing {
    fn unplanned(seconds: f64, kernel: impl Into<String>) -> Self {
        Self {
            seconds,
            kernel: kernel.into(),
            plans: None,
        }
    }
}

pub struct Ours<'a> {
    context: Context,
    forced: Option<&'a str>,
}

impl<'a> Ours<'a> {
    pub fn new(threads: usize, forced: Option<&'a str>) -> Result<Self> {
        let builder = Context::builder().with_tuning_cache(Cache::in_memory());
        let context = builder
            .with_device(Device::Cpu)
            .with_threads(threads)
            .build()?;
        Ok(Self { context, forced })
    }

    fn options(&self) -> MatmulOptions<'a> {
        let options = MatmulOptions::new();
        self.forced
            .map_or(options, |name| options.with_kernel(name))
    }

    /// The kernel that `call` runs.
    fn kernel_of<R>(&self, call: impl FnOnce(&Context) -> Result<R>) -> Result<String> {
        let kernel = Arc::new(Mutex::new(String::new()));
        let heard = Arc::clone(&kernel);
        call(&self.context.observed(move |choice| {
            if choice.subject == Subject::Kernel {
                *heard.lock().expect("no observer panics") = choice.name;
            }
        }))?;
        Ok(kernel.lock().expect("no observer panics").clone())
    }

    pub fn dense(&self, stored: &Csr<f64>, columns: usize, call: Call) -> Result<Timing> {
        let a = &*operands::applied(stored, call)?;
        let ([b, mut c], (rows, depth)) = (operands::dense(a, columns)?, a.shape());
        let rank = if columns == 1 { 1 } else { 2 };
        let x = TensorView::new(&b[..], &[depth, columns][..rank]).finish()?;
        let mut y = TensorViewMut::new(&mut c[..], &[rows, columns][..rank]).finish()?;
        let timing = if call == Call::Planned {
            let make = || Ok(self.context.plan(a, x.shape(), self.options())?);
            let start = Instant::now();
            let mut plan = make()?;
            let first = start.elapsed().as_secs_f64();
            Timing {
                seconds: median(|| Ok(plan.run(&mut y, &x)?))?.0,
                kernel: plan.kernel().into(),
                plans: Some([first, median(make)?.0]),
            }
        } else {
            let view = match call {
                Call::Transposed => ArrayView::new(stored).transposed(),
                _ => ArrayView::new(stored),
            };
            let mut once = |on: &Context| Ok(on.matmul_into(&mut y, &view, &x, self.options())?);
            let kernel = self.kernel_of(&mut once)?;
            Timing::unplanned(median(|| once(&self.context))?.0, kernel)
        };
        operands::verify_rows(&c, a, &b, columns)?;
        Ok(timing)
    }

    pub fn sparse(&self, a: &Csr<f64>, b: &Csr<f64>) -> Result<Timing> {
        let once = |on: &Context| Ok(on.matmul_with(a, b, self.options())?);
        let (seconds, c) = median(|| once(&self.context))?;
        let c = c.into_csr()?;
        operands::verify_sparse((c.offsets(), c.indices(), c.values()), a, b)?;
        Ok(Timing::unplanned(seconds, self.kernel_of(once)?))
    }

    /// A context cannot force an SDDMM kernel, so this calls the plan beneath it, on its threads.
    fn sampled(&self, a: &Csr<f64>, depth: usize) -> Result<Timing> {
        let ([right, left], mut c) = (operands::dense(a, depth)?, a.clone());
        let options = SparseOptions::new();
        let options = self
            .forced
            .map_or(options, |name| options.with_kernel(name));
        let mut plan = KernelDispatcher::plan_sddmm(a, depth, options)?;
        let (x, y, plain) = (
            MatrixView::row_major(&left, a.shape().0, depth)?,
            MatrixView::column_major(&right, depth, a.shape().1)?,
            &Epilogue::new(),
        );
        let (seconds, ()) = median(|| Ok(plan.run(c.values_mut(), x, y, plain, &self.context)?))?;
        operands::verify_sampled(&c, &left, &right, depth)?;
        Ok(Timing::unplanned(seconds, plan.kernel()))
    }

    fn solve(&self, a: &Csr<f64>, steps: usize) -> Result<Timing> {
        let context = &self.context;
        let set_up = |is_planned: bool| {
            let plan = is_planned.then(|| context.plan(a, [a.shape().1], self.options()));
            let plan = plan.transpose()?;
            Ok(Solver { context, a, plan })
        };
        let (seconds, is_planned) = solver::time(a, steps, set_up)?;
        let plan = set_up(is_planned)?.plan;
        let kernel = plan.as_ref().map_or("csr", Plan::kernel);
        Ok(Timing::unplanned(seconds, kernel))
    }
}

struct Solver<'a> {
    context: &'a Context,
    a: &'a Csr<f64>,
    plan: Option<Plan<'a>>,
}

impl solver::Library for Solver<'_> {
    fn multiply(&mut self, mut y: &mut [f64], x: &[f64]) -> Result<()> {
        Ok(match &mut self.plan {
            Some(plan) => plan.run(&mut y, &x),
            None => self
                .context
                .matmul_into(&mut y, self.a, &x, MatmulOptions::new()),
        }?)
    }

    fn dot(&self, x: &[f64], y: &[f64]) -> Result<f64> {
        Ok(self.context.to_f64(&self.context.dot(&x, &y)?)?)
    }

    fn axpby(&self, mut y: &mut [f64], alpha: f64, x: &[f64], beta: f64) -> Result<()> {
        Ok(match beta {
            1.0 => self.context.axpy(&mut y, alpha, &x),
            _ => self.context.axpby(&mut y, alpha, &x, beta),
        }?)
    }
}
