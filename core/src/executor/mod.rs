//! Threads, handed in by the caller.

#[cfg(feature = "std")]
mod pool;
#[cfg(feature = "std")]
mod runs;
#[cfg(feature = "std")]
mod scoped;
#[cfg(feature = "std")]
mod slot;

use core::fmt::Debug;

#[cfg(feature = "std")]
pub use pool::ThreadPool;
#[cfg(feature = "std")]
pub use scoped::ScopedThreads;

/// Lends threads to a product. Implement it to run tilewise on your own pool or RTOS tasks.
///
/// Kernels call [`for_each`](#method.for_each) on a `&dyn Executor`; threads pull work from a
/// shared queue, so no result depends on how many of them turn up.
pub trait Executor: Debug + Sync {
    /// How many threads can run at once, the calling one included.
    fn threads(&self) -> usize;

    /// Calls `job` once on each of up to `workers` threads, and waits for all the calls.
    ///
    /// A call of `job` returns only when no work is left to hand out. So once any call has
    /// returned, the calls that have not started may be skipped.
    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync));

    /// The pool whose threads these are, if any. An executor that only wraps a pool should name it,
    /// so that repeated work can [keep to its threads](#method.for_each_number).
    #[cfg(feature = "std")]
    fn pool(&self) -> Option<&ThreadPool> {
        None
    }
}

/// Runs everything on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Executor for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn broadcast(&self, _workers: usize, job: &(dyn Fn() + Sync)) {
        job();
    }
}

#[cfg(feature = "std")]
impl<E: Executor + Send + ?Sized> Executor for std::sync::Arc<E> {
    fn threads(&self) -> usize {
        (**self).threads()
    }

    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        (**self).broadcast(workers, job);
    }

    fn pool(&self) -> Option<&ThreadPool> {
        (**self).pool()
    }
}

impl dyn Executor + '_ {
    /// Calls `work` on every item, handing the items out in order to whichever thread is free.
    ///
    /// The iterator runs under a spin lock, so each of its steps should be brief.
    pub fn for_each<I>(&self, items: I, work: impl Fn(I::Item) + Sync)
    where
        I: Iterator + Send,
    {
        self.for_each_with(core::iter::repeat(()), items, |(), item| work(item));
    }

    /// Calls `work` exactly once with each number below `count`. On a pool, a number goes to the same
    /// thread on every call unless that thread falls behind. Work that is repeated then finds its data
    /// in that thread's cache, and no thread waits at a queue.
    #[inline]
    pub fn for_each_number(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        #[cfg(feature = "std")]
        if let Some(pool) = self.pool() {
            return pool.for_each_number(count, work);
        }
        self.for_each(0..count, work);
    }

    /// Like [`for_each_number`](#method.for_each_number), but each thread first takes one of
    /// `states` as its private scratch. No more threads work than there are states.
    ///
    /// # Panics
    ///
    /// If there is no state at all.
    pub fn for_each_number_with<W>(
        &self,
        states: W,
        count: usize,
        work: impl Fn(&mut W::Item, usize) + Sync,
    ) where
        W: ExactSizeIterator<Item: Send> + Send,
    {
        #[cfg(feature = "std")]
        if states.len() > 1 {
            let runs = runs::Runs::new(count, states.len());
            return self.for_each_pinned(states.enumerate(), |(own, mut state)| {
                runs.drain(own, |number| work(&mut state, number));
            });
        }
        self.for_each_with(states, 0..count, work);
    }

    /// Like [`for_each`](#method.for_each), but if there is a thread for each item, they are
    /// dealt out as in [`for_each_number`](#method.for_each_number).
    pub fn for_each_pinned<I>(&self, items: I, work: impl Fn(I::Item) + Sync)
    where
        I: Iterator<Item: Send> + Send,
    {
        #[cfg(feature = "std")]
        if let Some(count @ 2..=MOST_PINNED) = items.size_hint().1
            && count <= self.threads()
        {
            return self.pin(count, items, &work);
        }
        self.for_each(items, work);
    }

    #[cfg(feature = "std")]
    #[inline(never)]
    fn pin<T: Send>(
        &self,
        count: usize,
        mut items: impl Iterator<Item = T>,
        work: &(impl Fn(T) + Sync),
    ) {
        use spin::mutex::SpinMutex;

        let mut trays = [const { Apart(SpinMutex::<Option<T>>::new(None)) }; MOST_PINNED];
        for (tray, item) in trays[..count].iter_mut().zip(&mut items) {
            *tray.0.get_mut() = Some(item);
        }
        let trays = &trays;
        self.for_each_number(count, &move |number| {
            let item = trays[number].0.lock().take();
            item.into_iter().for_each(work);
        });
    }

    /// Like [`for_each`](#method.for_each), but each thread first takes one of `states` as its
    /// private scratch. No more threads work than there are states.
    ///
    /// # Panics
    ///
    /// If there is no state at all.
    pub fn for_each_with<W, I>(
        &self,
        mut states: W,
        items: I,
        work: impl Fn(&mut W::Item, I::Item) + Sync,
    ) where
        W: Iterator + Send,
        I: Iterator + Send,
    {
        // Without atomics there is no lock to share the queue through.
        #[cfg(target_has_atomic = "ptr")]
        {
            let limits = [states.size_hint().1, items.size_hint().1];
            let workers = limits
                .into_iter()
                .flatten()
                .fold(self.threads(), usize::min);
            if workers > 1 {
                return self.share(workers, states, items, work);
            }
        }
        let mut state = states.next().expect(NO_STATE);
        items.for_each(|item| work(&mut state, item));
    }

    #[cfg(target_has_atomic = "ptr")]
    fn share<W, I>(
        &self,
        workers: usize,
        states: W,
        items: I,
        work: impl Fn(&mut W::Item, I::Item) + Sync,
    ) where
        W: Iterator + Send,
        I: Iterator + Send,
    {
        use spin::mutex::SpinMutex;

        // One lock guards both, so that a thread queues once for its state and its first item.
        let queue = SpinMutex::<_>::new((states.fuse(), items.fuse()));
        let next_item = || queue.lock().1.next();
        let first = || {
            let (states, items) = &mut *queue.lock();
            Some((states.next()?, items.next()))
        };
        let drain = || {
            if let Some((mut state, mut next)) = first() {
                while let Some(item) = next {
                    work(&mut state, item);
                    next = next_item();
                }
            }
        };
        self.broadcast(workers, &drain);
        // An executor may not have run the job on any thread, so this thread does whatever is left.
        drain();
        assert!(next_item().is_none(), "{NO_STATE}");
    }
}

const NO_STATE: &str = "`for_each_with` needs at least one state";

/// The most items, or runs of numbers, that are pinned to threads. They wait on the caller's stack.
#[cfg(feature = "std")]
const MOST_PINNED: usize = 64;

/// Keeps a value on cache lines of its own, so that writing it disturbs no other thread.
#[cfg(feature = "std")]
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);
