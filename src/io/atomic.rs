//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use atomic_write_file::AtomicWriteFile;
use same_file::Handle;

use super::error::{Fault, Result};

pub(super) type Output<'a> = BufWriter<Sink<'a>>;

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

/// Lets `write` fill a draft, and puts that in the place of `path` unless `stop` is set first.
///
/// If `write` builds on the old file, it is called again when another writer has replaced that
/// meanwhile. A symbolic link keeps pointing at the file, and the file keeps its permissions.
pub(super) fn replace(
    path: &Path,
    builds_on_old: bool,
    stop: &AtomicBool,
    write: &dyn Fn(&mut Output) -> Result<()>,
) -> Result<()> {
    let fill = |file: &File| {
        let mut output = BufWriter::with_capacity(1 << 16, Sink::new(file, stop));
        write(&mut output).and_then(|()| Ok(output.flush()?))
    };
    if path.exists() && !path.is_file() {
        // A pipe or a device has no contents to protect, and must not be renamed over.
        return fill(&File::options().write(true).open(path)?);
    }
    let path = follow_links(path);
    let prepare = || -> Result<_> {
        let draft = AtomicWriteFile::open(&path)?;
        fill(draft.as_file())?;
        draft.sync_all()?;
        Ok(draft)
    };
    let identity = || Handle::from_path(&path).ok();
    let old = identity();
    let mut draft = prepare()?;
    // Archives have no lock files to leave behind: the folder is the lock. It is held only for the
    // rename, unless two writers of one file have met.
    let turn = builds_on_old.then(|| lock(open_folder(&path)?));
    let _turn = turn.transpose()?;
    if builds_on_old && identity() != old {
        draft = prepare()?;
    }
    drop(old);
    check_stop(stop)?;
    Ok(draft.commit()?)
}

/// Windows cannot lock a folder, so there a user's writers share one file.
fn open_folder(path: &Path) -> io::Result<File> {
    match cfg!(windows) {
        true => File::create(std::env::temp_dir().join("tilewise.lock")),
        false => File::open(folder(path)),
    }
}

fn check_stop(stop: &AtomicBool) -> io::Result<()> {
    match stop.load(Ordering::Relaxed) {
        true => Err(io::Error::other("the write was stopped")),
        false => Ok(()),
    }
}

/// Waits for the other holders of a file's lock. The system lets go of it when the file is closed
/// or the process ends.
pub(crate) fn lock(file: File) -> io::Result<File> {
    match file.lock() {
        Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
        _ => Ok(file),
    }
}

/// The file that `path` leads to, whether or not it exists yet.
fn follow_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let step = |link: &PathBuf| Some(folder(link).join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), step);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}

pub(super) fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|&parent| parent != "");
    parent.unwrap_or(Path::new("."))
}

/// A file that reports one failure and discards all that follows. A ZIP writer finishes its
/// archive when it is dropped, and would print a second failure to standard error.
pub(super) struct Sink<'a> {
    /// `None` once it has failed.
    file: Option<&'a File>,
    position: u64,
    stop: &'a AtomicBool,
}

impl<'a> Sink<'a> {
    fn new(file: &'a File, stop: &'a AtomicBool) -> Self {
        Self {
            file: Some(file),
            position: 0,
            stop,
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let attempt = |file| check_stop(self.stop).and_then(|()| step(file));
        let outcome = self.file.map_or(Ok(()), attempt);
        outcome.inspect_err(|_| self.file = None)
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // In pieces, so that a stop takes effect soon.
        let piece = &bytes[..bytes.len().min(1 << 24)];
        self.attempt(|mut file| file.write_all(piece))?;
        self.position += piece.len() as u64;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Sink<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.attempt(|mut file| file.seek(to).map(drop))?;
        self.position = match to {
            SeekFrom::Start(position) => position,
            // A ZIP writer asks for the end only when it is there.
            SeekFrom::Current(by) | SeekFrom::End(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}
