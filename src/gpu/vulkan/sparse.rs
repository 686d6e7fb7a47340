//! Products with a sparse result, and writes to a sparse matrix's values.

use tilewise_core::{Element, Scalar};
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::ops::{self, ProductShape, common_backend, same_type};
use tilewise_sparse::dispatch::{Array, Call, Choice, DispatchError, Operand, Subject};
use tilewise_vulkan::DevicePlanner;

use super::storage::{Remembered, Sparse, sparse, sparse_mut, widened};
use super::vector::{can_scale, coefficient};
use super::{OrKernelError, Registrar, Result, SPARSE, Vulkan, sparse_options, with_float};

type Pair<'a> = [&'a dyn Operand; 2];

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    for operator in [ops::SPGEMM, ops::SPGEMM_PLAN] {
        let keep_plan = operator.name() == ops::SPGEMM_PLAN.name();
        add.where_able(SPARSE, operator, |device, (a, ..)| device.supports(a.dtype()), move |_, call, (a, b, kernel)| {
            check_factors(call, [a, b], a)?;
            with_float!(a.dtype(), T => spgemm::<<T as Element>::Acc>(call, [a, b], kernel, keep_plan))
        })?;
    }
    add.where_able(
        SPARSE,
        ops::SPGEMM_INTO,
        |device, (_, a, _)| device.supports(a.dtype()),
        |_, call, (c, a, b)| {
            check_factors(call, [a, b], c)?;
            with_float!(a.dtype(), T => spgemm_into::<<T as Element>::Acc>(call, c, [a, b]))
        },
    )?;
    add.where_able(
        SPARSE,
        ops::SDDMM,
        |device, (mask, a, _)| {
            device.supports(a.dtype()) && mask.dtype().accumulator() == a.dtype().accumulator()
        },
        |device, call, (mask, a, b)| {
            check_factors(call, [a, b], mask)?;
            with_float!(a.dtype(), T => sddmm::<<T as Element>::Acc>(device, call, mask, [a, b]))
        },
    )?;
    // Widened 16-bit values would not be rounded.
    add.where_able(
        SPARSE,
        ops::SCALE,
        |device, (x, _, s)| {
            x.dtype() == x.dtype().accumulator() && can_scale(device, x.dtype(), [*s, None])
        },
        |device, call, (x, alpha, s)| {
            common_backend(call, [&*x].into_iter().chain(s))?;
            with_float!(x.dtype(), T => {
                let x = sparse_mut::<<T as Element>::Acc>(x)?;
                device.scale(x.csr.values_mut(), coefficient(alpha, s)?).or_kernel_error()?;
                x.refresh()
            })
        },
    )
}

fn check_factors(call: &Call<'_>, [a, b]: Pair<'_>, third: &dyn Operand) -> Result<()> {
    common_backend(call, [a, b, third])?;
    ProductShape::of(a.shape(), b.shape())?;
    same_type(a, b)
}

fn spgemm<A: Scalar>(
    call: &Call<'_>,
    [a, b]: Pair<'_>,
    kernel: Option<&str>,
    keep_plan: bool,
) -> Result<Array> {
    let (a, b) = (&sparse::<A>(a)?.csr, &sparse(b)?.csr);
    let plan =
        KernelDispatcher::plan_device_spgemm(a, b, sparse_options(kernel)).or_kernel_error()?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    let c = plan.run(a, b).or_kernel_error()?;
    Ok(Sparse::array(
        c,
        A::DTYPE,
        keep_plan.then_some(Remembered::Product(plan)),
    ))
}

fn spgemm_into<A: Scalar>(call: &Call<'_>, c: &mut dyn Operand, [a, b]: Pair<'_>) -> Result<()> {
    if let Sparse {
        csr,
        plan: Some(Remembered::Product(plan)),
        ..
    } = sparse_mut::<A>(c)?
    {
        match plan.run_into(csr, &sparse(a)?.csr, &sparse(b)?.csr, A::ONE, A::ZERO) {
            // A matrix that was uploaded again has an equal pattern, but not the same one.
            Err(tilewise_vulkan::Error::WrongPattern) => {}
            outcome => {
                call.scope()
                    .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
                return outcome.or_kernel_error();
            }
        }
    }
    ops::COPY.call_from(
        call,
        SPARSE,
        (c as _, &spgemm::<A>(call, [a, b], None, false)?),
    )
}

fn sddmm<A: Scalar>(
    device: &Vulkan,
    call: &Call<'_>,
    mask: &dyn Operand,
    [a, b]: Pair<'_>,
) -> Result<Array> {
    let expected = ProductShape::of(a.shape(), b.shape())?.result;
    if mask.shape() != expected {
        return Err(DispatchError::wrong_operand(
            format_args!("a mask of shape {expected}"),
            format_args!("{mask:?}"),
        ));
    }
    let (mask, [spare_a, spare_b]) = (&sparse::<A>(mask)?.csr, &mut [None, None]);
    let (a, b) = (widened(device, a, spare_a)?, widened(device, b, spare_b)?);
    let plan = KernelDispatcher::plan_device_sddmm(mask, sparse_options(None)).or_kernel_error()?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    let mut c = mask.try_clone().or_kernel_error()?;
    plan.run(&mut c, a, b, A::ONE, A::ZERO).or_kernel_error()?;
    device
        .mul(c.values_mut(), mask.values())
        .or_kernel_error()?;
    Ok(Sparse::array(c, A::DTYPE, None))
}
