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
use crate::kernel::{Ahead, Finish, Kernels, TileProduct};

/// A batch is cut into this many pieces for each thread, so that a slow thread holds up little.
const PIECES_PER_THREAD: usize = 8;

/// The smallest products: one call of the micro-kernels on the caller's own matrices.
///
/// Says whether it ran, which it does only if they can read and write the matrices as they are.
#[inline(always)]
pub(crate) fn direct<T: Element, O: Element<Acc = T::Acc>>(
    kernels: &Kernels<T>,
    product: &mut Product<'_, T, O>,
    epilogue: &EpilogueOf<'_, T>,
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
        ahead: Ahead::NOTHING,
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
        mut product: Product<'_, T, O>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        if self.schedule.transposed {
            product = product.transposed();
        }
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
        let run = |(c, a, b): Batch<'_, T, O>, workspace: &mut [u8], executor: &dyn Executor| {
            for ((c, a), b) in c
                .into_matrices()
                .zip(a.into_matrices())
                .zip(b.into_matrices())
            {
                self.matrix(product((c, a, b)), workspace, executor);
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

    fn task(&self, mut product: Product<'_, T, O>, workspace: &mut [u8]) {
        match &self.schedule.route {
            Route::Direct => {
                let ran = direct(self.kernels, &mut product, &self.epilogue);
                assert!(ran, "the schedule was made for these layouts");
            }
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
