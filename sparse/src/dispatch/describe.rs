//! The registry in words: dumps, and the errors for what is missing.

use alloc::{format, string::String, vec::Vec};

use super::schema::Commas;
use super::state::State;
use super::table::Entry;
use super::{DispatchError, DispatchKey, DispatchKeySet, Provider};
use crate::sorter::sort_by;

impl State {
    /// The sorted names of the entries that `wanted` accepts.
    pub(super) fn names(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<String> {
        let entries = self.operators.iter().filter(|(_, entry)| wanted(entry));
        let mut names: Vec<_> = entries.map(|(name, _)| name.clone()).collect();
        sort_by(&mut names, Ord::cmp);
        names
    }

    pub(super) fn provider(&self, name: &str, key: DispatchKey) -> Option<Provider> {
        Some(self.operators.get(name)?.resolve(key, &self.fallbacks)?.0)
    }

    /// An operator's registrations as text. The order of registration shows only among the kernels
    /// of one key.
    pub(super) fn dump(&self, name: &str) -> String {
        let Some(entry) = self.operators.get(name) else {
            return String::new();
        };
        let mut lines = Vec::from([match &entry.definition {
            Some(it) => format!(
                "schema: {} [{}] ({})",
                it.schema,
                Commas(&it.tags),
                it.debug
            ),
            None => format!("no schema: {name}"),
        }]);
        for key in DispatchKeySet::ALL.iter().map(Some).chain([None]) {
            let label = key.map_or("catch-all".into(), |key| self.key_names.name(key));
            let newest_first = entry
                .kernels
                .iter()
                .rev()
                .filter(|kernel| kernel.key == key);
            lines.extend(newest_first.enumerate().map(|(age, it)| {
                let shadowed = if age == 0 { "" } else { ", shadowed" };
                format!(
                    "kernel: {label}: {} ({}{shadowed})",
                    it.debug,
                    it.kernel.style()
                )
            }));
        }
        lines.extend(self.key_names.claimed().iter().filter_map(|key| {
            let (provider, it) = entry.resolve(key, &self.fallbacks)?;
            Some(format!(
                "table: {} -> {} ({provider:?})",
                self.key_names.name(key),
                it.debug
            ))
        }));
        lines.join("\n")
    }

    pub(super) fn missing_kernel(&self, name: &str, key: Option<DispatchKey>) -> DispatchError {
        let with_kernels = DispatchKeySet::ALL
            .iter()
            .filter(|&key| self.provider(name, key) == Some(Provider::Kernel));
        DispatchError::NoKernel {
            operator: name.into(),
            key: key.map(|key| self.key_names.name(key)),
            available: with_kernels.map(|key| self.key_names.name(key)).collect(),
        }
    }

    pub(super) fn missing_schema(&self, name: &str) -> DispatchError {
        if self.operators.contains_key(name) {
            return DispatchError::NoSchema {
                operator: name.into(),
            };
        }
        let mut suggestions = self.names(|entry| entry.definition.is_some());
        suggestions.retain(|known| is_near(name, known));
        sort_by(&mut suggestions, |a, b| {
            (edit_distance(name, a), a).cmp(&(edit_distance(name, b), b))
        });
        suggestions.truncate(3);
        DispatchError::UnknownOperator {
            operator: name.into(),
            suggestions,
        }
    }
}

/// Whether the names are at most two edits apart, or differ only in namespace and overload.
fn is_near(a: &str, b: &str) -> bool {
    fn stem(name: &str) -> Option<&str> {
        name.rsplit("::").next()?.split('.').next()
    }
    stem(a) == stem(b) || edit_distance(a, b) <= 2
}

/// Levenshtein's distance, one row at a time.
fn edit_distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, from) in a.bytes().enumerate() {
        let mut diagonal = core::mem::replace(&mut row[0], i + 1);
        for (j, to) in b.bytes().enumerate() {
            let best = (diagonal + usize::from(from != to)).min(row[j].min(row[j + 1]) + 1);
            diagonal = core::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}
