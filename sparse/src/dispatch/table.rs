//! One operator's registrations, and the dispatch table computed from them.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, Ordering};

use super::kernel::Function;
use super::{DispatchKey, DispatchKeySet, FunctionSchema, Kernel};

/// Tells registrations apart, so that a guard undoes exactly its own.
pub(super) type Id = u64;

pub(super) struct Definition {
    pub(super) schema: FunctionSchema,
    pub(super) debug: String,
    pub(super) tags: Vec<String>,
}

pub(super) struct Registered {
    pub(super) id: Id,
    /// `None` for a catch-all.
    pub(super) key: Option<DispatchKey>,
    pub(super) kernel: Kernel,
    pub(super) debug: String,
}

/// What serves one key of one operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// A kernel registered on the key.
    Kernel,
    /// The operator's catch-all kernel.
    CatchAll,
    /// The key's fallback.
    Fallback,
    /// A fallthrough marker: calls skip the key.
    Fallthrough,
}

/// Everything registered under one name.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) definition: Option<Arc<Definition>>,
    /// Oldest first.
    pub(super) kernels: Vec<Registered>,
    /// How many guards of `register_name` are alive.
    pub(super) name_claims: usize,
    pub(super) table: Arc<Table>,
}

impl Entry {
    pub(super) fn is_empty(&self) -> bool {
        self.definition.is_none() && self.kernels.is_empty() && self.name_claims == 0
    }

    pub(super) fn newest(&self, key: Option<DispatchKey>) -> Option<&Registered> {
        self.kernels
            .iter()
            .rfind(|registered| registered.key == key)
    }

    /// The order of precedence: the key's kernel, the catch-all, the key's fallback.
    pub(super) fn resolve<'a>(
        &'a self,
        key: DispatchKey,
        fallbacks: &'a [Registered],
    ) -> Option<(Provider, &'a Registered)> {
        let candidates = [
            (Provider::Kernel, self.newest(Some(key))),
            (
                Provider::CatchAll,
                self.newest(None).filter(|_| key.is_backend()),
            ),
            (
                Provider::Fallback,
                fallbacks.iter().find(|fallback| fallback.key == Some(key)),
            ),
        ];
        let (provider, registered) = candidates.into_iter().find_map(|(p, r)| Some((p, r?)))?;
        Some((
            registered
                .kernel
                .function()
                .map_or(Provider::Fallthrough, |_| provider),
            registered,
        ))
    }

    pub(super) fn compute_table(&self, fallbacks: &[Registered]) -> Table {
        let mut table = Table {
            definition: self.definition.clone(),
            ..Table::default()
        };
        table.functions[DispatchKey::COUNT] = self
            .newest(None)
            .and_then(|any| any.kernel.function().cloned());
        for key in DispatchKeySet::ALL.iter() {
            match self
                .resolve(key, fallbacks)
                .map(|(_, found)| found.kernel.function())
            {
                Some(Some(function)) => table.functions[key.index()] = Some(function.clone()),
                Some(None) => table.fallthrough = table.fallthrough | key,
                None => {}
            }
        }
        table
    }
}

/// Indexed by [`DispatchKeySet::slot`].
pub(super) type Slots<T> = [Option<T>; DispatchKey::COUNT + 1];

/// All that a call needs. A table never changes: a writer supersedes it with a new one, so a call
/// reads it without a lock, and keeps its kernel alive for as long as it runs.
pub(super) struct Table {
    superseded: AtomicBool,
    pub(super) definition: Option<Arc<Definition>>,
    pub(super) fallthrough: DispatchKeySet,
    pub(super) functions: Slots<Arc<dyn Function>>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            superseded: AtomicBool::new(false),
            definition: None,
            fallthrough: DispatchKeySet::EMPTY,
            functions: [const { None }; _],
        }
    }
}

impl Table {
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        !self.superseded.load(Ordering::Acquire)
    }

    pub(super) fn supersede(&self) {
        self.superseded.store(true, Ordering::Release);
    }

    pub(super) fn same_as(&self, other: &Self) -> bool {
        fn address<T: ?Sized>(shared: &Option<Arc<T>>) -> Option<*const ()> {
            shared.as_ref().map(|shared| Arc::as_ptr(shared).cast())
        }
        address(&self.definition) == address(&other.definition)
            && self.fallthrough == other.fallthrough
            && self
                .functions
                .iter()
                .map(address)
                .eq(other.functions.iter().map(address))
    }
}
