//! An input file that reports how much of it has been read.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::error::Result;
use crate::memory::Limit;

/// Takes the bytes read so far and the length of the file.
pub(super) type ProgressHandler = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub(super) struct Source {
    pub(super) path: PathBuf,
    file: BufReader<File>,
    /// `None` for a pipe.
    pub(super) len: Option<u64>,
    pub(super) limit: Limit,
    done: u64,
    /// The bytes that may be read. It bounds the memory of a library that has taken the file over.
    pub(super) allowance: Arc<AtomicU64>,
    pub(super) on_progress: Option<ProgressHandler>,
}

impl Source {
    pub(super) fn open(path: &Path, limit: Limit) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let len = metadata.is_file().then_some(metadata.len());
        ensure!(len != Some(0), "the file is cut short: it is empty");
        Ok(Self {
            path: path.to_owned(),
            file: BufReader::new(file),
            len,
            limit,
            done: 0,
            allowance: Arc::new(u64::MAX.into()),
            on_progress: None,
        })
    }

    /// Some of the next bytes, which stay to be read.
    pub(super) fn peek(&mut self) -> io::Result<&[u8]> {
        io::BufRead::fill_buf(&mut self.file)
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.done > self.allowance.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        if let (Some(report), Some(len)) = (&self.on_progress, self.len) {
            report(self.done.min(len), len);
        }
        Ok(count)
    }
}

impl Seek for Source {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
