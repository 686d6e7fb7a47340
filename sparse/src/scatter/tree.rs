//! Adding the sums of a scatter's groups, in a tree that is the same on any number of threads.

use core::ops::Range;

use tilewise_core::{Executor, Scalar};

use crate::Result;
use crate::lanes::vectorized;
use crate::split::{Bands, share, with_parts};

/// The most leaves of the tree.
pub(super) const MOST_GROUPS: usize = 16;

/// Adds a leaf's sums to an array of zeros.
type AddLeaf<'a, A> = dyn FnMut(usize, &mut [A]) -> Result<()> + 'a;

/// Sums a power of two of `leaves` in pairs, then pairs of pairs and so on, into `sums`. `spare` has
/// room for as many sums again for each level of that tree. It is zero before and after.
pub(super) fn add_tree<A: Scalar>(
    leaves: Range<usize>,
    sums: &mut [A],
    spare: &mut [A],
    add_leaf: &mut AddLeaf<'_, A>,
) -> Result<()> {
    if leaves.len() == 1 {
        return add_leaf(leaves.start, sums);
    }
    let middle = leaves.start.midpoint(leaves.end);
    add_tree(leaves.start..middle, sums, spare, add_leaf)?;
    let (right, deeper) = spare.split_at_mut(sums.len());
    add_tree(middle..leaves.end, right, deeper, add_leaf)?;
    vectorized(
        #[inline(always)]
        || {
            for (sum, right) in sums.iter_mut().zip(right) {
                *sum = sum.plus(core::mem::take(right));
            }
        },
    );
    Ok(())
}

/// Finishes the tree: adds the sums of the `others` teams, laid end to end, to the first team's.
pub(super) fn add_teams<A: Scalar>(sums: &mut [A], others: &[A], executor: &dyn Executor) {
    const CHUNK: usize = 256;

    if others.is_empty() {
        return;
    }
    let (len, teams) = (sums.len(), 1 + others.len() / sums.len());
    let work_before = |place: usize| (place * teams) as u64;
    let bands = Bands::new(len, executor, &work_before);
    share(executor, &mut with_parts(bands, sums), &|(places, sums)| {
        let mut spare = [A::ZERO; CHUNK * MOST_GROUPS.ilog2() as usize];
        for (first, sums) in places.step_by(CHUNK).zip(sums.chunks_mut(CHUNK)) {
            let copied = add_tree(0..teams, sums, &mut spare, &mut |team, sums| {
                if team > 0 {
                    sums.copy_from_slice(&others[(team - 1) * len + first..][..sums.len()]);
                }
                Ok(())
            });
            copied.expect("copying cannot fail");
        }
    });
}
