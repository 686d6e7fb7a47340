//! Printing sparse matrices as lists of entries.

use core::fmt;

use tilewise_core::Element;

use super::{BsrBase, CooBase, CscBase, CsrBase, DiaBase, EllBase, SparseView};
use crate::{SparseIndex, SparseTensor, Storage};

/// How many entries of a large matrix are shown.
const SHOWN: usize = 12;

/// Prints the format, type and shape, then the first entries, or with the flag `#` all of them.
/// A precision, as in `{:.2}`, applies to each value.
impl<T: Element, I: SparseIndex> fmt::Display for SparseView<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((rows, columns), nnz) = (self.shape(), self.nnz());
        write!(
            f,
            "{} {} {rows}×{columns}, {nnz} stored",
            self.format(),
            T::DTYPE
        )?;
        let shown = if f.alternate() { nnz } else { SHOWN };
        for (row, column, value) in self.entries().take(shown) {
            write!(f, "\n  ({row}, {column})  ")?;
            match f.precision() {
                Some(digits) => write!(f, "{value:.digits$}")?,
                None if T::DTYPE.is_complex() => write!(f, "{value}")?,
                None => write!(f, "{value:?}")?,
            }
        }
        f.write_str(if nnz > shown { "\n  …" } else { "" })
    }
}

macro_rules! as_its_view {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Element, I: SparseIndex, $($generics)*> fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_sparse().fmt(f)
            }
        }
    )*};
}

as_its_view! {
    [V: Storage<Item = T>, X: Storage<Item = I>] CooBase<V, X>;
    [V: Storage<Item = T>, X: Storage<Item = I>] CsrBase<V, X>;
    [V: Storage<Item = T>, X: Storage<Item = I>] CscBase<V, X>;
    [V: Storage<Item = T>, X: Storage<Item = I>] BsrBase<V, X>;
    [V: Storage<Item = T>, X: Storage<Item = I>] EllBase<V, X>;
    [V: Storage<Item = T>, X: Storage<Item = i64>] DiaBase<V, X, I>;
    [] dyn SparseTensor<T, I> + '_;
}

#[cfg(feature = "alloc")]
as_its_view!([] super::SparseMatrix<T, I>;);
