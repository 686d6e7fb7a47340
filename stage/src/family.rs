//! Where a product keeps the blocks that it has packed.

use tilewise_core::{
    Arena, Element, MatrixView, MatrixViewMut, Result, StageLayout, StridedStageMemory,
};

use crate::GemmError;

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

/// [`LoadStageFamily::arena_bytes`], for one family and element type.
pub(crate) type ArenaBytes = fn(usize, &StageLayout) -> usize;

/// The work that is done with the stages of A and of B.
type StageWork<'w, A> = dyn FnMut([Option<&mut dyn Buffers<A>>; 2]) -> Result<(), GemmError> + 'w;

/// Creates a stage in the arena, at the given alignment, for each operand that has a layout, and
/// lends the stages to the work.
type WithStages<A> = fn(
    &Arena<'_>,
    usize,
    &[Option<StageLayout>; 2],
    &mut StageWork<'_, A>,
) -> Result<(), GemmError>;

/// A family as a value, so that the code which uses its stages is compiled once for all families.
pub(crate) struct Family<A> {
    pub(crate) arena_bytes: ArenaBytes,
    pub(crate) with_stages: WithStages<A>,
}

impl<A: Element> Family<A> {
    pub(crate) const fn of<F: LoadStageFamily>() -> Self {
        Self {
            arena_bytes: F::arena_bytes::<A>,
            with_stages: |arena, alignment, layouts, work| {
                let mut stages = [Owned::<A, F>(None), Owned(None)];
                for (stage, layout) in stages.iter_mut().zip(layouts) {
                    if let Some(layout) = layout {
                        stage.0 = Some(F::create(arena, alignment, *layout)?);
                    }
                }
                let [a, b] = &mut stages;
                work([a.lent(), b.lent()])
            },
        }
    }
}

/// A stage of any family.
pub(crate) trait Buffers<A> {
    /// As [`LoadStageFamily::with_buffer_index`].
    fn select(&mut self, index: usize) -> Result<&mut dyn Stage<A>>;
}

/// A stage, if there is one, that is freed when it is dropped.
struct Owned<'a, A: Element, F: LoadStageFamily>(Option<F::Stage<'a, A>>);

impl<A: Element, F: LoadStageFamily> Owned<'_, A, F> {
    fn lent(&mut self) -> Option<&mut dyn Buffers<A>> {
        if self.0.is_some() { Some(self) } else { None }
    }
}

impl<A: Element, F: LoadStageFamily> Buffers<A> for Owned<'_, A, F> {
    fn select(&mut self, index: usize) -> Result<&mut dyn Stage<A>> {
        let stage = self.0.as_mut().expect("only a stage is lent");
        Ok(F::with_buffer_index(stage, index)?)
    }
}

impl<A: Element, F: LoadStageFamily> Drop for Owned<'_, A, F> {
    fn drop(&mut self) {
        if let Some(stage) = self.0.take() {
            F::free(stage);
        }
    }
}
