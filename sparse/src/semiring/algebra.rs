//! What a product needs to know of a semiring.

use tilewise_core::Element;

use super::Loops;
use crate::SparseIndex;

/// The operations of a semiring over values of the type `T`. [`Semiring`](super::Semiring) has the
/// usual ones; implement this for one of your own.
///
/// ```
/// use tilewise_core::{MatrixView, MatrixViewMut, Serial};
/// use tilewise_sparse::semiring::{self, Algebra, Factor, Mask};
/// use tilewise_sparse::{Csr, SparseOptions};
///
/// /// Each bit is a search of its own, so one product advances 64 of them.
/// struct Searches;
///
/// impl Algebra<i64> for Searches {
///     type Sum = i64;
///
///     fn identity(&self) -> i64 { 0 }
///     fn multiply(&self, _edge: i64, searches: i64) -> i64 { searches }
///     fn add(&self, sum: i64, term: i64) -> i64 { sum | term }
///     fn finish(&self, sum: i64) -> Option<i64> { Some(sum) }
/// }
///
/// let edges: Csr<i64> = Csr::new((2, 2), vec![0, 2, 2], vec![0, 1], vec![1, 1])?;
/// let (here, mut next) = ([0b01, 0b10], [0; 2]);
/// let (c, b) = (MatrixViewMut::column_vector(&mut next[..]), MatrixView::column_vector(&here[..]));
/// semiring::spmm(&Searches, c, Factor::matrix(&edges), b, Mask::All, SparseOptions::new())?;
/// assert_eq!(next, [0b11, 0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
pub trait Algebra<T: Element>: Sync + Sized {
    /// The type of terms and of unfinished sums. It may be wider than `T`.
    type Sum: Copy + PartialEq + Send + Sync;

    /// The sum of no terms. Adding a term to it must give that term.
    fn identity(&self) -> Self::Sum;

    /// The term that an entry of A and an entry of B make.
    fn multiply(&self, a: T, b: T) -> Self::Sum;

    /// Adds one more term to a sum.
    fn add(&self, sum: Self::Sum, term: Self::Sum) -> Self::Sum;

    /// The value of a whole sum, or `None` if `T` cannot hold it, which fails the product.
    fn finish(&self, sum: Self::Sum) -> Option<T>;

    /// A sum that no further term can change, if there is one. A dot product stops when it gets there.
    fn absorbing(&self) -> Option<Self::Sum> {
        None
    }

    /// The kernels' inner loops, compiled for this semiring.
    #[doc(hidden)]
    fn loops<I: SparseIndex>(&self) -> &dyn Loops<T, I, Self::Sum> {
        self
    }
}
