//! The global level: one thread's block of C, from the first step along k to the epilogue.

use core::ops::Range;

use tilewise_core::{
    Arena, Element, MatrixView, MatrixViewMut, Mnk, Result as CoreResult, StageLayout,
};

use super::ahead::Runs;
use super::stage::{Block, CHECKED, Rhs, Role, Walk};
use super::{EpilogueOf, Product, Side, Source};
use crate::error::Result;
use crate::kernel::{Finish, Kernels, Pack, Write, depth_per_element};
use crate::{GemmError, LoadStageFamily, Stage};

/// Stages start on cache lines, where there are any.
pub(crate) const ALIGNMENT: usize = if cfg!(target_os = "none") { 16 } else { 64 };

/// An operand whose rows run across the panels is packed this many rows at a time, so that it is
/// read as a few long streams.
const BAND: usize = 16;

/// How a product is cut up, and which parts of it pass through the workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocking {
    pub(crate) tile: Mnk,
    pub(crate) block: Mnk,
    /// The stages of A and of B; an operand without one is read where it lies.
    pub(crate) stages: [Option<StageLayout>; 2],
    /// Whether sums gather in a block of their own, for an output that the micro-kernel cannot
    /// write.
    pub(crate) separate_sums: bool,
}

impl Blocking {
    /// The bytes that one thread needs.
    pub(crate) fn bytes<T: Element, F: LoadStageFamily>(&self) -> usize {
        let stages = self.stages.iter().flatten();
        let stages = stages.map(|layout| F::arena_bytes::<T::Acc>(ALIGNMENT, layout));
        let sums = self
            .separate_sums
            .then(|| self.sums_bytes::<T>().saturating_add(ALIGNMENT));
        stages.chain(sums).fold(0, usize::saturating_add)
    }

    fn sums_bytes<T: Element>(&self) -> usize {
        (self.block.m * size_of::<T::Acc>()).saturating_mul(self.sums_stride::<T>())
    }

    /// Rows of sums lie a line further apart if they would otherwise share few cache sets.
    fn sums_stride<T: Element>(&self) -> usize {
        let line = ALIGNMENT / size_of::<T::Acc>();
        self.block.n
            + if self.block.n.is_multiple_of(8 * line) {
                line
            } else {
                0
            }
    }
}

/// One thread's stages.
pub(crate) struct Stages<'a, T: Element, F: LoadStageFamily> {
    blocking: &'a Blocking,
    kernels: &'static Kernels<T>,
    arena: &'a Arena<'a>,
    a: Loader<'a, T, F>,
    b: Loader<'a, T, F>,
}

impl<'a, T: Element, F: LoadStageFamily> Stages<'a, T, F> {
    pub(crate) fn create(
        blocking: &'a Blocking,
        kernels: &'static Kernels<T>,
        arena: &'a Arena<'a>,
    ) -> CoreResult<Self> {
        let Blocking {
            tile,
            stages: [a, b],
            ..
        } = *blocking;
        Ok(Self {
            blocking,
            kernels,
            arena,
            a: Loader::create(arena, a, Role::Lhs, tile.m)?,
            b: Loader::create(arena, b, Role::Rhs, tile.n)?,
        })
    }

    /// Checks that the family's stages have the tiles that were asked for.
    pub(crate) fn check(&mut self) -> Result<()> {
        let Blocking { tile, block, .. } = *self.blocking;
        self.a.check(tile.k, block.m)?;
        self.b.check(tile.k, block.n)
    }

    /// Computes a block of the output.
    pub(super) fn multiply<O: Element<Acc = T::Acc>>(
        &mut self,
        product: Product<'_, T, O>,
        writer: &Kernels<O>,
        epilogue: &EpilogueOf<'_, T>,
    ) {
        let Mnk { m, n, .. } = self.blocking.block;
        if !self.blocking.separate_sums {
            for Product { c, a, b, origin } in product.blocks([m, usize::MAX]) {
                let Ok(c) = c.downcast() else {
                    unreachable!("an output of another type has separate sums");
                };
                self.accumulate(Product { c, a, b, origin }, epilogue);
            }
            return;
        }
        let region = self
            .arena
            .allocate(self.blocking.sums_bytes::<T>(), ALIGNMENT);
        let mut region = region.expect("the workspace was sized for the sums");
        let scratch = bytemuck::cast_slice_mut(&mut region);
        for Product {
            c: out,
            a,
            b,
            origin,
        } in product.blocks([m, n])
        {
            let ([rows, columns], stride) = (out.size(), self.blocking.sums_stride::<T>());
            let sums = MatrixViewMut::row_major(&mut scratch[..rows * stride], rows, stride);
            let mut sums = sums
                .expect("it has that many elements")
                .block(0..rows, 0..columns);
            self.accumulate(
                Product {
                    c: sums.view_mut(),
                    a,
                    b,
                    origin,
                },
                &EpilogueOf::<T>::new(),
            );
            writer.write(Write {
                out,
                sums,
                epilogue,
                origin,
            });
        }
    }

    /// The loop over k, for as many rows as a block of A has.
    fn accumulate(&mut self, product: Product<'_, T, T::Acc>, epilogue: &EpilogueOf<'_, T>) {
        let Product {
            mut c,
            a,
            b,
            origin,
        } = product;
        let (Mnk { n, k, .. }, kernels) = (self.blocking.block, self.kernels);
        let (depth, width) = (a.staged_depth(), c.columns());
        let fetches_b = self.b.stage.is_some();
        // A block that has been fetched is best packed by the first kernels that read it.
        let tile = self.blocking.tile;
        let copies = fetches_b && kernels.micro.copies([tile.m.min(c.rows()), tile.n]);
        let arrives = copies && b.ready().is_some_and(|b| b.has_contiguous_rows());
        // With no depth there is still one step, which scales C.
        for start in (0..depth.max(1)).step_by(k) {
            let rows = start..depth.min(start + k);
            let beta = if start == 0 {
                epilogue.beta()
            } else {
                Element::ONE
            };
            let finishes = rows.end == depth && !epilogue.is_linear();
            let a_block = self.a.load(kernels, a, rows.clone());
            for (nth, c) in c.view_mut().column_chunks(n).enumerate() {
                let side = b.columns(nth * n, c.columns());
                let b_block = match side.ready().filter(|_| arrives) {
                    Some(matrix) => self.b.arriving(matrix.block(rows.clone(), 0..usize::MAX)),
                    None => Rhs::Ready(self.b.load(kernels, side, rows.clone())),
                };
                let mut finish = |values: MatrixViewMut<'_, T::Acc>, top| {
                    if finishes {
                        let origin = [origin[0] + top, origin[1] + nth * n];
                        kernels.finish(Finish {
                            values,
                            epilogue,
                            origin,
                        });
                    }
                };
                let next_b = match (nth + 1) * n {
                    _ if !fetches_b => Runs::NONE,
                    left if left < width => b.runs(rows.clone(), left..left + n),
                    _ => b.runs(rows.end..rows.end + k, 0..n),
                };
                let tiles = c.rows().div_ceil(tile.m) * c.columns().div_ceil(tile.n);
                Walk::new(&kernels.micro, [epilogue.alpha(), beta], next_b, tiles).multiply(
                    c,
                    &a_block,
                    b_block,
                    &mut finish,
                );
            }
        }
    }
}

/// Brings the blocks of one operand within the micro-kernel's reach.
struct Loader<'a, T: Element, F: LoadStageFamily> {
    stage: Option<F::Stage<'a, T::Acc>>,
    role: Role,
    panel_width: usize,
    buffers: usize,
    loads: usize,
}

impl<'a, T: Element, F: LoadStageFamily> Loader<'a, T, F> {
    fn create(
        arena: &'a Arena<'a>,
        layout: Option<StageLayout>,
        role: Role,
        panel_width: usize,
    ) -> CoreResult<Self> {
        Ok(Self {
            stage: layout
                .map(|layout| F::create(arena, ALIGNMENT, layout))
                .transpose()?,
            role,
            panel_width,
            buffers: layout.map_or(1, |layout| layout.config().buffers()),
            loads: 0,
        })
    }

    fn check(&mut self, depth: usize, width: usize) -> Result<()> {
        let Some(stage) = &mut self.stage else {
            return Ok(());
        };
        for buffer in 0..self.buffers {
            let stage = F::with_buffer_index(stage, buffer)?;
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
    fn next_buffer(&mut self) -> &mut dyn Stage<T::Acc> {
        let stage = self
            .stage
            .as_mut()
            .expect("an operand that is copied has a stage");
        self.loads += 1;
        F::with_buffer_index(stage, (self.loads - 1) % self.buffers).expect(CHECKED)
    }

    /// A block of B that the stage level is to copy.
    fn arriving<'s>(&'s mut self, matrix: MatrixView<'s, T::Acc>) -> Rhs<'s, T::Acc> {
        Rhs::Arriving {
            matrix,
            panel_width: self.panel_width,
            stage: self.next_buffer(),
        }
    }

    /// The given rows of `side`, counted as they are staged.
    fn load<'s>(
        &'s mut self,
        kernels: &Kernels<T>,
        side: Side<'s, T>,
        rows: Range<usize>,
    ) -> Block<'s, T::Acc> {
        let (role, panel_width) = (self.role, self.panel_width);
        let matrix = match (side.source, &self.stage) {
            (Source::Packed(panels), _) => return Block::Packed { panels, rows },
            (Source::Matrix(matrix), Some(_)) => matrix,
            (Source::Matrix(_), None) => {
                let matrix = side
                    .ready()
                    .expect("an operand that needs converting has a stage");
                return Block::InPlace {
                    matrix: matrix.block(rows, 0..usize::MAX),
                    panel_width,
                };
            }
        };
        let stage = self.next_buffer();

        let (depth, per_row) = (rows.len(), depth_per_element::<T>());
        let band = if matrix.has_contiguous_rows() {
            BAND
        } else {
            depth.max(1)
        };
        for top in (0..depth).step_by(band) {
            let bottom = depth.min(top + band);
            let source_rows = (rows.start + top) * per_row..(rows.start + bottom) * per_row;
            let next = source_rows.end..source_rows.end + source_rows.len();
            let mut ahead = Runs::of(matrix.block(next, 0..usize::MAX));
            let share = ahead
                .bytes()
                .div_ceil(matrix.columns().div_ceil(panel_width).max(1));
            let sources = matrix
                .block(source_rows, 0..usize::MAX)
                .column_chunks(panel_width);
            for (nth, source) in sources.enumerate() {
                ahead.fetch(share);
                let tile = role.tile_mut(stage, nth).expect(CHECKED);
                let target = tile.block(top..bottom, 0..source.columns());
                kernels.pack(Pack {
                    target,
                    source,
                    conversion: side.conversion,
                });
            }
        }
        Block::Staged {
            stage,
            role,
            size: [depth, matrix.columns()],
        }
    }
}

impl<T: Element, F: LoadStageFamily> Drop for Loader<'_, T, F> {
    fn drop(&mut self) {
        if let Some(stage) = self.stage.take() {
            F::free(stage);
        }
    }
}
