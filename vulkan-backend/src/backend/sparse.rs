//! Products with a sparse result.

use std::fmt;

use tilewise_core::Scalar;
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::{
    Array, BackendKeys, Call, Choice, DispatchError, Dispatcher, Operand, Prepared, Product, Scope,
    Subject, ops,
};

use super::operands::{Matrix, Typed, widened};
use super::transfer::with_values;
use super::{Registrar, Result, SPARSE, semiring, sparse_options, with_sums};
use crate::device::Kernels;
use crate::{Device, DeviceCsr, DevicePlanner, DeviceSpgemmPlan, Error};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        SPARSE,
        ops::SPGEMM,
        |device, product| {
            device.has(Kernels::Real, product.dtype) || semiring::of_integers(product).is_some()
        },
        |device, call, product| match semiring::of_integers(&product) {
            Some(integers) => semiring::multiply(device, call.scope(), &integers),
            None => with_sums!(product.dtype, A => {
                Ok(Array::new(spgemm::<A>(call.scope(), &product, false)?.0))
            }),
        },
    )?;
    add.where_able(SPARSE, ops::SPGEMM_PLAN, |device, product| device.has(Kernels::Real, product.dtype), |_, call, product| {
        let (dtype, dispatcher) = (product.dtype, call.dispatcher().clone());
        let (c, plan) = with_sums!(dtype, A => spgemm::<A>(call.scope(), &product, true).map(|(c, plan)| (Array::new(c), plan)))?;
        Ok((c, Box::new(SparsePlan { plan, dispatcher }) as Box<dyn Prepared>))
    })?;
    add.where_able(
        SPARSE,
        ops::SDDMM,
        |device, (mask, product)| {
            device.has(Kernels::Real, product.dtype)
                && mask.dtype().accumulator() == product.dtype.accumulator()
        },
        |device, call, (mask, product)| {
            product.check_mask(mask)?;
            with_sums!(product.dtype, A => sddmm::<A>(device, call, mask, &product))
        },
    )
}

fn spgemm<A: Scalar>(
    scope: &Scope<'_>,
    product: &Product<'_>,
    is_kept: bool,
) -> Result<(DeviceCsr<A>, DeviceSpgemmPlan)> {
    let (a, b) = (
        Matrix::widened(product.a)?.typed::<A>()?,
        Matrix::widened(product.b)?.typed()?,
    );
    let options = sparse_options(product.options.algorithm)?;
    let (c, plan) = if is_kept {
        let plan = KernelDispatcher::plan_device_spgemm(&a, &b, options)?;
        (plan.run(&a, &b)?, plan)
    } else {
        DeviceSpgemmPlan::once(&a, &b, options)?
    };
    scope.report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    Ok((c, plan))
}

/// The pattern of a sparse product.
struct SparsePlan {
    plan: DeviceSpgemmPlan,
    dispatcher: Dispatcher,
}

impl SparsePlan {
    fn multiply<A: Scalar>(&self, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let (a, b) = (
            Matrix::widened(product.a)?.typed::<A>()?,
            Matrix::widened(product.b)?.typed()?,
        );
        let found = c.dtype();
        let mixed = DispatchError::MixedTypes {
            a: A::DTYPE,
            b: found,
        };
        let c: &mut DeviceCsr<A> = c.downcast_mut().ok_or(mixed)?;
        match self.plan.run_into(c, &a, &b, A::ONE, A::ZERO) {
            // A matrix that was uploaded again may have an equal pattern without sharing the
            // plan's.
            Err(Error::WrongPattern) => {}
            outcome => return Ok(outcome?),
        }
        let (device, c) = (a.device(), c.raw());
        with_values(
            &self.dispatcher,
            c.pattern,
            &device.spgemm(&a, &b)?,
            A::DTYPE,
            &mut |values| Ok(device.copy_raw(c.values, values)?),
        )
    }
}

impl Prepared for SparsePlan {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        self.plan.kernel()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        with_sums!(product.dtype, A => self.multiply::<A>(c, product))
    }
}

impl fmt::Display for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}

fn sddmm<A: Scalar>(
    device: &Device,
    call: &Call<'_>,
    mask: &dyn Operand,
    product: &Product<'_>,
) -> Result<Array> {
    let (mask, [spare_a, spare_b]) = (Matrix::widened(mask)?.typed::<A>()?, &mut [None, None]);
    let a = Typed::<A>::new(widened(device, product.a, spare_a)?);
    let b = Typed::<A>::new(widened(device, product.b, spare_b)?);
    let plan =
        KernelDispatcher::plan_device_sddmm(&mask, sparse_options(product.options.algorithm)?)?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    let mut c = mask.try_clone()?;
    plan.run(&mut c, a.view()?, b.view()?, A::ONE, A::ZERO)?;
    device.mul(c.values_mut(), mask.values())?;
    Ok(Array::new(c))
}
