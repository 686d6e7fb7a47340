//! Setting each element of an output from the same element of its inputs.
//!
//! The routines take contiguous elements of one type. Where the operands are like that already,
//! a routine runs on their own memory. Otherwise they pass through buffers on the stack, a piece at
//! a time: gather, widen, apply, narrow, scatter.

use core::ptr;

use tilewise_core::{Element, Executor, Map, Result, TensorView, TensorViewMut};

use super::BLOCK;
use super::plane::{Buffer, Plane};
use super::routines::{Apply, Casts, Convert, Routines, Rule, Run};
use super::walk::{Block, Operand, Walk};

/// `out = function(inputs)`, element by element. Each input is broadcast to the output's shape.
///
/// ```
/// use tilewise_core::{Map, Serial, TensorView, TensorViewMut};
/// use tilewise_stage::vector;
///
/// let x = TensorView::new(&[1.0f32, 5.0, 3.0, 2.0], [2, 2]).finish()?;
/// let floor = TensorView::new(&[2.0, 4.0], [2]).finish()?;
/// let mut y = [0.0; 4];
/// let out = TensorViewMut::new(&mut y, [2, 2]).finish()?;
///
/// vector::map(out, Map::Max, &[x, floor], &Serial)?;
/// assert_eq!(y, [2.0, 5.0, 3.0, 4.0]);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
///
/// # Errors
///
/// If [`Map::check`] refuses the inputs, or one does not broadcast to the output's shape.
pub fn map<T: Element>(
    out: TensorViewMut<'_, T>,
    function: Map,
    inputs: &[TensorView<'_, T>],
    executor: &dyn Executor,
) -> Result<()> {
    function.check(inputs.len(), T::DTYPE)?;
    apply(
        out,
        Rule::Map(function),
        &[Element::ZERO; 2],
        inputs,
        executor,
    )
}

/// `y = function(y, others)`: a [`map`] whose first input is its output.
///
/// # Errors
///
/// As for [`map`].
pub fn map_in_place<T: Element>(
    y: TensorViewMut<'_, T>,
    function: Map,
    others: &[TensorView<'_, T>],
    executor: &dyn Executor,
) -> Result<()> {
    function.check(1 + others.len(), T::DTYPE)?;
    apply(
        y,
        Rule::Map(function),
        &[Element::ZERO; 2],
        others,
        executor,
    )
}

/// Applies a rule that is defined for `T`. If the rule takes one more input than `inputs` has, the
/// output is also its first input.
pub(super) fn apply<T: Element>(
    out: TensorViewMut<'_, T>,
    rule: Rule,
    factors: &[T::Acc; 2],
    inputs: &[TensorView<'_, T>],
    executor: &dyn Executor,
) -> Result<()> {
    let shape = out.shape();
    let mut operands = [Operand::of(&out); 4];
    let operands = &mut operands[..=rule.inputs()];
    for (operand, input) in operands.iter_mut().rev().zip(inputs.iter().rev()) {
        *operand = Operand::broadcast(input, shape)?;
    }
    // SAFETY: the operands are views of `T` of this shape, and the first is mutable.
    unsafe { Pipeline::rule::<T>(rule, factors).run(&shape, operands, executor) };
    Ok(())
}

/// What happens to the elements between the inputs and the output.
pub(super) struct Pipeline {
    /// Converts each input.
    before: Option<Convert>,
    /// The routine, its rule and its two factors.
    apply: Option<(Apply, Rule, *const u8)>,
    /// Converts the result.
    after: Option<Convert>,
    /// The bytes in an element at its widest.
    widest: usize,
}

// SAFETY: the factors are only read.
unsafe impl Sync for Pipeline {}

impl Pipeline {
    /// Copies the bits.
    pub(super) const COPY: Self = Self {
        before: None,
        apply: None,
        after: None,
        widest: 1,
    };

    /// Applies a rule to operands of type `T`. The factors must outlive the pipeline.
    #[inline]
    pub(super) fn rule<T: Element>(rule: Rule, factors: &[T::Acc; 2]) -> Self {
        let casts = Casts::of::<T>();
        Self {
            before: casts.widen,
            apply: Some((Routines::of::<T>().apply, rule, factors.as_ptr().cast())),
            after: casts.narrow,
            widest: size_of::<T::Acc>(),
        }
    }

    /// Converts from `T` to `U`.
    #[inline]
    pub(super) fn cast<T: Element, U: Element>() -> Self {
        if T::DTYPE == U::DTYPE {
            return Self::COPY;
        }
        let ([before, after], between) = Casts::of::<T>().route_to(Casts::of::<U>());
        Self {
            before,
            apply: None,
            after,
            widest: between.max(size_of::<U>()),
        }
    }

    /// Like [`run`](Self::run), for contiguous vectors. A short vector goes straight to the
    /// routine, without the cost of building a `Walk`.
    #[inline]
    pub(super) unsafe fn run_on_slices(
        &self,
        length: usize,
        operands: &[Operand],
        executor: &dyn Executor,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let input = |nth: usize| operands[nth.min(operands.len() - 1)].origin.cast_const();
            match (self.before, self.apply, self.after) {
                (Some(convert), None, None) | (None, None, Some(convert)) if length <= BLOCK => {
                    convert(operands[0].origin, input(1), length);
                }
                (None, Some((apply, rule, factors)), None) if length <= BLOCK => {
                    apply(&Run {
                        rule,
                        factors,
                        out: operands[0].origin,
                        inputs: [input(1), input(2), input(3)],
                        length,
                    });
                }
                _ => self.run(&[length], operands, executor),
            }
        }
    }

    /// Writes the first operand from the others.
    ///
    /// # Safety
    ///
    /// The operands must have this shape, and the types and the number that the pipeline is for.
    /// The first must be writable. Any other must be the same as it, or share no element with it.
    pub(super) unsafe fn run(
        &self,
        shape: &[usize],
        operands: &[Operand],
        executor: &dyn Executor,
    ) {
        if shape.contains(&0) {
            return;
        }
        let walk = Walk::new(shape, operands, BLOCK);
        let is_converted = self.before.is_some() || self.after.is_some();
        if self.apply.is_none() && !is_converted {
            // SAFETY: the caller's promise; the blocks share no element.
            return walk.for_each_block(BLOCK, executor, &|block| unsafe { copy(&walk, block) });
        }
        let piece = walk.piece(Buffer::BYTES / self.widest, is_converted);
        let inputs = operands.len() - 1;
        walk.for_each_block(BLOCK, executor, &|block| {
            // SAFETY: as above, and a piece that needs a buffer fits one.
            block.for_each_piece(piece, |piece| unsafe { self.run_piece(piece, inputs) });
        });
    }

    unsafe fn run_piece(&self, &Block { shape, ref planes }: &Block, inputs: usize) {
        let (out, length) = (planes[0], shape[0] * shape[1]);
        let mut buffers = [const { Buffer::new() }; 3];
        let (mut spare, mut staged) = (Buffer::new(), Buffer::new());
        let is_direct = out.is_packed(shape);
        let target = if is_direct { out.start } else { staged.start() };
        let mut sources = [ptr::null(); 3];
        // SAFETY: the promise of `run`.
        unsafe {
            if let (None, Some(convert), None) | (None, None, Some(convert)) =
                (self.apply, self.before, self.after)
            {
                convert(target, planes[1].gathered(shape, &mut spare), length);
            } else {
                for (nth, buffer) in buffers[..inputs].iter_mut().enumerate() {
                    let source = planes[1 + nth].converted(shape, self.before, buffer, &mut spare);
                    sources[nth..].fill(source);
                }
                let mut results = sources[0];
                if let Some((apply, rule, factors)) = self.apply {
                    let out = self.after.map_or(target, |_| spare.start());
                    apply(&Run {
                        rule,
                        factors,
                        out,
                        inputs: sources,
                        length,
                    });
                    results = out;
                }
                if let Some(convert) = self.after {
                    convert(target, results, length);
                }
            }
            if !is_direct {
                out.copy_from(Plane::packed(target, out.size, shape[1]), shape);
            }
        }
    }
}

/// Copies a block's second plane to its first, by the rules of [`Plane::copy_from`].
pub(super) unsafe fn copy(walk: &Walk, block: &Block) {
    /// The side of the squares in which a transposing copy proceeds.
    const SQUARE: usize = 16;
    let piece = if walk.is_transposing() {
        walk.rectangle(SQUARE * SQUARE)
    } else {
        block.shape
    };
    block.for_each_piece(piece, |piece| {
        // SAFETY: the caller's promise.
        unsafe { piece.planes[0].copy_from(piece.planes[1], piece.shape) };
    });
}
