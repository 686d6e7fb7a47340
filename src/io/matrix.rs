//! What files are read into.

use tilewise_core::{DType, Element, Shape, Tensor};
use tilewise_sparse::dispatch::{Array, DispatchKeySet, HostView, HostViewMut, Operand};
use tilewise_sparse::{Coo, Csr, SparseError, SparseTensor};

use super::entries::volume;
use crate::memory::Limit;

/// The contents of a file. It is an [`Operand`] as it is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Matrix<T: Element> {
    /// A vector, a matrix or a batch of matrices.
    Dense(Tensor<T>),
    /// A sparse matrix, whatever its format in the file.
    Sparse(Csr<T>),
    /// A sparse matrix whose rows are nearly all empty, so that CSR's offsets would dwarf its
    /// entries. These are sorted, and no position is repeated.
    Hypersparse(Coo<T>),
}

impl<T: Element> Matrix<T> {
    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.operand().shape()
    }

    /// The matrix as a dense tensor.
    ///
    /// # Errors
    /// If a sparse matrix does not fit in memory with its zeros.
    pub fn into_dense(self) -> Result<Tensor<T>, SparseError> {
        let elements = [(volume(&self.shape()), size_of::<T>())];
        let fits = || Limit::or_available(None).admit(&elements);
        match self {
            Self::Dense(tensor) => Ok(tensor),
            Self::Sparse(csr) => fits().and_then(|()| csr.to_dense()),
            Self::Hypersparse(coo) => fits().and_then(|()| coo.to_dense()),
        }
    }

    /// The matrix in CSR. A dense one loses its zeros.
    ///
    /// # Errors
    /// If a dense tensor does not have two axes, or a hypersparse matrix's rows do not fit in memory.
    pub fn into_sparse(self) -> Result<Csr<T>, SparseError> {
        match self {
            Self::Dense(tensor) => Csr::from_dense(tensor.matrix()?),
            Self::Sparse(csr) => Ok(csr),
            Self::Hypersparse(coo) => {
                Limit::or_available(None).admit(&[(coo.shape().0 as u64, size_of::<u32>())])?;
                coo.to_csr()
            }
        }
    }

    fn operand(&self) -> &dyn Operand {
        match self {
            Self::Dense(tensor) => tensor,
            Self::Sparse(csr) => csr,
            Self::Hypersparse(coo) => coo,
        }
    }
}

impl<T: Element> Operand for Matrix<T> {
    fn keys(&self) -> DispatchKeySet {
        self.operand().keys()
    }

    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn shape(&self) -> Shape {
        self.operand().shape()
    }

    fn stored(&self) -> usize {
        self.operand().stored()
    }

    fn host(&self) -> Option<HostView<'_>> {
        self.operand().host()
    }

    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
        match self {
            Self::Dense(tensor) => tensor.host_mut(),
            Self::Sparse(csr) => csr.host_mut(),
            Self::Hypersparse(coo) => coo.host_mut(),
        }
    }
}

impl<T: Element> From<Matrix<T>> for Array {
    fn from(matrix: Matrix<T>) -> Self {
        match matrix {
            Matrix::Dense(tensor) => Self::new(tensor),
            Matrix::Sparse(csr) => Self::new(csr),
            Matrix::Hypersparse(coo) => Self::new(coo),
        }
    }
}
