//! A launch's push constants.

use tilewise_core::DType;

/// Where a byte is in the device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) u64);

impl Address {
    /// The address `count` items of `size` bytes further on.
    pub(crate) fn offset(self, count: isize, size: usize) -> Self {
        Self(self.0.wrapping_add_signed(count as i64 * size as i64))
    }

    /// The low word and the high one, as a shader reads them from a table.
    pub(crate) fn words(self) -> [u32; 2] {
        [self.0 as u32, (self.0 >> 32) as u32]
    }

    pub(crate) fn is_aligned(self, bytes: usize) -> bool {
        self.0.is_multiple_of(bytes as u64)
    }
}

/// An argument block, laid out by the std430 rules. Its first word is `first_group`, which the
/// stream fills in.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Arguments {
    words: [u32; Self::MAX_BYTES / 4],
    len: usize,
}

impl Arguments {
    /// The bytes of push constants that every Vulkan device offers.
    pub(crate) const MAX_BYTES: usize = 128;

    pub(crate) fn new() -> Self {
        Self {
            words: [0; _],
            len: 1,
        }
    }

    pub(crate) fn word(mut self, word: u32) -> Self {
        self.words[self.len] = word;
        self.len += 1;
        self
    }

    /// Counts that the caller has checked against `i32::MAX`.
    pub(crate) fn counts(self, counts: impl IntoIterator<Item = usize>) -> Self {
        counts
            .into_iter()
            .fold(self, |all, count| all.word(count as u32))
    }

    /// Strides that the caller has checked to fit an `i32`.
    pub(crate) fn strides(self, strides: impl IntoIterator<Item = isize>) -> Self {
        strides
            .into_iter()
            .fold(self, |all, stride| all.word(stride as u32))
    }

    pub(crate) fn addresses(self, addresses: impl IntoIterator<Item = Address>) -> Self {
        addresses
            .into_iter()
            .fold(self, |all, address| all.pair(address.0))
    }

    /// Values of the shader's type `real`, for operands of `dtype`.
    pub(crate) fn reals(self, dtype: DType, values: impl IntoIterator<Item = f64>) -> Self {
        values.into_iter().fold(self, |all, value| match dtype {
            DType::F64 | DType::C64 => all.pair(value.to_bits()),
            DType::I32 => all.word(value as i32 as u32),
            _ => all.word((value as f32).to_bits()),
        })
    }

    fn pair(mut self, bits: u64) -> Self {
        self.len = self.len.next_multiple_of(2);
        self.word(bits as u32).word((bits >> 32) as u32)
    }

    /// The whole block, for the dispatch that starts at `first_group`.
    pub(crate) fn words(&self, first_group: u32) -> [u32; Self::MAX_BYTES / 4] {
        let mut words = self.words;
        words[0] = first_group;
        words
    }
}
