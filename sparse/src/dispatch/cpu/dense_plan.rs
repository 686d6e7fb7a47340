//! Plans whose fixed factor is dense.

use alloc::{boxed::Box, sync::Arc};
use core::{any::Any, fmt};

use tilewise_core::{Element, Epilogue, Mnk, Tensor};
use tilewise_stage::{BatchOperand, GemmPlan, Method, MixedRun, Packed, PlanOptions};

use super::dense::{Stored, as_matrix, plan_options};
use super::product::{epilogue, is_settled, through_sums};
use super::{CpuBackend, Result};
use crate::dispatch::{Algorithm, BackendKeys, Operand, Prepared, Product, Scope, Side};
use crate::exact::Memo;

/// A dense factor, packed for its products, with their schedules and workspaces.
pub(super) struct DensePlan<T: Element> {
    fixed: Fixed<T>,
    /// The plans for an output of the accumulator type, and for one of the factors' own type.
    wide: Schedule<T, T::Acc>,
    narrow: Option<Schedule<T, T>>,
    was_narrow: bool,
    /// The latest run, if the other factor was `f32` and the fixed one is narrower.
    mixed: Option<MixedRun>,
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
    #[inline(never)]
    fn set(&mut self, x: &dyn Operand) -> Result<()> {
        self.cpu.check_room(x.shape(), T::DTYPE)?;
        // A fixed vector is not packed, because a batch's result must lack its axis.
        let matrix = as_matrix::<T>(x, self.side).filter(|_| x.shape().rank() == 2);
        let packed = match (matrix, self.side) {
            (None, _) => None,
            (Some(matrix), Side::Left) => Some(Packed::lhs(matrix)?),
            (Some(matrix), Side::Right) => Some(Packed::rhs(matrix)?),
        };
        let needs_plain = packed.is_none() || self.chosen.is_some() || T::DTYPE.is_integer();
        let plain = needs_plain.then(|| self.cpu.duplicate(x)?.into_tensor());
        (self.plain, self.packed, self.memo) = (plain.transpose()?, packed, Memo::default());
        Ok(())
    }

    #[inline(never)]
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
        c: &mut dyn Operand,
        product: &Product<'_>,
    ) -> Result<()> {
        let (cpu, side, size, spare) = (&*self.cpu, self.side, product.shape.size, &mut None);
        let epilogue: &Epilogue<'_, T::Acc> = &epilogue(cpu, product, spare)?;
        if const { T::DTYPE.is_integer() }
            && let Some(plain) = &self.plain
        {
            let factors = side.arrange(
                Stored::<T>::of(plain)?.factor(side, Some(&self.memo))?,
                Stored::of(product.factor(side.other()))?.factor(side.other(), None)?,
            );
            let c = c
                .dense_mut::<O>()?
                .reshaped(product.shape.as_matrices()[0])?;
            if is_settled(cpu, scope, c, factors, epilogue, false)? {
                return Ok(());
            }
        }
        let is_chosen = self.chosen.is_some() && size == self.size;
        match self.run(schedule, is_chosen, c, product, epilogue) {
            Err(_) if is_chosen && product.options.algorithm == Algorithm::Automatic => {
                self.run(schedule, false, c, product, epilogue)
            }
            outcome => outcome,
        }
    }

    /// Multiplies by the forced or tuned choices if `is_chosen`, and otherwise by the defaults.
    #[inline(never)]
    fn run<O: Element<Acc = T::Acc>>(
        &self,
        schedule: &mut Schedule<T, O>,
        is_chosen: bool,
        c: &mut dyn Operand,
        product: &Product<'_>,
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<()> {
        let (side, size) = (self.side, product.shape.size);
        // A `GemmPlan` takes any number of rows by itself.
        if (schedule.is_chosen, schedule.gemm.size().n) != (is_chosen, size.n) {
            *schedule = self.schedule(size, is_chosen)?;
        }
        let (plan, executor) = (&mut schedule.gemm, self.cpu.executor());
        let (packed, x) = (
            self.packed.as_ref().filter(|_| !is_chosen),
            product.factor(side.other()),
        );
        if let Some(packed) = packed
            && let Some(x) = as_matrix(x, side.other())
            && let Some(c) = &mut c.host_mut()
            && let Some(c) = c.matrix(product.shape.left_is_vector)
        {
            let [a, b] = side.arrange(packed.into(), x);
            return Ok(plan.run(c, a, b, epilogue, executor)?);
        }
        let plain = self.plain.as_ref().map(BatchOperand::from);
        let fixed = packed.map(BatchOperand::from).or(plain);
        let fixed = fixed.expect("the factor is kept in one form or both");
        let [a, b] = side.arrange(fixed, Stored::of(x)?.batch());
        Ok(plan.run_batched(c.dense_mut()?, a, b, epilogue, executor)?)
    }
}

impl<T: Element> DensePlan<T> {
    pub(super) fn boxed(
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
            mixed: None,
        }))
    }

    /// Runs a product of `f32` in which one factor is narrower.
    #[inline(never)]
    fn run_mixed(
        &mut self,
        scope: &Scope<'_>,
        c: &mut dyn Operand,
        product: &Product<'_>,
    ) -> Result<()> {
        let (
            Fixed {
                cpu,
                side,
                packed,
                plain,
                ..
            },
            product,
        ) = (&self.fixed, *product);
        let x = product.factor(side.other());
        if T::DTYPE == product.dtype {
            let (x, side) = (cpu.cast(x, T::DTYPE)?, *side);
            let [a, b] = side.arrange(product.factor(side), &x);
            return self.run(scope, c, &Product { a, b, ..product });
        }
        let [a, b] = side.arrange(
            plain.as_ref().map_or(product.factor(*side), |plain| plain),
            x,
        );
        let product = Product { a, b, ..product };
        let packed = packed.as_ref().map(|packed| packed as &dyn Any);
        self.mixed = (cpu.weights()?.multiply)(cpu, c, &product, *side, packed)?;
        Ok(())
    }

    /// The method of the latest run, what it prints as, and whether it was forced or tuned.
    fn latest(&self) -> (Method, &dyn fmt::Display, bool) {
        match (&self.mixed, &self.narrow) {
            (Some(run), _) => (run.method(), run, false),
            (_, Some(Schedule { gemm, is_chosen })) if self.was_narrow => {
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
        let (fixed, x) = (&self.fixed, product.factor(self.fixed.side.other()));
        self.mixed = None;
        if x.dtype() != T::DTYPE || x.weight_format().is_some() {
            return self.run_mixed(scope, c, product);
        }
        self.was_narrow = c.dtype() != T::Acc::DTYPE;
        if !self.was_narrow {
            fixed.multiply(scope, &mut self.wide, c, product)
        } else if c.dtype() == T::DTYPE {
            let schedule = match &mut self.narrow {
                Some(schedule) => schedule,
                none => none.insert(fixed.schedule(product.shape.size, false)?),
            };
            fixed.multiply(scope, schedule, c, product)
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
