//! A tensor without its element type, for the copies that an operation makes on its way.

use std::sync::Arc;

use tilewise_core::{DType, Layout};

use super::{RawView, padded_layout};
use crate::runtime::Block;
use crate::{Device, Result};

/// It starts with unspecified values.
pub(crate) struct RawTensor {
    block: Arc<Block>,
    layout: Layout,
    dtype: DType,
}

impl RawTensor {
    /// Row-major, with no gaps.
    pub(crate) fn packed(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        Self::new(device, Layout::packed(shape)?, dtype)
    }

    /// Row-major, with rows that are padded for vector loads.
    pub(crate) fn padded(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        Self::new(device, padded_layout(shape)?, dtype)
    }

    fn new(device: &Device, layout: Layout, dtype: DType) -> Result<Self> {
        Ok(Self {
            block: Block::array(device, layout.span(), dtype.size())?,
            layout,
            dtype,
        })
    }

    pub(crate) fn view(&self) -> RawView<'_> {
        RawView::new(&self.block, self.layout, self.dtype)
    }
}
