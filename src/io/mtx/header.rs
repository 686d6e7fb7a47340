//! The banner and the size line.

use tilewise_core::{DType, Shape};
use tilewise_sparse::Format;

use super::cursor::Cursor;
use crate::io::error::{Result, quote};
use crate::io::number::Number;
use crate::io::summary::Summary;
use crate::io::text::blocks::Blocks;
use crate::io::text::token;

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

const BANNER: &[u8] = b"MatrixMarket";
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
    /// The number of entries that must follow. A sparse vector's size line may leave it out.
    pub(super) entries: Option<u64>,
}

/// What follows the first word of a banner, which starts with one percent sign or more.
fn after_banner(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    let signs = line.iter().take_while(|&&byte| byte == b'%').count();
    let (word, rest) = line[signs..].split_at_checked(BANNER.len())?;
    let is_whole = rest.first().is_none_or(u8::is_ascii_whitespace);
    (signs > 0 && is_whole && word.eq_ignore_ascii_case(BANNER)).then_some(rest)
}

pub(in crate::io) fn is_banner(line: &[u8]) -> bool {
    after_banner(line).is_some()
}

impl Header {
    /// Reads as far as the size line, and leaves the rest in `blocks`.
    pub(super) fn read(blocks: &mut Blocks) -> Result<Self> {
        let has_fields = |line: &[u8]| !Cursor::new(line).is_empty();
        let Some(banner) = blocks.line(|line| is_banner(line) || has_fields(line))? else {
            bail!("the file is cut short: it has no banner");
        };
        let Some(cursor) = &mut after_banner(&banner).map(Cursor::new) else {
            let example = "%%MatrixMarket matrix coordinate real general";
            bail!("no banner; the file must start with a line like `{example}`");
        };
        let mut header = Self {
            is_vector: keyword(cursor, "object", &OBJECTS)?,
            is_coordinate: keyword(cursor, "format", &FORMATS)?,
            field: keyword(cursor, "field", &FIELDS)?,
            symmetry: keyword(cursor, "symmetry", &SYMMETRIES)?,
            rows: 0,
            cols: 1,
            entries: None,
        };
        cursor.finish()?;
        if header.is_vector && header.symmetry != Symmetry::General {
            bail!("a vector's symmetry must be `general`");
        }
        if !header.is_coordinate && header.field == Field::Pattern {
            bail!("an `array` cannot be a `pattern`");
        }
        let Some(sizes) = blocks.line(has_fields)? else {
            bail!("the file is cut short: it has no size line");
        };
        header.size_line(Cursor::new(&sizes)).map(|()| header)
    }

    fn size_line(&mut self, mut cursor: Cursor) -> Result<()> {
        self.rows = count(&mut cursor, "rows")?;
        // Some programs give a vector the sizes and the indices of a column.
        let mut ahead = cursor;
        let more = (0..2).filter(|_| !ahead.token().is_empty()).count();
        self.is_vector &= more <= self.is_coordinate.into();
        if !self.is_vector {
            self.cols = count(&mut cursor, "columns")?;
        }
        let (rows, cols) = (self.rows as u64, self.cols as u64);
        self.entries = match self.symmetry {
            _ if self.is_coordinate && self.is_vector && cursor.is_empty() => None,
            symmetry if symmetry != Symmetry::General && rows != cols => {
                bail!("a matrix with symmetry cannot be {rows}×{cols}")
            }
            _ if self.is_coordinate => Some(count(&mut cursor, "entries")? as u64),
            Symmetry::General => Some(rows.saturating_mul(cols)),
            Symmetry::Skew => Some(rows.saturating_mul(rows.saturating_sub(1)) / 2),
            _ => Some(rows.saturating_mul(rows.saturating_add(1)) / 2),
        };
        cursor.finish()
    }

    pub(super) fn shape(&self) -> Shape {
        let axes = &[self.rows, self.cols][..if self.is_vector { 1 } else { 2 }];
        Shape::new(axes).expect("a shape can have two axes")
    }

    pub(super) fn summary(&self) -> Summary {
        let dtype = match self.field {
            Field::Complex => DType::C64,
            _ => DType::F64,
        };
        let stored_type = describe(self.field, self.symmetry);
        let is_integer = matches!(self.field, Field::Integer | Field::Pattern);
        let mut summary = Summary::new(dtype, &stored_type, self.shape(), is_integer);
        summary.format = self.is_coordinate.then_some(Format::Coo);
        summary
    }
}

/// The field and the symmetry as a banner spells them.
pub(super) fn describe(field: Field, symmetry: Symmetry) -> String {
    [spelling(field, &FIELDS), spelling(symmetry, &SYMMETRIES)].join(" ")
}

fn keyword<K: Copy>(cursor: &mut Cursor, what: &str, known: &[(&str, K)]) -> Result<K> {
    let word = cursor.token();
    let is_word = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    if let Some(&(_, meaning)) = known.iter().find(|(name, _)| is_word(name)) {
        return Ok(meaning);
    }
    let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
    let (names, is_missing) = (names.join(", "), word.is_empty());
    let word = if is_missing { "missing" } else { &quote(word) };
    bail!("the banner's {what} is {word}; it must be one of {names}")
}

fn spelling<K: PartialEq>(meaning: K, known: &[(&'static str, K)]) -> &'static str {
    let found = known.iter().find(|(_, other)| *other == meaning);
    found.map_or("", |&(name, _)| name)
}

fn count(cursor: &mut Cursor, what: &str) -> Result<usize> {
    let word = cursor.token();
    ensure!(!word.is_empty(), "the size line lacks the number of {what}");
    let count = token::number(word).ok().and_then(Number::whole);
    let count = count.and_then(|count| count.try_into().ok());
    count.ok_or_else(|| fault!("{} is not a possible number of {what}", quote(word)))
}
