//! Quantised weights on a device, in the blocks that `quantized.glsl` reads.
//!
//! A block has 256 weights, and is made of aligned units of 16 bytes. It keeps the file's own bytes.
//! The formats with smaller blocks put several in one, with all their scales first.

use std::ops::Range;
use std::sync::Arc;

use tilewise_core::{DType, Layout, Quantized, QuantizedView, Shape, WeightFormat, zeroed_vec};

use super::RawView;
use super::buffer::write_bytes;
use crate::runtime::Block;
use crate::shader::Address;
use crate::{Device, DeviceBuffer, Result};

const BLOCK_WEIGHTS: usize = 256;
/// The bytes at the start of a block, for the scales of a format with smaller blocks.
const HEADER: usize = 16;
/// `PerChannel` repeats a row's scale for each stretch of this many weights, and pads the row to whole ones.
const STRETCH: usize = 64;

fn block_bytes(format: WeightFormat) -> usize {
    match format {
        WeightFormat::PerChannel => HEADER + BLOCK_WEIGHTS,
        _ => (BLOCK_WEIGHTS / format.block_weights() * format.block_bytes()).next_multiple_of(16),
    }
}

/// The number of the first whole block of `format` in `memory`. Some drivers' addresses are negative.
fn first_block(format: WeightFormat, memory: &Block) -> i64 {
    -(-(memory.address().0 as i64)).div_euclid(block_bytes(format) as i64)
}

/// Where kernels find the first of the weights in `memory`, as if they were `f32`.
pub(super) fn decoded_address(format: WeightFormat, memory: &Block) -> Address {
    Address((first_block(format, memory) * (BLOCK_WEIGHTS * size_of::<f32>()) as i64) as u64)
}

/// Where the block is that holds the weight at a decoded `address`.
pub(super) fn stored_address(format: WeightFormat, address: Address) -> Address {
    let block = (address.0 as i64).div_euclid((BLOCK_WEIGHTS * size_of::<f32>()) as i64);
    Address((block * block_bytes(format) as i64) as u64)
}

/// A quantised matrix, or the transpose of one.
#[derive(Debug)]
pub(crate) struct Weights {
    memory: Arc<Block>,
    format: WeightFormat,
    /// The rows and columns that are stored.
    size: [usize; 2],
    is_transposed: bool,
}

impl Weights {
    pub(crate) fn upload(device: &Device, view: QuantizedView<'_>) -> Result<Self> {
        let weights = Self::new(
            device,
            view.format(),
            view.stored_size(),
            view.is_transposed(),
        )?;
        weights.write(view).map(|()| weights)
    }

    /// Room for weights, with unspecified contents.
    fn new(
        device: &Device,
        format: WeightFormat,
        size: [usize; 2],
        is_transposed: bool,
    ) -> Result<Self> {
        // One more block leaves room to start on a whole one.
        let blocks = (size[0] * pitch(format, size[1])).div_ceil(BLOCK_WEIGHTS) + 1;
        Ok(Self {
            memory: Block::array(device, blocks, block_bytes(format))?,
            format,
            size,
            is_transposed,
        })
    }

    /// Queues a copy of them, or of their transpose.
    pub(crate) fn duplicate(&self, transposes: bool) -> Result<Self> {
        let (device, is_transposed) = (self.memory.device(), self.is_transposed != transposes);
        let copy = Self::new(device, self.format, self.size, is_transposed)?;
        device.copy_raw(copy.words()?, self.words()?).map(|()| copy)
    }

    /// The blocks, as plain words.
    fn words(&self) -> Result<RawView<'_>> {
        let [start, end] = [self.offset_of(0), self.end()].map(|bytes| bytes / size_of::<i32>());
        let layout = Layout::strided([end - start], [1], start)?;
        Ok(RawView::new(&self.memory, layout, DType::I32))
    }

    /// Whether `view` has the same format, size and direction.
    pub(crate) fn is_like(&self, view: QuantizedView<'_>) -> bool {
        (self.format, self.size, self.is_transposed)
            == (view.format(), view.stored_size(), view.is_transposed())
    }

    /// Overwrites them with weights that they are [like](Self::is_like).
    pub(crate) fn overwrite(&self, view: QuantizedView<'_>) -> Result<()> {
        self.memory
            .device()
            .recordings()
            .forbid("overwriting from the host")?;
        self.write(view)
    }

    fn write(&self, view: QuantizedView<'_>) -> Result<()> {
        let (mut image, parts) = (
            zeroed_vec(self.end())?,
            [view.bytes(), bytemuck::cast_slice(view.scales())],
        );
        self.for_each_piece(|part, range, at| {
            image[at..][..range.len()].copy_from_slice(&parts[part][range]);
        });
        write_bytes(&self.memory, &image)
    }

    pub(crate) fn to_host(&self) -> Result<Quantized> {
        let image = DeviceBuffer::<u8>::from_block(self.memory.clone(), self.end()).to_vec()?;
        let has_scales = self.format == WeightFormat::PerChannel;
        let mut bytes = zeroed_vec::<u8>(QuantizedView::bytes_for(self.format, self.size)?)?;
        let mut scales = zeroed_vec::<f32>(if has_scales { self.size[0] } else { 0 })?;
        let mut parts = [&mut bytes[..], bytemuck::cast_slice_mut(&mut scales)];
        self.for_each_piece(|part, range, at| {
            parts[part][range.clone()].copy_from_slice(&image[at..][..range.len()]);
        });
        let stored = match has_scales {
            true => Quantized::per_channel(
                bytes.into_iter().map(u8::cast_signed).collect(),
                scales,
                self.size,
            ),
            false => Quantized::new(self.format, bytes, self.size),
        }?;
        Ok(if self.is_transposed {
            stored.transposed()
        } else {
            stored
        })
    }

    pub(crate) fn format(&self) -> WeightFormat {
        self.format
    }

    pub(crate) fn shape(&self) -> Shape {
        self.view().shape()
    }

    /// Only products and copies can read it.
    pub(crate) fn view(&self) -> RawView<'_> {
        let strides = [pitch(self.format, self.size[1]) as isize, 1];
        let layout = Layout::strided(self.size, strides, 0).expect("they fit the device's memory");
        let layout = if self.is_transposed {
            layout.transposed()
        } else {
            layout
        };
        RawView {
            format: Some(self.format),
            ..RawView::new(&self.memory, layout, DType::F32)
        }
    }

    /// The offset in the memory of the `nth` block.
    fn offset_of(&self, nth: usize) -> usize {
        let first = stored_address(self.format, decoded_address(self.format, &self.memory));
        first.0.wrapping_sub(self.memory.address().0) as usize + nth * block_bytes(self.format)
    }

    fn end(&self) -> usize {
        self.offset_of((self.size[0] * pitch(self.format, self.size[1])).div_ceil(BLOCK_WEIGHTS))
    }

    /// Visits each range of the host's bytes (part 0) and of its scales (part 1), with its offset here.
    fn for_each_piece(&self, mut visit: impl FnMut(usize, Range<usize>, usize)) {
        let (format, [rows, columns]) = (self.format, self.size);
        let (first, stride) = (self.offset_of(0), block_bytes(format));
        // Where the `nth` of the smaller blocks has its scale and its quants, if `count` make up one here.
        let places = |nth: usize, count: usize| {
            let (block, within) = (first + nth / count * stride, nth % count);
            [
                block + within * HEADER / count,
                block + HEADER + within * (stride - HEADER) / count,
            ]
        };
        if format == WeightFormat::PerChannel {
            let stretches = columns.div_ceil(STRETCH);
            for nth in 0..rows * stretches {
                let (row, column) = (nth / stretches, nth % stretches * STRETCH);
                let [scale, quants] = places(nth, BLOCK_WEIGHTS / STRETCH);
                visit(1, 4 * row..4 * row + 4, scale);
                visit(
                    0,
                    row * columns + column..row * columns + columns.min(column + STRETCH),
                    quants,
                );
            }
            return;
        }
        let (bytes, count) = (format.block_bytes(), BLOCK_WEIGHTS / format.block_weights());
        for nth in 0..rows * columns / format.block_weights() {
            let (start, [scale, quants]) = (nth * bytes, places(nth, count));
            visit(0, start..start + HEADER / count, scale);
            visit(0, start + HEADER / count..start + bytes, quants);
        }
    }
}

/// The weights from the start of one row to that of the next.
fn pitch(format: WeightFormat, columns: usize) -> usize {
    match format {
        WeightFormat::PerChannel => columns.next_multiple_of(STRETCH),
        _ => columns,
    }
}
