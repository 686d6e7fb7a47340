//! Where a caller lends a job on its own stack to a pool's helpers.
//!
//! A job has numbered seats, and whoever takes a seat runs the job for that number. Each seat has
//! cache lines of its own, so helpers that take different seats never wait for one another.
#![allow(unsafe_code)]

use core::any::Any;
use core::cell::UnsafeCell;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::boxed::Box;
use std::panic::catch_unwind;
use std::sync::{Mutex, PoisonError};

use super::Apart;

type Panic = Box<dyn Any + Send>;

/// A caller's work, which is given the number of a seat.
pub(super) type Job<'a> = dyn Fn(usize) + Sync + 'a;

/// One posting of a job: its serial number within the slot, and below that its number of seats.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Offer(u64);

impl Offer {
    const SEAT_BITS: u32 = 15;
    pub(super) const MOST_SEATS: usize = (1 << Self::SEAT_BITS) - 1;

    fn next(self, seats: usize) -> Self {
        Self((self.serial() + 1) << Self::SEAT_BITS | seats as u64)
    }

    fn serial(self) -> u64 {
        self.0 >> Self::SEAT_BITS
    }

    /// The number of seats. The first is the caller's.
    pub(super) fn seats(self) -> usize {
        self.0 as usize & Self::MOST_SEATS
    }
}

/// The serial numbers of the last offers for which a seat was taken, and finished. They only ever
/// rise, so a helper that comes late to an old offer finds the seat taken.
///
/// A waiting caller reads only `finished`. So `taken` stays in the cache of the seat's owner, which
/// saves it a miss of 0.1 to 0.25 µs on Sapphire Rapids.
#[derive(Default)]
struct Seat {
    taken: Apart<AtomicU64>,
    finished: Apart<AtomicU64>,
}

/// What every helper watches. Reading a line that another core has written takes about 0.1 µs, so
/// the way to the job is on the same line as the offer.
#[derive(Default)]
struct Notice {
    offer: AtomicU64,
    /// Invariant: this points to a live job, and is not written, from when an offer is made until
    /// all its seats are finished.
    job: UnsafeCell<Option<*const Job<'static>>>,
    caller_sleeps: AtomicBool,
}

// SAFETY: the job is `Sync`, and the pointer to it is read only while the invariant holds it still.
unsafe impl Sync for Notice {}
// SAFETY: as above.
unsafe impl Send for Notice {}

/// Holds one job at a time.
pub(super) struct Slot {
    /// How many helpers the job can use, or zero if the slot is free.
    demand: Apart<AtomicUsize>,
    notice: Apart<Notice>,
    /// The job's first panic.
    panic: Apart<Mutex<Option<Panic>>>,
    seats: Box<[Seat]>,
}

impl Slot {
    pub(super) fn new(seats: usize) -> Self {
        Self {
            demand: Apart::default(),
            notice: Apart::default(),
            panic: Apart::default(),
            seats: (0..seats).map(|_| Seat::default()).collect(),
        }
    }

    /// Offers the job, which has at least two `seats`. Returns `None` if the slot holds another.
    ///
    /// # Safety
    ///
    /// If this returns an offer, the job must stay where it is, and the slot must not be released,
    /// until the offer [is finished](Self::is_finished).
    pub(super) unsafe fn post(&self, job: &Job<'_>, seats: usize) -> Option<Offer> {
        let (demand, notice) = (&self.demand.0, &self.notice.0);
        demand
            .compare_exchange(0, seats - 1, SeqCst, Relaxed)
            .ok()?;
        let offer = self.offer().next(seats);
        // SAFETY: the last offer is finished, so nothing reads the pointer. The caller's promise
        // stands in for the lifetime.
        unsafe { *notice.job.get() = Some(core::mem::transmute::<&Job<'_>, &Job<'static>>(job)) };
        notice.offer.store(offer.0, SeqCst);
        Some(offer)
    }

    /// Frees the slot for another job, and returns the first panic of the last.
    pub(super) fn release(&self) -> Option<Panic> {
        let panic = self
            .panic
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        self.demand.0.store(0, SeqCst);
        panic
    }

    /// Runs the job for `seat`, and never unwinds.
    pub(super) fn run(&self, job: &Job<'_>, seat: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(seat))) {
            let mut first = self.panic.0.lock().unwrap_or_else(PoisonError::into_inner);
            first.get_or_insert(panic);
        }
    }

    pub(super) fn demand(&self) -> usize {
        self.demand.0.load(SeqCst)
    }

    /// The latest offer, which may be finished.
    pub(super) fn offer(&self) -> Offer {
        Offer(self.notice.0.offer.load(SeqCst))
    }

    /// Runs the job for `seat`, unless another thread has taken it. Says whether it did.
    pub(super) fn take(&self, offer: Offer, seat: usize) -> bool {
        assert!((1..offer.seats()).contains(&seat));
        let (Seat { taken, finished }, serial) = (&self.seats[seat], offer.serial());
        let claim = |old| (old < serial).then_some(serial);
        let is_ours = taken.0.fetch_update(SeqCst, SeqCst, claim).is_ok();
        if is_ours {
            // SAFETY: this seat is not finished, so by the invariant the job is live.
            let job = unsafe { (*self.notice.0.job.get()).map(|job| &*job) };
            job.into_iter().for_each(|job| self.run(job, seat));
            finished.0.store(serial, SeqCst);
        }
        is_ours
    }

    /// Takes every seat that is still free, and says whether there was one.
    pub(super) fn take_the_rest(&self, offer: Offer) -> bool {
        (1..offer.seats()).fold(false, |any, seat| self.take(offer, seat) | any)
    }

    /// Whether every seat but the caller's is finished.
    pub(super) fn is_finished(&self, offer: Offer) -> bool {
        // Reading on past an unfinished seat lets the cache misses overlap.
        let seats = self.seats[1..offer.seats()].iter();
        let finished = seats.filter(|seat| seat.finished.0.load(SeqCst) == offer.serial());
        finished.count() == offer.seats() - 1
    }

    /// Whether a helper that finishes a seat must wake the caller.
    pub(super) fn caller_sleeps(&self) -> &AtomicBool {
        &self.notice.0.caller_sleeps
    }
}
