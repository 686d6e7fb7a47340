//! A product as the kernels take it.

use std::ops::Range;

use tilewise_core::{Channels, DType, Layout, Mnk, Shape};

use super::forms::Lines;
use super::integer::Quantization;
use super::{RawEpilogue, activation_code, check_epilogue};
use crate::device::Kernels;
use crate::runtime::Work;
use crate::tensor::{Axis, Operand, RawView, Walk};
use crate::{Error, Result};

/// One batch of products. The lines of `a` are its rows, and those of `b` its columns.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub(super) batch: usize,
    pub(super) size: Mnk,
    pub(super) a: Operand,
    pub(super) b: Operand,
    pub(super) c: Operand,
    pub(super) bias: Option<Operand>,
    pub(super) alpha: f64,
    pub(super) beta: f64,
    pub(super) activation: usize,
    pub(super) quantization: Quantization,
    /// For A and for B, whether what is made of the factor is kept from one product to the next.
    /// Of quantised weights, only the magnitudes are.
    pub(super) is_kept: [bool; 2],
}

/// The layouts of C, A and B, by NumPy's rules, as batches of matrices with the batch axes of C.
pub(super) fn align([c, a, b]: [Layout; 3]) -> Result<[Layout; 3]> {
    let mismatch = || -> Error {
        tilewise_core::Error::Product {
            a: a.shape(),
            b: b.shape(),
        }
        .into()
    };
    if a.rank() == 0 || b.rank() == 0 {
        return Err(mismatch());
    }
    let left = if a.rank() == 1 { insert_axis(a, 0)? } else { a };
    let right = if b.rank() == 1 { insert_axis(b, 1)? } else { b };
    let split = |layout: Layout| {
        let (shape, rank) = (layout.shape(), layout.rank());
        Shape::new(&shape[..rank - 2]).map(|batch| (batch, shape[rank - 2], shape[rank - 1]))
    };
    let ((a_batch, m, k), (b_batch, depth, n)) = (split(left)?, split(right)?);
    let batch = a_batch
        .broadcast_with(b_batch)
        .ok()
        .filter(|_| k == depth)
        .ok_or_else(mismatch)?;

    let kept = [(a.rank() > 1).then_some(m), (b.rank() > 1).then_some(n)];
    let expected = Shape::new(
        batch
            .iter()
            .copied()
            .chain(kept.into_iter().flatten())
            .collect::<Vec<_>>(),
    )?;
    let found = c.shape();
    let matrix_rank = expected.rank() - batch.rank();
    if expected.broadcast_with(found) != Ok(found) || !found.ends_with(&expected[batch.rank()..]) {
        Error::check_shape(expected, found)?;
    }
    let with_batch = |matrix: [usize; 2]| [&found[..found.rank() - matrix_rank], &matrix].concat();
    Ok([
        as_matrices(c, [a.rank(), b.rank()])?,
        left.broadcast(with_batch([m, k]))?,
        right.broadcast(with_batch([k, n]))?,
    ])
}

/// Gives a layout of the output's shape the axes that vectors among the factors leave out.
pub(super) fn as_matrices(mut layout: Layout, [a_rank, b_rank]: [usize; 2]) -> Result<Layout> {
    if b_rank == 1 {
        layout = insert_axis(layout, layout.rank())?;
    }
    if a_rank == 1 {
        layout = insert_axis(layout, layout.rank() - 1)?;
    }
    Ok(layout)
}

fn insert_axis(layout: Layout, axis: usize) -> Result<Layout> {
    let (mut shape, mut strides) = (layout.shape().to_vec(), layout.strides().to_vec());
    shape.insert(axis, 1);
    strides.insert(axis, 0);
    Ok(Layout::strided(shape, strides, layout.offset())?)
}

impl Problem {
    /// The problems that make up a product: one, unless it has batch axes that cannot be merged.
    /// They differ only in their addresses.
    pub(super) fn cover(
        work: &mut Work<'_>,
        [c, a, b]: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
    ) -> Result<Vec<Self>> {
        let [c_layout, a_layout, b_layout] = align([c.layout, a.layout, b.layout])?;
        let bias = epilogue.bias().unwrap_or(c);
        let bias_layout = as_matrices(
            bias.layout.broadcast(c.shape())?,
            [a.layout.rank(), b.layout.rank()],
        )?;
        let views = [
            (c, c_layout),
            (bias, bias_layout),
            (a, a_layout),
            (b, b_layout),
        ]
        .map(|(view, layout)| RawView { layout, ..view });
        work.device().require(Kernels::Dense, a.dtype)?;
        for view in &views {
            view.address(work)?;
        }

        let [c, bias, a, b] = views;
        let rank = c_layout.rank() - 2;
        let size = [rank, rank + 1].map(|axis| c_layout.shape()[axis]);
        check_epilogue(&epilogue, a.dtype.accumulator(), size)?;
        let mut walk = Walk::new(&views, if c_layout.is_empty() { 0 } else { rank });
        let mut batch = walk.take_longest(usize::MAX);
        let (mut rows, columns) = (
            Axis::of(&[c, bias, a], rank),
            Axis::of(&[c, bias, b], rank + 1),
        );
        let depth = Axis::of(
            &[
                RawView {
                    layout: a_layout.transposed(),
                    ..a
                },
                b,
            ],
            rank,
        );

        // Matrices that follow one another and share B are one tall matrix, unless scales count its rows.
        let scales = epilogue.requantization().map(|steps| steps.scales());
        if let [c, bias, a, 0] = batch.strides
            && !matches!(scales, Some(Channels::PerRow(_)))
            && let Some(tall) = (Axis {
                size: batch.size,
                strides: [c, bias, a],
            })
            .merged(rows)
        {
            (rows, batch) = (
                tall,
                Axis {
                    size: 1,
                    strides: [0; 4],
                },
            );
        }

        let output = |view: RawView<'_>, at: usize| {
            view.operand([batch.strides[at], rows.strides[at], columns.strides[at]])
        };
        let count = |size| Error::check_count("size of a matrix", size);
        let first = Self {
            batch: if c_layout.is_empty() { 0 } else { batch.size },
            size: Mnk::new(count(rows.size)?, count(columns.size)?, count(depth.size)?),
            c: output(c, 0)?,
            bias: epilogue.bias().map(|_| output(bias, 1)).transpose()?,
            a: a.operand([batch.strides[2], rows.strides[2], depth.strides[0]])?,
            b: b.operand([batch.strides[3], columns.strides[2], depth.strides[1]])?,
            alpha: epilogue.alpha().re,
            beta: epilogue.beta().re,
            activation: activation_code(&epilogue)?,
            quantization: Quantization::default(),
            is_kept: [false; 2],
        };
        let advanced = |[c, bias, a, b]: [isize; 4]| Self {
            c: first.c.advanced(c),
            bias: first.bias.map(|operand| operand.advanced(bias)),
            a: first.a.advanced(a),
            b: first.b.advanced(b),
            ..first
        };
        Ok(walk.offsets().map(advanced).collect())
    }

    /// `Cᵀ = Bᵀ·Aᵀ`.
    pub(super) fn transposed(self) -> Self {
        Self {
            size: Mnk::new(self.size.n, self.size.m, self.size.k),
            a: self.b,
            b: self.a,
            c: self.c.transposed(),
            bias: self.bias.map(Operand::transposed),
            is_kept: [self.is_kept[1], self.is_kept[0]],
            ..self
        }
    }

    /// The same product over `depth` steps of k from `start`.
    pub(super) fn depth_range(self, start: usize, depth: usize) -> Self {
        let advanced = |factor: Operand| factor.advanced(start as isize * factor.depth);
        Self {
            size: Mnk::new(self.size.m, self.size.n, depth),
            a: advanced(self.a),
            b: advanced(self.b),
            ..self
        }
    }

    /// The product for some `rows` and `columns` of one `matrix` of the batch.
    pub(super) fn part(self, matrix: usize, rows: Range<usize>, columns: Range<usize>) -> Self {
        let from = |mut operand: Operand, line: usize, depth: usize| {
            let steps = [matrix, line, depth].into_iter().zip(operand.strides());
            operand = operand.advanced(steps.map(|(count, stride)| count as isize * stride).sum());
            operand.batch = 0;
            operand
        };
        Self {
            batch: 1,
            size: Mnk::new(rows.len(), columns.len(), self.size.k),
            a: from(self.a, rows.start, 0),
            b: from(self.b, columns.start, 0),
            c: from(self.c, rows.start, columns.start),
            bias: self.bias.map(|bias| from(bias, rows.start, columns.start)),
            ..self
        }
    }

    /// The same product with no epilogue, whose sums go to `c`.
    pub(super) fn plain(self, c: Operand) -> Self {
        Self {
            c,
            bias: None,
            alpha: 1.0,
            beta: 0.0,
            activation: 0,
            quantization: Quantization::default(),
            ..self
        }
    }

    /// The type of both factors, or that of the sums if theirs differ.
    pub(super) fn dtype(&self) -> DType {
        if self.a.dtype == self.b.dtype {
            self.a.dtype
        } else {
            self.real()
        }
    }

    /// Whether a factor is quantised.
    pub(super) fn has_blocks(&self) -> bool {
        self.a.format.or(self.b.format).is_some()
    }

    /// How many blocks of this size cover all the outputs.
    pub(super) fn blocks(&self, block: Mnk) -> usize {
        let Mnk { m, n, .. } = self.size;
        (m.div_ceil(block.m) * n.div_ceil(block.n)).saturating_mul(self.batch)
    }

    /// The type of the sums.
    pub(super) fn real(&self) -> DType {
        self.a.dtype.accumulator()
    }

    /// The rows of A and the columns of B.
    pub(super) fn lines(&self) -> [Lines; 2] {
        [(self.a, self.size.m), (self.b, self.size.n)].map(|(operand, count)| Lines {
            operand,
            matrices: if operand.batch == 0 { 1 } else { self.batch },
            count,
            depth: self.size.k,
        })
    }
}
