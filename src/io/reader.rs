//! Opening a file of any format, and reading it as any element type.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilewise_core::{DType, Element, Executor, Quantized, ScopedThreads, Shape};

use super::archive::{self, Archive};
use super::delimited::{self, uncommented};
use super::error::{Error, Fault, Result};
use super::gguf::Gguf;
use super::location::{FileFormat, Location};
use super::matrix::Matrix;
use super::mtx::{self, is_banner};
use super::npy;
use super::npz::Npz;
use super::safetensors::Safetensors;
use super::shards::Shards;
use super::source::{ProgressHandler, Source};
use super::summary::{Body, Opened, Summary};
use super::text::blocks::Blocks;
use super::warning::Warning;
use crate::memory::Limit;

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
    /// [`available_memory`](crate::available_memory).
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
        let limit = Limit::or_available(self.memory_limit);
        let opened = self.start(&location, limit);
        let (summary, body) = opened.map_err(|fault| fault.in_file(&location.path))?;
        Ok(Reader {
            path: path.to_owned(),
            location,
            summary,
            body,
            limit,
            options: self.clone(),
        })
    }

    fn threads(&self) -> usize {
        ScopedThreads::new(self.threads).threads()
    }

    fn start(&self, Location { path, name, format }: &Location, limit: Limit) -> Result<Opened> {
        let mut source = Source::open(path, limit)?;
        source.on_progress = self.on_progress.clone();
        let lacks_banner = !is_banner(source.peek()?);
        match format {
            FileFormat::Npy if lacks_banner => npy::open(source),
            FileFormat::Rust if lacks_banner => bail!("Rust source is written, but not read"),
            _ if lacks_banner && format.has_names() => {
                archive::pick(open_archive(source)?, name.as_deref())
            }
            _ => open_text(Blocks::open(source, self.threads())?, *format),
        }
    }

    /// The name of each array in an `.npz`, `.safetensors` or `.gguf` file or a sharded checkpoint,
    /// with what its header says or why it cannot be read.
    ///
    /// # Errors
    /// If the file is none of these, or its index cannot be read.
    pub fn list(
        &self,
        path: impl AsRef<Path>,
    ) -> Result<BTreeMap<String, Result<Summary, Error>>, Error> {
        let (path, limit) = (path.as_ref(), Limit::or_available(self.memory_limit));
        let opened = Source::open(path, limit).and_then(open_archive);
        let mut archive = opened.map_err(|fault| fault.in_file(path))?;
        let arrays = archive.names().into_iter().map(|name| {
            let summary = archive.describe(&name);
            (name, summary.map_err(|fault| fault.in_file(path)))
        });
        Ok(arrays.collect())
    }
}

fn open_archive(source: Source) -> Result<Box<dyn Archive>> {
    ensure!(
        source.len.is_some(),
        "an archive must be a file, not a pipe"
    );
    Ok(match FileFormat::of(&source.path)? {
        FileFormat::Npz => Box::new(Npz::open(source)?),
        FileFormat::Safetensors => Box::new(Safetensors::open(source)?),
        FileFormat::Shards => Box::new(Shards::open(source)?),
        FileFormat::Gguf => Box::new(Gguf::open(source)?),
        _ => bail!("the file is no archive"),
    })
}

fn open_text(mut text: Blocks, format: FileFormat) -> Result<Opened> {
    let first = text.line(|line| is_banner(line) || !uncommented(line).trim_ascii().is_empty())?;
    first.iter().for_each(|line| text.put_back(line));
    match (format, first.is_some_and(|line| is_banner(&line))) {
        (FileFormat::Edges | FileFormat::Table, true) => {
            bail!("this is Matrix Market; name it without :edges or :table")
        }
        (FileFormat::MatrixMarket, _) | (_, true) => mtx::open(text),
        _ => delimited::open(text, format),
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
    summary: Summary,
    body: Body,
    limit: Limit,
    options: ReadOptions,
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

    /// All that the header says.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The element type that [suits](Summary::dtype) the file.
    pub fn dtype(&self) -> DType {
        self.summary.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.summary.shape
    }

    /// Reads the values, converting them to `T`.
    ///
    /// # Errors
    /// If the file is not valid or is cut short, if it exceeds the memory limit, or if a value
    /// overflows `T` or would lose its fraction or its imaginary part.
    pub fn read<T: Element>(self) -> Result<Matrix<T>, Error> {
        let in_file = |fault: Fault| fault.in_file(&self.path);
        let entries = (self.body)(T::DTYPE).and_then(|entries| entries.decoded(self.limit));
        let entries = entries.map_err(in_file)?;
        let warnings = entries.warnings.0.clone();
        let matrix = entries.into_matrix(self.summary.shape, self.limit, self.options.threads());
        if let (Ok(_), Some(report)) = (&matrix, self.options.on_warning) {
            warnings.iter().for_each(&*report);
        }
        matrix.map_err(in_file)
    }

    /// Reads a quantised matrix of a GGUF file as it is stored, with a row for each output channel.
    ///
    /// # Errors
    /// If the array has no [`weight_format`](Summary::weight_format), or exceeds the memory limit.
    pub fn read_quantized(self) -> Result<Quantized, Error> {
        let Summary {
            stored_type,
            shape,
            weight_format,
            dtype,
            ..
        } = self.summary;
        let entries = weight_format.map(|_| (self.body)(dtype)).transpose();
        let weights = entries.and_then(|entries| {
            let weights = entries.and_then(|entries| entries.undecoded);
            weights.ok_or_else(|| {
                fault!("this is not a quantised matrix, but {shape} of {stored_type}")
            })
        });
        weights.map_err(|fault| fault.in_file(&self.path))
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
