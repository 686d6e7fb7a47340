//! The global level: one thread's block of C, from the first step along k to the epilogue.

use core::ops::Range;

use tilewise_core::simd::Isa;
use tilewise_core::{Arena, DType, Element, MatrixView, MatrixViewMut, Mnk, Scalar, StageLayout};

use super::ahead::Runs;
use super::loader::Loader;
use super::stage::{Block, Rhs, Role, Walk};
use super::{ALIGNMENT, EpilogueOf, Product, Side, Source, corners, zero_points};
use crate::error::Result;
use crate::family::{ArenaBytes, Family};
use crate::kernel::{Finish, Kernels};

/// Up to this many rows, a pass is so brief that what packing prefetches for the next pass is still
/// in the cache by then, and its kernels are too few to prefetch it themselves.
const SHORT: usize = 64;

/// Against a block of B of up to this many columns, AMX reads A where it lies.
const READ_IN_PLACE: usize = 256;

/// Rows that lie a multiple of this many bytes apart compete for a few sets of the first-level cache.
/// They are worth copying against a block of a quarter of that width.
const CONFLICT: usize = 2048;

/// How a product is cut up, and which parts of it pass through the workspace. Depths count words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocking {
    pub(crate) tile: Mnk,
    pub(crate) block: Mnk,
    /// The depth of one pass: the block's, unless that is more terms than a kernel may add in a row
    /// without losing accuracy.
    pub(crate) pass: usize,
    /// The stages of A and of B. An operand without a stage is read in place.
    pub(crate) stages: [Option<StageLayout>; 2],
    /// Whether A's stage holds only one panel, which is packed just before it is multiplied. It is
    /// then in the first-level cache, but must be packed again for each block of B.
    pub(crate) refills_a: bool,
}

impl Blocking {
    /// The bytes that one thread's stages need.
    pub(crate) fn bytes(&self, arena_bytes: ArenaBytes) -> usize {
        let stages = self.stages.iter().flatten();
        let stages = stages.map(|layout| arena_bytes(ALIGNMENT, layout));
        stages.fold(0, usize::saturating_add)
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
        let Blocking { tile, block, .. } = *blocking;
        a.check(tile.k, if blocking.refills_a { tile.m } else { block.m })?;
        b.check(tile.k, block.n)
    })
}

/// Computes a block of the output, which the micro-kernel must be able to write. Returns whether
/// the kernels may have flushed a subnormal, so that the block is wrong.
// Out of line, so that only the route that has stages keeps them on the stack.
#[inline(never)]
pub(super) fn multiply<T: Element>(
    mut product: Product<'_, T>,
    (isa, kernels): (Isa, &Kernels<T>),
    blocking: &Blocking,
    epilogue: &EpilogueOf<'_, T>,
    family: &Family<T::Acc>,
    workspace: &mut [u8],
) -> bool {
    let mut may_flush = false;
    let outcome = blocking.with_loaders(family, &Arena::new(workspace), &mut |[a, b]| {
        let mut global = Global {
            blocking,
            isa,
            kernels,
            epilogue,
            a,
            b,
        };
        let band = [blocking.block.m, usize::MAX];
        for corner in corners(product.c.size(), band) {
            global.accumulate(product.block(corner, band));
        }
        may_flush = kernels.flushes() && global.a.least.may_flush(global.b.least);
        Ok(())
    });
    assert!(
        outcome.is_ok(),
        "the family made the same stages when the product began"
    );
    may_flush
}

struct Global<'a, 'l, T: Element> {
    blocking: &'a Blocking,
    isa: Isa,
    kernels: &'a Kernels<T>,
    epilogue: &'a EpilogueOf<'a, T>,
    a: Loader<'l, T::Acc>,
    b: Loader<'l, T::Acc>,
}

impl<T: Element> Global<'_, '_, T> {
    /// All the passes along k, for as many rows as a block of A has.
    #[inline(never)]
    fn accumulate(&mut self, Product { c, a, b, origin }: Product<'_, T>) {
        let (mut c, mut beta) = (c.into_sums(), self.epilogue.beta());
        let wanted = [a.conversion, b.conversion];
        let packed = self.kernels.conversions(wanted);
        if const { matches!(T::DTYPE, DType::I8) } && packed != wanted {
            let (c, factors) = (c.view_mut(), [self.epilogue.alpha(), beta]);
            zero_points::start(self.isa, self.kernels, c, [a, b], packed[0], factors);
            beta = Element::ONE;
        }
        let sides = [a.converted(packed[0]), b.converted(packed[1])];
        let (mut words, pass) = (a.depth().div_ceil(self.kernels.terms), self.blocking.pass);
        // Packing pads with zeros, once for a block, where a kernel would do so for each tile.
        let step = self.kernels.micro.depth_unit();
        if pass.is_multiple_of(step)
            && matches!((a.source, b.source), (Source::Matrix(_), Source::Matrix(_)))
        {
            words = words.next_multiple_of(step);
        }
        // With no depth there is still one pass, which scales C.
        for start in (0..words.max(1)).step_by(pass) {
            let rows = start..words.min(start + pass);
            let finishes = rows.end == words && !self.epilogue.is_linear();
            self.pass(c.view_mut(), sides, rows, beta, finishes.then_some(origin));
            beta = Element::ONE;
        }
    }

    /// Adds the products of these rows of words. If it is given C's origin, it also applies the
    /// rest of the epilogue to each band of C, while the band is still in cache.
    #[inline(always)]
    fn pass(
        &mut self,
        c: MatrixViewMut<'_, T::Acc>,
        [a, b]: [Side<'_, T>; 2],
        rows: Range<usize>,
        beta: T::Acc,
        origin: Option<[usize; 2]>,
    ) {
        let (Blocking { tile, block, .. }, kernels) = (*self.blocking, self.kernels);
        let ([m, width], terms, epilogue) = (c.size(), kernels.terms, self.epilogue);
        let fetches_b = self.b.has_stage() || matches!(b.source, Source::Panels(_));
        // A block of B that has been prefetched is best packed by the first kernels that read it.
        let copies = self.b.has_stage() && kernels.micro.copies([tile.m.min(m), tile.n]);
        let arrives = copies && b.ready().is_some_and(|b| b.has_contiguous_rows());
        let mut lhs = match self.blocking.refills_a {
            true => Lhs::Refilled(&mut self.a),
            false => Lhs::Loaded(self.a.load(kernels, a, rows.clone(), m <= SHORT)),
        };
        for (left, c) in (0..).step_by(block.n).zip(c.column_chunks(block.n)) {
            let columns = c.columns();
            let side = b.columns(left, c.columns());
            let b_block = match side.ready().filter(|_| arrives) {
                Some(matrix) => self.b.arriving(matrix.block(rows.clone(), 0..usize::MAX)),
                None => Rhs::Ready(self.b.load(
                    kernels,
                    side,
                    rows.clone(),
                    width <= block.n && m <= SHORT,
                )),
            };
            let next_b = match left + block.n {
                _ if !fetches_b => Runs::NONE,
                right if right < width => b.runs(rows.clone(), terms, right..right + block.n),
                _ => b.runs(rows.end..rows.end + rows.len(), terms, 0..block.n),
            };
            let tiles = m.div_ceil(tile.m) * c.columns().div_ceil(tile.n);
            let factors = [epilogue.alpha(), beta];
            let mut walk = Walk::new(&kernels.micro, factors, b_block, next_b, tiles);
            let mut bands = (0..).step_by(tile.m).zip(c.row_chunks(tile.m));
            let mut multiply = |panel: MatrixView<'_, T::Acc>, next_a| {
                let (top, mut values) = bands.next().expect("each panel has a band");
                walk.multiply(values.view_mut(), panel, next_a);
                if let Some(origin) = origin {
                    kernels.finish(Finish {
                        values,
                        epilogue,
                        origin: [origin[0] + top, origin[1] + left],
                    });
                }
            };
            match &mut lhs {
                Lhs::Loaded(block) => {
                    let mut panels = block.panels().peekable();
                    while let Some(panel) = panels.next() {
                        multiply(
                            panel,
                            panels.peek().map_or(Runs::NONE, |&next| Runs::of(next)),
                        );
                    }
                }
                Lhs::Refilled(loader) => {
                    let is_brief = match a.pitch().is_multiple_of(CONFLICT) {
                        true => columns <= READ_IN_PLACE / 4,
                        false => columns <= READ_IN_PLACE,
                    };
                    for top in (0..m).step_by(tile.m) {
                        let side = a.columns(top, tile.m.min(m - top));
                        let in_place =
                            is_brief.then(|| loader.in_place(kernels, side, rows.clone()));
                        let panel = in_place.flatten().or_else(|| {
                            let block = loader.load(kernels, side, rows.clone(), m <= SHORT);
                            block.panels().next()
                        });
                        let next = a.runs(rows.clone(), terms, top + tile.m..top + 2 * tile.m);
                        multiply(panel.expect("it has a column"), next);
                    }
                }
            }
        }
    }
}

/// Where the panels of A come from during a pass.
enum Lhs<'a, 'l, A: Scalar> {
    Loaded(Block<'a, A>),
    Refilled(&'a mut Loader<'l, A>),
}
