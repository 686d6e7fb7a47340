//! The members of an archive, and which of them together make a sparse array.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::atomic::Ordering;

use zip::ZipArchive;
use zip::result::ZipError;

use crate::io::array::Array;
use crate::io::error::{Bytes, Fault, Result};
use crate::io::memory::{Limit, volume};
use crate::io::npy;
use crate::io::number::Number;
use crate::io::source::Source;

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

pub(in crate::io) struct Archive {
    pub(super) zip: ZipArchive<Source>,
}

impl Archive {
    pub(in crate::io) fn open(mut source: Source, limit: Limit) -> Result<Self> {
        let starts_as_zip = source.peek()?.starts_with(b"PK");
        let allowance = source.allowance.clone();
        allowance.store((limit.0 / DIRECTORY_GROWTH).max(1 << 20), Ordering::Relaxed);
        let zip = ZipArchive::new(source).map_err(|error| match error {
            _ if !starts_as_zip => fault!(Malformed, "not an .npz file, which is a ZIP archive"),
            ZipError::Io(error) if error.kind() == io::ErrorKind::QuotaExceeded => { let limit = Bytes(limit.0);
                fault!(Unsupported, "the archive's directory is damaged, or too large for the memory limit of {limit}")
            }
            ZipError::InvalidArchive(_) => {
                fault!(CutShort, "the directory at the end of the archive is missing or damaged")
            }
            error => error.into(),
        })?;
        allowance.store(u64::MAX, Ordering::Relaxed);
        Ok(Self { zip })
    }

    fn members(&self) -> impl Iterator<Item = String> {
        let files = self.zip.file_names().flatten();
        files.filter_map(|file| Some(file.strip_suffix(".npy")?.to_owned()))
    }

    pub(in crate::io) fn has(&self, member: &str) -> bool {
        self.zip.index_for_name(&format!("{member}.npy")).is_some()
    }

    /// What the names of the parts start with, if `name` is a sparse array.
    pub(in crate::io) fn prefix(&self, name: &str) -> Option<String> {
        let joined = JOINTS.map(|joint| format!("{name}{joint}"));
        joined.into_iter().chain([name.to_owned()]).find(|prefix| {
            let has = |part| self.has(&format!("{prefix}{part}"));
            has("data")
                && has("shape")
                && ["indptr", "col", "coords", "offsets"].into_iter().any(has)
        })
    }

    /// The dense and the sparse arrays. One whose parts have no prefix has the empty name.
    pub(in crate::io) fn names(&self) -> Vec<String> {
        let (mut names, mut parts) = (Vec::new(), HashSet::new());
        for member in self.members() {
            let name = member
                .strip_suffix("data")
                .map(|start| start.strip_suffix(JOINTS).unwrap_or(start));
            if let Some((name, prefix)) = name.and_then(|name| Some((name, self.prefix(name)?))) {
                names.push(name.to_owned());
                parts.extend(PARTS.map(|part| format!("{prefix}{part}")));
            }
        }
        names.extend(self.members().filter(|member| !parts.contains(member)));
        names
    }

    fn start(&mut self, member: &str) -> Result<impl Read> {
        self.zip
            .by_name(&format!("{member}.npy"))
            .map_err(|error| match error {
                ZipError::FileNotFound => fault!(
                    Malformed,
                    "the array `{}` is missing",
                    member.escape_debug()
                ),
                error => error.into(),
            })
    }

    pub(in crate::io) fn describe(&mut self, member: &str) -> Result<Array> {
        npy::array(&npy::read_header(&mut self.start(member)?)?)
    }

    /// Hands the header and the data of `member` to `read`.
    pub(in crate::io) fn read<R>(
        &mut self,
        member: &str,
        read: impl FnOnce(String, &mut dyn Read) -> Result<R>,
    ) -> Result<R> {
        let mut input = self.start(member)?;
        let result = read(npy::read_header(&mut input)?, &mut input)?;
        // The checksum is compared on reaching the end.
        let excess = io::copy(&mut input.take(1), &mut io::sink())?;
        ensure!(
            excess == 0,
            Malformed,
            "the array `{}` has more data than its shape holds",
            member.escape_debug()
        );
        Ok(result)
    }

    /// The array `member`, whose elements must be `count` integers that fit `I`.
    pub(super) fn integers<I: TryFrom<i128>>(
        &mut self,
        member: &str,
        count: usize,
    ) -> Result<Vec<I>> {
        let name = member.escape_debug();
        self.read(member, |header, input| {
            let array = npy::array(&header)?;
            let found = volume(&array.shape);
            ensure!(
                found == count as u64,
                Malformed,
                "`{name}` has {found} values where {count} are needed"
            );
            array.convert(input, |number| {
                let integer = number
                    .whole()
                    .ok_or_else(|| fault!(Malformed, "`{name}` does not hold integers"))?;
                I::try_from(integer)
                    .map_err(|_| fault!(Malformed, "{integer} in `{name}` is out of range"))
            })
        })
    }

    /// The only value of `member`.
    pub(super) fn number(&mut self, member: &str) -> Result<Number> {
        self.read(member, |header, input| {
            ensure!(
                volume(&npy::array(&header)?.shape) == 1,
                Malformed,
                "`{}` is not one value",
                member.escape_debug()
            );
            Ok(npy::array(&header)?.convert(input, Ok)?[0])
        })
    }
}

impl From<ZipError> for Fault {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            error => fault!(Malformed, "{error}"),
        }
    }
}
