//! The cache's file: versioned JSON that is replaced whole, under a lock.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use serde::{Deserialize, Serialize};

use super::{Choice, Key, Table};

const FORMAT: &str = "tilewise tuning cache";
const VERSION: u64 = 1;

/// Why a cache's file is not used, or was not written. The defaults run in its place.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum CacheError {
    #[error("cannot read the tuning cache {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },

    #[error("the tuning cache {} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },

    #[error("the tuning cache {} has version {version}, which needs a newer tilewise", path.display())]
    Newer { path: PathBuf, version: u64 },

    #[error("cannot write the tuning cache {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
}

/// What every version of the file has.
#[derive(Deserialize, Serialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Deserialize, Serialize)]
struct Contents {
    #[serde(flatten)]
    header: Header,
    choices: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    kernel: String,
    key: BTreeMap<String, String>,
    configuration: String,
    seconds: f64,
    default_seconds: Option<f64>,
}

/// `seconds`, or zero if it is out of range. JSON cannot hold an infinity or a NaN, and a
/// `Duration` cannot be negative.
fn plausible(seconds: f64) -> f64 {
    if (0.0..1e9).contains(&seconds) {
        seconds
    } else {
        0.0
    }
}

/// Files from release 0.1.0 have other names for three of Vulkan's sparse kernels.
fn respelled(configuration: &str) -> &str {
    match configuration {
        "kernel=blocks" => "kernel=block",
        "kernel=diagonals" => "kernel=diagonal",
        "kernel=sliced" => "kernel=ell",
        other => other,
    }
}

/// A missing file is an empty one.
pub(super) fn load(path: &Path) -> Result<Table, CacheError> {
    let damaged = |cause: &dyn ToString| CacheError::Damaged {
        path: path.into(),
        cause: cause.to_string(),
    };
    let text = match fs::read(path) {
        Ok(text) => text,
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Table::new());
        }
        Err(cause) => {
            return Err(CacheError::Unreadable {
                path: path.into(),
                cause,
            });
        }
    };
    let Header { format, version } =
        serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    if version > VERSION {
        return Err(CacheError::Newer {
            path: path.into(),
            version,
        });
    } else if (&*format, version) != (FORMAT, VERSION) {
        return Err(damaged(&"it is some other kind of file"));
    }
    let contents: Contents = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    let entry = |entry: Entry| {
        let key = entry
            .key
            .into_iter()
            .fold(Key::new(entry.kernel), |key, (name, value)| {
                key.with(name, value)
            });
        let configuration = respelled(&entry.configuration)
            .parse()
            .map_err(|cause| damaged(&cause))?;
        Ok((
            key,
            Choice::new(
                configuration,
                plausible(entry.seconds),
                entry.default_seconds.map(plausible),
            ),
        ))
    };
    contents.choices.into_iter().map(entry).collect()
}

/// Lets `change` edit what the file holds now, which another process may have added to.
///
/// A damaged file is set aside under another name. A newer one is left as it is.
pub(super) fn update(path: &Path, change: impl FnOnce(&mut Table)) -> Result<(), CacheError> {
    let unwritable = |cause| CacheError::Unwritable {
        path: path.into(),
        cause,
    };
    let _lock = lock(path).map_err(unwritable)?;
    let mut table = match load(path) {
        Err(CacheError::Damaged { .. }) => {
            set_aside(path).map(|()| Table::new()).map_err(unwritable)?
        }
        loaded => loaded?,
    };
    change(&mut table);
    replace(path, &table).map_err(unwritable)
}

/// Deletes the file, whatever it holds.
pub(super) fn remove(path: &Path) -> Result<(), CacheError> {
    if !path.exists() {
        return Ok(());
    }
    let removed = lock(path).and_then(|_lock| fs::remove_file(path));
    removed.map_err(|cause| CacheError::Unwritable {
        path: path.into(),
        cause,
    })
}

/// Waits for the other writers. Windows locks only a file that is open for reading or writing, and
/// not one that is open for appending.
fn lock(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(path.with_extension("lock")).and_then(crate::io::lock)
}

fn set_aside(path: &Path) -> io::Result<()> {
    let mut names = (1..).map(|number| path.with_extension(format!("damaged-{number}.json")));
    names
        .find(|name| !name.exists())
        .map_or(Ok(()), |name| fs::rename(path, name))
}

fn replace(path: &Path, table: &Table) -> io::Result<()> {
    let entry = |(key, choice): (&Key, &Choice)| Entry {
        kernel: key.kernel().into(),
        key: key
            .facts()
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        configuration: choice.configuration().to_string(),
        seconds: plausible(choice.seconds()),
        default_seconds: choice.default_seconds(),
    };
    let header = Header {
        format: FORMAT.into(),
        version: VERSION,
    };
    let text = serde_json::to_string_pretty(&Contents {
        header,
        choices: table.iter().map(entry).collect(),
    })?;
    let mut file = AtomicWriteFile::open(path)?;
    writeln!(file, "{text}")?;
    file.commit()
}
