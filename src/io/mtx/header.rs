//! The banner and the size line.

use tilewise_core::Shape;

use super::blocks::Blocks;
use super::cursor::Cursor;
use super::padding::Padding;
use crate::io::error::{Fault, Result, fault, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Real,
    Integer,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

const OBJECTS: [(&str, bool); 2] = [("matrix", false), ("vector", true)];
const FORMATS: [(&str, bool); 2] = [("coordinate", true), ("array", false)];
const FIELDS: [(&str, Field); 7] = [
    ("real", Field::Real),
    ("integer", Field::Integer),
    ("complex", Field::Complex),
    ("pattern", Field::Pattern),
    ("float", Field::Real),
    ("double", Field::Real),
    ("unsigned-integer", Field::Integer),
];
const SYMMETRIES: [(&str, Symmetry); 4] = [
    ("general", Symmetry::General),
    ("symmetric", Symmetry::Symmetric),
    ("skew-symmetric", Symmetry::Skew),
    ("hermitian", Symmetry::Hermitian),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    /// A vector has one index, and counts as a single column.
    pub(super) is_vector: bool,
    /// Whether entries come with their indices.
    pub(super) is_coordinate: bool,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) rows: usize,
    pub(super) cols: usize,
    /// The number of entries that must follow.
    pub(super) entries: u64,
    /// The number of the size line.
    pub(super) lines: u64,
    pub(super) padding: Padding,
}

impl Header {
    /// Reads as far as the size line, and leaves the rest in `blocks`.
    pub(super) fn read(blocks: &mut Blocks, padding: Padding) -> Result<Self> {
        let (mut block, mut header, mut line, mut bytes) = (Vec::new(), None, 0, 0);
        while blocks
            .next(&mut block)
            .map_err(|fault| fault.at_line(line + 1))?
        {
            padding
                .check(bytes, 0)
                .map_err(|fault| fault.at_line(line))?;
            bytes += block.len() as u64;
            let mut cursor = Cursor::new(if line == 0 {
                without_mark(&block)?
            } else {
                &block
            });
            while !cursor.rest().is_empty() {
                line += 1;
                let here = |fault: Fault| fault.at_line(line);
                match &mut header {
                    None => header = Self::banner(&mut cursor).map_err(here)?,
                    Some(_) if cursor.end_line() => {}
                    Some(header) => {
                        (header.lines, header.padding) = (line, padding);
                        header.size_line(&mut cursor).map_err(here)?;
                        blocks.put_back(cursor.rest());
                        return Ok(*header);
                    }
                }
            }
        }
        let missing = if header.is_some() {
            "size line"
        } else {
            "banner"
        };
        Err(fault!(CutShort, "it has no {missing}").at_line(line.max(1)))
    }

    /// Takes one line, which is the banner unless it is blank or a comment.
    fn banner(cursor: &mut Cursor) -> Result<Option<Self>> {
        let start = *cursor;
        let first = cursor.word();
        let is_banner = [&b"%%MatrixMarket"[..], b"%MatrixMarket"]
            .iter()
            .any(|banner| first.eq_ignore_ascii_case(banner));
        if !is_banner {
            *cursor = start;
            return cursor.end_line().then_some(None).ok_or_else(|| {
                let example = "%%MatrixMarket matrix coordinate real general";
                fault!(
                    Malformed,
                    "no banner; the file must start with a line like `{example}`"
                )
            });
        }
        let header = Self {
            is_vector: keyword(cursor, "object", &OBJECTS)?,
            is_coordinate: keyword(cursor, "format", &FORMATS)?,
            field: keyword(cursor, "field", &FIELDS)?,
            symmetry: keyword(cursor, "symmetry", &SYMMETRIES)?,
            rows: 0,
            cols: 0,
            entries: 0,
            lines: 0,
            padding: Padding::default(),
        };
        cursor.finish_line()?;
        if header.is_vector && header.symmetry != Symmetry::General {
            return Err(fault!(Malformed, "a vector's symmetry must be `general`"));
        }
        if !header.is_coordinate && header.field == Field::Pattern {
            return Err(fault!(Malformed, "an `array` cannot be a `pattern`"));
        }
        Ok(Some(header))
    }

    fn size_line(&mut self, cursor: &mut Cursor) -> Result<()> {
        let rows = count(cursor, "rows")?;
        let cols = if self.is_vector {
            1
        } else {
            count(cursor, "columns")?
        };
        if self.symmetry != Symmetry::General && rows != cols {
            return Err(fault!(
                Malformed,
                "a matrix with symmetry cannot be {rows}×{cols}"
            ));
        }
        (self.rows, self.cols) = (rows, cols);
        let (rows, cols) = (rows as u64, cols as u64);
        self.entries = match self.symmetry {
            _ if self.is_coordinate => count(cursor, "entries")? as u64,
            Symmetry::General => rows.saturating_mul(cols),
            Symmetry::Skew => rows.saturating_mul(rows.saturating_sub(1)) / 2,
            _ => rows.saturating_mul(rows.saturating_add(1)) / 2,
        };
        cursor.finish_line()
    }

    pub(super) fn shape(&self) -> Shape {
        let axes = &[self.rows, self.cols][..if self.is_vector { 1 } else { 2 }];
        Shape::new(axes).expect("a shape can have two axes")
    }

    /// The field and the symmetry as a banner spells them.
    pub(super) fn describe(&self) -> String {
        format!(
            "{} {}",
            spelling(self.field, &FIELDS),
            spelling(self.symmetry, &SYMMETRIES)
        )
    }
}

/// The start of a file without its byte-order mark.
fn without_mark(text: &[u8]) -> Result<&[u8]> {
    match text {
        [0xEF, 0xBB, 0xBF, rest @ ..] => Ok(rest),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
            Err(fault!(Unsupported, "the text is UTF-16; save it as UTF-8 or ASCII").at_line(1))
        }
        _ => Ok(text),
    }
}

fn keyword<K: Copy>(cursor: &mut Cursor, what: &str, known: &[(&str, K)]) -> Result<K> {
    let word = cursor.word();
    let found = known
        .iter()
        .find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes()));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names = known
            .iter()
            .map(|&(name, _)| name)
            .collect::<Vec<_>>()
            .join(", ");
        let word = if word.is_empty() {
            "missing".into()
        } else {
            quote(word)
        };
        fault!(
            Malformed,
            "the banner's {what} is {word}; it must be one of {names}"
        )
    })
}

fn spelling<K: PartialEq>(meaning: K, known: &[(&'static str, K)]) -> &'static str {
    known
        .iter()
        .find(|(_, other)| *other == meaning)
        .map_or("", |&(name, _)| name)
}

fn count(cursor: &mut Cursor, what: &str) -> Result<usize> {
    let word = cursor.token();
    let count = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
    count.ok_or_else(|| match word {
        [] => fault!(Malformed, "the size line lacks the number of {what}"),
        _ => fault!(
            Malformed,
            "{} is not a possible number of {what}",
            quote(word)
        ),
    })
}
