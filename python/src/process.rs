//! Surviving a fork.

use std::ops::Deref;
use std::{mem, process};

/// A value that only the process that made it drops. A forked child has none of its parent's
/// threads, so dropping a pool or a GPU's memory there would wait for ever.
#[derive(Debug)]
pub(crate) struct OfProcess<T> {
    /// `None` only while it is dropped.
    value: Option<T>,
    process: u32,
}

impl<T> OfProcess<T> {
    pub(crate) fn new(value: T) -> Self {
        let (value, process) = (Some(value), process::id());
        Self { value, process }
    }
}

impl<T> Deref for OfProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it has not been dropped")
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
