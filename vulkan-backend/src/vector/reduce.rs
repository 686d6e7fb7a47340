//! Reductions, along an axis or over all elements. Each is one pass of `reduce.comp`, and a second
//! over the results of its slices if the first was cut.

use tilewise_core::{Element, Reduction, Shape, c64};

use super::coefficient::scalar_address;
use super::{Function, INVOCATIONS, Matrices, UNROLL};
use crate::runtime::{Groups, Work};
use crate::shader::{self, Arguments};
use crate::tensor::{Axis, Operand, RawView, Walk, check_stride};
use crate::{Device, DeviceInfo, Error, Result, TensorViewExpand, TensorViewExpandMut};

/// Enough workgroups on each compute unit to keep its loads in flight.
const GROUPS_PER_UNIT: usize = 8;
/// The most loop iterations (turns) of one lane in a slice. Each adds `UNROLL` terms to a sum, so a
/// sum has at most 512.
const MOST_TURNS: usize = 128;
/// A second launch takes about as long as this many turns.
const TURNS_OF_A_LAUNCH: usize = 4;
/// Teams that read side by side where memory runs across the lines: 512 bytes of `f32`.
const MOST_TEAMS_ABREAST: usize = 32;

/// Numbered as in `reduce.comp`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fold {
    Sum,
    Min,
    Max,
    AbsSum,
    Dot,
    Squares,
    Root,
    ModulusSum,
    ComplexSum,
    ComplexDot,
    Pair,
}

impl Fold {
    /// The fold that combines the results of this fold's slices.
    fn finish(self) -> Self {
        match self {
            Self::Min | Self::Max => self,
            Self::Squares => Self::Root,
            Self::ComplexSum | Self::ComplexDot => Self::Pair,
            _ => Self::Sum,
        }
    }

    /// The sums that each slice leaves.
    fn width(self) -> usize {
        match self.finish() {
            Self::Root | Self::Pair => 4,
            _ => 1,
        }
    }
}

macro_rules! sums {
    ($($(#[$doc:meta])* $name:ident: $fold:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<'r, 'x, T: Element>(
            &self,
            result: impl Into<TensorViewExpandMut<'r, T::Acc>>,
            x: impl Into<TensorViewExpand<'x, T>>,
        ) -> Result<()> {
            self.sum_raw(result.into().raw(), Fold::$fold, [x.into().raw(); 2])
        }
    )*};
}

/// Reductions, which give the same bits on every run. Each fails unless all operands are on this
/// device and it has kernels for the type. A `result` must have one element.
#[allow(
    clippy::missing_errors_doc,
    reason = "the block's documentation covers them"
)]
impl Device {
    /// Folds `x` along `axis` into `out`, which must have the shape of `x` without that axis. A
    /// minimum or maximum also fails if the axis has no elements.
    pub fn reduce<'o, 'x, T: Element>(
        &self,
        out: impl Into<TensorViewExpandMut<'o, T::Acc>>,
        reduction: Reduction,
        x: impl Into<TensorViewExpand<'x, T>>,
        axis: usize,
    ) -> Result<()> {
        self.reduce_raw(out.into().raw(), reduction, x.into().raw(), axis)
    }

    sums! {
        /// The sum of the elements.
        sum: Sum;
        /// The sum of the elements' magnitudes: the 1-norm.
        abs_sum: AbsSum;
        /// The Euclidean length. It is right even where the elements' squares overflow or vanish.
        norm: Squares;
    }

    /// The sum of the products of the elements of two tensors of one shape. Complex elements of `x`
    /// are conjugated.
    pub fn dot<'r, 'x, 'y, T: Element>(
        &self,
        result: impl Into<TensorViewExpandMut<'r, T::Acc>>,
        x: impl Into<TensorViewExpand<'x, T>>,
        y: impl Into<TensorViewExpand<'y, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        self.sum_raw(result.into().raw(), Fold::Dot, [x.raw(), y.raw()])
    }

    /// As [`reduce`](Self::reduce). `out` must have the accumulator type of `x`.
    pub(crate) fn reduce_raw(
        &self,
        out: RawView<'_>,
        reduction: Reduction,
        x: RawView<'_>,
        axis: usize,
    ) -> Result<()> {
        let mut work = self.work();
        work.reduce(out, reduction, x, axis)?;
        work.queue()
    }

    /// One of the sums over all elements. Only a dot product reads the second view, and `result`
    /// must have the views' accumulator type.
    pub(crate) fn sum_raw(
        &self,
        result: RawView<'_>,
        fold: Fold,
        views: [RawView<'_>; 2],
    ) -> Result<()> {
        Error::check_shape(views[0].shape(), views[1].shape())?;
        let mut work = self.work();
        scalar_address(result, &mut work)?;
        match result.dtype.is_complex() {
            true => work.complex_total(result, fold, views),
            false => work.total(result, fold, views),
        }?;
        work.queue()
    }
}

impl Work<'_> {
    /// Adds a sum over all the elements of real views, which goes to the origin of `result`.
    pub(super) fn total(
        &mut self,
        result: RawView<'_>,
        fold: Fold,
        views: [RawView<'_>; 2],
    ) -> Result<()> {
        let target = Operand::rows(result.address(self)?, result.dtype, [0, 0]);
        self.barrier();
        let passes: Vec<_> = Matrices::cover(self, views)?
            .into_iter()
            .map(|matrices| Pass::new(self.device().info(), fold, matrices, Extent::Matrix))
            .collect();

        let width = fold.width();
        let sums_of = |pass: &Pass| width * pass.tasks * pass.slices;
        let count = Error::check_count("number of partial sums", passes.iter().map(sums_of).sum())?;
        if count == 1 {
            return passes[0].launch(self, target);
        }
        let start = self.scratch(count, result.dtype.size())?;
        let partial_sums = Operand::rows(start, result.dtype, [0, 0]);
        let mut next = partial_sums;
        for pass in &passes {
            (next.batch, next.depth) = ((width * pass.slices) as isize, width as isize);
            pass.launch(self, next)?;
            next = next.advanced(sums_of(pass) as isize);
        }
        let all = Matrices {
            operands: [partial_sums; 2],
            batch: 1,
            lines: 1,
            depth: count,
        };
        Pass::finish(self, fold, all, target)
    }

    /// Adds a reduction along an axis, as [`Device::reduce_raw`] takes it.
    pub(crate) fn reduce(
        &mut self,
        out: RawView<'_>,
        reduction: Reduction,
        x: RawView<'_>,
        axis: usize,
    ) -> Result<()> {
        let (shape, dtype, rank) = (x.shape(), x.dtype, x.layout.rank());
        let &length = (shape.get(axis)).ok_or(tilewise_core::Error::NoSuchAxis { axis, rank })?;
        let kept = Shape::new([&shape[..axis], &shape[axis + 1..]].concat())?;
        Error::check_shape(kept, out.shape())?;
        reduction.check(length, dtype)?;
        let fold = match reduction {
            Reduction::Sum => Fold::Sum,
            Reduction::Min => Fold::Min,
            Reduction::Max => Fold::Max,
            _ => {
                let operation = reduction.name();
                return Err(tilewise_core::Error::Undefined { operation, dtype }.into());
            }
        };
        self.admit(&[x, out])?;
        if x.layout.is_empty() {
            return self.map(out, Function::Fill(c64::ZERO), &[]);
        } else if dtype.is_complex() {
            return self.complex_sums(out, x, axis);
        }

        let depth = Axis {
            size: Error::check_count("size of an axis", length)?,
            strides: [Axis::of(&[x], axis).strides[0], 0],
        };
        let layout = x.layout.select(axis, 0)?;
        let mut walk = Walk::new(&[RawView { layout, ..x }, out], rank - 1);
        let [batch, lines] = walk.take_matrix();
        Error::check_count("size of an axis", lines.size)?;
        let [source, target] = Operand::walking(&[x, out], [batch, lines, depth])?;

        self.barrier();
        for [from, to] in walk.offsets() {
            let matrices = Matrices {
                operands: [source.advanced(from); 2],
                batch: batch.size,
                lines: lines.size,
                depth: length,
            };
            self.fold_lines(fold, matrices, target.advanced(to))?;
        }
        Ok(())
    }

    fn fold_lines(&mut self, fold: Fold, matrices: Matrices<2>, target: Operand) -> Result<()> {
        let pass = Pass::new(self.device().info(), fold, matrices, Extent::Line);
        if pass.slices == 1 {
            return pass.launch(self, target);
        }
        let (real, line) = (matrices.real(), pass.slices.next_multiple_of(4));
        let matrix = matrices.lines * line;
        check_stride(matrix as isize, real)?;
        let start = self.scratch(matrices.batch * matrix, real.size())?;
        let partial_results = Operand::rows(start, real, [matrix, line]);
        pass.launch(self, partial_results)?;
        let slices = Matrices {
            operands: [partial_results; 2],
            depth: pass.slices,
            ..matrices
        };
        Pass::finish(self, fold, slices, target)
    }
}

/// What is folded into one result.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Line,
    Matrix,
}

/// One launch of `reduce.comp`, which says what tasks, teams and slices are.
struct Pass {
    fold: Fold,
    matrices: Matrices<2>,
    extent: Extent,
    along_depth: bool,
    tasks: usize,
    lanes: usize,
    /// The turns that one team would take over a whole task.
    turns: usize,
    slices: usize,
}

impl Pass {
    /// Gives a task the lanes that its length can keep busy, and cuts it into the slices that fill
    /// the device, or into more where its sums would otherwise be too long.
    fn new(device: &DeviceInfo, fold: Fold, matrices: Matrices<2>, extent: Extent) -> Self {
        let Matrices { lines, depth, .. } = matrices;
        let along_depth = extent == Extent::Matrix || matrices.operands[0].runs_along_depth();
        let (matrix_tasks, steps, teams_abreast) = match (extent, along_depth) {
            (Extent::Matrix, _) => (1, matrices.quads(), 1),
            (Extent::Line, true) => (lines, depth.div_ceil(4), 1),
            (Extent::Line, false) => {
                let quads = lines.div_ceil(4);
                let abreast = quads.min(MOST_TEAMS_ABREAST).next_power_of_two();
                (quads, depth, abreast)
            }
        };
        let lanes = (steps.div_ceil(UNROLL).next_power_of_two()).min(INVOCATIONS / teams_abreast);
        let mut pass = Self {
            fold,
            matrices,
            extent,
            along_depth,
            tasks: matrices.batch * matrix_tasks,
            lanes,
            turns: steps.div_ceil(UNROLL * lanes),
            slices: 1,
        };
        if pass.turns > TURNS_OF_A_LAUNCH {
            let to_fill = (GROUPS_PER_UNIT * device.compute_units() / pass.groups()).max(1);
            pass.slices = to_fill.clamp(pass.turns.div_ceil(MOST_TURNS), pass.turns);
        }
        pass
    }

    /// Folds the lines of `results`, which the slices of a pass with `fold` have left.
    fn finish(
        work: &mut Work<'_>,
        fold: Fold,
        results: Matrices<2>,
        target: Operand,
    ) -> Result<()> {
        let pass = Self::new(work.device().info(), fold.finish(), results, Extent::Line);
        work.barrier();
        Self { slices: 1, ..pass }.launch(work, target)
    }

    /// The workgroups for one slice of every task.
    fn groups(&self) -> usize {
        self.tasks.div_ceil(INVOCATIONS / self.lanes)
    }

    /// Runs beside the launches since the last barrier.
    fn launch(&self, work: &mut Work<'_>, target: Operand) -> Result<()> {
        let (matrices, [x, y]) = (self.matrices, self.matrices.operands);
        let kernel = matrices
            .kernel(&shader::TENSOR_REDUCE, self.fold as usize)
            .with([(self.extent == Extent::Matrix).into()])
            .with([x.access(self.along_depth)?, y.access(self.along_depth)?]);
        let operands = [target, x, y];
        let arguments = Arguments::new()
            .counts([self.tasks, self.slices, self.lanes.ilog2() as usize])
            .addresses(operands.map(|operand| operand.address))
            .strides(operands.iter().flat_map(Operand::strides))
            .counts([matrices.lines, matrices.depth]);
        let loads = self.turns.div_ceil(self.slices) * INVOCATIONS * UNROLL * 4;
        let groups = Groups::heavy(self.groups() * self.slices, [loads, Groups::LOAD]);
        work.launch_beside(&kernel, groups, arguments)
    }
}
