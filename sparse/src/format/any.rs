//! A matrix whose format is known only at run time.

use tilewise_core::Element;

#[cfg(feature = "alloc")]
use super::{Bsr, Coo, Csc, Csr, CsrCow, Dia, Ell};
use super::{BsrBase, BsrView, CooBase, CooView, CscBase, CscView, CsrBase, CsrView};
use super::{DiaBase, DiaView, EllBase, EllView};
#[cfg(feature = "alloc")]
use crate::Result;
use crate::index::SparseIndex;
use crate::storage::Storage;
use crate::tensor::SparseTensor;

/// A borrowed matrix in any format.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "one variant for each format")]
pub enum SparseView<'a, T, I = u32> {
    Coo(CooView<'a, T, I>),
    Csr(CsrView<'a, T, I>),
    Csc(CscView<'a, T, I>),
    Bsr(BsrView<'a, T, I>),
    Dia(DiaView<'a, T, I>),
    Ell(EllView<'a, T, I>),
}

/// An owned matrix in any format.
#[cfg(feature = "alloc")]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "one variant for each format")]
pub enum SparseMatrix<T, I = u32> {
    Coo(Coo<T, I>),
    Csr(Csr<T, I>),
    Csc(Csc<T, I>),
    Bsr(Bsr<T, I>),
    Dia(Dia<T, I>),
    Ell(Ell<T, I>),
}

macro_rules! formats {
    ($($name:ident: $base:ty, indexed by $index:ty $({ $more:item })?;)*) => {
        $(
            impl<T, I, V, X> SparseTensor<T, I> for $base
            where
                T: Element,
                I: SparseIndex,
                V: Storage<Item = T>,
                X: Storage<Item = $index>,
            {
                #[inline(always)]
                fn as_sparse(&self) -> SparseView<'_, T, I> {
                    SparseView::$name(self.view())
                }

                $($more)?
            }

            #[cfg(feature = "alloc")]
            impl<T, I> From<$name<T, I>> for SparseMatrix<T, I> {
                fn from(matrix: $name<T, I>) -> Self {
                    Self::$name(matrix)
                }
            }
        )*

        #[cfg(feature = "alloc")]
        impl<T: Element, I: SparseIndex> SparseTensor<T, I> for SparseMatrix<T, I> {
            fn as_sparse(&self) -> SparseView<'_, T, I> {
                match self {
                    $(Self::$name(matrix) => matrix.as_sparse(),)*
                }
            }

            fn as_csr(&self) -> Result<CsrCow<'_, T, I>> {
                match self {
                    Self::Csr(csr) => csr.as_csr(),
                    _ => crate::convert::as_csr(self.as_sparse(), u64::MAX),
                }
            }
        }

        impl<T: Element, I: SparseIndex> SparseView<'_, T, I> {
            /// The number of rows and of columns.
            #[inline(always)]
            pub fn shape(&self) -> (usize, usize) {
                match self {
                    $(Self::$name(matrix) => matrix.shape(),)*
                }
            }

            /// The format's value array, padding included.
            pub fn values(&self) -> &[T] {
                match self {
                    $(Self::$name(matrix) => matrix.values(),)*
                }
            }
        }
    };
}

formats! {
    Coo: CooBase<V, X>, indexed by I;
    Csr: CsrBase<V, X>, indexed by I {
        #[cfg(feature = "alloc")]
        fn as_csr(&self) -> Result<CsrCow<'_, T, I>> {
            Ok(CsrBase::on(self.pattern().lend(), self.values().into()))
        }
    };
    Csc: CscBase<V, X>, indexed by I;
    Bsr: BsrBase<V, X>, indexed by I;
    Dia: DiaBase<V, X, I>, indexed by i64;
    Ell: EllBase<V, X>, indexed by I;
}

impl<T: Element, I: SparseIndex> SparseView<'_, T, I> {
    /// The transpose over the same arrays, which COO, CSR and CSC have.
    #[inline]
    pub fn transposed(self) -> Option<Self> {
        match self {
            Self::Coo(coo) => Some(Self::Coo(coo.transposed())),
            Self::Csr(csr) => Some(Self::Csc(csr.transposed())),
            Self::Csc(csc) => Some(Self::Csr(csc.transposed())),
            Self::Bsr(_) | Self::Dia(_) | Self::Ell(_) => None,
        }
    }
}

impl<T: Element, I: SparseIndex> SparseTensor<T, I> for SparseView<'_, T, I> {
    #[inline(always)]
    fn as_sparse(&self) -> SparseView<'_, T, I> {
        *self
    }
}
