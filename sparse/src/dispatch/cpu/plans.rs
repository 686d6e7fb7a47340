//! Preparing a factor for many products with a dense result.

use alloc::{boxed::Box, sync::Arc};

use tilewise_core::Element;

use super::dense_plan::DensePlan;
use super::mixed_plan::MixedPlan;
use super::{CpuBackend, Registrar, Result};
use crate::dispatch::{Prepared, Product, Side, ops};

type Prepare = fn(&Arc<CpuBackend>, Side, &Product<'_>) -> Result<Box<dyn Prepared>>;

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
        let table = &cpu.table(product.dtype)?.plans;
        let prepared = match product.factor(side).is_sparse() {
            true => (table.sparse)(cpu, side, &product)?,
            false => (table.dense)(cpu, side, &product)?,
        };
        call.scope().report(|| prepared.choice());
        Ok(prepared)
    })
}
