//! Products with a dense result.

use tilewise_core::{Channels, Element, Epilogue, Mnk, Shape};
use tilewise_stage::{GemmPlan, PlanOptions};

use super::dense::slice;
use super::planned::Planned;
use super::{CpuBackend, Registrar, Result, copies};
use crate::dispatch::ops::{self, Bias, Precision, Product, ProductShape, parse_shape};
use crate::dispatch::{Array, Call, Choice, DispatchKey, Operand, Subject};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.on(
        DispatchKey::CPU,
        ops::MATMUL_INTO,
        |cpu, call, arguments| {
            let product = Product::new(call, arguments)?;
            (cpu.kernels(product.a.dtype())?.matmul)(cpu, call, product)
        },
    )?;
    add.on(
        DispatchKey::CPU,
        ops::MATMUL_PLAN,
        |cpu, call, (a, b_shape, precision, kernel)| {
            precision.parse::<Precision>()?;
            (cpu.kernels(a.dtype())?.plan)(cpu, call, a, parse_shape(&b_shape)?, kernel)
        },
    )
}

pub(super) fn matmul<T: Element>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    product: Product<'_>,
) -> Result<()> {
    let Product {
        c,
        a,
        b,
        shape,
        kernel,
        ..
    } = product;
    let spare = &mut None;
    let epilogue = Epilogue::<T::Acc>::new()
        .with_alpha(product.alpha.to()?)
        .with_beta(product.beta.to()?)
        .with_activation(product.activation);
    let epilogue = match product.bias {
        None => epilogue,
        Some(Bias::PerRow(bias)) => {
            epilogue.with_bias(Channels::PerRow(slice(bias.dense()?, spare)?))
        }
        Some(Bias::PerColumn(bias)) => {
            epilogue.with_bias(Channels::PerColumn(slice(bias.dense()?, spare)?))
        }
    };

    let size = Mnk::new(shape.m, shape.n, shape.k);
    let kept = a
        .downcast_ref::<Planned<GemmPlan<T>>>()
        .and_then(Planned::claim);
    let mut kept = kept.filter(|kept| {
        kept.plan.size() == size && kernel.is_none_or(|name| name == kept.plan.method().name())
    });
    let plan = match &mut kept {
        Some(kept) => &mut kept.plan,
        None => &mut dense_plan::<T>(cpu, size, kernel)?,
    };
    plan.run_batched(
        c.dense_mut()?,
        a.dense::<T>()?,
        b.dense::<T>()?,
        &epilogue,
        cpu.executor(),
    )?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.method(), &plan));
    Ok(())
}

pub(super) fn plan<T: Element>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    a: &dyn Operand,
    b_shape: Shape,
    kernel: Option<&str>,
) -> Result<Array> {
    let ProductShape { m, n, k, .. } = ProductShape::of(a.shape(), b_shape)?;
    let plan = dense_plan::<T>(cpu, Mnk::new(m, n, k), kernel)?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.method(), &plan));
    Ok(Array::new(Planned::new(copies::duplicate::<T>(a)?, plan)))
}

fn dense_plan<T: Element>(
    cpu: &CpuBackend,
    size: Mnk,
    kernel: Option<&str>,
) -> Result<GemmPlan<T>> {
    let options = PlanOptions::new().with_threads(cpu.executor().threads());
    let method = kernel.map(str::parse).transpose()?;
    Ok(GemmPlan::new(
        size,
        &method.map_or(options, |method| options.with_method(method)),
    )?)
}
