//! Taking fields off a line, however they are written, or saying what is wrong with them.

use crate::io::error::{Result, quote};
use crate::io::number::Number;
use crate::io::text::blocks::take_line;
use crate::io::text::token;

/// What is left of some lines, from the start of a field or the end of a line on.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn new(mut text: &'a [u8]) -> Self {
        while let [b' ' | b'\t' | b'\x0C', rest @ ..] = text {
            text = rest;
        }
        Self(text)
    }

    pub(super) fn next_line(&mut self) {
        take_line(&mut self.0);
        *self = Self::new(self.0);
    }

    /// Whether the line has no more fields. A comment runs from `%` to its end.
    pub(super) fn is_empty(self) -> bool {
        self.0.first().is_none_or(ends_field)
    }

    /// The next field; empty if there is none.
    pub(super) fn token(&mut self) -> &'a [u8] {
        let len = self.0.iter().position(ends_field);
        let (token, rest) = self.0.split_at(len.unwrap_or(self.0.len()));
        *self = Self::new(rest);
        token
    }

    /// Takes the next field if it is `len` bytes long, and says whether it was. So a number in the
    /// usual form is parsed where it lies, with no search for its end first.
    #[inline(always)]
    fn skip(&mut self, len: usize) -> bool {
        let is_field = len > 0 && self.0.get(len).is_none_or(ends_field);
        if is_field {
            *self = Self::new(&self.0[len..]);
        }
        is_field
    }

    /// Refuses any further field.
    #[inline(always)]
    pub(super) fn finish(&mut self) -> Result<()> {
        match self.is_empty() {
            true => Ok(()),
            false => bail!("extra field {}", quote(self.token())),
        }
    }

    /// The value of the next field if that is whole, or else the field. MATLAB and R write indices
    /// as they do any number, such as `1e+05`.
    #[inline(always)]
    pub(super) fn whole(&mut self) -> Result<i128, &'a [u8]> {
        let (value, len) = token::digits(self.0);
        if self.skip(len) {
            return Ok(value.into());
        }
        let token = self.token();
        token::number(token)
            .ok()
            .and_then(Number::whole)
            .ok_or(token)
    }

    /// An index from 1 to `len`, returned counting from 0.
    #[inline(always)]
    pub(super) fn index(&mut self, axis: &str, len: usize) -> Result<u32> {
        match self.whole() {
            Ok(index) if (1..=len as i128).contains(&index) => Ok(index as u32 - 1),
            Ok(0) => bail!("the {axis} index is 0, but indices count from 1"),
            Ok(index) => bail!("{axis} index {index} is outside 1 to {len}"),
            Err([]) => bail!("the {axis} index is missing"),
            Err(token) => bail!("{} is not a {axis} index", quote(token)),
        }
    }

    #[inline(always)]
    pub(super) fn real(&mut self) -> Result<f64> {
        match fast_float2::parse_partial(self.0) {
            Ok((value, len)) if f64::is_finite(value) && self.skip(len) => Ok(value),
            _ => token::real(self.token()),
        }
    }
}

fn ends_field(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == b'%'
}
