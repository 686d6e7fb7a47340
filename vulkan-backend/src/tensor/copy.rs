//! Copies within a device.

use tilewise_core::Element;

use super::{Operand, RawView, TensorViewExpand, TensorViewExpandMut, Walk};
use crate::runtime::{Block, Work};
use crate::shader::{self, Arguments};
use crate::{Device, DeviceTensor, Error, Result};

const INVOCATIONS: usize = 128;

impl Device {
    /// `y = x`, bit for bit, for any element type. `x` is broadcast to the shape of `y`.
    ///
    /// # Errors
    /// If the shapes do not fit, or an operand is on another device.
    pub fn copy<'y, 'x, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        let (y, mut work) = (y.into(), self.work());
        work.copy(y.raw(), x.into().broadcast(y.shape())?.into_raw())?;
        work.queue()
    }
}

impl<T: Element> TensorViewExpand<'_, T> {
    /// A row-major copy on the same device.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn to_tensor(self) -> Result<DeviceTensor<T>> {
        let mut tensor = self.device().allocate(self.shape())?;
        self.device().copy(&mut tensor, self)?;
        Ok(tensor)
    }
}

impl Work<'_> {
    /// A view of rank 2 whose memory runs along its rows: itself, or else a copy.
    pub(crate) fn by_rows(&mut self, view: RawView<'_>) -> Result<Operand> {
        let operand = view.matrix(self)?;
        if operand.depth == 0 || operand.runs_along_depth() {
            return Ok(operand);
        }
        let layout = super::owned::padded_layout(&view.shape())?;
        let block = Block::array(self.device(), layout.span(), view.dtype.size())?;
        let copy = RawView::new(&block, layout, view.dtype);
        self.copy(copy, view)?;
        copy.matrix(self)
    }

    /// Copies between views of one shape and type.
    pub(crate) fn copy(&mut self, target: RawView<'_>, source: RawView<'_>) -> Result<()> {
        let origins = [target.address(self)?, source.address(self)?];
        if target.layout.is_empty() {
            return Ok(());
        }
        let size = target.dtype.size();
        let mut walk = Walk::new(&[target, source], target.layout.rank());
        let [lines, depth] = walk.take_matrix();
        let batch = walk.take_longest(usize::MAX);
        let strides = |view: usize| [batch, lines, depth].map(|axis| axis.strides[view]);
        let operands = [target.operand(strides(0))?, source.operand(strides(1))?];
        Error::check_count("length of a row", depth.size)?;

        self.barrier();
        for offsets in walk.offsets() {
            let addresses = [0, 1].map(|view| origins[view].offset(offsets[view], size));
            // Adjacent elements move together, up to 16 bytes, as far as everything is aligned.
            let outer = operands
                .iter()
                .flat_map(|operand| [operand.batch, operand.line]);
            let alignment = outer
                .fold(depth.size, |bits, stride| bits | stride as usize)
                .wrapping_mul(size)
                | addresses
                    .iter()
                    .fold(16, |bits, address| bits | address.0 as usize);
            let unit = if depth.strides == [1, 1] {
                1 << alignment.trailing_zeros()
            } else {
                size
            };
            let units = depth.size * size / unit;

            let bytes = |[batch, line, depth]: [isize; 3]| {
                [
                    batch * size as isize,
                    line * size as isize,
                    depth * unit as isize,
                ]
            };
            let arguments = Arguments::new()
                .addresses(addresses)
                .strides(operands.iter().flat_map(|operand| bytes(operand.strides())))
                .counts([lines.size, units]);
            let kernel = shader::TENSOR_COPY
                .kernel(INVOCATIONS)
                .with([unit.ilog2() as usize]);
            self.launch_beside(
                &kernel,
                batch.size * (lines.size * units).div_ceil(INVOCATIONS),
                arguments,
            )?;
        }
        Ok(())
    }
}
