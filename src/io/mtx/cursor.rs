//! Taking fields and line ends off a block of text, however they are written, or saying what is
//! wrong with them.

use tilewise_core::DType;

use crate::io::error::{ErrorKind, Fault, Result, Warning, Warnings, excerpt, fault, quote};
use crate::io::number::Number;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn skip_blanks(&mut self) {
        while let [b' ' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
    }

    fn take_until(&mut self, stop: impl Fn(u8) -> bool) -> &'a [u8] {
        let len = self.rest.iter().position(|&byte| stop(byte));
        let taken;
        (taken, self.rest) = self.rest.split_at(len.unwrap_or(self.rest.len()));
        taken
    }

    /// The next run of non-blank bytes on this line, which may start a comment.
    pub(super) fn word(&mut self) -> &'a [u8] {
        self.skip_blanks();
        self.take_until(is_space)
    }

    /// The next field on this line; empty if there is none.
    pub(super) fn token(&mut self) -> &'a [u8] {
        self.skip_blanks();
        self.take_until(|byte| is_space(byte) || byte == b'%')
    }

    /// Moves to the next line if only blanks or a comment remain of this one.
    pub(super) fn end_line(&mut self) -> bool {
        if let [b'\n', rest @ ..] = self.rest {
            self.rest = rest;
            return true;
        }
        self.skip_blanks();
        if let [b'%', ..] = self.rest {
            self.take_until(|byte| matches!(byte, b'\n' | b'\r'));
        }
        match self.rest {
            [b'\r', b'\n', rest @ ..] | [b'\n' | b'\r', rest @ ..] => self.rest = rest,
            [] => {}
            _ => return false,
        }
        true
    }

    /// Moves to the next line, and refuses any further field on this one.
    pub(super) fn finish_line(&mut self) -> Result<()> {
        if self.end_line() {
            return Ok(());
        }
        Err(fault!(Malformed, "extra field {}", quote(self.token())))
    }

    /// An index from 1 to `len`, returned counting from 0.
    pub(super) fn index(&mut self, axis: &str, len: u32) -> Result<u32> {
        index(self.token(), axis, len)
    }

    pub(super) fn real(&mut self) -> Result<f64> {
        real(self.token())
    }

    pub(super) fn integer(&mut self, dtype: DType, warnings: &mut Warnings) -> Result<Number> {
        integer(self.token(), dtype, warnings)
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn index(token: &[u8], axis: &str, len: u32) -> Result<u32> {
    match str::from_utf8(token)
        .ok()
        .and_then(|text| text.parse::<i128>().ok())
    {
        Some(index) if (1..=len.into()).contains(&index) => Ok(index as u32 - 1),
        Some(0) => Err(fault!(
            Malformed,
            "the {axis} index is 0, but indices count from 1"
        )),
        Some(index) => Err(fault!(
            Malformed,
            "{axis} index {index} is outside 1 to {len}"
        )),
        None if token.is_empty() => Err(fault!(Malformed, "the {axis} index is missing")),
        None => Err(fault!(Malformed, "{} is not a {axis} index", quote(token))),
    }
}

fn real(token: &[u8]) -> Result<f64> {
    let text = String::from_utf8_lossy(token);
    // Fortran marks the exponent of a double with D.
    let value = text
        .parse()
        .or_else(|_| text.replace(['D', 'd'], "e").parse());
    let value: f64 = value.map_err(|_| not_a_number(token))?;
    if value.is_infinite() && token.iter().any(u8::is_ascii_digit) {
        let (value, dtype) = (excerpt(token), DType::F64);
        return Err(ErrorKind::OutOfRange { value, dtype }.into());
    }
    Ok(value)
}

fn not_a_number(token: &[u8]) -> Fault {
    match token {
        [] => fault!(Malformed, "a value is missing"),
        _ if token.contains(&b',') => {
            fault!(
                Malformed,
                "{} is not a number; use a decimal point, not a comma",
                quote(token)
            )
        }
        _ => fault!(Malformed, "{} is not a number", quote(token)),
    }
}

fn integer(token: &[u8], dtype: DType, warnings: &mut Warnings) -> Result<Number> {
    if let Some(integer) = str::from_utf8(token)
        .ok()
        .and_then(|text| text.parse().ok())
    {
        return Ok(Number::Integer(integer));
    }
    let value = real(token)?;
    if value.fract() != 0.0 {
        warnings.note(Warning::Fraction { value });
    } else if value.abs() >= i128::MAX as f64 {
        warnings.rounded(excerpt(token), dtype);
    } else {
        return Ok(Number::Integer(value as i128));
    }
    Ok(Number::Real(value))
}
