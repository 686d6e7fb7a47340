//! The batch level: which thread computes which matrices, or which blocks of one.
//!
//! Threads never share a sum, so their number cannot change a result.

use core::marker::PhantomData;

use tilewise_core::{
    Arena, Element, Executor, MatrixView, MatrixViewMut, Serial, TensorView, TensorViewMut,
};

use super::{Blocking, EpilogueOf, Product, Stages, matvec};
use crate::LoadStageFamily;
use crate::error::Result;
use crate::gemm::{Route, Schedule};
use crate::kernel::{Ahead, Finish, Kernels, Run, TileProduct};

/// A batch is cut into this many pieces for each thread, so that a slow thread holds up little.
const PIECES_PER_THREAD: usize = 8;

/// Smaller outputs lie so close together that the CPU fetches the next product by itself.
const WORTH_FETCHING: usize = 32 * 32;

/// The smallest products: one call of the micro-kernels on the caller's own matrices.
///
/// Says whether it ran, which it does only if they can read and write the matrices as they are.
#[inline(always)]
pub(crate) fn direct<T: Element, O: Element<Acc = T::Acc>>(
    kernels: &Kernels<T>,
    product: &mut Product<'_, T, O>,
    epilogue: &EpilogueOf<'_, T>,
    ahead: Ahead,
) -> bool {
    let c = product.c.view_mut().downcast();
    let (Ok(mut c), Some(a), Some(b)) = (c, product.a.ready(), product.b.ready()) else {
        return false;
    };
    if !(b.has_contiguous_rows() && c.has_contiguous_rows()) {
        return false;
    }
    kernels.micro.multiply(TileProduct {
        c: c.view_mut(),
        a: a.transposed(),
        b,
        alpha: epilogue.alpha(),
        beta: epilogue.beta(),
        ahead,
    });
    if !epilogue.is_linear() {
        kernels.finish(Finish {
            values: c,
            epilogue,
            origin: product.origin,
        });
    }
    true
}

/// A schedule with all that it needs to run.
pub(crate) struct Runner<'a, T: Element, O: Element, F> {
    schedule: &'a Schedule,
    kernels: &'static Kernels<T>,
    writer: &'static Kernels<O>,
    /// Transposed if the schedule is.
    epilogue: EpilogueOf<'a, T>,
    family: PhantomData<fn() -> F>,
}

impl<'a, T: Element, O: Element<Acc = T::Acc>, F: LoadStageFamily> Runner<'a, T, O, F> {
    /// Tries the family's stages first, so that nothing fails once the output is being written.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn new(
        schedule: &'a Schedule,
        epilogue: &EpilogueOf<'a, T>,
        workspace: &mut [u8],
    ) -> Result<Self> {
        let kernels = Kernels::on(schedule.isa);
        if let Route::Blocked(blocking) = &schedule.route {
            let arena = Arena::new(&mut workspace[..schedule.bytes_per_thread]);
            Stages::<T, F>::create(blocking, kernels, &arena)?.check()?;
        }
        Ok(Self {
            schedule,
            kernels,
            writer: Kernels::on(schedule.isa),
            epilogue: if schedule.transposed {
                epilogue.transposed()
            } else {
                *epilogue
            },
            family: PhantomData,
        })
    }

    /// Computes one matrix.
    pub(crate) fn matrix(
        &self,
        product: Product<'_, T, O>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        let product = self.oriented(product);
        match self.schedule.task {
            None => self.task(product, workspace),
            Some(size) => executor.for_each_with(
                self.shares(workspace),
                product.blocks(size),
                |share, block| {
                    self.task(block, share);
                },
            ),
        }
    }

    /// Computes a batch whose three tensors have the same leading axes. `product` makes a product
    /// of three matrices.
    pub(crate) fn batch(
        &self,
        (c, a, b): Batch<'_, T, O>,
        product: impl for<'m> Fn(Matrices<'m, T, O>) -> Product<'m, T, O> + Sync,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        let fetches = matches!(self.schedule.route, Route::Direct) && self.schedule.task.is_none();
        let run = |(c, a, b): Batch<'_, T, O>, workspace: &mut [u8], executor: &dyn Executor| {
            let mut operands = a.into_matrices().zip(b.into_matrices()).peekable();
            for c in c.into_matrices() {
                let Some((a, b)) = operands.next() else { break };
                match operands.peek() {
                    Some(&next) if fetches && c.rows() * c.columns() >= WORTH_FETCHING => {
                        self.direct_before(product((c, a, b)), next.into());
                    }
                    _ => self.matrix(product((c, a, b)), workspace, executor),
                }
            }
        };
        let shape = c.shape();
        let longest = (0..shape.rank() - 2).max_by_key(|&axis| shape[axis]);
        let Some(axis) =
            longest.filter(|_| self.schedule.task.is_none() && self.schedule.threads > 1)
        else {
            return run((c, a, b), workspace, executor);
        };
        let step = shape[axis].div_ceil(self.schedule.threads * PIECES_PER_THREAD);
        let mut rest = Some((c, a, b));
        let pieces = core::iter::from_fn(move || {
            let (c, a, b) = rest.take().filter(|(c, ..)| c.shape()[axis] > 0)?;
            let index = step.min(c.shape()[axis]);
            let (c, a, b) = (
                c.split_at(axis, index).ok()?,
                a.split_at(axis, index).ok()?,
                b.split_at(axis, index).ok()?,
            );
            rest = Some((c.1, a.1, b.1));
            Some((c.0, a.0, b.0))
        });
        executor.for_each_with(self.shares(workspace), pieces, |share, piece| {
            run(piece, share, &Serial);
        });
    }

    /// Each thread's part of the workspace.
    fn shares<'w>(
        &self,
        mut workspace: &'w mut [u8],
    ) -> impl Iterator<Item = &'w mut [u8]> + use<'w, T, O, F> {
        let bytes = self.schedule.bytes_per_thread;
        (0..self.schedule.threads).map_while(move |_| workspace.split_off_mut(..bytes))
    }

    fn direct(&self, mut product: Product<'_, T, O>, ahead: Ahead) {
        let ran = direct(self.kernels, &mut product, &self.epilogue, ahead);
        assert!(ran, "the schedule was made for these layouts");
    }

    /// A direct product in two halves, which fetch the next product's A and its B.
    fn direct_before(&self, product: Product<'_, T, O>, next: [MatrixView<'_, T>; 2]) {
        let product = self.oriented(product);
        let ([m, n], [rows, columns]) = (product.c.size(), self.kernels.micro.largest());
        let bands = m.div_ceil(2 * rows);
        let steps = bands * n.div_ceil(columns) * product.a.staged_depth();
        for (half, next) in product.blocks([bands * rows, n]).zip(next) {
            let elements = next.as_slice().or(next.transposed().as_slice());
            let run = Run {
                start: next.as_ptr().cast(),
                bytes: elements.map_or(0, size_of_val),
            };
            self.direct(half, Ahead::new(run, steps, 0));
        }
    }

    fn oriented<'p>(&self, product: Product<'p, T, O>) -> Product<'p, T, O> {
        if self.schedule.transposed {
            product.transposed()
        } else {
            product
        }
    }

    fn task(&self, product: Product<'_, T, O>, workspace: &mut [u8]) {
        match &self.schedule.route {
            Route::Direct => self.direct(product, Ahead::NOTHING),
            &Route::MatrixVector { by_columns } => {
                matvec::multiply(
                    product,
                    (self.kernels, self.writer),
                    by_columns,
                    &self.epilogue,
                );
            }
            Route::Blocked(blocking) => self.blocked(blocking, product, workspace),
        }
    }

    /// Out of line, so that only the route that has stages keeps them on the stack.
    #[inline(never)]
    fn blocked(&self, blocking: &Blocking, product: Product<'_, T, O>, workspace: &mut [u8]) {
        let arena = Arena::new(workspace);
        Stages::<T, F>::create(blocking, self.kernels, &arena)
            .expect("the family made the same stages when the product began")
            .multiply(product, self.writer, &self.epilogue);
    }
}

type Batch<'a, T, O> = (TensorViewMut<'a, O>, TensorView<'a, T>, TensorView<'a, T>);
type Matrices<'a, T, O> = (MatrixViewMut<'a, O>, MatrixView<'a, T>, MatrixView<'a, T>);
