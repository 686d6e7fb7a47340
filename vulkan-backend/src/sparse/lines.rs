//! Scaling and summing the rows or the columns of a sparse matrix.

use std::iter;

use tilewise_core::{Layout, Reduction, Scalar, Shape};

use super::entries::{Entries, Operation, gather};
use super::matrix::RawCsr;
use super::{DeviceCsr, INVOCATIONS};
use crate::runtime::{Block, Work};
use crate::shader::{self, Arguments};
use crate::tensor::{Axis, RawView, check_stride};
use crate::{DeviceTensor, Error, Result, TensorViewExpand};

/// The terms that one sum of a level of `sums.comp` stands for.
const BLOCK: usize = 32;

/// The rows or the columns of a matrix.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lines {
    Rows,
    Columns,
}

impl Lines {
    fn count(self, (rows, columns): (usize, usize)) -> usize {
        match self {
            Self::Rows => rows,
            Self::Columns => columns,
        }
    }
}

impl<T: Scalar> DeviceCsr<T> {
    /// Multiplies each row by its factor. To keep the matrix, scale a [clone](Self::try_clone).
    ///
    /// # Errors
    /// Unless `factors` is a vector on this device with one element for each row.
    pub fn scale_rows<'f>(&mut self, factors: impl Into<TensorViewExpand<'f, T>>) -> Result<()> {
        let matrix = self.raw();
        matrix.scale_lines(matrix.values, Lines::Rows, factors.into().raw())
    }

    /// Multiplies each column by its factor.
    ///
    /// # Errors
    /// Unless `factors` is a vector on this device with one element for each column.
    pub fn scale_columns<'f>(&mut self, factors: impl Into<TensorViewExpand<'f, T>>) -> Result<()> {
        let matrix = self.raw();
        matrix.scale_lines(matrix.values, Lines::Columns, factors.into().raw())
    }

    /// The sum of each row.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn row_sums(&self) -> Result<DeviceTensor<T>> {
        self.sums(Lines::Rows)
    }

    /// The sum of each column.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn column_sums(&self) -> Result<DeviceTensor<T>> {
        self.sums(Lines::Columns)
    }

    fn sums(&self, lines: Lines) -> Result<DeviceTensor<T>> {
        let sums = self.device().allocate([lines.count(self.shape())])?;
        self.raw().sum_lines(sums.view().raw(), lines)?;
        Ok(sums)
    }
}

impl RawCsr<'_> {
    /// Writes each value times the factor of its line to `out`, which holds the values of a matrix
    /// of this pattern and type, and may be this one's.
    pub(crate) fn scale_lines(
        self,
        out: RawView<'_>,
        lines: Lines,
        factors: RawView<'_>,
    ) -> Result<()> {
        self.require_real()?;
        Error::check_shape(self.values.shape(), out.shape())?;
        let stride = self.stride_of(factors, lines)?;
        let mut work = self.pattern.device().work();
        let line_numbers = match lines {
            Lines::Rows => self.pattern.entry_rows()?,
            Lines::Columns => &self.pattern.indices,
        };
        let entries = Entries {
            target: out.address(&mut work)?,
            source: self.values.address(&mut work)?,
            words: [
                work.address(line_numbers.block())?,
                factors.address(&mut work)?,
            ],
            size: stride,
            ..Entries::new(self.pattern.nnz(), self.values.dtype)
        };
        entries.launch(&mut work, Operation::Scale)?;
        work.queue()
    }

    /// Writes the sum of each line to `out`, a vector of this matrix's type.
    pub(crate) fn sum_lines(self, out: RawView<'_>, lines: Lines) -> Result<()> {
        self.require_real()?;
        let mut work = self.pattern.device().work();
        if lines == Lines::Rows {
            self.sum_rows(&mut work, out)?;
            return work.queue();
        }
        let (transposition, dtype) = (self.pattern.transposition()?, self.values.dtype);
        let block = &Block::array(work.device(), self.pattern.nnz(), dtype.size())?;
        let transposed = RawCsr {
            pattern: &transposition.pattern,
            values: RawView::new(block, Layout::packed([self.pattern.nnz()])?, dtype),
        };
        let addresses = [work.address(block)?, self.values.address(&mut work)?];
        gather(&mut work, dtype, addresses, 1, &transposition.sources)?;
        transposed.sum_rows(&mut work, out)?;
        work.queue()
    }

    fn sum_rows(self, work: &mut Work<'_>, out: RawView<'_>) -> Result<()> {
        let stride = self.stride_of(out, Lines::Rows)?;
        let (rows, nnz, dtype) = (self.pattern.shape.0, self.pattern.nnz(), self.values.dtype);
        let counts = iter::successors(Some(nnz / BLOCK), |count| Some(count / BLOCK))
            .take_while(|&count| count > 0);
        let room = counts.clone().map(|count| count.next_multiple_of(4)).sum();
        let levels = Block::array(work.device(), room, dtype.size())?;

        let (mut below, mut start) = (self.values, 0);
        for count in counts {
            let level = RawView::new(&levels, Layout::strided([count], [1], start)?, dtype);
            let whole_blocks = below.layout.slice([0], [count * BLOCK])?;
            below.layout = whole_blocks.reshaped([count, BLOCK])?;
            work.reduce(level, Reduction::Sum, below, 1)?;
            (below, start) = (level, start + count.next_multiple_of(4));
        }

        let [offsets, _, values] = self.addresses(work)?;
        let kernel = shader::SPARSE_SUMS.kernel(INVOCATIONS).summing(dtype);
        let arguments = Arguments::new()
            .counts([rows])
            .addresses([offsets, values, work.address(&levels)?, out.address(work)?])
            .counts([nnz])
            .strides([stride]);
        work.launch(&kernel.with([BLOCK]), rows.div_ceil(INVOCATIONS), arguments)
    }

    /// The stride of `vector`, which must have an element for each of the `lines`.
    fn stride_of(self, vector: RawView<'_>, lines: Lines) -> Result<isize> {
        let count = lines.count(self.pattern.shape);
        Error::check_shape(Shape::new([count])?, vector.shape())?;
        let [stride] = Axis::of(&[vector], 0).strides;
        check_stride(stride, vector.dtype)
    }
}
