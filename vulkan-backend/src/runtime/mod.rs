//! Memory, pipelines and the queue.
//!
//! Shaders reach their operands by address, which no automatic synchronisation can see. So a device
//! has one stream of commands, with a barrier between each operation and the next. That order also
//! lets the pool hand out a block again as soon as its last user has been *queued*.

mod block;
mod command;
mod pipelines;
mod pool;
mod sequence;
mod staging;
mod stream;
mod threads;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use block::Block;
pub(crate) use pipelines::Pipelines;
pub(crate) use pool::{MAPPED, Pool, UNIFIED};
pub(crate) use sequence::Recordings;
pub use sequence::Sequence;
pub(crate) use staging::{Piece, Staging};
pub(crate) use stream::Stream;
use threads::on_threads;
pub(crate) use work::{Groups, Launches, Work};

/// Locks `mutex` even if it is poisoned, since a panic leaves no state here half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
