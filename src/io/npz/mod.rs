//! `.npz`: a ZIP archive of `.npy` files, some of which may be the parts of sparse arrays.

mod sparse;
mod write;

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::atomic::Ordering;

use tilewise_core::DType;
use zip::ZipArchive;
use zip::result::ZipError;

use self::sparse::SparseParts;
pub(super) use self::write::write;
use super::archive::Archive;
use super::array::Array;
use super::entries::Entries;
use super::error::{Bytes, Fault, Result};
use super::npy;
use super::source::Source;
use super::summary::Summary;
use crate::memory::Limit;

/// What SciPy and pydata/sparse call the parts of a sparse array.
#[rustfmt::skip]
const PARTS: [&str; 12] = [
    "data", "shape", "format", "_is_array", "indices", "indptr", "row", "col", "coords", "offsets",
    "fill_value", "compressed_axes",
];
/// What may stand between a sparse array's name and that of a part, as in `adj_data`.
const JOINTS: [char; 4] = ['_', '.', '/', '-'];
/// A parsed directory takes up to this many bytes for each of its bytes in the file.
const DIRECTORY_GROWTH: u64 = 8;

pub(super) struct Npz {
    zip: ZipArchive<Source>,
    limit: Limit,
}

impl Npz {
    pub(super) fn open(mut source: Source) -> Result<Self> {
        let starts_as_zip = source.peek()?.starts_with(b"PK");
        let (allowance, limit) = (source.allowance.clone(), source.limit);
        allowance.store((limit.0 / DIRECTORY_GROWTH).max(1 << 20), Ordering::Relaxed);
        let zip = match ZipArchive::new(source) {
            Err(_) if !starts_as_zip => bail!("not an .npz file, which is a ZIP archive"),
            Err(ZipError::Io(error)) if error.kind() == io::ErrorKind::QuotaExceeded => bail!(
                "the archive's directory is damaged, or too large for the memory limit of {}",
                Bytes(limit.0)
            ),
            Err(ZipError::InvalidArchive(_)) => bail!(
                "the file is cut short: the directory at the end of the archive is missing or damaged"
            ),
            outcome => outcome?,
        };
        allowance.store(u64::MAX, Ordering::Relaxed);
        Ok(Self { zip, limit })
    }

    fn members(&self) -> impl Iterator<Item = String> {
        let files = self.zip.file_names().flatten();
        files.filter_map(|file| Some(file.strip_suffix(".npy")?.to_owned()))
    }

    fn has(&self, member: &str) -> bool {
        self.zip.index_for_name(&format!("{member}.npy")).is_some()
    }

    /// What the names of the parts start with, if `name` is a sparse array.
    fn prefix(&self, name: &str) -> Option<String> {
        let joined = JOINTS.map(|joint| format!("{name}{joint}"));
        joined.into_iter().chain([name.to_owned()]).find(|prefix| {
            let has = |part| self.has(&format!("{prefix}{part}"));
            has("data")
                && has("shape")
                && ["indptr", "col", "coords", "offsets"].into_iter().any(has)
        })
    }

    /// The header of `member`, and its data.
    fn start(&mut self, member: &str) -> Result<(String, impl Read)> {
        let name = member.escape_debug();
        ensure!(self.has(member), "the array `{name}` is missing");
        let mut input = self.zip.by_name(&format!("{member}.npy"))?;
        Ok((npy::read_header(&mut input)?, input))
    }

    /// Hands the header and the data of `member` to `read`, which must take all of it.
    fn read_member<R>(
        &mut self,
        member: &str,
        read: impl FnOnce(Array, &mut dyn Read) -> Result<R>,
    ) -> Result<R> {
        let ((header, mut input), name) = (self.start(member)?, member.escape_debug());
        let result = read(npy::array(&header)?, &mut input)?;
        // The checksum is compared on reaching the end.
        match input.read(&mut [0])? {
            0 => Ok(result),
            _ => bail!("the array `{name}` has more data than its shape holds"),
        }
    }
}

impl Archive for Npz {
    /// The dense and the sparse arrays. One whose parts have no prefix has the empty name.
    fn names(&self) -> Vec<String> {
        let (mut names, mut parts) = (Vec::new(), HashSet::new());
        for member in self.members() {
            if let Some(start) = member.strip_suffix("data")
                && let name = start.strip_suffix(JOINTS).unwrap_or(start)
                && let Some(prefix) = self.prefix(name)
            {
                names.push(name.to_owned());
                parts.extend(PARTS.map(|part| format!("{prefix}{part}")));
            }
        }
        names.extend(self.members().filter(|member| !parts.contains(member)));
        names
    }

    fn describe(&mut self, name: &str) -> Result<Summary> {
        match self.has(name) {
            true => Ok(npy::array(&self.start(name)?.0)?.summary()),
            false => Ok(SparseParts::find(self, name)?.summary()),
        }
    }

    fn read(&mut self, name: &str, dtype: DType) -> Result<Entries> {
        let limit = self.limit;
        match self.has(name) {
            true => self.read_member(name, |array, input| array.read(input, dtype, limit)),
            false => SparseParts::find(self, name)?.read(dtype),
        }
    }
}

impl From<ZipError> for Fault {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            error => fault!("{error}"),
        }
    }
}
