//! Reading operands and writing results, whatever their element type.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use tilewise::io::{ReadOptions, Reader, Writer};
use tilewise::{Array, ContextBuilder, DType, with_dtype};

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
    pub(crate) memory_limit: Option<u64>,
}

/// A file whose header has been read.
pub(crate) struct Input {
    pub(crate) reader: Reader,
    progress: ProgressBar,
}

impl Resources {
    /// Zero stands for one for each core.
    pub(crate) fn threads(&self) -> usize {
        self.threads.map_or(0, usize::from)
    }

    pub(crate) fn context(&self) -> ContextBuilder {
        let builder = tilewise::Context::builder().with_threads(self.threads());
        self.memory_limit
            .into_iter()
            .fold(builder, ContextBuilder::with_memory_limit)
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Input> {
        // The bar draws only on a terminal, and only once it has been moved.
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}")?;
        let progress = ProgressBar::no_length()
            .with_style(style)
            .with_message(path.display().to_string());
        let (bar, cleared, name) = (
            progress.clone(),
            progress.clone(),
            path.display().to_string(),
        );
        let start = std::sync::OnceLock::new();
        let mut options = ReadOptions::new()
            .with_threads(self.threads())
            .on_warning(move |warning| {
                cleared.finish_and_clear();
                console::warn(format_args!("{name}: {warning}"));
            })
            .on_progress(move |done, total| {
                if start.get_or_init(Instant::now).elapsed() > PATIENCE {
                    bar.set_length(total);
                    bar.set_position(done);
                }
            });
        if let Some(bytes) = self.memory_limit {
            options = options.with_memory_limit(bytes);
        }
        Ok(Input {
            reader: options.open(path)?,
            progress,
        })
    }

    /// Checks the path now, so that a mistake shows before the work is done.
    pub(crate) fn writer(&self, path: &Path) -> Result<Writer> {
        Ok(self
            .memory_limit
            .into_iter()
            .fold(Writer::new(path)?, Writer::with_memory_limit))
    }
}

impl Input {
    pub(crate) fn read(self, dtype: DType) -> Result<Array> {
        let array = with_dtype!(dtype, T => self.reader.read::<T>().map(Array::from));
        self.progress.finish_and_clear();
        Ok(array?)
    }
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
