//! Plans whose fixed factor is sparse.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut};

use super::mixed::{Job, on_vectors};
use super::product::through_sums;
use super::{CpuBackend, Result};
use crate::dispatch::{Algorithm, BackendKeys, Operand, Prepared, Product, Scope, Side};
use crate::exact::{Factor, Matrix, Memo};
use crate::{
    Csr, CsrCow, KernelDispatcher, SparseOptions, SparseTensor, SparseView, SpmmPlan, SpmvPlan,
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

    /// A copy of an integer matrix, if the plan cannot lend its own while it runs.
    fn integers(&self) -> Result<Option<Csr<T>>> {
        Ok(match self {
            Self::Matrix(plan) if T::DTYPE.is_integer() => Some(plan.matrix().to_csr()?),
            _ => None,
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
    /// The overflow checks read an integer matrix while the plan runs, and remember its bounds.
    integers: Option<Csr<T>>,
    memo: Memo,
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
        let kind = Kind::new(&matrix.sparse::<T>()?, product.dense_columns(side), options)?
            .into_owned(cpu)?;
        Ok(Box::new(Self {
            cpu: cpu.clone(),
            side,
            planned: (kind.columns(), kind.kernel()),
            integers: kind.integers()?,
            memo: Memo::default(),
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
            (self.integers, self.kind) = (kind.integers()?, kind);
        }
        let checked = |matrix| Factor {
            matrix: Matrix::Sparse(SparseView::Csr(matrix)),
            memo: Some(&self.memo),
        };
        match &mut self.kind {
            Kind::Vector(plan) => {
                let plan = &*plan;
                job.for_each::<T, true>(
                    c,
                    plan.kept_matrix().map(checked),
                    &mut |c, x, epilogue| {
                        on_vectors(c, x, |y, x| plan.run(y, x, epilogue, cpu.executor()))
                    },
                )
            }
            kind => {
                let copy = self.integers.as_ref().map(|copy| checked(copy.view()));
                job.for_each::<T, true>(c, copy, &mut |c, x, epilogue| {
                    kind.run(cpu, c, x, epilogue)
                })
            }
        }
        .map(drop)
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let matrix = self.side.on_the_left(x);
        let matrix = self.cpu.plain(&matrix)?;
        let matrix = matrix.sparse::<T>()?;
        let integers = self
            .integers
            .as_ref()
            .map(|_| matrix.to_csr())
            .transpose()?;
        match &mut self.kind {
            Kind::Vector(plan) => plan.update_on(&matrix, self.cpu.executor())?,
            Kind::Matrix(plan) => plan.update(&matrix)?,
        }
        (self.integers, self.memo) = (integers, Memo::default());
        Ok(())
    }
}

impl<T: Element> fmt::Display for MixedPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
