//! Products of a sparse operand and a dense one. A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`, so the kernels
//! always find the sparse matrix on the left.

use std::fmt;

use tilewise_core::Layout;
use tilewise_sparse::dispatch::{
    Algorithm, BackendKeys, Bias, Call, Choice, Dispatcher, Operand, Prepared, Product, Scope,
    Side, Subject,
};

use super::operands::{Matrix, cast, convert, dense, dense_mut};
use super::transfer::with_values;
use super::{Result, raw_epilogue, sparse_options};
use crate::Device;
use crate::dense::RawEpilogue;
use crate::sparse::{RUNS_TO_REPAY, RawSpmmPlan};
use crate::tensor::RawView;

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
    let (matrix, columns) = (Matrix::of(&matrix)?, product.dense_columns(side));
    if product.options.algorithm == Algorithm::Automatic && runs < RUNS_TO_REPAY {
        let csr = matrix.raw();
        let method = csr.pattern.method_in_place(columns, product.dtype)?;
        scope.report(|| Choice::new(Subject::Kernel, method.name(), &method));
        return for_each(device, c, product, side, &mut |views, epilogue| {
            method.queue(csr.pattern, Some(csr.values), views, epilogue)
        });
    }
    let plan = RawSpmmPlan::new(
        matrix.raw(),
        columns,
        sparse_options(product.options.algorithm)?,
    )?;
    scope.report(|| Choice::new(Subject::Kernel, plan.method.name(), &plan.method));
    for_each(device, c, product, side, &mut |views, epilogue| {
        plan.run(views, epilogue)
    })
}

/// Calls `step` with each matrix of the output, in the type of the sums, and of the dense factor.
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
    let (c, x) = (dense_mut(c)?, dense(product.factor(side.other()))?);
    let [_, x_shape] = side.arrange(a_shape, b_shape);
    let (c_layout, x_layout) = (as_matrices(&c, &c_shape)?, as_matrices(&x, &x_shape)?);

    let bias = match product.bias() {
        None => None,
        Some(Bias::PerRow(bias)) => Some((dense(bias)?, [bias.stored(), 1])),
        Some(Bias::PerColumn(bias)) => Some((dense(bias)?, [1, bias.stored()])),
    };
    let bias =
        bias.map(|(bias, shape)| as_matrices(&bias, &shape).map(|layout| bias.with_layout(layout)));
    let epilogue = raw_epilogue(product, bias.transpose()?)?;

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
    let plan = RawSpmmPlan::new(Matrix::of(&matrix)?.raw(), columns, options)?;
    Ok(Box::new(MixedPlan {
        planned: (columns, plan.method.name()),
        plan,
        side,
        dispatcher: call.dispatcher().clone(),
    }))
}

/// A sparse factor, laid out for the width of the latest dense one.
struct MixedPlan {
    plan: RawSpmmPlan,
    /// The width that the plan was made for, and its kernel, which may have been forced or tuned.
    planned: (usize, &'static str),
    side: Side,
    /// The dispatcher whose CPU kernels convert the new values of a host operand.
    dispatcher: Dispatcher,
}

impl Prepared for MixedPlan {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        self.plan.method.name()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let columns = product.dense_columns(self.side);
        if columns != self.plan.method.columns {
            let options = sparse_options(match self.planned {
                (planned, kernel) if planned == columns => Algorithm::Named(kernel),
                _ => Algorithm::Automatic,
            })?;
            self.plan = self.plan.replanned(columns, options)?;
        }
        let plan = &self.plan;
        for_each(
            plan.pattern.device(),
            c,
            product,
            self.side,
            &mut |views, epilogue| plan.run(views, epilogue),
        )
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let (pattern, x) = (self.plan.pattern.clone(), self.side.on_the_left(x));
        with_values(
            &self.dispatcher,
            &pattern,
            &x,
            self.plan.dtype,
            &mut |values| Ok(self.plan.set_values(values)?),
        )
    }
}

impl fmt::Display for MixedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.method.fmt(f)
    }
}
