//! Matrix Market text.
//!
//! After the `header`, `entries` parses the lines, and `symmetry` adds the triangle that the file
//! leaves out.

mod cursor;
mod decimal;
mod entries;
mod header;
mod line;
mod symmetry;
mod write;

use tilewise_core::{DType, Element};
use tilewise_sparse::Format;

pub(super) use self::header::is_banner;
use self::header::{Field, Header, Symmetry};
pub(super) use self::write::{write_dense, write_sparse};
use super::error::Result;
use super::job::{Job, Summary};
use super::matrix::{Matrix, Order};
use super::memory::volume;
use super::text::blocks::Blocks;
use super::text::pipeline::{self, Run};
use super::triplets::{self, Triplets};

/// A file whose header has been read.
pub(super) struct MatrixMarket {
    header: Header,
    body: Blocks,
}

impl MatrixMarket {
    pub(super) fn open(mut body: Blocks) -> Result<Self> {
        Header::read(&mut body).map(|header| Self { header, body })
    }

    pub(super) fn summary(&self) -> Summary {
        let header = &self.header;
        let dtype = match header.field {
            Field::Complex => DType::C64,
            _ => DType::F64,
        };
        let stored_type = header::describe(header.field, header.symmetry);
        let is_integer = matches!(header.field, Field::Integer | Field::Pattern);
        let mut summary = Summary::new(dtype, &stored_type, header.shape(), is_integer);
        summary.format = header.is_coordinate.then_some(Format::Coo);
        summary
    }

    pub(super) fn read<T: Element>(self, job: &mut Job) -> Result<Matrix<T>> {
        let Self { header, body } = self;
        let (shape, claimed) = (header.shape(), header.entries.unwrap_or(0));
        let admitted = match header.is_coordinate {
            true => triplets::admit::<T>(&shape, claimed, job.limit),
            false => job
                .limit
                .admit(&[claimed, volume(&shape)].map(|count| (count, size_of::<T>()))),
        };
        admitted.map_err(|fault| fault.at_line(body.lines))?;
        // A header may claim any number of entries, but a file hardly holds more than it has bytes.
        let likely = claimed.min(body.len.unwrap_or(0)) as usize;
        let room = Triplets::with_room(likely, header.is_coordinate)?;
        let Run {
            mut entries, lines, ..
        } = pipeline::read(&header, body, room, job)?;
        let found = entries.values.len() as u64;
        if found < claimed {
            let fault = fault!(
                CutShort,
                "it has {found} of the {claimed} entries of the size line"
            );
            return Err(fault.at_line(lines));
        }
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
