//! Where a caller lends a job on its own stack to a pool's helpers.
#![allow(unsafe_code)]

use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};
use std::boxed::Box;
use std::panic::catch_unwind;
use std::sync::{Mutex, PoisonError};

type Panic = Box<dyn Any + Send>;

/// A caller's work, and room for a helper's panic.
pub(super) struct Job<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Panic>>,
}

impl<'a> Job<'a> {
    pub(super) fn new(work: &'a (dyn Fn() + Sync)) -> Self {
        Self {
            work,
            panic: Mutex::new(None),
        }
    }

    pub(super) fn into_panic(self) -> Option<Panic> {
        self.panic
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(self.work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

// The fields of a slot's state. They share one atomic word, so that a helper takes a place and
// counts itself as running in a single step. The caller therefore cannot close the slot between the
// two, and miss a helper that it must wait for.

/// How many more helpers may enter.
const PLACES: u32 = (1 << 15) - 1;
/// The unit in which the helpers that are running the job are counted.
const HELPER: u32 = 1 << 15;
const HELPERS: u32 = PLACES * HELPER;
/// The caller sleeps until the last helper has left.
const CALLER_SLEEPS: u32 = 1 << 30;
const TAKEN: u32 = 1 << 31;

/// Holds one job at a time. It has its cache lines to itself, since every helper watches it.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Slot {
    state: AtomicU32,
    /// Invariant: this points to a live [`Job`] while a helper may enter or is running the job.
    job: AtomicPtr<()>,
}

impl Slot {
    pub(super) const MOST_HELPERS: usize = PLACES as usize;

    /// Offers the job to up to `places` helpers. Returns `false` if the slot is already taken.
    ///
    /// # Safety
    ///
    /// If this returns `true`, the job must stay where it is until the slot has been closed and is
    /// empty.
    pub(super) unsafe fn post(&self, job: &Job<'_>, places: usize) -> bool {
        let is_ours = self
            .state
            .compare_exchange(0, TAKEN, SeqCst, Relaxed)
            .is_ok();
        if is_ours {
            self.job
                .store(ptr::from_ref(job).cast_mut().cast(), Relaxed);
            self.state.store(TAKEN | (places as u32 & PLACES), SeqCst);
        }
        is_ours
    }

    /// Lets no more helpers in.
    pub(super) fn close(&self) {
        self.state.fetch_and(!PLACES, SeqCst);
    }

    /// Makes the last helper to leave report that the caller must be woken.
    pub(super) fn ask_for_waking(&self) {
        self.state.fetch_or(CALLER_SLEEPS, SeqCst);
    }

    /// Frees a slot that is closed and empty for another job.
    pub(super) fn release(&self) {
        self.state.store(0, SeqCst);
    }

    pub(super) fn has_place(&self) -> bool {
        self.state.load(SeqCst) & PLACES != 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.load(SeqCst) & HELPERS == 0
    }

    /// How many helpers the job can use: those that are running it, plus the free places.
    pub(super) fn demand(&self) -> usize {
        let state = self.state.load(SeqCst);
        ((state & PLACES) + (state & HELPERS) / HELPER) as usize
    }

    /// Runs the job and returns whether the caller must be woken, or `None` if there is no free
    /// place.
    pub(super) fn help(&self) -> Option<bool> {
        let enter = |state| (state & PLACES != 0).then(|| state - 1 + HELPER);
        self.state.fetch_update(SeqCst, SeqCst, enter).ok()?;
        // SAFETY: this helper is counted in the state, so by the invariant the job is live.
        unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() }.run();
        // A job returns when it has no work left to hand out, so nobody else need enter. Closing
        // the slot also keeps this helper from running the job twice.
        if self.has_place() {
            self.close();
        }
        let state = self.state.fetch_sub(HELPER, SeqCst);
        Some(state & (HELPERS | CALLER_SLEEPS) == HELPER | CALLER_SLEEPS)
    }
}
