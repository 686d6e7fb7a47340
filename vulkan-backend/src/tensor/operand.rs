//! Views without their element type, so that planning is compiled once.

use std::sync::Arc;

use tilewise_core::{DType, Layout, Shape, WeightFormat};

use super::{Axis, weights};
use crate::runtime::{Block, Work};
use crate::shader::{self, Address};
use crate::{Error, Result};

/// Shaders multiply by a stride's bytes as a 32-bit signed integer.
const LONGEST_STRIDE: u64 = i32::MAX as u64;

pub(super) fn fits_shader(stride: isize, size: usize) -> bool {
    (stride.unsigned_abs() as u64).saturating_mul(size as u64) <= LONGEST_STRIDE
}

pub(crate) fn check_stride(stride: isize, dtype: DType) -> Result<isize> {
    if fits_shader(stride, dtype.size()) {
        return Ok(stride);
    }
    let value = (stride.unsigned_abs() as u64).saturating_mul(dtype.size() as u64);
    Err(Error::TooLarge {
        what: "stride in bytes",
        value,
        limit: LONGEST_STRIDE,
    })
}

/// The type of a complex number's parts, or the type itself if it is real.
pub(crate) fn part_type(dtype: DType) -> DType {
    match dtype {
        DType::C32 => DType::F32,
        DType::C64 => DType::F64,
        real => real,
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RawView<'a> {
    pub(crate) block: &'a Arc<Block>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
    /// Whether the view stands for the conjugates of the complex numbers that are stored.
    pub(crate) is_conjugated: bool,
    /// Of quantised weights, whose layout and addresses are those of the `f32` that they decode to.
    pub(crate) format: Option<WeightFormat>,
}

impl<'a> RawView<'a> {
    pub(crate) fn new(block: &'a Arc<Block>, layout: Layout, dtype: DType) -> Self {
        Self {
            block,
            layout,
            dtype,
            is_conjugated: false,
            format: None,
        }
    }

    /// The same memory through a layout that was derived from this view's.
    pub(crate) fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        self.with_layout(self.layout.transposed())
    }

    /// Complex numbers as they are stored, in real rows of twice the length. `None` unless the last
    /// axis has no gaps.
    pub(crate) fn parts(self) -> Option<Self> {
        let (mut shape, mut strides) = (self.shape().to_vec(), self.layout.strides().to_vec());
        for (&size, stride) in shape.iter().zip(&mut strides) {
            let is_followed = size > 1 && !self.layout.is_empty();
            *stride = if is_followed { 2 * *stride } else { 0 };
        }
        let (size, stride) = (shape.last_mut()?, strides.last_mut()?);
        if *size > 1 && *stride != 2 && !self.layout.is_empty() {
            return None;
        }
        (*size, *stride) = (size.checked_mul(2)?, 1);
        let layout = Layout::strided(shape, strides, self.layout.offset().wrapping_mul(2)).ok()?;
        Some(Self::new(self.block, layout, part_type(self.dtype)))
    }

    pub(crate) fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// Where the element whose coordinates are all zero is.
    pub(crate) fn origin(&self) -> Address {
        let decoded = |format| weights::decoded_address(format, self.block);
        (self.format.map_or(self.block.address(), decoded))
            .offset(self.layout.offset() as isize, self.dtype.size())
    }

    /// The origin, for `work` to use.
    pub(crate) fn address(&self, work: &mut Work<'_>) -> Result<Address> {
        work.address(self.block).map(|_| self.origin())
    }

    /// A view of rank 2, for `work` to use.
    pub(crate) fn matrix(&self, work: &mut Work<'_>) -> Result<Operand> {
        let stride = |axis| {
            if self.shape()[axis] > 1 {
                self.layout.strides()[axis]
            } else {
                0
            }
        };
        self.address(work)?;
        self.operand([0, stride(0), stride(1)])
    }

    /// The view's origin with other strides, which must keep to its elements.
    pub(crate) fn operand(&self, strides: [isize; 3]) -> Result<Operand> {
        let [batch, line, depth] = strides.map(|stride| check_stride(stride, self.dtype));
        let end = self
            .block
            .address()
            .offset(self.layout.span() as isize, self.dtype.size());
        let quads_end = end.0.next_multiple_of(4 * self.dtype.size() as u64);
        Ok(Operand {
            address: self.origin(),
            dtype: self.dtype,
            batch: batch?,
            line: line?,
            depth: depth?,
            whole_quads: self.format.is_some()
                || quads_end <= self.block.address().0 + self.block.buffer().size(),
            is_conjugated: self.is_conjugated,
            format: self.format,
        })
    }
}

/// A batch of matrices as `operand.glsl` sees it. Strides count elements, and an axis of size 1
/// has stride 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub(crate) address: Address,
    pub(crate) dtype: DType,
    pub(crate) batch: isize,
    pub(crate) line: isize,
    pub(crate) depth: isize,
    /// Whether the last element's quad lies in the buffer, as it does in all but adopted ones.
    whole_quads: bool,
    is_conjugated: bool,
    pub(crate) format: Option<WeightFormat>,
}

impl Operand {
    /// Rows in scratch memory.
    pub(crate) fn rows(address: Address, dtype: DType, [batch, line]: [usize; 2]) -> Self {
        let (batch, line) = (batch as isize, line as isize);
        Self {
            address,
            dtype,
            batch,
            line,
            depth: 1,
            whole_quads: true,
            is_conjugated: false,
            format: None,
        }
    }

    /// The origins of `views`, with their strides along a batch axis, the lines and the depth.
    pub(crate) fn walking<const N: usize>(
        views: &[RawView<'_>; N],
        axes: [Axis<N>; 3],
    ) -> Result<[Self; N]> {
        let mut operands = [Self::rows(Address(0), DType::F32, [0, 0]); N];
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand = views[index].operand(axes.map(|axis| axis.strides[index]))?;
        }
        Ok(operands)
    }

    pub(crate) fn transposed(self) -> Self {
        Self {
            line: self.depth,
            depth: self.line,
            ..self
        }
    }

    pub(crate) fn advanced(self, elements: isize) -> Self {
        Self {
            address: self.address.offset(elements, self.dtype.size()),
            ..self
        }
    }

    pub(crate) fn strides(&self) -> [isize; 3] {
        [self.batch, self.line, self.depth]
    }

    /// Where its first element is stored.
    pub(crate) fn stored_address(&self) -> Address {
        self.format.map_or(self.address, |format| {
            weights::stored_address(format, self.address)
        })
    }

    /// The bytes that an element takes, rounded up.
    pub(crate) fn stored_size(&self) -> usize {
        self.format.map_or(self.dtype.size(), |_| 1)
    }

    /// The number by which `quantized.glsl` knows its format, or zero if it is not quantised.
    pub(crate) fn format_code(&self) -> usize {
        let position = WeightFormat::ALL
            .iter()
            .position(|&known| Some(known) == self.format);
        position.map_or(0, |position| position + 1)
    }

    /// Whether memory runs along the depth, more than across the lines.
    pub(crate) fn runs_along_depth(&self) -> bool {
        self.line == 0 || (self.depth != 0 && self.depth.abs() <= self.line.abs())
    }

    /// Whether one access moves four elements along the depth, or else across the lines.
    pub(crate) fn is_wide(&self, along_depth: bool) -> bool {
        let (inner, outer) = if along_depth {
            (self.depth, self.line)
        } else {
            (self.line, self.depth)
        };
        self.whole_quads
            && inner == 1
            && (outer | self.batch) % 4 == 0
            && self.address.is_aligned(4 * self.dtype.size())
    }

    /// The specialisation constant that tells a kernel how to read quads in the given direction.
    pub(crate) fn access(&self, along_depth: bool) -> Result<usize> {
        let flags = usize::from(along_depth) << 3
            | usize::from(self.is_wide(along_depth)) << 4
            | usize::from(self.is_conjugated) << 6
            | self.format_code() << 7;
        Ok(shader::type_code(self.dtype)? | flags)
    }

    /// As [`access`](Self::access), for a single column: it is wide if it has no gaps.
    pub(crate) fn vector_access(&self) -> Result<usize> {
        Ok(shader::type_code(self.dtype)? | usize::from(self.line == 1) << 4)
    }

    /// As [`access`](Self::access), for a kernel that gathers from the rows of a matrix of `lines`.
    pub(crate) fn gather_access(&self, lines: usize) -> Result<usize> {
        let near = self.line > 0 && fits_shader(self.line, lines.saturating_mul(self.dtype.size()));
        Ok(self.access(true)? | usize::from(near) << 5)
    }

    /// As [`access`](Self::access), in the direction that memory runs.
    pub(crate) fn natural_access(&self) -> Result<usize> {
        self.access(self.runs_along_depth())
    }
}
