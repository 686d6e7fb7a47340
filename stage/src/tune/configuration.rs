//! One point of a search space, and its text form.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

pub(super) const WORK_GROUP_SIZE: &str = "work_group_size";
pub(super) const VECTOR_WIDTH: &str = "vector_width";
pub(super) const UNROLL_FACTOR: &str = "unroll_factor";
pub(super) const SHARED_MEMORY: &str = "shared_memory";

/// What one axis is set to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Value {
    /// A count. The tuner expects similar counts to take similar times.
    Number(usize),
    /// Three counts, written `16x8x1`.
    Size([usize; 3]),
    /// One of some unordered alternatives. To parse back from its text, it must be a single word
    /// that does not read as a number.
    Name(Cow<'static, str>),
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<[usize; 3]> for Value {
    fn from(size: [usize; 3]) -> Self {
        Self::Size(size)
    }
}

impl From<&'static str> for Value {
    fn from(name: &'static str) -> Self {
        Self::Name(name.into())
    }
}

impl Value {
    fn parse(text: &str) -> Self {
        let numbers: Option<Vec<_>> = text.split('x').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[number]) => Self::Number(number),
            Some(&[x, y, z]) => Self::Size([x, y, z]),
            _ => Self::Name(text.to_string().into()),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Size([x, y, z]) => write!(f, "{x}x{y}x{z}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// A value for each of some axes. The empty configuration leaves every choice to the kernel.
///
/// It prints as, and parses from, `axis=value` words in alphabetical order, or `default`.
///
/// ```
/// # use tilewise_stage::tune::Configuration;
/// let configuration: Configuration = "method=packed work_group_size=16x8x1".parse()?;
/// assert_eq!(configuration.work_group_size(), Some([16, 8, 1]));
/// assert_eq!(configuration.name("method"), Some("packed"));
/// assert_eq!(configuration.vector_width(), None);
/// # Ok::<(), tilewise_stage::tune::ParseConfigurationError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Configuration(Vec<(Cow<'static, str>, Value)>);

impl Configuration {
    /// The empty configuration.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets an axis. The four axes of a [`SearchSpace`](super::SearchSpace) have the names of their
    /// getters here, such as `"vector_width"`.
    #[must_use]
    pub fn with(mut self, axis: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.set(axis.into(), value.into());
        self
    }

    pub(super) fn set(&mut self, axis: Cow<'static, str>, value: Value) {
        match self.0.binary_search_by(|(other, _)| other.cmp(&axis)) {
            Ok(place) => self.0[place].1 = value,
            Err(place) => self.0.insert(place, (axis, value)),
        }
    }

    /// Whether no axis is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each axis and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(axis, value)| (&**axis, value))
    }

    /// The value of `axis`, if it is set.
    pub fn get(&self, axis: &str) -> Option<&Value> {
        self.iter()
            .find_map(|(other, value)| (other == axis).then_some(value))
    }

    /// The value of `axis`, if it is set to a number.
    pub fn number(&self, axis: &str) -> Option<usize> {
        let &Value::Number(number) = self.get(axis)? else {
            return None;
        };
        Some(number)
    }

    /// The value of `axis`, if it is set to three numbers.
    pub fn size(&self, axis: &str) -> Option<[usize; 3]> {
        let &Value::Size(size) = self.get(axis)? else {
            return None;
        };
        Some(size)
    }

    /// The value of `axis`, if it is set to a name.
    pub fn name(&self, axis: &str) -> Option<&str> {
        let Value::Name(name) = self.get(axis)? else {
            return None;
        };
        Some(name)
    }

    /// The choice from [`work_group_sizes`](super::SearchSpace::work_group_sizes).
    pub fn work_group_size(&self) -> Option<[usize; 3]> {
        self.size(WORK_GROUP_SIZE)
    }

    /// The choice from [`vector_widths`](super::SearchSpace::vector_widths).
    pub fn vector_width(&self) -> Option<usize> {
        self.number(VECTOR_WIDTH)
    }

    /// The choice from [`unroll_factors`](super::SearchSpace::unroll_factors).
    pub fn unroll_factor(&self) -> Option<usize> {
        self.number(UNROLL_FACTOR)
    }

    /// The choice from [`shared_memory_configs`](super::SearchSpace::shared_memory_configs).
    pub fn shared_memory(&self) -> Option<usize> {
        self.number(SHARED_MEMORY)
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = self.iter();
        let Some((axis, value)) = settings.next() else {
            return f.write_str("default");
        };
        write!(f, "{axis}={value}")?;
        settings.try_for_each(|(axis, value)| write!(f, " {axis}={value}"))
    }
}

/// A word of a [`Configuration`]'s text is not of the form `axis=value`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected `axis=value`, found `{word}`")]
pub struct ParseConfigurationError {
    word: String,
}

impl FromStr for Configuration {
    type Err = ParseConfigurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut words = text.split_whitespace().filter(|&word| word != "default");
        words.try_fold(Self::new(), |configuration, word| {
            let setting = word
                .split_once('=')
                .filter(|(axis, value)| !axis.is_empty() && !value.is_empty());
            let (axis, value) =
                setting.ok_or_else(|| ParseConfigurationError { word: word.into() })?;
            Ok(configuration.with(axis.to_string(), Value::parse(value)))
        })
    }
}
