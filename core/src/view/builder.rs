//! Describing a view before it is checked.

use super::{Buffer, ClampMode, Layout, Shape, TensorViewBase};
use crate::{Error, Result};

/// A view that has not been checked against its buffer yet.
#[derive(Debug)]
#[must_use = "a builder is not a view until `finish` has checked it"]
pub struct TensorViewBuilder<B: Buffer> {
    buffer: B,
    /// The shape and strides so far, or the first fault in them.
    axes: Result<(Shape, [isize; Shape::MAX_RANK])>,
    offset: usize,
    clamp_mode: ClampMode<B::Element>,
}

impl<B: Buffer> TensorViewBase<B> {
    /// Starts a view of `buffer`; by default it is packed in row-major order from the start.
    #[allow(clippy::new_ret_no_self)]
    pub fn new(buffer: B, shape: impl AsRef<[usize]>) -> TensorViewBuilder<B> {
        TensorViewBuilder {
            buffer,
            axes: Layout::packed(shape).map(|layout| (layout.shape, layout.strides)),
            offset: 0,
            clamp_mode: ClampMode::default(),
        }
    }
}

impl<B: Buffer> TensorViewBuilder<B> {
    /// Sets the distance in elements between neighbours along each axis. It may be negative or zero.
    pub fn with_strides(mut self, strides: impl AsRef<[isize]>) -> Self {
        let strides = strides.as_ref();
        self.axes = self.axes.and_then(|(shape, mut all)| {
            let (expected, found) = (shape.rank(), strides.len());
            if expected != found {
                return Err(Error::RankMismatch { expected, found });
            }
            all[..found].copy_from_slice(strides);
            Ok((shape, all))
        });
        self
    }

    /// Sets the index in the buffer of the element whose coordinates are all zero.
    pub fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Sets what a load outside the view gives.
    pub fn with_clamp_mode(self, clamp_mode: ClampMode<B::Element>) -> Self {
        Self { clamp_mode, ..self }
    }

    /// Checks the view.
    ///
    /// # Errors
    ///
    /// If some coordinate lands outside the buffer, or the view is mutable and two coordinates
    /// land on one element.
    pub fn finish(self) -> Result<TensorViewBase<B>> {
        let (shape, strides) = self.axes?;
        let layout = Layout::strided(shape, &strides[..shape.rank()], self.offset)?;
        Ok(TensorViewBase::from_layout(self.buffer, layout)?.with_clamp_mode(self.clamp_mode))
    }
}
