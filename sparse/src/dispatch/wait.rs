//! Sleeping until something is registered.

extern crate std;

use alloc::{format, string::String};
use core::time::Duration;
use std::sync::{Condvar, Mutex, PoisonError};

use super::state::State;
use super::{DispatchError, DispatchKey, Dispatcher, OperatorHandle};

/// Wakes waiting threads after each change.
#[derive(Default)]
pub(super) struct Changed {
    /// A waiter holds this from checking the registry until it sleeps, so that it misses no change.
    looking: Mutex<()>,
    wake: Condvar,
}

impl Changed {
    pub(super) fn notify(&self) {
        drop(self.looking.lock());
        self.wake.notify_all();
    }
}

impl Dispatcher {
    /// Sleeps until `name` has a schema.
    ///
    /// # Errors
    /// If it has none after `timeout`.
    pub fn wait_for_def(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<OperatorHandle, DispatchError> {
        self.wait(name, "a schema".into(), timeout, |state| {
            state.definition(name).is_some()
        })
    }

    /// Sleeps until `name` has a kernel on exactly `key`, or a catch-all if `key` is `None`.
    ///
    /// # Errors
    /// If it has none after `timeout`.
    pub fn wait_for_impl(
        &self,
        name: &str,
        key: Option<DispatchKey>,
        timeout: Duration,
    ) -> Result<OperatorHandle, DispatchError> {
        let label = key.map_or("catch-all".into(), |key| self.key_name(key));
        self.wait(name, format!("a {label} kernel"), timeout, |state| {
            state
                .operators
                .get(name)
                .is_some_and(|entry| entry.newest(key).is_some())
        })
    }

    fn wait(
        &self,
        name: &str,
        awaited: String,
        timeout: Duration,
        ready: impl Fn(&State) -> bool,
    ) -> Result<OperatorHandle, DispatchError> {
        let Changed { looking, wake } = &self.shared.changed;
        let looking = looking.lock().unwrap_or_else(PoisonError::into_inner);
        let (_looking, outcome) = wake
            .wait_timeout_while(looking, timeout, |()| !ready(&self.state()))
            .unwrap_or_else(PoisonError::into_inner);
        match outcome.timed_out() {
            true => Err(DispatchError::Timeout {
                operator: name.into(),
                awaited,
                timeout,
            }),
            false => Ok(OperatorHandle::new(self, name.into())),
        }
    }
}
