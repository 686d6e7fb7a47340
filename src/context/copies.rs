//! Moving, making and converting operands.

use tilewise_core::{DType, Element, Tensor};
use tilewise_sparse::Format;
use tilewise_sparse::dispatch::{Array, BackendKeys, DispatchError, Number, Operand, ops};

use super::Context;
use crate::Result;

/// Moving, making and converting operands. Each method fails if its operands do not fit one another
/// in shape or type, or if memory runs out.
#[expect(
    clippy::missing_errors_doc,
    reason = "the block's documentation says it once"
)]
impl Context {
    /// A copy on the context's [`device`](Self::device), which may be the CPU. A pattern stays one.
    pub fn upload(&self, x: &dyn Operand) -> Result<Array> {
        let backend = self.shared.placement.backend();
        match x.keys().backend() {
            Some(BackendKeys::CPU) => self.call_on(backend.key_for(x), |op| &op.upload, (x,)),
            at if at == Some(backend) && x.is_pattern() => self.to_pattern(x),
            _ if x.is_pattern() => self.upload(&self.to_pattern(&self.download(x)?)?),
            at if at == Some(backend) => self.duplicate(x),
            _ => self.upload(&self.download(x)?),
        }
    }

    /// Overwrites `to` with an operand of the same shape, type and pattern, wherever each is.
    pub fn upload_into(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        match (is_on_host(to), is_on_host(x)) {
            (_, true) => self.transfer(|op| &op.upload_into, (to as _, x)),
            (true, false) => self.transfer(|op| &op.download_into, (to as _, x)),
            (false, false) => {
                ops::same_type(to, x)?;
                self.copy(to, x)
            }
        }
    }

    /// A copy in host memory. [`Array::into_tensor`] and [`Array::into_csr`] give it its Rust type.
    pub fn download(&self, x: &dyn Operand) -> Result<Array> {
        self.transfer(|op| &op.download, (x,))
    }

    /// [`upload_into`](Self::upload_into), for a `to` that is meant to be in host memory.
    pub fn download_into(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        match is_on_host(to) {
            true => self.transfer(|op| &op.download_into, (to as _, x)),
            false => self.upload_into(to, x),
        }
    }

    /// A copy on the device that holds `x`. A copy of a view holds only the view's elements, and
    /// quantised weights keep their format.
    pub fn duplicate(&self, x: &dyn Operand) -> Result<Array> {
        match x.weight_format().and(x.keys().backend()) {
            Some(BackendKeys::CPU) => self.download(x),
            // A device copies the blocks as they are, and only notes that they are transposed.
            Some(_) => self.transpose(&x.view().transposed()),
            None => self.cast(x, x.dtype()),
        }
    }

    /// The only element of a tensor on any device, such as the result of [`dot`](Self::dot).
    pub fn item(&self, x: &dyn Operand) -> Result<Number> {
        match x.host() {
            Some(view) if view.is_plain() => Ok(x.item()?),
            _ => Ok(self.download(x)?.item()?),
        }
    }

    /// [`item`](Self::item) as the nearest `f64`. An imaginary part is an error.
    pub fn to_f64(&self, x: &dyn Operand) -> Result<f64> {
        Ok(self.item(x)?.to()?)
    }

    /// The elements of a dense operand on any device, in row-major order. `T` is their type.
    pub fn to_vec<T: Element>(&self, x: &dyn Operand) -> Result<Vec<T>> {
        if x.is_sparse() || x.dtype() != T::DTYPE {
            let expected = format_args!("a dense {} operand", T::DTYPE);
            return Err(DispatchError::wrong_operand(expected, format_args!("{x:?}")).into());
        }
        let copy = match x.weight_format() {
            Some(_) => self.to_dense(x)?,
            None => self.download(x)?,
        };
        Ok(copy.into_tensor().map(Tensor::into_vec)?)
    }

    /// Waits until the GPU has finished. Reading a result waits by itself, so this is needed mainly
    /// for timing.
    pub fn synchronize(&self) -> Result<()> {
        let placement = &self.shared.placement;
        match placement.gpu.is_open() {
            true => self.call_on(placement.backend().dense(), |op| &op.synchronize, ()),
            false => Ok(()),
        }
    }

    /// A dense tensor of zeros on the context's [`device`](Self::device).
    pub fn zeros(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Array> {
        let arguments = (ops::shape_argument(shape.as_ref())?, dtype.name());
        self.call_on(
            self.shared.placement.backend().dense(),
            |op| &op.zeros,
            arguments,
        )
    }

    /// Sets every stored element.
    pub fn fill(&self, x: &mut dyn Operand, value: impl Into<Number>) -> Result<()> {
        self.call(|op| &op.fill, (x as _, value.into()))
    }

    /// Overwrites `to` with an operand of the same shape and pattern, converting dense elements.
    pub fn copy(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        self.call(|op| &op.copy, (to as _, x))
    }

    /// A copy with each element converted to the nearest of `dtype`. An integer type refuses NaN and
    /// values beyond its range.
    pub fn cast(&self, x: &dyn Operand, dtype: DType) -> Result<Array> {
        self.call(|op| &op.cast, (x, dtype.name()))
    }

    /// A copy with the last two axes swapped. A view's `transposed` does that without a copy.
    pub fn transpose(&self, x: &dyn Operand) -> Result<Array> {
        match x.is_pattern() {
            true => self.to_pattern(&x.view().transposed()),
            false => self.call(|op| &op.transpose, (x,)),
        }
    }

    /// A dense copy. Quantised weights are decoded to `f32`.
    pub fn to_dense(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.convert, (x, "dense"))
    }

    /// A copy of a matrix in a sparse format. The zeros of a dense matrix are not stored.
    pub fn to_sparse(&self, x: &dyn Operand, format: Format) -> Result<Array> {
        self.call(|op| &op.convert, (x, format.name()))
    }

    /// The positions of a matrix's entries, as a [pattern](crate::Pattern) of the matrix's type and on its
    /// device. A sparse matrix's stored zeros count, and a dense one's zeros do not.
    pub fn to_pattern(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.pattern, (x,))
    }

    /// The main diagonal of a matrix, as a dense vector.
    pub fn diagonal(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.diagonal, (x,))
    }

    /// The rows of a dense or quantised `table` that the `i32` or `i64` `indices` name, as in an embedding.
    /// The result has the shape of `indices`, followed by that of a row.
    ///
    /// An index out of range is an error, unless the indices are already on a GPU, where checking
    /// them would mean waiting. The GPU then gives a row of NaN, or of zeros for an integer table.
    pub fn gather_rows(&self, table: &dyn Operand, indices: &dyn Operand) -> Result<Array> {
        if !is_on_host(table) && is_on_host(indices) {
            ops::check_indices(table, indices)?;
        }
        self.call(|op| &op.gather, (table, indices))
    }
}

fn is_on_host(x: &dyn Operand) -> bool {
    x.keys().backend() == Some(BackendKeys::CPU)
}
