//! Products of two dense operands.

use tilewise_core::{DType, Element, Mnk, TensorView};
use tilewise_stage::{BatchOperand, GemmOptions, GemmPlan, PlanOptions, batched_gemm, gemm, tune};

use super::product::{epilogue, is_settled, not_plain, through_sums};
use super::{CpuBackend, Result};
use crate::dispatch::{Algorithm, Choice, DispatchError, Operand, Product, Scope, Side, Subject};
use crate::exact::{Factor, Matrix, Memo, cannot_overflow};

/// A dense factor on `side` as one matrix, unless it is a batch.
#[inline(always)]
pub(super) fn as_matrix<T: Element>(
    x: &dyn Operand,
    side: Side,
) -> Option<tilewise_stage::Operand<'_, T>> {
    let Some(host) = &x.host() else { return None };
    let matrix = tilewise_stage::Operand::from(host.matrix(side == Side::Left)?);
    Some(match T::DTYPE.is_complex() && host.is_conjugated {
        true => matrix.conjugated(),
        false => matrix,
    })
}

/// A dense operand as it is stored, which the kernels conjugate while they pack it.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a, T: Element> {
    view: TensorView<'a, T>,
    is_conjugated: bool,
}

impl<'a, T: Element> Stored<'a, T> {
    #[inline(never)]
    pub(super) fn of(x: &'a dyn Operand) -> Result<Self> {
        let stored = x.host().and_then(|host| {
            Some(Self {
                is_conjugated: host.is_conjugated,
                view: host.dense()?,
            })
        });
        stored.ok_or_else(|| x.is_not("a dense", T::DTYPE))
    }

    pub(super) fn batch(self) -> BatchOperand<'a, T> {
        let operand = BatchOperand::from(self.view);
        if self.is_conjugated {
            operand.conjugated()
        } else {
            operand
        }
    }

    /// The operand in the form that the integer overflow checks take, in which a vector becomes a
    /// matrix of one row or column.
    pub(super) fn factor(self, side: Side, memo: Option<&'a Memo>) -> Result<Factor<'a, T>> {
        let view = match *self.view.shape() {
            [len] => self.view.reshaped(side.arrange(1, len))?,
            _ => self.view,
        };
        let matrix = Matrix::Dense(view);
        Ok(Factor { matrix, memo })
    }
}

/// The kernels are compiled for outputs of the sums' type and of the factors' own.
pub(super) fn matmul<T: Element, const ALL: bool>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
) -> Result<()> {
    match c.dtype() {
        dtype if dtype == T::Acc::DTYPE => multiply::<T, T::Acc, ALL>(cpu, scope, c, product),
        dtype if dtype == T::DTYPE => multiply::<T, T, ALL>(cpu, scope, c, product),
        _ => through_sums(cpu, c, product, &mut |sums| {
            matmul::<T, ALL>(cpu, scope, sums, product)
        }),
    }
}

fn multiply<T: Element, O: Element<Acc = T::Acc>, const ALL: bool>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
) -> Result<()> {
    let spare = &mut None;
    let epilogue = &epilogue(cpu, product, spare)?;
    let is_forced = !matches!(product.options.algorithm, Algorithm::Automatic);
    if !cannot_overflow::<T, O>(product.shape.size.k, epilogue) {
        let (a, b) = (Stored::<T>::of(product.a)?, Stored::<T>::of(product.b)?);
        let factors = [a.factor(Side::Left, None)?, b.factor(Side::Right, None)?];
        let c = c
            .dense_mut::<O>()?
            .reshaped(product.shape.as_matrices()[0])?;
        if is_settled(cpu, scope, c, factors, epilogue, is_forced)? {
            return Ok(());
        }
    }
    // Only a plan can be forced to use a method, or can report the method that it chose.
    let needs_plan = is_forced || ALL && scope.is_observed();
    let options = GemmOptions::new().with_executor(cpu.executor());
    if !needs_plan
        && let Some(a) = as_matrix::<T>(product.a, Side::Left)
        && let Some(b) = as_matrix(product.b, Side::Right)
        && let Some(c) = &mut c.host_mut()
        && let Some(c) = c.matrix::<O>(product.shape.left_is_vector)
    {
        return Ok(gemm(c, a, b, epilogue, options)?);
    }
    if ALL
        && T::DTYPE == DType::F32
        && let Some(side) = product.weights_side()
    {
        let run = (cpu.weights()?.multiply)(cpu, c, product, side, None)?;
        run.inspect(|run| scope.report(|| Choice::new(Subject::Kernel, run.method(), run)));
        return Ok(());
    }
    let (a, b) = (Stored::<T>::of(product.a)?, Stored::<T>::of(product.b)?);
    let (c, size) = (c.dense_mut::<O>()?, product.shape.size);
    if !ALL {
        return Err(not_plain(T::DTYPE));
    }
    if !needs_plan {
        return Ok(batched_gemm(c, a.batch(), b.batch(), epilogue, options)?);
    }
    let options = plan_options::<T>(cpu, size, product.options.algorithm)?;
    let mut plan = GemmPlan::<T, O>::new(size, &options)?;
    plan.run_batched(c, a.batch(), b.batch(), epilogue, cpu.executor())?;
    scope.report(|| Choice::new(Subject::Kernel, plan.method(), &plan));
    Ok(())
}

pub(super) fn plan_options<T: Element>(
    cpu: &CpuBackend,
    size: Mnk,
    algorithm: Algorithm<'_>,
) -> Result<PlanOptions> {
    let options = match algorithm {
        Algorithm::Automatic => PlanOptions::new(),
        Algorithm::Named(name) => PlanOptions::new().with_method(name.parse()?),
        Algorithm::Configured(configuration) => tune::plan_options::<T>(configuration, size)
            .ok_or_else(|| DispatchError::kernel("this CPU has no such configuration"))?,
    };
    Ok(options.with_threads(cpu.executor().threads()))
}
