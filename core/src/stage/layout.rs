//! Where each tile and element of a stage lies.

use super::error::check;
use super::{StageMemoryConfig, TileOrder, TilingError};

/// How the tiles of a stage share its memory.
///
/// For a row-major stage of R × C tiles, each h × w, counted in vectors of L elements
/// (a column-major stage mirrors this):
///
/// | | Tile (r, c) starts at | Row stride |
/// |---|---|---|
/// | Contiguous | nth(r, c) · h · w / L | w / L |
/// | Strided | r · h · S + c · w / L | S = C · w / L + padding |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TilingLayout {
    /// Each tile is one run of memory, and the runs follow this order.
    Contiguous(TileOrder),
    /// The stage is one matrix, and tiles are blocks of it.
    Strided {
        /// The number of unused vectors after each line. They keep successive lines from falling in
        /// the same memory bank or cache set.
        padding: usize,
    },
}

impl Default for TilingLayout {
    fn default() -> Self {
        Self::Contiguous(TileOrder::RowMajor)
    }
}

/// A [`TilingLayout`] applied to a stage's sizes: a one-to-one map from positions to offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageLayout {
    config: StageMemoryConfig,
    tiling: TilingLayout,
    /// In elements.
    stride: usize,
}

impl StageLayout {
    /// Applies `tiling` to a stage.
    ///
    /// # Errors
    ///
    /// If the planes of an ordered layout do not divide the rows of tiles, or the padding makes
    /// the stage too large.
    pub const fn new(config: StageMemoryConfig, tiling: TilingLayout) -> Result<Self, TilingError> {
        let orientation = config.matrix_layout();
        let stride = match tiling {
            TilingLayout::Contiguous(order) => {
                if matches!(order, TileOrder::Ordered) {
                    let rows = ("number of rows of tiles", config.tiles_per_stage()[0]);
                    check!(TilingError::divides(
                        ("number of planes", config.planes()),
                        rows
                    ));
                }
                orientation.orient(config.elements_per_tile())[1]
            }
            TilingLayout::Strided { padding } => {
                let [lines, line] = orientation.orient(config.elements_per_stage());
                let stride = line.saturating_add(padding.saturating_mul(config.vector_size()));
                check!(TilingError::product(
                    "stage size",
                    &[lines, stride, config.buffers()]
                ));
                stride
            }
        };
        Ok(Self {
            config,
            tiling,
            stride,
        })
    }

    /// The stage's sizes.
    #[inline]
    pub const fn config(&self) -> &StageMemoryConfig {
        &self.config
    }

    /// How the tiles share the memory.
    pub const fn tiling(&self) -> TilingLayout {
        self.tiling
    }

    /// The distance in vectors between the lines of a tile: its rows if it is row-major.
    pub const fn stride(&self) -> usize {
        self.stride / self.config.vector_size()
    }

    /// The distance in elements between the lines of a tile.
    #[inline]
    pub const fn element_stride(&self) -> usize {
        self.stride
    }

    /// The elements in one buffer, the padding of its lines included.
    #[inline]
    pub const fn elements_per_buffer(&self) -> usize {
        let [lines, line] = self
            .config
            .matrix_layout()
            .orient(self.config.elements_per_stage());
        match self.tiling {
            TilingLayout::Contiguous(_) => lines * line,
            TilingLayout::Strided { .. } => lines * self.stride,
        }
    }

    /// The alignment of each buffer: the larger of `alignment` and the swizzle's period.
    #[inline]
    pub const fn alignment(&self, alignment: usize) -> usize {
        let period = self.config.swizzle().period();
        if alignment > period {
            alignment
        } else {
            period
        }
    }

    /// The bytes from one buffer to the next, for elements of `element_size` bytes, or `usize::MAX`
    /// on overflow.
    #[inline]
    pub const fn bytes_per_buffer(&self, element_size: usize, alignment: usize) -> usize {
        let bytes = self.elements_per_buffer().saturating_mul(element_size);
        match bytes.checked_next_multiple_of(self.alignment(alignment)) {
            Some(padded) => padded,
            None => usize::MAX,
        }
    }

    /// The bytes in all the buffers, or `usize::MAX` on overflow.
    #[inline]
    pub const fn bytes(&self, element_size: usize, alignment: usize) -> usize {
        self.bytes_per_buffer(element_size, alignment)
            .saturating_mul(self.config.buffers())
    }

    /// The offset in vectors at which a tile starts, or `None` if there is no such tile.
    pub const fn tile_start(&self, row: usize, column: usize) -> Option<usize> {
        match self.first_element(row, column) {
            Some(offset) => Some(offset / self.config.vector_size()),
            None => None,
        }
    }

    /// The (row, column) of the `nth` tile in memory, or `None` if there are fewer tiles.
    pub const fn nth_tile(&self, nth: usize) -> Option<[usize; 2]> {
        let (grid, orientation) = (self.config.tiles_per_stage(), self.config.matrix_layout());
        if nth >= grid[0] * grid[1] {
            return None;
        }
        Some(match self.tiling {
            TilingLayout::Contiguous(order) => order.position(nth, grid, self.config.planes()),
            TilingLayout::Strided { .. } => {
                let [_, across] = orientation.orient(grid);
                orientation.orient([nth / across, nth % across])
            }
        })
    }

    /// The offset in elements, before swizzling, of the stage's element at (`row`, `column`), or
    /// `None` outside the stage.
    pub const fn offset(&self, row: usize, column: usize) -> Option<usize> {
        let [height, width] = self.config.elements_per_tile();
        match self.first_element(row / height, column / width) {
            Some(start) => Some(start + self.offset_in_tile(row % height, column % width)),
            None => None,
        }
    }

    #[inline]
    pub(super) const fn offset_in_tile(&self, row: usize, column: usize) -> usize {
        let [line, position] = self.config.matrix_layout().orient([row, column]);
        line * self.stride + position
    }

    #[inline]
    pub(super) const fn first_element(&self, row: usize, column: usize) -> Option<usize> {
        let (grid, [height, width]) = (
            self.config.tiles_per_stage(),
            self.config.elements_per_tile(),
        );
        if row >= grid[0] || column >= grid[1] {
            return None;
        }
        Some(match self.tiling {
            TilingLayout::Contiguous(order) => {
                order.nth([row, column], grid, self.config.planes()) * height * width
            }
            TilingLayout::Strided { .. } => self.offset_in_tile(row * height, column * width),
        })
    }
}
