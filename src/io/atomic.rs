//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::error::{Fault, Result};

/// Refuses a path that [`replace`] is sure to fail on, so that no work is spent on its contents.
pub(super) fn check(path: &Path) -> Result<()> {
    let refuse = |kind, cause: &str| Err(Fault::from(io::Error::new(kind, cause)));
    match fs::metadata(path) {
        Ok(old) if old.is_dir() => refuse(io::ErrorKind::IsADirectory, "this is a folder"),
        Ok(old) if old.permissions().readonly() => {
            refuse(io::ErrorKind::PermissionDenied, "the file is read-only")
        }
        Err(_) if !folder(path).is_dir() => {
            refuse(io::ErrorKind::NotFound, "its folder does not exist")
        }
        _ => Ok(()),
    }
}

/// Whether there is a file at `path` with something in it.
pub(super) fn has_contents(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0)
}

/// Lets `write` fill a temporary file beside `path`, then renames that over `path`.
///
/// A symbolic link keeps pointing at the file, and an existing file keeps its permissions.
pub(super) fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let fill = |file: &File| {
        let mut output = BufWriter::with_capacity(1 << 16, file);
        write(&mut output).and_then(|()| Ok(output.flush()?))
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a device has no contents to protect, and must not be renamed over.
        return fill(&File::options().write(true).open(path)?);
    }
    let path = follow_links(path);
    // `File::create_new` gives the usual permissions, where a temporary file's are private.
    let temporary = tempfile::Builder::new()
        .prefix(".tilewise-")
        .make_in(folder(&path), |path| File::create_new(path))?;
    if let Some(old) = old {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(|failed| failed.error)?;
    Ok(())
}

/// The file that `path` leads to, whether or not it exists yet.
fn follow_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let step = |link: &PathBuf| Some(folder(link).join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), step);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}

fn folder(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
