//! Opening a file of any format, and reading it as any element type.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilewise_core::{DType, Element, Executor, ScopedThreads, Shape};
use tilewise_sparse::Format;

use super::array::Array;
use super::error::{self, Error, Warning, Warnings, fault};
use super::location::{FileFormat, Location};
use super::matrix::Matrix;
use super::memory::{Limit, available_memory};
use super::mtx::MatrixMarket;
use super::npz::Npz;
use super::source::{ProgressHandler, Source};
use super::{npy, safetensors};

type WarningHandler = Arc<dyn Fn(&Warning) + Send + Sync>;

/// How to read files. By default: all cores, all available memory, and no word of warnings.
///
/// ```no_run
/// use tilewise::io::ReadOptions;
///
/// let reader = ReadOptions::new()
///     .with_memory_limit(2 << 30)
///     .on_warning(|warning| eprintln!("warning: {warning}"))
///     .open("model.safetensors:mlp.up.weight")?;
/// println!("{:?} of {}", reader.shape(), reader.dtype());
/// let weights = reader.read::<f32>()?;
/// # Ok::<(), tilewise::io::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ReadOptions {
    threads: usize,
    memory_limit: Option<u64>,
    on_warning: Option<WarningHandler>,
    on_progress: Option<ProgressHandler>,
}

impl ReadOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses text on at most this many threads; 0 means one for each core. The result is the same.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Refuses a file that takes more bytes than this to read, in place of [`available_memory`].
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Calls `handler` for each oddity of a file, once the file has been read.
    #[must_use]
    pub fn on_warning(mut self, handler: impl Fn(&Warning) + Send + Sync + 'static) -> Self {
        self.on_warning = Some(Arc::new(handler));
        self
    }

    /// Calls `handler` now and then with the bytes read so far and the length of the file.
    #[must_use]
    pub fn on_progress(mut self, handler: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.on_progress = Some(Arc::new(handler));
        self
    }

    /// Opens `FILE` or `FILE:NAME` and reads its header.
    ///
    /// # Errors
    /// If the file cannot be opened, its extension is unknown, its header is not valid, or it has
    /// no such array.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Reader, Error> {
        let path = path.as_ref();
        let location = Location::parse(path).map_err(|fault| fault.in_file(path))?;
        let job = Job {
            threads: ScopedThreads::new(self.threads).threads(),
            limit: Limit(self.memory_limit.unwrap_or_else(available_memory)),
            warnings: Warnings::default(),
        };
        let body = Body::open(&location, self.on_progress.clone(), job.limit);
        let body = body.map_err(|fault| fault.in_file(&location.path))?;
        let (summary, on_warning) = (body.summary(), self.on_warning.clone());
        Ok(Reader {
            path: path.to_owned(),
            summary,
            body,
            job,
            on_warning,
        })
    }
}

impl fmt::Debug for ReadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadOptions")
            .field("threads", &self.threads)
            .field("memory_limit", &self.memory_limit)
            .finish_non_exhaustive()
    }
}

/// An open file whose header has been read, but not yet its values.
pub struct Reader {
    path: PathBuf,
    summary: Summary,
    body: Body,
    job: Job,
    on_warning: Option<WarningHandler>,
}

impl Reader {
    /// Opens `FILE` or `FILE:NAME` with the default options.
    ///
    /// # Errors
    /// As for [`ReadOptions::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        ReadOptions::new().open(path)
    }

    /// The element type that suits the file: its own if there is one, and otherwise f64. Matrix
    /// Market text gives f64 or c64.
    pub fn dtype(&self) -> DType {
        self.summary.dtype
    }

    /// The file's own word for its values, such as `uint16` or `pattern symmetric`.
    pub fn stored_type(&self) -> &str {
        &self.summary.stored_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.summary.shape
    }

    /// Whether [`read`](Self::read) gives a [`Matrix::Sparse`].
    pub fn is_sparse(&self) -> bool {
        self.summary.format.is_some()
    }

    /// The format that a sparse matrix has in the file.
    pub fn sparse_format(&self) -> Option<Format> {
        self.summary.format
    }

    /// Reads the values, converting them to `T`.
    ///
    /// # Errors
    /// If the file is not valid or is cut short, if it exceeds the memory limit, or if a value
    /// overflows `T` or would lose its fraction or its imaginary part.
    pub fn read<T: Element>(mut self) -> Result<Matrix<T>, Error> {
        let matrix = self
            .body
            .read(&mut self.job)
            .map_err(|fault| fault.in_file(&self.path))?;
        if let Some(report) = self.on_warning {
            self.job
                .warnings
                .drain()
                .for_each(|warning| report(&warning));
        }
        Ok(matrix)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("path", &self.path)
            .field("summary", &self.summary)
            .finish_non_exhaustive()
    }
}

/// The settings and the findings of one read.
pub(super) struct Job {
    pub(super) threads: usize,
    pub(super) limit: Limit,
    pub(super) warnings: Warnings,
}

/// What a header tells.
#[derive(Debug)]
pub(super) struct Summary {
    pub(super) dtype: DType,
    pub(super) stored_type: String,
    pub(super) shape: Shape,
    /// `None` if the file reads as dense.
    pub(super) format: Option<Format>,
}

impl From<&Array> for Summary {
    fn from(array: &Array) -> Self {
        Self {
            dtype: array.scalar.dtype(),
            stored_type: array.scalar.name.to_owned(),
            shape: array.shape,
            format: None,
        }
    }
}

/// The part of a file that follows its header.
enum Body {
    MatrixMarket(MatrixMarket),
    Array(Array, Source),
    Npz(Npz),
}

impl Body {
    fn open(
        location: &Location,
        on_progress: Option<ProgressHandler>,
        limit: Limit,
    ) -> error::Result<Self> {
        let mut source = Source::open(&location.path, on_progress)?;
        let name = location.name.as_deref();
        Ok(match location.format {
            FileFormat::MatrixMarket { .. } => Self::MatrixMarket(MatrixMarket::open(source)?),
            FileFormat::Npy => Self::Array(npy::Header::read(&mut source)?.into_array()?, source),
            FileFormat::Npz => Self::Npz(Npz::open(source, name)?),
            FileFormat::Safetensors => {
                Self::Array(safetensors::open(&mut source, name, limit)?, source)
            }
            FileFormat::Rust => {
                return Err(fault!(Unsupported, "Rust source is written, but not read"));
            }
        })
    }

    fn summary(&self) -> Summary {
        match self {
            Self::MatrixMarket(text) => text.summary(),
            Self::Array(array, _) => array.into(),
            Self::Npz(archive) => archive.summary(),
        }
    }

    fn read<T: Element>(self, job: &mut Job) -> error::Result<Matrix<T>> {
        match self {
            Self::MatrixMarket(text) => text.read(job),
            Self::Array(array, mut source) => array.read(&mut source, job).map(Matrix::Dense),
            Self::Npz(archive) => archive.read(job),
        }
    }
}
