//! What files are read into and written from.

use tilewise_core::{Element, Shape, Tensor, TensorView};
use tilewise_sparse::{Csr, CsrView, SparseError, SparseMatrix, SparseTensor, SparseView};

use self::sealed::{Borrowed, Sealed};
use super::error;

/// The contents of a file.
#[derive(Clone, Debug, PartialEq)]
pub enum Matrix<T: Element> {
    /// A vector, a matrix or a batch of matrices.
    Dense(Tensor<T>),
    /// A sparse matrix, whatever its format in the file.
    Sparse(Csr<T>),
}

impl<T: Element> Matrix<T> {
    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Sparse(csr) => Shape::matrix(csr.shape().0, csr.shape().1),
        }
    }

    /// The matrix as a dense tensor.
    ///
    /// # Errors
    /// If a sparse matrix does not fit in memory with its zeros.
    pub fn into_dense(self) -> Result<Tensor<T>, SparseError> {
        match self {
            Self::Dense(tensor) => Ok(tensor),
            Self::Sparse(csr) => csr.to_dense(),
        }
    }

    /// The matrix in CSR. A dense one loses its zeros.
    ///
    /// # Errors
    /// If a dense tensor does not have two axes.
    pub fn into_sparse(self) -> Result<Csr<T>, SparseError> {
        match self {
            Self::Dense(tensor) => Csr::from_dense(tensor.matrix()?),
            Self::Sparse(csr) => Ok(csr),
        }
    }
}

/// What can be written to a file: a [`Matrix`], a [`Tensor`] or a view of one, and a [`Csr`] matrix
/// or a view of one. Other sparse formats go in through [`SparseTensor::as_sparse`].
pub trait Writable: Sealed {}

impl<W: Sealed> Writable for W {}

pub(super) mod sealed {
    use super::{Element, SparseView, TensorView};

    pub trait Sealed {
        type Element: Element;

        fn borrowed(&self) -> Borrowed<'_, Self::Element>;
    }

    #[derive(Debug)]
    pub enum Borrowed<'a, T: Element> {
        Dense(TensorView<'a, T>),
        Sparse(SparseView<'a, T>),
    }
}

macro_rules! writable {
    ($($type:ty => |$this:ident| $borrowed:expr;)*) => {$(
        impl<T: Element> Sealed for $type {
            type Element = T;

            fn borrowed(&self) -> Borrowed<'_, T> {
                let $this = self;
                $borrowed
            }
        }
    )*};
}

writable! {
    Tensor<T> => |tensor| Borrowed::Dense(tensor.view());
    TensorView<'_, T> => |view| Borrowed::Dense(view.view());
    Csr<T> => |csr| Borrowed::Sparse(csr.as_sparse());
    CsrView<'_, T> => |view| Borrowed::Sparse(view.as_sparse());
    SparseMatrix<T> => |matrix| Borrowed::Sparse(matrix.as_sparse());
    SparseView<'_, T> => |view| Borrowed::Sparse(*view);
    Matrix<T> => |matrix| match matrix {
        Matrix::Dense(tensor) => tensor.borrowed(),
        Matrix::Sparse(csr) => csr.borrowed(),
    };
}

/// Which axis varies fastest in a file: the last or the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    RowMajor,
    ColumnMajor,
}

impl Order {
    /// The tensor whose elements are `values` in this order.
    pub(super) fn tensor<T: Element>(
        self,
        values: Vec<T>,
        shape: Shape,
    ) -> error::Result<Tensor<T>> {
        if self == Self::RowMajor || shape.iter().filter(|&&len| len != 1).count() <= 1 {
            return Ok(Tensor::from_vec(values, shape)?);
        }
        let axes: Vec<_> = (0..shape.rank()).rev().collect();
        let reversed: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
        let view = TensorView::new(&values[..], reversed)
            .finish()?
            .permuted(axes)?;
        Ok(Tensor::from_view(view)?)
    }

    /// How many copies of the values [`tensor`](Self::tensor) may hold at once.
    pub(super) fn copies(self) -> u64 {
        if self == Self::RowMajor { 1 } else { 2 }
    }
}
