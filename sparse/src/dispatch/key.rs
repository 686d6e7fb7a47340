//! Dispatch keys, and sets of them as bits in priority order.

use alloc::{format, string::String, vec::Vec};
use core::ops::{BitAnd, BitOr, Sub};

use super::{DispatchError, Operand};

/// A backend and layout, or a mode. A greater key has the higher priority.
///
/// The constants mean the same everywhere. A key claimed by name belongs to the
/// [`Dispatcher`](super::Dispatcher) that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DispatchKey(u8);

const FIRST_USER_BACKEND: usize = 4;
const BACKEND_SELECT: usize = FIRST_USER_BACKEND + 2 * DispatchKey::MAX_USER_BACKENDS;
const FIRST_USER_MODE: usize = BACKEND_SELECT + 4;

impl DispatchKey {
    /// Dense tensors in host memory.
    pub const CPU: Self = Self(0);
    /// Sparse matrices in host memory.
    pub const SPARSE_CPU: Self = Self(1);
    /// Dense tensors on a Vulkan device.
    pub const VULKAN: Self = Self(2);
    /// Sparse matrices on a Vulkan device.
    pub const SPARSE_VULKAN: Self = Self(3);
    /// Picks the backend for operands that are in host memory.
    pub const BACKEND_SELECT: Self = Self(BACKEND_SELECT as u8);
    /// The mode that lowers the precision of products.
    pub const AUTOCAST: Self = Self(BACKEND_SELECT as u8 + 1);
    /// The mode that checks results.
    pub const VERIFY: Self = Self(BACKEND_SELECT as u8 + 2);
    /// The mode that records calls.
    pub const TRACE: Self = Self(BACKEND_SELECT as u8 + 3);

    /// How many backends can be claimed from one dispatcher.
    pub const MAX_USER_BACKENDS: usize = 16;
    /// How many modes can be claimed from one dispatcher.
    // This is fewer than would fit, so that the library can add a backend or mode of its own
    // without lowering the limit.
    pub const MAX_USER_MODES: usize = 16;

    pub(super) const COUNT: usize = u64::BITS as usize;

    /// Whether this key stands for a backend, so that catch-all kernels serve it.
    pub const fn is_backend(self) -> bool {
        self.index() < BACKEND_SELECT
    }

    pub(super) const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The two keys of one backend; the sparse one has the higher priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BackendKeys(u8);

impl BackendKeys {
    /// Host memory.
    pub const CPU: Self = Self(DispatchKey::CPU.0);
    /// A Vulkan device.
    pub const VULKAN: Self = Self(DispatchKey::VULKAN.0);

    /// The key that this backend's dense tensors carry.
    pub const fn dense(self) -> DispatchKey {
        DispatchKey(self.0)
    }

    /// The key that this backend's sparse matrices carry.
    pub const fn sparse(self) -> DispatchKey {
        DispatchKey(self.0 + 1)
    }

    /// The key that a copy of `operand` on this backend would carry.
    pub fn key_for(self, operand: &dyn Operand) -> DispatchKey {
        if operand.is_sparse() {
            self.sparse()
        } else {
            self.dense()
        }
    }

    /// Both keys.
    pub const fn both(self) -> DispatchKeySet {
        DispatchKeySet(0b11 << self.0)
    }
}

/// A set of [`DispatchKey`]s. `|`, `&` and `-` are union, intersection and difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DispatchKeySet(u64);

impl DispatchKeySet {
    /// No key.
    pub const EMPTY: Self = Self(0);
    /// Every key above the backends: `BackendSelect` and the modes.
    pub const MODES: Self = Self(u64::MAX << BACKEND_SELECT);

    pub(super) const ALL: Self = Self(u64::MAX);
    const SPARSE: Self = Self(0xAAAA_AAAA_AAAA_AAAA & !Self::MODES.0);

    /// The set of one key.
    #[inline]
    pub const fn of(key: DispatchKey) -> Self {
        Self(1 << key.0)
    }

    /// Whether `key` is in the set.
    pub const fn contains(self, key: DispatchKey) -> bool {
        self.0 >> key.0 & 1 == 1
    }

    /// Whether the set has no key.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the set has the sparse key of any backend.
    pub const fn has_sparse(self) -> bool {
        self.0 & Self::SPARSE.0 != 0
    }

    /// The key of the highest priority.
    pub fn highest(self) -> Option<DispatchKey> {
        self.0.checked_ilog2().map(|bit| DispatchKey(bit as u8))
    }

    /// The backend of the highest backend key.
    pub fn backend(self) -> Option<BackendKeys> {
        (self - Self::MODES)
            .highest()
            .map(|key| BackendKeys(key.0 & !1))
    }

    /// The keys of lower priority than `key`.
    #[must_use]
    pub const fn below(self, key: DispatchKey) -> Self {
        Self(self.0 & ((1 << key.0) - 1))
    }

    /// The keys, from the highest priority down.
    pub fn iter(self) -> impl Iterator<Item = DispatchKey> {
        core::iter::successors(self.highest(), move |&key| self.below(key).highest())
    }

    /// The index of the highest key, or [`DispatchKey::COUNT`] for the empty set.
    #[inline]
    pub(super) const fn slot(self) -> usize {
        match self.0.checked_ilog2() {
            Some(bit) => bit as usize,
            None => DispatchKey::COUNT,
        }
    }
}

impl From<DispatchKey> for DispatchKeySet {
    #[inline]
    fn from(key: DispatchKey) -> Self {
        Self::of(key)
    }
}

impl FromIterator<DispatchKey> for DispatchKeySet {
    fn from_iter<I: IntoIterator<Item = DispatchKey>>(keys: I) -> Self {
        keys.into_iter().fold(Self::EMPTY, BitOr::bitor)
    }
}

impl<K: Into<Self>> BitOr<K> for DispatchKeySet {
    type Output = Self;
    fn bitor(self, other: K) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<K: Into<Self>> BitAnd<K> for DispatchKeySet {
    type Output = Self;
    fn bitand(self, other: K) -> Self {
        Self(self.0 & other.into().0)
    }
}

impl<K: Into<Self>> Sub<K> for DispatchKeySet {
    type Output = Self;
    fn sub(self, other: K) -> Self {
        Self(self.0 & !other.into().0)
    }
}

/// The names under which one dispatcher gave out its keys.
pub(super) struct KeyNames {
    /// Backend `i` has the keys `2i` and `2i + 1`.
    backends: Vec<String>,
    /// Mode `i` has the key `BACKEND_SELECT + i`.
    modes: Vec<String>,
}

impl Default for KeyNames {
    fn default() -> Self {
        Self {
            backends: ["CPU", "Vulkan"].map(String::from).into(),
            modes: ["BackendSelect", "Autocast", "Verify", "Trace"]
                .map(String::from)
                .into(),
        }
    }
}

impl KeyNames {
    pub(super) fn claim_backend(&mut self, name: &str) -> Result<BackendKeys, DispatchError> {
        let index = 2 * self.backends.len();
        self.check_claim(name, index < BACKEND_SELECT, DispatchKey::MAX_USER_BACKENDS)?;
        self.backends.push(name.into());
        Ok(BackendKeys(index as u8))
    }

    pub(super) fn claim_mode(&mut self, name: &str) -> Result<DispatchKey, DispatchError> {
        let index = BACKEND_SELECT + self.modes.len();
        self.check_claim(
            name,
            index < FIRST_USER_MODE + DispatchKey::MAX_USER_MODES,
            DispatchKey::MAX_USER_MODES,
        )?;
        self.modes.push(name.into());
        Ok(DispatchKey(index as u8))
    }

    fn check_claim(&self, name: &str, has_room: bool, limit: usize) -> Result<(), DispatchError> {
        if self.find(name).is_some() {
            Err(DispatchError::KeyTaken { name: name.into() })
        } else if has_room {
            Ok(())
        } else {
            Err(DispatchError::TooManyKeys {
                name: name.into(),
                limit,
            })
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<DispatchKey> {
        self.claimed().iter().find(|&key| self.name(key) == name)
    }

    pub(super) fn claimed(&self) -> DispatchKeySet {
        let backends = 0..2 * self.backends.len();
        let modes = BACKEND_SELECT..BACKEND_SELECT + self.modes.len();
        backends
            .chain(modes)
            .map(|index| DispatchKey(index as u8))
            .collect()
    }

    pub(super) fn name(&self, key: DispatchKey) -> String {
        let index = key.index();
        let (name, prefix) = match index.checked_sub(BACKEND_SELECT) {
            Some(mode) => (self.modes.get(mode), ""),
            None => (self.backends.get(index / 2), ["", "Sparse"][index % 2]),
        };
        name.map_or_else(
            || format!("unclaimed key {index}"),
            |name| format!("{prefix}{name}"),
        )
    }
}
