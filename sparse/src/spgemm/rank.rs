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
        rank(simd, &self.0.keys, self.1, &mut self.0.ranks);
    }
}

/// Calls `visit` with each of the first `len` keys in every lane, and perhaps with some padding.
#[inline(always)]
fn for_each_key<S: Simd>(simd: S, keys: &Keys, len: usize, mut visit: impl FnMut(S::I32)) {
    for chunk in keys.as_chunks::<CHUNK>().0.iter().take(len.div_ceil(CHUNK)) {
        for &key in chunk {
            visit(Vector::splat(simd, key));
        }
    }
}

/// The loops of [`Ranker::rank`].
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
