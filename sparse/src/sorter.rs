//! The crate's sorts. They order indices and move no values, so they serve every element type.

use alloc::vec::Vec;
use core::cmp::Ordering;

use tilewise_core::simd::IS_MICROCONTROLLER;

use crate::memory::reserve;
use crate::{Result, SparseIndex};

/// Longer lists are sorted by radix, which keeps a whole conversion linear.
const COMPARISON_SORT_MAX: usize = 256;

/// Sorts unstably. A microcontroller gets a heapsort, as each copy of the standard sort takes
/// several kilobytes of its flash.
#[inline]
pub(crate) fn sort_by<E>(items: &mut [E], order: impl Fn(&E, &E) -> Ordering) {
    if const { IS_MICROCONTROLLER } {
        heapsort(items, |a, b| order(a, b).is_lt());
    } else {
        items.sort_unstable_by(order);
    }
}

/// [`sort_by`] the order of the keys.
#[inline]
pub(crate) fn sort_by_key<E, K: Ord>(items: &mut [E], key: impl Fn(&E) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

fn heapsort<E>(items: &mut [E], is_less: impl Fn(&E, &E) -> bool) {
    // The first steps build the heap, and each of the others moves its largest item behind it.
    let len = items.len();
    for step in (0..len + len / 2).rev() {
        let (mut parent, end) = (step.saturating_sub(len), step.min(len));
        if step < len {
            items.swap(0, step);
        }
        while 2 * parent + 1 < end {
            let left = 2 * parent + 1;
            let child =
                left + usize::from(left + 1 < end && is_less(&items[left], &items[left + 1]));
            if !is_less(&items[parent], &items[child]) {
                break;
            }
            items.swap(parent, child);
            parent = child;
        }
    }
}

/// The room for stably sorting one list after another.
#[derive(Default)]
pub(crate) struct Sorter<I> {
    pairs: Vec<(I, I)>,
    spare: Vec<(I, I)>,
}

impl<I: SparseIndex> Sorter<I> {
    /// Each key with its position in `keys`, ordered by key and then by position. The keys must be
    /// at most `bound`, and their number must fit `I`.
    pub(crate) fn sort(&mut self, keys: &[I], bound: usize) -> Result<&[(I, I)]> {
        let Self { pairs, spare } = self;
        pairs.clear();
        reserve(pairs, keys.len())?;
        pairs.extend(
            keys.iter()
                .enumerate()
                .map(|(position, &key)| (key, I::truncate(position))),
        );
        if keys.len() <= COMPARISON_SORT_MAX {
            sort_by_key(pairs, |pair| {
                (pair.0.index() as u128) << I::BITS | pair.1.index() as u128
            });
            return Ok(pairs);
        }
        spare.clear();
        reserve(spare, pairs.len())?;
        spare.extend_from_slice(pairs);
        for shift in (0..usize::BITS - bound.leading_zeros()).step_by(8) {
            let digit = |pair: &(I, I)| (pair.0.index() >> shift) & 0xff;
            let mut next = [0; 256];
            pairs.iter().for_each(|pair| next[digit(pair)] += 1);
            next.iter_mut()
                .fold(0, |start, slot| start + core::mem::replace(slot, start));
            for pair in pairs.iter() {
                spare[next[digit(pair)]] = *pair;
                next[digit(pair)] += 1;
            }
            core::mem::swap(pairs, spare);
        }
        Ok(pairs)
    }
}

/// Sorts indices. All callers share one copy of the sort.
pub(crate) fn sort<E: Ord + Copy>(items: &mut [E]) {
    sort_by_key(items, |&item| item);
}

#[cfg(test)]
mod tests {
    #[test]
    fn heapsort_agrees_with_the_standard_sort() {
        for len in 0..70 {
            let mut items: alloc::vec::Vec<_> = (0..len).map(|place| place * 37 % 23).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            super::heapsort(&mut items, |a, b| a < b);
            assert_eq!(items, expected);
        }
    }
}
