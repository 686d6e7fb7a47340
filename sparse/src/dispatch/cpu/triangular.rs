//! Triangular solves and incomplete factorisations.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{DType, Element, Scalar, c32, c64};

use super::{CpuBackend, Registrar, Result};
use crate::assemble::{check_offsets, check_size};
use crate::dispatch::{
    Algorithm, Array, BackendKeys, MatmulOptions, Operand, Prepared, Product, Scope, ops,
};
use crate::{Csr, KernelDispatcher, SparseTensor, Triangle, TriangularPlan, ic0, ilu0};

type Prepare = fn(&Arc<CpuBackend>, &dyn Operand, Triangle, u64) -> Result<Box<dyn Prepared>>;
type Factorize = fn(&CpuBackend, &dyn Operand) -> Result<Array>;

/// The kernels for one element type. Each takes a plain operand.
pub(super) struct Table {
    /// Plans for so many solves.
    prepare: Prepare,
    ilu0: Factorize,
    ic0: Factorize,
}

impl Table {
    /// `None` for the types that [`ops::check_triangular`] refuses, which get no code.
    pub(super) fn of<T: Element>() -> Option<Self> {
        const {
            match T::DTYPE {
                DType::F32 => Some(Self::new::<f32>()),
                DType::F64 => Some(Self::new::<f64>()),
                DType::C32 => Some(Self::new::<c32>()),
                DType::C64 => Some(Self::new::<c64>()),
                _ => None,
            }
        }
    }

    const fn new<T: Scalar>() -> Self {
        Self {
            prepare: Solver::<T>::boxed,
            ilu0: |cpu, a| factorize::<T>(cpu, a, ilu0),
            ic0: |cpu, a| factorize::<T>(cpu, a, ic0),
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::SOLVE, |cpu, call, (x, a, b, triangle)| {
        ops::check_solve(x, a, b)?;
        let mut solver = (cpu.triangular(a)?.prepare)(cpu, &*cpu.plain(a)?, triangle, 1)?;
        call.scope().report(|| solver.choice());
        solver.run(call.scope(), x, &Product::new(a, b, MatmulOptions::new())?)
    })?;
    add.both(ops::SOLVE_PLAN, |cpu, call, (a, triangle)| {
        let solver = (cpu.triangular(a)?.prepare)(cpu, &*cpu.plain(a)?, triangle, u64::MAX)?;
        call.scope().report(|| solver.choice());
        Ok(solver)
    })?;
    add.both(ops::ILU0, |cpu, _, (a,)| {
        (cpu.triangular(a)?.ilu0)(cpu, &*cpu.plain(a)?)
    })?;
    add.both(ops::IC0, |cpu, _, (a,)| {
        (cpu.triangular(a)?.ic0)(cpu, &*cpu.plain(a)?)
    })
}

impl CpuBackend {
    fn triangular(&self, a: &dyn Operand) -> Result<&Table> {
        ops::check_triangular(a)?;
        let table = self.table(a.dtype())?.triangular.as_ref();
        Ok(table.expect("each type that passes the check has a table"))
    }
}

fn factorize<T: Scalar>(
    cpu: &CpuBackend,
    a: &dyn Operand,
    method: fn(&dyn SparseTensor<T>) -> crate::Result<Csr<T>>,
) -> Result<Array> {
    let a = a.sparse::<T>()?;
    check_offsets::<u32>(a.shape().0, cpu.memory_limit)?;
    check_size::<T, u32>(a.nnz() as u64, cpu.memory_limit)?;
    Ok(Array::new(method(&a)?))
}

/// Multiplies by the inverse of a triangle.
struct Solver<T> {
    cpu: Arc<CpuBackend>,
    plan: TriangularPlan<T>,
}

impl<T: Scalar> Solver<T> {
    fn boxed(
        cpu: &Arc<CpuBackend>,
        a: &dyn Operand,
        triangle: Triangle,
        runs: u64,
    ) -> Result<Box<dyn Prepared>> {
        let options = cpu.sparse_options(Algorithm::Automatic)?;
        let options = options.with_expected_runs(runs);
        let plan = KernelDispatcher::plan_triangular(&a.sparse::<T>()?, triangle, options)?;
        let cpu = cpu.clone();
        Ok(Box::new(Self { cpu, plan }))
    }
}

impl<T: Scalar> Prepared for Solver<T> {
    fn backend(&self) -> BackendKeys {
        BackendKeys::CPU
    }

    fn kernel(&self) -> &'static str {
        self.plan.kernel()
    }

    fn run(&mut self, _: &Scope<'_>, x: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let (b, shape) = (
            self.cpu.plain(product.b)?,
            [product.shape.size.k, product.shape.size.n],
        );
        let b = b.dense::<T>()?.reshaped(shape)?.into_matrix()?;
        let x = x.dense_mut::<T>()?.reshaped(shape)?.into_matrix()?;
        Ok(self.plan.run_many(x, b, self.cpu.executor())?)
    }
}

impl<T> fmt::Display for Solver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}
