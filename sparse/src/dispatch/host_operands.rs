//! The library's own types in host memory, as operands.

use alloc::{boxed::Box, vec::Vec};

use tilewise_core::{
    DType, Element, Quantized, QuantizedView, Shape, Tensor, TensorView, TensorViewMut,
    WeightFormat,
};

use super::{DispatchKey, DispatchKeySet, HostView, HostViewMut, Operand};
use crate::{
    BsrBase, CooBase, CscBase, Csr, CsrCow, CsrView, CsrViewMut, DiaBase, EllBase, Pattern,
    PatternBase, SparseIndex, SparseMatrix, SparseTensor, SparseView, Storage,
};

macro_rules! tensors {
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

tensors! {
    Tensor<T>: view_mut;
    TensorView<'_, T>:;
    TensorViewMut<'_, T>: view_mut;
}

fn vector_mut<T: Element>(elements: &mut [T]) -> Option<HostViewMut<'_>> {
    Some(TensorViewMut::vector(elements).into())
}

macro_rules! vectors {
    ($([$($generics:tt)*] $type:ty: $($writable:ident)?;)*) => {$(
        impl<T: Element, $($generics)*> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::CPU.into()
            }
            fn dtype(&self) -> DType {
                T::DTYPE
            }
            fn shape(&self) -> Shape {
                Shape::vector(self.len())
            }
            fn host(&self) -> Option<HostView<'_>> {
                Some(TensorView::vector(&self[..]).into())
            }
            $(fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
                $writable(self)
            })?
        }
    )*};
}

vectors! {
    [] Vec<T>: vector_mut;
    [const N: usize] [T; N]: vector_mut;
    [] &[T]:;
    [] &mut [T]: vector_mut;
}

macro_rules! quantized_matrices {
    ($($type:ty, |$x:ident| $view:expr;)*) => {$(
        impl Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::CPU.into()
            }
            fn dtype(&self) -> DType {
                DType::F32
            }
            fn shape(&self) -> Shape {
                let $x = self;
                let [rows, columns] = $view.size();
                Shape::matrix(rows, columns)
            }
            fn weight_format(&self) -> Option<WeightFormat> {
                let $x = self;
                Some($view.format())
            }
            fn host(&self) -> Option<HostView<'_>> {
                let $x = self;
                Some($view.into())
            }
        }
    )*};
}

quantized_matrices! {
    QuantizedView<'_>, |x| *x;
    Quantized, |x| x.view();
}

/// A pattern, and the type of its ones. Those of a bare pattern are `i32`, so that sums of them count exactly.
pub(super) struct TypedPattern(pub(super) Pattern, pub(super) DType);

macro_rules! patterns {
    ($([$($generics:tt)*] $type:ty, |$x:ident| $parts:expr;)*) => {$(
        impl<$($generics)*> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::SPARSE_CPU.into()
            }
            fn dtype(&self) -> DType {
                let $x = self;
                $parts.1
            }
            fn shape(&self) -> Shape {
                let $x = self;
                let (rows, columns) = $parts.0.shape();
                Shape::matrix(rows, columns)
            }
            fn stored(&self) -> usize {
                let $x = self;
                $parts.0.nnz()
            }
            fn is_pattern(&self) -> bool {
                true
            }
            fn host(&self) -> Option<HostView<'_>> {
                let $x = self;
                Some($parts.0.into())
            }
        }
    )*};
}

patterns! {
    [X: Storage<Item = u32>] PatternBase<X>, |x| (x.view(), DType::I32);
    [] TypedPattern, |x| (x.0.view(), x.1);
}

macro_rules! sparse_matrices {
    ($([$($generics:tt)*] $type:ty { $($more:item)* })*) => {$(
        impl<T: Element, I: SparseIndex, $($generics)*> Operand for $type {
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

sparse_matrices! {
    [] Csr<T, I> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            vector_mut(self.values_mut())
        }
    }
    [] CsrViewMut<'_, T, I> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            vector_mut(self.values_mut())
        }
    }
    [] CsrView<'_, T, I> {}
    [] CsrCow<'_, T, I> {}
    [V: Storage<Item = T>, X: Storage<Item = I>] CooBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = I>] CscBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = I>] BsrBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = I>] EllBase<V, X> {}
    [V: Storage<Item = T>, X: Storage<Item = i64>] DiaBase<V, X, I> {}
    [] SparseView<'_, T, I> {}
    [] SparseMatrix<T, I> {
        fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
            match self {
                Self::Csr(csr) => csr.host_mut(),
                Self::Coo(coo) if coo.is_canonical() => vector_mut(coo.values_mut()),
                _ => None,
            }
        }
    }
    [] Box<dyn SparseTensor<T, I> + '_> {}
}
