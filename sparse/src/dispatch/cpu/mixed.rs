//! Products of a sparse operand and a dense one. A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`, so the kernels
//! always find the sparse matrix on the left.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Mnk};

use super::product::{epilogue, is_settled, through_sums};
use super::slices::{slice, update};
use super::{CpuBackend, Result};
use crate::dispatch::{
    Algorithm, BackendKeys, Choice, Operand, Prepared, Product, Scope, Side, Subject,
};
use crate::exact::{Factor, Matrix, Memo};
use crate::selection::Selected;
use crate::{
    Csr, KernelDispatcher, SparseIndex, SparseOptions, SparseTensor, SparseView, SpmmPlan,
    SpmvPlan, spmm_within, spmv_within,
};

/// Multiplies the sparse matrix by the dense factor. A sparse B is passed transposed, so that it is
/// on the left.
pub(super) type Multiply = fn(&Job<'_>, &mut dyn Operand, &dyn Operand) -> Result<()>;

#[expect(clippy::type_complexity, reason = "each is a plain function")]
pub(super) struct Table {
    multiply: Multiply,
    pub(super) prepare: fn(&Arc<CpuBackend>, Side, &Product<'_>) -> Result<Box<dyn Prepared>>,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            multiply: multiply::<T>,
            prepare: MixedPlan::<T>::boxed,
        }
    }
}

/// Everything about a call but its output and its sparse matrix.
pub(super) struct Job<'a> {
    cpu: &'a CpuBackend,
    scope: &'a Scope<'a>,
    product: &'a Product<'a>,
    /// The side of the sparse factor.
    side: Side,
}

pub(super) fn matmul(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
    side: Side,
) -> Result<()> {
    if c.dtype() != product.dtype.accumulator() {
        return through_sums(cpu, c, product, &mut |sums| {
            matmul(cpu, scope, sums, product, side)
        });
    }
    let job = Job {
        cpu,
        scope,
        product,
        side,
    };
    let matrix = side.on_the_left(product.factor(side));
    let is_plain_spmv = job.columns() == 1 && product.options.algorithm == Algorithm::Automatic;
    match cpu.spmv_for_indices(&matrix).filter(|_| is_plain_spmv) {
        Some(multiply) => multiply(&job, c, &matrix),
        None => (cpu.table(product.dtype)?.mixed.multiply)(&job, c, &*cpu.plain(&matrix)?),
    }
}

/// Writes one matrix of the output from one of the dense factor.
type Step<'a, T> = dyn FnMut(
        MatrixViewMut<'_, <T as Element>::Acc>,
        MatrixView<'_, T>,
        &Epilogue<'_, <T as Element>::Acc>,
    ) -> Result<()>
    + 'a;

impl Job<'_> {
    fn columns(&self) -> usize {
        self.product.dense_columns(self.side)
    }

    /// Calls `step` for each matrix of the batch, and returns `true`. If the overflow check of an
    /// integer `matrix` has already computed the product, it returns `false` without calling
    /// `step`.
    fn for_each<T: Element>(
        &self,
        c: &mut dyn Operand,
        matrix: Option<Factor<'_, T>>,
        step: &mut Step<'_, T>,
    ) -> Result<bool> {
        let Self {
            cpu,
            scope,
            product,
            side,
        } = *self;
        let (spare, x) = (&mut None, cpu.plain(product.factor(side.other()))?);
        let epilogue = epilogue::<T::Acc>(cpu, product, spare)?;
        let Mnk { m, n, .. } = product.shape.size;
        epilogue.check(m, n)?;
        let epilogue = match side {
            Side::Left => epilogue,
            Side::Right => epilogue.transposed(),
        };
        let (mut c, x) = (c.dense_mut::<T::Acc>()?, x.dense::<T>()?);
        if !T::DTYPE.is_integer()
            && x.shape().rank() == 1
            && let (Some(y), Some(x)) = (c.view_mut().into_slice(), x.as_slice())
        {
            let (y, x) = (
                MatrixViewMut::column_vector(y),
                MatrixView::column_vector(x),
            );
            return step(y, x, &epilogue).map(|()| true);
        }
        let [c_shape, a_shape, b_shape] = product.shape.as_matrices();
        let c = c.reshaped(c_shape)?;
        let (mut c, x) = match side {
            Side::Left => (c, x.reshaped(b_shape)?),
            Side::Right => (c.transposed(), x.reshaped(a_shape)?.transposed()),
        };
        if const { T::DTYPE.is_integer() }
            && let Some(matrix) = matrix
        {
            let x = Factor {
                matrix: Matrix::Dense(x),
                memo: None,
            };
            let insists = product.options.algorithm != Algorithm::Automatic;
            if is_settled(cpu, scope, c.view_mut(), [matrix, x], &epilogue, insists)? {
                return Ok(false);
            }
        }
        let mut pairs = c.into_matrices().zip(x.into_matrices());
        pairs.try_for_each(|(c, x)| step(c, x, &epilogue))?;
        Ok(true)
    }

    fn report(&self, selected: Selected) {
        self.scope
            .report(|| Choice::new(Subject::Kernel, selected.name(), selected));
    }
}

/// Lets `multiply` work on the only column of the output and of the dense factor.
fn on_vectors<T: Element>(
    mut c: MatrixViewMut<'_, T::Acc>,
    x: MatrixView<'_, T>,
    multiply: impl FnOnce(&mut [T::Acc], &[T]) -> crate::Result<()>,
) -> Result<()> {
    if let (Some(y), Some(x)) = (c.view_mut().into_slice(), x.as_slice()) {
        return Ok(multiply(y, x)?);
    }
    let spare = &mut None;
    let x = slice(x.into(), spare)?;
    update(c.into(), |y| Ok(multiply(y, x)?))
}

fn unremembered<T: Element>(matrix: SparseView<'_, T>) -> Option<Factor<'_, T>> {
    let matrix = Matrix::Sparse(matrix);
    Some(Factor { matrix, memo: None })
}

/// SpMV of floats with indices of any type.
pub(super) fn spmv_as_stored<T: Element, I: SparseIndex>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: &dyn Operand,
) -> Result<()> {
    let view = matrix.host().and_then(|host| host.sparse::<T, I>());
    let view = view.ok_or_else(|| matrix.is_not("a sparse", T::DTYPE))?;
    run_spmv(job, c, view, None)
}

fn run_spmv<T: Element, I: SparseIndex>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: SparseView<'_, T, I>,
    checked: Option<Factor<'_, T>>,
) -> Result<()> {
    let (executor, limit) = (job.cpu.executor(), job.cpu.memory_limit);
    let step: &mut Step<'_, T> = &mut |c, x, epilogue| {
        on_vectors(c, x, |y, x| {
            spmv_within(y, &matrix, x, epilogue, executor, limit).map(|it| job.report(it))
        })
    };
    job.for_each(c, checked, step).map(drop)
}

fn multiply<T: Element>(job: &Job<'_>, c: &mut dyn Operand, matrix: &dyn Operand) -> Result<()> {
    let (matrix, cpu) = (matrix.sparse::<T>()?, job.cpu);
    let (algorithm, runs) = (job.product.options.algorithm, job.product.shape.count());
    if algorithm == Algorithm::Automatic && runs == 1 {
        if job.columns() == 1 {
            return run_spmv(job, c, matrix, unremembered(matrix));
        }
        let step: &mut Step<'_, T> = &mut |c, x, epilogue| {
            let selected = spmm_within(c, &matrix, x, epilogue, cpu.executor(), cpu.memory_limit);
            Ok(selected.map(|it| job.report(it))?)
        };
        return job.for_each(c, unremembered(matrix), step).map(drop);
    }
    let options = cpu
        .sparse_options(algorithm)?
        .with_expected_runs(runs as u64);
    let mut plan = Kind::new(&matrix, job.columns(), options)?;
    if job.for_each(c, unremembered(matrix), &mut |c, x, epilogue| {
        plan.run(cpu, c, x, epilogue)
    })? {
        job.scope
            .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    }
    Ok(())
}

/// The plan for a dense factor of one width.
#[expect(clippy::large_enum_variant, reason = "there is one for a whole matrix")]
enum Kind<'a, T: Element> {
    Vector(SpmvPlan<'a, T>),
    Matrix(SpmmPlan<'a, T>),
}

impl<'a, T: Element> Kind<'a, T> {
    fn new(
        matrix: &'a dyn SparseTensor<T>,
        columns: usize,
        options: SparseOptions<'_>,
    ) -> Result<Self> {
        Ok(match columns {
            1 => Self::Vector(KernelDispatcher::plan_spmv(matrix, options)?),
            _ => Self::Matrix(KernelDispatcher::plan_spmm(matrix, columns, options)?),
        })
    }

    fn into_owned(self) -> Result<Kind<'static, T>> {
        Ok(match self {
            Self::Vector(plan) => Kind::Vector(plan.into_owned()?),
            Self::Matrix(plan) => Kind::Matrix(plan.into_owned()?),
        })
    }

    fn matrix(&self) -> SparseView<'_, T> {
        SparseView::Csr(match self {
            Self::Vector(plan) => plan.matrix(),
            Self::Matrix(plan) => plan.matrix(),
        })
    }

    fn columns(&self) -> usize {
        match self {
            Self::Vector(_) => 1,
            Self::Matrix(plan) => plan.columns(),
        }
    }

    fn kernel(&self) -> &'static str {
        match self {
            Self::Vector(plan) => plan.kernel(),
            Self::Matrix(plan) => plan.kernel(),
        }
    }

    fn run(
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
struct MixedPlan<T: Element> {
    cpu: Arc<CpuBackend>,
    side: Side,
    kind: Kind<'static, T>,
    /// The width that the plan was made for, and its kernel, which may have been forced or tuned.
    planned: (usize, &'static str),
    /// A copy of an integer matrix for the overflow checks, which read it while the plan runs.
    integers: Option<(Csr<T>, Memo)>,
}

impl<T: Element> MixedPlan<T> {
    fn boxed(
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
            .into_owned()?;
        Ok(Box::new(Self {
            cpu: cpu.clone(),
            side,
            planned: (kind.columns(), kind.kernel()),
            integers: Self::integers(kind.matrix())?,
            kind,
        }))
    }

    fn integers(matrix: SparseView<'_, T>) -> Result<Option<(Csr<T>, Memo)>> {
        let copy = T::DTYPE.is_integer().then(|| matrix.to_csr()).transpose()?;
        Ok(copy.map(|copy| (copy, Memo::default())))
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
            self.kind = Kind::new(&self.kind.matrix(), job.columns(), options)?.into_owned()?;
        }
        let checked = self.integers.as_ref().map(|(matrix, memo)| Factor {
            matrix: Matrix::Sparse(matrix.as_sparse()),
            memo: Some(memo),
        });
        let kind = &mut self.kind;
        job.for_each(c, checked, &mut |c, x, epilogue| {
            kind.run(cpu, c, x, epilogue)
        })
        .map(drop)
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let matrix = self.side.on_the_left(x);
        let matrix = self.cpu.plain(&matrix)?;
        let matrix = matrix.sparse::<T>()?;
        let integers = Self::integers(matrix)?;
        match &mut self.kind {
            Kind::Vector(plan) => plan.update(&matrix)?,
            Kind::Matrix(plan) => plan.update(&matrix)?,
        }
        self.integers = integers;
        Ok(())
    }
}

impl<T: Element> fmt::Display for MixedPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
