//! Spreading a column of shared memory over its banks.

/// A permutation of byte offsets that moves 16-byte pieces within each row of 32, 64 or 128 bytes.
///
/// With `b` = 1, 2, 3 it XORs bits `7 … 6+b` of the offset into bits `4 … 3+b`, so it is its own
/// inverse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Offsets stay as they are.
    #[default]
    None,
    /// `b` = 1.
    B32,
    /// `b` = 2.
    B64,
    /// `b` = 3.
    B128,
}

impl Swizzle {
    /// `b`: how many bits are mixed.
    pub const fn bits(self) -> u32 {
        match self {
            Self::None => 0,
            Self::B32 => 1,
            Self::B64 => 2,
            Self::B128 => 3,
        }
    }

    /// The number of bytes after which the pattern repeats.
    pub const fn period(self) -> usize {
        match self {
            Self::None => 1,
            _ => 128 << self.bits(),
        }
    }

    /// Where the byte at `offset` is kept.
    #[inline]
    pub const fn apply(self, offset: usize) -> usize {
        let mask = (1 << self.bits()) - 1;
        offset ^ (((offset >> 7) & mask) << 4)
    }
}
