//! Products of two dense operands.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{Element, Epilogue, Mnk, Tensor, TensorView, TensorViewMut};
use tilewise_stage::{
    BatchOperand, GemmOptions, GemmPlan, Method, Packed, PlanOptions, batched_gemm, gemm, tune,
};

use super::product::{epilogue, is_settled, through_sums};
use super::{CpuBackend, Result};
use crate::dispatch::{
    Algorithm, BackendKeys, Choice, DispatchError, Operand, Prepared, Product, Scope, Side, Subject,
};
use crate::exact::{Factor, Matrix, Memo};

#[expect(clippy::type_complexity, reason = "each is a plain function")]
pub(super) struct Table {
    pub(super) matmul: fn(&CpuBackend, &Scope<'_>, &mut dyn Operand, &Product<'_>) -> Result<()>,
    pub(super) prepare: fn(&Arc<CpuBackend>, Side, &Product<'_>) -> Result<Box<dyn Prepared>>,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            matmul: matmul::<T>,
            prepare: DensePlan::<T>::boxed,
        }
    }
}

/// A dense operand as it is stored, which the kernels conjugate while they pack it.
#[derive(Clone, Copy)]
struct Stored<'a, T: Element> {
    view: TensorView<'a, T>,
    is_conjugated: bool,
}

impl<'a, T: Element> Stored<'a, T> {
    #[inline(always)]
    fn of(x: &'a dyn Operand) -> Result<Self> {
        let stored = x.host().and_then(|host| {
            Some(Self {
                is_conjugated: host.is_conjugated,
                view: host.dense()?,
            })
        });
        stored.ok_or_else(|| x.is_not("a dense", T::DTYPE))
    }

    fn batch(self) -> BatchOperand<'a, T> {
        let operand = BatchOperand::from(self.view);
        if self.is_conjugated {
            operand.conjugated()
        } else {
            operand
        }
    }

    #[inline(always)]
    fn matrix(self) -> Option<tilewise_stage::Operand<'a, T>> {
        let operand = tilewise_stage::Operand::from(self.view.into_matrix().ok()?);
        Some(if self.is_conjugated {
            operand.conjugated()
        } else {
            operand
        })
    }

    /// The operand in the form that the integer overflow checks take, in which a vector becomes a
    /// matrix of one row or column.
    fn factor(self, side: Side, memo: Option<&'a Memo>) -> Result<Factor<'a, T>> {
        let view = match *self.view.shape() {
            [len] => self.view.reshaped(side.arrange(1, len))?,
            _ => self.view,
        };
        let matrix = Matrix::Dense(view);
        Ok(Factor { matrix, memo })
    }
}

/// The kernels are compiled for outputs of the sums' type and of the factors' own.
fn matmul<T: Element>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
) -> Result<()> {
    match c.dtype() {
        dtype if dtype == T::Acc::DTYPE => {
            multiply::<T, T::Acc>(cpu, scope, c.dense_mut()?, product)
        }
        dtype if dtype == T::DTYPE => multiply::<T, T>(cpu, scope, c.dense_mut()?, product),
        _ => through_sums(cpu, c, product, &mut |sums| {
            matmul::<T>(cpu, scope, sums, product)
        }),
    }
}

fn multiply<T: Element, O: Element<Acc = T::Acc>>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    mut c: TensorViewMut<'_, O>,
    product: &Product<'_>,
) -> Result<()> {
    let spare = &mut None;
    let epilogue = &epilogue(cpu, product, spare)?;
    let (a, b) = (Stored::<T>::of(product.a)?, Stored::<T>::of(product.b)?);
    let is_forced = !matches!(product.options.algorithm, Algorithm::Automatic);
    if const { T::DTYPE.is_integer() } {
        let factors = [a.factor(Side::Left, None)?, b.factor(Side::Right, None)?];
        let c = c.view_mut().reshaped(product.shape.as_matrices()[0])?;
        if is_settled(cpu, scope, c, factors, epilogue, is_forced)? {
            return Ok(());
        }
    }
    // Only a plan can be forced to use a method, or can report the method that it chose.
    if is_forced || scope.is_observed() {
        let size = product.shape.size;
        let options = plan_options::<T>(cpu, size, product.options.algorithm)?;
        let mut plan = GemmPlan::<T, O>::new(size, &options)?;
        plan.run_batched(c, a.batch(), b.batch(), epilogue, cpu.executor())?;
        scope.report(|| Choice::new(Subject::Kernel, plan.method(), &plan));
        return Ok(());
    }
    let options = GemmOptions::new().with_executor(cpu.executor());
    match (a.matrix(), b.matrix()) {
        (Some(a), Some(b)) => gemm(c.into_matrix()?, a, b, epilogue, options)?,
        _ => batched_gemm(c, a.batch(), b.batch(), epilogue, options)?,
    }
    Ok(())
}

fn plan_options<T: Element>(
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

/// A dense factor, packed for its products, with their schedules and workspaces.
struct DensePlan<T: Element> {
    fixed: Fixed<T>,
    /// The plans for an output of the accumulator type, and for one of the factors' own type.
    wide: Schedule<T, T::Acc>,
    narrow: Option<Schedule<T, T>>,
    was_narrow: bool,
}

struct Fixed<T: Element> {
    cpu: Arc<CpuBackend>,
    side: Side,
    /// The size that the plan was made for, and the choices that were forced or tuned for it.
    size: Mnk,
    chosen: Option<PlanOptions>,
    packed: Option<Packed<T>>,
    /// An unpacked copy. It is kept for a batch, for a forced or tuned method (which decides for
    /// itself what it packs), and for the integer overflow checks.
    plain: Option<Tensor<T>>,
    memo: Memo,
}

/// A `GemmPlan`, and whether it follows the choices that were made for the fixed factor.
struct Schedule<T: Element, O: Element<Acc = T::Acc>> {
    gemm: GemmPlan<T, O>,
    is_chosen: bool,
}

impl<T: Element> Fixed<T> {
    fn set(&mut self, x: &dyn Operand) -> Result<()> {
        self.cpu.check_room(x.shape(), T::DTYPE)?;
        let packed = match (Stored::<T>::of(x)?.matrix(), self.side) {
            (None, _) => None,
            (Some(matrix), Side::Left) => Some(Packed::lhs(matrix)?),
            (Some(matrix), Side::Right) => Some(Packed::rhs(matrix)?),
        };
        let needs_plain = packed.is_none() || self.chosen.is_some() || T::DTYPE.is_integer();
        let plain = needs_plain.then(|| self.cpu.duplicate(x)?.into_tensor());
        (self.plain, self.packed, self.memo) = (plain.transpose()?, packed, Memo::default());
        Ok(())
    }

    fn schedule<O: Element<Acc = T::Acc>>(
        &self,
        size: Mnk,
        is_chosen: bool,
    ) -> Result<Schedule<T, O>> {
        let automatic = plan_options::<T>(&self.cpu, size, Algorithm::Automatic)?;
        let options = self.chosen.filter(|_| is_chosen).unwrap_or(automatic);
        let gemm = GemmPlan::new(size, &options)?;
        Ok(Schedule { gemm, is_chosen })
    }

    fn multiply<O: Element<Acc = T::Acc>>(
        &self,
        scope: &Scope<'_>,
        schedule: &mut Schedule<T, O>,
        mut c: TensorViewMut<'_, O>,
        product: &Product<'_>,
    ) -> Result<()> {
        let (cpu, side, size, spare) = (&*self.cpu, self.side, product.shape.size, &mut None);
        let epilogue: &Epilogue<'_, T::Acc> = &epilogue(cpu, product, spare)?;
        let x = Stored::<T>::of(product.factor(side.other()))?;
        let plain = self
            .plain
            .as_ref()
            .map(|plain| Stored::of(plain))
            .transpose()?;
        if const { T::DTYPE.is_integer() }
            && let Some(plain) = plain
        {
            let factors = side.arrange(
                plain.factor(side, Some(&self.memo))?,
                x.factor(side.other(), None)?,
            );
            let c = c.view_mut().reshaped(product.shape.as_matrices()[0])?;
            if is_settled(cpu, scope, c, factors, epilogue, false)? {
                return Ok(());
            }
        }
        let mut run = |is_chosen: bool| {
            // A `GemmPlan` takes any number of rows by itself.
            if (schedule.is_chosen, schedule.gemm.size().n) != (is_chosen, size.n) {
                *schedule = self.schedule(size, is_chosen)?;
            }
            let packed = self.packed.as_ref().filter(|_| !is_chosen);
            let (plan, c, executor) = (&mut schedule.gemm, c.view_mut(), cpu.executor());
            if let (Some(packed), Some(x)) = (packed, x.matrix()) {
                let [a, b] = side.arrange(packed.into(), x);
                return Ok(plan.run(c.into_matrix()?, a, b, epilogue, executor)?);
            }
            let fixed = packed.map(BatchOperand::from).or(plain.map(Stored::batch));
            let fixed = fixed.expect("the factor is kept in one form or both");
            let [a, b] = side.arrange(fixed, x.batch());
            Ok(plan.run_batched(c, a, b, epilogue, executor)?)
        };
        let is_chosen = self.chosen.is_some() && size == self.size;
        match run(is_chosen) {
            Err(_) if is_chosen && product.options.algorithm == Algorithm::Automatic => run(false),
            outcome => outcome,
        }
    }
}

impl<T: Element> DensePlan<T> {
    fn boxed(
        cpu: &Arc<CpuBackend>,
        side: Side,
        product: &Product<'_>,
    ) -> Result<Box<dyn Prepared>> {
        let (size, algorithm) = (product.shape.size, product.options.algorithm);
        let chosen =
            (algorithm != Algorithm::Automatic).then(|| plan_options::<T>(cpu, size, algorithm));
        let mut fixed = Fixed::<T> {
            cpu: cpu.clone(),
            side,
            size,
            chosen: chosen.transpose()?,
            packed: None,
            plain: None,
            memo: Memo::default(),
        };
        let wide = fixed.schedule(size, fixed.chosen.is_some())?;
        fixed.set(product.factor(side))?;
        Ok(Box::new(Self {
            fixed,
            wide,
            narrow: None,
            was_narrow: false,
        }))
    }

    /// The method of the latest run, what it prints as, and whether it was forced or tuned.
    fn latest(&self) -> (Method, &dyn fmt::Display, bool) {
        match &self.narrow {
            Some(Schedule { gemm, is_chosen }) if self.was_narrow => {
                (gemm.method(), gemm, *is_chosen)
            }
            _ => (
                self.wide.gemm.method(),
                &self.wide.gemm,
                self.wide.is_chosen,
            ),
        }
    }
}

impl<T: Element> Prepared for DensePlan<T> {
    fn backend(&self) -> BackendKeys {
        BackendKeys::CPU
    }

    fn kernel(&self) -> &'static str {
        self.latest().0.name()
    }

    fn run(&mut self, scope: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let fixed = &self.fixed;
        self.was_narrow = c.dtype() != T::Acc::DTYPE;
        if !self.was_narrow {
            fixed.multiply(scope, &mut self.wide, c.dense_mut()?, product)
        } else if c.dtype() == T::DTYPE {
            let schedule = match &mut self.narrow {
                Some(schedule) => schedule,
                none => none.insert(fixed.schedule(product.shape.size, false)?),
            };
            fixed.multiply(scope, schedule, c.dense_mut()?, product)
        } else {
            through_sums(&fixed.cpu.clone(), c, product, &mut |sums| {
                self.run(scope, sums, product)
            })
        }
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        self.fixed.set(x)
    }
}

impl<T: Element> fmt::Display for DensePlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, schedule, is_chosen) = self.latest();
        schedule.fmt(f)?;
        match self.fixed.packed.is_some() && !is_chosen {
            true => write!(
                f,
                "; the {} factor is packed in advance",
                self.fixed.side.name()
            ),
            false => Ok(()),
        }
    }
}
