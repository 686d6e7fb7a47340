//! Loading the blocks of an operand for the micro-kernel, and packing them where needed.

use core::ops::Range;

use tilewise_core::{Element, MatrixView, MatrixViewMut, Scalar, StageLayout};

use super::stage::{Block, CHECKED, Rhs, Role};
use super::{Side, Source};
use crate::error::Result;
use crate::family::Buffers;
use crate::kernel::{Kernels, LeastExponent, Pack, Panels, Unpack, stored_terms};
use crate::{GemmError, Stage};

/// An operand whose rows run across the panels is packed this many rows of words at a time, so that
/// it is read as a few long streams.
const BAND: usize = 16;

/// The most rows that the hardware can prefetch side by side.
const MOST_STREAMS: usize = 32;

/// The rows of a panel are short, so it takes more of them to make a stream.
const PANEL_BAND: usize = 48;

/// Gives one thread the blocks of one operand, either packed into a stage or in place.
pub(super) struct Loader<'a, A: Scalar> {
    stage: Option<&'a mut dyn Buffers<A>>,
    role: Role,
    panel_width: usize,
    buffers: usize,
    loads: usize,
    /// That of all the blocks so far.
    pub(super) least: LeastExponent,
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
            least: LeastExponent::NONE,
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
    fn next_buffer(&mut self) -> (&mut dyn Stage<A>, &mut LeastExponent) {
        let stage = self.stage.as_mut();
        let stage = stage.expect("an operand that is copied has a stage");
        self.loads += 1;
        let buffer = stage.select((self.loads - 1) % self.buffers);
        (buffer.expect(CHECKED), &mut self.least)
    }

    /// A block of B that is not packed yet: the stage level packs it while multiplying it.
    pub(super) fn arriving<'s>(&'s mut self, matrix: MatrixView<'s, A>) -> Rhs<'s, A> {
        Rhs::Arriving {
            matrix,
            panel_width: self.panel_width,
            stage: self.next_buffer().0,
        }
    }

    /// The given rows of words where they lie, if the kernels can read them there.
    #[inline]
    pub(super) fn in_place<'s, T: Element<Acc = A>>(
        &mut self,
        kernels: &Kernels<T>,
        side: Side<'s, T>,
        rows: Range<usize>,
    ) -> Option<MatrixView<'s, A>> {
        let (words, least) = side.scanned_words(rows, kernels)?;
        self.least = self.least.min(least);
        Some(words)
    }

    /// Loads the given rows of words; see [`Packer::looks_ahead`].
    #[inline(never)]
    pub(super) fn load<'s, T: Element<Acc = A>>(
        &'s mut self,
        kernels: &Kernels<T>,
        side: Side<'s, T>,
        rows: Range<usize>,
        looks_ahead: bool,
    ) -> Block<'s, A> {
        let (role, panel_width) = (self.role, self.panel_width);
        match side.source {
            Source::Panels(panels)
                if role == Role::Rhs && kernels.reads_panels(side.conversion) =>
            {
                self.least = self.least.min(panels.least);
                let panels = panels.words();
                return Block::Panels { panels, rows };
            }
            Source::Matrix(_) if !self.has_stage() => {
                let matrix = side
                    .ready()
                    .expect("an operand that needs converting has a stage");
                return Block::InPlace {
                    matrix: matrix.block(rows, 0..usize::MAX),
                    panel_width,
                };
            }
            _ => {}
        }
        let (stage, least) = self.next_buffer();
        let size = [rows.len(), side.source.size()[1]];
        let packer = Packer {
            kernels,
            side,
            is_stored: false,
            looks_ahead,
        };
        *least = packer.fill(stage, role, panel_width, rows).min(*least);
        Block::Staged { stage, role, size }
    }
}

/// Copies blocks of an operand into panels of words.
pub(super) struct Packer<'a, T: Element> {
    pub(super) kernels: &'a Kernels<T>,
    pub(super) side: Side<'a, T>,
    /// Whether the words are those that [`Panels`] store, and not those that `kernels` multiply.
    pub(super) is_stored: bool,
    /// Whether the rows below a block are the next to be packed, and so worth prefetching.
    pub(super) looks_ahead: bool,
}

impl<T: Element> Packer<'_, T> {
    fn terms(&self) -> usize {
        match self.is_stored {
            true => stored_terms(T::DTYPE),
            false => self.kernels.terms,
        }
    }

    /// Fills the stage's tiles with the given rows of words, in the order in which they lie.
    pub(super) fn fill(
        &self,
        stage: &mut dyn Stage<T::Acc>,
        role: Role,
        panel_width: usize,
        rows: Range<usize>,
    ) -> LeastExponent {
        let (side, terms) = (self.side, self.terms());
        let (width, mut least) = (side.source.size()[1], LeastExponent::NONE);
        let band = match side.source {
            Source::Matrix(matrix) if matrix.has_contiguous_rows() => {
                BAND.min(MOST_STREAMS / terms)
            }
            Source::Matrix(_) => rows.len().max(1),
            Source::Panels(_) => PANEL_BAND,
        };
        for start in rows.clone().step_by(band) {
            let end = rows.end.min(start + band);
            // Each panel prefetches its share of the next band.
            let limit = if self.looks_ahead {
                usize::MAX
            } else {
                rows.end
            };
            let mut ahead = side.runs(end..limit.min(end + band), terms, 0..width);
            let share = ahead.bytes().div_ceil(width.div_ceil(panel_width).max(1));
            // `column` counts in the operand. It is packed into column `left` of tile `nth`.
            let (mut column, mut nth, mut left) = (0, 0, 0);
            while column < width {
                ahead.fetch(share);
                let count = (panel_width - left).min(side.source.run_from(column));
                let tile = role.tile_mut(stage, nth).expect(CHECKED);
                let target = tile.block(start - rows.start..end - rows.start, left..left + count);
                least = least.min(self.pack(target, start * terms..end * terms, column));
                (column, left) = (column + count, left + count);
                if left == panel_width {
                    (nth, left) = (nth + 1, 0);
                }
            }
        }
        least
    }

    /// Packs the given steps along k, of as many columns from `column` on as `target` has.
    #[inline(always)]
    fn pack(
        &self,
        target: MatrixViewMut<'_, T::Acc>,
        steps: Range<usize>,
        column: usize,
    ) -> LeastExponent {
        let (conversion, columns) = (self.side.conversion, target.columns());
        let source = match self.side.source {
            Source::Matrix(matrix) => matrix.block(steps, column..column + columns),
            Source::Panels(panels) if const { stored_terms(T::DTYPE) == 1 } => {
                panels.piece(steps, column).block(0..usize::MAX, 0..columns)
            }
            Source::Panels(panels) => return self.unpack(target, panels, steps.start, column),
        };
        let job = Pack {
            target,
            source,
            conversion,
        };
        match self.is_stored {
            true => self.kernels.store(job),
            false => self.kernels.pack(job),
        }
    }

    #[inline(always)]
    fn unpack(
        &self,
        target: MatrixViewMut<'_, T::Acc>,
        panels: Panels<'_, T>,
        top: usize,
        column: usize,
    ) -> LeastExponent {
        let terms = const { stored_terms(T::DTYPE) };
        let stored = panels.words().piece(top / terms..usize::MAX, column);
        self.kernels.unpack(Unpack {
            stored: stored.block(0..usize::MAX, 0..target.columns()),
            target,
            skipped: top % terms,
            conversion: self.side.conversion,
        });
        panels.least
    }
}

/// Panels of this size that start `stride` apart, as a stage of one row of tiles.
pub(super) struct PanelStage<'a, T> {
    pub(super) words: &'a mut [T],
    pub(super) stride: usize,
    pub(super) size: [usize; 2],
}

impl<T: Element> Stage<T> for PanelStage<'_, T> {
    fn tile(&self, _: usize, column: usize) -> Option<MatrixView<'_, T>> {
        let (start, [depth, width]) = (column * self.stride, self.size);
        MatrixView::row_major(self.words.get(start..start + depth * width)?, depth, width).ok()
    }

    fn tile_mut(&mut self, _: usize, column: usize) -> Option<MatrixViewMut<'_, T>> {
        let (start, [depth, width]) = (column * self.stride, self.size);
        let panel = self.words.get_mut(start..start + depth * width)?;
        MatrixViewMut::row_major(panel, depth, width).ok()
    }
}
