//! Triangular solves. The incomplete factorisations are left to the CPU.

use std::fmt;

use tilewise_core::DType;
use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::{
    BackendKeys, Call, DispatchError, MatmulOptions, Operand, Prepared, Product, Scope, ops,
};

use super::operands::{Matrix, dense, dense_mut};
use super::{BOTH, Registrar, Result, with_sums};
use crate::Device;
use crate::device::Kernels;
use crate::sparse::TriangularPlan;

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::SOLVE,
        |device, (_, a, ..)| can_solve(device, a.dtype()),
        |_, call, (x, a, b, triangle)| {
            ops::check_solve(x, a, b)?;
            let product = Product::new(a, b, MatmulOptions::new())?;
            prepare(call, a, triangle)?.run(call.scope(), x, &product)
        },
    )?;
    add.where_able(
        BOTH,
        ops::SOLVE_PLAN,
        |device, (a, _)| can_solve(device, a.dtype()),
        |_, call, (a, triangle)| prepare(call, a, triangle),
    )
}

fn can_solve(device: &Device, dtype: DType) -> bool {
    dtype == dtype.accumulator() && device.has(Kernels::Real, dtype)
}

fn prepare(call: &Call<'_>, a: &dyn Operand, triangle: Triangle) -> Result<Box<dyn Prepared>> {
    ops::check_triangular(a)?;
    let plan = with_sums!(a.dtype(), A => {
        TriangularPlan::new(&Matrix::of(a)?.typed::<A>()?, triangle)?
    });
    let solver: Box<dyn Prepared> = Box::new(Solver {
        plan,
        dtype: a.dtype(),
        order: a.shape()[0],
    });
    call.scope().report(|| solver.choice());
    Ok(solver)
}

/// Multiplies by the inverse of a triangle.
struct Solver {
    plan: TriangularPlan,
    dtype: DType,
    order: usize,
}

impl Prepared for Solver {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        "levels"
    }

    fn run(&mut self, _: &Scope<'_>, x: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        // The shader checks nothing, and anyone can call a plan with any operands.
        let shape = [self.order, product.shape.size.n];
        let [x, b] = [dense_mut(x)?, dense(product.b)?].map(|view| -> Result<_> {
            match (self.dtype, view.dtype) {
                (a, b) if a != b => Err(DispatchError::MixedTypes { a, b }),
                _ => Ok(view.with_layout(view.layout.reshaped(shape)?)),
            }
        });
        Ok(self.plan.run(x?, b?)?)
    }
}

impl fmt::Display for Solver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}
