//! What comes before the tensors' bytes. Of the metadata, only the alignment is read.

use std::collections::HashMap;
use std::io::{self, Read, Seek};
use std::ops::Range;

use tilewise_core::Shape;

use super::MAGIC;
use crate::io::error::{Result, quote};
use crate::io::source::Source;

pub(super) const VERSION: u32 = 3;
pub(super) const USUAL_ALIGNMENT: u64 = 32;
/// The magic number, the version and two counts.
const HEADER_BYTES: u64 = 24;
/// The limit that the format sets for a key. A tensor's name is meant to be much shorter.
const LONGEST_NAME: u64 = 65_535;
/// Arrays in the metadata may hold arrays, to this depth.
const DEEPEST_ARRAY: usize = 16;
/// An index that takes up to this much memory is read whatever the limit.
const SMALL_INDEX: u64 = 1 << 20;

// The types of the metadata's values that matter here.
const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) struct Record {
    pub(super) name: String,
    /// With the axis that varies fastest last. The file has it first.
    pub(super) shape: Shape,
    pub(super) code: u32,
    /// From the start of the data.
    pub(super) offset: u64,
}

pub(super) struct Index {
    /// The number of the metadata's entries, and where they are in the file.
    pub(super) metadata: (u64, Range<u64>),
    pub(super) alignment: u64,
    pub(super) records: Vec<Record>,
    places: HashMap<String, usize>,
    pub(super) data_start: u64,
}

impl Index {
    pub(super) fn read(file: &mut Source) -> Result<Self> {
        ensure!(
            bytes(file)? == *MAGIC,
            "not a GGUF file; it does not start with GGUF"
        );
        match word(file)? {
            2..=VERSION => {}
            version if version.swap_bytes() <= VERSION && version > 0 => {
                bail!("a big-endian GGUF file is not read")
            }
            version => bail!("GGUF version {version} is not read, but only 2 and 3"),
        }
        let (tensors, entries, mut alignment) = (count(file)?, count(file)?, USUAL_ALIGNMENT);
        for _ in 0..entries {
            match (name(file)?, word(file)?) {
                (key, U32) if key == b"general.alignment" => alignment = word(file)?.into(),
                (key, _) if key == b"general.alignment" => {
                    bail!("general.alignment is not a uint32")
                }
                (_, kind) => skip_values(file, kind, 1, 0)?,
            }
        }
        ensure!(
            alignment.is_power_of_two(),
            "the alignment, {alignment}, is not a power of two"
        );
        let metadata = (entries, HEADER_BYTES..file.stream_position()?);

        let (mut records, mut places, mut memory) = (Vec::new(), HashMap::new(), 0);
        for _ in 0..tensors {
            let record = record(file)?;
            memory += 3 * (size_of::<Record>() + record.name.len()) as u64;
            if memory > SMALL_INDEX {
                file.limit.admit(&[(memory, 1)])?;
            }
            let is_new = places.insert(record.name.clone(), records.len()).is_none();
            ensure!(
                is_new,
                "two tensors are named {}",
                quote(record.name.as_bytes())
            );
            records.push(record);
        }
        let data_start = file.stream_position()?.next_multiple_of(alignment);
        Ok(Self {
            metadata,
            alignment,
            records,
            places,
            data_start,
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<&Record> {
        self.places.get(name).map(|&place| &self.records[place])
    }
}

fn record(file: &mut Source) -> Result<Record> {
    let name = String::from_utf8(name(file)?)
        .map_err(|error| fault!("the name {} is not UTF-8", quote(error.as_bytes())))?;
    let rank = word(file)? as usize;
    ensure!(
        rank <= Shape::MAX_RANK,
        "the tensor {} has {rank} axes",
        quote(name.as_bytes())
    );
    let mut sizes = vec![0; rank];
    for size in sizes.iter_mut().rev() {
        *size = count(file)?.try_into().unwrap_or(usize::MAX);
    }
    Ok(Record {
        name,
        shape: Shape::new(sizes)?,
        code: word(file)?,
        offset: count(file)?,
    })
}

/// Passes `values` of the type `kind`, which are inside `depth` arrays.
fn skip_values(file: &mut Source, kind: u32, values: u64, depth: usize) -> Result<()> {
    let size = match kind {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        STRING => {
            return (0..values).try_for_each(|_| count(file).and_then(|length| skip(file, length)));
        }
        ARRAY if depth < DEEPEST_ARRAY => {
            return (0..values).try_for_each(|_| {
                let (kind, values) = (word(file)?, count(file)?);
                skip_values(file, kind, values, depth + 1)
            });
        }
        ARRAY => bail!("the metadata has arrays that are nested more than {DEEPEST_ARRAY} deep"),
        _ => bail!("the metadata has a value of the unknown type {kind}"),
    };
    skip(file, values.saturating_mul(size))
}

fn skip(file: &mut Source, length: u64) -> Result<()> {
    let is_within =
        Some(length) <= file.len && io::copy(&mut file.take(length), &mut io::sink())? == length;
    ensure!(is_within, "the file is cut short: it ends in its metadata");
    Ok(())
}

fn name(file: &mut Source) -> Result<Vec<u8>> {
    let length = count(file)?;
    ensure!(
        length <= LONGEST_NAME,
        "the index is not valid: a name has {length} bytes"
    );
    let mut name = vec![0; length as usize];
    Ok(file.read_exact(&mut name).map(|()| name)?)
}

fn bytes<const N: usize>(file: &mut Source) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    Ok(file.read_exact(&mut bytes).map(|()| bytes)?)
}

fn word(file: &mut Source) -> Result<u32> {
    bytes(file).map(u32::from_le_bytes)
}

fn count(file: &mut Source) -> Result<u64> {
    bytes(file).map(u64::from_le_bytes)
}
