//! What a schema calls `Tensor`: dense or sparse data on any backend.

use alloc::format;
use core::{any::Any, fmt, iter::repeat_n};

use tilewise_core::{
    DType, Element, QuantizedView, Shape, TensorView, TensorViewMut, WeightFormat, with_dtype,
};

use super::{
    Array, ArrayView, ArrayViewMut, BackendKeys, DeviceView, DispatchError, DispatchKeySet,
    HostView, HostViewMut, Number,
};
use crate::memory::collect;
use crate::{PatternCow, SparseError, SparseMatrix, SparseView};

/// A dense tensor or sparse matrix that operators can take.
///
/// Tensors, views, slices, `Vec`s, patterns and every sparse format are operands, so passing one copies
/// nothing. A backend implements the trait for its own storage.
pub trait Operand: Send + Sync {
    /// The key of the backend and layout that holds the data.
    fn keys(&self) -> DispatchKeySet;

    /// The type of the elements.
    fn dtype(&self) -> DType;

    /// The size of each axis.
    fn shape(&self) -> Shape;

    /// How many elements are stored.
    fn stored(&self) -> usize {
        self.shape().element_count().unwrap_or(usize::MAX)
    }

    /// How the elements are stored, if they are quantised weights. Those count as dense `f32`.
    fn weight_format(&self) -> Option<WeightFormat> {
        None
    }

    /// Whether it is a sparse matrix that stores no values, because each entry counts as one.
    fn is_pattern(&self) -> bool {
        false
    }

    /// The data, if it is in host memory.
    fn host(&self) -> Option<HostView<'_>> {
        None
    }

    /// The data, if it is writable and in host memory. A sparse matrix lends its values as a vector.
    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
        None
    }

    /// The storage and its layout, if the data is on a device whose kernels take views.
    fn device(&self) -> Option<DeviceView<'_>> {
        None
    }

    /// Like [`device`](Self::device), if the operand is dense and may be written.
    fn device_mut(&mut self) -> Option<DeviceView<'_>> {
        None
    }

    /// A copy in host memory, if the operand is on a device and can fetch one by itself.
    fn fetch(&self) -> Option<Result<Array, DispatchError>> {
        None
    }

    /// `Some(self)`, for a type that its backend's kernels [downcast](#method.downcast_ref) to.
    fn as_any(&self) -> Option<&dyn Any> {
        None
    }

    /// Like [`as_any`](Self::as_any), for writing.
    fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
        None
    }
}

impl dyn Operand + '_ {
    /// Whether the operand is a sparse matrix.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.keys().has_sparse()
    }

    /// The whole operand, to slice, reshape, permute, transpose or conjugate without a copy.
    pub fn view(&self) -> ArrayView<'_> {
        ArrayView::new(self)
    }

    /// Like [`view`](#method.view), for writing to a dense operand.
    pub fn view_mut(&mut self) -> ArrayViewMut<'_> {
        ArrayViewMut::new(self)
    }

    /// About how many bytes its data takes: the stored elements, each with an index if it is sparse.
    /// A pattern counts with the values that a copy of it would have.
    pub fn stored_bytes(&self) -> u64 {
        if let Some(format) = self.weight_format() {
            return (self.stored() / format.block_weights() * format.block_bytes()) as u64;
        }
        let index = if self.is_sparse() {
            size_of::<u32>()
        } else {
            0
        };
        (self.stored() as u64).saturating_mul((self.dtype().size() + index) as u64)
    }

    /// The elements of a dense tensor in host memory.
    ///
    /// # Errors
    /// If the operand is sparse, on a device, conjugated, or of another type.
    #[inline(never)]
    pub fn dense<T: Element>(&self) -> Result<TensorView<'_, T>, DispatchError> {
        let view = self
            .host()
            .filter(HostView::is_plain)
            .and_then(HostView::dense);
        view.ok_or_else(|| self.is_not("a dense", T::DTYPE))
    }

    /// Like [`dense`](#method.dense), for writing.
    ///
    /// # Errors
    /// Also if the operand is a read-only view.
    #[inline(never)]
    pub fn dense_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>, DispatchError> {
        match self.is_sparse() {
            true => Err(self.is_not("a dense", T::DTYPE)),
            false => self.stored_mut(),
        }
    }

    /// The elements of a dense tensor, or the values of a CSR matrix, for writing.
    ///
    /// # Errors
    /// If the operand is read-only, on a device, or of another type.
    #[inline(never)]
    pub fn stored_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>, DispatchError> {
        let summary = self.summary();
        let view = self.host_mut().and_then(HostViewMut::dense);
        view.ok_or_else(|| summary.is_not("a writable dense or CSR", T::DTYPE, ""))
    }

    /// The arrays of a sparse matrix in host memory.
    ///
    /// # Errors
    /// If the operand is dense, on a device, of another type, or not [plain](HostView::is_plain).
    #[inline(never)]
    pub fn sparse<T: Element>(&self) -> Result<SparseView<'_, T>, DispatchError> {
        let view = self.host().filter(HostView::is_plain);
        let view = view.as_ref().and_then(HostView::sparse);
        view.ok_or_else(|| self.is_not("a sparse", T::DTYPE))
    }

    /// The blocks of quantised weights in host memory.
    ///
    /// # Errors
    /// If the operand is not quantised, or is on a device.
    pub fn quantized(&self) -> Result<QuantizedView<'_>, DispatchError> {
        let view = self.host().and_then(HostView::quantized);
        view.ok_or_else(|| self.is_not("a quantised", DType::F32))
    }

    /// The matrix of ones that the operand stands for, if it is a pattern of this type in host memory.
    /// It is in CSR, or in CSC if the pattern is transposed.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn to_ones<T: Element>(&self) -> Result<Option<SparseMatrix<T>>, SparseError> {
        let view = self.host().filter(|_| self.dtype() == T::DTYPE);
        let Some((pattern, is_transposed)) = view.and_then(HostView::pattern) else {
            return Ok(None);
        };
        let ones = collect(repeat_n(T::ONE, pattern.nnz()))?;
        let matrix = PatternCow::from(pattern).into_owned()?.with_values(ones)?;
        Ok(Some(match is_transposed {
            true => matrix.transposed().into(),
            false => matrix.into(),
        }))
    }

    /// The only element of a dense tensor.
    ///
    /// # Errors
    /// If the operand is sparse, has more or fewer elements, or is a view of device memory.
    pub fn item(&self) -> Result<Number, DispatchError> {
        if self.stored() != 1 {
            return Err(DispatchError::wrong_operand("one element", self.summary()));
        }
        if let Some(copy) = self.fetch() {
            return copy?.item();
        }
        let only = self.host().filter(HostView::is_plain).and_then(|host| {
            with_dtype!(self.dtype(), T => Some(Number::from(*host.dense::<T>()?.as_slice()?.first()?)))
        });
        only.ok_or_else(|| self.is_not("a dense", self.dtype()))
    }

    /// The backend's own type, if the operand is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.as_any()?.downcast_ref()
    }

    /// Like [`downcast_ref`](#method.downcast_ref), for writing.
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.as_any_mut()?.downcast_mut()
    }

    /// The error that says why the operand is not a `kind` operand of this type in host memory.
    #[cold]
    pub(super) fn is_not(&self, kind: &str, dtype: DType) -> DispatchError {
        let summary = self.summary();
        let remark = match self.host() {
            Some(_) if summary.format.is_some() => ", which `to_dense` decodes",
            Some(_) if summary.is_pattern => ", which has no values until `cast` copies it",
            None if summary.is_on_host() => ", a view of an operand that lends none",
            Some(view) if !view.is_plain() => ", a view that `download` must copy first",
            _ => "",
        };
        summary.is_not(kind, dtype, remark)
    }

    fn summary(&self) -> Summary {
        Summary {
            keys: self.keys(),
            dtype: self.dtype(),
            format: self.weight_format(),
            is_pattern: self.is_pattern(),
            shape: self.shape(),
        }
    }
}

struct Summary {
    keys: DispatchKeySet,
    dtype: DType,
    format: Option<WeightFormat>,
    is_pattern: bool,
    shape: Shape,
}

impl Summary {
    fn is_on_host(&self) -> bool {
        self.keys.backend() == Some(BackendKeys::CPU)
    }

    #[cold]
    fn is_not(&self, kind: &str, dtype: DType, remark: &str) -> DispatchError {
        let place = if self.is_on_host() {
            ""
        } else {
            " on a device"
        };
        let expected = format!("{kind} {dtype} operand in host memory");
        DispatchError::wrong_operand(expected, format_args!("{self}{place}{remark}"))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(format) = self.format {
            return write!(f, "quantised {format} {}", self.shape);
        }
        let layout = match (self.is_pattern, self.keys.has_sparse()) {
            (true, _) => "pattern",
            (false, true) => "sparse",
            (false, false) => "dense",
        };
        write!(f, "{layout} {} {}", self.dtype, self.shape)
    }
}

/// Prints the layout, type and shape, as in `sparse f32 3×4`.
impl fmt::Debug for dyn Operand + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.summary())
    }
}
