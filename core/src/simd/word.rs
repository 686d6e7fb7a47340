//! Lanes of 32 bits that hold several narrow elements.

use core::ops::{BitAnd, BitXor};

use super::{MAX_LANES, Vector};

/// A vector of `i32` whose lanes can also be taken as words of two halves or of four bytes.
pub trait WordVector: Vector<Lane = i32> + BitAnd<Output = Self> + BitXor<Output = Self> {
    /// Whether [`add_byte_products`](Self::add_byte_products) reads its left operand as unsigned.
    const HAS_UNSIGNED_LEFT: bool;

    /// Loads `LANES` halves, one for each lane, and extends them with zeros. Panics if there are
    /// fewer.
    #[inline(always)]
    fn load_halves(simd: Self::Simd, source: &[u16]) -> Self {
        Self::from_fn(simd, |lane| source[lane].into())
    }

    /// Loads `2 · LANES` bytes, and widens each to a half. Panics if there are fewer.
    #[inline(always)]
    fn load_bytes_as_halves(simd: Self::Simd, source: &[i8]) -> Self {
        let halves = |lane: usize| [source[2 * lane], source[2 * lane + 1]].map(i16::from);
        Self::from_fn(simd, |lane| bytemuck::cast(halves(lane)))
    }

    /// Makes each lane from one byte of each row. Panics if a row has fewer than `LANES`.
    #[inline(always)]
    fn load_bytes_across(simd: Self::Simd, rows: [&[i8]; 4]) -> Self {
        Self::from_fn(simd, |lane| bytemuck::cast(rows.map(|row| row[lane])))
    }

    /// [`load_bytes_across`](Self::load_bytes_across) for four vectors, which is cheaper for each.
    #[inline(always)]
    fn load_bytes_across_four(simd: Self::Simd, rows: [&[i8]; 4]) -> [Self; 4] {
        let from = |left: usize| Self::load_bytes_across(simd, rows.map(|row| &row[left..]));
        [0, 1, 2, 3].map(|nth| from(nth * Self::LANES))
    }

    /// Takes four words from each of `LANES` rows, and gives the first of each row, then the second,
    /// and so on.
    #[inline(always)]
    fn load_words_across(simd: Self::Simd, row: impl Fn(usize) -> [i32; 4]) -> [Self; 4] {
        [0, 1, 2, 3].map(|nth| Self::from_fn(simd, |lane| row(lane)[nth]))
    }

    /// Loads as many bytes as there are, up to a vector's worth, and zeroes the others.
    #[inline(always)]
    fn load_leading_bytes(simd: Self::Simd, source: &[u8]) -> Self {
        let (mut lanes, count) = ([0; MAX_LANES], source.len().min(size_of::<Self>()));
        bytemuck::cast_slice_mut(&mut lanes)[..count].copy_from_slice(&source[..count]);
        Self::load(simd, &lanes)
    }

    /// Each lane `<< bits`, for fewer than 32 bits.
    fn shift_left(self, bits: u32) -> Self;

    /// Each lane `>> bits`, keeping its sign, for fewer than 32 bits.
    fn shift_right(self, bits: u32) -> Self;

    /// The lower and the upper byte of each half, as signed halves.
    fn split_halves(self) -> [Self; 2];

    /// The wrapping difference of each pair of halves.
    fn sub_halves(self, other: Self) -> Self;

    /// The lesser of each pair of halves, taken as unsigned.
    fn min_halves(self, other: Self) -> Self;

    /// Adds to each lane the two products of the signed halves of `left` and `right`.
    fn add_half_products(self, left: Self, right: Self) -> Self;

    /// Adds to each half the two products of the bytes of `left` and `right`. Those of `left` must
    /// be below 128, and those of `right` are signed.
    fn add_byte_pair_products(self, left: Self, right: Self) -> Self;

    /// Adds to each lane the four products of the bytes of `left` and `right`. They are signed,
    /// unless [`HAS_UNSIGNED_LEFT`](Self::HAS_UNSIGNED_LEFT) says otherwise of `left`.
    ///
    /// # Safety
    ///
    /// This instruction set must [have](super::Isa::has) `Vnni` or `NeonDot`.
    #[inline(always)]
    unsafe fn add_byte_products(self, _left: Self, _right: Self) -> Self {
        unreachable!("this instruction set has no such extension")
    }

    /// Adds to each lane, taken as an `f32`, the two products of the `bf16` halves of `left` and
    /// `right`. Subnormal operands and results become zero.
    ///
    /// # Safety
    ///
    /// This instruction set must [have](super::Isa::has) `Bf16`.
    #[inline(always)]
    unsafe fn add_bf16_products(self, _left: Self, _right: Self) -> Self {
        unreachable!("this instruction set has no such extension")
    }
}
