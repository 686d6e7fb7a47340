//! Writing one tensor, beside all that an older file holds.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::index::{Record, USUAL_ALIGNMENT, VERSION};
use super::types::Encoding;
use super::{Gguf, MAGIC};
use crate::io::error::Result;
use crate::io::source::Source;
use crate::io::stored::Stored;

// ggml's limits.
const MOST_AXES: usize = 4;
const LONGEST_NAME: usize = 63;

/// Writes one tensor, with the metadata of `old` and its other tensors, whatever their types.
pub(in crate::io) fn write(
    output: &mut dyn Write,
    name: &str,
    matrix: &Stored,
    old: Option<Gguf>,
) -> Result<()> {
    let encoding = matrix
        .blocks
        .map_or(Encoding::Plain(matrix.values.scalar), Encoding::Blocks);
    let code = encoding
        .code()
        .map_err(|kind| fault!("GGUF has no type for {kind}"))?;
    ensure!(
        matrix.shape.rank() <= MOST_AXES,
        "a tensor in GGUF has at most {MOST_AXES} axes"
    );
    ensure!(
        name.len() <= LONGEST_NAME,
        "a name in GGUF has at most {LONGEST_NAME} bytes"
    );
    let new = Record {
        name: name.into(),
        shape: matrix.shape,
        code,
        offset: 0,
    };

    // Each tensor's record, and its bytes in the old file. A replaced one keeps its place.
    let (mut file, index) = old.map(|old| (old.file, old.index)).unzip();
    let mut tensors: Vec<(&Record, Option<Range<u64>>)> = Vec::new();
    if let (Some(index), Some(end)) = (&index, file.as_ref().and_then(|file| file.len)) {
        let start = |record: &Record| index.data_start.saturating_add(record.offset);
        let mut starts: Vec<_> = index.records.iter().map(start).collect();
        starts.sort_unstable();
        for record in &index.records {
            let next = starts.get(starts.partition_point(|&other| other <= start(record)));
            let is_empty = record.shape.contains(&0);
            let bytes = if is_empty {
                0..0
            } else {
                // Tensors may overlap, and the last may be cut short. Only a known type shows that.
                let known = Encoding::of(record.code)
                    .ok()
                    .and_then(|it| it.bytes(&record.shape).ok());
                let least_end = start(record).saturating_add(known.unwrap_or(0));
                start(record)..next.map_or(end, |&next| next).max(least_end)
            };
            ensure!(
                is_empty || !bytes.is_empty() && bytes.end <= end,
                "the file is cut short: its tensors reach past its end"
            );
            tensors.push(if record.name == name {
                (&new, None)
            } else {
                (record, Some(bytes))
            });
        }
    }
    if tensors.iter().all(|(_, bytes)| bytes.is_some()) {
        tensors.push((&new, None));
    }

    let (entries, metadata) = index
        .as_ref()
        .map_or((0, 0..0), |index| index.metadata.clone());
    let alignment = index
        .as_ref()
        .map_or(USUAL_ALIGNMENT, |index| index.alignment);
    let length = |bytes: &Option<Range<u64>>| {
        bytes
            .as_ref()
            .map_or(matrix.values.bytes.len() as u64, |it| it.end - it.start)
    };
    let counts = [tensors.len() as u64, entries].map(u64::to_le_bytes);
    let header = [&MAGIC[..], &VERSION.to_le_bytes(), counts.as_flattened()].concat();
    let (mut records, mut offset) = (Vec::new(), 0u64);
    for (
        Record {
            name, shape, code, ..
        },
        bytes,
    ) in &tensors
    {
        records.extend((name.len() as u64).to_le_bytes());
        records.extend(name.as_bytes());
        records.extend((shape.rank() as u32).to_le_bytes());
        records.extend(
            shape
                .iter()
                .rev()
                .flat_map(|&size| (size as u64).to_le_bytes()),
        );
        records.extend(code.to_le_bytes());
        records.extend(offset.to_le_bytes());
        offset += length(bytes).next_multiple_of(alignment);
    }
    let pad = |output: &mut dyn Write, length: u64| {
        io::copy(
            &mut io::repeat(0).take(length.next_multiple_of(alignment) - length),
            output,
        )
    };

    output.write_all(&header)?;
    copy(&mut file, &metadata, output)?;
    output.write_all(&records)?;
    pad(
        output,
        (header.len() + records.len()) as u64 + metadata.end - metadata.start,
    )?;
    for (_, bytes) in &tensors {
        match bytes {
            Some(bytes) => copy(&mut file, bytes, output)?,
            None => matrix.values.write_little_endian(output)?,
        }
        pad(output, length(bytes))?;
    }
    Ok(())
}

fn copy(file: &mut Option<Source>, bytes: &Range<u64>, output: &mut dyn Write) -> io::Result<()> {
    if let Some(file) = file {
        file.seek(SeekFrom::Start(bytes.start))?;
        io::copy(&mut file.take(bytes.end - bytes.start), output)?;
    }
    Ok(())
}
