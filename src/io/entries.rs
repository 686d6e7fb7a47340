//! A file's entries on their way into a matrix.
//!
//! Their element type is hidden behind [`Values`], so each reader is compiled only once.

use std::any::Any;

use bytemuck::Pod;
use tilewise_core::{
    DType, Element, Executor, ScopedThreads, Shape, Tensor, TensorView, with_dtype, zeroed_vec,
};
use tilewise_sparse::{Coo, Csr, SparseTensor, is_hypersparse};

use super::error::Result;
use super::job::Job;
use super::matrix::Matrix;
use super::memory::{Limit, grow, volume};
use super::number::Number;
use super::scalar::{Packed, Scalar};
use super::warning::Warnings;

/// Fewer entries than this do not repay starting a thread.
const ENTRIES_PER_THREAD: usize = 1 << 16;

/// A vector of any element type.
pub(super) trait Values: Any + Send {
    fn packed(&self) -> Packed<'_>;

    /// Makes room for `more` values, on the way to at most `total`.
    fn grow(&mut self, more: usize, total: usize) -> Result<()>;

    fn clear(&mut self);

    fn get(&self, place: usize) -> Number;

    fn push(&mut self, number: Number, warnings: &mut Warnings) -> Result<()>;

    /// Appends values of any type, converting them if it is another.
    fn append(&mut self, more: Packed, warnings: &mut Warnings) -> Result<()>;
}

impl<T: Element> Values for Vec<T> {
    fn packed(&self) -> Packed<'_> {
        Packed::new(self)
    }

    fn grow(&mut self, more: usize, total: usize) -> Result<()> {
        grow(self, more, total)
    }

    fn clear(&mut self) {
        Vec::clear(self);
    }

    fn get(&self, place: usize) -> Number {
        Number::of(self[place])
    }

    fn push(&mut self, number: Number, warnings: &mut Warnings) -> Result<()> {
        Vec::push(self, number.to_element(warnings)?);
        Ok(())
    }

    fn append(&mut self, more: Packed, warnings: &mut Warnings) -> Result<()> {
        if more.scalar.name != Scalar::of(T::DTYPE).name {
            let push = |number| Values::push(self, number, warnings);
            return more.numbers().try_for_each(push);
        }
        let stored = more.bytes.chunks_exact(size_of::<T>());
        self.extend(stored.map(bytemuck::pod_read_unaligned::<T>));
        Ok(())
    }
}

/// How values find their places in a matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// Every element is given, and the last axis varies fastest.
    RowMajor,
    /// Every element is given, and the first axis varies fastest.
    ColumnMajor,
    /// Each value has a column on the last axis, and a row that numbers the other axes together.
    Coordinates,
}

impl Layout {
    /// Where the element at `index` lies among those of a dense array of `shape`.
    pub(super) fn place(self, shape: &[usize], index: &[usize]) -> usize {
        let step = |place, (len, index): (&usize, &usize)| place * len + index;
        match self {
            Self::ColumnMajor => shape.iter().zip(index).rfold(0, step),
            _ => shape.iter().zip(index).fold(0, step),
        }
    }

    /// The bytes that each entry takes until it is in a matrix, copies included.
    pub(super) fn entry_bytes(self, dtype: DType) -> usize {
        match self {
            Self::RowMajor => dtype.size(),
            Self::ColumnMajor => 2 * dtype.size(),
            Self::Coordinates => 2 * (size_of::<u32>() + dtype.size()),
        }
    }
}

/// Values in the order of the file. Only those with [`Layout::Coordinates`] have rows and columns,
/// which the reader has checked against the shape.
pub(super) struct Entries {
    pub(super) layout: Layout,
    pub(super) dtype: DType,
    pub(super) rows: Vec<u32>,
    pub(super) cols: Vec<u32>,
    pub(super) values: Box<dyn Values>,
}

impl Entries {
    pub(super) fn new(dtype: DType, layout: Layout) -> Self {
        Self {
            layout,
            dtype,
            rows: Vec::new(),
            cols: Vec::new(),
            values: with_dtype!(dtype, T => Box::new(Vec::<T>::new())),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.values.packed().numbers().len()
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.rows.iter().copied().zip(self.cols.iter().copied())
    }

    /// Makes room for `more` entries, on the way to at most `total`.
    pub(super) fn grow(&mut self, more: usize, total: usize) -> Result<()> {
        if self.layout == Layout::Coordinates {
            grow(&mut self.rows, more, total)?;
            grow(&mut self.cols, more, total)?;
        }
        self.values.grow(more, total)
    }

    pub(super) fn push_position(&mut self, row: u32, col: u32) {
        self.rows.push(row);
        self.cols.push(col);
    }

    /// Makes the matrix, in which entries at one position are summed. The sparse formats have two
    /// axes, so any other `shape` gives a dense tensor. `T` must be the entries' type.
    pub(super) fn into_matrix<T: Element>(self, shape: Shape, job: &Job) -> Result<Matrix<T>> {
        let values: Box<dyn Any> = self.values;
        let mut values: Vec<T> = *values.downcast().expect("the values were read as `T`");
        if self.layout != Layout::Coordinates {
            return dense(values, shape, self.layout).map(Matrix::Dense);
        }
        // SciPy lets its values run on past the last row.
        values.truncate(self.rows.len());
        let size = admit(&shape, values.len() as u64, T::DTYPE, job.limit)?;
        if shape.rank() == 2 && !is_hypersparse(size.0, values.len()) {
            return csr(size, self.rows, self.cols, values, job.threads).map(Matrix::Sparse);
        }
        let coo = Coo::new(size, self.rows, self.cols, values)?;
        Ok(match shape.rank() {
            2 => Matrix::Hypersparse(coo.to_coo()?),
            _ => Matrix::Dense(coo.to_dense()?.reshaped(shape)?),
        })
    }
}

/// Refuses `count` coordinates unless they and their array of `shape` fit. Returns how many rows
/// and columns they have.
pub(super) fn admit(
    shape: &[usize],
    count: u64,
    dtype: DType,
    limit: Limit,
) -> Result<(usize, usize)> {
    let result = match *shape {
        [rows, _] if is_hypersparse(rows, count as usize) => (0, 0),
        [rows, _] => (rows as u64, size_of::<u32>()),
        _ => (volume(shape), dtype.size()),
    };
    limit.admit(&[(count, Layout::Coordinates.entry_bytes(dtype)), result])?;
    let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
    match count.max(cols as u64).max(volume(leading)) {
        ..=0xFFFF_FFFF => Ok((volume(leading) as usize, cols)),
        large => bail!(
            Unsupported,
            "{large} is beyond the 32-bit indices of a file's matrix"
        ),
    }
}

fn dense<T: Element>(values: Vec<T>, shape: Shape, layout: Layout) -> Result<Tensor<T>> {
    if layout == Layout::RowMajor || shape.iter().filter(|&&len| len != 1).count() <= 1 {
        return Ok(Tensor::from_vec(values, shape)?);
    }
    let axes: Vec<_> = (0..shape.rank()).rev().collect();
    let reversed: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
    let view = TensorView::new(&values[..], reversed).finish()?;
    Ok(Tensor::from_view(view.permuted(axes)?)?)
}

/// Unlike a conversion from COO, this consumes the arrays: they become the result's if they are
/// sorted by rows, and otherwise each is freed as soon as it is moved.
fn csr<T: Element>(
    size: (usize, usize),
    mut rows: Vec<u32>,
    mut cols: Vec<u32>,
    mut values: Vec<T>,
    threads: usize,
) -> Result<Csr<T>> {
    // Where each row ends, and last the number of entries.
    let mut offsets = zeroed_vec::<u32>(size.0 + 1)?;
    rows.iter().for_each(|&row| offsets[row as usize] += 1);
    (1..=size.0).for_each(|row| offsets[row] += offsets[row - 1]);
    if rows.is_sorted() {
        offsets.rotate_right(1);
        offsets[0] = 0;
    } else {
        // Each row's end counts down to its start, and gives its entries their places on the way.
        for row in rows.iter_mut().rev() {
            offsets[*row as usize] -= 1;
            *row = offsets[*row as usize];
        }
        let executor = ScopedThreads::new(threads.min(1 + rows.len() / ENTRIES_PER_THREAD));
        let (mut first, mut second) = (Ok(()), Ok(()));
        let moves: [&mut (dyn FnMut() + Send); 2] =
            [&mut || first = scatter(&mut values, &rows), &mut || {
                second = scatter(&mut cols, &rows);
            }];
        (&executor as &dyn Executor).for_each(moves.into_iter(), |job| job());
        first.and(second)?;
    }
    Ok(Csr::from_unsorted(size, offsets, cols, values)?)
}

fn scatter<E: Pod>(items: &mut Vec<E>, places: &[u32]) -> Result<()> {
    let mut moved = zeroed_vec(items.len())?;
    for (&item, &place) in items.iter().zip(places) {
        moved[place as usize] = item;
    }
    *items = moved;
    Ok(())
}
