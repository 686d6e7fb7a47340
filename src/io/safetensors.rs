//! `.safetensors`: the length of a JSON index, the index, and the bytes of each tensor.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, SeekFrom, Write};

use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::DeserializeOwned;
use tilewise_core::{DType, Shape};

use super::array::{Array, write_values};
use super::error::Result;
use super::job::{Job, Summary};
use super::matrix::Order;
use super::memory::{Limit, volume};
use super::scalar::Scalar;
use super::source::Source;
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
pub(super) fn read_index<I: DeserializeOwned>(
    file: &mut Source,
    length: u64,
    limit: Limit,
) -> Result<I> {
    if length > SHORT_INDEX {
        limit.admit(&[(length, JSON_GROWTH)])?;
    }
    let mut text = Vec::new();
    file.take(length).read_to_end(&mut text)?;
    serde_json::from_slice(&text).map_err(|error| {
        let cause = error.to_string().replace(char::is_control, "\u{fffd}");
        fault!(Malformed, "the index is not valid: {cause}")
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
    index: Index,
    data_start: u64,
    data_len: u64,
}

impl Safetensors {
    pub(super) fn open(mut file: Source, limit: Limit) -> Result<Self> {
        let file_len = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(
            length <= LONGEST_INDEX,
            Malformed,
            "not a safetensors file; it does not start with an index"
        );
        let data_start = 8 + length;
        ensure!(data_start <= file_len, CutShort, "it ends in its index");
        Ok(Self {
            index: read_index(&mut file, length, limit)?,
            file,
            data_start,
            data_len: file_len - data_start,
        })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.index.tensors.keys().cloned().collect()
    }

    pub(super) fn metadata(&self) -> Option<HashMap<String, String>> {
        self.index.metadata.clone()
    }

    /// Moves to the bytes of the tensor `name`.
    fn seek(&mut self, name: &str) -> Result<TensorInfo> {
        let (info, name) = (self.index.tensors.get(name), name.escape_debug());
        let info = info.ok_or_else(|| fault!(Malformed, "the tensor `{name}` is missing"))?;
        let TensorInfo {
            dtype,
            shape,
            data_offsets: (start, end),
        } = info.clone();
        ensure!(
            start <= end,
            Malformed,
            "the tensor `{name}` ends before it starts"
        );
        ensure!(
            end as u64 <= self.data_len,
            CutShort,
            "the tensor `{name}` reaches past its end"
        );
        let (len, bits) = (
            end - start,
            u128::from(volume(&shape)) * dtype.bitsize() as u128,
        );
        ensure!(
            bits == 8 * len as u128,
            Malformed,
            "`{name}` has {len} bytes, which is not {shape:?} of {dtype}"
        );
        self.file
            .seek(SeekFrom::Start(self.data_start + start as u64))?;
        Ok(info.clone())
    }

    pub(super) fn describe(&mut self, name: &str) -> Result<Array> {
        let TensorInfo { dtype, shape, .. } = self.seek(name)?;
        let scalar = Scalar::find(|scalar| scalar.safetensors == Some(dtype));
        Ok(Array {
            scalar: scalar
                .ok_or_else(|| fault!(Unsupported, "the dtype {dtype} is not supported"))?,
            is_big_endian: false,
            order: Order::RowMajor,
            shape: Shape::new(shape)?,
        })
    }

    /// The tensor `name`, and the file at its first byte. `others` are the checkpoint's tensors.
    pub(super) fn into_tensor(
        mut self,
        name: &str,
        others: &[String],
        job: &mut Job,
    ) -> Result<(Summary, Array, Source)> {
        let array = self.describe(name)?;
        let is_scale = |other: &&String| {
            other
                .strip_prefix(name)
                .is_some_and(|end| end.starts_with("_scale"))
        };
        if let Some(scale) = others.iter().find(is_scale).cloned() {
            job.warnings.note(Warning::Unscaled { scale });
        }
        let mut summary = array.summary();
        (summary.name, summary.metadata) = (Some(name.to_owned()), self.metadata());
        Ok((summary, array, self.file))
    }
}

/// Writes one tensor, and all the others of `old`.
pub(super) fn write(
    output: &mut dyn Write,
    name: &str,
    (dtype, shape, bytes): (DType, Shape, &[u8]),
    metadata: Option<HashMap<String, String>>,
    mut old: Option<Safetensors>,
) -> Result<()> {
    let scalar = Scalar::of(dtype);
    let unknown = || fault!(Unsupported, "safetensors has no type for {dtype}; use .npy");
    ensure!(
        name != METADATA,
        Unsupported,
        "a tensor cannot be named `{METADATA}`"
    );
    let info = TensorInfo {
        dtype: scalar.safetensors.ok_or_else(unknown)?,
        shape: shape.to_vec(),
        data_offsets: (0, bytes.len()),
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
            None => write_values(output, scalar, bytes)?,
        }
    }
    Ok(())
}
