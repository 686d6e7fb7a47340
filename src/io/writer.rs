//! Choosing how a matrix is stored, and writing it in the format that the extension names.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tilewise_core::{Element, Shape, Tensor, TensorView, with_dtype};
use tilewise_sparse::dispatch::Operand;
use tilewise_sparse::{Csr, Format, SparseTensor, SparseView};

use super::atomic::{self, Output};
use super::error::{Error, ErrorKind, Result};
use super::job::Summary;
use super::location::{FileFormat, Location, Syntax, extension};
use super::memory::{Limit, volume};
use super::reader::Reader;
use super::target::{Target, is_named};
use super::text::write::{self as text, Text, rows_and_columns};
use super::{delimited, mtx, npy, npz, rust, safetensors};

/// The bytes of a sparse matrix's index.
const INDEX: usize = size_of::<u32>();
const MATRIX_MARKET: FileFormat = FileFormat::Text(Some(Syntax::MatrixMarket));
const EDGES: FileFormat = FileFormat::Text(Some(Syntax::Edges));

#[derive(Clone, Copy, Debug)]
enum Storage {
    Dense,
    Sparse(Format),
}

/// An output file that has been checked, but not yet touched.
///
/// A matrix stays dense or sparse as it is, except that an edge list is sparse, and `.npy`,
/// `.safetensors`, a table and a named array of an `.npz` file are dense.
///
/// `FILE:NAME` keeps the other arrays of an existing archive,
/// also when other processes write to it at the same time. A plain `FILE` replaces an archive's only
/// array, and is an error if there are more.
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
    origin: Option<Summary>,
    symmetric: bool,
    stop: Arc<AtomicBool>,
}

impl Writer {
    /// Checks `FILE` or `FILE:NAME`, so that a mistake shows before a result is computed.
    ///
    /// # Errors
    /// If the extension is unknown, the folder does not exist, the file is read-only, or it has
    /// several arrays and none is named.
    pub fn new(path: impl AsRef<Path>) -> std::result::Result<Self, Error> {
        let path = path.as_ref();
        let location = Location::parse(path).map_err(|fault| fault.in_file(path))?;
        let checked = atomic::check(&location.path).and_then(|()| {
            ensure!(
                location.format != FileFormat::Shards,
                Unsupported,
                "an index is read, but not written; write to one of its shards"
            );
            if location.format == FileFormat::Text(None) {
                return Err(ErrorKind::UnknownExtension.into());
            }
            Target::open(&location, Limit::or_available(None))
        });
        checked.map_err(|fault| fault.in_file(&location.path))?;
        Ok(Self {
            location,
            storage: None,
            memory_limit: None,
            origin: None,
            symmetric: false,
            stop: Arc::default(),
        })
    }

    /// The file, without any `:NAME`.
    pub fn file(&self) -> &Path {
        &self.location.path
    }

    /// Keeps what `source` says about its array, where the output can hold that: its name, its
    /// file's metadata and its sparse format.
    #[must_use]
    pub fn like(mut self, source: &Reader) -> Self {
        let mut origin = source.summary.clone();
        // Text has only one way to list a matrix's entries, so that is no choice to keep.
        if source.is_sparse() && source.location.format != FileFormat::Npz {
            origin.format = None;
        }
        self.origin = Some(origin);
        self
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

    /// Writes Matrix Market's lower triangle of a symmetric, skew-symmetric or Hermitian matrix. Any
    /// other matrix or format is then an error.
    #[must_use]
    pub fn symmetric(mut self) -> Self {
        self.symmetric = true;
        self
    }

    /// Refuses to make a copy of the matrix that is larger than this, in place of
    /// [`available_memory`](super::available_memory).
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Gives up once `flag` is set, as by a signal handler, and removes the unfinished file.
    #[must_use]
    pub fn with_stop(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = flag;
        self
    }

    /// Writes the file. It appears whole or not at all.
    ///
    /// # Errors
    /// If the matrix is on a device, the format cannot hold it, or the system refuses. An existing
    /// file is then as it was.
    pub fn write(&self, matrix: &dyn Operand) -> std::result::Result<(), Error> {
        let limit = Limit::or_available(self.memory_limit);
        with_dtype!(matrix.dtype(), T => self.store::<T>(matrix, limit))
            .map_err(|fault| fault.in_file(&self.location.path))
    }

    /// The sparse format to write, for a matrix that has the format `own` in memory.
    fn sparse_format(&self, own: Option<Format>, rank: usize) -> Option<Format> {
        let kept = self
            .origin
            .as_ref()
            .and_then(|origin| origin.format)
            .or(own);
        match (self.storage, self.location.format) {
            (Some(Storage::Dense), _) => None,
            (Some(Storage::Sparse(format)), _) => Some(format),
            (_, FileFormat::Npz) if self.location.name.is_none() => kept.map(|format| {
                if format == Format::Ell {
                    Format::Csr
                } else {
                    format
                }
            }),
            (_, MATRIX_MARKET) => kept,
            (_, EDGES) => Some(Format::Coo),
            (_, FileFormat::Rust) if rank == 2 => kept.and(Some(Format::Csr)),
            _ => None,
        }
    }

    fn store<T: Element>(&self, matrix: &dyn Operand, limit: Limit) -> Result<()> {
        let elsewhere = |_| {
            fault!(
                Unsupported,
                "the matrix is on a device; `download` it first"
            )
        };
        let is_possible = !self.symmetric || self.location.format == MATRIX_MARKET;
        ensure!(
            is_possible,
            Unsupported,
            "only Matrix Market is written as symmetric"
        );
        let shape = matrix.shape();
        let admit_copy = || limit.admit(&[(volume(&shape), size_of::<T>())]);
        if matrix.is_sparse() {
            let view = matrix.sparse::<T>().map_err(elsewhere)?;
            return match self.sparse_format(Some(view.format()), 2) {
                Some(format) => self.store_sparse(shape, view, format, limit),
                None => admit_copy()
                    .and_then(|()| self.store_dense(shape, view.to_dense()?.as_slice(), limit)),
            };
        }
        let (view, copy) = (matrix.dense::<T>().map_err(elsewhere)?, &mut None);
        let values = match view.as_slice() {
            Some(values) => values,
            None => admit_copy()
                .and_then(|()| Ok(copy.insert(Tensor::<T>::from_view(view)?).as_slice()))?,
        };
        let Some(format) = self.sparse_format(None, shape.rank()) else {
            return self.store_dense(shape, values, limit);
        };
        // SciPy takes a vector as a row, and text as a column.
        let (rows, cols) = match (self.location.format, &shape[..]) {
            (FileFormat::Npz, [leading @ .., cols]) => (volume(leading) as usize, *cols),
            _ => rows_and_columns(shape)?,
        };
        let entries = values.iter().filter(|&&value| value != T::ZERO).count();
        limit.admit(&[
            (entries as u64, INDEX + size_of::<T>()),
            (rows as u64, INDEX),
        ])?;
        let csr = Csr::from_dense(
            TensorView::new(values, [rows, cols])
                .finish()?
                .into_matrix()?,
        )?;
        self.store_sparse(shape, csr.as_sparse(), format, limit)
    }

    fn store_dense<T: Element>(&self, shape: Shape, values: &[T], limit: Limit) -> Result<()> {
        let Location { name, format, .. } = &self.location;
        let origin = self.origin.as_ref();
        let own = origin
            .and_then(|origin| origin.name.as_deref())
            .filter(|name| is_named(name));
        self.replace(limit, &|output, old| {
            let name_or = |default| {
                Result::Ok(match name {
                    Some(name) => name.clone(),
                    None => old.only_name(own)?.unwrap_or(default).to_owned(),
                })
            };
            match *format {
                EDGES => bail!(Unsupported, "an edge list is sparse; use FILE:table"),
                FileFormat::Text(_) => self.write_text(output, &|text, separator| match (
                    *format,
                    rows_and_columns(shape)?,
                ) {
                    (MATRIX_MARKET, size) => mtx::write_dense(text, size, values, self.symmetric),
                    (_, size) => delimited::write_table(text, separator, size, values),
                }),
                FileFormat::Npy => npy::write(output, &shape, values),
                FileFormat::Npz => npz::write_dense(
                    output,
                    &name_or("arr_0")?,
                    shape,
                    values,
                    old.npz,
                    name.is_some(),
                ),
                FileFormat::Safetensors | FileFormat::Shards => {
                    let tensor_name = name_or("tensor")?;
                    let mut metadata = old.safetensors.as_ref().and_then(|old| old.metadata());
                    // An archive that gains one more tensor keeps its own metadata.
                    if let Some(more) = origin.and_then(|origin| origin.metadata.clone())
                        && (name.is_none() || old.names.is_empty())
                    {
                        metadata.get_or_insert_default().extend(more);
                    }
                    let tensor = (T::DTYPE, shape, bytemuck::cast_slice(values));
                    let others = old.safetensors.filter(|_| name.is_some());
                    safetensors::write(output, &tensor_name, tensor, metadata, others)
                }
                FileFormat::Rust => {
                    let name = self.start_statics(output, &old)?;
                    rust::write_dense(output, &name, shape, values)
                }
            }
        })
    }

    fn store_sparse<T: Element>(
        &self,
        shape: Shape,
        view: SparseView<T>,
        format: Format,
        limit: Limit,
    ) -> Result<()> {
        let is_sorted = match view {
            SparseView::Coo(coo) => coo.is_canonical(),
            _ => view.format() == Format::Csr,
        };
        let format = match (self.location.format, &self.location.name) {
            (MATRIX_MARKET | EDGES, _) if is_sorted => view.format(),
            (MATRIX_MARKET | EDGES, _) => Format::Coo,
            (FileFormat::Npz, None) => format,
            (FileFormat::Rust, _) if format == Format::Csr => format,
            _ => bail!(
                Unsupported,
                "cannot hold a {format} matrix; use a whole .npz file"
            ),
        };
        if view.format() != format || (format == Format::Coo && !is_sorted) {
            let block = self.origin.as_ref().and_then(|origin| origin.block);
            admit_conversion(view, format, limit)?;
            return match block.filter(|_| format == Format::Bsr) {
                Some(block) => {
                    self.store_sparse(shape, view.to_bsr(block)?.as_sparse(), format, limit)
                }
                None => {
                    self.store_sparse(shape, view.to_format(format)?.as_sparse(), format, limit)
                }
            };
        }
        self.replace(limit, &|output, old| match self.location.format {
            MATRIX_MARKET => self.write_text(output, &|text, _| {
                mtx::write_sparse(text, view, self.symmetric)
            }),
            EDGES => self.write_text(output, &|text, separator| {
                delimited::write_edges(text, separator, view)
            }),
            FileFormat::Rust => {
                let name = self.start_statics(output, &old)?;
                rust::write_sparse(output, &name, view.as_csr()?.view())
            }
            _ => {
                old.only_name(Some(""))?;
                npz::write_sparse(output, shape, view, old.npz)
            }
        })
    }

    /// Gives `body` the text, compressed if its name says so, and the separator that suits that name.
    fn write_text(
        &self,
        output: &mut Output,
        body: &dyn Fn(&mut Text, u8) -> Result<()>,
    ) -> Result<()> {
        let (extension, gzip) = extension(&self.location.path);
        let separator = match &*extension {
            "csv" => b',',
            "tsv" => b'\t',
            _ => b' ',
        };
        text::write(output, gzip, &|text| body(text, separator))
    }

    /// Writes the statics of other matrices that stay, and returns the prefix of the new ones.
    fn start_statics(&self, output: &mut Output, old: &Target) -> Result<String> {
        let name = rust::identifier(&self.location.path, self.location.name.as_deref());
        if self.location.name.is_none() {
            return old.only_name(Some(&name)).map(drop).map(|()| name);
        }
        for (_, text) in rust::sections(&old.rust)
            .filter(|&(other, text)| other != Some(&name) && !text.is_empty())
        {
            writeln!(output, "{}\n", text.trim_end())?;
        }
        Ok(name)
    }

    fn replace(
        &self,
        limit: Limit,
        write: &dyn Fn(&mut Output, Target) -> Result<()>,
    ) -> Result<()> {
        let Location { path, format, .. } = &self.location;
        atomic::replace(path, format.has_names(), &self.stop, &|output| {
            write(output, Target::open(&self.location, limit)?)
        })
    }
}

/// Refuses to put a matrix in `format` if that takes more than `limit`.
fn admit_conversion<T: Element>(view: SparseView<T>, format: Format, limit: Limit) -> Result<()> {
    let (rows, cols) = view.shape();
    let entries = (view.nnz() as u64, 2 * INDEX + size_of::<T>());
    let lanes = match format {
        Format::Coo => 0,
        Format::Csc => cols,
        _ => rows,
    };
    limit.admit(&[entries, (lanes as u64, INDEX)])?;
    if format != Format::Dia {
        return Ok(());
    }
    let diagonals: HashSet<_> = view
        .entries()
        .map(|(row, col, _)| col.wrapping_sub(row))
        .collect();
    limit.admit(&[(volume(&[diagonals.len(), cols]), size_of::<T>())])
}

/// Writes a file that is not a matrix, such as a [trace](crate::Trace::to_chrome_json). It too
/// appears whole or not at all.
///
/// # Errors
/// If the file is an archive of arrays, or the system refuses. It is then as it was.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> std::result::Result<(), Error> {
    let path = path.as_ref();
    let written = atomic::check(path).and_then(|()| {
        let is_archive = path.is_file() && FileFormat::of(path).is_ok_and(FileFormat::has_names);
        ensure!(
            !is_archive,
            Unsupported,
            "the file holds arrays, which this would drop"
        );
        atomic::replace(path, false, &AtomicBool::new(false), &|output| {
            Ok(output.write_all(bytes)?)
        })
    });
    written.map_err(|fault| fault.in_file(path))
}
