//! A stage's memory on the CPU.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::{Arena, MatrixLayout, Region, StageLayout, Swizzle, TilingError};
use crate::{Buffer, Element, MatrixViewBase, Result};

/// One aligned region that holds a stage's buffers one after another, and hands out the tiles of
/// one of them. It serves every [`TilingLayout`](crate::TilingLayout).
#[derive(Debug)]
pub struct StridedStageMemory<'a, T> {
    region: Region<'a>,
    layout: StageLayout,
    bytes_per_buffer: usize,
    buffer_index: usize,
    element: PhantomData<T>,
}

impl<'a, T: Element> StridedStageMemory<'a, T> {
    /// Takes the stage's memory from `arena`, with each buffer aligned to at least `alignment`
    /// bytes, and selects the first buffer. The elements are whatever the arena held.
    ///
    /// # Errors
    ///
    /// If the alignment is not a power of two, or the arena has too little left.
    #[inline]
    pub fn new(arena: &'a Arena<'_>, alignment: usize, layout: StageLayout) -> Result<Self> {
        TilingError::power_of_two("alignment", alignment)?;
        let alignment = layout.alignment(alignment.max(align_of::<T>()));
        Ok(Self {
            region: arena.allocate(layout.bytes(size_of::<T>(), alignment), alignment)?,
            layout,
            bytes_per_buffer: layout.bytes_per_buffer(size_of::<T>(), alignment),
            buffer_index: 0,
            element: PhantomData,
        })
    }

    /// Where the tiles lie.
    #[inline]
    pub fn layout(&self) -> &StageLayout {
        &self.layout
    }

    /// Which buffer the tiles come from.
    pub fn buffer_index(&self) -> usize {
        self.buffer_index
    }

    /// Selects another buffer of the same region.
    ///
    /// # Errors
    ///
    /// If the stage has no such buffer.
    #[inline]
    pub fn with_buffer_index(&mut self, index: usize) -> Result<&mut Self> {
        let buffers = self.layout.config().buffers();
        if index >= buffers {
            return Err(TilingError::NoSuchBuffer { index, buffers }.into());
        }
        self.buffer_index = index;
        Ok(self)
    }

    /// The selected buffer as it lies in memory, padding included.
    #[inline]
    pub fn buffer(&self) -> &[T] {
        let start = self.buffer_index * self.bytes_per_buffer;
        bytemuck::cast_slice(&self.region[start..][..self.bytes_per_buffer])
    }

    /// The tile at (`row`, `column`), or `None` if there is no such tile.
    #[inline]
    pub fn tile(&self, row: usize, column: usize) -> Option<StageTile<'_, &[T]>> {
        let start = self.layout.first_element(row, column)?;
        Some(StageTile {
            buffer: self.buffer(),
            start,
            layout: &self.layout,
        })
    }

    /// The tile at (`row`, `column`) for writing, or `None` if there is no such tile.
    #[inline]
    pub fn tile_mut(&mut self, row: usize, column: usize) -> Option<StageTile<'_, &mut [T]>> {
        let start = self.layout.first_element(row, column)?;
        let bytes = &mut self.region[self.buffer_index * self.bytes_per_buffer..];
        let buffer = bytemuck::cast_slice_mut(&mut bytes[..self.bytes_per_buffer]);
        Some(StageTile {
            buffer,
            start,
            layout: &self.layout,
        })
    }
}

/// One tile of a [`StridedStageMemory`].
#[derive(Debug)]
pub struct StageTile<'a, B> {
    /// The whole buffer, since a swizzle works on offsets from its start.
    buffer: B,
    start: usize,
    layout: &'a StageLayout,
}

impl<B: Buffer + AsRef<[B::Element]>> StageTile<'_, B> {
    fn index(&self, row: usize, column: usize) -> Option<usize> {
        let (config, size) = (self.layout.config(), size_of::<B::Element>());
        let [rows, columns] = config.elements_per_tile();
        (row < rows && column < columns).then(|| {
            let offset = self.start + self.layout.offset_in_tile(row, column);
            config.swizzle().apply(offset * size) / size
        })
    }

    /// The element at a position in the tile, or `None` outside it.
    pub fn get(&self, row: usize, column: usize) -> Option<B::Element> {
        Some(self.buffer.as_ref()[self.index(row, column)?])
    }

    /// The tile as a matrix, or `None` if it is swizzled, which no strides can describe.
    #[inline]
    pub fn into_matrix(self) -> Option<MatrixViewBase<B>> {
        let (config, stride) = (self.layout.config(), self.layout.element_stride() as isize);
        if config.swizzle() != Swizzle::None {
            return None;
        }
        let strides = match config.matrix_layout() {
            MatrixLayout::RowMajor => [stride, 1],
            MatrixLayout::ColumnMajor => [1, stride],
        };
        let buffer: NonNull<B::Element> = self.buffer.into_raw().cast();
        // SAFETY: a stage layout maps a tile's positions one-to-one into its buffer.
        Some(unsafe {
            MatrixViewBase::from_raw_parts(
                buffer.add(self.start),
                config.elements_per_tile(),
                strides,
            )
        })
    }
}

impl<T: Element> StageTile<'_, &mut [T]> {
    /// The element at a position in the tile for writing, or `None` outside it.
    pub fn get_mut(&mut self, row: usize, column: usize) -> Option<&mut T> {
        let index = self.index(row, column)?;
        Some(&mut self.buffer[index])
    }
}
