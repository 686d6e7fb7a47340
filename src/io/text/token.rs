//! Numbers as programs and people spell them.

use tilewise_core::DType;

use crate::io::error::{ErrorKind, Result, excerpt, quote};
use crate::io::number::Number;

/// The value and the number of the digits at the start of `text`, up to the 19 that fit.
#[inline(always)]
pub(in crate::io) fn digits(text: &[u8]) -> (u64, usize) {
    let (mut value, mut len) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(len).filter(|_| len < 19) {
        (value, len) = (10 * value + u64::from(digit - b'0'), len + 1);
    }
    (value, len)
}

/// The value of `token` if it is only digits, or a number with a fraction. Most are.
#[inline(always)]
pub(in crate::io) fn plain(token: &[u8]) -> Option<Number> {
    if let (value, len @ 1..) = digits(token)
        && len == token.len()
    {
        return Some(Number::Integer(value.into()));
    }
    let has_fraction = |&value: &f64| value.abs() < 1e18 && value as i64 as f64 != value;
    fast_float2::parse(token)
        .ok()
        .filter(has_fraction)
        .map(Number::Real)
}

/// An integer if `token` is digits with no fraction but zeros, and otherwise a real number.
pub(in crate::io) fn number(token: &[u8]) -> Result<Number> {
    if let Some(number) = plain(token) {
        return Ok(number);
    }
    let value = real(token)?;
    let text = str::from_utf8(token).unwrap_or_default();
    let whole = text.trim_end_matches('0').strip_suffix('.').unwrap_or(text);
    match whole.parse() {
        // A negative zero is no integer.
        Ok(integer) if integer != 0 || !whole.starts_with('-') => Ok(Number::Integer(integer)),
        _ => Ok(Number::Real(value)),
    }
}

pub(in crate::io) fn real(token: &[u8]) -> Result<f64> {
    let Some(value) = fast_float2::parse(token).ok().or_else(|| fortran(token)) else {
        ensure!(!token.is_empty(), "a value is missing");
        let hint = match (token.contains(&b','), token.contains(&b'.')) {
            (true, true) => "; take out any thousands separators",
            (true, false) => "; use a decimal point, not a comma",
            _ => "",
        };
        bail!("{} is not a number{hint}", quote(token));
    };
    if value.is_infinite() && token.iter().any(u8::is_ascii_digit) {
        return Err(ErrorKind::OutOfRange(excerpt(token), DType::F64).into());
    }
    Ok(value)
}

/// Fortran marks an exponent with D or Q as well, and with no letter if it has three digits.
fn fortran(token: &[u8]) -> Option<f64> {
    let text = str::from_utf8(token).ok()?;
    let (start, end) = text.split_at_checked(text.len().saturating_sub("+100".len()))?;
    let with_e = match start.contains('.') && end.starts_with(['+', '-']) {
        true if !start.ends_with(char::is_alphabetic) => format!("{start}e{end}"),
        _ => text.replace(['D', 'd', 'Q', 'q'], "e"),
    };
    with_e.parse().ok()
}
