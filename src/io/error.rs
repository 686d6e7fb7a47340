//! What can go wrong with a file.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use tilewise_core::DType;
use tilewise_sparse::SparseError;

/// An [`ErrorKind::Invalid`] as a [`Fault`], with `format!`'s arguments.
macro_rules! fault {
    ($($description:tt)+) => {
        $crate::io::error::Fault::from($crate::io::error::ErrorKind::Invalid(format!($($description)+)))
    };
}

/// Returns a [`fault!`].
macro_rules! bail {
    ($($fault:tt)+) => { return Err(fault!($($fault)+)) };
}

/// Returns a [`fault!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($fault:tt)+) => { if !$condition { bail!($($fault)+) } };
}

/// A file could not be read or written. It prints as `path: line N: cause`.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    path: PathBuf,
    fault: Fault,
}

impl Error {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line of a text file, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.fault.line
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.fault.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.path.display())?;
        if let Some(line) = self.line() {
            write!(f, "line {line}: ")?;
        }
        self.kind().fmt(f)
    }
}

/// The cause of an [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused.
    #[error(transparent)]
    Io(io::Error),
    /// The file breaks the rules of its format, or the request cannot be met, for the reason given.
    #[error("{0}")]
    Invalid(String),
    /// The data cannot be made into a tensor.
    #[error(transparent)]
    Core(#[from] tilewise_core::Error),
    /// The data cannot be made into a sparse matrix of the format asked for.
    #[error(transparent)]
    Sparse(SparseError),
    /// The element type cannot hold this value.
    #[error("the value {0} does not fit {1}")]
    OutOfRange(String, DType),
    /// The data would take more memory than the limit allows.
    #[error("the data needs {}, but the memory limit is {}", Bytes(*bytes), Bytes(*limit))]
    #[non_exhaustive]
    TooLarge {
        /// The bytes needed, at least.
        bytes: u64,
        /// The limit, in bytes.
        limit: u64,
    },
    /// An archive holds these arrays, and none was named.
    #[error("the file holds several arrays; pick one as FILE:NAME from {}", list(.0))]
    NameNeeded(Vec<String>),
}

/// The names of arrays, made safe and few enough to show in a message.
pub(super) fn list(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown = names.iter().take(SHOWN).map(|name| match &**name {
        "" => "a sparse matrix".into(),
        // The names come from the file, and must not steer a terminal.
        name => name.replace(char::is_control, "\u{fffd}"),
    });
    let list = shown.collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(super) struct Fault {
    kind: Box<ErrorKind>,
    line: Option<u64>,
}

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    /// Puts the fault on `line`, unless it has one already.
    pub(super) fn at_line(self, line: u64) -> Self {
        let line = self.line.or(Some(line));
        Self { line, ..self }
    }

    pub(super) fn in_file(self, path: &Path) -> Error {
        let path = path.to_owned();
        Error { path, fault: self }
    }
}

impl<Cause: Into<ErrorKind>> From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        let kind = Box::new(cause.into());
        Self { kind, line: None }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                fault!("the file is cut short: it ends in the middle of its data")
            }
            _ => ErrorKind::Io(error).into(),
        }
    }
}

impl From<SparseError> for Fault {
    fn from(error: SparseError) -> Self {
        match error {
            SparseError::MemoryLimit { bytes, limit } => {
                ErrorKind::TooLarge { bytes, limit }.into()
            }
            error => ErrorKind::Sparse(error).into(),
        }
    }
}

/// Text from a file, made safe and short enough to show in a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 40;
    let ellipsis = if text.len() > SHOWN { "..." } else { "" };
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("{}{ellipsis}", shown.escape_debug())
}

pub(super) fn quote(text: &[u8]) -> String {
    format!("`{}`", excerpt(text))
}

/// A size that prints in a readable unit.
pub(super) struct Bytes(pub(super) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0 {
            bytes @ ..1024 => write!(f, "{bytes} bytes"),
            u64::MAX => f.write_str("more than 16 EiB"),
            bytes => {
                let power = bytes.ilog(1024);
                let amount = bytes as f64 / 1024_u64.pow(power) as f64;
                write!(f, "{amount:.1} {}", UNITS[power as usize - 1])
            }
        }
    }
}
