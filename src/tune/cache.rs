//! Tuned choices in memory, backed by a file.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

use super::{CacheError, Choice, Key, Table, file};

/// Tuned choices. Clones share them.
///
/// Opening never fails: a file that cannot be used gives an empty cache and a
/// [`warning`](Self::warning). Several processes can add to one file at once.
#[derive(Clone, Debug)]
pub struct Cache(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    path: Option<PathBuf>,
    warning: Option<CacheError>,
    table: RwLock<Table>,
    /// Whether the table has a choice. Every product asks, so it is kept outside the lock, which
    /// threads would contend for. It is written under the lock.
    has_choices: AtomicBool,
}

impl Cache {
    /// The cache that contexts use by default: in the folder that `TILEWISE_CACHE_DIR` names, or
    /// else in the user's cache folder.
    pub fn for_user() -> Self {
        let named = env::var_os("TILEWISE_CACHE_DIR").filter(|name| !name.is_empty());
        let usual = || Some(choose_native_strategy().ok()?.cache_dir().join("tilewise"));
        let folder = named.map(PathBuf::from).or_else(usual);
        folder.map_or_else(Self::in_memory, Self::open)
    }

    /// The cache in the file `tuning.json` of `folder`. Neither need exist yet.
    pub fn open(folder: impl AsRef<Path>) -> Self {
        let path = folder.as_ref().join("tuning.json");
        let (table, warning) = match file::load(&path) {
            Ok(table) => (table, None),
            Err(warning) => (Table::new(), Some(warning)),
        };
        Self(Arc::new(Shared {
            path: Some(path),
            warning,
            has_choices: AtomicBool::new(!table.is_empty()),
            table: RwLock::new(table),
        }))
    }

    /// An empty cache with no file. A context with such a cache starts from the untuned defaults.
    pub fn in_memory() -> Self {
        Self(Arc::default())
    }

    /// The file, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Why the file was not used when the cache was opened.
    pub fn warning(&self) -> Option<&CacheError> {
        self.0.warning.as_ref()
    }

    /// Whether it holds no choice.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.0.has_choices.load(Ordering::Relaxed)
    }

    /// The choice for `key`. Check that it fits your problem before using it: anyone can edit a file.
    pub fn get(&self, key: &Key) -> Option<Choice> {
        self.read().get(key).cloned()
    }

    /// A copy of every choice.
    pub fn table(&self) -> Table {
        self.read().clone()
    }

    /// Sets the choice for `key`, here and in the file.
    ///
    /// # Errors
    /// If the file cannot be written. The choice is then in memory only.
    pub fn insert(&self, key: Key, choice: Choice) -> Result<(), CacheError> {
        self.change(|table| drop(table.insert(key.clone(), choice.clone())));
        self.path().map_or(Ok(()), |path| {
            file::update(path, |table| drop(table.insert(key, choice)))
        })
    }

    /// Forgets every choice, and deletes the file.
    ///
    /// # Errors
    /// If the file cannot be deleted.
    pub fn clear(&self) -> Result<(), CacheError> {
        self.change(Table::clear);
        self.path().map_or(Ok(()), file::remove)
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.0.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut table = self.0.table.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut table);
        self.0
            .has_choices
            .store(!table.is_empty(), Ordering::Relaxed);
    }
}
