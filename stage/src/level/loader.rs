//! Loading the blocks of an operand for the micro-kernel, and packing them where needed.

use core::ops::Range;

use tilewise_core::{Element, MatrixView, Scalar, StageLayout};

use super::stage::{Block, CHECKED, Rhs, Role};
use super::{Side, Source};
use crate::error::Result;
use crate::family::Buffers;
use crate::kernel::{Kernels, Pack, depth_per_element};
use crate::{GemmError, Stage};

/// An operand whose rows run across the panels is packed this many rows at a time, so that it is
/// read as a few long streams.
const BAND: usize = 16;

/// The rows of a panel are short, so it takes more of them to make a stream.
const PANEL_BAND: usize = 48;

/// Gives one thread the blocks of one operand, either packed into a stage or in place.
pub(super) struct Loader<'a, A: Scalar> {
    stage: Option<&'a mut dyn Buffers<A>>,
    role: Role,
    panel_width: usize,
    buffers: usize,
    loads: usize,
}

impl<'a, A: Scalar> Loader<'a, A> {
    pub(super) fn new(
        stage: Option<&'a mut dyn Buffers<A>>,
        layout: &Option<StageLayout>,
        role: Role,
        panel_width: usize,
    ) -> Self {
        Self {
            stage,
            role,
            panel_width,
            buffers: layout.map_or(1, |layout| layout.config().buffers()),
            loads: 0,
        }
    }

    pub(super) fn has_stage(&self) -> bool {
        self.stage.is_some()
    }

    /// Checks that the stage has the tiles of a block of this size.
    pub(super) fn check(&mut self, depth: usize, width: usize) -> Result<()> {
        let Some(stage) = &mut self.stage else {
            return Ok(());
        };
        for buffer in 0..self.buffers {
            let stage = stage.select(buffer)?;
            for nth in 0..width / self.panel_width {
                self.role
                    .tile_mut(stage, nth)
                    .filter(|tile| {
                        tile.size() == [depth, self.panel_width]
                            && self.role.is_contiguous(tile.view())
                    })
                    .ok_or(GemmError::Unsupported {
                        what: "a stage whose tiles are swizzled, or unlike its configuration",
                    })?;
            }
        }
        Ok(())
    }

    /// The stage, with its next buffer selected.
    fn next_buffer(&mut self) -> &mut dyn Stage<A> {
        let stage = self.stage.as_mut();
        let stage = stage.expect("an operand that is copied has a stage");
        self.loads += 1;
        stage
            .select((self.loads - 1) % self.buffers)
            .expect(CHECKED)
    }

    /// A block of B that is not packed yet: the stage level packs it while multiplying it.
    pub(super) fn arriving<'s>(&'s mut self, matrix: MatrixView<'s, A>) -> Rhs<'s, A> {
        Rhs::Arriving {
            matrix,
            panel_width: self.panel_width,
            stage: self.next_buffer(),
        }
    }

    /// Loads the given rows of `side`. They count staged rows, each of which holds two rows of
    /// `i8`.
    #[inline(never)]
    pub(super) fn load<'s, T: Element<Acc = A>>(
        &'s mut self,
        kernels: &Kernels<T>,
        side: Side<'s, T>,
        rows: Range<usize>,
    ) -> Block<'s, A> {
        const STAGED: &str = "an operand that needs converting has a stage";
        let (role, panel_width) = (self.role, self.panel_width);
        let band = match (side.source, self.has_stage()) {
            (Source::Matrix(matrix), true) if matrix.has_contiguous_rows() => BAND,
            (Source::Matrix(_), true) => rows.len(),
            (Source::Panels(_), true) => PANEL_BAND,
            (Source::Matrix(_), false) => {
                return Block::InPlace {
                    matrix: side.ready().expect(STAGED).block(rows, 0..usize::MAX),
                    panel_width,
                };
            }
            (Source::Panels(panels), false) => {
                let panels = panels.downcast().expect(STAGED);
                return Block::Panels { panels, rows };
            }
        };
        let stage = self.next_buffer();

        let (depth, [_, width]) = (rows.len(), side.source.size());
        let per_row = depth_per_element(T::DTYPE);
        let mut top = 0;
        while top < depth {
            let bottom = depth.min(top + band);
            let (start, end) = (rows.start + top, rows.start + bottom);
            let mut ahead = side.runs(end..end + (end - start), 0..width);
            let share = ahead.bytes().div_ceil(width.div_ceil(panel_width).max(1));
            // `column` counts in the operand. It is packed into column `left` of tile `nth`.
            let (mut column, mut nth, mut left) = (0, 0, 0);
            while column < width {
                ahead.fetch(share);
                let source = side.source.piece(start * per_row..end * per_row, column);
                let source = source.block(0..usize::MAX, 0..panel_width - left);
                let right = left + source.columns();
                let tile = role.tile_mut(stage, nth).expect(CHECKED);
                kernels.pack(Pack {
                    target: tile.block(top..bottom, left..right),
                    source,
                    conversion: side.conversion,
                });
                column += source.columns();
                (nth, left) = if right < panel_width {
                    (nth, right)
                } else {
                    (nth + 1, 0)
                };
            }
            top = bottom;
        }
        Block::Staged {
            stage,
            role,
            size: [depth, width],
        }
    }
}
