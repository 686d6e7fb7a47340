//! What one thread does with the products, or the part of one, that it has been dealt.
#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tilewise_core::{Element, Epilogue};

use super::batch::Batch;
use super::{
    BAND, EpilogueOf, Product, Side, Source, corners, direct, global, is_summed, matvec, tiny,
};
use crate::family::Family;
use crate::gemm::{Route, Schedule};
use crate::kernel::{Ahead, Kernels, Run};

/// The fewest elements of C for which the next product of a batch is prefetched. Smaller matrices
/// lie so close together that the hardware prefetches them by itself.
const WORTH_FETCHING: usize = 32 * 32;

/// A schedule with all that it needs to run.
pub(super) struct Worker<'a, T: Element> {
    pub(super) schedule: &'a Schedule,
    pub(super) kernels: &'static Kernels<T>,
    /// Transposed if the schedule is.
    pub(super) epilogue: &'a EpilogueOf<'a, T>,
    pub(super) family: &'a Family<T::Acc>,
    /// Set if the blocked route's kernels may have flushed a subnormal.
    pub(super) may_flush: AtomicBool,
}

impl<T: Element> Worker<'_, T> {
    /// Computes a product, epilogue and all.
    pub(super) fn run(&self, product: Product<'_, T>, workspace: &mut [u8]) {
        self.multiply(product, workspace);
        self.kernels.micro.release();
    }

    /// Writes a product's plain sums to its C, which the micro-kernel must be able to write.
    pub(super) fn sum(&self, product: Product<'_, T>, workspace: &mut [u8]) {
        self.route(product, &Epilogue::new(), workspace);
        self.kernels.micro.release();
    }

    /// Computes some of a batch's products.
    ///
    /// # Safety
    ///
    /// They must exist, and nothing else may write them.
    pub(super) unsafe fn run_each(
        &self,
        batch: &Batch<'_, T>,
        products: Range<usize>,
        workspace: &mut [u8],
    ) {
        let (schedule, epilogue, [m, n]) = (self.schedule, self.epilogue, batch.first().c.size());
        let is_direct = const { is_summed::<T>() }
            && matches!(schedule.route, Route::Direct { pass } if batch.size().k <= pass)
            && schedule.apart.is_none();
        // SAFETY: the caller's promise. Each product is written through one view at a time.
        unsafe {
            if schedule.is_tiny && epilogue.is_linear() {
                for (nth, run) in batch.runs(products) {
                    tiny::side_by_side(batch.product(nth), run, schedule.isa, epilogue);
                }
            } else if is_direct && m * n < WORTH_FETCHING {
                for (nth, run) in batch.runs(products) {
                    tiny::in_turn(batch.product(nth), run, self.kernels, epilogue);
                }
            } else {
                for nth in products.clone() {
                    if is_direct && m <= 2 * BAND && nth + 1 < products.end {
                        self.direct_before(batch.product(nth), &batch.product(nth + 1));
                    } else {
                        self.multiply(batch.product(nth), workspace);
                    }
                }
            }
        }
        self.kernels.micro.release();
    }

    #[inline(never)]
    fn multiply(&self, product: Product<'_, T>, workspace: &mut [u8]) {
        let Schedule { isa, slice, .. } = *self.schedule;
        let Some(apart) = &self.schedule.apart else {
            return self.route(product, self.epilogue, workspace);
        };
        let (sums, stages) = workspace.split_at_mut(apart.bytes(T::DTYPE));
        apart.multiply(product, (isa, slice), self.epilogue, sums, &mut |part| {
            self.route(part, &Epilogue::new(), stages);
        });
    }

    #[inline(never)]
    fn route(&self, product: Product<'_, T>, epilogue: &EpilogueOf<'_, T>, workspace: &mut [u8]) {
        let (isa, kernels) = (self.schedule.isa, self.kernels);
        match &self.schedule.route {
            &Route::Direct { pass } if const { is_summed::<T>() } => {
                self.direct_in_passes(product, pass, epilogue);
            }
            Route::Direct { .. } => unreachable!("a narrow operand needs copying"),
            Route::Copied(copies) => copies.multiply(product, isa, kernels, epilogue),
            &Route::MatrixVector { by_columns } => {
                matvec::multiply(product.into(), isa, kernels, by_columns, epilogue);
            }
            Route::Blocked(blocking) => {
                if global::multiply(
                    product,
                    (isa, kernels),
                    blocking,
                    epilogue,
                    self.family,
                    workspace,
                ) {
                    self.may_flush.store(true, Relaxed);
                }
            }
        }
    }

    #[inline(never)]
    fn direct(&self, product: Product<'_, T>, epilogue: &EpilogueOf<'_, T>, ahead: Ahead) {
        let Product { c, a, b, origin } = product;
        let (Some(a), Some(b)) = (a.ready(), b.ready()) else {
            unreachable!("the schedule was made for these operands");
        };
        direct(self.kernels, c.into_sums(), [a, b], epilogue, origin, ahead);
    }

    fn direct_in_passes(
        &self,
        mut product: Product<'_, T>,
        pass: usize,
        epilogue: &EpilogueOf<'_, T>,
    ) {
        let (size, depth, mut beta) = (product.c.size(), product.a.depth(), epilogue.beta());
        for top in (0..depth.max(1)).step_by(pass) {
            let (mut part, steps) = (product.block([0, 0], size), top..top.saturating_add(pass));
            // Only the last pass applies the rest of the epilogue.
            let epilogue = match steps.end < depth {
                true => Epilogue::linear(epilogue.alpha(), beta),
                false => epilogue.with_beta(beta),
            };
            (part.a, part.b, beta) = (part.a.rows(steps.clone()), part.b.rows(steps), Element::ONE);
            self.direct_in_bands(part, &epilogue);
        }
    }

    /// Runs a direct product band by band. Each band prefetches the next band of A.
    fn direct_in_bands(&self, mut product: Product<'_, T>, epilogue: &EpilogueOf<'_, T>) {
        let ([m, n], a) = (product.c.size(), product.a);
        if m <= 2 * BAND {
            return self.direct(product, epilogue, Ahead::NOTHING);
        }
        for corner @ [top, _] in corners([m, n], [BAND, n]) {
            let next = m.min(top + BAND);
            let ahead = self.fetching(a.columns(next, BAND.min(m - next)), [BAND, n]);
            self.direct(product.block(corner, [BAND, n]), epilogue, ahead);
        }
    }

    /// Runs a direct product in two halves. The first prefetches the next product's A, and the
    /// second its B.
    fn direct_before(&self, mut product: Product<'_, T>, next: &Product<'_, T>) {
        let ([m, n], [rows, _]) = (product.c.size(), self.kernels.micro.largest());
        let half = [m.div_ceil(2 * rows) * rows, n];
        for (corner, next) in corners([m, n], half).zip([next.a, next.b]) {
            let ahead = self.fetching(next, half);
            self.direct(product.block(corner, half), self.epilogue, ahead);
        }
    }

    /// Prefetches an operand, if it is one run of memory, while a block of this size is computed.
    fn fetching(&self, side: Side<'_, T>, [m, n]: [usize; 2]) -> Ahead {
        let Source::Matrix(matrix) = side.source else {
            unreachable!("the schedule was made for these operands");
        };
        let [rows, columns] = self.kernels.micro.largest();
        let elements = matrix.as_slice().or(matrix.transposed().as_slice());
        let run = Run {
            start: matrix.as_ptr().cast(),
            bytes: elements.map_or(0, size_of_val),
        };
        Ahead::new(
            run,
            m.div_ceil(rows) * n.div_ceil(columns) * side.depth(),
            0,
        )
    }
}
