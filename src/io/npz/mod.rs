//! `.npz`: a ZIP archive of `.npy` files, some of which may be the parts of sparse arrays.

mod archive;
mod sparse;
mod write;

use tilewise_core::Element;

pub(super) use self::archive::Archive;
use self::sparse::SparseParts;
pub(super) use self::write::{write_dense, write_sparse};
use super::array::Array;
use super::error::Result;
use super::job::{Job, Summary};
use super::location::{choose, no_such_array};
use super::matrix::Matrix;

/// One array of an archive.
pub(super) enum Member {
    Dense(String, Array),
    Sparse(SparseParts),
}

impl Member {
    pub(super) fn find(archive: &mut Archive, name: Option<&str>) -> Result<(Summary, Self)> {
        let name = name.map_or_else(|| choose(None, &archive.names()), |name| Ok(name.into()))?;
        let (mut summary, member) = if archive.has(&name) {
            let array = archive.describe(&name)?;
            (array.summary(), Self::Dense(name.clone(), array))
        } else if let Some(parts) = SparseParts::find(archive, &name)? {
            (parts.summary(), Self::Sparse(parts))
        } else {
            return Err(no_such_array(Some(&name), &archive.names()));
        };
        summary.name = Some(name);
        Ok((summary, member))
    }

    pub(super) fn read<T: Element>(
        self,
        archive: &mut Archive,
        job: &mut Job,
    ) -> Result<Matrix<T>> {
        match self {
            Self::Dense(name, array) => {
                archive.read(&name, |_, input| array.read(input, job).map(Matrix::Dense))
            }
            Self::Sparse(parts) => parts.read(archive, job),
        }
    }
}
