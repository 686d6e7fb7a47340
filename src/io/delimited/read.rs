//! Reading rows. No header gives their number, so they are all parsed when the file is opened.

use std::borrow::Cow;
use std::io;

use csv::ByteRecord;
use tilewise_core::{DType, Element, Shape, Tensor};
use tilewise_sparse::Format;

use super::dialect::{Dialect, uncommented};
use crate::io::error::Result;
use crate::io::job::{Job, Summary};
use crate::io::location::Syntax;
use crate::io::matrix::Matrix;
use crate::io::memory::grow;
use crate::io::number::Number;
use crate::io::text::blocks::{Blocks, take_line};
use crate::io::text::pipeline::{self, Grammar, Run};
use crate::io::triplets::Triplets;
use crate::io::warning::Warning;

/// The numbers of a file, waiting for an element type.
pub(in crate::io) struct Delimited {
    run: Run<f64>,
    pub(in crate::io) summary: Summary,
}

impl Delimited {
    pub(in crate::io) fn open(
        mut blocks: Blocks,
        syntax: Option<Syntax>,
        job: &mut Job,
    ) -> Result<Self> {
        let dialect = Dialect::detect(&mut blocks)?;
        let (width, is_edges) = (dialect.width, syntax == Some(Syntax::Edges));
        let fits = match width {
            2 | 3 if syntax.is_none() => Err(fault!(
                Unsupported,
                "{width} columns could be an edge list or a table; choose with FILE:edges or FILE:table"
            )),
            ..2 | 4.. if is_edges => Err(fault!(
                Malformed,
                "an edge is a source, a target and perhaps a weight, but the row's length is {width}"
            )),
            _ if is_edges => dialect.check_edge_order(),
            _ => Ok(()),
        };
        fits.map_err(|fault| fault.at_line(dialect.first_line))?;
        let rows = Rows { dialect, is_edges };
        let run = pipeline::read(&rows, blocks, Triplets::default(), job)?;
        rows.dialect.check_marks()?;
        let Triplets {
            rows: sources,
            cols: targets,
            values,
        } = &run.entries;
        let summary = if is_edges {
            let order = sources
                .iter()
                .chain(targets)
                .max()
                .map_or(0, |&last| last as usize + 1);
            let mut summary =
                Summary::new(DType::F64, "edge list", Shape::new([order; 2])?, width == 2);
            summary.format = Some(Format::Coo);
            summary
        } else {
            if rows.dialect.is_numbered && values.iter().any(|value| value.fract() != 0.0) {
                job.warnings.note(Warning::NumberedRow);
            }
            Summary::new(
                DType::F64,
                "table",
                Shape::new([values.len() / width, width])?,
                false,
            )
        };
        Ok(Self { run, summary })
    }

    pub(in crate::io) fn read<T: Element>(self, job: &mut Job) -> Result<Matrix<T>> {
        let Triplets { rows, cols, values } = self.run.entries;
        let long = self.run.long_integers;
        let values = if T::DTYPE == DType::F64 && long.is_empty() {
            bytemuck::cast_vec(values)
        } else {
            let count = values.len();
            job.limit.admit(&[
                (count as u64, size_of::<f64>() + size_of::<T>()),
                (2 * rows.len() as u64, size_of::<u32>()),
            ])?;
            let (mut converted, mut long) = (Vec::new(), long.into_iter().peekable());
            grow(&mut converted, count, count)?;
            for (place, value) in values.into_iter().enumerate() {
                let exact = long.next_if(|&(at, _)| at == place);
                let number =
                    exact.map_or(Number::Real(value), |(_, it)| Number::Integer(it.into()));
                converted.push(number.to_element(&mut job.warnings)?);
            }
            converted
        };
        match self.summary.format {
            Some(_) => Triplets { rows, cols, values }.into_matrix(self.summary.shape, job),
            None => Ok(Matrix::Dense(Tensor::from_vec(values, self.summary.shape)?)),
        }
    }
}

struct Rows {
    dialect: Dialect,
    is_edges: bool,
}

impl Grammar<f64> for Rows {
    fn parse(&self, run: &mut Run<f64>, text: &[u8], _: Option<u64>) -> Result<()> {
        let text = plain(text);
        let (mut reader, mut record, mut row) =
            (self.dialect.reader(&text), ByteRecord::new(), Vec::new());
        let Dialect {
            width, first_line, ..
        } = self.dialect;
        loop {
            let has_record = reader
                .read_byte_record(&mut record)
                .map_err(io::Error::from)?;
            run.lines = reader.position().line() - 1;
            if !has_record {
                return Ok(());
            }
            ensure!(
                !record.as_slice().contains(&b'\n'),
                Malformed,
                "a quote is still open at the end of a line, here or above"
            );
            self.dialect.read_row(&record, &mut row)?;
            match (&row[..], row.len()) {
                ([], _) => {}
                (_, len) if len != width => bail!(
                    Malformed,
                    "the row's length is {len}, but that of line {first_line} is {width}"
                ),
                ([source, target, weight @ ..], _) if self.is_edges => {
                    run.entries.rows.push(vertex(*source)?);
                    run.entries.cols.push(vertex(*target)?);
                    push(run, weight.first().copied().unwrap_or(Number::Real(1.0)));
                }
                _ => row.iter().for_each(|&number| push(run, number)),
            }
        }
    }

    fn bounds(&self) -> (u64, usize) {
        let edge = 2 * (size_of::<u32>() + size_of::<f64>());
        (
            u64::MAX,
            if self.is_edges {
                edge
            } else {
                size_of::<f64>()
            },
        )
    }
}

/// The same lines, without comments and each with a line feed.
fn plain(mut text: &[u8]) -> Cow<'_, [u8]> {
    if text.ends_with(b"\n") && !b"#%\r".iter().any(|byte| text.contains(byte)) {
        return text.into();
    }
    let mut plain = Vec::with_capacity(text.len() + 1);
    while let Some(line) = take_line(&mut text) {
        plain.extend_from_slice(uncommented(line));
        plain.push(b'\n');
    }
    plain.into()
}

fn vertex(number: Number) -> Result<u32> {
    const LAST: u32 = u32::MAX - 1;
    match number.whole().map(u32::try_from) {
        Some(Ok(vertex @ ..=LAST)) => Ok(vertex),
        _ => bail!(
            Malformed,
            "the vertex {number} is not a whole number from 0 to {LAST}"
        ),
    }
}

fn push(run: &mut Run<f64>, number: Number) {
    let values = &mut run.entries.values;
    if let Number::Integer(integer) = number
        && let Ok(integer) = i64::try_from(integer)
        && integer as f64 as i128 != integer.into()
    {
        run.long_integers.push((values.len(), integer));
    }
    values.push(number.nearest().re);
}
