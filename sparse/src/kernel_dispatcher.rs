//! The way in to every planned product.

use alloc::boxed::Box;

use tilewise_core::{Element, Error, Scalar, Serial, Shape};

use crate::convert::csr_within;
use crate::sddmm::SddmmKernel;
use crate::selection::KernelSet;
use crate::semiring::{Algebra, Factor, Mask, SemiringKernel, SemiringPlan};
use crate::spgemm::SpgemmKernel;
use crate::spmm::SpmmKernel;
use crate::spmv::SpmvKernel;
use crate::triangular::SolveKernel;
use crate::{
    Result, SddmmPlan, SparseIndex, SparseOptions, SparseTensor, SparseView, SpgemmPlan, SpmmPlan,
    SpmvPlan, Triangle, TriangularPlan,
};

/// Chooses the algorithm for a sparse product from measured properties of its operands.
///
/// A choice depends on neither the machine nor the values. A plan prints its choice and the reason
/// for it, and gives the same bits on every run, on any number of threads.
///
/// ```
/// use tilewise_sparse::{Coo, KernelDispatcher, SparseTensor};
///
/// let a: Coo<f64> = Coo::from_triplets((1, 2), [(0, 0, 2.0), (0, 1, 3.0)])?;
/// let b = Coo::from_triplets((2, 4), [(0, 3, 5.0), (1, 0, 7.0), (1, 2, 11.0)])?.to_csc()?;
///
/// let c = KernelDispatcher::optimal_matmul(&a, &b)?;
/// assert!(c.entries().eq([(0, 0, 21.0), (0, 2, 33.0), (0, 3, 10.0)]));
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelDispatcher;

impl KernelDispatcher {
    /// The kernels that [`plan_spmv`](Self::plan_spmv) can be forced to use.
    pub const SPMV_KERNELS: &[&str] = SpmvKernel::NAMES;
    /// The kernels that [`plan_spmm`](Self::plan_spmm) can be forced to use.
    pub const SPMM_KERNELS: &[&str] = SpmmKernel::NAMES;
    /// The kernels that [`plan_sddmm`](Self::plan_sddmm) can be forced to use.
    pub const SDDMM_KERNELS: &[&str] = SddmmKernel::NAMES;
    /// The kernels that [`plan_spgemm`](Self::plan_spgemm) can be forced to use.
    pub const SPGEMM_KERNELS: &[&str] = SpgemmKernel::NAMES;
    /// The kernels that [`plan_semiring`](Self::plan_semiring) can be forced to use.
    pub const SEMIRING_KERNELS: &[&str] = SemiringKernel::NAMES;
    /// The kernels that [`plan_triangular`](Self::plan_triangular) can be forced to use.
    pub const TRIANGULAR_KERNELS: &[&str] = SolveKernel::NAMES;

    /// `a · b` for any two formats, on the calling thread, with the default options.
    ///
    /// The result is CSR, except that two CSC operands give CSC, and that a
    /// [hypersparse](crate::is_hypersparse) result is COO.
    ///
    /// # Errors
    /// If the shapes do not fit, or the result does not fit its index type or memory.
    pub fn optimal_matmul<T: Scalar, I: SparseIndex>(
        a: &dyn SparseTensor<T, I>,
        b: &dyn SparseTensor<T, I>,
    ) -> Result<Box<dyn SparseTensor<T, I>>> {
        let options = SparseOptions::new();
        if let (SparseView::Csc(a), SparseView::Csc(b)) = (a.as_sparse(), b.as_sparse()) {
            crate::error::check_inner(a.shape(), b.shape())?;
            let (left, right) = (
                SparseView::Csr(b.transposed()),
                SparseView::Csr(a.transposed()),
            );
            let transpose = SpgemmPlan::new(&left, &right, &options)?.into_product(&Serial)?;
            return Ok(Box::new(transpose.transposed()));
        }
        Ok(Box::new(
            SpgemmPlan::new(a, b, &options)?.into_matrix(&Serial)?,
        ))
    }

    /// Plans `y = a · x` for dense vectors.
    ///
    /// # Errors
    /// If the forced kernel is unknown or unfit for `a`, or the plan does not fit in memory.
    pub fn plan_spmv<'a, T: Element, I: SparseIndex>(
        a: &'a dyn SparseTensor<T, I>,
        options: SparseOptions<'_>,
    ) -> Result<SpmvPlan<'a, T, I>> {
        SpmvPlan::new(a, &options)
    }

    /// Plans `C = a · B` for dense matrices of `columns` columns.
    ///
    /// # Errors
    /// As for [`plan_spmv`](Self::plan_spmv).
    pub fn plan_spmm<'a, T: Element, I: SparseIndex>(
        a: &'a dyn SparseTensor<T, I>,
        columns: usize,
        options: SparseOptions<'_>,
    ) -> Result<SpmmPlan<'a, T, I>> {
        check_dense::<T>(a.shape(), columns)?;
        SpmmPlan::new(csr_within(a, options.memory_limit)?, columns, &options)
    }

    /// Plans the product of two dense matrices with the inner dimension `depth`, sampled at the
    /// positions of `pattern`. [`SddmmPlan::new`] takes a pattern with no values.
    ///
    /// # Errors
    /// As for [`plan_spmv`](Self::plan_spmv).
    pub fn plan_sddmm<'a, T: Scalar, I: SparseIndex>(
        pattern: &'a dyn SparseTensor<T, I>,
        depth: usize,
        options: SparseOptions<'_>,
    ) -> Result<SddmmPlan<'a, T, I>> {
        let (pattern, _) = csr_within(pattern, options.memory_limit)?.into_pattern_and_values();
        SddmmPlan::new(pattern, depth, options)
    }

    /// Plans the sparse product `a · b`.
    ///
    /// # Errors
    /// If the shapes do not fit, and as for [`plan_spmv`](Self::plan_spmv).
    pub fn plan_spgemm<'a, T: Scalar, I: SparseIndex>(
        a: &'a dyn SparseTensor<T, I>,
        b: &'a dyn SparseTensor<T, I>,
        options: SparseOptions<'_>,
    ) -> Result<SpgemmPlan<'a, T, I>> {
        SpgemmPlan::new(a, b, &options)
    }

    /// Plans the sparse product `a · b` over a [semiring](crate::semiring), at the positions that
    /// `mask` allows.
    ///
    /// # Errors
    /// If the shapes do not fit, and as for [`plan_spmv`](Self::plan_spmv).
    pub fn plan_semiring<'a, T: Element, I: SparseIndex, A: Algebra<T>>(
        semiring: &'a A,
        a: Factor<'a, T, I>,
        b: Factor<'a, T, I>,
        mask: Mask<'a, I>,
        options: SparseOptions<'_>,
    ) -> Result<SemiringPlan<'a, T, I, A::Sum>> {
        SemiringPlan::new(semiring.loops(), [a, b], mask, &options)
    }

    /// Plans solves with one triangle of `a`. To solve with its transpose, pass `a` transposed and
    /// the [transposed](Triangle::transposed) triangle.
    ///
    /// # Errors
    /// If `a` is not square or holds integers, with the first row whose pivot is missing or zero,
    /// and as for [`plan_spmv`](Self::plan_spmv).
    pub fn plan_triangular<T: Scalar, I: SparseIndex>(
        a: &dyn SparseTensor<T, I>,
        triangle: Triangle,
        options: SparseOptions<'_>,
    ) -> Result<TriangularPlan<T, I>> {
        TriangularPlan::new(a, triangle, &options)
    }
}

/// Refuses a `width` of dense operands that could not exist beside a matrix of this shape.
pub(crate) fn check_dense<T: Element>((rows, cols): (usize, usize), width: usize) -> Result<()> {
    let length = rows.max(cols).max(1);
    let bytes = length
        .saturating_mul(width)
        .saturating_mul(size_of::<T::Acc>());
    if isize::try_from(bytes).is_err() {
        let shape = Shape::matrix(length, width);
        return Err(Error::Overflow { shape }.into());
    }
    Ok(())
}
