//! Choosing how a matrix is stored, and writing it in the format that the extension names.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tilewise_core::{Element, QuantizedView, Serial, Shape, Tensor, TensorView, with_dtype};
use tilewise_sparse::dispatch::Operand;
use tilewise_sparse::{Compact, Format, SparseTensor, SparseView};

use super::atomic::{self, Output};
use super::entries::{flattened, volume};
use super::error::{Error, Fault, Result};
use super::location::FileFormat::{self, *};
use super::location::{Location, UNKNOWN_FORMAT};
use super::reader::Reader;
use super::stored::{Pattern, Stored, rows_and_columns};
use super::summary::Summary;
use super::target::{Target, is_named};
use super::{delimited, gguf, mtx, npy, npz, rust, safetensors, text};
use crate::memory::Limit;

#[derive(Clone, Copy, Debug)]
enum Storage {
    Dense,
    Sparse(Format),
}

/// An output file that has been checked, but not yet touched.
///
/// A matrix stays dense or sparse as it is, except that an edge list is sparse, and `.npy`,
/// `.safetensors`, `.gguf`, a table and a named array of an `.npz` file are dense. Quantised weights keep
/// their format in `.gguf`, and are decoded to `f32` for any other file.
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
    pub fn new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let location = Location::parse(path).map_err(|fault| fault.in_file(path))?;
        let checked = atomic::check(&location.path).and_then(|()| match location.format {
            Shards => bail!("an index is read, but not written; write to one of its shards"),
            Text => bail!("{UNKNOWN_FORMAT}"),
            _ => Target::open(&location, Limit::or_available(None)),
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
        let mut origin = source.summary().clone();
        // Text has only one way to list a matrix's entries, so that is no choice to keep.
        if origin.shape.rank() == 2 && source.location.format != Npz {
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
    /// [`available_memory`](crate::available_memory).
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
    pub fn write(&self, matrix: &dyn Operand) -> Result<(), Error> {
        let limit = Limit::or_available(self.memory_limit);
        let written = match matrix.quantized() {
            Ok(weights) => self.convert_quantized(weights, limit),
            Err(_) => with_dtype!(matrix.dtype(), T => self.convert::<T>(matrix, limit)),
        };
        written.map_err(|fault| fault.in_file(&self.location.path))
    }

    fn convert_quantized(&self, weights: QuantizedView<'_>, limit: Limit) -> Result<()> {
        let [rows, columns] = weights.stored_size();
        if self.location.format == Gguf && self.storage.is_none() && !self.symmetric {
            ensure!(
                !weights.is_transposed(),
                "GGUF has its blocks along the rows; write the weights before they are transposed"
            );
            let bytes: &[i8] = bytemuck::cast_slice(weights.bytes());
            let stored = Stored {
                blocks: Some(weights.format()),
                ..Stored::new(Shape::matrix(rows, columns), Pattern::Dense, bytes)
            };
            return self.store(&stored, limit);
        }
        limit.admit(&[(volume(&[rows, columns]), size_of::<f32>())])?;
        let decoded = weights.decode_rows()?;
        let view = decoded.view();
        self.convert::<f32>(
            &if weights.is_transposed() {
                view.transposed()
            } else {
                view
            },
            limit,
        )
    }

    /// The sparse format to write, for a matrix that has the format `own` in memory.
    fn sparse_format(&self, own: Option<Format>, shape: Shape) -> Result<Option<Format>> {
        let (file, rank) = (self.location.format, shape.rank());
        let is_whole_npz = file == Npz && self.location.name.is_none();
        let kept = self.origin.as_ref().and_then(|it| it.format).or(own);
        let wanted = match (self.storage, file, kept) {
            (Some(Storage::Dense), Edges, _) => bail!("an edge list is sparse; use FILE:table"),
            (Some(Storage::Dense), ..) => return Ok(None),
            (Some(Storage::Sparse(format)), ..) => format,
            (_, _, Some(Format::Ell)) if is_whole_npz => Format::Csr,
            (_, _, Some(format)) if is_whole_npz => format,
            (_, MatrixMarket, Some(_)) | (_, Edges, _) => Format::Coo,
            (_, Rust, Some(_)) if rank == 2 => Format::Csr,
            _ => return Ok(None),
        };
        Ok(Some(match (file, wanted, rank) {
            // Text lists the entries by rows, which CSR does without a copy.
            (MatrixMarket | Edges, ..) if matches!(own, None | Some(Format::Csr)) => Format::Csr,
            (MatrixMarket | Edges, ..) => Format::Coo,
            (Rust, Format::Csr, _) => wanted,
            _ if !is_whole_npz => bail!("cannot hold a {wanted} matrix; use a whole .npz file"),
            (_, Format::Ell, _) => bail!("SciPy has no {wanted} format"),
            (_, Format::Coo, 1..) | (_, Format::Csr, 1) | (.., 2) => wanted,
            _ => bail!("SciPy has no {wanted} format for the shape {shape}"),
        }))
    }

    /// Stores `matrix`, or a copy of it in the form that the file takes.
    fn convert<T: Element>(&self, matrix: &dyn Operand, limit: Limit) -> Result<()> {
        if self.symmetric && self.location.format != MatrixMarket {
            bail!("only Matrix Market is written as symmetric");
        }
        if matrix.is_pattern() {
            limit.admit(&[(matrix.stored_bytes(), 1)])?;
        }
        if let Some(ones) = matrix.to_ones::<T>()? {
            return self.convert::<T>(&ones, limit);
        }
        let (shape, sparse) = (matrix.shape(), matrix.sparse::<T>().ok());
        let format = self.sparse_format(sparse.map(|view| view.format()), shape)?;
        if let (Some(view), Some(format)) = (sparse, format) {
            return self.convert_sparse(shape, view, format, limit);
        }
        let (dense, copy) = (matrix.dense::<T>().ok(), &mut None::<Tensor<T>>);
        let values = match dense.and_then(|view| view.as_slice()) {
            Some(values) => values,
            None => {
                limit.admit(&[(volume(&shape), size_of::<T>())])?;
                let tensor = match (dense, sparse) {
                    (Some(view), _) => Tensor::from_view(view)?,
                    (_, Some(view)) => view.to_dense()?,
                    _ if matrix.host().is_some() => bail!(
                        "a conjugate, a transposed BSR, DIA or ELL matrix, and indices other than u32 are not written; write a plain copy"
                    ),
                    _ => bail!("the matrix is on a device; `download` it first"),
                };
                copy.insert(tensor).as_slice()
            }
        };
        let Some(format) = format else {
            return self.store(&Stored::new(shape, Pattern::Dense, values), limit);
        };
        // SciPy takes a vector as a row, and text as a column.
        let (rows, cols) = match self.location.format {
            Npz => flattened(&shape),
            _ => rows_and_columns(shape)?,
        };
        let view = TensorView::new(values, [rows, cols]).finish()?;
        let compact = Compact::new(&Serial).with_memory_limit(limit.0);
        let csr = compact.sparsify(view.into_matrix()?)?;
        self.convert_sparse(shape, csr.as_sparse(), format, limit)
    }

    fn convert_sparse<T: Element>(
        &self,
        shape: Shape,
        view: SparseView<T>,
        format: Format,
        limit: Limit,
    ) -> Result<()> {
        let is_sorted = !matches!(view, SparseView::Coo(coo) if !coo.is_canonical());
        if view.format() == format && is_sorted {
            return self.store(&Stored::sparse(shape, &view), limit);
        }
        let compact = Compact::new(&Serial).with_memory_limit(limit.0);
        let copy = match (format, self.origin.as_ref().and_then(|origin| origin.block)) {
            (Format::Bsr, Some(block)) => {
                compact.convert(&view, Format::Csr)?.to_bsr(block)?.into()
            }
            _ => compact.convert(&view, format)?,
        };
        self.store(&Stored::sparse(shape, &copy.as_sparse()), limit)
    }

    fn store(&self, matrix: &Stored, limit: Limit) -> Result<()> {
        let Location { path, format, .. } = &self.location;
        atomic::replace(path, format.has_names(), &self.stop, &|output| {
            self.encode(output, matrix, Target::open(&self.location, limit)?)
        })
    }

    /// Writes `matrix`, and what stays of the `old` file.
    fn encode(&self, output: &mut Output, matrix: &Stored, old: Target) -> Result<()> {
        let Location { path, name, format } = &self.location;
        let (origin, joins) = (self.origin.as_ref(), name.is_some());
        let own = match matrix.pattern {
            Pattern::Dense => origin.and_then(|it| it.name.as_deref().filter(|it| is_named(it))),
            _ => Some(""),
        };
        let name_or = |default| match name {
            Some(name) => Ok::<_, Fault>(name.clone()),
            None => Ok(old.only_name(own)?.unwrap_or(default).to_owned()),
        };
        match *format {
            MatrixMarket => text::write(output, path, &|it| mtx::write(it, matrix, self.symmetric)),
            Text | Table | Edges => text::write(output, path, &|it| delimited::write(it, matrix)),
            Npy => npy::write(output, &matrix.shape, matrix.values),
            Npz => npz::write(output, &name_or("arr_0")?, matrix, old.npz, joins),
            Safetensors | Shards => {
                let name = name_or("tensor")?;
                let kept = old.safetensors.as_ref().map(|old| &*old.metadata);
                let mut metadata = kept.cloned().unwrap_or_default();
                // An archive that gains one more tensor keeps its own metadata.
                if let Some(origin) = origin.filter(|_| !joins || old.names.is_empty()) {
                    metadata.extend((*origin.metadata).clone());
                }
                let others = old.safetensors.filter(|_| joins);
                safetensors::write(output, &name, matrix, metadata, others)
            }
            Gguf => gguf::write(
                output,
                &name_or("tensor")?,
                matrix,
                old.gguf.filter(|_| joins),
            ),
            Rust => {
                let name = rust::identifier(path, name.as_deref());
                if !joins {
                    old.only_name(Some(&name))?;
                }
                rust::write(output, &name, matrix, if joins { &old.rust } else { "" })
            }
        }
    }
}

/// Writes a file that is not a matrix, such as a [trace](crate::Trace::to_chrome_json). It too
/// appears whole or not at all.
///
/// # Errors
/// If the file is an archive of arrays, or the system refuses. It is then as it was.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<(), Error> {
    let path = path.as_ref();
    let written = atomic::check(path).and_then(|()| {
        let is_archive = path.is_file() && FileFormat::of(path).is_ok_and(FileFormat::has_names);
        ensure!(!is_archive, "the file holds arrays, which this would drop");
        atomic::replace(path, false, &AtomicBool::new(false), &|output| {
            Ok(output.write_all(bytes)?)
        })
    });
    written.map_err(|fault| fault.in_file(path))
}
