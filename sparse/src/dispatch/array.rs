//! An owned operand of any type.

use alloc::boxed::Box;
use core::ops::{Deref, DerefMut};
use core::{any::Any, fmt};

use tilewise_core::{DType, Element, Shape, Tensor, WeightFormat, with_dtype};

use super::{DeviceView, DispatchError, DispatchKeySet, HostView, HostViewMut, Operand};
use crate::{Csr, SparseMatrix, SparseTensor};

/// An owned [`Operand`]: dense or sparse, of any element type, on any backend. Operators return it.
pub struct Array(Box<dyn Owned>);

trait Owned: Operand + Any {}

impl<T: Operand + Any> Owned for T {}

impl Array {
    /// Takes over an operand, copying none of its data.
    pub fn new(operand: impl Operand + 'static) -> Self {
        Self(Box::new(operand))
    }

    /// Takes over a sparse result. A CSR matrix is stored as a plain [`Csr`], so that `into_csr`
    /// need not copy it.
    pub(super) fn of_sparse<T: Element>(matrix: SparseMatrix<T>) -> Self {
        match matrix {
            SparseMatrix::Csr(csr) => Self::new(csr),
            other => Self::new(other),
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> Shape {
        self.0.shape()
    }

    /// The operand that was given to [`new`](Self::new).
    ///
    /// # Errors
    /// Gives the array back if that was not a `T`.
    pub fn downcast<T: Operand + 'static>(self) -> Result<T, Self> {
        if !(&*self.0 as &dyn Any).is::<T>() {
            return Err(self);
        }
        Ok(*(self.0 as Box<dyn Any>)
            .downcast()
            .expect("the type was just checked"))
    }

    /// A dense array as a tensor. One on a GPU is downloaded; a result on the host is not copied.
    ///
    /// # Errors
    /// If the array is sparse or of another type.
    pub fn into_tensor<T: Element>(self) -> Result<Tensor<T>, DispatchError> {
        let on_host = self.fetch().unwrap_or(Ok(self))?;
        on_host
            .downcast()
            .or_else(|other| Ok(Tensor::from_view(other.dense::<T>()?)?))
    }

    /// A sparse array in CSR. One on a GPU is downloaded; CSR on the host is not copied. A pattern
    /// gives its ones.
    ///
    /// # Errors
    /// If the array is dense or of another type.
    pub fn into_csr<T: Element>(self) -> Result<Csr<T>, DispatchError> {
        let on_host = self.fetch().unwrap_or(Ok(self))?;
        let on_host = on_host.to_ones::<T>()?.map_or(on_host, Self::of_sparse);
        on_host
            .downcast()
            .or_else(|other| Ok(other.sparse::<T>()?.to_csr()?))
    }
}

impl Deref for Array {
    type Target = dyn Operand;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl DerefMut for Array {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.0
    }
}

impl Operand for Array {
    fn keys(&self) -> DispatchKeySet {
        self.0.keys()
    }
    fn dtype(&self) -> DType {
        self.0.dtype()
    }
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn stored(&self) -> usize {
        self.0.stored()
    }
    fn weight_format(&self) -> Option<WeightFormat> {
        self.0.weight_format()
    }
    fn is_pattern(&self) -> bool {
        self.0.is_pattern()
    }
    fn host(&self) -> Option<HostView<'_>> {
        self.0.host()
    }
    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
        self.0.host_mut()
    }
    fn device(&self) -> Option<DeviceView<'_>> {
        self.0.device()
    }
    fn device_mut(&mut self) -> Option<DeviceView<'_>> {
        self.0.device_mut()
    }
    fn fetch(&self) -> Option<Result<Array, DispatchError>> {
        self.0.fetch()
    }
    fn as_any(&self) -> Option<&dyn Any> {
        self.0.as_any()
    }
    fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
        self.0.as_any_mut()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// Prints the elements, or the layout, type and shape if they cannot be read.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Ok(copy)) = self.fetch() {
            return fmt::Display::fmt(&copy, f);
        }
        with_dtype!(self.dtype(), T => match (self.dense::<T>(), self.sparse::<T>()) {
            (Ok(view), _) => fmt::Display::fmt(&view, f),
            (_, Ok(matrix)) => fmt::Display::fmt(&matrix, f),
            _ => fmt::Debug::fmt(self, f),
        })
    }
}
