//! The dispatcher's public methods, and the guards that undo registrations.

use alloc::{string::String, sync::Arc, sync::Weak, vec::Vec};
use core::fmt;

use spin::{Once, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::schema::check_name;
use super::state::{State, Undo};
use super::table::{Definition, Table};
use super::{BackendKeys, DispatchError, DispatchKey, DispatchKeySet, Kernel, OperatorHandle};

/// A registry of operators and their kernels. Clones share one registry.
///
/// Any thread may register, drop and call at any time. No lock is held while a kernel or listener
/// runs, so both may register too. A registration that fails changes nothing.
///
/// Each `debug` argument says where a registration comes from, for dumps and errors.
#[derive(Clone, Default)]
pub struct Dispatcher {
    pub(super) shared: Arc<Shared>,
}

#[derive(Default)]
pub(super) struct Shared {
    state: RwLock<State>,
    #[cfg(feature = "std")]
    pub(super) changed: super::wait::Changed,
}

impl Dispatcher {
    /// An empty, private dispatcher.
    pub fn new() -> Self {
        Self::default()
    }

    /// The process-wide dispatcher, built empty on first use.
    pub fn singleton() -> &'static Self {
        static SINGLETON: Once<Dispatcher> = Once::new();
        SINGLETON.call_once(Self::new)
    }

    /// Claims the keys `name` and `Sparse{name}`, above those of every earlier backend.
    ///
    /// # Errors
    /// If the name is taken, or [`DispatchKey::MAX_USER_BACKENDS`] are claimed.
    pub fn claim_backend(&self, name: &str) -> Result<BackendKeys, DispatchError> {
        self.state_mut().key_names.claim_backend(name)
    }

    /// Claims a mode key, above that of every earlier mode.
    ///
    /// # Errors
    /// If the name is taken, or [`DispatchKey::MAX_USER_MODES`] are claimed.
    pub fn claim_mode(&self, name: &str) -> Result<DispatchKey, DispatchError> {
        self.state_mut().key_names.claim_mode(name)
    }

    /// The built-in keys and the claimed ones.
    pub fn keys(&self) -> DispatchKeySet {
        self.state().key_names.claimed()
    }

    /// The key called `name`.
    pub fn find_key(&self, name: &str) -> Option<DispatchKey> {
        self.state().key_names.find(name)
    }

    /// The name of `key`.
    pub fn key_name(&self, key: DispatchKey) -> String {
        self.state().key_names.name(key)
    }

    /// Declares an operator by the text of its [`FunctionSchema`](super::FunctionSchema).
    ///
    /// # Errors
    /// If the text is malformed, the name has a schema, or a typed kernel differs from this one.
    pub fn register_def(
        &self,
        schema: &str,
        debug: &str,
        tags: &[&str],
    ) -> Result<Registration, DispatchError> {
        let tags = tags.iter().map(|&tag| tag.into()).collect();
        let definition = Definition {
            schema: schema.parse()?,
            debug: debug.into(),
            tags,
        };
        let undo = self.state_mut().add_definition(definition)?;
        Ok(self.commit(undo))
    }

    /// Registers a kernel on `key`, or a catch-all for every backend key if `key` is `None`.
    /// It shadows older kernels on that key while its guard lives, and may precede the schema.
    ///
    /// # Errors
    /// If the name is malformed, or a typed kernel differs from the schema.
    pub fn register_impl(
        &self,
        name: &str,
        key: impl Into<Option<DispatchKey>>,
        kernel: Kernel,
        debug: &str,
    ) -> Result<Registration, DispatchError> {
        check_name(name)?;
        let key = key.into();
        let undo = self.state_mut().add_kernel(name, key, &kernel, debug)?;
        Ok(self.commit(undo))
    }

    /// [Registers](Self::register_impl) one kernel on each of `keys`, with no way to undo it, as a
    /// backend does.
    ///
    /// # Errors
    /// As for `register_impl`.
    pub fn register_for_good(
        &self,
        name: &str,
        keys: DispatchKeySet,
        kernel: &Kernel,
        debug: &str,
    ) -> Result<(), DispatchError> {
        let register = |key| self.register_impl(name, key, kernel.clone(), debug);
        keys.iter()
            .try_for_each(|key| register(key).map(Registration::keep))
    }

    /// Keeps an entry for `name`, even while it has neither schema nor kernel.
    ///
    /// # Errors
    /// If the name is malformed.
    pub fn register_name(&self, name: &str) -> Result<Registration, DispatchError> {
        check_name(name)?;
        let undo = self.state_mut().add_name(name);
        Ok(self.commit(undo))
    }

    /// Registers the kernel that serves `key` for every operator, present or future, that has
    /// nothing better.
    ///
    /// # Errors
    /// If the key has a fallback, or the kernel is typed.
    pub fn register_fallback(
        &self,
        key: DispatchKey,
        kernel: Kernel,
        debug: &str,
    ) -> Result<Registration, DispatchError> {
        let undo = self.state_mut().add_fallback(key, &kernel, debug)?;
        Ok(self.commit(undo))
    }

    /// Claims a namespace, so that two libraries that pick the same one find out.
    ///
    /// # Errors
    /// If it is claimed.
    pub fn register_library(
        &self,
        namespace: &str,
        debug: &str,
    ) -> Result<Registration, DispatchError> {
        let undo = self.state_mut().add_library(namespace, debug)?;
        Ok(self.commit(undo))
    }

    /// A handle, if anything is registered under `name`.
    pub fn find_op(&self, name: &str) -> Option<OperatorHandle> {
        let exists = self.state().operators.contains_key(name);
        exists.then(|| OperatorHandle::new(self, name.into()))
    }

    /// A handle, if `name` has a schema.
    pub fn find_schema(&self, name: &str) -> Option<OperatorHandle> {
        let exists = self.state().definition(name).is_some();
        exists.then(|| OperatorHandle::new(self, name.into()))
    }

    /// A handle on an operator that has a schema.
    ///
    /// # Errors
    /// [`DispatchError::UnknownOperator`] with near names, or [`DispatchError::NoSchema`].
    pub fn find_schema_or_err(&self, name: &str) -> Result<OperatorHandle, DispatchError> {
        self.find_schema(name)
            .ok_or_else(|| self.state().missing_schema(name))
    }

    /// The name of every entry, sorted.
    pub fn all_op_names(&self) -> Vec<String> {
        self.state().names(|_| true)
    }

    /// The sorted names of the entries that have no schema.
    pub fn find_dangling_impls(&self) -> Vec<String> {
        self.state().names(|entry| entry.definition.is_none())
    }

    /// The sorted names of the operators with a kernel on exactly `key`, or of all operators if
    /// `key` is `None`.
    pub fn registrations_for_dispatch_key(&self, key: Option<DispatchKey>) -> Vec<String> {
        self.state()
            .names(|entry| key.is_none() || entry.newest(key).is_some())
    }

    /// Whether `key` has a fallback.
    pub fn has_backend_fallback_for_dispatch_key(&self, key: DispatchKey) -> bool {
        self.state().fallback(key).is_some()
    }

    /// Compares every cached table with a fresh computation.
    ///
    /// # Errors
    /// Names the operators that differ, which would be a fault in this crate.
    pub fn check_invariants(&self) -> Result<(), DispatchError> {
        let state = self.state();
        let operators = state.names(|entry| {
            let fresh = entry.compute_table(&state.fallbacks);
            entry.is_empty() || !entry.table.is_current() || !entry.table.same_as(&fresh)
        });
        if operators.is_empty() {
            Ok(())
        } else {
            Err(DispatchError::StaleTables { operators })
        }
    }

    /// The operator's current table. An unknown name gets an empty table that is already marked as
    /// superseded, so that a handle looks the name up again on its next call.
    pub(super) fn table(&self, name: &str) -> Arc<Table> {
        self.state()
            .operators
            .get(name)
            .map(|entry| entry.table.clone())
            .unwrap_or_else(|| {
                let empty = Table::default();
                empty.supersede();
                Arc::new(empty)
            })
    }

    pub(super) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.shared.state.read()
    }

    pub(super) fn state_mut(&self) -> RwLockWriteGuard<'_, State> {
        self.shared.state.write()
    }

    /// The guard exists before any listener runs, so a listener's panic undoes the change.
    pub(super) fn commit(&self, undo: Undo) -> Registration {
        let guard = Registration {
            dispatcher: Arc::downgrade(&self.shared),
            undo: Some(undo),
        };
        self.settle();
        guard
    }

    /// The part of a change that runs users' code, and so must hold no lock.
    fn settle(&self) {
        let retired = core::mem::take(&mut self.state_mut().retired);
        drop(retired);
        #[cfg(feature = "std")]
        self.shared.changed.notify();
        self.deliver_events();
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher")
            .field("operators", &self.all_op_names())
            .finish()
    }
}

/// Undoes one registration when dropped.
///
/// No call that starts after the drop reaches a dropped kernel. The kernel's closure lives on until
/// the calls that are running it have returned, and the handles that have used it are dropped.
#[derive(Debug)]
#[must_use = "dropping the guard undoes the registration; `keep` makes it permanent"]
pub struct Registration {
    dispatcher: Weak<Shared>,
    undo: Option<Undo>,
}

impl Registration {
    /// Leaves the registration in place for as long as the dispatcher lives.
    pub fn keep(mut self) {
        self.undo = None;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let (Some(undo), Some(shared)) = (self.undo.take(), self.dispatcher.upgrade()) {
            let dispatcher = Dispatcher { shared };
            dispatcher.state_mut().undo(undo);
            dispatcher.settle();
        }
    }
}
