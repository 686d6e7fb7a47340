//! `.npz`: a ZIP archive of `.npy` files, which may be the parts of one SciPy sparse matrix.

mod scipy;
mod write;

use std::io::{self, Read};

use tilewise_core::Element;
use zip::ZipArchive;
use zip::result::ZipError;

use self::scipy::SciPy;
pub(super) use self::write::{write_dense, write_sparse};
use super::array::Array;
use super::error::{Fault, Result, fault};
use super::location::choose;
use super::matrix::Matrix;
use super::memory::volume;
use super::npy::Header;
use super::number::Number;
use super::reader::{Job, Summary};
use super::source::Source;

/// An open archive, and what is to be read from it.
pub(super) struct Npz {
    archive: Archive,
    item: Item,
}

enum Item {
    Dense { name: String, array: Array },
    Sparse(SciPy),
}

impl Npz {
    pub(super) fn open(source: Source, name: Option<&str>) -> Result<Self> {
        let mut archive = Archive::new(source)?;
        let item = if name.is_none() && archive.is_sparse_matrix() {
            Item::Sparse(SciPy::open(&mut archive)?)
        } else {
            let name = choose(name, archive.names())?;
            Item::Dense {
                array: archive.describe(&name)?,
                name,
            }
        };
        Ok(Self { archive, item })
    }

    pub(super) fn summary(&self) -> Summary {
        match &self.item {
            Item::Dense { array, .. } => array.into(),
            Item::Sparse(matrix) => matrix.summary(),
        }
    }

    pub(super) fn read<T: Element>(mut self, job: &mut Job) -> Result<Matrix<T>> {
        match self.item {
            Item::Dense { name, array } => self
                .archive
                .read(&name, |_, input| array.read(input, job))
                .map(Matrix::Dense),
            Item::Sparse(matrix) => matrix.read(&mut self.archive, job),
        }
    }
}

struct Archive {
    zip: ZipArchive<Source>,
}

impl Archive {
    fn new(mut source: Source) -> Result<Self> {
        let starts_as_zip = source.starts_with(b"PK")?;
        let zip = ZipArchive::new(source).map_err(|error| match error {
            ZipError::InvalidArchive(_) if starts_as_zip => {
                fault!(
                    CutShort,
                    "the directory at the end of the archive is missing or damaged"
                )
            }
            ZipError::InvalidArchive(_) => {
                fault!(Malformed, "not an .npz file, which is a ZIP archive")
            }
            error => error.into(),
        })?;
        Ok(Self { zip })
    }

    fn names(&self) -> Vec<String> {
        let members = self.zip.file_names().flatten();
        members
            .filter_map(|member| Some(member.strip_suffix(".npy")?.to_owned()))
            .collect()
    }

    fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(&member(name)).is_some()
    }

    fn is_sparse_matrix(&self) -> bool {
        ["format", "shape", "data"]
            .iter()
            .all(|name| self.has(name))
    }

    fn open(&mut self, name: &str) -> Result<impl Read> {
        self.zip
            .by_name(&member(name))
            .map_err(|error| match error {
                ZipError::FileNotFound => fault!(Malformed, "the array `{name}` is missing"),
                error => error.into(),
            })
    }

    fn describe(&mut self, name: &str) -> Result<Array> {
        Header::read(&mut self.open(name)?)?.into_array()
    }

    /// Hands the header and the data of the array `name` to `read`.
    fn read<R>(
        &mut self,
        name: &str,
        read: impl FnOnce(Header, &mut dyn Read) -> Result<R>,
    ) -> Result<R> {
        let mut input = self.open(name)?;
        let result = read(Header::read(&mut input)?, &mut input)?;
        // The checksum is compared on reaching the end.
        if io::copy(&mut input.take(1), &mut io::sink())? > 0 {
            return Err(fault!(
                Malformed,
                "the array `{name}` has more data than its shape holds"
            ));
        }
        Ok(result)
    }

    /// The array `name`, whose elements must be `count` integers that fit `I`.
    fn integers<I: TryFrom<i128>>(&mut self, name: &str, count: usize) -> Result<Vec<I>> {
        self.read(name, |header, input| {
            let array = header.into_array()?;
            let found = volume(&array.shape);
            if found != count as u64 {
                return Err(fault!(
                    Malformed,
                    "`{name}` has {found} values where {count} are needed"
                ));
            }
            array.convert(input, |number| match number {
                Number::Integer(integer) => I::try_from(integer)
                    .map_err(|_| fault!(Malformed, "{integer} in `{name}` is out of range")),
                _ => Err(fault!(Malformed, "`{name}` does not hold integers")),
            })
        })
    }
}

/// The name of the archive's member that holds the array `name`.
fn member(name: &str) -> String {
    format!("{name}.npy")
}

impl From<ZipError> for Fault {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            error => fault!(Malformed, "{error}"),
        }
    }
}
