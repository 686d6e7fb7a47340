//! Where a product passes from its caller's generic code into code that this crate has compiled.

use core::any::Any;

use tilewise_core::{Element, Executor, with_dtype};

use super::problem::Problem;
use super::schedule::{Resources, Types};
use super::{PlanOptions, Schedule};
use crate::error::Result;
use crate::family::Family;
use crate::kernel::{Kernels, Panels};
use crate::level::batch::Batch;
use crate::level::{EpilogueOf, runner};

type Run<T> = fn(
    Batch<'_, T>,
    &Schedule,
    &EpilogueOf<'_, T>,
    &Family<<T as Element>::Acc>,
    &mut [u8],
    &dyn Executor,
) -> Result<()>;

/// The entry to the loops of a product of `T`s. A program links only the drivers of the types that
/// it uses.
pub(super) struct Driver<T: Element> {
    /// [`runner::run`].
    pub(super) run: Run<T>,
}

impl<T: Element> Driver<T> {
    #[inline(always)]
    pub(super) fn get() -> &'static Self {
        let driver = with_dtype!(T::DTYPE, E => {
            #[inline(never)]
            fn driver() -> &'static Driver<E> {
                &Driver { run: runner::run::<E> }
            }
            driver() as &dyn Any
        });
        driver.downcast_ref().expect("it is the driver of `T`")
    }
}

/// What a schedule needs to know of `T` and of a family.
#[inline]
pub(super) fn types<T: Element>(family: &Family<T::Acc>) -> Types {
    Types {
        geometry: |isa, extension| Kernels::<T>::with(isa, extension).geometry(),
        panel_bytes: |size, width| Panels::<T>::room(size, width).saturating_mul(size_of::<T>()),
        arena_bytes: family.arena_bytes,
    }
}

/// [`GemmOptions`](super::GemmOptions), less the family.
pub(super) struct Setting<'a> {
    pub(super) executor: &'a dyn Executor,
    pub(super) workspace: Option<&'a mut [u8]>,
    pub(super) plan: Option<&'a PlanOptions>,
}

impl Setting<'_> {
    pub(super) fn reborrow(&mut self) -> Setting<'_> {
        Setting {
            executor: self.executor,
            workspace: self.workspace.as_deref_mut(),
            plan: self.plan,
        }
    }

    /// The most bytes of workspace that there can be.
    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        let heap = if cfg!(feature = "alloc") {
            usize::MAX
        } else {
            0
        };
        self.workspace.as_deref().map_or(heap, <[u8]>::len)
    }

    /// Calls `work` with the caller's workspace, or else with so many bytes of the heap.
    #[inline(always)]
    pub(super) fn in_workspace(
        self,
        _bytes: usize,
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        #[cfg(feature = "alloc")]
        let mut allocated;
        work(match self.workspace {
            Some(workspace) => workspace,
            #[cfg(feature = "alloc")]
            None => {
                allocated = super::scratch::Scratch::of(_bytes)?;
                &mut allocated[..]
            }
            #[cfg(not(feature = "alloc"))]
            None => &mut [],
        })
    }
}

/// Schedules a batch and runs it.
#[inline(never)]
pub(super) fn run_once<T: Element>(
    batch: Batch<'_, T>,
    epilogue: &EpilogueOf<'_, T>,
    family: &Family<T::Acc>,
    setting: Setting<'_>,
) -> Result<()> {
    let executor = setting.executor;
    let resources = Resources {
        threads: executor.threads(),
        bytes: setting.room(),
    };
    let plan = setting.plan.unwrap_or(const { &PlanOptions::new() });
    let schedule = Schedule::new(Problem::of(&batch), types::<T>(family), plan, resources)?;
    setting.in_workspace(schedule.bytes(), |workspace| {
        (Driver::get().run)(batch, &schedule, epilogue, family, workspace, executor)
    })
}
