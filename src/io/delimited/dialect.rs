//! Finding how a file parts its cells, and where its numbers start.

use std::sync::OnceLock;

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::io::error::{Result, quote};
use crate::io::location::UNKNOWN_FORMAT;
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
    /// A cell with a decimal point, and one with a decimal comma.
    marked: [OnceLock<String>; 2],
}

impl Dialect {
    /// Takes any title and header off `blocks`.
    pub(super) fn detect(blocks: &mut Blocks, is_edges: bool) -> Result<Self> {
        let is_filler = |byte: &u8| byte.is_ascii_whitespace() || b",;|\"".contains(byte);
        let has_cells = |line: &[u8]| !uncommented(line).iter().all(is_filler);
        let (mut headings, mut cause) = (Vec::new(), String::new());
        while headings.len() <= MOST_HEADINGS
            && let Some(whole) = blocks.line(has_cells)?
        {
            let line = uncommented(&whole);
            ensure!(!line.contains(&0), "{UNKNOWN_FORMAT}");
            let mut dialect = Self::of(line, blocks.lines);
            let cells = dialect.split(line);
            if let Some(word) = cells.iter().find(|cell| is_word(cell)) {
                cause = format!("{} is not a number, and ", quote(word));
                headings.push((blocks.lines, line.to_vec()));
                continue;
            }
            if cells.is_empty() {
                break;
            }
            dialect.width = cells.len();
            dialect.is_numbered = (0..cells.len()).all(|n| cells[n] == n.to_string().as_bytes());
            for (number, heading) in &headings {
                let checked = dialect.check_heading(heading, is_edges);
                checked.map_err(|fault| fault.at_line(*number))?;
            }
            if let Some((number, header)) = headings.last() {
                let checked = dialect.check_columns(header, line, is_edges);
                checked.map_err(|fault| fault.at_line(*number))?;
            }
            blocks.put_back(&whole);
            return Ok(dialect);
        }
        // Rows with labels, or a graph whose vertices have names.
        let line = headings.pop().map_or(blocks.lines.max(1), |(line, _)| line);
        Err(fault!("{cause}no row of numbers starts the file").at_line(line))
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

    /// Refuses to skip a line of words that may be a row with a slip in it, or that gives the
    /// columns of an edge list another order.
    fn check_heading(&self, line: &[u8], is_edges: bool) -> Result<()> {
        let (cells, width) = (self.split(line), self.width);
        let is_number = |cell: &&Vec<u8>| token::number(&with_point(cell)).is_ok();
        let numbers = cells.iter().filter(is_number).count();
        let may_be_row = numbers >= width || numbers > 0 && cells.len() == width;
        for (cell, column) in cells.iter().zip(1..) {
            let mut usual = EDGE_COLUMNS.iter().zip(1..);
            let is_moved = usual.any(|(names, usual)| usual != column && is_one_of(cell, names));
            ensure!(
                !(may_be_row && is_word(cell)),
                "{} is not a number; if this line is a heading, start it with #",
                quote(cell)
            );
            ensure!(
                !(is_edges && cells.len() == width && is_moved),
                "the header has {} in column {column}; put the columns in the order source, target, weight",
                quote(cell)
            );
        }
        Ok(())
    }

    /// Refuses a `header` that names other columns than those that the first `row` fills.
    fn check_columns(&self, header: &[u8], row: &[u8], is_edges: bool) -> Result<()> {
        let fields = self.fields(header);
        let names = fields.iter().filter(|name| !bare(name).is_empty()).count();
        // pandas leaves the heading of its row labels empty. R leaves it out, and quotes them.
        let has_gap = self.indent == 0 && fields.get(0).is_some_and(|name| bare(name).is_empty());
        let is_quoted = header[0] == b'"' && row[0] == b'"' && !row.ends_with(b"\"");
        ensure!(
            names + 1 != self.width || !(has_gap || is_quoted),
            "the first column has no heading, and may be row labels; save the file without them, or start this line with #"
        );
        ensure!(
            names <= self.width || self.separator == b' ' || self.fields(row).len() < names,
            "a column with a heading is empty; write 0 or nan in its cells, or take it out"
        );
        let is_decimal = self.separator == b',' && token::real(&with_point(row)).is_ok();
        ensure!(
            is_edges || fields.len() > 1 || !is_decimal,
            "{} could be one number or two; use a decimal point, or start this line with #",
            quote(row)
        );
        Ok(())
    }

    /// `text` has no comments, and only line feeds.
    pub(super) fn reader<'a>(&self, text: &'a [u8]) -> Reader<&'a [u8]> {
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(self.separator)
            .terminator(Terminator::Any(b'\n'));
        builder.has_headers(false).flexible(true).from_reader(text)
    }

    fn fields(&self, line: &[u8]) -> ByteRecord {
        let records = self.reader(line).into_byte_records();
        records.flatten().next().unwrap_or_default()
    }

    /// The cells of one line, without the empty ones.
    fn split(&self, line: &[u8]) -> Vec<Vec<u8>> {
        let fields = self.fields(line);
        let cells = fields.iter().flat_map(|field| self.cells(field));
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
            let field = quote(field);
            bail!("{field} could be one number or two; take out the space, or make it a tab");
        }
        for cell in self.cells(field) {
            if self.separator != b';' {
                row.push(token::number(cell)?);
                continue;
            }
            let number = token::number(&with_point(cell));
            row.push(number.map_err(|_| fault!("{} is not a number", quote(cell)))?);
            if let Some(mark) = b".,".iter().position(|mark| cell.contains(mark)) {
                self.marked[mark].get_or_init(|| quote(cell));
            }
        }
        Ok(())
    }

    /// Refuses a file in which a point or a comma may group thousands.
    pub(super) fn check_marks(&self) -> Result<()> {
        if let [Some(point), Some(comma)] = self.marked.each_ref().map(OnceLock::get) {
            bail!(
                "both {point} and {comma} occur, so one may group thousands; use one decimal mark and no grouping"
            );
        }
        Ok(())
    }
}

fn is_one_of(cell: &[u8], words: &[&str]) -> bool {
    let cell = String::from_utf8_lossy(cell);
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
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
    let has_letter = cell.iter().any(u8::is_ascii_alphabetic);
    !b"0123456789+-.#".contains(&cell[0])
        && (has_letter || !cell.iter().any(u8::is_ascii_digit))
        && !is_one_of(cell, &MISSING)
        && token::real(cell).is_err()
}
