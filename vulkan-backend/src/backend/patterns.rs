//! Sparse operands that store no values.

use std::sync::Arc;

use tilewise_core::{DType, with_dtype};
use tilewise_sparse::SparseTensor;
use tilewise_sparse::dispatch::{Array, HostView, Operand, ops};

use super::operands::{Parked, is_transposed, stored_csr};
use super::{Registrar, Result, SPARSE};
use crate::Device;
use crate::sparse::Pattern;

/// A pattern on a device, and the type of its ones. Views may give those another.
pub(super) struct Ones {
    pub(super) pattern: Arc<Pattern>,
    pub(super) dtype: DType,
}

impl Ones {
    /// The pattern under an operand that is one, or the transpose of one.
    pub(super) fn under(x: &dyn Operand) -> Option<&Arc<Pattern>> {
        Some(&x.device()?.storage::<Self>()?.pattern)
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.on(SPARSE, ops::PATTERN, |device, _, (x,)| ones(device, x))
}

/// [`pattern`] as an operand of the type of `x`.
pub(super) fn ones(device: &Device, x: &dyn Operand) -> Result<Array> {
    Ok(Array::new(Ones {
        pattern: pattern(device, x)?,
        dtype: x.dtype(),
    }))
}

/// The positions by rows of a sparse operand on the device, or of a pattern on the host.
pub(super) fn pattern(device: &Device, x: &dyn Operand) -> Result<Arc<Pattern>> {
    if let Some((stored, is_transposed)) = x.host().and_then(HostView::pattern) {
        return Ok(Pattern::upload(device, stored)?
            .transposed_if(is_transposed)?
            .clone());
    }
    let stored = match (Ones::under(x), x.device().and_then(|view| view.storage())) {
        (Some(stored), _) => stored.clone(),
        (_, Some(Parked(host))) => with_dtype!(host.dtype(), T => {
            let matrix = host.sparse::<T>()?;
            Pattern::check_size(matrix.shape(), matrix.nnz())?;
            Pattern::upload(device, matrix.as_csr()?.pattern().view())?
        }),
        _ => stored_csr(x)?.pattern.clone(),
    };
    Ok(stored.transposed_if(is_transposed(x))?.clone())
}
