//! `.safetensors`: the length of a JSON index, the index, and the bytes of each tensor.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tilewise_core::{Element, Shape, zeroed_vec};

use super::array::{Array, write_values};
use super::error::{Fault, Result, excerpt, fault};
use super::location::choose;
use super::matrix::Order;
use super::memory::{Limit, available_memory, volume};
use super::scalar::Scalar;

/// The one key of the index that is not a tensor.
const METADATA: &str = "__metadata__";
/// The limit that the format sets.
const LONGEST_INDEX: u64 = 100_000_000;
/// Parsed JSON takes up to this many bytes for each byte of its text.
const JSON_GROWTH: usize = 100;
/// An index up to this length is parsed whatever the memory limit.
const SHORT_INDEX: u64 = 1 << 20;

#[derive(Deserialize, Serialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    /// Where the tensor starts and ends, counted from the end of the index.
    data_offsets: [u64; 2],
}

struct Index {
    entries: Map<String, Value>,
    data_start: u64,
    data_len: u64,
}

impl Index {
    fn read(file: &mut (impl Read + Seek), limit: Limit) -> Result<Self> {
        let file_len = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > LONGEST_INDEX {
            return Err(fault!(
                Malformed,
                "not a safetensors file; it does not start with an index"
            ));
        }
        let data_start = 8 + length;
        let data_len = file_len.checked_sub(data_start);
        let data_len = data_len.ok_or_else(|| fault!(CutShort, "it ends in its index"))?;
        if length > SHORT_INDEX {
            limit.admit(&[(length, JSON_GROWTH)])?;
        }
        let mut text = zeroed_vec(length as usize)?;
        file.read_exact(&mut text)?;
        let entries = serde_json::from_slice(&text).map_err(invalid_index)?;
        Ok(Self {
            entries,
            data_start,
            data_len,
        })
    }

    fn names(&self) -> Vec<String> {
        self.entries
            .keys()
            .filter(|name| *name != METADATA)
            .cloned()
            .collect()
    }

    /// Moves `file` to the bytes of the tensor `name`, and returns its entry and their number.
    fn seek(&self, file: &mut impl Seek, name: &str) -> Result<(Entry, u64)> {
        let entry = Entry::deserialize(&self.entries[name]).map_err(invalid_index)?;
        let [start, end] = entry.data_offsets;
        if start > end {
            return Err(fault!(
                Malformed,
                "the tensor `{name}` ends before it starts"
            ));
        }
        if end > self.data_len {
            return Err(fault!(CutShort, "the tensor `{name}` reaches past its end"));
        }
        file.seek(SeekFrom::Start(self.data_start + start))?;
        Ok((entry, end - start))
    }
}

fn invalid_index(error: serde_json::Error) -> Fault {
    fault!(Malformed, "the index is not valid: {error}")
}

/// Moves `file` to the bytes of one tensor, and describes them.
pub(super) fn open(
    file: &mut (impl Read + Seek),
    name: Option<&str>,
    limit: Limit,
) -> Result<Array> {
    let index = Index::read(file, limit)?;
    let name = choose(name, index.names())?;
    let (Entry { dtype, shape, .. }, len) = index.seek(file, &name)?;
    let scalar = Scalar::find(|scalar| scalar.safetensors == Some(&dtype));
    let scalar = scalar.ok_or_else(|| {
        fault!(
            Unsupported,
            "the dtype {} is not supported",
            excerpt(dtype.as_bytes())
        )
    })?;
    if volume(&shape).saturating_mul(scalar.size as u64) != len {
        return Err(fault!(
            Malformed,
            "`{name}` has {len} bytes, which is not {shape:?} of {dtype}"
        ));
    }
    Ok(Array {
        scalar,
        is_big_endian: false,
        order: Order::RowMajor,
        shape: Shape::new(shape)?,
    })
}

/// Writes one tensor, after all the others of the file at `keep`.
pub(super) fn write<T: Element>(
    output: &mut dyn Write,
    name: &str,
    shape: &[usize],
    values: &[T],
    keep: Option<&Path>,
) -> Result<()> {
    let Some(
        scalar @ Scalar {
            safetensors: Some(dtype),
            ..
        },
    ) = Scalar::of(T::DTYPE)
    else {
        return Err(fault!(
            Unsupported,
            "safetensors has no type for {}; use .npy",
            T::DTYPE
        ));
    };
    if name == METADATA {
        return Err(fault!(Unsupported, "a tensor cannot be named `{METADATA}`"));
    }
    let entry = Entry {
        dtype: dtype.into(),
        shape: shape.into(),
        data_offsets: [0; 2],
    };
    write_tensors(
        output,
        name,
        entry,
        scalar,
        bytemuck::cast_slice(values),
        keep,
    )
}

fn write_tensors(
    output: &mut dyn Write,
    name: &str,
    entry: Entry,
    scalar: Scalar,
    bytes: &[u8],
    keep: Option<&Path>,
) -> Result<()> {
    let mut old = keep.map(File::open).transpose()?.map(io::BufReader::new);
    let mut index = Map::new();
    // Each tensor's name, entry and length, and where it is in the old file.
    let mut tensors = vec![(name.to_owned(), entry, bytes.len() as u64, None)];
    if let Some(file) = &mut old {
        let mut old_index = Index::read(file, Limit(available_memory()))?;
        for other in old_index.names().into_iter().filter(|other| other != name) {
            let (entry, len) = old_index.seek(file, &other)?;
            tensors.push((other, entry, len, Some(file.stream_position()?)));
        }
        index.extend(old_index.entries.remove_entry(METADATA));
    }
    // The format allows no gaps, so wide elements go first to keep every tensor aligned.
    tensors.sort_by_key(|(_, entry, len, _)| std::cmp::Reverse(len / volume(&entry.shape).max(1)));

    let mut end = 0;
    for (name, entry, len, _) in &mut tensors {
        entry.data_offsets = [end, end + *len];
        end += *len;
        index.insert(
            name.clone(),
            serde_json::to_value(entry).map_err(invalid_index)?,
        );
    }
    let mut text = Value::Object(index).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    output.write_all(&(text.len() as u64).to_le_bytes())?;
    output.write_all(&text)?;
    for (_, _, len, position) in tensors {
        match position.zip(old.as_mut()) {
            Some((position, file)) => {
                file.seek(SeekFrom::Start(position))?;
                io::copy(&mut file.take(len), output)?;
            }
            None => write_values(output, scalar, bytes)?,
        }
    }
    Ok(())
}
