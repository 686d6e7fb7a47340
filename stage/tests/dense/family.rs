//! A product on a stage family written outside the crate.

use std::cell::Cell;

use tilewise_core::{
    Arena, Element, Epilogue, MatrixLayout, MatrixView, MatrixViewMut, Result, StageLayout, Tensor,
};
use tilewise_stage::{GemmOptions, LoadStageFamily, Method, PlanOptions, Stage, StageFamily, gemm};

use crate::support::{Matrix, Order, reference, tiny_caches};

thread_local! {
    static CREATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

/// Keeps each tile in an allocation of its own, and ignores the arena.
struct Boxed;

struct BoxedStage<T: Element> {
    tiles: Vec<Vec<Tensor<T>>>,
    column_major: bool,
}

impl<T: Element> Stage<T> for BoxedStage<T> {
    fn tile(&self, row: usize, column: usize) -> Option<MatrixView<'_, T>> {
        let tile = self.tiles.get(row)?.get(column)?.matrix().ok()?;
        Some(if self.column_major {
            tile.transposed()
        } else {
            tile
        })
    }

    fn tile_mut(&mut self, row: usize, column: usize) -> Option<MatrixViewMut<'_, T>> {
        let tile = self
            .tiles
            .get_mut(row)?
            .get_mut(column)?
            .matrix_mut()
            .ok()?;
        Some(if self.column_major {
            tile.transposed()
        } else {
            tile
        })
    }
}

impl StageFamily for Boxed {
    type Stage<'a, T: Element> = BoxedStage<T>;
}

impl LoadStageFamily for Boxed {
    fn create<'a, T: Element>(
        _: &'a Arena<'_>,
        _: usize,
        layout: StageLayout,
    ) -> Result<Self::Stage<'a, T>> {
        CREATED.set(CREATED.get() + 1);
        let config = layout.config();
        let ([rows, columns], [down, across]) =
            (config.elements_per_tile(), config.tiles_per_stage());
        let column_major = config.matrix_layout() == MatrixLayout::ColumnMajor;
        let tile = Tensor::zeros(if column_major {
            [columns, rows]
        } else {
            [rows, columns]
        })?;
        Ok(BoxedStage {
            tiles: vec![vec![tile; across]; down],
            column_major,
        })
    }

    fn with_buffer_index<'s, 'a, T: Element>(
        stage: &'s mut Self::Stage<'a, T>,
        _: usize,
    ) -> Result<&'s mut Self::Stage<'a, T>> {
        Ok(stage)
    }

    fn free<T: Element>(_: Self::Stage<'_, T>) {
        FREED.set(FREED.get() + 1);
    }

    fn arena_bytes<T: Element>(_: usize, _: &StageLayout) -> usize {
        0
    }
}

#[test]
fn a_foreign_family_holds_the_packed_blocks() {
    let (a, b) = (
        Matrix::<f32>::whole([50, 70], Order::Rows, 1),
        Matrix::whole([70, 130], Order::Columns, 2),
    );
    let mut c = Matrix::<f32>::poisoned([50, 130], Order::Rows);
    let plan = PlanOptions::new()
        .with_method(Method::Packed)
        .with_caches(tiny_caches());
    let options = GemmOptions::new()
        .with_plan_options(&plan)
        .with_workspace(&mut [])
        .with_family::<Boxed>();
    gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();
    assert_eq!(c.values(), reference(a.view(), b.view()));
    assert!(CREATED.get() >= 2);
    assert_eq!(FREED.get(), CREATED.get());
}
