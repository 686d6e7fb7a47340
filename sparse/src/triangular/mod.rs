//! Sparse triangular solves, and the incomplete factorisations that preconditioners pair them with.

mod incomplete;
mod schedule;
mod substitution;

use core::fmt;

pub use incomplete::{ic0, ilu0};
use tilewise_core::{Error, Executor, MatrixView, MatrixViewMut, Scalar};

use self::schedule::Schedule;
use crate::convert::csr_within;
use crate::error::check_operand;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::{Result, SparseError, SparseIndex, SparseOptions, SparseTensor};

/// Which entries of a square matrix a solve reads. It takes all the others for zero, so one matrix
/// can hold both factors of an LU factorisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal, and what lies below it.
    Lower,
    /// The diagonal, and what lies above it.
    Upper,
    /// What lies below the diagonal, which is taken to be all ones.
    UnitLower,
    /// What lies above the diagonal, which is taken to be all ones.
    UnitUpper,
}

impl Triangle {
    /// Every triangle.
    pub const ALL: &[Self] = &[Self::Lower, Self::Upper, Self::UnitLower, Self::UnitUpper];

    /// The triangle that other libraries describe by two flags.
    pub const fn new(is_lower: bool, has_unit_diagonal: bool) -> Self {
        match (is_lower, has_unit_diagonal) {
            (true, false) => Self::Lower,
            (false, false) => Self::Upper,
            (true, true) => Self::UnitLower,
            (false, true) => Self::UnitUpper,
        }
    }

    /// The name in lower case, such as `"unit_lower"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Lower => "lower",
            Self::Upper => "upper",
            Self::UnitLower => "unit_lower",
            Self::UnitUpper => "unit_upper",
        }
    }

    /// Whether it lies below the diagonal.
    pub const fn is_lower(self) -> bool {
        matches!(self, Self::Lower | Self::UnitLower)
    }

    /// Whether the diagonal is taken to be all ones, whatever is stored there.
    pub const fn has_unit_diagonal(self) -> bool {
        matches!(self, Self::UnitLower | Self::UnitUpper)
    }

    /// Where the same entries lie in the transpose.
    #[must_use]
    pub const fn transposed(self) -> Self {
        Self::new(!self.is_lower(), self.has_unit_diagonal())
    }
}

kernel_set! {
    /// The orders in which the rows of a triangle can be solved.
    SolveKernel of "triangular solve" {
        Rows = "rows",
        Levels = "levels",
    }
}

/// Finding the levels takes about as long as they save in this many solves.
const RUNS_TO_REPAY: u64 = 8;

/// A triangle that is ready to solve `A·X = B` many times. It has its own copy of the entries, and
/// prints what it chose and why.
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::{Csr, KernelDispatcher, SparseOptions, Triangle, ops};
///
/// let a: Csr<f64> = ops::diags((3, 3), &[(-1, &[1.0]), (0, &[2.0])])?;
/// let plan = KernelDispatcher::plan_triangular(&a, Triangle::Lower, SparseOptions::new())?;
/// let mut x = [0.0; 3];
/// plan.run(&mut x, &[2.0, 5.0, 8.0], &Serial)?;
/// assert_eq!(x, [1.0, 2.0, 3.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TriangularPlan<T, I = u32> {
    schedule: Schedule<T, I>,
    choice: Selected<SolveKernel>,
}

impl<T: Scalar, I: SparseIndex> TriangularPlan<T, I> {
    pub(crate) fn new(
        a: &dyn SparseTensor<T, I>,
        triangle: Triangle,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        check_divisible::<T>("a triangular solve", a.shape())?;
        let choice = options.select(|| match options.expected_runs < RUNS_TO_REPAY {
            true => SolveKernel::Rows.because("too few solves are expected to repay an analysis"),
            false => SolveKernel::Levels.because("independent rows can be solved side by side"),
        })?;
        let (a, limit) = (csr_within(a, options.memory_limit)?, options.memory_limit);
        let schedule = match choice.kernel {
            SolveKernel::Rows => Schedule::in_order(a.view(), triangle, limit)?,
            SolveKernel::Levels => Schedule::by_levels(a.view(), triangle, limit)?,
        };
        Ok(Self { schedule, choice })
    }

    /// The number of rows, and of columns.
    pub fn order(&self) -> usize {
        self.schedule.rows.len()
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.choice.name()
    }

    /// Overwrites `x` with the solution for the right-hand side `b`.
    ///
    /// # Errors
    /// If a vector does not have an element for each row.
    pub fn run(&self, x: &mut [T], b: &[T], executor: &dyn Executor) -> Result<()> {
        let (x, b) = (
            MatrixViewMut::column_vector(x),
            MatrixView::column_vector(b),
        );
        self.run_many(x, b, executor)
    }

    /// [`run`](Self::run) for each column of `b`. The views may have any strides.
    ///
    /// # Errors
    /// Unless `b` has a row for each of the triangle's, and `x` has the shape of `b`.
    pub fn run_many(
        &self,
        x: MatrixViewMut<'_, T>,
        b: MatrixView<'_, T>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let shape = (self.order(), b.columns());
        check_operand("the right-hand side", b.size().into(), shape)?;
        check_operand("the solution", x.size().into(), shape)?;
        substitution::solve(&self.schedule, x, b, executor);
        Ok(())
    }
}

impl<T, I> fmt::Display for TriangularPlan<T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {} rows", self.choice, self.schedule.rows.len())?;
        match self.choice.kernel {
            SolveKernel::Rows => Ok(()),
            SolveKernel::Levels => write!(f, " in {} levels", self.schedule.levels.len() - 1),
        }
    }
}

/// Fails unless the matrix is square, and its values can be divided without a remainder.
fn check_divisible<T: Scalar>(operation: &'static str, shape: (usize, usize)) -> Result<()> {
    if T::DTYPE.is_integer() {
        let dtype = T::DTYPE;
        return Err(Error::Undefined { operation, dtype }.into());
    }
    if shape.0 != shape.1 {
        return Err(SparseError::NotSquare { operation, shape });
    }
    Ok(())
}
