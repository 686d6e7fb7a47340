//! Copies within a device, of whole views or of the rows that indices name.

use tilewise_core::{DType, Element, Layout, Shape};

use super::{
    Axis, Operand, RawTensor, RawView, TensorViewExpand, TensorViewExpandMut, Walk, check_stride,
};
use crate::runtime::Work;
use crate::shader::{self, Arguments};
use crate::vector::Function;
use crate::{Device, DeviceTensor, Error, Result};

const INVOCATIONS: usize = 128;

impl Device {
    /// `y = x`, bit for bit, for any element type. `x` is broadcast to the shape of `y`.
    ///
    /// # Errors
    /// If the shapes do not fit, or an operand is on another device.
    pub fn copy<'y, 'x, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        self.copy_raw(y.into().raw(), x.into().raw())
    }

    /// `out[i.., ..] = table[indices[i..], ..]`, bit for bit, for a table of any element type and
    /// `i32` or `i64` indices of any shape.
    ///
    /// The call does not wait to read the indices, so it cannot return an error for one that is
    /// negative or too large. That row of `out` becomes NaN, or zero if the table holds integers.
    ///
    /// # Errors
    /// Unless `out` has the axes of `indices` followed by those of a row, and all three are on this
    /// device.
    pub fn gather_rows<'o, 't, 'i, T: Element, I: Element>(
        &self,
        out: impl Into<TensorViewExpandMut<'o, T>>,
        table: impl Into<TensorViewExpand<'t, T>>,
        indices: impl Into<TensorViewExpand<'i, I>>,
    ) -> Result<()> {
        self.gather_rows_raw(out.into().raw(), table.into().raw(), indices.into().raw())
    }

    /// As [`copy`](Self::copy). The views must have one type.
    pub(crate) fn copy_raw(&self, y: RawView<'_>, x: RawView<'_>) -> Result<()> {
        let (layout, mut work) = (x.layout.broadcast(y.shape())?, self.work());
        work.copy(y, RawView { layout, ..x })?;
        work.queue()
    }

    /// As [`gather_rows`](Self::gather_rows). `out` and `table` must have one type.
    pub(crate) fn gather_rows_raw(
        &self,
        out: RawView<'_>,
        table: RawView<'_>,
        indices: RawView<'_>,
    ) -> Result<()> {
        let mut work = self.work();
        work.gather_rows(out, table, indices)?;
        work.queue()
    }
}

/// The rows of a table that indices choose among.
#[derive(Clone, Copy, Default)]
struct Rows {
    count: usize,
    stride: isize,
    /// The words in an index, or zero if there are no indices.
    index_words: usize,
}

/// The origin of `view` as a view of `shape`, which has `strides` from axis `first` on and is
/// broadcast along the others.
fn spread<'a>(
    view: RawView<'a>,
    shape: Shape,
    first: usize,
    strides: &[isize],
) -> Result<RawView<'a>> {
    let mut all = [0; Shape::MAX_RANK];
    all[first..][..strides.len()].copy_from_slice(strides);
    let layout = Layout::strided(shape, &all[..shape.rank()], view.layout.offset())?;
    Ok(RawView { layout, ..view })
}

impl<T: Element> TensorViewExpand<'_, T> {
    /// A row-major copy on the same device.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn to_tensor(self) -> Result<DeviceTensor<T>> {
        let mut tensor = self.device().allocate(self.shape())?;
        self.device().copy(&mut tensor, self)?;
        Ok(tensor)
    }
}

impl Work<'_> {
    /// Adds what [`Device::gather_rows`] does.
    pub(crate) fn gather_rows(
        &mut self,
        out: RawView<'_>,
        table: RawView<'_>,
        indices: RawView<'_>,
    ) -> Result<()> {
        let table_shape = table.shape();
        let Some((&count, row_shape)) = table_shape.split_first() else {
            return Err(tilewise_core::Error::NoSuchAxis { axis: 0, rank: 0 }.into());
        };
        if !matches!(indices.dtype, DType::I32 | DType::I64) {
            return Err(Error::IndexType {
                dtype: indices.dtype,
            });
        }
        let shape = Shape::new([&indices.shape(), row_shape].concat())?;
        Error::check_shape(shape, out.shape())?;
        let rows = Rows {
            count: Error::check_count("number of rows", count)?,
            stride: check_stride(Axis::of(&[table], 0).strides[0], table.dtype)?,
            index_words: indices.dtype.size() / 4,
        };

        // Both inputs are broadcast to the output's shape: the table's first row along the axes of
        // the indices, and the indices along the axes of a row.
        let row_strides = if table.layout.is_empty() {
            &[]
        } else {
            &table.layout.strides()[1..]
        };
        let first_row = spread(table, shape, indices.layout.rank(), row_strides)?;
        let indices = spread(indices, shape, 0, indices.layout.strides())?;
        self.copy_rows([out, first_row, indices], rows)
    }

    /// A view of rank 2 whose memory runs along its rows: itself, or else a copy.
    pub(crate) fn by_rows(&mut self, view: RawView<'_>) -> Result<Operand> {
        let operand = view.matrix(self)?;
        if operand.depth == 0 || operand.runs_along_depth() {
            return Ok(operand);
        }
        self.padded_copy(view)?.view().matrix(self)
    }

    /// A row-major copy of `view`, with padded rows.
    pub(crate) fn padded_copy(&mut self, view: RawView<'_>) -> Result<RawTensor> {
        let copy = RawTensor::padded(self.device(), &view.shape(), view.dtype)?;
        self.copy(copy.view(), view).map(|()| copy)
    }

    /// Copies between views of one shape and type.
    pub(crate) fn copy(&mut self, target: RawView<'_>, source: RawView<'_>) -> Result<()> {
        if source.is_conjugated {
            return self.map(target, Function::Cast, &[source]);
        }
        let no_indices = spread(source, source.shape(), 0, &[])?;
        self.copy_rows([target, source, no_indices], Rows::default())
    }

    /// Copies to the first view from the second. Each index in the third view moves the source on
    /// by that many of the table's `rows`.
    fn copy_rows(&mut self, views: [RawView<'_>; 3], rows: Rows) -> Result<()> {
        for view in &views {
            view.address(self)?;
        }
        let (dtype, size) = (views[0].dtype, views[0].dtype.size());
        if views[0].layout.is_empty() {
            return Ok(());
        }
        let mut walk = Walk::new(&views, views[0].layout.rank());
        let [lines, depth] = walk.take_matrix();
        let batch = walk.take_longest(usize::MAX);
        let operands = Operand::walking(&views, [batch, lines, depth])?;
        Error::check_count("length of a row", depth.size)?;
        // With all its bits set, a float of any width is NaN.
        let missing = if dtype.is_integer() { 0 } else { u32::MAX };

        self.barrier();
        for offsets in walk.offsets() {
            let operands = [0, 1, 2].map(|view| operands[view].advanced(offsets[view]));
            // Adjacent elements move together, up to 16 bytes, as far as everything is aligned.
            let alignment = operands[..2].iter().fold(16, |bits, operand| {
                let steps = (operand.batch | operand.line | rows.stride) as usize | depth.size;
                bits | steps.wrapping_mul(size) | operand.address.0 as usize
            });
            let unit = if depth.strides == [1, 1, 0] {
                1 << alignment.trailing_zeros()
            } else {
                size
            };
            let units = depth.size * size / unit;

            let bytes = |operand: &Operand| {
                let strides = [
                    operand.batch,
                    operand.line,
                    operand.depth * (unit / size) as isize,
                ];
                strides.map(|stride| stride * operand.dtype.size() as isize)
            };
            let arguments = Arguments::new()
                .addresses(operands.map(|operand| operand.address))
                .strides(operands.iter().flat_map(bytes))
                .strides([rows.stride * size as isize])
                .counts([lines.size, units, rows.count])
                .word(missing);
            let kernel = shader::TENSOR_COPY
                .kernel(INVOCATIONS)
                .decoding(views[1].format.is_some())
                .with([
                    unit.ilog2() as usize,
                    rows.index_words,
                    operands[1].format_code(),
                ]);
            self.launch_beside(
                &kernel,
                batch.size * (lines.size * units).div_ceil(INVOCATIONS),
                arguments,
            )?;
        }
        Ok(())
    }
}
