//! The registry behind a dispatcher's lock, and every change that can be made to it.

use alloc::{string::String, string::ToString, sync::Arc, vec::Vec};

use hashbrown::HashMap;

use super::key::KeyNames;
use super::listener::{Event, Listeners};
use super::table::{Definition, Entry, Id, Registered, Table};
use super::{DispatchError, DispatchKey, Kernel};

/// What a guard does when it is dropped.
#[derive(Debug)]
pub(super) enum Undo {
    Definition(String),
    Kernel(String, Id),
    Name(String),
    Fallback(DispatchKey),
    Library(String),
    Listener(Id),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) operators: HashMap<String, Entry>,
    pub(super) fallbacks: Vec<Registered>,
    pub(super) key_names: KeyNames,
    pub(super) listeners: Listeners,
    /// Each claimed namespace, with the claim's debug text.
    libraries: HashMap<String, String>,
    last_id: Id,
    /// What a change removed. It may own users' closures, whose `Drop` may register, so it is
    /// dropped after the lock is released.
    pub(super) retired: Vec<Arc<dyn Send + Sync>>,
}

impl State {
    pub(super) fn add_definition(&mut self, new: Definition) -> Result<Undo, DispatchError> {
        let name = new.schema.name().to_string();
        if let Some(entry) = self.operators.get(&name) {
            if let Some(first) = &entry.definition {
                return Err(duplicate("a schema for", name, &first.debug, &new.debug));
            }
            for Registered { kernel, debug, .. } in &entry.kernels {
                kernel
                    .signature()
                    .map_or(Ok(()), |typed| typed.check(&new.schema, debug))?;
            }
        }
        let new = Arc::new(new);
        self.listeners.announce(Event::Registered, &new);
        self.change(&name, |entry| entry.definition = Some(new));
        Ok(Undo::Definition(name))
    }

    pub(super) fn add_kernel(
        &mut self,
        name: &str,
        key: Option<DispatchKey>,
        kernel: &Kernel,
        debug: &str,
    ) -> Result<Undo, DispatchError> {
        if let (Some(definition), Some(typed)) = (self.definition(name), kernel.signature()) {
            typed.check(&definition.schema, debug)?;
        }
        let id = self.new_id();
        let registered = Registered {
            id,
            key,
            kernel: kernel.clone(),
            debug: debug.into(),
        };
        self.change(name, |entry| entry.kernels.push(registered));
        Ok(Undo::Kernel(name.into(), id))
    }

    pub(super) fn add_name(&mut self, name: &str) -> Undo {
        self.change(name, |entry| entry.name_claims += 1);
        Undo::Name(name.into())
    }

    pub(super) fn add_fallback(
        &mut self,
        key: DispatchKey,
        kernel: &Kernel,
        debug: &str,
    ) -> Result<Undo, DispatchError> {
        let key_name = self.key_names.name(key);
        if kernel.signature().is_some() {
            return Err(DispatchError::TypedFallback { key: key_name });
        }
        if let Some(first) = self.fallback(key) {
            return Err(duplicate("a fallback for", key_name, &first.debug, debug));
        }
        let (id, kernel) = (self.new_id(), kernel.clone());
        self.fallbacks.push(Registered {
            id,
            key: Some(key),
            kernel,
            debug: debug.into(),
        });
        self.publish_all();
        Ok(Undo::Fallback(key))
    }

    pub(super) fn add_library(&mut self, name: &str, debug: &str) -> Result<Undo, DispatchError> {
        if let Some(first) = self.libraries.get(name) {
            return Err(duplicate("the namespace", name.into(), first, debug));
        }
        self.libraries.insert(name.into(), debug.into());
        Ok(Undo::Library(name.into()))
    }

    pub(super) fn undo(&mut self, undo: Undo) {
        match undo {
            Undo::Definition(name) => {
                if let Some(old) = self.change(&name, |entry| entry.definition.take()) {
                    self.listeners.announce(Event::Deregistered, &old);
                }
            }
            Undo::Kernel(name, id) => {
                let old: Vec<_> = self.change(&name, |entry| {
                    entry
                        .kernels
                        .extract_if(.., |kernel| kernel.id == id)
                        .collect()
                });
                self.retired.push(Arc::new(old));
            }
            Undo::Name(name) => self.change(&name, |entry| entry.name_claims -= 1),
            Undo::Fallback(key) => {
                let old: Vec<_> = self
                    .fallbacks
                    .extract_if(.., |f| f.key == Some(key))
                    .collect();
                self.retired.push(Arc::new(old));
                self.publish_all();
            }
            Undo::Library(namespace) => drop(self.libraries.remove(&namespace)),
            Undo::Listener(id) => self.retired.push(Arc::new(self.listeners.remove(id))),
        }
    }

    pub(super) fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn definition(&self, name: &str) -> Option<&Arc<Definition>> {
        self.operators.get(name)?.definition.as_ref()
    }

    pub(super) fn fallback(&self, key: DispatchKey) -> Option<&Registered> {
        self.fallbacks
            .iter()
            .find(|fallback| fallback.key == Some(key))
    }

    /// Edits an entry, which exists only while something is registered in it.
    fn change<R>(&mut self, name: &str, edit: impl FnOnce(&mut Entry) -> R) -> R {
        let entry = self.operators.entry_ref(name).or_default();
        let result = edit(entry);
        self.retired.push(publish(entry, &self.fallbacks));
        if entry.is_empty() {
            self.operators.remove(name);
        }
        result
    }

    fn publish_all(&mut self) {
        for entry in self.operators.values_mut() {
            self.retired.push(publish(entry, &self.fallbacks));
        }
    }
}

/// Gives the entry a fresh table, and returns the one it supersedes.
fn publish(entry: &mut Entry, fallbacks: &[Registered]) -> Arc<Table> {
    let fresh = Arc::new(entry.compute_table(fallbacks));
    let old = core::mem::replace(&mut entry.table, fresh);
    old.supersede();
    old
}

fn duplicate(what: &'static str, name: String, first: &str, second: &str) -> DispatchError {
    DispatchError::Duplicate {
        what,
        name,
        first: first.into(),
        second: second.into(),
    }
}
