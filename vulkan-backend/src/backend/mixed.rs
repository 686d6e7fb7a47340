//! Products of a sparse operand and a dense one. A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`, so the kernels
//! always find the sparse matrix on the left.

use std::fmt;

use tilewise_core::{Layout, Scalar};
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::{
    Algorithm, BackendKeys, Bias, Call, Choice, Dispatcher, Operand, Prepared, Product, Scope,
    Side, Subject,
};

use super::operands::{Matrix, Typed, cast, convert, dense, dense_mut, widened};
use super::transfer::with_values;
use super::{Result, sparse_options, with_sums};
use crate::dense::RawEpilogue;
use crate::sparse::RUNS_TO_REPAY;
use crate::tensor::RawView;
use crate::{Device, DevicePlanner, DeviceSpmmPlan};

pub(super) fn matmul(
    device: &Device,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
    side: Side,
) -> Result<()> {
    let (matrix, runs) = (
        side.on_the_left(product.factor(side)),
        product.shape.count() as u64,
    );
    with_sums!(product.dtype, A => {
        let matrix = Matrix::<A>::of(&matrix)?;
        if product.options.algorithm == Algorithm::Automatic && runs < RUNS_TO_REPAY {
            let csr = matrix.raw();
            let method = csr.pattern.method_in_place(product.dense_columns(side))?;
            scope.report(|| Choice::new(Subject::Kernel, method.name(), &method));
            return for_each(device, c, product, side, &mut |views, epilogue| {
                method.queue(csr.pattern, Some(csr.values), views, epilogue)
            });
        }
        let options = sparse_options(product.options.algorithm)?;
        let plan = KernelDispatcher::plan_device_spmm(&matrix, product.dense_columns(side), options)?;
        scope.report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
        for_each(device, c, product, side, &mut |views, epilogue| plan.run_raw(views, epilogue))
    })
}

/// Calls `step` with each matrix of the output and of the dense factor, in the type of the sums.
fn for_each(
    device: &Device,
    c: &mut dyn Operand,
    product: &Product<'_>,
    side: Side,
    step: &mut dyn FnMut([RawView<'_>; 2], RawEpilogue<'_>) -> crate::Result<()>,
) -> Result<()> {
    let sums = product.dtype.accumulator();
    if c.dtype() != sums {
        let mut wide = cast(device, dense(c)?, sums)?;
        for_each(device, &mut *wide, product, side, step)?;
        return convert(device, dense_mut(c)?, dense(&wide)?);
    }
    let oriented = |layout: Layout| {
        if side == Side::Left {
            layout
        } else {
            layout.transposed()
        }
    };
    let as_matrices =
        |view: &RawView<'_>, shape: &[usize]| view.layout.reshaped(shape).map(oriented);
    let [c_shape, a_shape, b_shape] = product.shape.as_matrices();
    let spare = &mut None;
    let (c, x) = (
        dense_mut(c)?,
        widened(device, product.factor(side.other()), spare)?,
    );
    let [_, x_shape] = side.arrange(a_shape, b_shape);
    let (c_layout, x_layout) = (as_matrices(&c, &c_shape)?, as_matrices(&x, &x_shape)?);

    let own = &product.options.epilogue;
    let bias = match product.bias() {
        None => None,
        Some(Bias::PerRow(bias)) => Some((dense(bias)?, [bias.stored(), 1])),
        Some(Bias::PerColumn(bias)) => Some((dense(bias)?, [1, bias.stored()])),
    };
    let bias =
        bias.map(|(bias, shape)| as_matrices(&bias, &shape).map(|layout| bias.with_layout(layout)));
    let epilogue = own.replacing(own.alpha().to()?, own.beta().to()?, bias.transpose()?);

    let mut pending = vec![[c_layout, x_layout]];
    while let Some([c_layout, x_layout]) = pending.pop() {
        if c_layout.rank() == 2 {
            step([c.with_layout(c_layout), x.with_layout(x_layout)], epilogue)?;
            continue;
        }
        for index in 0..c_layout.shape()[0] {
            pending.push([c_layout.select(0, index)?, x_layout.select(0, index)?]);
        }
    }
    Ok(())
}

pub(super) fn prepare(
    call: &Call<'_>,
    side: Side,
    product: &Product<'_>,
) -> Result<Box<dyn Prepared>> {
    let matrix = side.on_the_left(product.factor(side));
    let (columns, options) = (
        product.dense_columns(side),
        sparse_options(product.options.algorithm)?,
    );
    with_sums!(product.dtype, A => {
        let plan = KernelDispatcher::plan_device_spmm(&*Matrix::<A>::of(&matrix)?, columns, options)?;
        Ok(Box::new(MixedPlan {
            planned: (columns, plan.kernel()),
            plan,
            side,
            dispatcher: call.dispatcher().clone(),
        }))
    })
}

/// A sparse factor, laid out for the width of the latest dense one.
struct MixedPlan<A: Scalar> {
    plan: DeviceSpmmPlan<A>,
    /// The width that the plan was made for, and its kernel, which may have been forced or tuned.
    planned: (usize, &'static str),
    side: Side,
    /// The dispatcher whose CPU kernels convert the new values of a host operand.
    dispatcher: Dispatcher,
}

impl<A: Scalar> Prepared for MixedPlan<A> {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        self.plan.kernel()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let columns = product.dense_columns(self.side);
        if columns != self.plan.columns() {
            let options = sparse_options(match self.planned {
                (planned, kernel) if planned == columns => Algorithm::Named(kernel),
                _ => Algorithm::Automatic,
            })?;
            self.plan = self.plan.replanned(columns, options)?;
        }
        let plan = &self.plan;
        for_each(
            plan.pattern().device(),
            c,
            product,
            self.side,
            &mut |views, epilogue| plan.run_raw(views, epilogue),
        )
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let (pattern, x) = (self.plan.pattern().clone(), self.side.on_the_left(x));
        with_values::<A>(&self.dispatcher, &pattern, &x, &mut |values| {
            Ok(self.plan.set_values(Typed::new(values).view()?)?)
        })
    }
}

impl<A: Scalar> fmt::Display for MixedPlan<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}
