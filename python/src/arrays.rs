//! Borrowing NumPy's arrays, and handing ours to NumPy.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use numpy::npyffi::{NPY_ARRAY_ALIGNED, NPY_ARRAY_WRITEABLE};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use tilewise::base::Layout;
use tilewise::{Array, DType, Element, Operand, Shape, TensorView, TensorViewMut, with_dtype};

use crate::error::raised;

/// An element type that NumPy and tilewise share.
#[derive(Clone, Debug)]
pub(crate) struct Type<'py> {
    numpy: Bound<'py, PyArrayDescr>,
    pub(crate) dtype: DType,
}

impl<'py> Type<'py> {
    pub(crate) fn of(numpy: Bound<'py, PyArrayDescr>) -> PyResult<Self> {
        let dtype = match (numpy.kind(), numpy.itemsize()) {
            _ if numpy.is_native_byteorder() == Some(false) => None,
            (b'f', 2) => Some(DType::F16),
            (b'f', 4) => Some(DType::F32),
            (b'f', 8) => Some(DType::F64),
            (b'c', 8) => Some(DType::C32),
            (b'c', 16) => Some(DType::C64),
            (b'i', 1) => Some(DType::I8),
            (b'i', 4) => Some(DType::I32),
            (b'i', 8) => Some(DType::I64),
            _ => None,
        };
        let lacking = || PyTypeError::new_err(format!("tilewise does not compute in {numpy}"));
        let dtype = dtype.ok_or_else(lacking)?;
        Ok(Self { numpy, dtype })
    }
}

impl<'py> FromPyObject<'_, 'py> for Type<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Self::of(object.cast::<PyArrayDescr>()?.to_owned())
    }
}

/// The elements of a NumPy array, which can be used without the GIL.
///
/// As with NumPy's own functions, no other thread may write to the array meanwhile.
pub(crate) struct Elements {
    /// Keeps the memory alive, and stops NumPy from resizing it.
    _owner: Py<PyUntypedArray>,
    /// Invariant: each of the layout's offsets from here leads to an aligned element of `dtype`.
    base: NonNull<u8>,
    layout: Layout,
    pub(crate) dtype: DType,
}

// SAFETY: the pointer stands for a borrow of plain numbers.
unsafe impl Send for Elements {}
// SAFETY: as above.
unsafe impl Sync for Elements {}

impl Elements {
    /// The array as it is if it has this type and is aligned, and otherwise a converted copy.
    pub(crate) fn of<'py>(array: &Bound<'py, PyAny>, wanted: &Type<'py>) -> PyResult<Self> {
        let array = array.cast::<PyUntypedArray>()?;
        match array.dtype().is_equiv_to(&wanted.numpy) && is_aligned(array) {
            true => Self::borrow(array, wanted.dtype),
            false => Self::copy(array, wanted),
        }
    }

    /// Like [`of`](Self::of), with the elements in row-major order and no gaps.
    pub(crate) fn packed<'py>(array: &Bound<'py, PyAny>, wanted: &Type<'py>) -> PyResult<Self> {
        match Self::of(array, wanted)? {
            elements if elements.layout.is_contiguous() => Ok(elements),
            _ => Self::copy(array.cast()?, wanted),
        }
    }

    fn copy<'py>(array: &Bound<'py, PyUntypedArray>, wanted: &Type<'py>) -> PyResult<Self> {
        let numpy = array.py().import("numpy")?;
        let copy = numpy.call_method1("empty", (array.shape(), &wanted.numpy))?;
        numpy.call_method1("copyto", (&copy, array, "unsafe"))?;
        Self::borrow(copy.cast()?, wanted.dtype)
    }

    /// `array` must be [aligned](is_aligned), and have elements of `dtype`.
    fn borrow(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> PyResult<Self> {
        let (shape, size) = (Shape::new(array.shape()).map_err(raised)?, dtype.size());
        let (mut strides, mut offset) = ([0; Shape::MAX_RANK], 0usize);
        for ((stride, &bytes), &length) in strides.iter_mut().zip(array.strides()).zip(&*shape) {
            *stride = bytes / size as isize;
            // A layout counts from the lowest address, which each negative stride moves back.
            let back = length
                .saturating_sub(1)
                .saturating_mul(stride.unsigned_abs());
            offset = offset.saturating_add(if bytes < 0 { back } else { 0 });
        }
        let layout = Layout::strided(shape, &strides[..shape.rank()], offset).map_err(raised)?;
        // SAFETY: the pointer is to a live array object.
        let first = unsafe { (*array.as_array_ptr()).fields.data.cast::<u8>() };
        let base = NonNull::new(first.wrapping_sub(layout.offset() * size));
        Ok(Self {
            _owner: array.clone().unbind(),
            // NumPy does not align an empty array.
            base: (base.filter(|_| !layout.is_empty()))
                .unwrap_or(NonNull::<u128>::dangling().cast()),
            layout,
            dtype,
        })
    }

    pub(crate) fn shape(&self) -> Shape {
        self.layout.shape()
    }

    fn view<T: Element>(&self) -> TensorView<'_, T> {
        assert_eq!(T::DTYPE, self.dtype);
        // SAFETY: the invariant.
        unsafe { TensorView::from_raw_parts(self.base.cast(), self.layout) }
    }

    /// The elements of a [`packed`](Self::packed) array of `T`.
    pub(crate) fn slice<T: Element>(&self) -> &[T] {
        self.view().as_slice().expect("the array is packed")
    }

    pub(crate) fn operand(&self) -> Box<dyn Operand + '_> {
        with_dtype!(self.dtype, T => Box::new(self.view::<T>()))
    }
}

/// An array to write a result to. The Python side sees to it that no operand shares its memory.
pub(crate) struct Output(Elements);

impl Output {
    pub(crate) fn of(array: &Bound<'_, PyUntypedArray>) -> PyResult<Self> {
        let dtype = Type::of(array.dtype())?.dtype;
        let is_writable = has_flag(array, NPY_ARRAY_WRITEABLE) && is_aligned(array);
        let elements = is_writable
            .then(|| Elements::borrow(array, dtype))
            .transpose()?;
        let elements = elements.filter(|elements| !elements.layout.has_overlap());
        let problem = "the output must be writable and aligned, and must not overlap itself";
        elements
            .map(Self)
            .ok_or_else(|| PyValueError::new_err(problem))
    }

    pub(crate) fn operand(&mut self) -> Box<dyn Operand + '_> {
        let Elements { base, layout, .. } = self.0;
        // SAFETY: the invariant of `Elements`, and the checks in `of`.
        with_dtype!(self.0.dtype, T => Box::new(unsafe {
            TensorViewMut::<T>::from_raw_parts(base.cast(), layout)
        }))
    }
}

fn has_flag(array: &Bound<'_, PyUntypedArray>, flag: i32) -> bool {
    // SAFETY: the pointer is to a live array object.
    unsafe { (*array.as_array_ptr()).fields.flags & flag != 0 }
}

/// Whether the elements are aligned and lie whole numbers of elements apart.
fn is_aligned(array: &Bound<'_, PyUntypedArray>) -> bool {
    let size = array.dtype().itemsize() as isize;
    has_flag(array, NPY_ARRAY_ALIGNED) && array.strides().iter().all(|bytes| bytes % size == 0)
}

/// A host array as NumPy's, without a copy: the array itself if it is dense, and otherwise the
/// offsets, indices and values of its CSR form.
pub(crate) fn exported(py: Python<'_>, array: Array) -> PyResult<Bound<'_, PyAny>> {
    fn export<T: Element + numpy::Element>(
        py: Python<'_>,
        array: Array,
    ) -> PyResult<Bound<'_, PyAny>> {
        if !array.is_sparse() {
            let tensor = array.into_tensor::<T>().map_err(raised)?;
            let shape = tensor.shape().to_vec();
            return PyArray1::from_vec(py, tensor.into_vec()).call_method1("reshape", (shape,));
        }
        let (offsets, indices, values) = array.into_csr::<T>().map_err(raised)?.into_parts();
        let [offsets, indices] = [offsets, indices].map(|part| PyArray1::from_vec(py, part));
        let parts = (offsets, indices, PyArray1::from_vec(py, values));
        Ok(parts.into_pyobject(py)?.into_any())
    }

    with_dtype!(array.dtype(), T => export::<T>(py, array))
}
