//! Numbers as programs and people spell them.

use tilewise_core::DType;

use crate::io::error::{ErrorKind, Result, excerpt, quote};
use crate::io::number::Number;

/// An integer if `token` is digits with no fraction but zeros, and otherwise a real number.
pub(in crate::io) fn number(token: &[u8]) -> Result<Number> {
    let text = str::from_utf8(token).unwrap_or_default();
    let whole = text.trim_end_matches('0').strip_suffix('.').unwrap_or(text);
    match whole.parse() {
        // A negative zero is no integer.
        Ok(integer) if integer != 0 || !whole.starts_with('-') => Ok(Number::Integer(integer)),
        _ => real(token).map(Number::Real),
    }
}

pub(in crate::io) fn real(token: &[u8]) -> Result<f64> {
    let text = str::from_utf8(token).unwrap_or_default();
    let Some(value) = text.parse().ok().or_else(|| fortran(text)) else {
        ensure!(!token.is_empty(), Malformed, "a value is missing");
        let hint = match (token.contains(&b','), token.contains(&b'.')) {
            (true, true) => "; take out any thousands separators",
            (true, false) => "; use a decimal point, not a comma",
            _ => "",
        };
        bail!(Malformed, "{} is not a number{hint}", quote(token));
    };
    if value.is_infinite() && token.iter().any(u8::is_ascii_digit) {
        let (value, dtype) = (excerpt(token), DType::F64);
        return Err(ErrorKind::OutOfRange { value, dtype }.into());
    }
    Ok(value)
}

/// Fortran marks an exponent with D or Q as well, and with no letter if it has three digits.
fn fortran(text: &str) -> Option<f64> {
    let (start, end) = text.split_at_checked(text.len().saturating_sub("+100".len()))?;
    let has_no_letter = start.contains('.') && end.starts_with(['+', '-']);
    let lettered = text.replace(['D', 'd', 'Q', 'q'], "e").parse().ok();
    lettered.or_else(|| {
        format!("{start}e{end}")
            .parse()
            .ok()
            .filter(|_| has_no_letter)
    })
}
