//! Sparse triangular solves, and incomplete factorisations.

use std::fmt;

use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::{Array, BackendKeys, Operand, Side, ops};

use super::Context;
use super::runner::Runner;
use crate::Result;

/// One triangle of a sparse matrix, prepared for many solves. It has its own copy of the entries, and
/// prints what it chose and why.
///
/// ```
/// use tilewise::{Context, Coo, Triangle};
///
/// let a: Coo<f64> = Coo::from_triplets((2, 2), [(0, 0, 4.0), (1, 0, 2.0), (1, 1, 10.0)])?;
/// let context = Context::new()?;
/// let l = context.ic0(&a)?;
/// let mut forward = context.plan_triangular(&l, Triangle::Lower)?;
/// let mut backward = context.plan_triangular(&l.view().transposed(), Triangle::Upper)?;
///
/// let (mut y, mut x) = ([0.0; 2], [0.0; 2]);
/// forward.run(&mut y, &[8.0, 22.0])?;
/// backward.run(&mut x, &y)?;
/// assert_eq!(x, [1.0, 2.0]);
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Debug)]
pub struct TriangularPlan {
    runner: Runner,
    /// The matrix as modes see it.
    a: Array,
    triangle: Triangle,
}

/// Solves and factorisations of sparse square matrices of `f32`, `f64`, `c32` or `c64`.
impl Context {
    /// The `x` for which `a·x = b`, where only one triangle of `a` counts. `b` is a dense vector, or
    /// a matrix with a right-hand side in each column.
    ///
    /// # Errors
    /// If the operands do not fit one another in shape or type, or with the first row whose pivot is
    /// missing or zero.
    pub fn solve_triangular(
        &self,
        a: &dyn Operand,
        b: &dyn Operand,
        triangle: Triangle,
    ) -> Result<Array> {
        ops::check_solve(b, a, b)?;
        let home = (a.keys() | b.keys()).backend().unwrap_or(BackendKeys::CPU);
        let zeros = (ops::shape_argument(&b.shape())?, b.dtype().name());
        let mut x = (self.without_modes()).call_on(home.dense(), |op| &op.zeros, zeros)?;
        self.multiply(|op| &op.solve, (&mut *x as _, a, b, triangle))?;
        Ok(x)
    }

    /// Prepares many solves with one triangle of `a`. The plan runs where `a` is, or on the GPU if the
    /// context names one.
    ///
    /// # Errors
    /// As for [`solve_triangular`](Self::solve_triangular).
    pub fn plan_triangular(&self, a: &dyn Operand, triangle: Triangle) -> Result<TriangularPlan> {
        let prepared = self.multiply(|op| &op.solve_plan, (a, triangle))?;
        Ok(TriangularPlan {
            runner: Runner::new(self, prepared, Some(Side::Left)),
            a: self.stand_in(a)?,
            triangle,
        })
    }

    /// The incomplete LU factorisation ILU(0), in one matrix with the pattern of `a`. L is its
    /// [`Triangle::UnitLower`], and U its [`Triangle::Upper`]. It is computed on the CPU.
    ///
    /// # Errors
    /// If `a` is of another kind, or with the first row whose pivot is missing or becomes zero.
    pub fn ilu0(&self, a: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.ilu0, (a,))
    }

    /// The lower factor of the incomplete Cholesky factorisation IC(0), from the lower triangle of `a`.
    /// It is computed on the CPU.
    ///
    /// # Errors
    /// If `a` is of another kind, or with the first row whose pivot is missing or is not positive.
    pub fn ic0(&self, a: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.ic0, (a,))
    }
}

impl TriangularPlan {
    /// Overwrites `x` with the solution for `b`, whose shape it must have.
    ///
    /// # Errors
    /// Unless both are dense vectors or matrices, with the type and the rows of the triangle.
    pub fn run(&mut self, x: &mut dyn Operand, b: &dyn Operand) -> Result<()> {
        ops::check_solve(x, &*self.a, b)?;
        self.runner.solve(x, &*self.a, b, self.triangle)
    }

    /// The name of the algorithm.
    pub fn kernel(&self) -> &str {
        self.runner.kernel()
    }
}

impl fmt::Display for TriangularPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runner.fmt(f)
    }
}
