//! A view of device memory.

use std::fmt;
use std::ops::{Deref, Range};

use tilewise_core::{ClampMode, DType, Element, Layout, Shape};

use super::operand::check_stride;
use super::{DeviceBuffer, RawView};
use crate::device::Kernels;
use crate::shader::type_code;
use crate::{Device, Error, Result};

/// A borrowed device tensor with any strides: a `TensorView` as a shader sees it.
pub type TensorViewExpand<'a, T> = TensorViewExpandBase<&'a DeviceBuffer<T>, T>;

/// A mutably borrowed device tensor, in which no two coordinates share an element.
pub type TensorViewExpandMut<'a, T> = TensorViewExpandBase<&'a mut DeviceBuffer<T>, T>;

/// What [`TensorViewExpand`] and [`TensorViewExpandMut`] have in common. No method copies anything.
#[derive(Clone, Copy)]
pub struct TensorViewExpandBase<B, T> {
    buffer: B,
    layout: Layout,
    clamp_mode: ClampMode<T>,
}

impl<'a, T: Element> TensorViewExpand<'a, T> {
    /// The start of `buffer`, as packed rows.
    ///
    /// # Errors
    /// If the buffer is too short.
    pub fn new(buffer: &'a DeviceBuffer<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_layout(buffer, Layout::packed(shape)?)
    }

    /// A view with any strides and offset.
    ///
    /// # Errors
    /// If the buffer is too short.
    pub fn from_layout(buffer: &'a DeviceBuffer<T>, layout: Layout) -> Result<Self> {
        Self::checked(buffer, layout)
    }

    /// Stretches missing axes, and axes of size 1, to `shape`.
    ///
    /// # Errors
    /// If another axis would have to change its size.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.map(|layout| layout.broadcast(shape))
    }

    /// The view without its type, for as long as the buffer is borrowed.
    pub(crate) fn into_raw(self) -> RawView<'a> {
        RawView::new(self.buffer.block(), self.layout, T::DTYPE)
    }
}

impl<'a, T: Element> TensorViewExpandMut<'a, T> {
    /// The start of `buffer`, as packed rows.
    ///
    /// # Errors
    /// If the buffer is too short.
    pub fn new(buffer: &'a mut DeviceBuffer<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::checked(buffer, Layout::packed(shape)?)
    }

    /// A view with any strides and offset.
    ///
    /// # Errors
    /// If the buffer is too short, or the layout overlaps itself.
    pub fn from_layout(buffer: &'a mut DeviceBuffer<T>, layout: Layout) -> Result<Self> {
        let view = Self::checked(buffer, layout)?;
        if layout.has_overlap() {
            return Err(tilewise_core::Error::Overlap {
                shape: layout.shape(),
            }
            .into());
        }
        Ok(view)
    }

    /// Borrows the view again, for writing.
    pub fn view_mut(&mut self) -> TensorViewExpandMut<'_, T> {
        TensorViewExpandMut::unchecked(self.buffer, self.layout).with_clamp_mode(self.clamp_mode)
    }
}

impl<T: Element, B: Deref<Target = DeviceBuffer<T>>> TensorViewExpandBase<B, T> {
    pub(super) fn unchecked(buffer: B, layout: Layout) -> Self {
        Self {
            buffer,
            layout,
            clamp_mode: ClampMode::default(),
        }
    }

    fn checked(buffer: B, layout: Layout) -> Result<Self> {
        let (needed, found) = (layout.span(), buffer.len());
        if needed > found {
            return Err(tilewise_core::Error::BufferTooShort { needed, found }.into());
        }
        Ok(Self::unchecked(buffer, layout))
    }

    fn map(self, change: impl FnOnce(&Layout) -> tilewise_core::Result<Layout>) -> Result<Self> {
        Ok(Self {
            layout: change(&self.layout)?,
            ..self
        })
    }

    pub(crate) fn raw(&self) -> RawView<'_> {
        RawView::new(self.buffer.block(), self.layout, T::DTYPE)
    }

    /// Where each element is in the buffer.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each axis.
    pub fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// Borrows the view for reading.
    pub fn view(&self) -> TensorViewExpand<'_, T> {
        TensorViewExpand::unchecked(&self.buffer, self.layout).with_clamp_mode(self.clamp_mode)
    }

    /// The device that holds the elements.
    pub fn device<'s>(&'s self) -> &'s Device
    where
        T: 's,
    {
        self.buffer.device()
    }

    /// Sets what a shader's `view_load` gives outside the view.
    #[must_use]
    pub fn with_clamp_mode(self, clamp_mode: ClampMode<T>) -> Self {
        Self { clamp_mode, ..self }
    }

    /// The block of `shape` that starts at `offsets`.
    ///
    /// # Errors
    /// If the block does not fit.
    pub fn slice(self, offsets: impl AsRef<[usize]>, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.map(|layout| layout.slice(offsets, shape))
    }

    /// The elements whose index along an axis is in `range`.
    ///
    /// # Errors
    /// If there is no such axis, or the range is reversed or passes its end.
    pub fn sliced(self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.map(|layout| layout.sliced(axis, range))
    }

    /// The view whose axis `d` walks this one's axis `permutation[d]`.
    ///
    /// # Errors
    /// Unless `permutation` names each axis once.
    pub fn permuted(self, permutation: impl AsRef<[usize]>) -> Result<Self> {
        self.map(|layout| layout.permuted(permutation))
    }

    /// Swaps the last two axes.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            layout: self.layout.transposed(),
            ..self
        }
    }

    /// Keeps every `step`-th index of an axis; a negative step runs backwards.
    ///
    /// # Errors
    /// If there is no such axis, or the step is zero.
    pub fn stepped(self, axis: usize, step: isize) -> Result<Self> {
        self.map(|layout| layout.stepped(axis, step))
    }

    /// Fixes one index of an axis, and drops the axis.
    ///
    /// # Errors
    /// If there is no such axis or index.
    pub fn select(self, axis: usize, index: usize) -> Result<Self> {
        self.map(|layout| layout.select(axis, index))
    }

    /// The same elements in another shape.
    ///
    /// # Errors
    /// If the element counts differ, or no strides can describe the result.
    pub fn reshaped(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.map(|layout| layout.reshaped(shape))
    }

    /// Names the buffer under the view, for traces, `Debug` output and Vulkan's debug tools.
    pub fn set_debug_name(&self, name: &str) {
        self.buffer.block().set_name(name);
    }

    /// The name that was given to the buffer.
    pub fn debug_name(&self) -> Option<String> {
        self.buffer.block().name()
    }

    /// The words of the struct `View` in `view.glsl`.
    pub(crate) fn expand(&self) -> Result<Vec<u32>> {
        let (raw, rank) = (self.raw(), self.layout.rank());
        let (mode, constant) = match self.clamp_mode {
            ClampMode::Constant(value) => (0, value.to_f64()),
            ClampMode::Edge => (1, 0.0),
            ClampMode::Repeat => (2, 0.0),
            ClampMode::MirroredRepeat => (3, 0.0),
            other => {
                return Err(Error::Shader {
                    reason: format!("shaders do not know {other:?}"),
                });
            }
        };
        let constant = match T::DTYPE {
            DType::F64 => constant.to_bits(),
            _ => (constant as f32).to_bits().into(),
        };
        let len = Error::check_count("number of elements in a view", self.layout.len())?;
        let pairs = [raw.origin().0, constant].into_iter();
        let mut words: Vec<_> = pairs
            .flat_map(|bits| [bits as u32, (bits >> 32) as u32])
            .collect();
        raw.block.device().require(Kernels::Real, T::DTYPE)?;
        words.extend([type_code(T::DTYPE)?, mode, rank, len].map(|word| word as u32));

        let mut axes = [[0; Shape::MAX_RANK]; 2];
        for (axis, (&size, &stride)) in self.shape().iter().zip(self.layout.strides()).enumerate() {
            axes[0][axis] = Error::check_count("size of an axis", size)? as u32;
            axes[1][axis] = check_stride(if size > 1 { stride } else { 0 }, T::DTYPE)? as u32;
        }
        words.extend(axes.as_flattened());
        Ok(words)
    }
}

impl<T: Element, B: Deref<Target = DeviceBuffer<T>>> fmt::Debug for TensorViewExpandBase<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.debug_name() {
            write!(f, "{name}: ")?;
        }
        write!(
            f,
            "{} {} on {}",
            T::DTYPE,
            self.shape(),
            self.device().info().name()
        )
    }
}
