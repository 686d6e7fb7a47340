//! Taking fields off a line, however they are written, or saying what is wrong with them.

use tilewise_core::DType;

use crate::io::error::{Result, excerpt, quote};
use crate::io::number::Number;
use crate::io::text::token;
use crate::io::warning::{Warning, Warnings};

/// What is left of a line, without its comment.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn new(line: &'a [u8]) -> Self {
        let comment = line.iter().position(|&byte| byte == b'%');
        Self(line[..comment.unwrap_or(line.len())].trim_ascii())
    }

    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The next field; empty if there is none.
    pub(super) fn token(&mut self) -> &'a [u8] {
        let len = self.0.iter().position(u8::is_ascii_whitespace);
        let (token, rest) = self.0.split_at(len.unwrap_or(self.0.len()));
        self.0 = rest.trim_ascii_start();
        token
    }

    /// Refuses any further field.
    pub(super) fn finish(&mut self) -> Result<()> {
        ensure!(
            self.is_empty(),
            Malformed,
            "extra field {}",
            quote(self.token())
        );
        Ok(())
    }

    /// The next field, and its value if that is whole. MATLAB and R write indices as they do any
    /// number, such as `1e+05`.
    pub(super) fn whole(&mut self) -> (&'a [u8], Option<i128>) {
        let token = self.token();
        (token, token::number(token).ok().and_then(Number::whole))
    }

    /// An index from 1 to `len`, returned counting from 0.
    pub(super) fn index(&mut self, axis: &str, len: usize) -> Result<u32> {
        match self.whole() {
            (_, Some(index)) if (1..=len as i128).contains(&index) => Ok(index as u32 - 1),
            (_, Some(0)) => bail!(Malformed, "the {axis} index is 0, but indices count from 1"),
            (_, Some(index)) => bail!(Malformed, "{axis} index {index} is outside 1 to {len}"),
            ([], _) => bail!(Malformed, "the {axis} index is missing"),
            (token, _) => bail!(Malformed, "{} is not a {axis} index", quote(token)),
        }
    }

    pub(super) fn real(&mut self) -> Result<f64> {
        token::real(self.token())
    }

    pub(super) fn integer(&mut self, dtype: DType, warnings: &mut Warnings) -> Result<Number> {
        let token = self.token();
        let number = token::number(token)?;
        match (number.whole(), number.nearest().re) {
            (Some(integer), _) => return Ok(Number::Integer(integer)),
            (_, value) if value.fract() != 0.0 => warnings.note(Warning::Fraction { value }),
            _ => warnings.rounded(excerpt(token), dtype),
        }
        Ok(number)
    }
}
