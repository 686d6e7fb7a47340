//! A matrix as the writers see it. Its element type is hidden, so each is compiled only once.

use std::ops::Range;

use tilewise_core::{Element, Shape, WeightFormat};
use tilewise_sparse::{Format, SparseTensor, SparseView};

use super::error::Result;
use super::number::Number;
use super::scalar::Packed;

pub(super) struct Stored<'a> {
    /// The rows of a sparse `pattern` number all the axes but the last together.
    pub(super) shape: Shape,
    pub(super) pattern: Pattern<'a>,
    pub(super) values: Packed<'a>,
    /// The format of quantised weights, whose bytes the values then are. Only GGUF is given any.
    pub(super) blocks: Option<WeightFormat>,
}

/// Where the values belong.
#[derive(Clone, Copy)]
pub(super) enum Pattern<'a> {
    /// Everywhere, row by row.
    Dense,
    /// At these rows and columns, which are sorted.
    Coo(&'a [u32], &'a [u32]),
    /// By the offsets and the indices of CSR, CSC or BSR, whose blocks have the given size.
    Compressed(Format, &'a [u32], &'a [u32], (usize, usize)),
    /// On the diagonals with these offsets.
    Dia(&'a [i64]),
}

impl<'a> Stored<'a> {
    pub(super) fn new<T: Element>(shape: Shape, pattern: Pattern<'a>, values: &'a [T]) -> Self {
        let values = Packed::new(values);
        Self {
            shape,
            pattern,
            values,
            blocks: None,
        }
    }

    pub(super) fn sparse<T: Element>(shape: Shape, view: &'a SparseView<T>) -> Self {
        let lanes =
            |offsets, indices, block| Pattern::Compressed(view.format(), offsets, indices, block);
        let pattern = match view {
            SparseView::Coo(coo) => Pattern::Coo(coo.row_indices(), coo.column_indices()),
            SparseView::Csr(csr) => lanes(csr.offsets(), csr.indices(), (1, 1)),
            SparseView::Csc(csc) => lanes(csc.offsets(), csc.indices(), (1, 1)),
            SparseView::Bsr(bsr) => lanes(bsr.offsets(), bsr.indices(), bsr.block()),
            SparseView::Dia(dia) => Pattern::Dia(dia.offsets()),
            _ => unreachable!("no file holds another format"),
        };
        Self::new(shape, pattern, view.values())
    }

    /// The entries of COO or CSR row by row, or those of a dense matrix column by column.
    pub(super) fn entries(&self) -> impl Iterator<Item = (usize, usize, Number)> + Clone {
        let (height, width) = rows_and_columns(self.shape).unwrap_or_default();
        (0..self.values.numbers().len()).scan(0, move |row, nth| {
            let (row, col, place) = match self.pattern {
                Pattern::Coo(rows, cols) => (rows[nth] as usize, cols[nth] as usize, nth),
                Pattern::Compressed(_, offsets, cols, _) => {
                    let ends = offsets[*row + 1..].iter();
                    *row += ends.take_while(|&&end| end as usize <= nth).count();
                    (*row, cols[nth] as usize, nth)
                }
                _ => (
                    nth % height,
                    nth / height,
                    nth % height * width + nth / height,
                ),
            };
            Some((row, col, self.values.get(place)))
        })
    }

    /// An element of a square matrix that is COO, CSR or dense.
    pub(super) fn get(&self, row: usize, col: usize) -> Number {
        let search = |cols: &[u32], span: Range<usize>| {
            Some(span.start + cols[span].binary_search(&(col as u32)).ok()?)
        };
        let place = match self.pattern {
            Pattern::Coo(rows, cols) => {
                let start = |row| rows.partition_point(|&it| (it as usize) < row);
                search(cols, start(row)..start(row + 1))
            }
            Pattern::Compressed(_, offsets, cols, _) => {
                search(cols, offsets[row] as usize..offsets[row + 1] as usize)
            }
            _ => Some(row * self.shape.last().unwrap_or(&1) + col),
        };
        place.map_or(self.values.scalar.zero(), |place| self.values.get(place))
    }
}

/// The size of a tensor in text, where a vector is one column.
pub(super) fn rows_and_columns(shape: Shape) -> Result<(usize, usize)> {
    match *shape {
        [] => Ok((1, 1)),
        [rows] => Ok((rows, 1)),
        [rows, cols] => Ok((rows, cols)),
        _ => bail!("text cannot hold a {shape} tensor; use .npy"),
    }
}
