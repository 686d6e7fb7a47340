//! Products with a dense result.

use alloc::string::String;

use tilewise_core::{Channels, Element, Epilogue, Mnk};
use tilewise_stage::{GemmPlan, PlanOptions, tune};

use super::dense::slice;
use super::mixed::MixedPlan;
use super::planned::Planned;
use super::{CpuBackend, Registrar, Result, copies};
use crate::dispatch::ops::{self, Bias, Planning, Product, ProductShape, Side};
use crate::dispatch::{Array, Call, Choice, DispatchError, Subject};

/// A dense operand's plan, with the name or the configuration's text that forced it.
struct Kept<T: Element> {
    gemm: GemmPlan<T>,
    forced_by: Option<String>,
}

impl<T: Element> Kept<T> {
    fn serves(&self, shape: ProductShape, kernel: Option<&str>) -> bool {
        let names = [
            Some(self.gemm.method().name()),
            self.forced_by.as_deref(),
            None,
        ];
        self.gemm.size() == size(shape) && names.contains(&kernel)
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::MATMUL_INTO, |cpu, call, arguments| {
        let product = Product::new(call, arguments)?;
        (cpu.kernels(product.a.dtype())?.matmul)(cpu, call, product)
    })?;
    add.both(ops::MATMUL_PLAN, |cpu, call, arguments| {
        let planning = Planning::new(arguments)?;
        (cpu.kernels(planning.x.dtype())?.plan)(cpu, call, planning)
    })
}

pub(super) fn matmul<T: Element>(
    cpu: &CpuBackend,
    call: &Call<'_>,
    product: Product<'_>,
) -> Result<()> {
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
    if product.a.is_sparse() || product.b.is_sparse() {
        return super::mixed::matmul::<T>(cpu, call, product, &epilogue);
    }

    let Product {
        c,
        a,
        b,
        shape,
        kernel,
        ..
    } = product;
    let kept = [a, b]
        .into_iter()
        .find_map(|x| x.downcast_ref::<Planned<Kept<T>>>()?.claim());
    let mut kept = kept.filter(|kept| kept.plan.serves(shape, kernel));
    let plan = match &mut kept {
        Some(kept) => &mut kept.plan.gemm,
        None => &mut dense_plan::<T>(cpu, shape, kernel)?,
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
    planning: Planning<'_>,
) -> Result<Array> {
    let Planning {
        x,
        side,
        shape,
        kernel,
        ..
    } = planning;
    let copy = copies::duplicate::<T>(x)?;
    if x.is_sparse() {
        let (x, options) = (x.sparse::<T>()?, cpu.sparse_options(kernel));
        let plan = match side {
            Side::Left => MixedPlan::new(&x, side, shape, options)?.into_owned()?,
            Side::Right => MixedPlan::new(
                &crate::ops::transpose(&x, cpu.executor())?,
                side,
                shape,
                options,
            )?
            .into_owned()?,
        };
        call.scope().report(|| plan.choice());
        return Ok(Array::new(Planned::new(copy, plan)));
    }
    let plan = dense_plan::<T>(cpu, shape, kernel)?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.method(), &plan));
    let kept = Kept {
        gemm: plan,
        forced_by: kernel.map(String::from),
    };
    Ok(Array::new(Planned::new(copy, kept)))
}

fn dense_plan<T: Element>(
    cpu: &CpuBackend,
    shape: ProductShape,
    kernel: Option<&str>,
) -> Result<GemmPlan<T>> {
    let options = match kernel {
        None => PlanOptions::new(),
        Some(text) if text.contains('=') => {
            let configuration = text.parse().map_err(DispatchError::kernel)?;
            tune::plan_options::<T>(&configuration, size(shape))
                .ok_or_else(|| DispatchError::kernel("this CPU has no such configuration"))?
        }
        Some(name) => PlanOptions::new().with_method(name.parse()?),
    };
    let options = options.with_threads(cpu.executor().threads());
    Ok(GemmPlan::new(size(shape), &options)?)
}

fn size(shape: ProductShape) -> Mnk {
    Mnk::new(shape.m, shape.n, shape.k)
}
