//! Finding how a file parts its cells, and where its numbers start.

use std::sync::OnceLock;

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::io::error::{ErrorKind, Result, quote};
use crate::io::number::Number;
use crate::io::text::blocks::Blocks;
use crate::io::text::token;

/// More lines of words than this are no title and header, but data that is not numbers.
const MOST_HEADINGS: usize = 10;
/// What spreadsheets put in a cell that has no value. None starts a comment.
const FAILED_CELLS: [&str; 7] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
];
/// What programs write for a missing value. None is a heading.
const MISSING: [&str; 6] = ["NA", "N/A", "<NA>", "null", "None", "missing"];

/// What headers call each column of an edge list.
const EDGE_COLUMNS: [&[&str]; 3] = [
    &["source", "src", "from", "row"],
    &["target", "dst", "to", "col", "column"],
    &["weight", "value"],
];

/// How the rows of one file are written, as its first row of numbers shows.
#[derive(Default)]
pub(super) struct Dialect {
    /// A space stands for any run of blanks.
    separator: u8,
    /// The empty cells at the start of each row.
    indent: usize,
    pub(super) width: usize,
    pub(super) first_line: u64,
    /// Whether the first row is 0, 1, 2 and so on.
    pub(super) is_numbered: bool,
    /// The cells of the last line of words.
    header: Vec<Vec<u8>>,
    /// A cell with a decimal point, and one with a decimal comma.
    marked: [OnceLock<String>; 2],
}

impl Dialect {
    /// Takes any title and header off `blocks`.
    pub(super) fn detect(blocks: &mut Blocks) -> Result<Self> {
        let is_filler = |byte: &u8| byte.is_ascii_whitespace() || b",;|\"".contains(byte);
        let has_cells = |line: &[u8]| !uncommented(line).iter().all(is_filler);
        let mut headings = Vec::new();
        while let Some(whole) = blocks
            .line(has_cells)?
            .filter(|_| headings.len() <= MOST_HEADINGS)
        {
            let line = uncommented(&whole);
            if line.contains(&0) {
                return Err(ErrorKind::UnknownExtension.into());
            }
            let mut dialect = Self::of(line, blocks.lines);
            let cells = dialect.split(line);
            if cells.iter().any(|cell| is_word(cell)) {
                headings.push((blocks.lines, line.to_vec()));
                continue;
            }
            if cells.is_empty() {
                break;
            }
            dialect.width = cells.len();
            dialect.is_numbered = cells
                .iter()
                .zip(0..)
                .all(|(cell, nth)| *cell == nth.to_string().as_bytes());
            for (number, heading) in &headings {
                dialect
                    .check_heading(heading)
                    .map_err(|fault| fault.at_line(*number))?;
            }
            dialect.header = headings
                .last()
                .map_or(Vec::new(), |(_, line)| dialect.split(line));
            blocks.put_back(&whole);
            return Ok(dialect);
        }
        // Rows with labels, or a graph whose vertices have names.
        let words = headings
            .last()
            .map(|(number, line)| (*number, Self::of(line, 0).split(line)));
        let (line, cells) = words.unwrap_or((blocks.lines.max(1), Vec::new()));
        let word = cells.iter().find(|cell| is_word(cell));
        let cause = word.map_or(String::new(), |word| {
            format!("{} is not a number, and ", quote(word))
        });
        Err(fault!(Malformed, "{cause}no row of numbers starts the file").at_line(line))
    }

    fn of(line: &[u8], first_line: u64) -> Self {
        let has_blank = |cell: &[u8]| {
            let cell = cell.trim_ascii();
            cell.iter().any(u8::is_ascii_whitespace) && !is_word(cell)
        };
        let separator = b";|,\t".iter().copied().find(|&separator| match separator {
            // Between blanks, as in `1,5 2,5`, commas are decimal ones.
            b',' => line.contains(&b',') && !line.split(|&byte| byte == b',').any(has_blank),
            _ => line.trim_ascii().contains(&separator),
        });
        let separator = separator.unwrap_or(b' ');
        let cells = line.split(|&byte| byte == separator);
        let indent = cells.take_while(|cell| bare(cell).is_empty()).count();
        Self {
            separator,
            indent,
            first_line,
            ..Self::default()
        }
    }

    /// A line with numbers among its words is a title only if it cannot be a row with a slip in it.
    fn check_heading(&self, line: &[u8]) -> Result<()> {
        let cells = self.split(line);
        let numbers = cells
            .iter()
            .filter(|cell| token::number(&with_point(cell)).is_ok())
            .count();
        let is_title = cells.len() != self.width && numbers < self.width;
        match cells.iter().find(|cell| is_word(cell)) {
            Some(word) if numbers > 0 && !is_title => {
                bail!(
                    Malformed,
                    "{} is not a number; if this line is a heading, start it with #",
                    quote(word)
                )
            }
            _ => Ok(()),
        }
    }

    /// `text` has no comments, and only line feeds.
    pub(super) fn reader<'a>(&self, text: &'a [u8]) -> Reader<&'a [u8]> {
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(self.separator)
            .terminator(Terminator::Any(b'\n'));
        builder.has_headers(false).flexible(true).from_reader(text)
    }

    /// The cells of one line, without the empty ones.
    fn split(&self, line: &[u8]) -> Vec<Vec<u8>> {
        let records = self
            .reader(line)
            .into_byte_records()
            .flatten()
            .collect::<Vec<_>>();
        let cells = records.iter().flatten().flat_map(|field| self.cells(field));
        cells.map(Vec::from).collect()
    }

    /// Spaces and tabs may be mixed, so a field of a file with either can hold several cells.
    fn cells<'a>(&self, field: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let is_blank = self.separator.is_ascii_whitespace();
        let cells = field.split(move |byte| is_blank && byte.is_ascii_whitespace());
        cells.map(bare).filter(|cell| !cell.is_empty())
    }

    /// Replaces `row` with the numbers of `record`; a blank row has none.
    #[inline(always)]
    pub(super) fn read_row(&self, record: &ByteRecord, row: &mut Vec<Number>) -> Result<()> {
        row.clear();
        let mut next = self.indent;
        for (place, field) in record.iter().enumerate() {
            let before = row.len();
            match token::plain(field) {
                Some(number @ Number::Integer(_)) => row.push(number),
                Some(number) if self.separator != b';' => row.push(number),
                _ => self.read_field(field, row)?,
            }
            if row.len() > before {
                ensure!(
                    place == next || self.separator == b' ',
                    Malformed,
                    "a cell is empty; write 0 or nan in it"
                );
                next += 1;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn read_field(&self, field: &[u8], row: &mut Vec<Number>) -> Result<()> {
        if self.separator == b'\t' && is_grouped(bare(field)) {
            bail!(
                Malformed,
                "{} could be one number or two; take out the space, or make it a tab",
                quote(field)
            );
        }
        for cell in self.cells(field) {
            if self.separator != b';' {
                row.push(token::number(cell)?);
                continue;
            }
            row.push(
                token::number(&with_point(cell))
                    .map_err(|_| fault!(Malformed, "{} is not a number", quote(cell)))?,
            );
            if let Some(mark) = b".,".iter().position(|mark| cell.contains(mark)) {
                self.marked[mark].get_or_init(|| quote(cell));
            }
        }
        Ok(())
    }

    /// Refuses a header that gives the columns of an edge list another order.
    pub(super) fn check_edge_order(&self) -> Result<()> {
        for (place, cell) in self
            .header
            .iter()
            .enumerate()
            .filter(|_| self.header.len() == self.width)
        {
            let is_cell = |name: &&str| cell.eq_ignore_ascii_case(name.as_bytes());
            let usual = EDGE_COLUMNS
                .iter()
                .position(|names| names.iter().any(is_cell));
            let (cell, column) = (quote(cell), place + 1);
            ensure!(
                usual.is_none_or(|usual| usual == place),
                Malformed,
                "the header has {cell} in column {column}; put the columns in the order source, target, weight"
            );
        }
        Ok(())
    }

    /// Refuses a file in which a point or a comma may group thousands.
    pub(super) fn check_marks(&self) -> Result<()> {
        if let [Some(point), Some(comma)] = self.marked.each_ref().map(OnceLock::get) {
            bail!(
                Malformed,
                "both {point} and {comma} occur, so one may group thousands; use one decimal mark and no grouping"
            );
        }
        Ok(())
    }
}

/// A line without its comment: all of it after `#` or `%`, or its end after a blank and `#`.
pub(in crate::io) fn uncommented(line: &[u8]) -> &[u8] {
    let starts_comment = |&at: &usize| match line[at] {
        b'%' => line[..at].trim_ascii().is_empty(),
        b'#' => {
            let is_failed_cell = |cell: &&str| line[at..].starts_with(cell.as_bytes());
            line[..at].last().is_none_or(u8::is_ascii_whitespace)
                && !FAILED_CELLS.iter().any(is_failed_cell)
        }
        _ => false,
    };
    &line[..(0..line.len()).find(starts_comment).unwrap_or(line.len())]
}

/// A cell without the blanks around it, or quotes that follow a blank.
fn bare(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner,
        cell => cell,
    }
}

fn with_point(cell: &[u8]) -> Vec<u8> {
    cell.iter()
        .map(|&byte| if byte == b',' { b'.' } else { byte })
        .collect()
}

/// Whether a field starts like `12 345`.
fn is_grouped(field: &[u8]) -> bool {
    let field = field.strip_prefix(b"-").unwrap_or(field);
    let (_, first) = token::digits(field);
    let rest = field[first..].strip_prefix(b" ");
    (1..=3).contains(&first) && rest.is_some_and(|rest| token::digits(rest).1 == 3)
}

/// Whether a cell is text, rather than a number that may be spoilt or missing.
fn is_word(cell: &[u8]) -> bool {
    let is_missing = |word: &&str| cell.eq_ignore_ascii_case(word.as_bytes());
    let has_letter = cell.iter().any(u8::is_ascii_alphabetic);
    !b"0123456789+-.#".contains(&cell[0])
        && (has_letter || !cell.iter().any(u8::is_ascii_digit))
        && !MISSING.iter().any(is_missing)
        && token::real(cell).is_err()
}
