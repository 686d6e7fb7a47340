//! Products of a sparse operand and a dense one. A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`.

use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut, Shape};

use super::dense::{slice, update};
use super::planned::Planned;
use super::{CpuBackend, Result};
use crate::dispatch::ops::{Product, ProductShape, Side};
use crate::dispatch::{Call, Choice, Subject};
use crate::{
    CsrCow, KernelDispatcher, SparseOptions, SparseTensor, SparseView, SpmmPlan, SpmvPlan,
};

/// The plan for a sparse A, or for the transpose of a sparse B.
pub(super) struct MixedPlan<'a, T: Element> {
    side: Side,
    columns: usize,
    kind: Kind<'a, T>,
}

#[expect(clippy::large_enum_variant, reason = "there is one for a whole matrix")]
enum Kind<'a, T: Element> {
    Vector(SpmvPlan<'a, T>),
    Matrix(SpmmPlan<'a, T>),
}

pub(super) fn matmul<T: Element>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    product: Product<'_>,
    epilogue: &Epilogue<'_, T::Acc>,
) -> Result<()> {
    let Product {
        a,
        b,
        shape,
        kernel,
        ..
    } = product;
    let (side, x) = if a.is_sparse() {
        (Side::Left, a)
    } else {
        (Side::Right, b)
    };
    let sparse = x.sparse::<T>()?;
    let oriented = || -> Result<CsrCow<'_, T>> {
        Ok(match (side, &sparse) {
            (Side::Left, _) => sparse.as_csr()?,
            (Side::Right, SparseView::Csc(csc)) => csc.transposed().into(),
            (Side::Right, _) => crate::ops::transpose(&sparse, cpu.executor())?.into(),
        })
    };
    let kept = x
        .downcast_ref::<Planned<MixedPlan<'static, T>>>()
        .and_then(Planned::claim);
    let Some(mut kept) = kept.filter(|kept| kept.plan.suits(side, shape, kernel)) else {
        let runs = shape
            .batch
            .element_count()
            .map_or(u64::MAX, |count| count as u64);
        let (matrix, options) = (
            oriented()?,
            cpu.sparse_options(kernel).with_expected_runs(runs),
        );
        return MixedPlan::new(&matrix, side, shape, options)?.run(cpu, call, product, epilogue);
    };
    if kept.is_stale {
        match &mut kept.plan.kind {
            Kind::Vector(plan) => plan.update(&oriented()?)?,
            Kind::Matrix(plan) => plan.update(&oriented()?)?,
        }
        kept.is_stale = false;
    }
    kept.plan.run(cpu, call, product, epilogue)
}

impl<'a, T: Element> MixedPlan<'a, T> {
    pub(super) fn new(
        matrix: &'a dyn SparseTensor<T>,
        side: Side,
        shape: ProductShape,
        options: SparseOptions<'_>,
    ) -> Result<Self> {
        let columns = shape.dense_columns(side);
        let kind = match columns {
            1 => Kind::Vector(KernelDispatcher::plan_spmv(matrix, options)?),
            _ => Kind::Matrix(KernelDispatcher::plan_spmm(matrix, columns, options)?),
        };
        Ok(Self {
            side,
            columns,
            kind,
        })
    }

    pub(super) fn into_owned(self) -> Result<MixedPlan<'static, T>> {
        let kind = match self.kind {
            Kind::Vector(plan) => Kind::Vector(plan.into_owned()?),
            Kind::Matrix(plan) => Kind::Matrix(plan.into_owned()?),
        };
        Ok(MixedPlan {
            side: self.side,
            columns: self.columns,
            kind,
        })
    }

    pub(super) fn choice(&self) -> Choice {
        match &self.kind {
            Kind::Vector(plan) => Choice::new(Subject::Kernel, plan.kernel(), plan),
            Kind::Matrix(plan) => Choice::new(Subject::Kernel, plan.kernel(), plan),
        }
    }

    fn suits(&self, side: Side, shape: ProductShape, kernel: Option<&str>) -> bool {
        let own = match &self.kind {
            Kind::Vector(plan) => plan.kernel(),
            Kind::Matrix(plan) => plan.kernel(),
        };
        (self.side, self.columns) == (side, shape.dense_columns(side))
            && kernel.is_none_or(|name| name == own)
    }

    fn run(
        &mut self,
        cpu: &CpuBackend,
        call: &Call<'_>,
        Product { c, a, b, shape, .. }: Product<'_>,
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<()> {
        call.scope().report(|| self.choice());
        epilogue.check(shape.m, shape.n)?;
        let [c_shape, a_shape, b_shape]: [Shape; 3] = shape.as_matrices(a.shape(), b.shape());
        let c = c.dense_mut::<T::Acc>()?.reshaped(c_shape)?;
        let (c, dense, epilogue) = match self.side {
            Side::Left => (c, b.dense::<T>()?.reshaped(b_shape)?, *epilogue),
            Side::Right => (
                c.transposed(),
                a.dense::<T>()?.reshaped(a_shape)?.transposed(),
                epilogue.transposed(),
            ),
        };
        let mut pairs = c.into_matrices().zip(dense.into_matrices());
        pairs.try_for_each(|(c, b)| self.run_one(c, b, &epilogue, cpu.executor()))
    }

    fn run_one(
        &mut self,
        c: MatrixViewMut<'_, T::Acc>,
        b: MatrixView<'_, T>,
        epilogue: &Epilogue<'_, T::Acc>,
        executor: &dyn Executor,
    ) -> Result<()> {
        match &mut self.kind {
            Kind::Matrix(plan) => Ok(plan.run(c, b, epilogue, executor)?),
            Kind::Vector(plan) => {
                let spare = &mut None;
                let x = slice(b.into(), spare)?;
                update(c.into(), |y| Ok(plan.run(y, x, epilogue, executor)?))
            }
        }
    }
}
