//! Edge lists and tables: rows of numbers, as programs, spreadsheets and people save them.
//!
//! No header gives the number of rows, so they are all parsed when the file is opened.

mod dialect;
mod write;

use std::borrow::Cow;
use std::io;

use csv::ByteRecord;
use tilewise_core::{DType, Shape};
use tilewise_sparse::Format;

use self::dialect::Dialect;
pub(super) use self::dialect::uncommented;
pub(super) use self::write::write;
use super::entries::{Entries, Layout};
use super::error::Result;
use super::location::FileFormat;
use super::number::{Number, is_beyond_f64};
use super::summary::{Opened, Summary};
use super::text::blocks::{Blocks, take_line};
use super::text::pipeline::{self, Run};
use super::warning::Warning;
use crate::memory::Limit;

pub(super) fn open(mut text: Blocks, format: FileFormat) -> Result<Opened> {
    let (is_edges, limit) = (format == FileFormat::Edges, text.limit);
    let dialect = Dialect::detect(&mut text, is_edges)?;
    let width = dialect.width;
    let layout = match width {
        2 | 3 if is_edges => Ok(Layout::Coordinates),
        2 | 3 if format == FileFormat::Text => Err(fault!(
            "{width} columns could be an edge list or a table; choose with FILE:edges or FILE:table"
        )),
        _ if is_edges => Err(fault!(
            "an edge is a source, a target and perhaps a weight, but the row's length is {width}"
        )),
        _ => Ok(Layout::RowMajor),
    };
    let layout = layout.map_err(|fault| fault.at_line(dialect.first_line))?;
    let rows = |run: &mut Run, lines: &[u8], _| parse(&dialect, run, lines);
    let mut run = pipeline::read(text, Entries::new(DType::F64, layout), u64::MAX, &rows)?;
    dialect.check_marks()?;

    let entries = &mut run.entries;
    let (kind, shape) = match entries.rows.iter().chain(&entries.cols).max() {
        Some(&last) => ("edge list", Shape::new([last as usize + 1; 2])?),
        None => ("table", Shape::matrix(entries.len() / width, width)),
    };
    let mut summary = Summary::new(DType::F64, kind, shape, is_edges && width == 2);
    summary.format = is_edges.then_some(Format::Coo);
    let is_fraction = |value: Number| value.nearest().re.fract() != 0.0;
    if !is_edges && dialect.is_numbered && entries.values.packed().numbers().any(is_fraction) {
        entries.warnings.note(Warning::NumberedRow);
    }
    Ok((summary, Box::new(move |dtype| convert(run, dtype, limit))))
}

/// The entries of `run`, which were parsed as f64, as `dtype`.
fn convert(run: Run, dtype: DType, limit: Limit) -> Result<Entries> {
    let (mut parsed, mut long) = (run.entries, run.long_integers.into_iter().peekable());
    if dtype == parsed.dtype && long.peek().is_none() {
        return Ok(parsed);
    }
    let (count, indices) = (parsed.len(), 2 * parsed.rows.len() as u64);
    let both = size_of::<f64>() + dtype.size();
    limit.admit(&[(count as u64, both), (indices, size_of::<u32>())])?;
    let mut values = Entries::new(dtype, parsed.layout).values;
    values.grow(count, count)?;
    for (place, value) in parsed.values.packed().numbers().enumerate() {
        let exact = long.next_if(|&(at, _)| at == place);
        let number = exact.map_or(value, |(_, integer)| Number::Integer(integer));
        values.push(number, &mut parsed.warnings)?;
    }
    (parsed.dtype, parsed.values) = (dtype, values);
    Ok(parsed)
}

fn parse(dialect: &Dialect, run: &mut Run, text: &[u8]) -> Result<()> {
    let (text, width, first_line) = (plain(text), dialect.width, dialect.first_line);
    let (mut reader, mut record, mut row) = (dialect.reader(&text), ByteRecord::new(), Vec::new());
    let has_quotes = text.contains(&b'"');
    loop {
        let has_record = reader.read_byte_record(&mut record);
        run.lines = reader.position().line() - 1;
        if !has_record.map_err(io::Error::from)? {
            return Ok(());
        }
        ensure!(
            !(has_quotes && record.as_slice().contains(&b'\n')),
            "a quote is still open at the end of a line, here or above"
        );
        dialect.read_row(&record, &mut row)?;
        match (&row[..], row.len()) {
            ([], _) => {}
            (_, len) if len != width => {
                bail!("the row's length is {len}, but that of line {first_line} is {width}")
            }
            (&[from, to, ref weight @ ..], _) if run.entries.layout == Layout::Coordinates => {
                run.entries.push_position(vertex(from)?, vertex(to)?);
                push(run, weight.first().copied().unwrap_or(Number::Real(1.0)))?;
            }
            _ => row.iter().try_for_each(|&number| push(run, number))?,
        }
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

#[inline(always)]
fn vertex(number: Number) -> Result<u32> {
    const LAST: u32 = u32::MAX - 1;
    match number.whole().map(u32::try_from) {
        Some(Ok(vertex @ ..=LAST)) => Ok(vertex),
        _ => bail!("the vertex {number} is not a whole number from 0 to {LAST}"),
    }
}

#[inline(always)]
fn push(run: &mut Run, number: Number) -> Result<()> {
    if let Number::Integer(integer) = number
        && is_beyond_f64(integer)
    {
        run.long_integers.push((run.entries.len(), integer));
    }
    run.entries.push(Number::Real(number.nearest().re))
}
