//! Reading operands and writing results, whatever their element type.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};
use tilewise::io::{ReadOptions, Reader, Warning, Writer};
use tilewise::{Array, Context, ContextBuilder, DType, Format, with_dtype};

use crate::console;

/// A read shorter than this shows no progress.
const PATIENCE: Duration = Duration::from_millis(500);

/// What a command may use.
#[derive(Debug, clap::Args)]
pub(crate) struct Resources {
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// Refuse a matrix larger than this, such as 512M or 8G [default: the memory available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
}

/// A file whose header has been read.
pub(crate) struct Input {
    pub(crate) reader: Reader,
    name: String,
    progress: ProgressBar,
    warnings: mpsc::Receiver<Warning>,
}

impl Resources {
    /// Zero stands for one for each core.
    pub(crate) fn threads(&self) -> usize {
        self.threads.map_or(0, usize::from)
    }

    pub(crate) fn context(&self) -> ContextBuilder {
        let builder = Context::builder().with_threads(self.threads());
        builder.with_memory_limit(self.memory_limit())
    }

    pub(crate) fn memory_limit(&self) -> u64 {
        self.memory_limit.unwrap_or_else(tilewise::available_memory)
    }

    pub(crate) fn read_options(&self) -> ReadOptions {
        let options = ReadOptions::new().with_threads(self.threads());
        options.with_memory_limit(self.memory_limit())
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Input> {
        // The bar draws only on a terminal, and only once it has been moved.
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}")?;
        let name = path.display().to_string();
        let progress = ProgressBar::no_length()
            .with_style(style)
            .with_message(name.clone());
        let (bar, start, (sender, warnings)) = (progress.clone(), OnceLock::new(), mpsc::channel());
        let options = self
            .read_options()
            .on_warning(move |warning| drop(sender.send(warning.clone())))
            .on_progress(move |done, total| {
                if start.get_or_init(Instant::now).elapsed() > PATIENCE {
                    bar.set_length(total);
                    bar.set_position(done);
                }
            });
        Ok(Input {
            reader: options.open(path)?,
            name,
            progress,
            warnings,
        })
    }

    /// Checks the path now, so that a mistake shows before the work is done.
    pub(crate) fn writer(&self, path: &Path) -> Result<Writer> {
        Ok(Writer::new(path)?.with_memory_limit(self.memory_limit()))
    }
}

impl Input {
    /// Reads the values as `dtype`. Rounding an integer is an error unless `may_round`.
    pub(crate) fn read(self, dtype: DType, may_round: bool) -> Result<Array> {
        let array = with_dtype!(dtype, T => self.reader.read::<T>().map(Array::from));
        self.progress.finish_and_clear();
        let name = self.name;
        for warning in self.warnings.try_iter() {
            match warning {
                Warning::RoundedInteger(value, _) if !may_round => bail!(
                    "{name}: {dtype} cannot hold the integer {value} exactly; use --dtype i64 to keep it, or --dtype {dtype} to round it"
                ),
                _ => console::warn(format_args!("{name}: {warning}")),
            }
        }
        Ok(array?)
    }

    pub(crate) fn read_quantized(self) -> Result<Array> {
        let weights = self.reader.read_quantized();
        self.progress.finish_and_clear();
        Ok(Array::new(weights?))
    }

    /// Reads a matrix as a sparse one of `dtype`, to which it may be rounded. A dense one loses its zeros.
    pub(crate) fn read_sparse(self, context: &Context, dtype: DType) -> Result<Array> {
        match self.read(dtype, true)? {
            sparse if sparse.is_sparse() => Ok(sparse),
            dense => Ok(context.to_sparse(&dense, Format::Csr)?),
        }
    }
}

/// Writes the command's result. Ctrl-C or SIGTERM ends the command only once the unfinished file
/// is removed, since not every file system can keep one without a name.
pub(crate) fn write(writer: Writer, matrix: &Array) -> Result<()> {
    let (stop, caught) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicUsize::new(0)),
    );
    // A pipe has nothing to remove, and a write to it may never return.
    if writer.file().is_file() || !writer.file().exists() {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register_usize(signal, caught.clone(), signal as usize)?;
            flag::register(signal, stop.clone())?;
        }
    }
    let outcome = writer.with_stop(stop).write(matrix);
    if let signal @ 1.. = caught.load(Ordering::Relaxed) {
        low_level::emulate_default_handler(signal as i32)?;
    }
    Ok(outcome?)
}

/// Refuses a side output, given by `option`, that would land on a file of the command's matrices.
pub(crate) fn keep_apart(option: &str, side: Option<&Path>, file: &Path) -> Result<()> {
    let Some(side) = side else { return Ok(()) };
    // An output may not exist yet, and is then known by its folder and its name.
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    let is_same = match side.is_file() {
        true => same_file::is_same_file(side, file).unwrap_or(false),
        false => !side.exists() && place(side).is_some() && place(side) == place(file),
    };
    ensure!(
        !is_same,
        "{option} would overwrite {}; name another file",
        file.display()
    );
    Ok(())
}

/// Parses one of `all` by its printed name, and lets the help list them.
pub(crate) fn one_of<T>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(move |text| {
        all.iter()
            .copied()
            .find(|&item| name(item) == text)
            .ok_or("unknown name")
    })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let unit = unit
        .strip_suffix("IB")
        .or(unit.strip_suffix('B'))
        .unwrap_or(&unit);
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|&known| known == unit);
    let number = number
        .trim()
        .parse()
        .ok()
        .filter(|&number: &f64| number >= 0.0);
    let bytes = number
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or("expected a number of bytes, or one followed by K, M, G or T")
}
