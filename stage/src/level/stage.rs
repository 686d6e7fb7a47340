//! The stage level: every panel of a block of A times every panel of a block of B.

use core::ops::Range;

use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::PanelSet;
use crate::Stage;
use crate::kernel::{Ahead, MicroKernels, TileProduct};

pub(super) const CHECKED: &str = "the stage had such a tile when the product began";

/// How many rows of a packed panel of B are fetched ahead of their use.
const ROWS_AHEAD: isize = 8;

/// How many bytes along each row of an unpacked B are fetched ahead of their use.
const BYTES_AHEAD: usize = 384;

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
    done: &mut dyn FnMut(MatrixViewMut<'_, A>, usize),
) {
    let calls = c
        .columns()
        .div_ceil(b.panels().next().map_or(1, |panel| panel.columns()));
    let (mut a_panels, mut top) = (a.panels().peekable(), 0);
    while let Some(a_panel) = a_panels.next() {
        let mut band = c
            .view_mut()
            .block(top..top + a_panel.columns(), 0..usize::MAX);
        let mut next_a = a_panels.peek().map_or(Ahead::NOTHING, runs_of);
        let (runs_per_call, mut left) = (next_a.runs.div_ceil(calls.max(1)), 0);
        for b_panel in b.panels() {
            let rhs = match b {
                Block::InPlace { .. } => (BYTES_AHEAD / size_of::<A>()) as isize,
                _ => b_panel.strides()[0].wrapping_mul(ROWS_AHEAD),
            };
            micro.multiply(TileProduct {
                c: band
                    .view_mut()
                    .block(0..usize::MAX, left..left + b_panel.columns()),
                a: a_panel.transposed(),
                b: b_panel,
                alpha,
                beta,
                ahead: Ahead {
                    rhs,
                    ..next_a.take(runs_per_call)
                },
            });
            left += b_panel.columns();
        }
        done(band, top);
        top += a_panel.columns();
    }
}

/// A panel's memory as runs of its depth: its columns, or equal pieces of a packed panel.
#[inline(always)]
fn runs_of<A: Scalar>(panel: &MatrixView<'_, A>) -> Ahead<A> {
    let stride = match panel.strides() {
        [1, across] => across,
        _ => panel.rows() as isize,
    };
    Ahead {
        start: panel.as_ptr(),
        stride,
        runs: panel.columns(),
        rhs: 0,
    }
}
