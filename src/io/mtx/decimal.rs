//! Numbers as programs write them, parsed eight bytes at a time.
//!
//! The signs and lengths in a file of measurements are close to random, so a parser that branches
//! on each byte loses much of its time to wrong predictions. This one gives up on anything unusual,
//! which is then left to a general parser.

/// Enough for the longest number that [`real`] accepts, and for its reads beyond that.
pub(super) const WINDOW: usize = 48;

/// With a significand of 64 bits, powers of ten within this reach give a normal `f64`.
const REACH: usize = 280;

/// The value and the number of the digits that `bytes` starts with.
#[inline(always)]
pub(super) fn digits(bytes: [u8; 8]) -> (u64, usize) {
    let len = digit_count(bytes);
    (join(bytes, len), len)
}

const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);

#[inline(always)]
fn digit_count(bytes: [u8; 8]) -> usize {
    let values = u64::from_le_bytes(bytes) ^ (EACH_BYTE * u64::from(b'0'));
    // A byte's top bit is set here if it is above 9. Carries only spoil the bytes after it.
    let others = (values | values.wrapping_add(EACH_BYTE * 0x76)) & (EACH_BYTE * 0x80);
    others.trailing_zeros() as usize / 8
}

/// Joins the first `len` digits into pairs, then fours, then all eight.
#[inline(always)]
fn join(bytes: [u8; 8], len: usize) -> u64 {
    let half_shift = 32 - 4 * len;
    let singles = (u64::from_le_bytes(bytes) & (EACH_BYTE * 0xF)) << half_shift << half_shift;
    let pairs = (singles.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The nearest `f64` to the `[-]digits[.digits][e[±]digits]` that `text` starts with, and its
/// length. If the digits run on beyond that length, the result is of no use.
#[inline(always)]
pub(super) fn real(text: &[u8; WINDOW]) -> Option<(f64, usize)> {
    const TENS: [u64; 9] = [
        1,
        10,
        100,
        1_000,
        10_000,
        100_000,
        1_000_000,
        10_000_000,
        100_000_000,
    ];
    let word = |at: usize| text.get(at..)?.first_chunk().copied();

    let is_digit = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);

    let is_negative = text[0] == b'-';
    let mut end = usize::from(is_negative);
    let (mut significand, whole_len) = match text[end..] {
        [digit @ b'0'..=b'9', b'.', ..] => (u64::from(digit - b'0'), 1),
        _ => digits(word(end)?),
    };
    end += whole_len;

    let mut exponent = 0;
    if text[end] == b'.' {
        end += 1;
        // The words' places do not depend on one another, so that their loads overlap.
        let point = end;
        for offset in [0, 8, 16] {
            let (value, len) = digits(word(point + offset)?);
            significand = significand.checked_mul(TENS[len])?.checked_add(value)?;
            end += len;
            if !is_digit(end) {
                break;
            }
        }
        exponent = point as isize - end as isize;
    }
    if let [b'e' | b'E', sign, ..] = word(end)? {
        end += 1 + usize::from((sign == b'-') | (sign == b'+'));
        let (start, mut written) = (end, 0);
        while is_digit(end) && end < start + 4 {
            (written, end) = (10 * written + isize::from(text[end] - b'0'), end + 1);
        }
        exponent += if sign == b'-' { -written } else { written };
        if end == start {
            return None;
        }
    }
    let magnitude = round(significand, exponent)?;
    (whole_len > 0).then_some((
        f64::from_bits(magnitude | u64::from(is_negative) << 63),
        end,
    ))
}

/// The bits of the nearest `f64` to `significand · 10^exponent`, by the first step of Eisel and
/// Lemire's method. `None` if 64 bits of the power leave the rounding in doubt.
#[inline(always)]
fn round(significand: u64, exponent: isize) -> Option<u64> {
    /// The product's bits below an `f64`'s.
    const SPARE: u32 = u64::BITS - f64::MANTISSA_DIGITS;
    const HALF: u64 = 1 << (SPARE - 1);
    /// The product is too low by less than this, from cutting off the power and the product.
    const DOUBT: u64 = 8;

    let &(power, scale) = POWERS.get(REACH.wrapping_add_signed(exponent))?;
    let Some(top) = significand.checked_ilog2() else {
        return Some(0);
    };
    let product = ((u128::from(significand << (63 - top)) * u128::from(power)) >> 64) as u64;
    let carry = (product >> 63) as u32;
    let product = product << (1 - carry);
    if (HALF - DOUBT..=HALF).contains(&(product % (2 * HALF))) {
        return None;
    }
    // The leading one adds 1 to the exponent's field, and rounding up may add another.
    let field = (scale + (top + carry) as i32 + f64::MAX_EXP - 2) as u64;
    Some((field << (f64::MANTISSA_DIGITS - 1)) + (product >> (SPARE - 1)).div_ceil(2))
}

/// For each power of ten from `-REACH` on: its leading 64 bits, rounded down, and its `⌊log₂⌋`.
static POWERS: [(u64, i32); 2 * REACH + 1] = {
    /// Where the leading one is kept, with room to multiply by 16.
    const TOP: u32 = 123;
    let mut powers = [(0, 0); 2 * REACH + 1];
    let (mut up, mut down) = ((1u128 << TOP, 0), (1u128 << TOP, 0));
    let mut exponent = 0;
    while exponent <= REACH {
        powers[REACH + exponent] = ((up.0 >> (TOP - 63)) as u64, up.1);
        powers[REACH - exponent] = ((down.0 >> (TOP - 63)) as u64, down.1);
        let (times, over) = (up.0 * 10, (down.0 << 4) / 10);
        let excess = [times.ilog2() - TOP, over.ilog2() - TOP];
        up = (times >> excess[0], up.1 + excess[0] as i32);
        down = (over >> excess[1], down.1 + excess[1] as i32 - 4);
        exponent += 1;
    }
    powers
};

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `text` was accepted, which it may only be with the standard library's value.
    #[track_caller]
    fn check(text: &str) -> bool {
        let padded = format!("{text}\n{:9<WINDOW$}", "");
        let found =
            real(padded.as_bytes().first_chunk().unwrap()).filter(|&(_, len)| len == text.len());
        let expected = text.parse().map(f64::to_bits).ok();
        assert!(
            found.is_none_or(|(value, _)| Some(value.to_bits()) == expected),
            "{text}"
        );
        found.is_some()
    }

    #[test]
    fn nearly_every_printed_float_is_accepted_and_rounded_rightly() {
        let mut rng = fastrand::Rng::with_seed(1);
        let accepted = (0..100_000).filter(|_| {
            let value = (rng.f64() - 0.5) * 10f64.powi(rng.i32(-250..250));
            check(&format!("{:.*}", rng.usize(..24), value % 1e4));
            check(&format!("{value:.*E}", rng.usize(..19))) & check(&format!("{value:e}"))
        });
        assert!(accepted.count() > 99_000);
    }

    #[test]
    fn ties_and_their_neighbours_are_never_rounded_wrongly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let tie = (rng.u64(1 << 53..1 << 54) | 1) << rng.u32(..10);
            for digits in [tie - 1, tie, tie + 1].map(|integer| integer.to_string()) {
                check(&format!(
                    "{}.{}e{}",
                    &digits[..1],
                    &digits[1..],
                    digits.len() - 1
                ));
            }
        }
    }

    #[test]
    fn only_whole_numbers_of_the_usual_form_are_accepted() {
        assert!(
            [
                "0",
                "-0.0",
                "7.",
                "12345678.5",
                "1e+05",
                "9.9999999999999999e0"
            ]
            .map(check)
                == [true; 6]
        );
        assert!(
            ![
                "",
                "-",
                ".",
                "e5",
                "1e",
                "1e-",
                "1.2.3",
                "1e400",
                "123456789",
                "nan"
            ]
            .into_iter()
            .any(check)
        );
    }
}
