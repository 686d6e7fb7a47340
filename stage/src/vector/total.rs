//! Folding whole tensors to one number. Each block of the walk is a leaf of a [`Tree`].

use core::marker::PhantomData;
use core::ptr;

use tilewise_core::{DType, Element, Executor, Scalar};

use super::BLOCK;
use super::plane::{Buffer, Plane};
use super::routines::{Routines, Term};
use super::tree::Tree;
use super::walk::{Operand, Walk};

/// One tensor, or two of the same shape, whose terms are to be added up.
pub(super) struct Terms<'a, T> {
    shape: &'a [usize],
    operands: [Operand; 2],
    /// Whether the operands are vectors without gaps.
    is_run: bool,
    executor: &'a dyn Executor,
    element: PhantomData<T>,
}

impl<'a, T: Element> Terms<'a, T> {
    /// # Safety
    ///
    /// The operands must be readable tensors of `T` with this shape, for as long as `'a`.
    #[inline]
    pub(super) unsafe fn new(
        shape: &'a [usize],
        operands: [Operand; 2],
        executor: &'a dyn Executor,
    ) -> Self {
        let is_run = |operand: &Operand| operand.strides[0] == size_of::<T>() as isize;
        Self {
            shape,
            operands,
            is_run: shape.len() == 1 && operands.iter().all(is_run),
            executor,
            element: PhantomData,
        }
    }

    /// The sum of a term whose result is a `T::Acc`.
    #[inline]
    pub(super) fn sum(&self, term: Term) -> T::Acc {
        self.fold(term, combine_by_sum::<T::Acc>)
    }

    /// The sum of the magnitudes.
    pub(super) fn abs_sum(&self) -> f64 {
        self.fold(Term::Magnitude, combine_by_sum::<f64>)
    }

    /// The Euclidean length. Both operands must be the same.
    pub(super) fn norm(&self) -> f64 {
        let single = matches!(T::Acc::DTYPE, DType::F32 | DType::C32);
        // In a sum of squares within this range, any squares that underflowed are too small to
        // matter.
        let trusted = if single { 1e-20 } else { 1e-280 }..f64::INFINITY;
        if !T::DTYPE.is_integer() {
            let squares = self.sum(Term::ConjugatedProduct).to_f64();
            if trusted.contains(&squares) {
                return libm::sqrt(squares);
            }
        }
        let largest: f64 = self.fold(Term::LargestMagnitude, combine_by_max);
        let unit = if largest > 0.0 && largest.is_finite() {
            largest
        } else {
            1.0
        };
        unit * libm::sqrt(self.fold(Term::SquareOver(unit), combine_by_sum::<f64>))
    }

    /// `R` must be the type of the term's result, and the one that `combine` takes.
    #[inline]
    fn fold<R: Scalar>(&self, term: Term, combine: Combine) -> R {
        let mut total = R::ZERO;
        let (routines, result) = (Routines::of::<T>(), ptr::from_mut(&mut total).cast());
        let fold = || Fold {
            routines,
            term,
            combine,
            bytes: size_of::<R>(),
        };
        // SAFETY: the promises above and of `new`.
        unsafe {
            let runs = self.operands.map(|operand| operand.origin);
            if !self.is_run {
                fold().run(self.shape, &self.operands, result, self.executor);
            } else if self.shape[0] <= BLOCK {
                (routines.fold)(term, runs.map(<*mut u8>::cast_const), self.shape[0], result);
            } else {
                let runs = runs.map(|start| Plane::packed(start, size_of::<T>(), 0));
                fold().run_contiguous(self.shape[0], runs, result, self.executor);
            }
        }
        total
    }
}

/// Folds the second result into the first.
type Combine = unsafe fn(*mut u8, *const u8);

unsafe fn combine_by_sum<R: Scalar>(total: *mut u8, part: *const u8) {
    // SAFETY: both are results.
    unsafe { *total.cast() = R::plus(*total.cast(), *part.cast()) };
}

unsafe fn combine_by_max(total: *mut u8, part: *const u8) {
    // SAFETY: both are results.
    unsafe { *total.cast() = f64::max(*total.cast(), *part.cast()) };
}

struct Fold {
    routines: &'static Routines,
    term: Term,
    combine: Combine,
    /// The size of a result.
    bytes: usize,
}

impl Fold {
    /// Leaves `result` as it is if there are no elements.
    unsafe fn run(
        &self,
        shape: &[usize],
        operands: &[Operand; 2],
        result: *mut u8,
        executor: &dyn Executor,
    ) {
        if shape.contains(&0) {
            return;
        }
        let is_one =
            operands[0].origin == operands[1].origin && operands[0].strides == operands[1].strides;
        let walk = Walk::new(shape, operands, BLOCK);
        let piece = walk.piece(Buffer::BYTES / operands[0].size, false);
        let leaf = |number, result: *mut u8| {
            let (mut left, mut right, mut part) = (Buffer::new(), Buffer::new(), Buffer::new());
            let mut target = result;
            // SAFETY: the caller's promise; a piece that needs a buffer fits one.
            walk.block(number).for_each_piece(piece, |piece| unsafe {
                let x = piece.planes[0].gathered(piece.shape, &mut left);
                let y = if is_one {
                    x
                } else {
                    piece.planes[1].gathered(piece.shape, &mut right)
                };
                (self.routines.fold)(self.term, [x, y], piece.shape[0] * piece.shape[1], target);
                if target != result {
                    (self.combine)(result, target);
                }
                target = part.start();
            });
        };
        // SAFETY: the caller's promise.
        unsafe {
            self.over(
                (walk.blocks(), shape.iter().product()),
                &leaf,
                result,
                executor,
            );
        };
    }

    /// [`run`](Self::run) for vectors without gaps, which need no walk. They must not be empty.
    unsafe fn run_contiguous(
        &self,
        length: usize,
        runs: [Plane; 2],
        result: *mut u8,
        executor: &dyn Executor,
    ) {
        let leaf = |number: usize, result: *mut u8| {
            let first = number * BLOCK;
            let starts = runs.map(|run| run.at(0, first).start.cast_const());
            // SAFETY: the caller's promise; the block ends within the vectors.
            unsafe { (self.routines.fold)(self.term, starts, BLOCK.min(length - first), result) };
        };
        // SAFETY: the caller's promise.
        unsafe { self.over((length.div_ceil(BLOCK), length), &leaf, result, executor) };
    }

    /// Folds the results of so many `leaves`, which read `work` elements in all.
    unsafe fn over(
        &self,
        (leaves, work): (usize, usize),
        leaf: &(dyn Fn(usize, *mut u8) + Sync),
        result: *mut u8,
        executor: &dyn Executor,
    ) {
        let tree = Tree {
            bytes: self.bytes,
            leaf,
            // SAFETY: both are results.
            combine: &|total, part| unsafe { (self.combine)(total, part) },
        };
        // SAFETY: the caller's promise.
        unsafe { tree.fold(leaves, work, result, executor) };
    }
}
