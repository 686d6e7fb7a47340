//! Sorting a few numbers with no branch on their order: each one's place is the number of smaller
//! ones, and the compiler counts those a vector at a time.

/// The most keys that can be ranked.
pub(super) const MAX_KEYS: usize = 32;

/// Writes the first `len` of `keys`, which must be distinct, to the front of `sorted`.
#[inline(always)]
pub(super) fn sort(keys: &[i32], len: usize, sorted: &mut [i32; MAX_KEYS]) {
    match len {
        ..=8 => sort_within::<8>(keys, len, sorted),
        9..=16 => sort_within::<16>(keys, len, sorted),
        _ => sort_within::<MAX_KEYS>(keys, len, sorted),
    }
}

/// The first `len` of `keys`, followed by larger ones.
#[inline(always)]
fn padded<const N: usize>(keys: &[i32], len: usize) -> [i32; N] {
    let mut padded = [0; N];
    for (place, (slot, &key)) in padded.iter_mut().zip(&keys[..N]).enumerate() {
        *slot = if (place as i32) < len as i32 {
            key
        } else {
            i32::MAX
        };
    }
    padded
}

#[inline(always)]
fn sort_within<const N: usize>(keys: &[i32], len: usize, sorted: &mut [i32; MAX_KEYS]) {
    let keys = padded::<N>(keys, len);
    let mut ranks = [0u32; N];
    for &other in &keys[..len] {
        for (rank, &key) in ranks.iter_mut().zip(&keys) {
            *rank += u32::from(key > other);
        }
    }
    // The padding all lands just after the keys.
    for (rank, key) in ranks.into_iter().zip(keys) {
        sorted[rank as usize % MAX_KEYS] = key;
    }
}

/// The number of distinct values among the first `len` of `keys`.
#[inline(always)]
pub(super) fn distinct(keys: &[i32], len: usize) -> usize {
    match len {
        ..=8 => distinct_within::<8>(keys, len),
        9..=16 => distinct_within::<16>(keys, len),
        _ => distinct_within::<MAX_KEYS>(keys, len),
    }
}

#[inline(always)]
fn distinct_within<const N: usize>(keys: &[i32], len: usize) -> usize {
    let keys = padded::<N>(keys, len);
    let places: [i32; N] = core::array::from_fn(|place| place as i32);
    let mut repeated = [0i32; N];
    for (earlier, &other) in (0..).zip(&keys[..len]) {
        for place in 0..N {
            repeated[place] |=
                -i32::from(keys[place] == other) & -i32::from(places[place] > earlier);
        }
    }
    len - repeated.iter().sum::<i32>().unsigned_abs() as usize
}
