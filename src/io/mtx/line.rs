//! Lines as programs write them, read with almost no branch on their contents.
//!
//! The signs and lengths in a file of measurements are close to random, so a parser that branches
//! on each byte loses much of its time to wrong predictions. This one finds every byte that is no
//! digit at once, and steps from one to the next. It finds the line's end apart from that, so the
//! processor can start on the next line early. It gives up on anything unusual, which is then left
//! to the [`Cursor`](super::cursor::Cursor).

use wide::i8x16;

use super::decimal::{self, Digits, LEAD};

/// The longest line, which has a bit in a `u64` for each byte.
const SPAN: usize = u64::BITS as usize;

pub(super) struct Line<'a> {
    /// From [`LEAD`] bytes before the line to some after it.
    window: &'a [u8; LEAD + SPAN + 1],
    /// A bit for each byte from `position` on that is no digit.
    marks: u64,
    position: usize,
    newline: usize,
}

impl<'a> Line<'a> {
    /// The line from `start` on, unless it is long or lies close to either end of the text.
    #[inline(always)]
    pub(super) fn at(text: &'a [u8], start: usize) -> Option<Self> {
        let window: &[u8; _] = text.get(start.checked_sub(LEAD)?..)?.first_chunk()?;
        let (mut marks, mut newlines) = (0, 0);
        for (nth, &bytes) in window[LEAD..].as_chunks::<16>().0.iter().enumerate() {
            let bytes: i8x16 = bytemuck::cast(bytes);
            let bits = |lanes: i8x16| u64::from(lanes.to_bitmask()) << (16 * nth);
            // The digits become the ten least values.
            let shifted = bytes + i8x16::splat(i8::MIN.wrapping_sub(b'0' as i8));
            marks |= bits(shifted.simd_gt(i8x16::splat(i8::MIN + 9)));
            newlines |= bits(bytes.simd_eq(i8x16::splat(b'\n' as i8)));
        }
        (newlines != 0).then(|| Self {
            window,
            marks,
            position: 0,
            newline: newlines.trailing_zeros() as usize,
        })
    }

    /// Nothing steps over the newline, so `position` is within the span.
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.window[LEAD + self.position % SPAN]
    }

    /// Steps over the next byte if it is `wanted`, and says whether it was.
    #[inline(always)]
    fn take(&mut self, wanted: impl FnOnce(u8) -> bool) -> bool {
        let is_wanted = wanted(self.peek());
        self.marks &= self.marks.wrapping_sub(is_wanted.into());
        self.position += usize::from(is_wanted);
        is_wanted
    }

    #[inline(always)]
    fn digits(&mut self) -> Digits<'a> {
        let end = self.marks.trailing_zeros() as usize;
        let len = end - std::mem::replace(&mut self.position, end);
        let bytes = self.window[end..].first_chunk();
        Digits::new(bytes.expect("the window outlasts the span"), len)
    }

    /// Steps over any blanks, and says whether there were some.
    #[inline(always)]
    pub(super) fn blanks(&mut self) -> bool {
        let start = self.position;
        while matches!(self.peek(), b' ' | b'\t') {
            self.take(|_| true);
        }
        self.position > start
    }

    /// An index from 1 to `len`, returned counting from 0.
    #[inline(always)]
    pub(super) fn index(&mut self, len: u32) -> Option<u32> {
        let index = self.digits().value()?.wrapping_sub(1);
        (index < len).then_some(index)
    }

    /// `[-]digits`.
    #[inline(always)]
    pub(super) fn integer(&mut self) -> Option<i64> {
        let (is_negative, digits) = (self.take(|byte| byte == b'-'), self.digits());
        let magnitude = i64::from(digits.value().filter(|_| !digits.is_empty())?);
        Some(if is_negative { -magnitude } else { magnitude })
    }

    /// `[-][digits][.][digits][e[±]digits]`.
    #[inline(always)]
    pub(super) fn real(&mut self) -> Option<f64> {
        let is_negative = self.take(|byte| byte == b'-');
        let whole = self.digits();
        self.take(|byte| byte == b'.');
        let fraction = self.digits();
        let has_exponent = self.take(|byte| byte | b' ' == b'e');
        let divides = self.peek() == b'-';
        self.take(|byte| has_exponent & (divides | (byte == b'+')));
        let written = self.digits();
        if has_exponent == written.is_empty() {
            return None;
        }
        let exponent = written.value()? as isize;
        let exponent = std::hint::select_unpredictable(divides, -exponent, exponent);
        let magnitude = decimal::nearest(whole, fraction, exponent)?;
        Some(f64::from_bits(magnitude | u64::from(is_negative) << 63))
    }

    /// The length of the line with its end, if nothing else is left of it.
    #[inline(always)]
    pub(super) fn end(mut self) -> Option<usize> {
        if self.position != self.newline {
            self.blanks();
            self.take(|byte| byte == b'\r');
        }
        (self.position == self.newline).then_some(self.newline + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `text` was accepted, which it may only be with the standard library's value.
    #[track_caller]
    fn check(text: &str) -> bool {
        let padded = format!("{:9<LEAD$}{text}\n{:9<SPAN$}", "", "");
        let found = Line::at(padded.as_bytes(), LEAD)
            .and_then(|mut line| line.real().filter(|_| line.end() == Some(text.len() + 1)));
        let expected = text.parse().map(f64::to_bits).ok();
        assert!(
            found.is_none_or(|value| Some(value.to_bits()) == expected),
            "{text}"
        );
        found.is_some()
    }

    #[test]
    fn nearly_every_printed_float_is_accepted_and_rounded_rightly() {
        let mut rng = fastrand::Rng::with_seed(1);
        let accepted = (0..100_000).filter(|_| {
            let value = (rng.f64() - 0.5) * 10f64.powi(rng.i32(-250..250));
            check(&format!("{:.*}", rng.usize(..30), value % 1e10));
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
                let (first, rest) = digits.split_at(1);
                check(&format!("{first}.{rest}e{}", rest.len()));
            }
        }
    }

    #[test]
    fn any_jumble_that_is_accepted_is_a_number() {
        let mut rng = fastrand::Rng::with_seed(1);
        let accepted = (0..200_000).filter(|_| {
            let letters = (0..rng.usize(..8)).filter_map(|_| rng.choice(*b"0019.eE+-/:"));
            check(&letters.map(char::from).collect::<String>())
        });
        assert!(accepted.count() > 10_000);
    }

    #[test]
    fn only_whole_numbers_of_the_usual_form_are_accepted() {
        for usual in "0 -0.0 7. -.0017 12345678.5 1e+05 9.9999999999999999e0".split(' ') {
            assert!(check(usual), "{usual}");
        }
        for other in " - . e5 1e 1e- 1.2.3 1e400 123456789 nan".split(' ') {
            assert!(!check(other), "{other}");
        }
    }
}
