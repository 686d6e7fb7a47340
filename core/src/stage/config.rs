//! The sizes of one operand's stage.

use super::error::check;
use super::{Swizzle, TilingError};

/// Which of a matrix's axes is contiguous in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MatrixLayout {
    /// The elements of a row follow one another.
    #[default]
    RowMajor,
    /// The elements of a column follow one another.
    ColumnMajor,
}

impl MatrixLayout {
    /// Turns a (row, column) pair into (line, position along the line), and back.
    #[inline]
    pub(super) const fn orient(self, [row, column]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::RowMajor => [row, column],
            Self::ColumnMajor => [column, row],
        }
    }
}

/// The validated sizes of a stage: elements make tiles, tiles make partitions, and partitions make
/// the stage. Each pair counts rows, then columns.
///
/// ```
/// use tilewise_core::StageMemoryConfig;
///
/// const CONFIG: StageMemoryConfig = match StageMemoryConfig::new([8, 16])
///     .with_tiles_per_partition([2, 1])
///     .with_vector_size(4)
///     .finish()
/// {
///     Ok(config) => config,
///     Err(_) => panic!("invalid stage"),
/// };
/// assert_eq!(CONFIG.elements_per_stage(), [16, 16]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageMemoryConfig {
    elements_per_tile: [usize; 2],
    tiles_per_partition: [usize; 2],
    partitions_per_stage: [usize; 2],
    planes: usize,
    vector_size: usize,
    matrix_layout: MatrixLayout,
    swizzle: Swizzle,
    buffers: usize,
}

impl StageMemoryConfig {
    /// Starts from a single row-major tile, with every other count at 1 and no swizzle.
    #[allow(clippy::new_ret_no_self)]
    pub const fn new(elements_per_tile: [usize; 2]) -> StageMemoryConfigBuilder {
        StageMemoryConfigBuilder(Self {
            elements_per_tile,
            tiles_per_partition: [1, 1],
            partitions_per_stage: [1, 1],
            planes: 1,
            vector_size: 1,
            matrix_layout: MatrixLayout::RowMajor,
            swizzle: Swizzle::None,
            buffers: 1,
        })
    }

    /// The size of a tile.
    #[inline]
    pub const fn elements_per_tile(&self) -> [usize; 2] {
        self.elements_per_tile
    }

    /// The tiles in a partition.
    pub const fn tiles_per_partition(&self) -> [usize; 2] {
        self.tiles_per_partition
    }

    /// The partitions in the stage.
    pub const fn partitions_per_stage(&self) -> [usize; 2] {
        self.partitions_per_stage
    }

    /// The tiles in the stage.
    #[inline]
    pub const fn tiles_per_stage(&self) -> [usize; 2] {
        times(self.tiles_per_partition, self.partitions_per_stage)
    }

    /// The size of the stage.
    #[inline]
    pub const fn elements_per_stage(&self) -> [usize; 2] {
        times(self.elements_per_tile, self.tiles_per_stage())
    }

    /// The number of planes (subgroups) that share the stage.
    #[inline]
    pub const fn planes(&self) -> usize {
        self.planes
    }

    /// The elements that are loaded together.
    #[inline]
    pub const fn vector_size(&self) -> usize {
        self.vector_size
    }

    /// Which axis of a tile is contiguous.
    #[inline]
    pub const fn matrix_layout(&self) -> MatrixLayout {
        self.matrix_layout
    }

    /// How byte offsets are permuted.
    #[inline]
    pub const fn swizzle(&self) -> Swizzle {
        self.swizzle
    }

    /// How many copies of the stage there are, so that one can load while another is read.
    #[inline]
    pub const fn buffers(&self) -> usize {
        self.buffers
    }
}

#[inline]
const fn times(a: [usize; 2], b: [usize; 2]) -> [usize; 2] {
    [a[0] * b[0], a[1] * b[1]]
}

/// A [`StageMemoryConfig`] that has not been validated yet.
#[derive(Clone, Copy, Debug)]
#[must_use = "a builder is not a configuration until `finish` has checked it"]
pub struct StageMemoryConfigBuilder(StageMemoryConfig);

impl StageMemoryConfigBuilder {
    /// Sets the tiles in a partition.
    pub const fn with_tiles_per_partition(mut self, tiles: [usize; 2]) -> Self {
        self.0.tiles_per_partition = tiles;
        self
    }

    /// Sets the partitions in the stage.
    pub const fn with_partitions_per_stage(mut self, partitions: [usize; 2]) -> Self {
        self.0.partitions_per_stage = partitions;
        self
    }

    /// Sets the number of planes.
    pub const fn with_planes(mut self, planes: usize) -> Self {
        self.0.planes = planes;
        self
    }

    /// Sets the elements in a vector.
    pub const fn with_vector_size(mut self, vector_size: usize) -> Self {
        self.0.vector_size = vector_size;
        self
    }

    /// Sets which axis of a tile is contiguous.
    pub const fn with_matrix_layout(mut self, matrix_layout: MatrixLayout) -> Self {
        self.0.matrix_layout = matrix_layout;
        self
    }

    /// Sets the swizzle.
    pub const fn with_swizzle(mut self, swizzle: Swizzle) -> Self {
        self.0.swizzle = swizzle;
        self
    }

    /// Sets the number of buffers.
    pub const fn with_buffers(mut self, buffers: usize) -> Self {
        self.0.buffers = buffers;
        self
    }

    /// Validates the configuration.
    ///
    /// # Errors
    ///
    /// If a count is zero, the stage is too large, or the vector size is not a power of two that
    /// divides the tile's contiguous axis.
    pub const fn finish(self) -> Result<StageMemoryConfig, TilingError> {
        let config = self.0;
        let counts = [
            check!(TilingError::product("tile size", &config.elements_per_tile)),
            check!(TilingError::product(
                "partition size",
                &config.tiles_per_partition
            )),
            check!(TilingError::product(
                "number of partitions",
                &config.partitions_per_stage
            )),
            check!(TilingError::product("number of buffers", &[config.buffers])),
        ];
        check!(TilingError::product("stage size", &counts));
        check!(TilingError::product("number of planes", &[config.planes]));
        check!(TilingError::power_of_two("vector size", config.vector_size));
        let [_, line] = config.matrix_layout.orient(config.elements_per_tile);
        check!(TilingError::divides(
            ("vector size", config.vector_size),
            ("tile's contiguous axis", line)
        ));
        Ok(config)
    }
}
