//! A file's entries on their way into a matrix.
//!
//! Their element type is hidden behind [`Values`], so each reader is compiled only once.

use std::any::Any;

use bytemuck::Zeroable;
use tilewise_core::{
    DType, Element, Quantized, ScopedThreads, Shape, Tensor, TensorView, with_dtype, zeroed_vec,
};
use tilewise_sparse::{Coo, Csr, SparseError, SparseTensor, is_hypersparse};

use super::error::Result;
use super::matrix::Matrix;
use super::number::Number;
use super::scalar::{Packed, Scalar};
use super::warning::Warnings;
use crate::memory::Limit;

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
    /// Quantised weights, which stand in for the values until they are [decoded](Self::decoded).
    pub(super) undecoded: Option<Quantized>,
    pub(super) warnings: Warnings,
}

impl Entries {
    pub(super) fn new(dtype: DType, layout: Layout) -> Self {
        Self {
            layout,
            dtype,
            rows: Vec::new(),
            cols: Vec::new(),
            values: with_dtype!(dtype, T => Box::new(Vec::<T>::new())),
            undecoded: None,
            warnings: Warnings::default(),
        }
    }

    /// Room for `count` entries that are to be made from these, and so inherit their warnings.
    pub(super) fn derive(&self, layout: Layout, count: usize) -> Result<Self> {
        let mut derived = Self::new(self.dtype, layout);
        derived.warnings = self.warnings.clone();
        derived.grow(count, count).map(|()| derived)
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

    pub(super) fn push(&mut self, number: Number) -> Result<()> {
        self.values.push(number, &mut self.warnings)
    }

    /// Appends values of any type, on the way to at most `total`.
    pub(super) fn append(&mut self, more: Packed, total: usize) -> Result<()> {
        self.grow(more.numbers().len(), total)?;
        self.values.append(more, &mut self.warnings)
    }

    /// The same entries, with values in place of any quantised weights.
    pub(super) fn decoded(mut self, limit: Limit) -> Result<Self> {
        const CHUNK: usize = 4096;

        let Some(weights) = self.undecoded.take() else {
            return Ok(self);
        };
        let (view, mut buffer) = (weights.view(), [0.0f32; CHUNK]);
        let ([rows, columns], total) = (view.size(), view.size().iter().product());
        limit.admit(&[
            (view.bytes().len() as u64, 1),
            (total as u64, self.dtype.size()),
        ])?;
        for row in 0..rows.min(total) {
            for column in (0..columns).step_by(CHUNK) {
                let values = &mut buffer[..CHUNK.min(columns - column)];
                view.decode(row, column, values)?;
                self.append(Packed::new(values), total)?;
            }
        }
        Ok(self)
    }

    /// Makes the matrix, in which entries at one position are summed. The sparse formats have two
    /// axes, so any other `shape` gives a dense tensor. `T` must be the entries' type.
    pub(super) fn into_matrix<T: Element>(
        self,
        shape: Shape,
        limit: Limit,
        threads: usize,
    ) -> Result<Matrix<T>> {
        let values: Box<dyn Any> = self.values;
        let mut values: Vec<T> = *values.downcast().expect("the values were read as `T`");
        if self.layout != Layout::Coordinates {
            return dense(values, shape, self.layout).map(Matrix::Dense);
        }
        // SciPy lets its values run on past the last row.
        values.truncate(self.rows.len());
        let (size, count) = (flattened(&shape), values.len());
        admit(&shape, count as u64, T::DTYPE, limit)?;
        let coo = Coo::new(size, self.rows, self.cols, values)?;
        let executor = ScopedThreads::new(threads.min(1 + count / ENTRIES_PER_THREAD));
        Ok(match *shape {
            [rows, _] if is_hypersparse(rows, count) => Matrix::Hypersparse(coo.to_coo()?),
            [_, _] => Matrix::Sparse(Csr::from_coo(coo, &executor)?),
            _ => Matrix::Dense(coo.to_dense()?.reshaped(shape)?),
        })
    }
}

/// The size of an array as a matrix whose rows number all the axes but the last together.
pub(super) fn flattened(shape: &[usize]) -> (usize, usize) {
    let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
    (volume(leading).try_into().unwrap_or(usize::MAX), cols)
}

/// Refuses `count` coordinates unless they and their array of `shape` fit.
pub(super) fn admit(shape: &[usize], count: u64, dtype: DType, limit: Limit) -> Result<()> {
    let result = match *shape {
        [rows, _] if is_hypersparse(rows, count as usize) => (0, 0),
        [rows, _] => (rows as u64, size_of::<u32>()),
        _ => (volume(shape), dtype.size()),
    };
    limit.admit(&[(count, Layout::Coordinates.entry_bytes(dtype)), result])?;
    let (rows, cols) = flattened(shape);
    match count.max(rows.max(cols) as u64) {
        ..=0xFFFF_FFFF => Ok(()),
        large => bail!("{large} is beyond the 32-bit indices of a file's matrix"),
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

/// The number of elements in an array of this shape, or `u64::MAX` if there are more.
pub(super) fn volume(shape: &[usize]) -> u64 {
    shape
        .iter()
        .fold(1, |volume, &length| volume.saturating_mul(length as u64))
}

/// Makes room for `more` elements in a vector that will end up with at most `total`.
pub(super) fn grow<T: Zeroable>(vector: &mut Vec<T>, more: usize, total: usize) -> Result<()> {
    let needed = vector.len() + more;
    if needed <= vector.capacity() {
        return Ok(());
    }
    let capacity = needed.max(total.min(2 * vector.capacity()));
    if vector.is_empty() {
        // The system provides this memory as it is used, and in huge pages if it can.
        *vector = zeroed_vec(capacity)?;
        vector.clear();
    }
    let bytes = (capacity as u64).saturating_mul(size_of::<T>() as u64);
    let reserved = vector.try_reserve_exact(capacity - vector.len());
    Ok(reserved.map_err(|_| SparseError::OutOfMemory { bytes })?)
}
