//! The batch level: which thread computes which matrices, or which parts of one.
//!
//! Which terms are added in which order never depends on the threads, so their number cannot change
//! a result.
#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tilewise_core::{Element, Executor, MatrixView};

use super::batch::{BATCH_AXES, Batch, BatchAxis};
use super::task::Worker;
use super::{EpilogueOf, Product, Source, aligned, apart, global, matrix, padded_stride};
use crate::error::Result;
use crate::family::Family;
use crate::gemm::{Route, Schedule, Split};
use crate::kernel::{Kernels, LeastExponent, Output, Scan};

/// A batch is cut into this many pieces for each thread, so that a slow thread holds up little.
const PIECES_PER_THREAD: usize = 8;

/// The fewest sums of slices that are worth another thread to add up.
const SUMS_PER_THREAD: usize = 4096;

/// Computes a batch by a schedule that was made for it.
///
/// # Errors
///
/// If the family cannot make the stages. That is tried first, so the output is then untouched.
pub(crate) fn run<T: Element>(
    batch: Batch<'_, T>,
    schedule: &Schedule,
    epilogue: &EpilogueOf<'_, T>,
    family: &Family<T::Acc>,
    workspace: &mut [u8],
    executor: &dyn Executor,
) -> Result<()> {
    if let Route::Blocked(blocking) = &schedule.route {
        global::check(
            blocking,
            family,
            &mut workspace[..schedule.bytes_per_thread],
        )?;
    }
    if batch.first().c.size().contains(&0) {
        return Ok(());
    }
    let (transposed, mut axes);
    let (batch, epilogue) = if schedule.transposed {
        (transposed, axes) = (epilogue.transposed(), [BatchAxis::default(); BATCH_AXES]);
        (batch.transposed(&mut axes), &transposed)
    } else {
        (batch, epilogue)
    };
    let mut runner = Runner {
        batch,
        executor,
        worker: Worker {
            schedule,
            kernels: Kernels::with(schedule.isa, schedule.extension),
            epilogue,
            family,
            may_flush: AtomicBool::new(false),
        },
    };
    // Packing finds out whether the kernels may flush a subnormal, and the product is then done
    // again without them. That needs C's old values if they count, so it must then know beforehand.
    if runner.worker.kernels.flushes() && matches!(schedule.route, Route::Blocked(_)) {
        if epilogue.beta() != Element::ZERO {
            runner.scan();
        }
        if !runner.worker.may_flush.load(Relaxed) {
            runner.deal(workspace);
        }
        if !runner.worker.may_flush.load(Relaxed) {
            return Ok(());
        }
        runner.worker.kernels = Kernels::on(schedule.isa);
    }
    runner.deal(workspace);
    Ok(())
}

struct Runner<'a, T: Element> {
    batch: Batch<'a, T>,
    executor: &'a dyn Executor,
    worker: Worker<'a, T>,
}

impl<T: Element> Runner<'_, T> {
    #[inline(never)]
    fn deal(&self, workspace: &mut [u8]) {
        let (schedule, count) = (self.worker.schedule, self.batch.count());
        let (shared, workspace) = workspace.split_at_mut(schedule.shared_bytes);
        // SAFETY: each use below stays under the count, and gives no element to two threads.
        let product = |nth| unsafe { self.batch.product(nth) };
        match schedule.split {
            Split::Matrices if count == 1 => self.worker.run(product(0), workspace),
            Split::Matrices => self.share_products(workspace, &|products, workspace| {
                // SAFETY: each thread has products of its own.
                unsafe { self.worker.run_each(&self.batch, products, workspace) }
            }),
            Split::Blocks(block) => self.share_blocks(count, block, workspace, &product),
            Split::Slices(block) => {
                (0..count).for_each(|nth| self.slices(product(nth), block, shared, workspace));
            }
            Split::Panels(_block) => {
                #[cfg(feature = "alloc")]
                (0..count).for_each(|nth| self.panels(product(nth), _block, shared, workspace));
            }
        }
    }

    /// Finds out whether the kernels could flush a subnormal in any of the products.
    fn scan(&self) {
        let (Worker { kernels, .. }, [m, n]) = (&self.worker, self.batch.first().c.size());
        let least = |source: Source<'_, T>| -> LeastExponent {
            match source {
                Source::Matrix(matrix) => kernels.scan(Scan(matrix)),
                Source::Panels(panels) => panels.least,
            }
        };
        // Every row of A meets every column of B in some block, so any blocks give the same answer.
        let block = self.worker.schedule.split.block().unwrap_or([m, n]);
        let (blocks, corner) = grid([m, n], block);
        self.share(&mut [], self.batch.count() * blocks, &|task, _| {
            // SAFETY: the product exists, and nothing is written through it.
            let mut product = unsafe { self.batch.product(task / blocks) };
            let Product { a, b, .. } = product.block(corner(task), block);
            if least(a.source).may_flush(least(b.source)) {
                self.worker.may_flush.store(true, Relaxed);
            }
        });
    }

    /// Calls `work` with ranges that cover the batch.
    fn share_products(
        &self,
        workspace: &mut [u8],
        work: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
    ) {
        let (count, threads) = (self.batch.count(), self.worker.schedule.threads);
        let step = count.div_ceil(if threads > 1 {
            threads * PIECES_PER_THREAD
        } else {
            1
        });
        self.share(workspace, count.div_ceil(step), &|piece, workspace| {
            work(piece * step..count.min((piece + 1) * step), workspace);
        });
    }

    /// Computes each block of `count` products as a task of its own.
    fn share_blocks<'p>(
        &self,
        count: usize,
        block: [usize; 2],
        workspace: &mut [u8],
        product: &(dyn Fn(usize) -> Product<'p, T> + Sync),
    ) {
        let (blocks, corner) = grid(self.batch.first().c.size(), block);
        self.share(workspace, count * blocks, &|task, workspace| {
            let mut product = product(task / blocks);
            self.worker
                .run(product.block(corner(task), block), workspace);
        });
    }

    /// Has the threads pack B together, and then compute the blocks from those panels.
    #[cfg(feature = "alloc")]
    fn panels(
        &self,
        mut product: Product<'_, T>,
        block: [usize; 2],
        shared: &mut [u8],
        workspace: &mut [u8],
    ) {
        use super::panels;

        let (Worker { schedule, .. }, elements) = (&self.worker, aligned::<T>(shared));
        let Source::Matrix(b) = product.b.source else {
            unreachable!("the schedule was made for these operands");
        };
        // The panels suit the schedule's own kernels, even if others now stand in for them.
        let kernels = Kernels::with(schedule.isa, schedule.extension);
        let (width, team) = (
            kernels.micro.largest()[1],
            (self.executor, schedule.threads),
        );
        let least = panels::fill(elements, (b, width), kernels, team);
        let mut product = product.block([0, 0], product.c.size());
        product.b.source = Source::Panels(panels::view(elements, b.size(), width, least));
        // SAFETY: each task writes only its own block.
        self.share_blocks(1, block, workspace, &|_| unsafe { product.shifted([0; 3]) });
    }

    /// Sums each block of each slice as a task of its own, and then adds the slices up.
    fn slices(
        &self,
        product: Product<'_, T>,
        block: [usize; 2],
        shared: &mut [u8],
        workspace: &mut [u8],
    ) {
        let (
            Worker {
                schedule, epilogue, ..
            },
            size @ [m, n],
        ) = (&self.worker, product.c.size());
        let (slice, stride) = (schedule.slice, padded_stride(n, size_of::<T::Acc>()));
        let slices = product.a.depth().div_ceil(slice);
        let room = &mut aligned::<T::Acc>(shared)[..slices * m * stride];
        {
            // The slices' sums lie one below another.
            let all = Output::new(matrix(room, [slices * m, n], stride));
            let (blocks, corner) = grid(size, block);
            self.share(workspace, slices * blocks, &|task, workspace| {
                let (nth, top) = (task / blocks, task / blocks * slice);
                let sides = [product.a, product.b].map(|side| side.rows(top..top + slice));
                // SAFETY: each task writes only its own block of its own slice.
                let mut all = unsafe { all.shifted(0) };
                let mut part = Product::new(all.block(nth * m..(nth + 1) * m, 0..n), sides);
                self.worker.sum(part.block(corner(task), block), workspace);
            });
        }
        let room = MatrixView::row_major(&*room, slices, m * stride).expect("it has that size");
        let (pieces, corner) = grid(size, [1, apart::PIECE]);
        let threads = (slices * m * n / SUMS_PER_THREAD).clamp(1, schedule.threads);
        let step = pieces.div_ceil(threads);
        self.share(&mut [], pieces.div_ceil(step), &|task, _| {
            for origin @ [row, left] in (task * step..pieces.min((task + 1) * step)).map(&corner) {
                // SAFETY: each task writes only its own pieces.
                let mut c = unsafe { product.c.shifted(0) };
                let (c, start) = (
                    c.block(row..row + 1, left..left + apart::PIECE),
                    row * stride + left,
                );
                let sums = room.block(0..slices, start..start + c.size()[1]);
                apart::add_slices(c, sums, schedule.isa, epilogue, origin);
            }
        });
    }

    /// Calls `work` with each number below `tasks`, and with a thread's part of the workspace if it
    /// is given any. Where it can, it gives a task to the thread that had it in the last product,
    /// whose cache may still hold its operands.
    fn share(
        &self,
        mut workspace: &mut [u8],
        tasks: usize,
        work: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) {
        let (Schedule { threads, .. }, executor) = (*self.worker.schedule, self.executor);
        let bytes = self.worker.schedule.bytes_per_thread.min(workspace.len());
        if bytes == 0 && (tasks <= threads || threads == executor.threads()) {
            executor.for_each_number(tasks, &|task| work(task, &mut []));
        } else if tasks <= threads {
            let parts = workspace.chunks_mut(bytes).take(tasks).enumerate();
            executor.for_each_pinned(parts, |(task, part)| work(task, part));
        } else {
            let part = move |_| workspace.split_off_mut(..bytes).unwrap_or_default();
            let parts = (0..threads).map(part);
            executor.for_each_number_with(parts, tasks, |part, task| work(task, part));
        }
    }
}

/// How many blocks cover a matrix, and the corner of each. The numbers start again after the last.
fn grid([m, n]: [usize; 2], block: [usize; 2]) -> (usize, impl Fn(usize) -> [usize; 2] + Sync) {
    let across = n.div_ceil(block[1]);
    let blocks = m.div_ceil(block[0]) * across;
    (blocks, move |nth| {
        [nth % blocks / across * block[0], nth % across * block[1]]
    })
}
