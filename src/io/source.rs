//! An input file that reports how much of it has been read.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::error::{Result, fault};

/// Takes the bytes read so far and the length of the file.
pub(super) type ProgressHandler = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub(super) struct Source {
    file: BufReader<File>,
    /// `None` for a pipe.
    len: Option<u64>,
    done: u64,
    on_progress: Option<ProgressHandler>,
}

impl Source {
    pub(super) fn open(path: &Path, on_progress: Option<ProgressHandler>) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let len = metadata.is_file().then_some(metadata.len());
        if len == Some(0) {
            return Err(fault!(CutShort, "it is empty"));
        }
        Ok(Self {
            file: BufReader::new(file),
            len,
            done: 0,
            on_progress,
        })
    }

    pub(super) fn len(&self) -> Option<u64> {
        self.len
    }

    pub(super) fn starts_with(&mut self, magic: &[u8]) -> io::Result<bool> {
        Ok(io::BufRead::fill_buf(&mut self.file)?.starts_with(magic))
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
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
