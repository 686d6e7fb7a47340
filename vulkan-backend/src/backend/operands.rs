//! Device tensors, their views and sparse matrices as operands, and the way back to their storage.

use std::any::Any;
use std::sync::Arc;

use tilewise_core::{DType, Element, Layout, Shape, WeightFormat, with_dtype};
use tilewise_sparse::dispatch::{Array, DeviceView, DispatchError, DispatchKeySet, Operand};

use super::patterns::Ones;
use super::{DENSE, Result, SPARSE};
use crate::runtime::Block;
use crate::sparse::{OwnedCsr, RawCsr};
use crate::tensor::{RawTensor, RawView, Weights};
use crate::vector::Function;
use crate::{Device, DeviceBuffer, DeviceCsr, DeviceTensor, TensorViewExpand, TensorViewExpandMut};

fn lend(view: RawView<'_>) -> Option<DeviceView<'_>> {
    Some(DeviceView::dense(view.block, view.layout))
}

macro_rules! dense_operands {
    ($($type:ty { $($more:item)* })*) => {$(
        impl<T: Element> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DENSE
            }
            fn dtype(&self) -> DType {
                T::DTYPE
            }
            fn shape(&self) -> Shape {
                self.view().shape()
            }
            fn device(&self) -> Option<DeviceView<'_>> {
                lend(self.view().into_raw())
            }
            fn fetch(&self) -> Option<Result<Array>> {
                Some(super::transfer::download(self))
            }
            $($more)*
        }
    )*};
}

dense_operands! {
    TensorViewExpand<'_, T> {}
    TensorViewExpandMut<'_, T> {
        fn device_mut(&mut self) -> Option<DeviceView<'_>> {
            lend(self.raw())
        }
    }
    DeviceTensor<T> {
        fn device_mut(&mut self) -> Option<DeviceView<'_>> {
            lend(self.view().into_raw())
        }
        fn as_any(&self) -> Option<&dyn Any> {
            Some(self)
        }
        fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
            Some(self)
        }
    }
}

impl Operand for Weights {
    fn keys(&self) -> DispatchKeySet {
        DENSE
    }
    fn dtype(&self) -> DType {
        DType::F32
    }
    fn shape(&self) -> Shape {
        self.shape()
    }
    fn weight_format(&self) -> Option<WeightFormat> {
        Some(self.format())
    }
    fn device(&self) -> Option<DeviceView<'_>> {
        Some(DeviceView::sparse(self))
    }
    fn fetch(&self) -> Option<Result<Array>> {
        Some(super::transfer::download(self))
    }
}

/// A sparse matrix of a type that the device has no kernels for. Every call on it falls back to the
/// CPU, so it stays in host memory.
pub(super) struct Parked(pub(super) Array);

macro_rules! sparse_operands {
    ($([$($generics:tt)*] $type:ty, |$x:ident| $dtype:expr, $shape:expr, $stored:expr, $is_pattern:literal;)*) => {$(
        impl<$($generics)*> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                SPARSE
            }
            fn dtype(&self) -> DType {
                let $x = self;
                $dtype
            }
            fn shape(&self) -> Shape {
                let $x = self;
                $shape
            }
            fn stored(&self) -> usize {
                let $x = self;
                $stored
            }
            fn is_pattern(&self) -> bool {
                $is_pattern
            }
            fn device(&self) -> Option<DeviceView<'_>> {
                Some(DeviceView::sparse(self))
            }
            fn fetch(&self) -> Option<Result<Array>> {
                Some(super::transfer::download(self))
            }
            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
            fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
                Some(self)
            }
        }
    )*};
}

sparse_operands! {
    [T: Element] DeviceCsr<T>, |x| x.values().raw().dtype, Shape::matrix(x.shape().0, x.shape().1), x.nnz(), false;
    [] Parked, |x| x.0.dtype(), x.0.shape(), x.0.stored(), false;
    [] Ones, |x| x.dtype, x.pattern.dense_shape(), x.pattern.nnz(), true;
}

/// The elements of a dense operand.
pub(super) fn dense(x: &dyn Operand) -> Result<RawView<'_>> {
    let view = x.device().and_then(|view| within_bounds(view, x.dtype()));
    view.ok_or_else(|| misfit("a dense", x))
}

/// The quantised weights under an operand, and whether it is their transpose.
pub(super) fn weights(x: &dyn Operand) -> Option<(&Weights, bool)> {
    let view = x.device()?;
    Some((view.storage()?, view.is_transposed()))
}

/// Like [`dense`], for the kernels that can also read quantised weights.
pub(super) fn decodable(x: &dyn Operand) -> Result<RawView<'_>> {
    match weights(x) {
        Some((weights, false)) => Ok(weights.view()),
        Some((weights, true)) => Ok(weights.view().transposed()),
        None => dense(x),
    }
}

/// Like [`dense`], for an operand that will be written.
pub(super) fn dense_mut(x: &mut dyn Operand) -> Result<RawView<'_>> {
    match x.device_mut().is_some() {
        true => dense(x),
        false => Err(misfit("a writable dense", x)),
    }
}

/// The view, if it lies within its buffer and is aligned. This must be checked, since any operand
/// can pair a buffer with a layout and a type of its own, and shaders check nothing.
fn within_bounds(view: DeviceView<'_>, dtype: DType) -> Option<RawView<'_>> {
    let (block, layout): (&Arc<Block>, _) = (view.storage()?, view.layout()?);
    let bytes = (layout.span() as u64).checked_mul(dtype.size() as u64)?;
    let fits = bytes <= block.buffer().size() && block.address().is_aligned(dtype.size());
    fits.then(|| RawView {
        is_conjugated: view.is_conjugated() && dtype.is_complex(),
        ..RawView::new(block, layout, dtype)
    })
}

/// A buffer of `T`s that shares the memory under `view`, for the calls that need the element type.
/// It holds what is stored, whether or not the view is conjugated.
pub(super) struct Typed<T> {
    buffer: DeviceBuffer<T>,
    layout: Layout,
}

impl<T: Element> Typed<T> {
    pub(super) fn new(view: RawView<'_>) -> Self {
        assert_eq!(view.dtype, T::DTYPE);
        Self {
            buffer: DeviceBuffer::from_block(view.block.clone(), view.layout.span()),
            layout: view.layout,
        }
    }

    pub(super) fn view(&self) -> crate::Result<TensorViewExpand<'_, T>> {
        TensorViewExpand::from_layout(&self.buffer, self.layout)
    }

    pub(super) fn view_mut(&mut self) -> crate::Result<TensorViewExpandMut<'_, T>> {
        TensorViewExpandMut::from_layout(&mut self.buffer, self.layout)
    }
}

/// A new tensor, whose every element `write` sets.
///
/// Unlike those of [`Device::allocate`], its rows are not padded, so that it can be reshaped
/// without a copy wherever a host tensor could.
pub(super) fn written(
    device: &Device,
    shape: Shape,
    dtype: DType,
    write: &mut dyn FnMut(RawView<'_>) -> Result<()>,
) -> Result<Array> {
    let layout = Layout::packed(shape)?;
    let block = Block::array(device, layout.len(), dtype.size())?;
    write(RawView::new(&block, layout, dtype))?;
    with_dtype!(dtype, T => {
        let buffer = DeviceBuffer::<T>::from_block(block, layout.len());
        Ok(Array::new(DeviceTensor::from_buffer(buffer, shape)?))
    })
}

/// A copy of `x` in the type `dtype`.
pub(super) fn cast(device: &Device, x: RawView<'_>, dtype: DType) -> Result<Array> {
    written(device, x.shape(), dtype, &mut |copy| {
        convert(device, copy, x)
    })
}

/// Copies between views of one shape.
pub(super) fn convert(device: &Device, to: RawView<'_>, x: RawView<'_>) -> Result<()> {
    match to.dtype == x.dtype {
        true => Ok(device.copy_raw(to, x)?),
        false if x.format.is_some() => {
            let decoded = RawTensor::packed(device, &x.shape(), x.dtype)?;
            device.copy_raw(decoded.view(), x)?;
            convert(device, to, decoded.view())
        }
        false => Ok(device.map_raw(to, Function::Cast, &[x])?),
    }
}

/// A dense operand in the type of its sums; `spare` keeps a copy alive if one is needed.
pub(super) fn widened<'a>(
    device: &Device,
    x: &'a dyn Operand,
    spare: &'a mut Option<Array>,
) -> Result<RawView<'a>> {
    match x.dtype().accumulator() {
        sums if sums == x.dtype() => dense(x),
        sums => dense(&**spare.insert(cast(device, dense(x)?, sums)?)),
    }
}

/// Whether an operand that has no layout is the transpose of what is stored.
pub(super) fn is_transposed(x: &dyn Operand) -> bool {
    x.device().is_some_and(|view| view.is_transposed())
}

pub(super) fn is_conjugated(x: &dyn Operand) -> bool {
    x.device()
        .is_some_and(|view| view.is_conjugated() && x.dtype().is_complex())
}

/// The matrix under a sparse operand, which may be its transpose or its conjugate.
pub(super) fn stored_csr(x: &dyn Operand) -> Result<RawCsr<'_>> {
    let stored = x
        .device()
        .and_then(|view| with_dtype!(x.dtype(), T => view.storage().map(DeviceCsr::<T>::raw)));
    stored.ok_or_else(|| misfit("a sparse", x))
}

/// The matrix that a sparse operand stands for.
pub(super) enum Matrix<'a> {
    Stored(RawCsr<'a>),
    Derived(OwnedCsr),
}

impl<'a> Matrix<'a> {
    pub(super) fn of(x: &'a dyn Operand) -> Result<Self> {
        if let Some(stored) = Ones::under(x) {
            let pattern = stored.transposed_if(is_transposed(x))?;
            return Ok(Self::Derived(OwnedCsr::ones(pattern, x.dtype())?));
        }
        let mut matrix = Self::Stored(stored_csr(x)?);
        if is_transposed(x) {
            matrix = Self::Derived(matrix.raw().transposed()?);
        }
        if is_conjugated(x) {
            let mut conjugate = matrix.raw();
            conjugate.values.is_conjugated = true;
            matrix = Self::Derived(conjugate.cast(x.dtype())?);
        }
        Ok(matrix)
    }

    /// The matrix in the type of its sums, which all but SpMV and SpMM need.
    pub(super) fn widened(x: &'a dyn Operand) -> Result<Self> {
        match (Self::of(x)?, x.dtype().accumulator()) {
            (matrix, sums) if sums == x.dtype() => Ok(matrix),
            (matrix, sums) => Ok(Self::Derived(matrix.raw().cast(sums)?)),
        }
    }

    pub(super) fn raw(&self) -> RawCsr<'_> {
        match self {
            Self::Stored(matrix) => *matrix,
            Self::Derived(matrix) => matrix.raw(),
        }
    }

    /// The same memory, for the calls that need the element type.
    pub(super) fn typed<T: Element>(&self) -> Result<DeviceCsr<T>> {
        Ok(DeviceCsr::sharing(self.raw())?)
    }
}

/// A sparse operand that will be written. It must be a matrix, and not a view of one.
pub(super) fn matrix_mut(x: &mut dyn Operand) -> Result<RawCsr<'_>> {
    let is_writable = x.as_any_mut().is_some();
    let x = &*x;
    let matrix = with_dtype!(x.dtype(), T => x.downcast_ref().map(DeviceCsr::<T>::raw));
    matrix
        .filter(|_| is_writable)
        .ok_or_else(|| misfit("a writable sparse", x))
}

/// A new sparse operand of the type `dtype`.
pub(super) fn sparse_array(mut matrix: OwnedCsr, dtype: DType) -> Result<Array> {
    if matrix.raw().values.dtype != dtype {
        matrix = matrix.raw().cast(dtype)?;
    }
    with_dtype!(dtype, T => Ok(Array::new(DeviceCsr::<T>::sharing(matrix.raw())?)))
}

#[cold]
fn misfit(kind: &str, found: &dyn Operand) -> DispatchError {
    let place = if found.host().is_some() {
        " in host memory"
    } else {
        ""
    };
    DispatchError::wrong_operand(
        format_args!("{kind} operand on Vulkan"),
        format_args!("{found:?}{place}"),
    )
}
