//! Folding many partial results in a tree, so that the rounding error of a long sum stays small.
//!
//! The error of a sum that adds one term after another grows with the number of terms. Here no node
//! adds more than [`FAN`] parts, so the error grows only with the depth of the tree. The tree's
//! shape depends only on the number of leaves, so the result's bits do not depend on the threads.

use core::mem::MaybeUninit;
use core::ops::Range;

use tilewise_core::Executor;

use super::plane::{Buffer, Plane};
use super::{BLOCK, IS_BARE_METAL, share};

/// The most children of a node, and so the most threads.
const FAN: usize = 64;

/// The largest result, in bytes, that is folded on several threads. Each child of the root then
/// needs room for its own result on the stack.
pub(super) const SHARED_BYTES: usize = 256;

/// A fold whose result is `bytes` long, which a [`Buffer`] must hold.
pub(super) struct Tree<'a> {
    pub(super) bytes: usize,
    /// Writes the result of the leaf with this number.
    pub(super) leaf: &'a (dyn Fn(usize, *mut u8) + Sync),
    /// Folds the second result into the first.
    pub(super) combine: &'a (dyn Fn(*mut u8, *const u8) + Sync),
}

impl Tree<'_> {
    /// Folds at least one leaf into `result`. The leaves read `work` elements in all.
    ///
    /// # Safety
    ///
    /// `result` must have room for a result.
    pub(super) unsafe fn fold(
        &self,
        leaves: usize,
        work: usize,
        result: *mut u8,
        executor: &dyn Executor,
    ) {
        let is_shared = !IS_BARE_METAL && leaves > 1 && work > BLOCK && self.bytes <= SHARED_BYTES;
        if is_shared && executor.threads() > 1 {
            self.fold_on_threads(leaves, result, executor);
        } else {
            self.fold_node(0..leaves, result);
        }
    }

    fn fold_node(&self, leaves: Range<usize>, result: *mut u8) {
        if leaves.len() == 1 {
            (self.leaf)(leaves.start, result);
        } else {
            self.fold_children(leaves, result);
        }
    }

    fn fold_children(&self, leaves: Range<usize>, result: *mut u8) {
        let mut part = Buffer::new();
        self.fold_node(child(&leaves, 0), result);
        for nth in 1..children(&leaves) {
            self.fold_node(child(&leaves, nth), part.start());
            (self.combine)(result, part.start());
        }
    }

    /// Not inlined, so that only a fold that uses threads reserves stack for their partial results.
    #[inline(never)]
    fn fold_on_threads(&self, leaves: usize, result: *mut u8, executor: &dyn Executor) {
        #[repr(align(64))]
        struct Parts(MaybeUninit<[[u8; SHARED_BYTES]; FAN]>);

        let (leaves, mut parts) = (0..leaves, Parts(MaybeUninit::uninit()));
        let parts = &Plane::packed(parts.0.as_mut_ptr().cast(), 1, SHARED_BYTES);
        share(executor, children(&leaves), &|nth| {
            self.fold_node(child(&leaves, nth), parts.at(nth, 0).start);
        });
        for nth in 1..children(&leaves) {
            (self.combine)(parts.start, parts.at(nth, 0).start);
        }
        // SAFETY: the first part is a result, and so is what `result` has room for.
        unsafe { result.copy_from_nonoverlapping(parts.start, self.bytes) };
    }
}

fn children(leaves: &Range<usize>) -> usize {
    leaves.len().div_ceil(leaves.len().div_ceil(FAN))
}

fn child(leaves: &Range<usize>, nth: usize) -> Range<usize> {
    let step = leaves.len().div_ceil(FAN);
    let start = leaves.start + nth * step;
    start..leaves.end.min(start + step)
}
