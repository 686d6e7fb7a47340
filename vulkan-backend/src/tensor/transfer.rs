//! Moving tensors between the host and a device.

use tilewise_core::{Buffer, Element, Layout, Tensor, TensorView, TensorViewBase, TensorViewMut};

use super::{DeviceTensor, TensorViewExpand, TensorViewExpandMut};
use crate::runtime::Piece;
use crate::{Device, Error, Result};

/// A block of a tensor that is transferred in one copy.
struct Part<B: Buffer> {
    host: TensorViewBase<B>,
    /// The layout of its elements within the piece.
    layout: Layout,
    piece: Piece,
}

/// Cuts a row-major layout on the device, and the view of the `host` that it is copied from or to,
/// into parts that fit a staging buffer.
fn parts<B: Buffer>(layout: &Layout, host: TensorViewBase<B>) -> Result<Vec<Part<B>>> {
    let (mut parts, mut pending) = (Vec::new(), vec![(*layout, host)]);
    while let Some((block, host)) = pending.pop().filter(|_| !layout.is_empty()) {
        let bytes = (block.span() - block.offset()) * size_of::<B::Element>();
        let outermost = block.shape().iter().position(|&size| size > 1);
        let Some(axis) = outermost.filter(|_| bytes > Piece::MAX_BYTES) else {
            let piece = Piece {
                offset: (block.offset() * size_of::<B::Element>()) as u64,
                bytes,
            };
            parts.push(Part {
                host,
                layout: Layout::strided(block.shape(), block.strides(), 0)?,
                piece,
            });
            continue;
        };
        let half = block.shape()[axis] / 2;
        let ((front, back), (host_front, host_back)) =
            (block.split_at(axis, half)?, host.split_at(axis, half)?);
        pending.extend([(back, host_back), (front, host_front)]);
    }
    Ok(parts)
}

/// Whether the elements lie in row-major order, with no gaps but a row's padding.
fn is_dense(layout: &Layout) -> Result<bool> {
    Ok(layout.is_contiguous()
        || super::owned::padded_layout(&layout.shape())?.strides() == layout.strides())
}

impl Device {
    /// Copies a host tensor, with any strides, to a new one on the device.
    ///
    /// # Errors
    /// If the device has no room, or is lost.
    pub fn upload<'a, T: Element>(
        &self,
        source: impl Into<TensorView<'a, T>>,
    ) -> Result<DeviceTensor<T>> {
        let source = source.into();
        let tensor = self.allocate(source.shape())?;
        write_dense(tensor.view(), source)?;
        Ok(tensor)
    }
}

/// Overwrites a dense view and the gaps between its rows.
fn write_dense<T: Element>(
    target: TensorViewExpand<'_, T>,
    source: TensorView<'_, T>,
) -> Result<()> {
    let (device, raw) = (target.device(), target.raw());
    device.transfer_all(parts(&raw.layout, source)?, |part| {
        let mut copied = Ok(());
        device.write_piece(raw.block, part.piece, &mut |bytes| {
            let target = TensorViewMut::from_layout(bytemuck::cast_slice_mut(bytes), part.layout);
            copied =
                target.and_then(|mut target: TensorViewMut<'_, T>| target.copy_from(part.host));
        })?;
        Ok(copied?)
    })
}

impl<T: Element> TensorViewExpandMut<'_, T> {
    /// Overwrites the elements with those of a host tensor.
    ///
    /// # Errors
    /// If the shapes differ, the device has no room or is lost, or this thread is recording.
    pub fn write<'a>(&mut self, source: impl Into<TensorView<'a, T>>) -> Result<()> {
        let (source, device) = (source.into(), self.device().clone());
        Error::check_shape(self.shape(), source.shape())?;
        device.recordings().forbid("overwriting from the host")?;
        if self.layout().is_contiguous() {
            return write_dense(self.view(), source);
        }
        device.copy(self.view_mut(), &device.upload(source)?)
    }
}

impl<T: Element> TensorViewExpand<'_, T> {
    /// Waits for the elements and copies them into a host tensor.
    ///
    /// # Errors
    /// If the shapes differ, the device has no room or is lost, or this thread is recording.
    pub fn read_into<'a>(self, target: impl Into<TensorViewMut<'a, T>>) -> Result<()> {
        self.read(target.into())
    }

    /// Waits for the elements and copies them to the host.
    ///
    /// # Errors
    /// If there is no room, the device is lost, or this thread is recording.
    pub fn to_host(self) -> Result<Tensor<T>> {
        let mut tensor = Tensor::zeros(self.shape())?;
        self.read(tensor.view_mut()).map(|()| tensor)
    }

    fn read(self, target: TensorViewMut<'_, T>) -> Result<()> {
        Error::check_shape(self.shape(), target.shape())?;
        self.device().recordings().forbid("reading a result")?;
        if !is_dense(self.layout())? {
            return self.to_tensor()?.view().read(target);
        }
        let (device, block) = (self.device(), self.raw().block);
        device.transfer_all(parts(self.layout(), target)?, |mut part| {
            let mut copied = Ok(());
            device.read_piece(block, part.piece, &mut |bytes| {
                let source = TensorView::<T>::from_layout(bytemuck::cast_slice(bytes), part.layout);
                copied = source.and_then(|source| part.host.copy_from(source));
            })?;
            Ok(copied?)
        })
    }
}

impl<T: Element> DeviceTensor<T> {
    /// Waits for the tensor and copies it to the host.
    ///
    /// # Errors
    /// If the host has no room, the device is lost, or this thread is recording.
    pub fn to_host(&self) -> Result<Tensor<T>> {
        self.view().to_host()
    }

    /// Overwrites the elements with those of a host tensor.
    ///
    /// # Errors
    /// If the shapes differ, the device is lost, or this thread is recording.
    pub fn write<'a>(&mut self, source: impl Into<TensorView<'a, T>>) -> Result<()> {
        let source = source.into();
        Error::check_shape(self.shape(), source.shape())?;
        self.device()
            .recordings()
            .forbid("overwriting from the host")?;
        write_dense(self.view(), source)
    }
}
