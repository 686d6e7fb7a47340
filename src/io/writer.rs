//! Choosing how a matrix is stored, and writing it in the format that the extension names.

use std::path::Path;

use tilewise_core::{Element, Tensor, TensorView, with_dtype};
use tilewise_sparse::dispatch::Operand;
use tilewise_sparse::{Csr, Format, SparseTensor, SparseView};

use super::error::{Error, Result, fault};
use super::location::{FileFormat, Location};
use super::memory::{Limit, available_memory, volume};
use super::{atomic, mtx, npy, npz, rust, safetensors};

#[derive(Clone, Copy, Debug)]
enum Storage {
    Dense,
    Sparse(Format),
}

/// An output file that has been checked, but not yet touched.
///
/// A matrix stays dense or sparse as it is, except that `.npy`, `.safetensors` and a named array
/// of an `.npz` file are always dense. `FILE:NAME` keeps the other arrays of an existing archive.
///
/// ```
/// use tilewise::io::Writer;
/// use tilewise_core::Tensor;
/// use tilewise_sparse::Format;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("identity.npz");
/// let identity = Tensor::from_fn([4, 4], |[i, j]| f32::from(i == j))?;
/// Writer::new(path)?.sparse(Format::Dia).write(&identity)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Writer {
    location: Location,
    storage: Option<Storage>,
    memory_limit: Option<u64>,
}

impl Writer {
    /// Checks `FILE` or `FILE:NAME`, so that a mistake shows before a result is computed.
    ///
    /// # Errors
    /// If the extension is unknown, the folder does not exist, or the file is read-only.
    pub fn new(path: impl AsRef<Path>) -> std::result::Result<Self, Error> {
        let path = path.as_ref();
        let location = Location::parse(path).map_err(|fault| fault.in_file(path))?;
        atomic::check(&location.path).map_err(|fault| fault.in_file(&location.path))?;
        Ok(Self {
            location,
            storage: None,
            memory_limit: None,
        })
    }

    /// Stores every element, zeros too.
    #[must_use]
    pub fn dense(mut self) -> Self {
        self.storage = Some(Storage::Dense);
        self
    }

    /// Stores the matrix in a sparse format; a dense one loses its zeros. `.npz` takes all but ELL,
    /// and `.rs` takes CSR. Matrix Market lists the entries, whatever the format.
    #[must_use]
    pub fn sparse(mut self, format: Format) -> Self {
        self.storage = Some(Storage::Sparse(format));
        self
    }

    /// Refuses to expand a sparse matrix to more bytes than this, in place of [`available_memory`].
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Writes the file. It appears whole or not at all.
    ///
    /// # Errors
    /// If the matrix is on a device, the format cannot hold it, or the system refuses. An existing
    /// file is then as it was.
    pub fn write(&self, matrix: &dyn Operand) -> std::result::Result<(), Error> {
        with_dtype!(matrix.dtype(), T => self.store::<T>(matrix))
            .map_err(|fault| fault.in_file(&self.location.path))
    }

    fn store<T: Element>(&self, matrix: &dyn Operand) -> Result<()> {
        let elsewhere = |_| {
            fault!(
                Unsupported,
                "the matrix is on a device; `download` it first"
            )
        };
        if !matrix.is_sparse() {
            let view = matrix.dense::<T>().map_err(elsewhere)?;
            let Some(Storage::Sparse(format)) = self.storage else {
                return self.store_dense(view);
            };
            return self.store_sparse(Csr::from_dense(view.into_matrix()?)?.as_sparse(), format);
        }
        let view = matrix.sparse::<T>().map_err(elsewhere)?;
        match self.storage {
            Some(Storage::Sparse(format)) => self.store_sparse(view, format),
            None if self.can_be_sparse() => {
                let is_kept =
                    self.location.format == FileFormat::Npz && view.format() != Format::Ell;
                self.store_sparse(view, if is_kept { view.format() } else { Format::Csr })
            }
            _ => {
                self.limit()
                    .admit(&[(volume(&matrix.shape()), size_of::<T>())])?;
                self.store_dense(view.to_dense()?.view())
            }
        }
    }

    fn limit(&self) -> Limit {
        Limit(self.memory_limit.unwrap_or_else(available_memory))
    }

    fn can_be_sparse(&self) -> bool {
        match self.location.format {
            FileFormat::MatrixMarket { .. } | FileFormat::Rust => true,
            FileFormat::Npz => self.location.name.is_none(),
            FileFormat::Npy | FileFormat::Safetensors => false,
        }
    }

    fn store_dense<T: Element>(&self, view: TensorView<T>) -> Result<()> {
        let Some(values) = view.as_slice() else {
            return self.store_dense(Tensor::<T>::from_view(view)?.view());
        };
        let Location { path, name, format } = &self.location;
        let (name, shape) = (name.as_deref(), view.shape());
        let keep = Some(&**path).filter(|path| name.is_some() && atomic::has_contents(path));
        atomic::replace(path, |output| match *format {
            FileFormat::MatrixMarket { gzip } => mtx::write_dense(output, gzip, shape, values),
            FileFormat::Npy => npy::write(output, &shape, values),
            FileFormat::Npz => {
                npz::write_dense(output, name.unwrap_or("arr_0"), shape, values, keep)
            }
            FileFormat::Safetensors => {
                safetensors::write(output, name.unwrap_or("tensor"), &shape, values, keep)
            }
            FileFormat::Rust => rust::write_dense(output, &self.location, shape, values),
        })
    }

    fn store_sparse<T: Element>(&self, view: SparseView<T>, format: Format) -> Result<()> {
        if format == Format::Csc && view.format() != format {
            self.limit()
                .admit(&[(view.shape().1 as u64, size_of::<u32>())])?;
        }
        atomic::replace(&self.location.path, |output| match self.location.format {
            FileFormat::MatrixMarket { gzip } => {
                mtx::write_sparse(output, gzip, view.as_csr()?.view())
            }
            FileFormat::Rust if format == Format::Csr => {
                rust::write_sparse(output, &self.location, view.as_csr()?.view())
            }
            FileFormat::Npz if self.can_be_sparse() => match view.format() == format {
                true => npz::write_sparse(output, view),
                false => npz::write_sparse(output, view.to_format(format)?.as_sparse()),
            },
            _ => Err(fault!(
                Unsupported,
                "cannot hold a {format} matrix; use a whole .npz file"
            )),
        })
    }
}
