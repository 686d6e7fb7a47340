//! Plans whose fixed factor is quantised.

use alloc::{boxed::Box, sync::Arc};
use core::fmt;

use tilewise_core::{DType, Shape};
use tilewise_stage::{Method, MixedRun, PackedQuantized};

use super::{CpuBackend, Result, weights};
use crate::dispatch::{BackendKeys, Operand, Prepared, Product, Scope, Side};

pub(super) struct QuantizedPlan {
    cpu: Arc<CpuBackend>,
    side: Side,
    packed: PackedQuantized,
    /// The method that was forced, or else the one that suits the planned size.
    expected: Method,
    latest: Option<MixedRun>,
}

impl QuantizedPlan {
    pub(super) fn boxed(
        cpu: &Arc<CpuBackend>,
        side: Side,
        product: &Product<'_>,
    ) -> Result<Box<dyn Prepared>> {
        let expected = match product.options.algorithm.name()? {
            Some(name) => name.parse()?,
            None if product.dense_columns(side) == 1 => Method::MatrixVector,
            None => Method::Packed,
        };
        Ok(Box::new(Self {
            packed: pack(cpu, side, product.factor(side))?,
            cpu: cpu.clone(),
            side,
            expected,
            latest: None,
        }))
    }
}

fn pack(cpu: &CpuBackend, side: Side, x: &dyn Operand) -> Result<PackedQuantized> {
    let weights = x.quantized()?;
    cpu.check_room(Shape::vector(weights.bytes().len()), DType::I8)?;
    Ok(match side {
        Side::Left => PackedQuantized::lhs(weights),
        Side::Right => PackedQuantized::rhs(weights),
    }?)
}

impl Prepared for QuantizedPlan {
    fn backend(&self) -> BackendKeys {
        BackendKeys::CPU
    }

    fn kernel(&self) -> &'static str {
        self.latest.map_or(self.expected, |run| run.method()).name()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        self.latest = weights::multiply(&self.cpu, c, product, self.side, Some(&self.packed))?;
        Ok(())
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        self.packed = pack(&self.cpu, self.side, x)?;
        Ok(())
    }
}

impl fmt::Display for QuantizedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(run) = &self.latest {
            write!(f, "{run}; ")?;
        }
        let (side, bytes) = (self.side.name(), self.packed.bytes());
        write!(f, "the {side} factor is kept quantised, in {bytes} bytes")
    }
}
