//! The stage level: every panel of a block of A times every panel of a block of B.

use core::ops::Range;

use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::PanelSet;
use super::ahead::Runs;
use crate::Stage;
use crate::kernel::{Ahead, MicroKernels, Run, TileProduct};

pub(super) const CHECKED: &str = "the stage had such a tile when the product began";

/// How many bytes along each row of an unpacked B are fetched ahead of their use.
const BYTES_AHEAD: usize = 128;

/// Which operand a stage holds. A's tiles are width × depth and lie in a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Lhs,
    Rhs,
}

impl Role {
    /// The `nth` tile of a stage, as depth × width.
    #[inline]
    pub(super) fn tile<A: Scalar>(
        self,
        stage: &dyn Stage<A>,
        nth: usize,
    ) -> Option<MatrixView<'_, A>> {
        match self {
            Self::Lhs => stage.tile(nth, 0).map(MatrixView::transposed),
            Self::Rhs => stage.tile(0, nth),
        }
    }

    /// Whether a tile, as depth × width, has contiguous rows in the operand's own terms.
    pub(super) fn is_contiguous<A: Scalar>(self, tile: MatrixView<'_, A>) -> bool {
        let tile = if self == Self::Lhs {
            tile.transposed()
        } else {
            tile
        };
        tile.has_contiguous_rows()
    }

    /// The same tile, for writing.
    #[inline]
    pub(super) fn tile_mut<A: Scalar>(
        self,
        stage: &mut dyn Stage<A>,
        nth: usize,
    ) -> Option<MatrixViewMut<'_, A>> {
        match self {
            Self::Lhs => stage.tile_mut(nth, 0).map(MatrixViewMut::transposed),
            Self::Rhs => stage.tile_mut(0, nth),
        }
    }
}

/// A block of an operand that is ready to be multiplied.
pub(super) enum Block<'a, A: Scalar> {
    InPlace {
        matrix: MatrixView<'a, A>,
        panel_width: usize,
    },
    Staged {
        stage: &'a dyn Stage<A>,
        role: Role,
        size: [usize; 2],
    },
    Packed {
        panels: PanelSet<'a, A>,
        rows: Range<usize>,
    },
}

impl<'a, A: Scalar> Block<'a, A> {
    /// Its panels, from the left.
    #[inline(always)]
    fn panels(&self) -> impl Iterator<Item = MatrixView<'a, A>> {
        let (mut nth, mut column) = (0, 0);
        core::iter::from_fn(move || {
            let panel = match *self {
                Self::InPlace {
                    matrix,
                    panel_width,
                } if column < matrix.columns() => {
                    matrix.block(0..usize::MAX, column..column + panel_width)
                }
                Self::Staged {
                    stage,
                    role,
                    size: [depth, width],
                } if column < width => role
                    .tile(stage, nth)
                    .expect(CHECKED)
                    .block(0..depth, 0..width - column),
                Self::Packed { panels, ref rows } if column < panels.columns => {
                    panels.panel(rows.clone(), column)
                }
                _ => return None,
            };
            (nth, column) = (nth + 1, column + panel.columns());
            Some(panel)
        })
    }
}

/// `C = alpha · A·B + beta · C`, calling `done` on each band of C, with its first row, while the
/// band is still in cache.
pub(super) fn multiply<A: Scalar>(
    micro: &MicroKernels<A>,
    mut c: MatrixViewMut<'_, A>,
    [a, b]: [&Block<'_, A>; 2],
    [alpha, beta]: [A; 2],
    mut next_b: Runs,
    done: &mut dyn FnMut(MatrixViewMut<'_, A>, usize),
) {
    let rhs = match b {
        Block::InPlace { .. } => (BYTES_AHEAD / size_of::<A>()) as isize,
        _ => 0,
    };
    let panels = |block: &Block<'_, A>, width: usize| {
        block
            .panels()
            .next()
            .map_or(0, |panel| width.div_ceil(panel.columns()))
    };
    let mut tiles_left = panels(a, c.rows()) * panels(b, c.columns());
    let (mut a_panels, mut top) = (a.panels().peekable(), 0);
    while let Some(a_panel) = a_panels.next() {
        let mut band = c
            .view_mut()
            .block(top..top + a_panel.columns(), 0..usize::MAX);
        let (mut next_a, mut left) = (
            a_panels.peek().map_or(Runs::NONE, |&next| Runs::of(next)),
            0,
        );
        for b_panel in b.panels() {
            // Each tile fetches one run: of B's next block as late as still leaves time for all,
            // and otherwise of A's next panel.
            let run = if tiles_left <= next_b.count() {
                next_b.take()
            } else {
                next_a.take()
            };
            let run = run.unwrap_or(Run {
                start: a_panel.as_ptr().cast(),
                bytes: 0,
            });
            micro.multiply(TileProduct {
                c: band
                    .view_mut()
                    .block(0..usize::MAX, left..left + b_panel.columns()),
                a: a_panel.transposed(),
                b: b_panel,
                alpha,
                beta,
                ahead: Ahead::new(run, a_panel.rows(), rhs),
            });
            left += b_panel.columns();
            tiles_left = tiles_left.saturating_sub(1);
        }
        done(band, top);
        top += a_panel.columns();
    }
}
