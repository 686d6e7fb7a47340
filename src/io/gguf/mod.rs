//! `.gguf`: some metadata, an index of tensors, and the aligned bytes of each.

mod index;
mod types;
mod write;

use std::io::{Read, Seek, SeekFrom};

use tilewise_core::{DType, Quantized, QuantizedView, WeightFormat, zeroed_vec};

use self::index::{Index, Record};
use self::types::Encoding;
pub(super) use self::write::write;
use super::archive::Archive;
use super::array::Array;
use super::entries::{Entries, Layout, flattened};
use super::error::Result;
use super::source::Source;
use super::summary::Summary;

pub(super) const MAGIC: &[u8; 4] = b"GGUF";

/// A file whose index has been read.
pub(super) struct Gguf {
    file: Source,
    index: Index,
}

/// What the bytes of a tensor are.
enum Contents {
    Plain(Array),
    /// The rows number all the axes but the last together.
    Blocks(WeightFormat, [usize; 2]),
}

impl Gguf {
    pub(super) fn open(mut file: Source) -> Result<Self> {
        let index = Index::read(&mut file)?;
        Ok(Self { file, index })
    }

    /// Moves to the bytes of the tensor `name`, which the file is long enough to hold.
    fn seek(&mut self, name: &str) -> Result<(Summary, Contents)> {
        let record = self
            .index
            .find(name)
            .ok_or_else(|| self.no_such_array(name))?;
        let (
            Record {
                shape,
                offset,
                code,
                ..
            },
            name,
        ) = (record, name.escape_debug());
        let encoding = Encoding::of(*code).map_err(|kind| {
            fault!("`{name}` is stored as {kind}; the quantised types that tilewise reads are Q8_0, Q4_0, Q4_K, Q5_K and Q6_K")
        })?;
        let bytes = encoding.bytes(shape)?;
        let (summary, contents) = match encoding {
            Encoding::Plain(scalar) => {
                let array = Array {
                    scalar,
                    is_big_endian: false,
                    layout: Layout::RowMajor,
                    shape: *shape,
                };
                (array.summary(), Contents::Plain(array))
            }
            Encoding::Blocks(format) => {
                let size = flattened(shape).into();
                let mut summary = Summary::new(DType::F32, format.name(), *shape, false);
                summary.weight_format = Some(format).filter(|_| shape.rank() == 2);
                (summary, Contents::Blocks(format, size))
            }
        };
        let start = self.index.data_start.saturating_add(*offset);
        if bytes > 0 && Some(start.saturating_add(bytes)) > self.file.len {
            bail!("the file is cut short: the tensor `{name}` reaches past its end");
        }
        self.file
            .seek(SeekFrom::Start(start.min(self.file.len.unwrap_or(0))))?;
        Ok((summary, contents))
    }
}

impl Archive for Gguf {
    fn names(&self) -> Vec<String> {
        self.index
            .records
            .iter()
            .map(|record| record.name.clone())
            .collect()
    }

    fn describe(&mut self, name: &str) -> Result<Summary> {
        Ok(self.seek(name)?.0)
    }

    fn read(&mut self, name: &str, dtype: DType) -> Result<Entries> {
        let limit = self.file.limit;
        let (format, size) = match self.seek(name)?.1 {
            Contents::Plain(array) => return array.read(&mut self.file, dtype, limit),
            Contents::Blocks(format, size) => (format, size),
        };
        let length = QuantizedView::bytes_for(format, size)?;
        limit.admit(&[(length as u64, 1)])?;
        let (mut bytes, mut entries) = (zeroed_vec(length)?, Entries::new(dtype, Layout::RowMajor));
        self.file.read_exact(&mut bytes)?;
        entries.undecoded = Some(Quantized::new(format, bytes, size)?);
        Ok(entries)
    }
}
