//! Products of `f32` and narrower weights, and the decoding of quantised ones.

use alloc::vec::Vec;
use core::any::Any;

use tilewise_core::{
    Channels, DType, Epilogue, MatrixViewMut, QuantizedView, TensorViewMut, bf16, f16,
};
use tilewise_stage::{
    Activations, GemmOptions, MixedOperand, MixedRun, Packed, PackedQuantized, PlanOptions,
    mixed_gemm,
};

use super::dense::as_matrix;
use super::plans::Prepare;
use super::product::{epilogue, through_sums};
use super::slices::update;
use super::weights_plan::QuantizedPlan;
use super::{CpuBackend, Plain, Result};
use crate::dispatch::{ArrayView, Operand, Precision, Product, Side, ops};

/// A task decodes about this many weights.
const DECODED_TOGETHER: usize = 1 << 16;

/// Multiplies by the weights on one side, which a plan may have packed. An empty batch has no run.
type Multiply = fn(
    &CpuBackend,
    &mut dyn Operand,
    &Product<'_>,
    Side,
    Option<&dyn Any>,
) -> Result<Option<MixedRun>>;

pub(super) struct Table {
    pub(super) multiply: Multiply,
    pub(super) plan: Prepare,
    pub(super) decode: fn(&CpuBackend, &mut dyn Operand, &dyn Operand) -> Result<()>,
    pub(super) gather: fn(&CpuBackend, &mut dyn Operand, [&dyn Operand; 2]) -> Result<()>,
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            multiply,
            plan: QuantizedPlan::boxed,
            decode,
            gather,
        }
    }
}

pub(super) fn multiply(
    cpu: &CpuBackend,
    c: &mut dyn Operand,
    product: &Product<'_>,
    side: Side,
    packed: Option<&dyn Any>,
) -> Result<Option<MixedRun>> {
    if c.dtype() != DType::F32 {
        let mut run = None;
        through_sums(cpu, c, product, &mut |sums| {
            multiply(cpu, sums, product, side, packed).map(|latest| run = latest)
        })?;
        return Ok(run);
    }
    let x = match product.factor(side.other()) {
        x if x.dtype() == DType::F32 && x.weight_format().is_none() => Plain::Same(x),
        x => Plain::Copy(cpu.cast(x, DType::F32)?),
    };
    let (spare, mut plan) = (&mut None, PlanOptions::new());
    if let Some(name) = product.options.algorithm.name()? {
        plan = plan.with_method(name.parse()?);
    }
    let batch = Batch {
        cpu,
        side,
        packed: packed.and_then(as_factor),
        epilogue: epilogue(cpu, product, spare)?,
        plan,
        activations: match product.options.precision {
            Precision::Int8 => Activations::Int8,
            _ => Activations::Exact,
        },
    };
    let c = c.dense_mut()?.reshaped(product.shape.as_matrices()[0])?;
    batch.multiply(c, x.view(), product.factor(side).view())
}

fn as_factor(packed: &dyn Any) -> Option<MixedOperand<'_>> {
    let half = || Some(tilewise_stage::Operand::from(packed.downcast_ref::<Packed<f16>>()?).into());
    let brain =
        || Some(tilewise_stage::Operand::from(packed.downcast_ref::<Packed<bf16>>()?).into());
    let quantized = packed
        .downcast_ref::<PackedQuantized>()
        .map(MixedOperand::from);
    quantized.or_else(half).or_else(brain)
}

/// What the products of a batch share.
struct Batch<'a> {
    cpu: &'a CpuBackend,
    /// The side of the weights.
    side: Side,
    packed: Option<MixedOperand<'a>>,
    epilogue: Epilogue<'a, f32>,
    plan: PlanOptions,
    activations: Activations,
}

impl Batch<'_> {
    /// `c` has all the batch axes, and those of a matrix.
    fn multiply(
        &self,
        mut c: TensorViewMut<'_, f32>,
        x: ArrayView<'_>,
        weights: ArrayView<'_>,
    ) -> Result<Option<MixedRun>> {
        let shape = c.shape();
        if shape.rank() == 2 {
            return self.one(c.into_matrix()?, &x, &weights).map(Some);
        }
        // Matrices that follow one another and share their weights are one tall matrix.
        if let ([outer @ .., n], [.., _, k]) = (&*shape, &*x.shape())
            && (self.side, weights.shape().rank()) == (Side::Right, 2)
            && !matches!(self.epilogue.bias(), Some(Channels::PerRow(_)))
            && let rows = outer
                .iter()
                .fold(1, |rows: usize, &size| rows.saturating_mul(size))
            && let Ok(x) = x.reshaped([rows, *k])
            && let Ok(c) = c.view_mut().reshaped([rows, *n])
        {
            return self.multiply(c, x, weights);
        }
        (0..shape[0]).try_fold(None, |_, nth| {
            let [x, weights] = [x, weights].map(|factor| match factor.shape() {
                own if own.rank() < shape.rank() => Ok(factor),
                own => factor.select(0, nth % own[0]),
            });
            self.multiply(c.view_mut().select(0, nth)?, x?, weights?)
        })
    }

    fn one(
        &self,
        c: MatrixViewMut<'_, f32>,
        x: &dyn Operand,
        weights: &dyn Operand,
    ) -> Result<MixedRun> {
        let side = self.side;
        let x = x
            .host()
            .and_then(|view| view.matrix::<f32>(side == Side::Right))
            .ok_or_else(|| x.is_not("a dense", DType::F32))?;
        let stored = || match weights.dtype() {
            DType::F16 => as_matrix::<f16>(weights, side).map(MixedOperand::from),
            DType::BF16 => as_matrix::<bf16>(weights, side).map(MixedOperand::from),
            _ => weights.host()?.quantized().map(MixedOperand::from),
        };
        let weights = self
            .packed
            .or_else(stored)
            .ok_or_else(|| weights.is_not("a dense", weights.dtype()))?;
        let [a, b] = side.arrange(weights, x.into());
        let options = GemmOptions::new()
            .with_executor(self.cpu.executor())
            .with_plan_options(&self.plan);
        Ok(mixed_gemm(
            c,
            a,
            b,
            self.activations,
            &self.epilogue,
            options,
        )?)
    }
}

fn decode(cpu: &CpuBackend, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
    if to.dtype() != DType::F32 {
        return cpu.copy(to, &cpu.cast(x, DType::F32)?);
    }
    let (weights, to) = (x.quantized()?, to.dense_mut::<f32>()?);
    let stored = if weights.is_transposed() {
        to.transposed()
    } else {
        to
    };
    update(stored, &mut |values| {
        decode_rows(cpu, values, weights, &|row| row);
        Ok(())
    })
}

fn gather(
    cpu: &CpuBackend,
    rows: &mut dyn Operand,
    [table, indices]: [&dyn Operand; 2],
) -> Result<()> {
    let weights = table.quantized()?;
    if weights.is_transposed() {
        // Each row then has one weight of every stored row.
        let decoded = cpu.cast(table, DType::F32)?;
        return (cpu.table(DType::F32)?.copies.gather)(cpu, rows, [&decoded, indices]);
    }
    ops::check_indices(table, indices)?;
    let numbers: Vec<_> = match indices.dtype() {
        DType::I32 => indices.dense::<i32>()?.iter().map(i64::from).collect(),
        _ => indices.dense::<i64>()?.iter().collect(),
    };
    update(rows.dense_mut()?, &mut |values| {
        decode_rows(cpu, values, weights, &|nth| numbers[nth] as usize);
        Ok(())
    })
}

/// Fills the `nth` row of `values` with the stored row `row(nth)`, which must exist.
fn decode_rows(
    cpu: &CpuBackend,
    values: &mut [f32],
    weights: QuantizedView<'_>,
    row: &(dyn Fn(usize) -> usize + Sync),
) {
    let columns = weights.stored_size()[1].max(1);
    let together = DECODED_TOGETHER.div_ceil(columns);
    cpu.executor().for_each(
        values.chunks_mut(together * columns).enumerate(),
        |(task, part)| {
            for (nth, values) in (task * together..).zip(part.chunks_mut(columns)) {
                weights.decode(row(nth), 0, values).expect("the row exists");
            }
        },
    );
}
