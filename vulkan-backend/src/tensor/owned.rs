//! A tensor that stays on a device.

use std::fmt;

use tilewise_core::{DType, Element, Layout, Shape};

use super::{DeviceBuffer, TensorViewExpand, TensorViewExpandMut};
use crate::{Device, Result};

/// Rows of at least this many elements are padded to a multiple of four, so that kernels can move
/// them with vector loads whatever their length.
const SHORTEST_PADDED_ROW: usize = 9;

/// A dense, row-major tensor in a device's memory. Its rows may be padded.
pub struct DeviceTensor<T: Element> {
    buffer: DeviceBuffer<T>,
    layout: Layout,
}

/// How a tensor of `shape` is laid out.
pub(crate) fn padded_layout(shape: &[usize]) -> Result<Layout> {
    let packed = Layout::packed(shape)?;
    match shape {
        [outer @ .., row] if *row >= SHORTEST_PADDED_ROW && outer.iter().any(|&size| size > 1) => {
            let padded = Layout::packed([outer, &[row.next_multiple_of(4)]].concat())?;
            Ok(padded.slice(&[0; Shape::MAX_RANK][..shape.len()], shape)?)
        }
        _ => Ok(packed),
    }
}

impl Device {
    /// A tensor of unspecified values, for an operation to overwrite.
    ///
    /// # Errors
    /// If the rank is too high or the device has no room.
    pub fn allocate<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<DeviceTensor<T>> {
        let layout = padded_layout(shape.as_ref())?;
        Ok(DeviceTensor {
            buffer: DeviceBuffer::new(self, layout.span())?,
            layout,
        })
    }

    /// A tensor of zeros. One of shape `[]` is a scalar.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<DeviceTensor<T>> {
        let tensor = self.allocate(shape)?;
        let mut work = self.work();
        work.zero(tensor.buffer.block())?;
        work.queue().map(|()| tensor)
    }
}

impl<T: Element> DeviceTensor<T> {
    /// Gives a shape to the packed, row-major elements of `buffer`.
    ///
    /// # Errors
    /// If the shape does not hold exactly that many elements.
    pub fn from_buffer(buffer: DeviceBuffer<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (layout, found) = (Layout::packed(shape)?, buffer.len());
        if layout.len() != found {
            return Err(tilewise_core::Error::LengthMismatch {
                shape: layout.shape(),
                found,
            }
            .into());
        }
        Ok(Self { buffer, layout })
    }

    /// The same elements in another shape. Padded rows are copied if they have to be.
    ///
    /// # Errors
    /// If the shape holds another number of elements, or there is no room for a copy.
    pub fn reshaped(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let packed = Layout::packed(self.shape())?.reshaped(shape)?;
        if self.layout.is_contiguous() {
            return Ok(Self {
                layout: packed,
                ..self
            });
        }
        let mut buffer = DeviceBuffer::new(self.device(), packed.len())?;
        self.device()
            .copy(TensorViewExpandMut::new(&mut buffer, self.shape())?, &self)?;
        Ok(Self {
            buffer,
            layout: packed,
        })
    }

    /// The size of each axis.
    pub fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The device that holds the tensor.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Borrows the whole tensor.
    pub fn view(&self) -> TensorViewExpand<'_, T> {
        TensorViewExpand::unchecked(&self.buffer, self.layout)
    }

    /// Borrows the whole tensor for writing.
    pub fn view_mut(&mut self) -> TensorViewExpandMut<'_, T> {
        TensorViewExpandMut::unchecked(&mut self.buffer, self.layout)
    }
}

impl<'a, T: Element> From<&'a DeviceTensor<T>> for TensorViewExpand<'a, T> {
    fn from(tensor: &'a DeviceTensor<T>) -> Self {
        tensor.view()
    }
}

impl<'a, T: Element> From<&'a mut DeviceTensor<T>> for TensorViewExpandMut<'a, T> {
    fn from(tensor: &'a mut DeviceTensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<T: Element> fmt::Debug for DeviceTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
