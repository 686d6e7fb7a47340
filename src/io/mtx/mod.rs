//! Matrix Market text, plain or compressed with gzip.
//!
//! `blocks` cuts the text into runs of whole lines, `entries` parses them on several threads and
//! joins the results in order, and `symmetry` adds the triangle that the file leaves out.

mod blocks;
mod cursor;
mod decimal;
mod entries;
mod header;
mod line;
mod padding;
mod symmetry;
mod write;

use std::io::Read;

use flate2::read::MultiGzDecoder;
use tilewise_core::{DType, Element};
use tilewise_sparse::Format;

use self::blocks::Blocks;
use self::header::{Field, Header, Symmetry};
use self::padding::Padding;
pub(super) use self::write::{write_dense, write_sparse};
use super::error::Result;
use super::matrix::{Matrix, Order};
use super::memory::{Limit, volume};
use super::reader::{Job, Summary};
use super::source::Source;
use super::triplets::{self, Triplets};

const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];

/// A file whose header has been read.
pub(super) struct MatrixMarket {
    header: Header,
    body: Blocks,
    /// The bytes in the file, if it is not a pipe.
    len: Option<u64>,
}

impl MatrixMarket {
    /// Tells gzip by the contents: browsers unpack downloads without renaming them.
    pub(super) fn open(mut source: Source) -> Result<Self> {
        let len = source.len();
        let text: Box<dyn Read + Send> = match source.starts_with(GZIP_MAGIC)? {
            true => Box::new(MultiGzDecoder::new(source)),
            false => Box::new(source),
        };
        let mut body = Blocks::new(text);
        Ok(Self {
            header: Header::read(&mut body, Padding::of_file(len))?,
            body,
            len,
        })
    }

    pub(super) fn summary(&self) -> Summary {
        let header = &self.header;
        Summary {
            dtype: if header.field == Field::Complex {
                DType::C64
            } else {
                DType::F64
            },
            shape: header.shape(),
            format: (header.is_coordinate && !header.is_vector).then_some(Format::Coo),
            stored_type: header.describe(),
        }
    }

    pub(super) fn read<T: Element>(self, job: &mut Job) -> Result<Matrix<T>> {
        let Self { header, body, len } = self;
        let shape = header.shape();
        admit::<T>(&header, job.limit).map_err(|fault| fault.at_line(header.lines))?;
        // A header may claim any number of entries, but a file hardly holds more than it has bytes.
        let likely = header.entries.min(len.unwrap_or(0)) as usize;
        let room = Triplets::with_room(likely, header.is_coordinate)?;
        let mut entries = entries::read(&header, body, room, job)?;
        if header.is_coordinate {
            symmetry::mirror_triplets(&mut entries, header.symmetry, job)?;
            return entries.into_matrix(shape, job);
        }
        let dense = match header.symmetry {
            Symmetry::General => Order::ColumnMajor.tensor(entries.values, shape),
            symmetry => {
                let square = symmetry::fill_square(&entries.values, header.rows, symmetry, job)?;
                Order::RowMajor.tensor(square, shape)
            }
        };
        dense.map(Matrix::Dense)
    }
}

/// Refuses a file whose size line claims more than the limit allows.
fn admit<T>(header: &Header, limit: Limit) -> Result<()> {
    let shape = header.shape();
    if header.is_coordinate {
        triplets::admit::<T>(&shape, header.entries, limit)
    } else {
        limit.admit(&[
            (header.entries, size_of::<T>()),
            (volume(&shape), size_of::<T>()),
        ])
    }
}
