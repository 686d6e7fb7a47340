//! `.safetensors`: the length of a JSON index, the index, and the bytes of each tensor.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::DeserializeOwned;
use tilewise_core::{DType, Shape};

use super::archive::Archive;
use super::array::Array;
use super::entries::{Entries, Layout, volume};
use super::error::Result;
use super::scalar::Scalar;
use super::source::Source;
use super::stored::Stored;
use super::summary::Summary;
use super::warning::Warning;

/// The one key of the index that is not a tensor.
const METADATA: &str = "__metadata__";
/// The limit that the format sets.
const LONGEST_INDEX: u64 = 100_000_000;
/// Parsed JSON takes up to this many bytes for each byte of its text.
const JSON_GROWTH: usize = 100;
/// An index up to this length is parsed whatever the memory limit.
const SHORT_INDEX: u64 = 1 << 20;

/// Parses the next `length` bytes.
pub(super) fn read_index<I: DeserializeOwned>(file: &mut Source, length: u64) -> Result<I> {
    if length > SHORT_INDEX {
        file.limit.admit(&[(length, JSON_GROWTH)])?;
    }
    serde_json::from_reader(io::BufReader::new(file.take(length))).map_err(|error| {
        let cause = error.to_string().replace(char::is_control, "\u{fffd}");
        fault!("the index is not valid: {cause}")
    })
}

/// The crate's `Metadata` would refuse a whole file for one bad tensor, without naming it.
#[derive(serde::Deserialize)]
struct Index {
    #[serde(rename = "__metadata__")]
    metadata: Option<HashMap<String, String>>,
    #[serde(flatten)]
    tensors: BTreeMap<String, TensorInfo>,
}

/// A file whose index has been read.
pub(super) struct Safetensors {
    file: Source,
    tensors: BTreeMap<String, TensorInfo>,
    pub(super) metadata: Arc<HashMap<String, String>>,
    data_start: u64,
}

impl Safetensors {
    pub(super) fn open(mut file: Source) -> Result<Self> {
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(
            length <= LONGEST_INDEX,
            "not a safetensors file; it does not start with an index"
        );
        let data_start = 8 + length;
        ensure!(
            Some(data_start) <= file.len,
            "the file is cut short: it ends in its index"
        );
        let Index { metadata, tensors } = read_index(&mut file, length)?;
        Ok(Self {
            file,
            tensors,
            metadata: metadata.unwrap_or_default().into(),
            data_start,
        })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Moves to the bytes of the tensor `name`.
    fn seek(&mut self, name: &str) -> Result<TensorInfo> {
        let info = self.tensors.get(name).cloned();
        let info = info.ok_or_else(|| self.no_such_array(name))?;
        let ((start, end), name) = (info.data_offsets, name.escape_debug());
        ensure!(start <= end, "the tensor `{name}` ends before it starts");
        if Some(self.data_start.saturating_add(end as u64)) > self.file.len {
            bail!("the file is cut short: the tensor `{name}` reaches past its end");
        }
        let (dtype, shape, len) = (info.dtype, &info.shape, end - start);
        ensure!(
            u128::from(volume(shape)) * dtype.bitsize() as u128 == 8 * len as u128,
            "`{name}` has {len} bytes, which is not {shape:?} of {dtype}"
        );
        let first = self.data_start + start as u64;
        self.file.seek(SeekFrom::Start(first))?;
        Ok(info)
    }

    fn array(&mut self, name: &str) -> Result<Array> {
        let TensorInfo { dtype, shape, .. } = self.seek(name)?;
        let scalar = Scalar::find(|scalar| scalar.safetensors == Some(dtype));
        Ok(Array {
            scalar: scalar.ok_or_else(|| fault!("the dtype {dtype} is not supported"))?,
            is_big_endian: false,
            layout: Layout::RowMajor,
            shape: Shape::new(shape)?,
        })
    }
}

impl Archive for Safetensors {
    fn names(&self) -> Vec<String> {
        self.tensors.keys().cloned().collect()
    }

    fn describe(&mut self, name: &str) -> Result<Summary> {
        let mut summary = self.array(name)?.summary();
        summary.metadata = self.metadata.clone();
        Ok(summary)
    }

    fn read(&mut self, name: &str, dtype: DType) -> Result<Entries> {
        let (array, limit) = (self.array(name)?, self.file.limit);
        let entries = array.read(&mut self.file, dtype, limit)?;
        Ok(note_scale(entries, name, self.names()))
    }
}

/// Warns if one of a checkpoint's `tensors` is a scale for the tensor `name`.
pub(super) fn note_scale(mut entries: Entries, name: &str, tensors: Vec<String>) -> Entries {
    let start = format!("{name}_scale");
    if let Some(scale) = tensors.into_iter().find(|other| other.starts_with(&start)) {
        entries.warnings.note(Warning::Unscaled(scale));
    }
    entries
}

/// Writes one tensor, and all the others of `old`.
pub(super) fn write(
    output: &mut dyn Write,
    name: &str,
    &Stored { shape, values, .. }: &Stored,
    metadata: HashMap<String, String>,
    mut old: Option<Safetensors>,
) -> Result<()> {
    let Some(dtype) = values.scalar.safetensors else {
        bail!("safetensors has no type for c64; use .npy");
    };
    ensure!(name != METADATA, "a tensor cannot be named `{METADATA}`");
    let info = TensorInfo {
        dtype,
        shape: shape.to_vec(),
        data_offsets: (0, values.bytes.len()),
    };
    let mut tensors = vec![(name.to_owned(), info)];
    if let Some(old) = &mut old {
        for other in old.names().into_iter().filter(|other| other != name) {
            tensors.push((other.clone(), old.seek(&other)?));
        }
    }
    // The format allows no gaps, so wide elements go first to keep every tensor aligned.
    tensors.sort_by_key(|(_, info)| std::cmp::Reverse(info.dtype.bitsize()));
    let mut end = 0;
    for (_, TensorInfo { data_offsets, .. }) in &mut tensors {
        *data_offsets = (end, end + (data_offsets.1 - data_offsets.0));
        end = data_offsets.1;
    }
    let metadata = Some(metadata).filter(|it| !it.is_empty());
    let index = Metadata::new(metadata, tensors).map_err(io::Error::other)?;
    // By way of a value, whose keys are sorted, so that the same tensors give the same bytes.
    let text = serde_json::to_value(&index).map_err(io::Error::other)?;
    let mut text = text.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    output.write_all(&(text.len() as u64).to_le_bytes())?;
    output.write_all(&text)?;
    for other in index.offset_keys() {
        match old.as_mut().filter(|_| other != name) {
            Some(old) => {
                let (start, end) = old.seek(&other)?.data_offsets;
                io::copy(&mut (&mut old.file).take((end - start) as u64), output)?;
            }
            None => values.write_little_endian(output)?,
        }
    }
    Ok(())
}
