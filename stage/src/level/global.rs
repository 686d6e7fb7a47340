//! The global level: one thread's block of C, from the first step along k to the epilogue.

use core::ops::Range;

use tilewise_core::simd::Isa;
use tilewise_core::{Arena, Element, MatrixViewMut, Mnk, Scalar, StageLayout};

use super::ahead::Runs;
use super::loader::Loader;
use super::stage::{Rhs, Role, Walk};
use super::{EpilogueOf, Product, Side, Source, corners, long};
use crate::error::Result;
use crate::family::{ArenaBytes, Family};
use crate::kernel::{Finish, Kernels};

/// Stages start on cache lines, where there are any.
pub(crate) const ALIGNMENT: usize = if cfg!(target_os = "none") { 16 } else { 64 };

/// How a product is cut up, and which parts of it pass through the workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocking {
    pub(crate) tile: Mnk,
    pub(crate) block: Mnk,
    /// The steps along k in one pass: the block's depth, unless that is more terms than a kernel
    /// may add in a row without losing accuracy.
    pub(crate) pass: usize,
    /// The stages of A and of B. An operand without a stage is read in place.
    pub(crate) stages: [Option<StageLayout>; 2],
    pub(crate) sums: Sums,
}

/// Where the sums accumulate. The discriminant is how many blocks of workspace they take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sums {
    InOutput = 0,
    /// For an output that the micro-kernel cannot write.
    Separate = 1,
    /// Separate, and [carried](long::carry) into totals, for a product with many passes.
    Carried = 2,
}

impl Blocking {
    /// The bytes that one thread needs, for sums of `size` bytes each.
    pub(crate) fn bytes(&self, size: usize, arena_bytes: ArenaBytes) -> usize {
        let stages = self.stages.iter().flatten();
        let stages = stages.map(|layout| arena_bytes(ALIGNMENT, layout));
        let sums =
            (self.sums != Sums::InOutput).then(|| self.sums_bytes(size).saturating_add(ALIGNMENT));
        stages.chain(sums).fold(0, usize::saturating_add)
    }

    fn sums_bytes(&self, size: usize) -> usize {
        let row = self.sums_stride(size).saturating_mul(size);
        row.saturating_mul(self.block.m)
            .saturating_mul(self.sums as usize)
    }

    /// The distance in elements between rows of sums. A cache line of padding is added if the rows
    /// would otherwise fall into only a few cache sets.
    fn sums_stride(&self, size: usize) -> usize {
        let line = ALIGNMENT / size;
        if self.block.n.is_multiple_of(8 * line) {
            self.block.n + line
        } else {
            self.block.n
        }
    }

    /// Has the family make the stages, and calls `work` with the loaders of A and of B.
    fn with_loaders<A: Scalar>(
        &self,
        family: &Family<A>,
        arena: &Arena<'_>,
        work: &mut dyn FnMut([Loader<'_, A>; 2]) -> Result<()>,
    ) -> Result<()> {
        (family.with_stages)(arena, ALIGNMENT, &self.stages, &mut |[a, b]| {
            work([
                Loader::new(a, &self.stages[0], Role::Lhs, self.tile.m),
                Loader::new(b, &self.stages[1], Role::Rhs, self.tile.n),
            ])
        })
    }
}

/// Checks that the family makes the stages, with the tiles that were asked for.
#[inline(never)]
pub(super) fn check<A: Scalar>(
    blocking: &Blocking,
    family: &Family<A>,
    workspace: &mut [u8],
) -> Result<()> {
    blocking.with_loaders(family, &Arena::new(workspace), &mut |[mut a, mut b]| {
        a.check(blocking.tile.k, blocking.block.m)?;
        b.check(blocking.tile.k, blocking.block.n)
    })
}

/// Computes a block of the output. It is out of line, so that only the route that has stages keeps
/// them on the stack.
#[inline(never)]
pub(super) fn multiply<T: Element>(
    mut product: Product<'_, T>,
    isa: Isa,
    blocking: &Blocking,
    epilogue: &EpilogueOf<'_, T>,
    family: &Family<T::Acc>,
    workspace: &mut [u8],
) {
    let arena = Arena::new(workspace);
    let outcome = blocking.with_loaders(family, &arena, &mut |[a, b]| {
        let mut global = Global {
            blocking,
            kernels: Kernels::on(isa),
            a,
            b,
        };
        if blocking.sums == Sums::InOutput {
            global.sum_in_output(&mut product, epilogue);
        } else {
            let mut region = arena.allocate(blocking.sums_bytes(size_of::<T::Acc>()), ALIGNMENT)?;
            global.sum_apart(
                &mut product,
                bytemuck::cast_slice_mut(&mut region),
                isa,
                epilogue,
            );
        }
        Ok(())
    });
    assert!(
        outcome.is_ok(),
        "the family made the same stages when the product began"
    );
}

struct Global<'a, 'l, T: Element> {
    blocking: &'a Blocking,
    kernels: &'static Kernels<T>,
    a: Loader<'l, T::Acc>,
    b: Loader<'l, T::Acc>,
}

impl<T: Element> Global<'_, '_, T> {
    fn sum_in_output(&mut self, product: &mut Product<'_, T>, epilogue: &EpilogueOf<'_, T>) {
        let (band, depth) = (
            [self.blocking.block.m, usize::MAX],
            product.a.staged_depth(),
        );
        for corner in corners(product.c.size(), band) {
            let Product { c, a, b, origin } = product.block(corner, band);
            self.accumulate(c.into_sums(), [&a, &b], 0..depth, epilogue, origin);
        }
    }

    fn sum_apart(
        &mut self,
        product: &mut Product<'_, T>,
        room: &mut [T::Acc],
        isa: Isa,
        epilogue: &EpilogueOf<'_, T>,
    ) {
        let Blocking { block, pass, .. } = *self.blocking;
        let (stride, depth) = (
            self.blocking.sums_stride(size_of::<T::Acc>()),
            product.a.staged_depth(),
        );
        let is_carried = long::is_single(T::DTYPE) && self.blocking.sums == Sums::Carried;
        let stretch = if is_carried {
            long::PASSES * pass
        } else {
            usize::MAX
        };
        let (sums, totals) = room.split_at_mut(block.m * stride);
        for corner in corners(product.c.size(), [block.m, block.n]) {
            let Product { c, a, b, origin } = product.block(corner, [block.m, block.n]);
            let mut running = EpilogueOf::<T>::new();
            totals.fill(Element::ZERO);
            for start in (0..depth.max(1)).step_by(stretch) {
                let steps = start..depth.min(start.saturating_add(stretch));
                self.accumulate(
                    matrix(sums, c.size(), stride),
                    [&a, &b],
                    steps,
                    &running,
                    origin,
                );
                running = running.with_beta(Element::ONE);
                if is_carried {
                    long::carry(totals, sums);
                }
            }
            let values = matrix(if is_carried { totals } else { sums }, c.size(), stride);
            c.write(
                isa,
                Finish {
                    values,
                    epilogue,
                    origin,
                },
            );
        }
    }

    /// The passes over these steps along k, for as many rows as a block of A has.
    #[inline(never)]
    fn accumulate(
        &mut self,
        mut c: MatrixViewMut<'_, T::Acc>,
        [a, b]: [&Side<'_, T>; 2],
        steps: Range<usize>,
        epilogue: &EpilogueOf<'_, T>,
        origin: [usize; 2],
    ) {
        let (
            Blocking {
                tile, block, pass, ..
            },
            kernels,
        ) = (self.blocking, self.kernels);
        let (n, width) = (block.n, c.columns());
        let fetches_b = self.b.has_stage() || matches!(b.source, Source::Panels(_));
        // A block of B that has been prefetched is best packed by the first kernels that read it.
        let copies = self.b.has_stage() && kernels.micro.copies([tile.m.min(c.rows()), tile.n]);
        let arrives = copies && b.ready().is_some_and(|b| b.has_contiguous_rows());
        let mut beta = epilogue.beta();
        // With no depth there is still one pass, which scales C.
        for start in (steps.start..steps.end.max(1)).step_by(*pass) {
            let rows = start..steps.end.min(start + pass);
            let finishes = rows.end == steps.end && !epilogue.is_linear();
            let a_block = self.a.load(kernels, *a, rows.clone());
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
                    _ => b.runs(rows.end..rows.end + pass, 0..n),
                };
                let tiles = c.rows().div_ceil(tile.m) * c.columns().div_ceil(tile.n);
                let walk = Walk::new(&kernels.micro, [epilogue.alpha(), beta], next_b, tiles);
                walk.multiply(c, &a_block, b_block, &mut finish);
            }
            beta = Element::ONE;
        }
    }
}

/// The matrix of this size at the start of `room`, whose rows lie `stride` apart.
fn matrix<A: Scalar>(
    room: &mut [A],
    [rows, columns]: [usize; 2],
    stride: usize,
) -> MatrixViewMut<'_, A> {
    let whole = MatrixViewMut::row_major(&mut room[..rows * stride], rows, stride);
    whole
        .expect("it has that many elements")
        .block(0..rows, 0..columns)
}
