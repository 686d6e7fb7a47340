//! Products with a dense result, and those of two dense factors in particular.

use tilewise_core::{Channels, DType, Element, Layout, Mnk, bf16, c32, c64, f16};
use tilewise_sparse::dispatch::{
    Algorithm, Bias, Call, Choice, DispatchError, Operand, Product, Subject, ops,
};

use super::dense_plan::DensePlan;
use super::operands::{convert, decodable, dense, dense_mut};
use super::{BOTH, Registrar, Result, mixed, raw_epilogue, semiring};
use crate::dense::{Kept, RawEpilogue, Repeat};
use crate::device::Kernels;
use crate::tensor::{RawTensor, RawView, padded_layout};
use crate::{Device, GemmOptions, GemmPlan, GemmSpace};

/// A factor is copied into padded rows, which allow vector loads, if each of its elements is used
/// at least this often. The copy then takes a few per cent of the product's time.
const USES_TO_REPAY_PADDING: usize = 512;

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::MATMUL_INTO,
        |device, (c, product)| match semiring::of_integers(product) {
            Some(_) => c.dtype() == product.dtype,
            None => can_multiply(device, product) && is_exact(device, &**c, product),
        },
        |device, call, (c, product)| {
            product.check_output(c)?;
            if let Some(integers) = semiring::of_integers(&product) {
                // The result is made apart from `c`, which an overflow must leave as it was.
                let sums = semiring::multiply(device, call.scope(), &integers)?;
                return convert(device, dense_mut(c)?, dense(&sums)?);
            }
            if let Some(side) = product.sparse_side() {
                return mixed::matmul(device, call.scope(), c, &product, side);
            }
            let options = gemm_options(device, &product)?;
            let plan = match c.host() {
                Some(_) => streamed(device, call, c, &product, options)?,
                None => gemm(
                    device,
                    None,
                    c,
                    [decodable(product.a)?, decodable(product.b)?],
                    &product,
                    options,
                )?,
            };
            let how = if c.host().is_some() {
                "streamed from the host; "
            } else {
                ""
            };
            call.scope().report(|| {
                Choice::new(Subject::Kernel, plan.kernel(), format_args!("{how}{plan}"))
            });
            Ok(())
        },
    )?;
    add.where_able(
        BOTH,
        ops::MATMUL_PLAN,
        |device, (_, product)| can_multiply(device, product),
        |device, call, (side, product)| {
            let prepared = match product.factor(side).is_sparse() {
                true => mixed::prepare(call, side, &product)?,
                false => Box::new(DensePlan::new(device, call, side, &product)?),
            };
            call.scope().report(|| prepared.choice());
            Ok(prepared)
        },
    )
}

fn can_multiply(device: &Device, product: &Product<'_>) -> bool {
    let kernels = product
        .sparse_side()
        .map_or(Kernels::Dense, |_| Kernels::Float);
    device.has(kernels, product.dtype)
}

/// Whether no integer can overflow. Where that is in doubt, the CPU finds the exact result or the error.
fn is_exact(device: &Device, c: &dyn Operand, product: &Product<'_>) -> bool {
    let views = || Ok::<_, DispatchError>([dense(c)?, dense(product.a)?, dense(product.b)?]);
    !product.dtype.is_integer()
        || product.check_output(c).is_ok()
            && views().is_ok_and(|views| are_exact(device, views, product))
}

pub(super) fn are_exact(device: &Device, views: [RawView<'_>; 3], product: &Product<'_>) -> bool {
    epilogue(product).is_ok_and(|epilogue| matches!(device.is_exact(views, epilogue), Ok(true)))
}

/// The product's epilogue, with a bias that broadcasts to its result.
pub(super) fn epilogue<'a>(product: &Product<'a>) -> Result<RawEpilogue<'a>> {
    let bias = match product.bias() {
        None => None,
        // A result that lacks its axis of rows has one row, and so a bias of one element.
        Some(Bias::PerRow(bias))
            if product.shape.result().rank() == product.shape.batch.rank() + 2 =>
        {
            Some(dense(bias)?)
        }
        Some(Bias::PerRow(bias) | Bias::PerColumn(bias)) => {
            let bias = dense(bias)?;
            let is_scalar = product.shape.left_is_vector && product.shape.right_is_vector;
            let shape = if is_scalar {
                &[][..]
            } else {
                &[bias.layout.len()]
            };
            Some(bias.with_layout(bias.layout.reshaped(shape)?))
        }
    };
    raw_epilogue(product, bias)
}

pub(super) fn gemm_options(device: &Device, product: &Product<'_>) -> Result<GemmOptions> {
    let precision = product.options.precision;
    let options = GemmOptions::new().with_precision(precision);
    match product.options.algorithm {
        Algorithm::Named(name) => Ok(options.with_kernel(name.parse()?)),
        Algorithm::Configured(configuration) => {
            let space = GemmSpace::new(device.info(), product.shape.size, product.dtype, precision);
            let options = space.options(configuration);
            options.ok_or_else(|| DispatchError::kernel("this GPU has no such configuration"))
        }
        _ => Ok(options),
    }
}

pub(super) fn gemm(
    device: &Device,
    planned: Option<(&mut Kept, &mut Repeat)>,
    c: &mut dyn Operand,
    [a, b]: [RawView<'_>; 2],
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let Mnk { m, n, .. } = product.shape.size;
    let [padded_a, padded_b] = [(a, n), (b, m)].map(|(x, uses)| {
        let gains = uses >= USES_TO_REPAY_PADDING
            && x.format.is_none()
            && lacks_padding(&x.layout)
            && device.has(Kernels::Real, x.dtype);
        // If there is no room for the copy, the product still runs, only more slowly.
        gains.then(|| padded_copy(device, x).ok()).flatten()
    });
    let [a, b] = [(a, &padded_a), (b, &padded_b)]
        .map(|(x, padded)| padded.as_ref().map_or(x, RawTensor::view));
    let (mut work, views, epilogue) = (device.work(), [dense_mut(c)?, a, b], epilogue(product)?);
    let plan = match planned {
        None => work.gemm(views, epilogue, options),
        Some((kept, repeat)) => repeat.add(&mut work, (views, &epilogue, options), |work| {
            work.gemm_keeping(Some(kept), views, epilogue, options)
        }),
    }?;
    work.queue()?;
    Ok(plan)
}

/// Whether the rows are contiguous but not aligned for vector loads, which padding would fix.
fn lacks_padding(layout: &Layout) -> bool {
    layout.is_contiguous()
        && padded_layout(&layout.shape()).is_ok_and(|padded| !padded.is_contiguous())
}

pub(super) fn padded_copy(device: &Device, x: RawView<'_>) -> Result<RawTensor> {
    let mut work = device.work();
    let copy = work.padded_copy(x)?;
    Ok(work.queue().map(|()| copy)?)
}

/// A product of host operands, which pass through the device in blocks.
fn streamed(
    device: &Device,
    call: &Call<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let sums = product.dtype.accumulator();
    if c.dtype() != sums {
        let mut wide = ops::CAST.call_from(call, c.keys(), (&*c, sums.name()))?;
        let plan = streamed(device, call, &mut *wide, product, options)?;
        return ops::COPY
            .call_from(call, c.keys(), (c, &wide))
            .map(|()| plan);
    }
    match product.dtype {
        DType::F16 => gemm_host::<f16>(device, call, c, product, options),
        DType::BF16 => gemm_host::<bf16>(device, call, c, product, options),
        DType::F32 => gemm_host::<f32>(device, call, c, product, options),
        DType::C32 => gemm_host::<c32>(device, call, c, product, options),
        DType::C64 => gemm_host::<c64>(device, call, c, product, options),
        _ => gemm_host::<f64>(device, call, c, product, options),
    }
}

fn gemm_host<T: Element>(
    device: &Device,
    call: &Call<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let copy = |x: &dyn Operand| ops::DOWNLOAD.call_from(call, x.keys(), (x,));
    let own = &product.options.epilogue;
    let values = own.bias().map(|bias| copy(bias)?.into_tensor::<T::Acc>());
    let values = values.transpose()?;
    let bias = values.as_ref().map(|values| match product.bias() {
        Some(Bias::PerRow(_)) => Channels::PerRow(values.as_slice()),
        _ => Channels::PerColumn(values.as_slice()),
    });
    let epilogue = own.replacing(own.alpha().to()?, own.beta().to()?, bias);
    // A conjugated factor is no plain view, and is copied.
    let [a, b] =
        [product.a, product.b].map(|x| x.dense::<T>().is_err().then(|| copy(x)).transpose());
    let (a, b) = (a?, b?);
    let a = a.as_deref().unwrap_or(product.a).dense::<T>()?;
    let b = b.as_deref().unwrap_or(product.b).dense::<T>()?;
    Ok(device.gemm_host(c.dense_mut::<T::Acc>()?, a, b, &epilogue, options)?)
}
