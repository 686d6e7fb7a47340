//! Ordering a few numbers with no branch on their order: each one's place is the number of smaller
//! ones, which are counted a vector at a time.

use tilewise_core::simd::{MAX_LANES, Simd, Vector};

use super::expansion::CHUNK;

/// The most keys that are worth ranking: the work grows as their square.
pub(super) const MAX_KEYS: usize = 64;

/// Room for the keys, and for a vector's overhang.
pub(super) type Keys = [i32; MAX_KEYS + MAX_LANES];

/// Calls `visit` with each of the first `len` keys in every lane, and perhaps with some padding.
#[inline(always)]
fn for_each_key<S: Simd>(simd: S, keys: &Keys, len: usize, mut visit: impl FnMut(S::I32)) {
    for chunk in keys.as_chunks::<CHUNK>().0.iter().take(len.div_ceil(CHUNK)) {
        for &key in chunk {
            visit(Vector::splat(simd, key));
        }
    }
}

/// Writes the place of each of the first `len` keys, which must be distinct and be followed by
/// `i32::MAX` to the end of their [`CHUNK`].
#[inline(always)]
pub(super) fn rank<S: Simd>(simd: S, keys: &Keys, len: usize, ranks: &mut Keys) {
    let mut first = 0;
    while first < len.min(MAX_KEYS) {
        let (own, mut count) = (S::I32::load(simd, &keys[first..]), S::I32::zero(simd));
        for_each_key(
            simd,
            keys,
            len,
            #[inline(always)]
            |other| count = count - S::less(other, own),
        );
        count.store(&mut ranks[first..]);
        first += S::I32::LANES;
    }
}
