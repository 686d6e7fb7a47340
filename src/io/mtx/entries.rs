//! The lines after the header. Those of the usual form take a quick path.

use tilewise_core::{Element, c64};

use super::cursor::Cursor;
use super::header::{Field, Header};
use super::line::Line;
use crate::io::error::{Result, quote};
use crate::io::number::Number;
use crate::io::text::blocks::take_line;
use crate::io::text::pipeline::{Grammar, Run};
use crate::io::text::token;

impl<T: Element> Grammar<T> for Header {
    fn parse(&self, run: &mut Run<T>, text: &[u8], room: Option<u64>) -> Result<()> {
        let mut rest = text;
        loop {
            if room.is_none() {
                rest = &text[self.usual_lines(run, text, text.len() - rest.len())..];
            }
            // Empty lines are skipped in one go, so that a stream of them is soon refused.
            let empty = rest.iter().take_while(|&&byte| byte == b'\n').count();
            (rest, run.lines) = (&rest[empty..], run.lines + empty as u64);
            let Some(mut cursor) = take_line(&mut rest).map(Cursor::new) else {
                return Ok(());
            };
            run.lines += 1;
            if !cursor.is_empty() {
                let (is_full, most) = (
                    room == Some(run.entries.values.len() as u64),
                    self.entries.unwrap_or(0),
                );
                ensure!(
                    !is_full,
                    Malformed,
                    "more entries than the {most} of the size line"
                );
                self.any_line(run, &mut cursor)?;
            }
        }
    }

    fn bounds(&self) -> (u64, usize) {
        let indices = 2 * usize::from(self.is_coordinate) * size_of::<u32>();
        (self.entries.unwrap_or(u64::MAX), indices + size_of::<T>())
    }
}

impl Header {
    /// Takes lines from `start` on while they have the usual form, and returns where they end.
    #[inline(never)]
    fn usual_lines<T: Element>(&self, run: &mut Run<T>, text: &[u8], mut start: usize) -> usize {
        let before = run.entries.values.len();
        while let Some(len) = Line::at(text, start).and_then(|line| self.usual_line(run, line)) {
            start += len;
        }
        run.lines += (run.entries.values.len() - before) as u64;
        start
    }

    /// Takes an entry and returns the length of its line, or takes nothing.
    #[inline(always)]
    fn usual_line<T: Element>(&self, run: &mut Run<T>, mut line: Line<'_>) -> Option<usize> {
        let (mut row, mut col) = (0, 0);
        line.blanks();
        if self.is_coordinate {
            row = line.index(self.rows as u32)?;
            if !self.is_vector {
                // Without a blank there are no digits either.
                line.blanks();
                col = line.index(self.cols as u32)?;
            }
            (line.blanks() || self.field == Field::Pattern).then_some(())?;
        }
        let number = match self.field {
            Field::Real => Number::Real(line.real()?),
            Field::Integer => Number::Integer(line.integer()?.into()),
            Field::Complex => {
                let re = line.real().filter(|_| line.blanks())?;
                Number::Complex(c64::new(re, line.real()?))
            }
            Field::Pattern => Number::Real(1.0),
        };
        let len = line.end()?;
        let value = number.to_element(&mut run.warnings).ok()?;
        match self.is_coordinate {
            true => run.entries.push(row, col, value),
            false => run.entries.values.push(value),
        }
        Some(len)
    }

    fn any_line<T: Element>(&self, run: &mut Run<T>, cursor: &mut Cursor) -> Result<()> {
        if self.is_coordinate {
            run.entries.rows.push(cursor.index("row", self.rows)?);
            run.entries.cols.push(match self.is_vector {
                true => 0,
                false => cursor.index("column", self.cols)?,
            });
        }
        let number = match self.field {
            Field::Real if T::DTYPE.is_integer() => token::number(cursor.token())?,
            Field::Real => Number::Real(cursor.real()?),
            Field::Integer => cursor.integer(T::DTYPE, &mut run.warnings)?,
            Field::Complex => Number::Complex(c64::new(cursor.real()?, cursor.real()?)),
            Field::Pattern => {
                let weight = cursor.token();
                let is_one = weight.is_empty() || token::real(weight).is_ok_and(|it| it == 1.0);
                ensure!(
                    is_one,
                    Malformed,
                    "a `pattern` entry has the weight {}; change the banner's field to `real`",
                    quote(weight)
                );
                Number::Real(1.0)
            }
        };
        run.entries
            .values
            .push(number.to_element(&mut run.warnings)?);
        cursor.finish()
    }
}
