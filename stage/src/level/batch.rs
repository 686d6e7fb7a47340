//! The batch level: which thread computes which matrices, or which blocks of one.
//!
//! Threads never share a sum, so their number cannot change a result.
#![allow(unsafe_code)]

use tilewise_core::{Element, Executor, Mnk, Shape};

use super::{EpilogueOf, Product, Source, corners, direct, global, is_summed, matvec};
use crate::error::Result;
use crate::family::Family;
use crate::gemm::{Route, Schedule};
use crate::kernel::{Ahead, Kernels, Run};

/// A batch is cut into this many pieces for each thread, so that a slow thread holds up little.
const PIECES_PER_THREAD: usize = 8;

/// The fewest elements of C for which the next product of a batch is prefetched. Smaller matrices
/// lie so close together that the hardware prefetches them by itself.
const WORTH_FETCHING: usize = 32 * 32;

/// The most axes that a batch has before those of its matrices.
pub(crate) const BATCH_AXES: usize = Shape::MAX_RANK - 2;

/// One of the axes that count a batch's matrices.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchAxis {
    pub(crate) size: usize,
    /// The bytes from one matrix to the next, in C, A and B.
    pub(crate) strides: [isize; 3],
}

/// One product, or many of the same size and layouts.
pub(crate) struct Batch<'a, T: Element> {
    first: Product<'a, T>,
    /// The batch axes, outermost first. Invariant: stepping along them from the first product leads
    /// to products that are borrowed in the same way, and whose outputs share no element.
    axes: &'a [BatchAxis],
}

impl<'a, T: Element> Batch<'a, T> {
    #[inline]
    pub(crate) fn single(first: Product<'a, T>) -> Self {
        Self { first, axes: &[] }
    }

    /// # Safety
    ///
    /// The axes must keep their invariant.
    #[inline]
    pub(crate) unsafe fn new(first: Product<'a, T>, axes: &'a [BatchAxis]) -> Self {
        Self { first, axes }
    }

    #[inline]
    pub(crate) fn first(&self) -> &Product<'a, T> {
        &self.first
    }

    /// The size of each product.
    #[inline]
    pub(crate) fn size(&self) -> Mnk {
        let [m, n] = self.first.c.size();
        Mnk::new(m, n, self.first.a.depth())
    }

    /// The number of products.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// # Safety
    ///
    /// `nth` must be below the count, and no element may be written through two of the products.
    #[inline]
    unsafe fn product(&self, nth: usize) -> Product<'a, T> {
        let [c, a, b] = offsets(self.axes, nth);
        // SAFETY: the invariant, and the caller's promise.
        unsafe {
            let sides = [self.first.a.shifted(a), self.first.b.shifted(b)];
            Product::new(self.first.c.shifted(c), sides)
        }
    }
}

/// The bytes from the first matrices of a batch to the `nth`.
#[inline]
fn offsets(axes: &[BatchAxis], mut nth: usize) -> [isize; 3] {
    let mut offsets = [0; 3];
    for axis in axes.iter().rev() {
        // With this test, a batch that has only one axis needs no division.
        let (outer, index) = if nth < axis.size {
            (0, nth)
        } else {
            (nth / axis.size, nth % axis.size)
        };
        for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
            *offset += index as isize * stride;
        }
        nth = outer;
    }
    offsets
}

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
    let transposed;
    let mut axes = [BatchAxis::default(); BATCH_AXES];
    let mut runner = Runner {
        schedule,
        kernels: Kernels::on(schedule.isa),
        epilogue,
        family,
    };
    let batch = if schedule.transposed {
        transposed = epilogue.transposed();
        runner.epilogue = &transposed;
        for (new, old) in axes.iter_mut().zip(batch.axes) {
            *new = *old;
            new.strides.swap(1, 2);
        }
        Batch {
            first: batch.first.transposed(),
            axes: &axes[..batch.axes.len()],
        }
    } else {
        batch
    };
    runner.deal(batch, workspace, executor);
    Ok(())
}

/// A schedule with all that it needs to run.
struct Runner<'a, T: Element> {
    schedule: &'a Schedule,
    kernels: &'static Kernels<T>,
    /// Transposed if the schedule is.
    epilogue: &'a EpilogueOf<'a, T>,
    family: &'a Family<T::Acc>,
}

impl<T: Element> Runner<'_, T> {
    fn deal(&self, batch: Batch<'_, T>, workspace: &mut [u8], executor: &dyn Executor) {
        let (schedule, [m, n], count) = (self.schedule, batch.first.c.size(), batch.count());
        if m == 0 || n == 0 {
            return;
        }
        if let Some(block) = schedule.task {
            let across = n.div_ceil(block[1]);
            let blocks = m.div_ceil(block[0]) * across;
            share(
                schedule,
                workspace,
                executor,
                count * blocks,
                &|task, workspace| {
                    let corner = [task % blocks / across * block[0], task % across * block[1]];
                    // SAFETY: each task writes only its own block.
                    let mut product = unsafe { batch.product(task / blocks) };
                    self.task(product.block(corner, block), workspace);
                },
            );
        } else if count == 1 {
            self.task(batch.first, workspace);
        } else {
            let fetches = matches!(schedule.route, Route::Direct) && m * n >= WORTH_FETCHING;
            let step = count.div_ceil(schedule.threads * PIECES_PER_THREAD);
            share(
                schedule,
                workspace,
                executor,
                count.div_ceil(step),
                &|piece, workspace| {
                    let end = count.min((piece + 1) * step);
                    for nth in piece * step..end {
                        // SAFETY: each piece writes only its own matrices, one at a time.
                        let product = unsafe { batch.product(nth) };
                        if const { is_summed::<T>() } && fetches && nth + 1 < end {
                            // SAFETY: as above.
                            self.direct_before(product, &unsafe { batch.product(nth + 1) });
                        } else {
                            self.task(product, workspace);
                        }
                    }
                },
            );
        }
    }

    #[inline(never)]
    fn task(&self, product: Product<'_, T>, workspace: &mut [u8]) {
        let (isa, kernels, epilogue) = (self.schedule.isa, self.kernels, self.epilogue);
        match &self.schedule.route {
            Route::Direct if const { is_summed::<T>() } => self.direct(product, Ahead::NOTHING),
            Route::Direct => unreachable!("a narrow operand needs converting"),
            &Route::MatrixVector { by_columns } => {
                matvec::multiply(product, isa, kernels, by_columns, epilogue);
            }
            Route::Blocked(blocking) => {
                global::multiply(product, isa, blocking, epilogue, self.family, workspace);
            }
        }
    }

    #[inline(never)]
    fn direct(&self, Product { c, a, b, origin }: Product<'_, T>, ahead: Ahead) {
        let (Some(a), Some(b)) = (a.ready(), b.ready()) else {
            unreachable!("the schedule was made for these operands");
        };
        direct(
            self.kernels,
            c.into_sums(),
            [a, b],
            self.epilogue,
            origin,
            ahead,
        );
    }

    /// Runs a direct product in two halves. The first prefetches the next product's A, and the
    /// second its B.
    fn direct_before(&self, mut product: Product<'_, T>, next: &Product<'_, T>) {
        let ([m, n], [rows, columns]) = (product.c.size(), self.kernels.micro.largest());
        let bands = m.div_ceil(2 * rows);
        let steps = bands * n.div_ceil(columns) * product.a.staged_depth();
        let half = [bands * rows, n];
        for (corner, next) in corners([m, n], half).zip([&next.a, &next.b]) {
            let Source::Matrix(next) = next.source else {
                unreachable!("the schedule was made for these operands");
            };
            let elements = next.as_slice().or(next.transposed().as_slice());
            let run = Run {
                start: next.as_ptr().cast(),
                bytes: elements.map_or(0, size_of_val),
            };
            self.direct(product.block(corner, half), Ahead::new(run, steps, 0));
        }
    }
}

/// Calls `work` with each number below `tasks`, and with its thread's part of the workspace.
fn share(
    schedule: &Schedule,
    mut workspace: &mut [u8],
    executor: &dyn Executor,
    tasks: usize,
    work: &(dyn Fn(usize, &mut [u8]) + Sync),
) {
    let bytes = schedule.bytes_per_thread;
    let parts = (0..schedule.threads).map_while(move |_| workspace.split_off_mut(..bytes));
    executor.for_each_with(parts, 0..tasks, |part, task| work(task, part));
}
