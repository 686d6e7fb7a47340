//! What a schema calls `Tensor`: dense or sparse data on any backend.

use alloc::{boxed::Box, format};
use core::{any::Any, fmt};

use tilewise_core::{DType, Element, Shape, Tensor, TensorView, TensorViewMut, with_dtype};

use super::{DispatchError, DispatchKey, DispatchKeySet, HostView, HostViewMut, Number};
use crate::{
    BsrBase, CooBase, CscBase, Csr, CsrCow, CsrView, CsrViewMut, DiaBase, EllBase, SparseMatrix,
    SparseTensor, SparseView, Storage,
};

/// A dense tensor or sparse matrix that operators can take.
///
/// Owned tensors, views, and every sparse format with `u32` indices are operands, so passing one
/// copies nothing. A backend implements the trait for its own storage.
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

    /// The data, if it is in host memory.
    fn host(&self) -> Option<HostView<'_>> {
        None
    }

    /// The data, if it is writable and in host memory. A sparse matrix lends its values as a vector.
    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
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

    /// About how many bytes its data takes: the stored elements, each with an index if it is sparse.
    pub fn stored_bytes(&self) -> u64 {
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
    /// If the operand is sparse, on a device, or of another type.
    #[inline]
    pub fn dense<T: Element>(&self) -> Result<TensorView<'_, T>, DispatchError> {
        let view = self.host().and_then(HostView::dense);
        view.ok_or_else(|| self.summary().is_not("a dense", T::DTYPE))
    }

    /// Like [`dense`](#method.dense), for writing.
    ///
    /// # Errors
    /// Also if the operand is a read-only view.
    #[inline]
    pub fn dense_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>, DispatchError> {
        match self.is_sparse() {
            true => Err(self.summary().is_not("a dense", T::DTYPE)),
            false => self.stored_mut(),
        }
    }

    /// The elements of a dense tensor, or the values of a CSR matrix, for writing.
    ///
    /// # Errors
    /// If the operand is read-only, on a device, or of another type.
    #[inline]
    pub fn stored_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>, DispatchError> {
        let summary = self.summary();
        let view = self.host_mut().and_then(HostViewMut::dense);
        view.ok_or_else(|| summary.is_not("a writable dense or CSR", T::DTYPE))
    }

    /// The arrays of a sparse matrix in host memory.
    ///
    /// # Errors
    /// If the operand is dense, on a device, or of another type.
    #[inline]
    pub fn sparse<T: Element>(&self) -> Result<SparseView<'_, T>, DispatchError> {
        let view = self.host().and_then(HostView::sparse);
        view.ok_or_else(|| self.summary().is_not("a sparse", T::DTYPE))
    }

    /// The only element of a dense tensor in host memory.
    ///
    /// # Errors
    /// If the operand is sparse, on a device, or has more or fewer elements.
    pub fn item(&self) -> Result<Number, DispatchError> {
        let first =
            with_dtype!(self.dtype(), T => self.dense::<T>()?.iter().next().map(Number::from));
        let only = first.filter(|_| self.stored() == 1);
        only.ok_or_else(|| DispatchError::wrong_operand("one element", self.summary()))
    }

    /// The backend's own type, if the operand is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.as_any()?.downcast_ref()
    }

    /// Like [`downcast_ref`](#method.downcast_ref), for writing.
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.as_any_mut()?.downcast_mut()
    }

    fn summary(&self) -> Summary {
        Summary {
            keys: self.keys(),
            dtype: self.dtype(),
            shape: self.shape(),
        }
    }
}

struct Summary {
    keys: DispatchKeySet,
    dtype: DType,
    shape: Shape,
}

impl Summary {
    #[cold]
    fn is_not(&self, kind: &str, dtype: DType) -> DispatchError {
        let on_host = self.keys.backend() == Some(super::BackendKeys::CPU);
        let place = if on_host { "" } else { " on a device" };
        let expected = format!("{kind} {dtype} operand in host memory");
        DispatchError::wrong_operand(expected, format_args!("{self}{place}"))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = if self.keys.has_sparse() {
            "sparse"
        } else {
            "dense"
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

macro_rules! dense_operands {
    ($($type:ty: $($writable:ident)?;)*) => {$(
        impl<T: Element> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::CPU.into()
            }
            fn dtype(&self) -> DType {
                T::DTYPE
            }
            fn shape(&self) -> Shape {
                <$type>::shape(self)
            }
            fn host(&self) -> Option<HostView<'_>> {
                Some(self.view().into())
            }
            $(fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
                Some(self.$writable().into())
            })?
        }
    )*};
}

dense_operands! {
    Tensor<T>: view_mut;
    TensorView<'_, T>:;
    TensorViewMut<'_, T>: view_mut;
}

macro_rules! sparse_operands {
    ($([$($generics:tt)*] $type:ty { $($more:item)* })*) => {$(
        impl<T: Element, $($generics)*> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::SPARSE_CPU.into()
            }
            fn dtype(&self) -> DType {
                T::DTYPE
            }
            fn shape(&self) -> Shape {
                let (rows, columns) = self.as_sparse().shape();
                Shape::matrix(rows, columns)
            }
            fn stored(&self) -> usize {
                self.as_sparse().nnz()
            }
            fn host(&self) -> Option<HostView<'_>> {
                Some(self.as_sparse().into())
            }
            $($more)*
        }
    )*};
}

sparse_operands! {
    [] Csr<T> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            HostViewMut::of_values(self.values_mut())
        }
    }
    [] CsrViewMut<'_, T> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            HostViewMut::of_values(self.values_mut())
        }
    }
    [] CsrView<'_, T> {}
    [] CsrCow<'_, T> {}
    [V: Storage<Item = T>, X: Storage<Item = u32>] CooBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = u32>] CscBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = u32>] BsrBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = u32>] EllBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = i64>] DiaBase<V, X, u32> {}
    [] SparseView<'_, T> {}
    [] SparseMatrix<T> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            if let Self::Csr(csr) = self { csr.host_mut() } else { None }
        }
    }
    [] Box<dyn SparseTensor<T> + '_> {}
}
