//! The plans of a sparse product: one that holds its factors, and one that holds only patterns.

use core::fmt;

use tilewise_core::{Executor, Scalar};

use super::Operands;
use super::analysis::Analysis;
use super::operands::{Frame, in_csr};
use super::passes::Passes;
use crate::format::validate;
use crate::long_sum::longest_chain;
use crate::{
    Csr, CsrCow, CsrView, Pattern, Result, SparseIndex, SparseMatrix, SparseOptions, SparseTensor,
};

/// A sparse product, planned by
/// [`KernelDispatcher::plan_spgemm`](crate::KernelDispatcher::plan_spgemm). Printing the plan shows
/// its kernel and the reason for it.
///
/// The first run finds the result's pattern. The plan keeps it, and later runs compute only values.
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::{Csr, KernelDispatcher, SparseOptions, ops};
///
/// let a: Csr<f64> = ops::diags((3, 3), &[(1, &[2.0])])?;
/// let mut plan = KernelDispatcher::plan_spgemm(&a, &a, SparseOptions::new())?;
/// assert_eq!(plan.run(&Serial)?.get(0, 2), Some(4.0));
///
/// plan.update(&a.map(|value| 10.0 * value)?, &a)?;
/// assert_eq!(plan.run(&Serial)?.get(0, 2), Some(40.0));
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpgemmPlan<'a, T: Scalar, I: SparseIndex = u32> {
    frame: Frame<I>,
    factors: [CsrCow<'a, T, I>; 2],
    passes: Passes<T, I>,
    /// The result's pattern without the rows that the frame leaves out, and the whole result.
    product: Option<(Pattern<I>, Csr<T, I>)>,
}

fn views<'a, T: Scalar, I: SparseIndex>(
    [a, b]: &'a [CsrCow<'_, T, I>; 2],
) -> [CsrView<'a, T, I>; 2] {
    [a.view(), b.view()]
}

impl<'a, T: Scalar, I: SparseIndex> SpgemmPlan<'a, T, I> {
    pub(crate) fn new(
        a: &'a dyn SparseTensor<T, I>,
        b: &'a dyn SparseTensor<T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let (frame, factors) = in_csr([a, b], options.memory_limit)?;
        let patterns = *Operands::new(views(&factors)).patterns();
        let analysis = Analysis::new(patterns, (size_of::<T>(), longest_chain::<T>()), options)?;
        Ok(Self {
            frame,
            factors,
            passes: Passes::new(analysis),
            product: None,
        })
    }

    fn limit(&self) -> u64 {
        self.passes.analysis.options.memory_limit
    }

    /// The result's numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        self.frame.shape()
    }

    /// The number of multiplications that the product takes.
    pub fn products(&self) -> u64 {
        self.passes.analysis.forecast.products
    }

    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.passes.analysis.selected.name()
    }

    /// Why that kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.passes.analysis.selected.reason
    }

    /// Computes the product, which the plan keeps until its next run.
    ///
    /// # Errors
    /// If the result does not fit its index type, the memory limit or memory. That is found before
    /// it is allocated.
    pub fn run(&mut self, executor: &dyn Executor) -> Result<CsrView<'_, T, I>> {
        let product = self.compute_whole(executor)?;
        Ok(self.product.insert(product).1.view())
    }

    /// Computes the product and returns it as an owned matrix, consuming the plan.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn into_product(mut self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        Ok(self.compute_whole(executor)?.1)
    }

    /// [`into_product`](Self::into_product), but in sorted COO if the result is
    /// [hypersparse](crate::is_hypersparse). Its time and memory then grow with the entries, not
    /// with the rows.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn into_matrix(mut self, executor: &dyn Executor) -> Result<SparseMatrix<T, I>> {
        let squeezed = self.compute(executor)?;
        self.frame.rows.expand(squeezed, self.limit())
    }

    /// [`into_matrix`](Self::into_matrix), with a plan for later products on the same patterns.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn into_symbolic(
        mut self,
        executor: &dyn Executor,
    ) -> Result<(SparseMatrix<T, I>, SymbolicSpgemm<T, I>)> {
        let (squeezed, limit) = (self.compute(executor)?, self.limit());
        let Self {
            frame,
            factors: [a, b],
            passes,
            ..
        } = self;
        let pattern_of = |factor: CsrCow<'_, T, I>| factor.into_pattern_and_values().0.into_owned();
        let (factors, product) = ([pattern_of(a)?, pattern_of(b)?], squeezed.pattern().clone());
        let result = frame.rows.expand(squeezed, limit)?;
        Ok((
            result,
            SymbolicSpgemm {
                frame,
                factors,
                product,
                passes,
            },
        ))
    }

    fn compute_whole(&mut self, executor: &dyn Executor) -> Result<(Pattern<I>, Csr<T, I>)> {
        let whole = self
            .product
            .as_ref()
            .map(|(_, whole)| whole.pattern().clone());
        let (squeezed, values) = self.compute(executor)?.into_pattern_and_values();
        let whole = match whole {
            Some(whole) => whole,
            None => self
                .frame
                .rows
                .expand_pattern(squeezed.clone(), self.limit())?,
        };
        Ok((squeezed, Csr::on(whole, values)))
    }

    /// The rows of the product that the frame keeps.
    fn compute(&mut self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        let Some((pattern, old)) = self.product.take() else {
            return self.passes.multiply(views(&self.factors), executor);
        };
        let (_, mut values) = old.into_pattern_and_values();
        self.passes.refill(
            (pattern.view(), &mut values),
            views(&self.factors),
            executor,
        )?;
        Ok(Csr::on(pattern, values))
    }

    /// Takes the values of operands with the same patterns, in any formats. Where an operand shares
    /// the plan's [`Pattern`], no indices are compared.
    ///
    /// # Errors
    /// If a pattern differs, which leaves the plan as it was, or if memory runs out.
    pub fn update(&mut self, a: &dyn SparseTensor<T, I>, b: &dyn SparseTensor<T, I>) -> Result<()> {
        let patterns = [
            self.factors[0].pattern().view(),
            self.factors[1].pattern().view(),
        ];
        let [a, b] = self.frame.refit(patterns, [a, b], self.limit())?;
        self.factors[0].adopt(a)?;
        self.factors[1].adopt(b)
    }

    /// The same plan, with a copy of whatever it borrowed.
    ///
    /// # Errors
    /// If the copy does not fit in memory.
    pub fn into_owned(self) -> Result<SpgemmPlan<'static, T, I>> {
        let (limit, [a, b]) = (self.limit(), self.factors);
        Ok(SpgemmPlan {
            frame: self.frame,
            factors: [
                a.into_owned_within(limit)?.into(),
                b.into_owned_within(limit)?.into(),
            ],
            passes: self.passes,
            product: self.product,
        })
    }
}

impl<T: Scalar, I: SparseIndex> fmt::Display for SpgemmPlan<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.passes.analysis.fmt(f)
    }
}

/// The patterns of two factors and of their product, with no values. It multiplies any matrices on
/// those patterns, and copies neither them nor the result. [`SpgemmPlan::into_symbolic`] makes one.
#[derive(Clone, Debug)]
pub struct SymbolicSpgemm<T: Scalar, I: SparseIndex = u32> {
    frame: Frame<I>,
    factors: [Pattern<I>; 2],
    product: Pattern<I>,
    passes: Passes<T, I>,
}

impl<T: Scalar, I: SparseIndex> SymbolicSpgemm<T, I> {
    /// The name of the kernel.
    pub fn kernel(&self) -> &'static str {
        self.passes.analysis.selected.name()
    }

    /// Overwrites `values`, which are in the order of the first result's, with those of `a · b`.
    /// Where a factor shares the plan's [`Pattern`], no indices are compared.
    ///
    /// # Errors
    /// If a pattern or the number of values differs, or if memory runs out.
    pub fn run(
        &mut self,
        values: &mut [T],
        a: &dyn SparseTensor<T, I>,
        b: &dyn SparseTensor<T, I>,
        executor: &dyn Executor,
    ) -> Result<()> {
        validate::length("values", values.len(), self.product.nnz())?;
        let patterns = [self.factors[0].view(), self.factors[1].view()];
        let factors =
            self.frame
                .refit(patterns, [a, b], self.passes.analysis.options.memory_limit)?;
        self.passes
            .refill((self.product.view(), values), views(&factors), executor)
    }
}

impl<T: Scalar, I: SparseIndex> fmt::Display for SymbolicSpgemm<T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.passes.analysis.fmt(f)
    }
}
