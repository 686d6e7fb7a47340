//! Products of a sparse operand and a dense one. A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`, so the kernels
//! always find the sparse matrix on the left.

use tilewise_core::simd::{IS_MICROCONTROLLER, Isa};
use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Mnk, TensorView, TensorViewMut};

use super::mixed_plan::Kind;
use super::product::{epilogue, is_settled, not_plain, through_sums};
use super::slices::{slice, update};
use super::{CpuBackend, Plain, Result};
use crate::dispatch::{Algorithm, Choice, HostView, Operand, Product, Scope, Side, Subject};
use crate::exact::{Factor, Matrix, Memo};
use crate::selection::Selected;
use crate::spmv::SpmvCall;
use crate::{CsrCow, SparseIndex, SparseTensor, SparseView, spmm_within, spmv_within};

/// Multiplies the sparse matrix by the dense factor. A sparse B is passed transposed, so that it is
/// on the left.
pub(super) type Multiply = fn(&Job<'_>, &mut dyn Operand, &HostView<'_>) -> Result<()>;

/// Everything about a call but its output and its sparse matrix.
pub(super) struct Job<'a> {
    pub(super) cpu: &'a CpuBackend,
    pub(super) scope: &'a Scope<'a>,
    pub(super) product: &'a Product<'a>,
    /// The side of the sparse factor.
    pub(super) side: Side,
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
    let (factor, multiply) = (product.factor(side), cpu.products(product.dtype)?.mixed);
    let Some(matrix) = &mut factor.host() else {
        return Err(factor.is_not("a sparse", product.dtype));
    };
    if side == Side::Right {
        matrix.transpose_sparse();
    }
    let is_plain_spmv = job.is_plain_spmv();
    // The overflow checks of integers know no transposed padded format.
    let transposes_itself = !IS_MICROCONTROLLER
        && is_plain_spmv
        && product.shape.count() == 1
        && !product.dtype.is_integer()
        && matrix.is_plain_but_for_transposing();
    if matrix.is_plain() || transposes_itself {
        return multiply(&job, c, matrix);
    }
    if matrix.pattern().is_some() {
        return (cpu.table(product.dtype)?.patterns.multiply)(&job, c, matrix);
    }
    if is_plain_spmv && let Some(spmv) = cpu.spmv_for_indices(matrix, product.dtype) {
        return spmv(&job, c, matrix);
    }
    let copy = cpu.duplicate(&side.on_the_left(factor))?;
    multiply(&job, c, &copy.host().expect("the copy is on the host"))
}

/// Writes one matrix of the output from one of the dense factor.
type Step<'a, T> = dyn FnMut(
        MatrixViewMut<'_, <T as Element>::Acc>,
        MatrixView<'_, T>,
        &Epilogue<'_, <T as Element>::Acc>,
    ) -> Result<()>
    + 'a;

/// An integer matrix, as its overflow check gets it.
#[derive(Clone, Copy)]
pub(super) enum Integers<'a, T: Element> {
    Stored(SparseView<'a, T>),
    /// A plan's matrix may have to be read back from its layout, so the bounds in the memo are tried
    /// first.
    Planned(&'a Memo, &'a dyn Fn(&mut Inspect<'_, T>) -> Result<()>),
}

/// Looks at a plan's matrix, for as long as the plan lends it.
pub(super) type Inspect<'a, T> = dyn FnMut(CsrCow<'_, T>) -> Result<()> + 'a;

impl Job<'_> {
    pub(super) fn columns(&self) -> usize {
        self.product.dense_columns(self.side)
    }

    /// Whether the dense factor has one column, and no kernel is forced.
    pub(super) fn is_plain_spmv(&self) -> bool {
        self.columns() == 1 && self.product.options.algorithm == Algorithm::Automatic
    }

    /// Calls `step` for each matrix of the batch, and returns `true`. If the overflow check of an
    /// integer `matrix` has already computed the product, it returns `false` without calling
    /// `step`.
    pub(super) fn for_each<T: Element, const ALL: bool>(
        &self,
        c: &mut dyn Operand,
        matrix: Option<Integers<'_, T>>,
        step: &mut Step<'_, T>,
    ) -> Result<bool> {
        let Self {
            cpu, product, side, ..
        } = *self;
        let (spare, x) = (&mut None, product.factor(side.other()));
        let x = match T::DTYPE.is_complex() {
            true => cpu.plain(x)?,
            false => Plain::Same(x),
        };
        let epilogue = epilogue::<T::Acc>(cpu, product, spare)?;
        let Mnk { m, n, .. } = product.shape.size;
        epilogue.check(m, n)?;
        let epilogue = match side {
            Side::Left => epilogue,
            Side::Right => epilogue.transposed(),
        };
        if const { !T::DTYPE.is_integer() }
            && let Some(x) = &x.host()
            && let Some(x) = x.matrix(side == Side::Right)
            && let Some(c) = &mut c.host_mut()
            && let Some(c) = c.matrix(product.shape.left_is_vector)
        {
            let (c, x) = match side {
                Side::Left => (c, x),
                Side::Right => (c.transposed(), x.transposed()),
            };
            return step(c, x, &epilogue).map(|()| true);
        }
        let (c, x) = (c.dense_mut::<T::Acc>()?, x.dense::<T>()?);
        if const { !ALL && !T::DTYPE.is_integer() } {
            return Err(not_plain(T::DTYPE));
        }
        let [c_shape, a_shape, b_shape] = product.shape.as_matrices();
        let c = c.reshaped(c_shape)?;
        let (mut c, x) = match side {
            Side::Left => (c, x.reshaped(b_shape)?),
            Side::Right => (c.transposed(), x.reshaped(a_shape)?.transposed()),
        };
        if const { T::DTYPE.is_integer() }
            && let Some(matrix) = matrix
            && self.is_settled(c.view_mut(), (matrix, x), &epilogue)?
        {
            return Ok(false);
        }
        let mut pairs = c.into_matrices().zip(x.into_matrices());
        pairs.try_for_each(|(c, x)| step(c, x, &epilogue))?;
        Ok(true)
    }

    /// Checks that an integer product will be exact. Returns `true` if the check has already written
    /// the result to `c`.
    fn is_settled<T: Element>(
        &self,
        mut c: TensorViewMut<'_, T::Acc>,
        (matrix, x): (Integers<'_, T>, TensorView<'_, T>),
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<bool> {
        let x = Factor {
            matrix: Matrix::Dense(x),
            memo: None,
        };
        if let Integers::Planned(memo, _) = matrix
            && self.cpu.exact().is_proven(&c, (memo, x), epilogue)?
        {
            return Ok(false);
        }
        let insists = self.product.options.algorithm != Algorithm::Automatic;
        let mut is_written = false;
        let mut check = |matrix: SparseView<'_, T>, memo: Option<&Memo>| {
            let matrix = Matrix::Sparse(matrix);
            let factors = [Factor { matrix, memo }, x];
            is_written = is_settled(
                self.cpu,
                self.scope,
                c.view_mut(),
                factors,
                epilogue,
                insists,
            )?;
            Ok(())
        };
        match matrix {
            Integers::Stored(matrix) => check(matrix, None)?,
            Integers::Planned(memo, lend) => lend(&mut |csr| check(csr.as_sparse(), Some(memo)))?,
        }
        Ok(is_written)
    }

    /// The sparse factor's arrays. It fails for an operand whose data is not of the type it claims.
    #[inline(always)]
    fn typed<'a, T: Element, I: SparseIndex>(
        &self,
        matrix: &HostView<'a>,
    ) -> Result<SparseView<'a, T, I>> {
        let factor = self.product.factor(self.side);
        matrix
            .sparse()
            .ok_or_else(|| factor.is_not("a sparse", T::DTYPE))
    }

    pub(super) fn report(&self, selected: Selected) {
        self.scope
            .report(|| Choice::new(Subject::Kernel, selected.name(), selected));
    }
}

/// Lets `multiply` work on the only column of the output and of the dense factor.
pub(super) fn on_vectors<T: Element>(
    mut c: MatrixViewMut<'_, T::Acc>,
    x: MatrixView<'_, T>,
    mut multiply: impl FnMut(&mut [T::Acc], &[T]) -> crate::Result<()>,
) -> Result<()> {
    if let (Some(y), Some(x)) = (c.view_mut().into_slice(), x.as_slice()) {
        return Ok(multiply(y, x)?);
    }
    let spare = &mut None;
    let x = slice(x.into(), spare)?;
    update(c.into(), &mut |y| Ok(multiply(y, x)?))
}

/// An integer matrix as the overflow checks take it. Floats have no such check.
fn unremembered<'a, T: Element>(matrix: &SparseView<'a, T>) -> Option<Integers<'a, T>> {
    T::DTYPE.is_integer().then_some(Integers::Stored(*matrix))
}

/// SpMV of floats with indices of any type.
pub(super) fn spmv_as_stored<T: Element, I: SparseIndex>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: &HostView<'_>,
) -> Result<()> {
    run_spmv::<T, I, true>(job, c, &job.typed(matrix)?, None)
}

fn run_spmv<T: Element, I: SparseIndex, const ALL: bool>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: &SparseView<'_, T, I>,
    checked: Option<Integers<'_, T>>,
) -> Result<()> {
    let (executor, limit) = (job.cpu.executor(), job.cpu.memory_limit);
    let step: &mut Step<'_, T> = &mut |c, x, epilogue| {
        on_vectors(c, x, |y, x| {
            spmv_within(y, matrix, x, epilogue, executor, limit).map(|it| job.report(it))
        })
    };
    job.for_each::<T, ALL>(c, checked, step).map(drop)
}

/// SpMV of floats with the transpose of `matrix`.
fn run_transposed<T: Element, const ALL: bool>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: SparseView<'_, T>,
) -> Result<()> {
    let ((rows, cols), cpu) = (matrix.shape(), job.cpu);
    let step: &mut Step<'_, T> = &mut |c, x, epilogue| {
        on_vectors(c, x, |y, x| {
            SpmvCall::new(y, (cols, rows), x, epilogue, Isa::detect(), cpu.executor())?
                .run_transposed(matrix, cpu.memory_limit)
                .map(|kernel| job.report(kernel.selected()))
        })
    };
    job.for_each::<T, ALL>(c, None, step).map(drop)
}

pub(super) fn multiply<T: Element, const ALL: bool>(
    job: &Job<'_>,
    c: &mut dyn Operand,
    matrix: &HostView<'_>,
) -> Result<()> {
    if const { !IS_MICROCONTROLLER && !T::DTYPE.is_integer() } && matrix.needs_transposing() {
        return run_transposed::<T, ALL>(job, c, job.typed(matrix)?);
    }
    let (matrix, cpu) = (&job.typed::<T, u32>(matrix)?, job.cpu);
    let (algorithm, runs) = (job.product.options.algorithm, job.product.shape.count());
    if matches!(algorithm, Algorithm::Automatic) && runs == 1 {
        if job.columns() == 1 {
            return run_spmv::<T, u32, ALL>(job, c, matrix, unremembered(matrix));
        }
        let step: &mut Step<'_, T> = &mut |c, x, epilogue| {
            let selected = spmm_within(c, matrix, x, epilogue, cpu.executor(), cpu.memory_limit);
            Ok(selected.map(|it| job.report(it))?)
        };
        return job
            .for_each::<T, ALL>(c, unremembered(matrix), step)
            .map(drop);
    }
    if !ALL {
        return Err(not_plain(T::DTYPE));
    }
    let options = cpu
        .sparse_options(algorithm)?
        .with_expected_runs(runs as u64);
    let mut plan = Kind::new(matrix, job.columns(), options)?;
    if job.for_each::<T, ALL>(c, unremembered(matrix), &mut |c, x, epilogue| {
        plan.run(cpu, c, x, epilogue)
    })? {
        job.scope
            .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    }
    Ok(())
}
