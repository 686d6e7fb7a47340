//! Matrix Market text: a `header`, and then one entry on each line.

mod cursor;
mod header;
mod symmetry;
mod write;

use tilewise_core::{DType, c64};

use self::cursor::Cursor;
pub(super) use self::header::is_banner;
use self::header::{Field, Header, Symmetry};
pub(super) use self::write::write;
use super::entries::{Entries, Layout, admit, volume};
use super::error::{Result, excerpt, quote};
use super::number::Number;
use super::summary::Opened;
use super::text::blocks::Blocks;
use super::text::pipeline::{self, Run};
use super::text::token;
use super::warning::Warning;

pub(super) fn open(mut text: Blocks) -> Result<Opened> {
    let header = Header::read(&mut text).map_err(|fault| fault.at_line(text.lines.max(1)))?;
    let read = move |dtype| read(&header, text, dtype);
    Ok((header.summary(), Box::new(read)))
}

fn read(header: &Header, text: Blocks, dtype: DType) -> Result<Entries> {
    let (shape, claimed, limit) = (header.shape(), header.entries.unwrap_or(0), text.limit);
    let copies = [claimed, volume(&shape)].map(|count| (count, dtype.size()));
    let (layout, fits) = match header.is_coordinate {
        true => (Layout::Coordinates, admit(&shape, claimed, dtype, limit)),
        false => (
            Layout::ColumnMajor,
            limit.admit(&copies).map_err(From::from),
        ),
    };
    fits.map_err(|fault| fault.at_line(text.lines))?;
    let mut entries = Entries::new(dtype, layout);
    // A header may claim any number of entries, but a file hardly holds more than it has bytes.
    entries.grow(claimed.min(text.len.unwrap_or(0)) as usize, 0)?;
    let most = header.entries.unwrap_or(u64::MAX);
    let parse = |run: &mut Run, lines: &[u8], room| parse(header, run, lines, room);
    let Run { entries, lines, .. } = pipeline::read(text, entries, most, &parse)?;
    let found = entries.len() as u64;
    if found < claimed {
        let fault = fault!(
            "the file is cut short: it has {found} of the {claimed} entries of the size line"
        );
        return Err(fault.at_line(lines));
    }
    match header.symmetry {
        Symmetry::General => Ok(entries),
        symmetry if header.is_coordinate => symmetry.mirror_entries(entries, limit),
        symmetry => symmetry.fill_square(&entries, header.rows),
    }
}

fn parse(header: &Header, run: &mut Run, text: &[u8], mut room: u64) -> Result<()> {
    let (mut cursor, most) = (Cursor::new(text), header.entries.unwrap_or(0));
    while !cursor.0.is_empty() {
        run.lines += 1;
        if !cursor.is_empty() {
            ensure!(room > 0, "more entries than the {most} of the size line");
            room -= 1;
            if header.is_coordinate {
                let first = cursor.index("row", header.rows)?;
                let (row, col) = match header.is_vector {
                    true => (0, first),
                    false => (first, cursor.index("column", header.cols)?),
                };
                run.entries.push_position(row, col);
            }
            let number = value(header.field, &mut cursor, &mut run.entries)?;
            run.entries.push(number)?;
            cursor.finish()?;
        }
        cursor.next_line();
    }
    Ok(())
}

fn value(field: Field, cursor: &mut Cursor, entries: &mut Entries) -> Result<Number> {
    Ok(match field {
        Field::Real if entries.dtype.is_integer() => token::number(cursor.token())?,
        Field::Real => Number::Real(cursor.real()?),
        Field::Complex => Number::Complex(c64::new(cursor.real()?, cursor.real()?)),
        Field::Integer => match cursor.whole() {
            Ok(integer) => Number::Integer(integer),
            Err(token) => {
                let value = token::real(token)?;
                entries.warnings.note(match value.fract() {
                    0.0 => Warning::RoundedInteger(excerpt(token), entries.dtype),
                    _ => Warning::Fraction(value),
                });
                Number::Real(value)
            }
        },
        Field::Pattern => match cursor.token() {
            [] => Number::Real(1.0),
            weight if token::real(weight).is_ok_and(|it| it == 1.0) => Number::Real(1.0),
            weight => bail!(
                "a `pattern` entry has the weight {}; change the banner's field to `real`",
                quote(weight)
            ),
        },
    })
}
