//! Sorting a few numbers without branching on their order. A number's rank is the count of smaller
//! numbers, and the counting is done a vector at a time.

use tilewise_core::simd::{Isa, Kernel, MAX_LANES, Simd, Vector};

use super::expansion::CHUNK;

/// The most keys that are worth ranking: the work grows as their square.
pub(super) const MAX_KEYS: usize = 64;

/// Room for the keys, and for a vector's overhang.
type Keys = [i32; MAX_KEYS + MAX_LANES];

/// Some keys, and their places in order.
#[derive(Clone, Debug)]
pub(super) struct Ranker {
    pub keys: Keys,
    pub ranks: Keys,
    pub isa: Isa,
}

impl Ranker {
    pub(super) fn new(isa: Isa) -> Self {
        Self {
            keys: [0; _],
            ranks: [0; _],
            isa,
        }
    }

    /// Ranks the first `len` keys, which must be distinct and be followed by `i32::MAX` to the end
    /// of their [`CHUNK`].
    #[inline]
    pub(super) fn rank(&mut self, len: usize) {
        self.isa.run_narrow(Rank(self, len));
    }
}

struct Rank<'a>(&'a mut Ranker, usize);

impl Kernel for Rank<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        rank(simd, (&self.0.keys, self.1), &mut self.0.ranks, 0);
    }
}

/// Writes the ranks of the first `len` keys, counting from `least`. The other keys of their last
/// [`CHUNK`] must be larger. Both arrays need room for a vector's overhang.
#[inline(always)]
pub(super) fn rank<S: Simd>(simd: S, (keys, len): (&[i32], usize), ranks: &mut [i32], least: i32) {
    let (lanes, others) = (
        S::I32::LANES,
        keys[..len.next_multiple_of(CHUNK)].as_chunks().0,
    );
    let mut first = 0;
    while first + lanes < len {
        rank_vectors::<S, 2>(simd, &keys[first..], others, &mut ranks[first..], least);
        first += 2 * lanes;
    }
    if first < len {
        rank_vectors::<S, 1>(simd, &keys[first..], others, &mut ranks[first..], least);
    }
}

/// Ranks `VECTORS` vectors of keys among the `others`.
#[inline(always)]
fn rank_vectors<S: Simd, const VECTORS: usize>(
    simd: S,
    keys: &[i32],
    others: &[[i32; CHUNK]],
    ranks: &mut [i32],
    least: i32,
) {
    let (lanes, mut counts) = (S::I32::LANES, [S::I32::splat(simd, least); VECTORS]);
    let mut own = counts;
    for (vector, own) in own.iter_mut().enumerate() {
        *own = S::I32::load(simd, &keys[vector * lanes..]);
    }
    for chunk in others {
        for &other in chunk {
            for (count, own) in counts.iter_mut().zip(own) {
                *count = *count - S::less(S::I32::splat(simd, other), own);
            }
        }
    }
    for (vector, count) in counts.into_iter().enumerate() {
        count.store(&mut ranks[vector * lanes..]);
    }
}
