//! The stage level: every panel of a block of A times every panel of a block of B.

use core::mem;
use core::ops::Range;

use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::ahead::Runs;
use crate::Stage;
use crate::kernel::{Ahead, MicroKernels, PANEL_AHEAD, Panels, Run, TileProduct};

pub(super) const CHECKED: &str = "the stage had such a tile when the product began";

/// How many bytes along each row of an unpacked B are fetched ahead of their use.
const BYTES_AHEAD: usize = 128;

/// How many views of B's panels are cached on the stack, so that they are looked up only once.
const REMEMBERED: usize = if cfg!(target_os = "none") { 0 } else { 64 };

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
    Panels {
        panels: Panels<'a, A>,
        rows: Range<usize>,
    },
}

impl<'a, A: Scalar> Block<'a, A> {
    /// Its panels, from the left.
    #[inline(always)]
    pub(super) fn panels(&self) -> impl Iterator<Item = MatrixView<'a, A>> + Clone {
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
                Self::Panels { panels, ref rows } if column < panels.columns => {
                    panels.piece(rows.clone(), column)
                }
                _ => return None,
            };
            (nth, column) = (nth + 1, column + panel.columns());
            Some(panel)
        })
    }
}

/// A block of B, which may reach its stage only as it is multiplied.
pub(super) enum Rhs<'a, A: Scalar> {
    Ready(Block<'a, A>),
    /// A block that is not packed yet. The kernels for the first panel of A read it in place, and
    /// copy it into the stage as they go.
    Arriving {
        matrix: MatrixView<'a, A>,
        panel_width: usize,
        stage: &'a mut dyn Stage<A>,
    },
}

/// Multiplies one block of B by each panel of A in turn, and prefetches for later tiles.
pub(super) struct Walk<'a, A: Scalar> {
    micro: &'a MicroKernels<A>,
    /// `alpha` and `beta`.
    factors: [A; 2],
    /// It is missing only while an arriving block is being packed.
    b: Option<Rhs<'a, A>>,
    /// The first panels of B. Finding a stage's tile takes longer than starting a kernel, so it is
    /// done once.
    found: [Option<MatrixView<'a, A>>; REMEMBERED],
    is_first_band: bool,
    fetches: Fetches,
}

/// What is left to prefetch during a block.
struct Fetches {
    next_a: Runs,
    next_b: Runs,
    tiles_left: usize,
}

impl<'a, A: Scalar> Walk<'a, A> {
    #[inline(always)]
    pub(super) fn new(
        micro: &'a MicroKernels<A>,
        factors: [A; 2],
        b: Rhs<'a, A>,
        next_b: Runs,
        tiles: usize,
    ) -> Self {
        Self {
            micro,
            factors,
            b: Some(b),
            found: [None; REMEMBERED],
            is_first_band: true,
            fetches: Fetches {
                next_a: Runs::NONE,
                next_b,
                tiles_left: tiles,
            },
        }
    }

    /// `C = alpha · A·B + beta · C` for one panel of A and its band of C. `next_a` is the memory
    /// that the next panel comes from.
    #[inline(never)]
    #[allow(unsafe_code)]
    pub(super) fn multiply(
        &mut self,
        mut c: MatrixViewMut<'_, A>,
        a: MatrixView<'_, A>,
        next_a: Runs,
    ) {
        self.fetches.next_a = next_a;
        let is_first_band = mem::take(&mut self.is_first_band);
        let Some(Rhs::Ready(b)) = &self.b else {
            return self.multiply_and_pack(c, a);
        };
        if let Some(None) = self.found.first() {
            let slots = self.found.iter_mut().zip(b.panels());
            slots.for_each(|(slot, panel)| *slot = Some(panel));
        }
        let rhs = match b {
            Block::InPlace { .. } => BYTES_AHEAD / size_of::<A>(),
            // Only the first panel of A prefetches B, which is then in cache for the others.
            Block::Panels { .. } if is_first_band => PANEL_AHEAD / size_of::<A>(),
            _ => 0,
        };
        let (mut found, mut others) = (self.found.iter(), b.panels().skip(REMEMBERED));
        let mut last = 0..0;
        while let Some(b_panel) = found.next().map_or_else(|| others.next(), |&panel| panel) {
            let columns = last.end..last.end + b_panel.columns();
            let c = c.view_mut().block(0..usize::MAX, columns.clone());
            let mut tile = self.fetches.tile(c, [a, b_panel], self.factors, rhs);
            if columns.len() == last.len() && found.len() > 0 {
                // SAFETY: the last turn made such a call. The panel was found beforehand, so not
                // even a foreign stage's code has run since.
                tile.ahead = unsafe { tile.ahead.repeating() };
            }
            self.micro.multiply(tile);
            last = columns;
        }
    }

    /// Multiplies by an arriving block where it lies, and leaves it packed for the other panels.
    fn multiply_and_pack(&mut self, c: MatrixViewMut<'_, A>, a: MatrixView<'_, A>) {
        let Some(Rhs::Arriving {
            matrix,
            panel_width,
            stage,
        }) = self.b.take()
        else {
            unreachable!("a block that is not ready is arriving");
        };
        let tiles = c.column_chunks(panel_width);
        for (nth, (c, b)) in tiles.zip(matrix.column_chunks(panel_width)).enumerate() {
            let copy = Role::Rhs.tile_mut(stage, nth).expect(CHECKED);
            let copy = copy.block(0..b.rows(), 0..b.columns());
            let rhs = BYTES_AHEAD / size_of::<A>();
            let tile = self.fetches.tile(c, [a, b], self.factors, rhs);
            self.micro.multiply_and_copy(tile, copy);
        }
        self.b = Some(Rhs::Ready(Block::Staged {
            stage,
            role: Role::Rhs,
            size: matrix.size(),
        }));
    }
}

impl Fetches {
    /// The next tile's product, which prefetches `rhs` elements ahead of its loads of B. It also
    /// prefetches one run for later tiles. That is a run of A's next panel, until just enough tiles
    /// are left to cover B's next block, and from then on a run of that block.
    #[inline(always)]
    fn tile<'t, A: Scalar>(
        &mut self,
        c: MatrixViewMut<'t, A>,
        [a, b]: [MatrixView<'t, A>; 2],
        [alpha, beta]: [A; 2],
        rhs: usize,
    ) -> TileProduct<'t, A> {
        let is_late = self.tiles_left <= self.next_b.parts();
        self.tiles_left = self.tiles_left.saturating_sub(1);
        let run = if is_late {
            self.next_b.take()
        } else {
            self.next_a.take()
        };
        // With nothing to prefetch, point at A, since prefetching an unmapped address is slow.
        let run = run.unwrap_or(Run {
            start: a.as_ptr().cast(),
            bytes: 0,
        });
        let ahead = Ahead::new(run, a.rows(), rhs as isize);
        TileProduct {
            c,
            a: a.transposed(),
            b,
            alpha,
            beta,
            ahead,
        }
    }
}
