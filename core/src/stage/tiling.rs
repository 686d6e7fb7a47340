//! The one description of how a product is tiled, for the CPU's loops and the GPU's shaders alike.

use core::fmt;

use super::error::check;
use super::{MatrixLayout, StageLayout, StageMemoryConfig, Swizzle, TilingError, TilingLayout};

/// A count along each axis of a product: `m × k` times `k × n`. It prints as `m×n×k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mnk {
    /// Along the rows of A and C.
    pub m: usize,
    /// Along the columns of B and C.
    pub n: usize,
    /// Along the summed axis.
    pub k: usize,
}

impl Mnk {
    /// The three counts.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k }
    }
}

impl fmt::Display for Mnk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}×{}", self.m, self.n, self.k)
    }
}

/// A validated tiling of a product.
///
/// | Level | CPU | GPU |
/// |---|---|---|
/// | Tile | A micro-kernel's registers | An invocation's registers, or a cooperative matrix |
/// | Partition | The tiles that share a panel of A | The tiles of one invocation or subgroup |
/// | Stage | The block that stays in cache | A workgroup's block, in shared memory |
///
/// ```
/// use tilewise_core::{Mnk, Tiling};
///
/// let tiling = Tiling::new(Mnk::new(16, 16, 16))
///     .with_tiles_per_partition(Mnk::new(2, 4, 2))
///     .with_partitions_per_stage([4, 2])
///     .with_vector_size(8)
///     .finish()?;
/// assert_eq!(tiling.elements_per_stage(), Mnk::new(128, 128, 32));
/// # Ok::<(), tilewise_core::TilingError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    tile: Mnk,
    partition: Mnk,
    partitions: [usize; 2],
    layout: TilingLayout,
    swizzle: Swizzle,
    buffers: usize,
    vector_size: usize,
}

impl Tiling {
    /// Starts from a single tile in a contiguous stage, with every other count at 1.
    #[allow(clippy::new_ret_no_self)]
    pub const fn new(elements_per_tile: Mnk) -> TilingBuilder {
        TilingBuilder(Self {
            tile: elements_per_tile,
            partition: Mnk::new(1, 1, 1),
            partitions: [1, 1],
            layout: TilingLayout::Contiguous(super::TileOrder::RowMajor),
            swizzle: Swizzle::None,
            buffers: 1,
            vector_size: 1,
        })
    }

    /// Starts another tiling from this one.
    pub const fn rebuild(self) -> TilingBuilder {
        TilingBuilder(self)
    }

    /// The size of a tile.
    #[inline]
    pub const fn elements_per_tile(&self) -> Mnk {
        self.tile
    }

    /// The tiles in a partition.
    #[inline]
    pub const fn tiles_per_partition(&self) -> Mnk {
        self.partition
    }

    /// The partitions in a stage, along m and n. Each spans the stage's whole depth.
    #[inline]
    pub const fn partitions_per_stage(&self) -> [usize; 2] {
        self.partitions
    }

    /// The size of a partition.
    #[inline]
    pub const fn elements_per_partition(&self) -> Mnk {
        let (tile, tiles) = (self.tile, self.partition);
        Mnk::new(tile.m * tiles.m, tile.n * tiles.n, tile.k * tiles.k)
    }

    /// The size of a stage.
    #[inline]
    pub const fn elements_per_stage(&self) -> Mnk {
        let Mnk { m, n, k } = self.elements_per_partition();
        Mnk::new(m * self.partitions[0], n * self.partitions[1], k)
    }

    /// How tiles share a stage's memory.
    pub const fn layout(&self) -> TilingLayout {
        self.layout
    }

    /// How a stage's byte offsets are permuted.
    pub const fn swizzle(&self) -> Swizzle {
        self.swizzle
    }

    /// How many copies of each stage there are.
    #[inline]
    pub const fn buffers(&self) -> usize {
        self.buffers
    }

    /// The elements that are loaded together.
    #[inline]
    pub const fn vector_size(&self) -> usize {
        self.vector_size
    }

    /// The stage of A (m × k), stored as `matrix_layout` says. Each row of partitions is a plane.
    pub const fn lhs(&self, matrix_layout: MatrixLayout) -> StageLayout {
        Self::validated(self.try_lhs(matrix_layout))
    }

    /// The stage of B (k × n), stored as `matrix_layout` says.
    pub const fn rhs(&self, matrix_layout: MatrixLayout) -> StageLayout {
        Self::validated(self.try_rhs(matrix_layout))
    }

    const fn validated(layout: Result<StageLayout, TilingError>) -> StageLayout {
        match layout {
            Ok(layout) => layout,
            Err(_) => panic!("`finish` has built both stages in both matrix layouts"),
        }
    }

    const fn try_lhs(&self, matrix_layout: MatrixLayout) -> Result<StageLayout, TilingError> {
        let (tile, tiles) = (self.tile, self.partition);
        self.stage(
            [
                [tile.m, tile.k],
                [tiles.m, tiles.k],
                [self.partitions[0], 1],
            ],
            matrix_layout,
        )
    }

    const fn try_rhs(&self, matrix_layout: MatrixLayout) -> Result<StageLayout, TilingError> {
        let (tile, tiles) = (self.tile, self.partition);
        self.stage(
            [
                [tile.k, tile.n],
                [tiles.k, tiles.n],
                [1, self.partitions[1]],
            ],
            matrix_layout,
        )
    }

    /// Where the tile's contiguous axis is not a whole number of vectors, the stage counts in the
    /// largest vectors that do divide it.
    const fn stage(
        &self,
        [tile, tiles, partitions]: [[usize; 2]; 3],
        matrix_layout: MatrixLayout,
    ) -> Result<StageLayout, TilingError> {
        let [_, line] = matrix_layout.orient(tile);
        let config = StageMemoryConfig::new(tile)
            .with_tiles_per_partition(tiles)
            .with_partitions_per_stage(partitions)
            .with_planes(partitions[0])
            .with_vector_size(1 << (line | self.vector_size).trailing_zeros())
            .with_matrix_layout(matrix_layout)
            .with_swizzle(self.swizzle)
            .with_buffers(self.buffers);
        StageLayout::new(check!(config.finish()), self.layout)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (partition, stage) = (self.elements_per_partition(), self.elements_per_stage());
        write!(
            f,
            "tile {}, partition {partition}, stage {stage}",
            self.tile
        )?;
        write!(f, ", vectors of {}", self.vector_size)?;
        if self.buffers > 1 {
            write!(f, ", {} buffers", self.buffers)?;
        }
        if self.swizzle != Swizzle::None {
            write!(f, ", {}-byte swizzle", 16 << self.swizzle.bits())?;
        }
        Ok(())
    }
}

/// A [`Tiling`] that has not been validated yet.
#[derive(Clone, Copy, Debug)]
#[must_use = "a builder is not a tiling until `finish` has checked it"]
pub struct TilingBuilder(Tiling);

impl TilingBuilder {
    /// Sets the size of a tile.
    pub const fn with_elements_per_tile(self, tile: Mnk) -> Self {
        Self(Tiling { tile, ..self.0 })
    }

    /// Sets the tiles in a partition.
    pub const fn with_tiles_per_partition(self, partition: Mnk) -> Self {
        Self(Tiling {
            partition,
            ..self.0
        })
    }

    /// Sets the partitions in a stage, along m and n.
    pub const fn with_partitions_per_stage(self, partitions: [usize; 2]) -> Self {
        Self(Tiling {
            partitions,
            ..self.0
        })
    }

    /// Sets how tiles share a stage's memory.
    pub const fn with_layout(self, layout: TilingLayout) -> Self {
        Self(Tiling { layout, ..self.0 })
    }

    /// Sets the swizzle.
    pub const fn with_swizzle(self, swizzle: Swizzle) -> Self {
        Self(Tiling { swizzle, ..self.0 })
    }

    /// Sets the number of buffers.
    pub const fn with_buffers(self, buffers: usize) -> Self {
        Self(Tiling { buffers, ..self.0 })
    }

    /// Sets the elements in a vector.
    pub const fn with_vector_size(self, vector_size: usize) -> Self {
        Self(Tiling {
            vector_size,
            ..self.0
        })
    }

    /// Validates the tiling. A backend may still refuse one that its kernels or limits rule out.
    ///
    /// # Errors
    ///
    /// If a count is zero, a stage is too large, or the vector size is not a power of two that
    /// divides the stage's width.
    pub const fn finish(self) -> Result<Tiling, TilingError> {
        let tiling = self.0;
        check!(TilingError::power_of_two("vector size", tiling.vector_size));
        check!(tiling.try_lhs(MatrixLayout::RowMajor));
        check!(tiling.try_lhs(MatrixLayout::ColumnMajor));
        check!(tiling.try_rhs(MatrixLayout::RowMajor));
        check!(tiling.try_rhs(MatrixLayout::ColumnMajor));
        let width = ("stage's width", tiling.elements_per_stage().n);
        check!(TilingError::divides(
            ("vector size", tiling.vector_size),
            width
        ));
        Ok(tiling)
    }
}
