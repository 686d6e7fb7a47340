//! Tuned choices, and what each holds for.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;

use super::Choice;

/// A kernel's name and all else that its best configuration depends on: the device and its driver,
/// the kernel's source, the element type, the layouts, the problem's class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    kernel: String,
    facts: BTreeMap<String, String>,
}

impl Key {
    /// A key with nothing but the kernel's name.
    pub fn new(kernel: impl Into<String>) -> Self {
        Self {
            kernel: kernel.into(),
            facts: BTreeMap::new(),
        }
    }

    /// Adds a fact. Keys are equal if all their facts are.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.facts.insert(name.into(), value.to_string());
        self
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        &self.kernel
    }

    /// The fact of this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }

    /// Each fact's name and value, in alphabetical order.
    pub fn facts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.facts.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// The class of a problem with these dimensions: each rounded up to a power of two.
///
/// ```
/// assert_eq!(tilewise_stage::tune::size_class(&[1000, 1024, 1]), "1024x1024x1");
/// ```
pub fn size_class(dimensions: &[usize]) -> String {
    let rounded = dimensions
        .iter()
        .map(|&length| (length as u128).next_power_of_two().to_string());
    rounded.collect::<Vec<_>>().join("x")
}

/// Tuned choices by key. A program without a file system collects its own:
///
/// ```
/// # use tilewise_stage::tune::{Choice, Key, Table, size_class};
/// const TUNED: [(&str, &str, f64); 2] =
///     [("64", "unroll_factor=2", 1.2e-6), ("4096", "unroll_factor=8", 61e-6)];
///
/// let key = |class: &str| Key::new("filter").with("size", class);
/// let choice = |text: &str, seconds| Some(Choice::new(text.parse().ok()?, seconds, None));
/// let table: Table = (TUNED.into_iter())
///     .filter_map(|(class, text, seconds)| Some((key(class), choice(text, seconds)?)))
///     .collect();
///
/// let tuned = &table[&key(&size_class(&[3000]))];
/// assert_eq!(tuned.configuration().unroll_factor(), Some(8));
/// ```
pub type Table = BTreeMap<Key, Choice>;
