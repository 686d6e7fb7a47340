//! The bound on text that holds no entries, which ends a compressed stream of endless comments.

use crate::io::error::{Result, fault};
use crate::io::memory::Bytes;

/// What a stream may unpack to beyond the file's own length and its entries.
const SLACK: u64 = 32 << 20;
/// More than any program writes for one entry, comments included.
const MOST_BYTES_PER_ENTRY: u64 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Padding(u64);

impl Padding {
    /// `len` is the file's, unless it is a pipe.
    pub(super) fn of_file(len: Option<u64>) -> Self {
        Self(SLACK.saturating_add(len.unwrap_or(0)))
    }

    /// Refuses `bytes` of text in which only `entries` entries were found.
    pub(super) fn check(self, bytes: u64, entries: usize) -> Result<()> {
        let allowed = self.0.saturating_add(entries as u64 * MOST_BYTES_PER_ENTRY);
        if bytes > allowed {
            return Err(fault!(
                Unsupported,
                "the text runs past the limit of {} for {entries} entries; nearly all of it is comments or blanks",
                Bytes(allowed)
            ));
        }
        Ok(())
    }
}
