//! Plans whose fixed factor is sparse.

use alloc::{boxed::Box, sync::Arc};
use core::cell::RefCell;
use core::fmt;

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut};

use super::mixed::{Inspect, Integers, Job, on_vectors};
use super::product::through_sums;
use super::{CpuBackend, Result};
use crate::dispatch::{Algorithm, BackendKeys, Operand, Prepared, Product, Scope, Side};
use crate::exact::{Effort, Factor, Matrix, Memo};
use crate::{
    CsrCow, KernelDispatcher, SparseOptions, SparseTensor, SparseView, SpmmPlan, SpmvPlan,
};

/// The plan for a dense factor of one width.
#[expect(clippy::large_enum_variant, reason = "there is one for a whole matrix")]
pub(super) enum Kind<'a, T: Element> {
    Vector(SpmvPlan<'a, T>),
    Matrix(SpmmPlan<'a, T>),
}

impl<'a, T: Element> Kind<'a, T> {
    #[inline(never)]
    pub(super) fn new(
        matrix: &'a dyn SparseTensor<T>,
        columns: usize,
        options: SparseOptions<'_>,
    ) -> Result<Self> {
        Ok(match columns {
            1 => Self::Vector(KernelDispatcher::plan_spmv(matrix, options)?),
            _ => Self::Matrix(KernelDispatcher::plan_spmm(matrix, columns, options)?),
        })
    }

    #[inline(never)]
    fn into_owned(self, cpu: &CpuBackend) -> Result<Kind<'static, T>> {
        Ok(match self {
            Self::Vector(plan) => Kind::Vector(plan.into_owned_on(cpu.executor())?),
            Self::Matrix(plan) => Kind::Matrix(plan.into_owned()?),
        })
    }

    fn matrix(&self) -> Result<CsrCow<'_, T>> {
        Ok(match self {
            Self::Vector(plan) => plan.matrix()?,
            Self::Matrix(plan) => plan.matrix().into(),
        })
    }

    fn columns(&self) -> usize {
        match self {
            Self::Vector(_) => 1,
            Self::Matrix(plan) => plan.columns(),
        }
    }

    pub(super) fn kernel(&self) -> &'static str {
        match self {
            Self::Vector(plan) => plan.kernel(),
            Self::Matrix(plan) => plan.kernel(),
        }
    }

    pub(super) fn run(
        &mut self,
        cpu: &CpuBackend,
        c: MatrixViewMut<'_, T::Acc>,
        x: MatrixView<'_, T>,
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<()> {
        match self {
            Self::Vector(plan) => on_vectors(c, x, |y, x| plan.run(y, x, epilogue, cpu.executor())),
            Self::Matrix(plan) => Ok(plan.run(c, x, epilogue, cpu.executor())?),
        }
    }
}

impl<T: Element> fmt::Display for Kind<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vector(plan) => plan.fmt(f),
            Self::Matrix(plan) => plan.fmt(f),
        }
    }
}

/// A sparse factor, laid out for the width of the latest dense one.
pub(super) struct MixedPlan<T: Element> {
    cpu: Arc<CpuBackend>,
    side: Side,
    kind: Kind<'static, T>,
    /// The width that the plan was made for, and its kernel, which may have been forced or tuned.
    planned: (usize, &'static str),
    /// The bounds of an integer matrix, for the overflow checks.
    memo: Memo,
}

/// Measures an integer matrix while it is at hand.
fn measure<T: Element>(cpu: &CpuBackend, matrix: SparseView<'_, T>) -> Result<Memo> {
    // Formats that are not stored by rows show the lengths of their rows only to the closer look.
    let effort = match matrix {
        SparseView::Csc(_) | SparseView::Coo(_) => Effort::Lines,
        _ => Effort::Peak,
    };
    let (matrix, memo) = (Matrix::Sparse(matrix), None);
    Factor { matrix, memo }.measured(effort, cpu.exact())
}

impl<T: Element> MixedPlan<T> {
    pub(super) fn boxed(
        cpu: &Arc<CpuBackend>,
        side: Side,
        product: &Product<'_>,
    ) -> Result<Box<dyn Prepared>> {
        let matrix = side.on_the_left(product.factor(side));
        let (matrix, options) = (
            cpu.plain(&matrix)?,
            cpu.sparse_options(product.options.algorithm)?,
        );
        let matrix = matrix.sparse::<T>()?;
        let memo = measure(cpu, matrix)?;
        let kind = Kind::new(&matrix, product.dense_columns(side), options)?.into_owned(cpu)?;
        Ok(Box::new(Self {
            cpu: cpu.clone(),
            side,
            planned: (kind.columns(), kind.kernel()),
            memo,
            kind,
        }))
    }
}

impl<T: Element> Prepared for MixedPlan<T> {
    fn backend(&self) -> BackendKeys {
        BackendKeys::CPU
    }

    fn kernel(&self) -> &'static str {
        self.kind.kernel()
    }

    fn run(&mut self, scope: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        if c.dtype() != T::Acc::DTYPE {
            return through_sums(&self.cpu.clone(), c, product, &mut |sums| {
                self.run(scope, sums, product)
            });
        }
        let (cpu, side) = (&*self.cpu, self.side);
        let job = Job {
            cpu,
            scope,
            product,
            side,
        };
        if job.columns() != self.kind.columns() {
            let options = cpu.sparse_options(match self.planned {
                (columns, kernel) if columns == job.columns() => Algorithm::Named(kernel),
                _ => Algorithm::Automatic,
            })?;
            let kind = Kind::new(&self.kind.matrix()?, job.columns(), options)?.into_owned(cpu)?;
            self.kind = kind;
        }
        // The check only reads the plan, and is over before the first step.
        let kind = RefCell::new(&mut self.kind);
        let lend = |inspect: &mut Inspect<'_, T>| inspect(kind.borrow().matrix()?);
        let integers = T::DTYPE
            .is_integer()
            .then_some(Integers::Planned(&self.memo, &lend));
        job.for_each::<T, true>(c, integers, &mut |c, x, epilogue| {
            kind.borrow_mut().run(cpu, c, x, epilogue)
        })
        .map(drop)
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let matrix = self.side.on_the_left(x);
        let matrix = self.cpu.plain(&matrix)?;
        let matrix = matrix.sparse::<T>()?;
        let memo = measure(&self.cpu, matrix)?;
        match &mut self.kind {
            Kind::Vector(plan) => plan.update_on(&matrix, self.cpu.executor())?,
            Kind::Matrix(plan) => plan.update(&matrix)?,
        }
        self.memo = memo;
        Ok(())
    }
}

impl<T: Element> fmt::Display for MixedPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
