//! Walking several tensors of one shape together, in rectangular blocks.
//!
//! The axes are sorted by the first operand's strides and merged where every operand allows it, so
//! tensors that are contiguous in the same order become one long row. The two innermost axes are
//! cut into blocks. Any block can be found from its number, so threads can take them in any order.

use core::ptr;

use tilewise_core::{Buffer as Borrow, Element, Executor, Layout, Result, Shape, TensorViewBase};

use super::plane::Plane;
use super::share;

/// An output and three inputs.
const OPERANDS: usize = 4;

/// A view whose element type has been forgotten.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// The address of the element whose coordinates are all zero.
    pub(super) origin: *mut u8,
    /// In bytes.
    pub(super) strides: [isize; Shape::MAX_RANK],
    /// The bytes in one element.
    pub(super) size: usize,
}

impl Operand {
    pub(super) const NONE: Self = Self {
        origin: ptr::null_mut(),
        strides: [0; Shape::MAX_RANK],
        size: 0,
    };

    /// The operand for a view. Its elements may be written only if the view is mutable.
    #[inline]
    pub(super) fn of<B: Borrow>(view: &TensorViewBase<B>) -> Self {
        Self::new(view.as_ptr().cast(), view.layout(), size_of::<B::Element>())
    }

    /// The view, repeated to fill `shape`.
    #[inline]
    pub(super) fn broadcast<B: Borrow>(view: &TensorViewBase<B>, shape: Shape) -> Result<Self> {
        let size = size_of::<B::Element>();
        Self::repeated(view.as_ptr().cast(), view.layout(), size, &shape)
    }

    /// The part of [`broadcast`](Self::broadcast) that is compiled only once.
    #[inline(never)]
    fn repeated(origin: *const u8, layout: &Layout, size: usize, shape: &Shape) -> Result<Self> {
        Ok(Self::new(origin, &layout.broadcast(shape)?, size))
    }

    /// One value at every coordinate.
    #[inline]
    pub(super) fn constant<T: Element>(value: &T) -> Self {
        Self {
            origin: ptr::from_ref(value).cast_mut().cast(),
            size: size_of::<T>(),
            ..Self::NONE
        }
    }

    /// A contiguous vector.
    #[inline]
    pub(super) fn run<T>(start: *const T) -> Self {
        Self {
            origin: start.cast_mut().cast(),
            strides: [size_of::<T>() as isize; Shape::MAX_RANK],
            size: size_of::<T>(),
        }
    }

    fn new(origin: *const u8, layout: &Layout, size: usize) -> Self {
        let mut strides = [0; Shape::MAX_RANK];
        for (bytes, stride) in strides.iter_mut().zip(layout.strides()) {
            // An axis with one element may have any stride, which is never taken.
            *bytes = stride.wrapping_mul(size as isize);
        }
        Self {
            origin: origin.cast_mut(),
            strides,
            size,
        }
    }

    /// The operand whose axes are this one's from `first` on.
    pub(super) fn skipping(mut self, first: usize) -> Self {
        self.strides.copy_within(first.., 0);
        self
    }

    /// The operand that lacks one axis.
    pub(super) fn without(mut self, axis: usize) -> Self {
        self.strides.copy_within(axis + 1.., axis);
        self
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [isize; OPERANDS],
}

impl Axis {
    const UNIT: Self = Self {
        size: 1,
        strides: [0; OPERANDS],
    };

    /// How far apart an operand's neighbours lie, for ordering the axes. A stride of zero counts as
    /// the furthest, since a repeated element has no memory to walk along.
    fn distance(&self, operand: usize) -> usize {
        self.strides[operand].unsigned_abs().wrapping_sub(1)
    }

    fn is_continued_by(&self, outer: &Self) -> bool {
        let mut pairs = self.strides.iter().zip(outer.strides);
        pairs.all(|(stride, outer)| stride.checked_mul(self.size as isize) == Some(outer))
    }
}

/// The same rectangle of every operand.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) shape: [usize; 2],
    pub(super) planes: [Plane; OPERANDS],
}

impl Block {
    /// One row of contiguous operands.
    #[inline]
    pub(super) fn run(length: usize, operands: &[Operand]) -> Self {
        let mut planes = [Plane::packed(ptr::null_mut(), 0, 0); OPERANDS];
        for (plane, operand) in planes.iter_mut().zip(operands) {
            *plane = Plane::packed(operand.origin, operand.size, length);
        }
        Self {
            shape: [1, length],
            planes,
        }
    }

    /// Calls `work` on each piece of at most this many rows and columns.
    #[inline]
    pub(super) fn for_each_piece(&self, [rows, columns]: [usize; 2], mut work: impl FnMut(&Self)) {
        let mut piece = *self;
        let mut row = 0;
        while row < self.shape[0] {
            let mut column = 0;
            while column < self.shape[1] {
                piece.shape = [
                    rows.min(self.shape[0] - row),
                    columns.min(self.shape[1] - column),
                ];
                for (part, whole) in piece.planes.iter_mut().zip(&self.planes) {
                    part.start = whole.at(row, column).start;
                }
                work(&piece);
                column += columns;
            }
            row += rows;
        }
    }
}

/// The merged axes of some operands, and the blocks that they are cut into.
pub(super) struct Walk {
    /// Innermost first. Those beyond the rank have one element.
    axes: [Axis; Shape::MAX_RANK],
    /// The first block's planes.
    planes: [Plane; OPERANDS],
    /// Whether some operand has its smallest stride down the rows of a block, not along them, so
    /// that walking a row crosses its cache lines.
    is_transposing: bool,
    /// The rows and columns of a whole block.
    block: [usize; 2],
}

impl Walk {
    /// Blocks have at most `capacity` elements. The shape must not be empty.
    pub(super) fn new(shape: &[usize], operands: &[Operand], capacity: usize) -> Self {
        let (mut axes, rank) = merged_axes(shape, operands);
        // If an input has its smallest stride on another axis, that axis goes second, so that a
        // block uses whole cache lines of that input too.
        let closer = |operand| {
            let closest = (0..rank).min_by_key(|&axis| axes[axis].distance(operand))?;
            (closest > 0 && axes[0].strides[operand] != 0).then_some(closest)
        };
        let closer = (1..operands.len()).find_map(closer);
        if let Some(axis) = closer {
            axes.swap(1, axis);
        }
        let mut planes = Block::run(0, operands).planes;
        for (operand, plane) in planes.iter_mut().enumerate() {
            plane.strides = [axes[1].strides[operand], axes[0].strides[operand]];
        }
        let mut walk = Self {
            axes,
            planes,
            is_transposing: closer.is_some(),
            block: [1, 1],
        };
        walk.resize(capacity);
        walk
    }

    /// Makes the blocks as large as they can be with at most `capacity` elements.
    pub(super) fn resize(&mut self, capacity: usize) {
        self.block = self.rectangle(capacity);
    }

    /// The rows and columns of a rectangle of at most `capacity` elements.
    pub(super) fn rectangle(&self, capacity: usize) -> [usize; 2] {
        let [rows, mut columns] = [self.axes[1].size, self.axes[0].size.min(capacity)];
        if self.is_transposing {
            let side = 1 << (capacity.ilog2() / 2);
            columns = columns.min(capacity / rows.min(side));
        }
        [rows.min(capacity / columns), columns]
    }

    /// The pieces in which routines take a block: whole rows as they lie, if those are long and
    /// contiguous and `is_converted` is false, and otherwise what a buffer of `capacity` holds.
    pub(super) fn piece(&self, capacity: usize, is_converted: bool) -> [usize; 2] {
        /// A row of this many elements is long enough to be worth a routine call of its own.
        const LONG: usize = 64;
        let is_run = |plane: &Plane| plane.strides[1] == plane.size as isize;
        if !is_converted && self.block[1] >= LONG && self.planes.iter().all(is_run) {
            [1, self.block[1]]
        } else {
            self.rectangle(capacity)
        }
    }

    pub(super) fn is_transposing(&self) -> bool {
        self.is_transposing
    }

    /// The size of the innermost axis, and an operand's stride along it.
    pub(super) fn row(&self, operand: usize) -> (usize, isize) {
        (self.axes[0].size, self.axes[0].strides[operand])
    }

    /// The elements in a whole block.
    pub(super) fn block_len(&self) -> usize {
        self.block[0] * self.block[1]
    }

    /// The number of blocks.
    pub(super) fn blocks(&self) -> usize {
        self.steps()
            .map(|(axis, step)| axis.size.div_ceil(step))
            .product()
    }

    /// The block with this number.
    pub(super) fn block(&self, mut number: usize) -> Block {
        let (mut shape, mut planes) = (self.block, self.planes);
        for (nth, (axis, step)) in self.steps().enumerate() {
            if number == 0 {
                break;
            }
            let count = axis.size.div_ceil(step);
            let first = number % count * step;
            number /= count;
            for (plane, stride) in planes.iter_mut().zip(axis.strides) {
                *plane = plane.offset(first as isize * stride);
            }
            if nth < 2 {
                shape[1 - nth] = step.min(axis.size - first);
            }
        }
        Block { shape, planes }
    }

    /// Calls `work` on every block. A thread takes about `batch` elements at a time.
    pub(super) fn for_each_block(
        &self,
        batch: usize,
        executor: &dyn Executor,
        work: &(dyn Fn(&Block) + Sync),
    ) {
        let blocks = self.blocks();
        if blocks == 1 {
            return work(&self.block(0));
        }
        let batch = (batch / self.block_len()).max(1);
        share(executor, blocks.div_ceil(batch), &|nth| {
            for number in nth * batch..blocks.min((nth + 1) * batch) {
                work(&self.block(number));
            }
        });
    }

    /// Each axis that has several elements, with the size of a block along it.
    fn steps(&self) -> impl Iterator<Item = (&Axis, usize)> {
        let step = |nth| if nth < 2 { self.block[1 - nth] } else { 1 };
        let axes = self.axes.iter().take_while(|axis| axis.size > 1);
        axes.enumerate().map(move |(nth, axis)| (axis, step(nth)))
    }
}

/// The axes that have several elements, innermost first, and how many there are.
fn merged_axes(shape: &[usize], operands: &[Operand]) -> ([Axis; Shape::MAX_RANK], usize) {
    let mut sorted = [Axis::UNIT; Shape::MAX_RANK];
    let mut count = 0;
    for (nth, &size) in shape
        .iter()
        .enumerate()
        .rev()
        .filter(|&(_, &size)| size > 1)
    {
        sorted[count].size = size;
        for (stride, operand) in sorted[count].strides.iter_mut().zip(operands) {
            *stride = operand.strides[nth];
        }
        for place in (0..count).rev() {
            if sorted[place].distance(0) > sorted[place + 1].distance(0) {
                sorted.swap(place, place + 1);
            }
        }
        count += 1;
    }
    let mut merged = [Axis::UNIT; Shape::MAX_RANK];
    let mut rank = 0;
    for axis in &sorted[..count] {
        if rank > 0 && merged[rank - 1].is_continued_by(axis) {
            merged[rank - 1].size *= axis.size;
        } else {
            merged[rank] = *axis;
            rank += 1;
        }
    }
    (merged, rank)
}
