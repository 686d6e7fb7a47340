//! Folding a tensor along one axis.
//!
//! The outputs are walked in blocks, and each block's terms are the leaves of a [`Tree`]. A leaf is
//! vectorised in one of two ways, whichever has the smaller stride: along the axis, computing one
//! output at a time, or across the outputs, adding one term to each at a time.

use core::ops::Range;
use core::ptr;

use tilewise_core::{Element, Error, Executor, Map, Reduction, Result, Serial, Shape};
use tilewise_core::{TensorView, TensorViewMut};

use super::plane::{Buffer, Plane};
use super::routines::{Casts, Convert, Routines, Rule, Run, Term};
use super::tree::{SHARED_BYTES, Tree};
use super::walk::{Block, Operand, Walk};
use super::{BLOCK, same_shape, strided};

/// The fewest elements in a run that make it worth vectorising in that direction, given that the
/// other direction is available.
const FEW: usize = 16;

/// The terms that a leaf adds one after another, when its lanes lie across the outputs.
const CHAIN: usize = 128;

/// Folds `x` along `axis` into `out`, which has the shape of `x` without that axis.
///
/// ```
/// use tilewise_core::{Reduction, Serial, TensorView, TensorViewMut};
/// use tilewise_stage::vector;
///
/// let x = TensorView::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3]).finish()?;
/// let mut sums = [0.0; 3];
/// let out = TensorViewMut::new(&mut sums, [3]).finish()?;
///
/// vector::reduce(out, Reduction::Sum, x, 0, &Serial)?;
/// assert_eq!(sums, [5.0, 7.0, 9.0]);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
///
/// # Errors
///
/// If there is no such axis, [`Reduction::check`] refuses it, or `out` has another shape.
pub fn reduce<T: Element>(
    out: TensorViewMut<'_, T::Acc>,
    reduction: Reduction,
    x: TensorView<'_, T>,
    axis: usize,
    executor: &dyn Executor,
) -> Result<()> {
    let (shape, length) = split_shape(x.shape(), axis)?;
    reduction.check(length, T::DTYPE)?;
    same_shape(shape, out.shape())?;
    if length == 0 || shape.contains(&0) {
        strided::fill(out, Element::ZERO, executor);
        return Ok(());
    }
    let (term, combination) = match reduction {
        Reduction::Min => (Term::Min, Map::Min),
        Reduction::Max => (Term::Max, Map::Max),
        _ => (Term::Sum, Map::Add),
    };
    let x = Operand::of(&x);
    let fold = AxisFold {
        routines: Routines::of::<T>(),
        widen: Casts::of::<T>().widen,
        term,
        combination,
        length,
        stride: if length > 1 { x.strides[axis] } else { 0 },
    };
    // SAFETY: both are views of these types, and the second is mutable.
    unsafe { fold.run(&shape, [x.without(axis), Operand::of(&out)], executor) };
    Ok(())
}

/// The shape without an axis, and the size of that axis.
fn split_shape(shape: Shape, axis: usize) -> Result<(Shape, usize)> {
    let rank = shape.rank();
    let length = *shape.get(axis).ok_or(Error::NoSuchAxis { axis, rank })?;
    let mut sizes = [0; Shape::MAX_RANK];
    sizes[..rank].copy_from_slice(&shape);
    sizes.copy_within(axis + 1.., axis);
    Ok((Shape::new(&sizes[..rank - 1])?, length))
}

struct AxisFold {
    routines: &'static Routines,
    widen: Option<Convert>,
    term: Term,
    /// The function that combines two partial results.
    combination: Map,
    /// The terms of each output.
    length: usize,
    /// The bytes from one term to the next.
    stride: isize,
}

impl AxisFold {
    /// The operands are the first terms and the outputs, of a shape that is not empty.
    unsafe fn run(&self, shape: &[usize], operands: [Operand; 2], executor: &dyn Executor) {
        let [term_size, size] = operands.map(|operand| operand.size);
        let (outputs, capacity) = (shape.iter().product::<usize>(), Buffer::BYTES / size);
        let mut walk = Walk::new(shape, &operands, capacity);
        let (width, spacing) = walk.row(0);
        let is_closer = self.stride.unsigned_abs() < spacing.unsigned_abs();
        let is_along = self.length >= FEW && (is_closer || width < FEW / 2);
        let terms = match (is_along, self.stride == term_size as isize) {
            (true, true) => BLOCK,
            (true, false) => Buffer::BYTES / size,
            (false, _) => CHAIN,
        };
        // With few outputs, the threads divide up the terms of each; with many, they divide up the
        // outputs. No output's bits depend on which other outputs are in its block.
        let batch = (BLOCK / self.length).max(1);
        let (outer, inner) = if outputs <= SHARED_BYTES / size {
            (&Serial as &dyn Executor, executor)
        } else {
            let share = outputs.div_ceil(executor.threads().max(1));
            let wanted = if is_along {
                batch
            } else {
                share.next_multiple_of(FEW).max(batch)
            };
            walk.resize(wanted.min(capacity));
            (executor, &Serial as &dyn Executor)
        };
        walk.for_each_block(batch, outer, &|&Block { shape, planes }| {
            let ([first_terms, out, ..], count) = (&planes, shape[0] * shape[1]);
            let tree = Tree {
                bytes: count * size,
                leaf: &|nth, results| {
                    let terms = nth * terms..self.length.min((nth + 1) * terms);
                    // SAFETY: the terms belong to the view, and the results fit a buffer.
                    unsafe {
                        if is_along {
                            self.fold_along(*first_terms, shape, terms, results, size);
                        } else {
                            self.fold_across(*first_terms, shape, terms, results, size);
                        }
                    }
                },
                // SAFETY: both are results.
                combine: &|results, others| unsafe { self.combine(results, others, count) },
            };
            let mut results = Buffer::new();
            let (leaves, work) = (self.length.div_ceil(terms), self.length * count);
            // SAFETY: the results fit a buffer, and no other block has these outputs.
            unsafe {
                tree.fold(leaves, work, results.start(), inner);
                out.copy_from(Plane::packed(results.start(), size, shape[1]), shape);
            }
        });
    }

    unsafe fn fold_along(
        &self,
        first_terms: Plane,
        [rows, columns]: [usize; 2],
        terms: Range<usize>,
        mut result: *mut u8,
        size: usize,
    ) {
        let mut buffer = Buffer::new();
        let first_terms = first_terms.offset(terms.start as isize * self.stride);
        for row in 0..rows {
            for column in 0..columns {
                let line = Plane {
                    strides: [0, self.stride],
                    ..first_terms.at(row, column)
                };
                // SAFETY: the caller's promise; a leaf of strided terms fits a buffer.
                unsafe {
                    let run = line.gathered([1, terms.len()], &mut buffer);
                    (self.routines.fold)(self.term, [run; 2], terms.len(), result);
                    result = result.add(size);
                }
            }
        }
    }

    unsafe fn fold_across(
        &self,
        first_terms: Plane,
        shape: [usize; 2],
        terms: Range<usize>,
        results: *mut u8,
        size: usize,
    ) {
        let (mut buffer, mut spare, count) = (Buffer::new(), Buffer::new(), shape[0] * shape[1]);
        for term in terms.clone() {
            let plane = first_terms.offset(term as isize * self.stride);
            // SAFETY: the caller's promise.
            unsafe {
                let values = plane.converted(shape, self.widen, &mut buffer, &mut spare);
                if term == terms.start {
                    results.copy_from_nonoverlapping(values, count * size);
                } else {
                    self.combine(results, values, count);
                }
            }
        }
    }

    unsafe fn combine(&self, results: *mut u8, others: *const u8, length: usize) {
        // SAFETY: the caller's promise that both have `length` sums; a map reads no factor.
        unsafe {
            (self.routines.apply)(&Run {
                rule: Rule::Map(self.combination),
                factors: ptr::null(),
                out: results,
                inputs: [results, others, others],
                length,
            });
        }
    }
}
