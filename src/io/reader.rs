//! Opening a file of any format, and reading it as any element type.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilewise_core::{DType, Element, Executor, ScopedThreads, Shape};
use tilewise_sparse::Format;

use super::archive::{self, Archive};
use super::delimited::{self, uncommented};
use super::error::{self, Error};
use super::job::{Body, Job, Opened, Summary};
use super::location::{FileFormat, Location, Syntax};
use super::matrix::Matrix;
use super::memory::Limit;
use super::mtx::{self, is_banner};
use super::npy;
use super::npz::Npz;
use super::safetensors::Safetensors;
use super::shards::Shards;
use super::source::{ProgressHandler, Source};
use super::text::blocks::Blocks;
use super::warning::{Warning, Warnings};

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

    /// Refuses a file that takes more bytes than this to read, in place of
    /// [`available_memory`](super::available_memory).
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

    /// Opens `FILE` or `FILE:NAME` and reads its header. An edge list or a table has none, and is
    /// parsed here.
    ///
    /// # Errors
    /// If the file cannot be opened, its format is unknown, its header is not valid, or it has
    /// no such array.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Reader, Error> {
        let path = path.as_ref();
        let location = Location::parse(path).map_err(|fault| fault.in_file(path))?;
        let mut job = Job {
            threads: ScopedThreads::new(self.threads).threads(),
            limit: Limit::or_available(self.memory_limit),
            warnings: Warnings::default(),
        };
        let opened = self.start(&location, &mut job);
        let (summary, body) = opened.map_err(|fault| fault.in_file(&location.path))?;
        Ok(Reader {
            path: path.to_owned(),
            location,
            summary,
            body,
            job,
            on_warning: self.on_warning.clone(),
        })
    }

    fn start(&self, location: &Location, job: &mut Job) -> error::Result<Opened> {
        let mut source = Source::open(&location.path, self.on_progress.clone())?;
        match location.format {
            FileFormat::Text(syntax) => open_text(source, syntax, job),
            _ if is_banner(source.peek()?) => open_text(source, None, job),
            FileFormat::Npy => {
                let array = npy::array(&npy::read_header(&mut source)?)?;
                let summary = array.summary();
                let read = move |dtype, job: &mut Job| array.read(&mut source, dtype, job);
                Ok((summary, Box::new(read)))
            }
            FileFormat::Rust => bail!(Unsupported, "Rust source is written, but not read"),
            _ => archive::pick(open_archive(source, job.limit)?, location.name.as_deref()),
        }
    }

    /// The name of each array in an `.npz` file, a `.safetensors` file or a sharded checkpoint,
    /// with what its header says or why it cannot be read.
    ///
    /// # Errors
    /// If the file is none of these, or its index cannot be read.
    pub fn list(
        &self,
        path: impl AsRef<Path>,
    ) -> Result<BTreeMap<String, Result<Summary, Error>>, Error> {
        let (path, limit) = (path.as_ref(), Limit::or_available(self.memory_limit));
        let opened = Source::open(path, None).and_then(|source| open_archive(source, limit));
        let mut archive = opened.map_err(|fault| fault.in_file(path))?;
        let arrays = archive.names().into_iter().map(|name| {
            let summary = archive.describe(&name);
            (name, summary.map_err(|fault| fault.in_file(path)))
        });
        Ok(arrays.collect())
    }
}

fn open_archive(source: Source, limit: Limit) -> error::Result<Box<dyn Archive>> {
    Ok(match FileFormat::of(&source.path)? {
        FileFormat::Npz => Box::new(Npz::open(source, limit)?),
        FileFormat::Safetensors => Box::new(Safetensors::open(source, limit)?),
        FileFormat::Shards => Box::new(Shards::open(source, limit)?),
        _ => bail!(Unsupported, "the file is no archive"),
    })
}

fn open_text(source: Source, syntax: Option<Syntax>, job: &mut Job) -> error::Result<Opened> {
    let mut blocks = Blocks::open(source)?;
    let first =
        blocks.line(|line| is_banner(line) || !uncommented(line).trim_ascii().is_empty())?;
    first.iter().for_each(|line| blocks.put_back(line));
    match (syntax, first.is_some_and(|line| is_banner(&line))) {
        (Some(Syntax::MatrixMarket), _) | (None, true) => mtx::open(blocks),
        (_, true) => bail!(
            Malformed,
            "this is Matrix Market; name it without :edges or :table"
        ),
        _ => delimited::open(blocks, syntax, job),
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
    /// As it was given, with any name.
    path: PathBuf,
    pub(super) location: Location,
    pub(super) summary: Summary,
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

    /// The file, without any `:NAME`.
    pub fn file(&self) -> &Path {
        &self.location.path
    }

    /// Whether the file says that its values are whole numbers, whatever [`dtype`](Self::dtype) is.
    pub fn is_integer(&self) -> bool {
        self.summary.is_integer
    }

    /// The element type that suits the file: its own if there is one, f16 for 8-bit floats, and
    /// otherwise f64. Text gives f64 or c64.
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

    /// Whether [`read`](Self::read) gives a sparse matrix. A sparse array with more or fewer than
    /// two axes reads as dense.
    pub fn is_sparse(&self) -> bool {
        self.summary.format.is_some() && self.shape().rank() == 2
    }

    /// The format that a sparse array has in the file.
    pub fn sparse_format(&self) -> Option<Format> {
        self.summary.format
    }

    /// Reads the values, converting them to `T`.
    ///
    /// # Errors
    /// If the file is not valid or is cut short, if it exceeds the memory limit, or if a value
    /// overflows `T` or would lose its fraction or its imaginary part.
    pub fn read<T: Element>(mut self) -> Result<Matrix<T>, Error> {
        let (job, shape) = (&mut self.job, self.summary.shape);
        let entries = (self.body)(T::DTYPE, job);
        let matrix = entries.and_then(|entries| entries.into_matrix(shape, job));
        let matrix = matrix.map_err(|fault| fault.in_file(&self.path))?;
        if let Some(report) = self.on_warning {
            job.warnings.drain().for_each(|warning| report(&warning));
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
