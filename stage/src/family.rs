//! Where a product keeps the blocks that it has packed.

use tilewise_core::{
    Arena, Element, MatrixView, MatrixViewMut, Result, StageLayout, StridedStageMemory,
};

/// A grid of tiles that a product fills from an operand and then multiplies.
///
/// Every tile must have the size and the contiguous axis that the stage's configuration gives.
/// A product checks that before it starts, and panics if a stage changes its answers later.
pub trait Stage<T: Element> {
    /// The tile at (`row`, `column`), or `None` if there is none that strides can describe.
    fn tile(&self, row: usize, column: usize) -> Option<MatrixView<'_, T>>;

    /// The same tile, for writing.
    fn tile_mut(&mut self, row: usize, column: usize) -> Option<MatrixViewMut<'_, T>>;
}

/// Maps an element type to a stage type.
///
/// The vector size and the tiling layout reach the stage as values, in its [`StageLayout`], so
/// that a tuner can vary them without compiling anything.
pub trait StageFamily {
    /// The stage of `T`s, which may borrow from an arena for `'a`.
    type Stage<'a, T: Element>: Stage<T>;
}

/// A family whose stages a product can create, load and free.
///
/// Run a product on your own with [`GemmOptions::with_family`](crate::GemmOptions::with_family).
pub trait LoadStageFamily: StageFamily {
    /// Makes a stage whose buffers start on multiples of `alignment` bytes, with the first one
    /// selected.
    ///
    /// # Errors
    ///
    /// If the arena has too little left, or the family cannot serve this configuration.
    fn create<'a, T: Element>(
        arena: &'a Arena<'_>,
        alignment: usize,
        config: StageLayout,
    ) -> Result<Self::Stage<'a, T>>;

    /// Selects another buffer of the same region.
    ///
    /// # Errors
    ///
    /// If the stage has no such buffer.
    fn with_buffer_index<'s, 'a, T: Element>(
        stage: &'s mut Self::Stage<'a, T>,
        index: usize,
    ) -> Result<&'s mut Self::Stage<'a, T>>;

    /// Gives the stage's region back to its arena.
    fn free<T: Element>(stage: Self::Stage<'_, T>) {
        drop(stage);
    }

    /// The most bytes that [`create`](Self::create) takes from the arena.
    fn arena_bytes<T: Element>(alignment: usize, config: &StageLayout) -> usize {
        let gap = config.alignment(alignment);
        config.bytes(size_of::<T>(), alignment).saturating_add(gap)
    }
}

/// The standard family, whose stages are [`StridedStageMemory`].
#[derive(Clone, Copy, Debug, Default)]
pub struct StridedStageFamily;

impl StageFamily for StridedStageFamily {
    type Stage<'a, T: Element> = StridedStageMemory<'a, T>;
}

impl LoadStageFamily for StridedStageFamily {
    fn create<'a, T: Element>(
        arena: &'a Arena<'_>,
        alignment: usize,
        config: StageLayout,
    ) -> Result<Self::Stage<'a, T>> {
        StridedStageMemory::new(arena, alignment, config)
    }

    fn with_buffer_index<'s, 'a, T: Element>(
        stage: &'s mut Self::Stage<'a, T>,
        index: usize,
    ) -> Result<&'s mut Self::Stage<'a, T>> {
        stage.with_buffer_index(index)
    }
}

impl<T: Element> Stage<T> for StridedStageMemory<'_, T> {
    fn tile(&self, row: usize, column: usize) -> Option<MatrixView<'_, T>> {
        self.tile(row, column)?.into_matrix()
    }

    fn tile_mut(&mut self, row: usize, column: usize) -> Option<MatrixViewMut<'_, T>> {
        self.tile_mut(row, column)?.into_matrix()
    }
}
