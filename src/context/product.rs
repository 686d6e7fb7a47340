//! Products.

use tilewise_sparse::dispatch::{
    Algorithm, Arguments, Array, ArrayView, BackendKeys, CpuBackend, DispatchError, DispatchKey,
    DispatchKeySet, MatmulOptions, Operand, Product, Returns, SemiringProduct, TypedHandle,
};

use super::{Context, estimate};
use crate::Result;
use crate::tune::Configuration;

/// Products of any mix of dense and sparse operands of one element type. Dense `f32` can also be
/// multiplied by `f16`, `bf16` or [quantised](crate::Quantized) weights, which are not widened first.
/// A [`Pattern`](crate::Pattern) counts as a matrix of ones, and takes the other factor's type.
///
/// Vectors and batches follow the rules of NumPy's `matmul`. The result has the operands'
/// [accumulator](crate::DType::accumulator) type, unless the options ask for a narrower one.
impl Context {
    /// `a·b`: sparse if both are, and otherwise dense.
    ///
    /// # Errors
    /// If the operands do not fit one another in shape or type, an integer result does not fit its
    /// type, or memory runs out.
    pub fn matmul(&self, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        self.matmul_with(a, b, MatmulOptions::new())
    }

    /// `activation(alpha·a·b + bias)`, or `a·b` over a [semiring](MatmulOptions::with_semiring) or
    /// under a [mask](MatmulOptions::with_mask).
    ///
    /// ```
    /// use tilewise::{Activation, Context, MatmulOptions, Tensor};
    ///
    /// let weights = Tensor::from_vec(vec![1.0f32, -1.0, 1.0, -1.0], [2, 2])?;
    /// let layer = MatmulOptions::new().with_bias(&[0.5f32, 0.5]).with_activation(Activation::Relu);
    ///
    /// let context = Context::new()?;
    /// let y = context.matmul_with(&[1.0f32, 2.0], &weights, layer)?;
    /// assert_eq!(context.to_vec::<f32>(&y)?, [3.5, 0.0]);
    /// # Ok::<(), tilewise::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul), and if an option does not suit the operands.
    pub fn matmul_with(
        &self,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<Array> {
        if let Some([a, b]) = &retyped(a, b) {
            return self.matmul_with(a, b, options);
        }
        if !options.is_ordinary() {
            return self.semiring_matmul(a, b, options);
        }
        describe(a, b, options, |product| {
            let keys = self.keys_for(&self.shared.handles.matmul, &product);
            self.dispatch(keys, |op| &op.matmul, product)
        })
    }

    /// `c = activation(alpha·a·b + beta·c + bias)`, for a dense `c` of any type that is summed as
    /// the operands are.
    ///
    /// # Errors
    /// As for [`matmul_with`](Self::matmul_with), and if `c` does not have the result's shape.
    pub fn matmul_into(
        &self,
        c: &mut dyn Operand,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<()> {
        let operator = &self.shared.handles.matmul_into;
        if !self.has_modes()
            && self.leaves_tiny_to_cpu(operator)
            && CpuBackend::multiply_if_tiny(c, a, b, &options)
        {
            return Ok(());
        }
        if let Some([a, b]) = &retyped(a, b) {
            return self.matmul_into(c, a, b, options);
        }
        if !options.is_ordinary() {
            return self.semiring_matmul_into(c, a, b, options);
        }
        describe(a, b, options, |product| {
            let keys = self.keys_for(operator, &product);
            self.dispatch(keys, |op| &op.matmul_into, (c as _, product))
        })
    }

    /// The `n` largest entries in each row of the product of two sparse matrices, as for nearest
    /// neighbours. The whole product is never formed.
    ///
    /// A sum of zero is left out, NaN counts as the largest value, and of equal values the leftmost
    /// are kept. It runs on the CPU, and [`verified`](Self::verified) does not check it.
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul), and if a factor is dense or complex.
    pub fn top_n(&self, a: &dyn Operand, b: &dyn Operand, n: usize) -> Result<Array> {
        if let Some([a, b]) = &retyped(a, b) {
            return self.top_n(a, b, n);
        }
        self.call(|op| &op.top_n, (a, b, n.try_into().unwrap_or(i64::MAX)))
    }

    /// The entries of the dense product `a·b` where the sparse `mask` has entries, each times the
    /// mask's value (SDDMM).
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul).
    pub fn sddmm(&self, mask: &dyn Operand, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        let product = Product::new(a, b, MatmulOptions::new())?;
        let typed = mask
            .is_pattern()
            .then(|| mask.view().retyped(product.dtype));
        let mask = typed.as_ref().map_or(mask, |typed| typed);
        self.multiply(|op| &op.sddmm, (mask, product))
    }

    #[inline(never)]
    fn semiring_matmul(
        &self,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<Array> {
        let arguments = SemiringProduct::arguments(a, b, options)?;
        self.multiply(|op| &op.semiring_matmul, arguments)
    }

    /// The result is made apart from `c`, so that an overflow leaves `c` as it was.
    #[inline(never)]
    fn semiring_matmul_into(
        &self,
        c: &mut dyn Operand,
        a: &dyn Operand,
        b: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<()> {
        let ordinary = Product::new(a, b, MatmulOptions::new())?;
        ordinary.check_output(c)?;
        // A narrower type might not hold the sum's identity.
        let (sums, found) = (ordinary.output_dtype(), c.dtype());
        if sums != found {
            return Err(DispatchError::MixedTypes { a: sums, b: found }.into());
        }
        self.upload_into(c, &self.semiring_matmul(a, b, options)?)
    }

    /// Whether the CPU's default kernel computes a tiny product of host operands, with nothing to
    /// report, and nobody has overridden the operator.
    #[inline(always)]
    fn leaves_tiny_to_cpu<A: Arguments, R: Returns>(&self, operator: &TypedHandle<A, R>) -> bool {
        self.observer.is_none() && operator.is_current() && self.shared.placement.is_default()
    }

    /// The context's keys, without `BackendSelect` if that has nothing to do. For a tiny product it
    /// would take as long as the kernel.
    #[inline(always)]
    fn keys_for<A: Arguments, R: Returns>(
        &self,
        operator: &TypedHandle<A, R>,
        product: &Product<'_>,
    ) -> DispatchKeySet {
        let is_idle = self.leaves_tiny_to_cpu(operator)
            && estimate::is_tiny(product)
            && product.a.keys().backend() == Some(BackendKeys::CPU);
        match is_idle {
            true => self.included - DispatchKey::BACKEND_SELECT,
            false => self.included,
        }
    }
}

/// The factors with one type, if they differ in that and one is a pattern. Of two patterns, the left one's counts.
#[inline]
pub(super) fn retyped<'a>(a: &'a dyn Operand, b: &'a dyn Operand) -> Option<[ArrayView<'a>; 2]> {
    let dtype = match (a.is_pattern(), b.is_pattern()) {
        (false, false) => return None,
        (_, true) => a.dtype(),
        (true, false) => b.dtype(),
    };
    (a.dtype() != b.dtype()).then(|| [a, b].map(|x| x.view().retyped(dtype)))
}

/// Calls `then` with the product that a caller asks for. If the kernel's name is the text of a
/// configuration, that is read here, once.
#[inline(always)]
pub(super) fn describe<R>(
    a: &dyn Operand,
    b: &dyn Operand,
    options: MatmulOptions<'_>,
    then: impl FnOnce(Product<'_>) -> Result<R>,
) -> Result<R> {
    let configuration: Configuration;
    let mut options = options;
    if let Algorithm::Named(text) = options.algorithm
        && let Ok(parsed) = text.parse()
    {
        configuration = parsed;
        options.algorithm = Algorithm::from(&configuration);
    }
    Product::with(a, b, options, then)
}
