//! Preparing a factor for many products with a dense result.

use alloc::{boxed::Box, sync::Arc};

use tilewise_core::Element;

use super::dense_plan::DensePlan;
use super::mixed_plan::MixedPlan;
use super::{CpuBackend, Registrar, Result};
use crate::dispatch::{Prepared, Product, Side, ops};

pub(super) type Prepare = fn(&Arc<CpuBackend>, Side, &Product<'_>) -> Result<Box<dyn Prepared>>;

/// The plans for one element type, by the layout of the fixed factor.
pub(super) struct Table {
    dense: Prepare,
    sparse: Prepare,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            dense: DensePlan::<T>::boxed,
            sparse: MixedPlan::<T>::boxed,
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::MATMUL_PLAN, |cpu, call, (side, product)| {
        let fixed = product.factor(side);
        let table = &cpu.table(fixed.dtype())?.plans;
        let prepare = match fixed.weight_format() {
            Some(_) => cpu.weights()?.plan,
            None if fixed.is_sparse() => table.sparse,
            None => table.dense,
        };
        let prepared = prepare(cpu, side, &product)?;
        call.scope().report(|| prepared.choice());
        Ok(prepared)
    })
}
