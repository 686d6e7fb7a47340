//! Products that are prepared once and run many times.

use std::fmt;

use tilewise_core::Shape;
use tilewise_sparse::dispatch::{Algorithm, Array, MatmulOptions, Operand, Outline, Product, Side};

use super::Context;
use super::product::{describe, retyped};
use super::runner::Runner;
use crate::Result;
use crate::dispatch::DispatchError;
use crate::dispatch::ops::{same_shape, same_type};

/// A product with a dense result, prepared for one fixed factor, which it keeps in the form that
/// suits its kernel. It prints what it chose and why.
///
/// ```
/// use tilewise::{Context, Tensor};
///
/// let a = Tensor::from_vec(vec![0.0, 1.0, 1.0, 1.0], [2, 2])?;
/// let (mut x, mut y) = (vec![0.0, 1.0], vec![0.0; 2]);
///
/// let mut plan = Context::new()?.prepare_left(&a)?;
/// for _ in 0..10 {
///     plan.run(&mut y, &x)?;
///     std::mem::swap(&mut x, &mut y);
/// }
/// assert_eq!(x, [55.0, 89.0]);
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan<'a> {
    runner: Runner,
    side: Side,
    /// The fixed factor as modes see it.
    fixed: Array,
    options: MatmulOptions<'a>,
}

/// A product of two sparse matrices whose pattern is worked out once, and whose values are
/// recomputed when the operands' values change. It prints what it chose and why.
#[derive(Debug)]
pub struct SparsePlan {
    runner: Runner,
    c: Array,
}

/// A plan runs where its fixed factor is, or on the GPU if the context names one. A run allocates
/// nothing if its operands are there too, and have the shapes of the run before.
impl Context {
    /// Prepares the products of `a` with dense operands of any width.
    ///
    /// # Errors
    /// If `a` is a scalar, or memory runs out.
    pub fn prepare_left(&self, a: &dyn Operand) -> Result<Plan<'static>> {
        let depth = a.shape().last().copied();
        self.plan(a, depth.as_slice(), MatmulOptions::new())
    }

    /// Prepares the products of any number of dense rows with `b`, such as a layer's weights.
    ///
    /// # Errors
    /// If `b` is a scalar, or memory runs out.
    pub fn prepare_right(&self, b: &dyn Operand) -> Result<Plan<'static>> {
        let shape = b.shape();
        let depth = shape.get(shape.rank().saturating_sub(2)).copied();
        self.plan_right(depth.as_slice(), b, MatmulOptions::new())
    }

    /// Like [`prepare_left`](Self::prepare_left), with the shape that the other factor is expected
    /// to have, and the options of each run.
    ///
    /// # Errors
    /// If the shapes do not fit, an option does not suit them, or memory runs out.
    pub fn plan<'a>(
        &self,
        a: &dyn Operand,
        b_shape: impl AsRef<[usize]>,
        options: MatmulOptions<'a>,
    ) -> Result<Plan<'a>> {
        Plan::new(self, Side::Left, a, Shape::new(b_shape)?, options)
    }

    /// Like [`plan`](Self::plan), for a fixed right factor.
    ///
    /// # Errors
    /// As for `plan`.
    pub fn plan_right<'a>(
        &self,
        a_shape: impl AsRef<[usize]>,
        b: &dyn Operand,
        options: MatmulOptions<'a>,
    ) -> Result<Plan<'a>> {
        Plan::new(self, Side::Right, b, Shape::new(a_shape)?, options)
    }

    /// Multiplies two sparse matrices, and keeps what makes it faster to do so again.
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul).
    pub fn plan_sparse(&self, a: &dyn Operand, b: &dyn Operand) -> Result<SparsePlan> {
        if let Some([a, b]) = &retyped(a, b) {
            return self.plan_sparse(a, b);
        }
        let product = Product::new(a, b, MatmulOptions::new())?;
        let (c, prepared) = self.multiply(|op| &op.spgemm_plan, product)?;
        let runner = Runner::new(self, prepared, None);
        Ok(SparsePlan { runner, c })
    }

    /// What a plan shows to modes in place of `x`: a copy if there are any, and otherwise an outline.
    pub(super) fn stand_in(&self, x: &dyn Operand) -> Result<Array> {
        match self.has_modes() {
            true => self.without_modes().duplicate(x),
            false => Ok(Array::new(Outline::of(x))),
        }
    }
}

impl<'a> Plan<'a> {
    fn new(
        context: &Context,
        side: Side,
        x: &dyn Operand,
        other: Shape,
        options: MatmulOptions<'a>,
    ) -> Result<Self> {
        let other = Outline::dense(x.dtype(), other);
        let [a, b] = side.arrange(x, &other);
        let prepared = describe(a, b, options, |product| {
            context.multiply(|op| &op.matmul_plan, (side, product))
        })?;
        Ok(Self {
            runner: Runner::new(context, prepared, Some(side)),
            side,
            fixed: context.stand_in(x)?,
            options,
        })
    }

    /// The same plan, whose runs follow `options`.
    pub(crate) fn with_options(self, options: MatmulOptions<'_>) -> Plan<'_> {
        Plan {
            runner: self.runner,
            side: self.side,
            fixed: self.fixed,
            options,
        }
    }

    /// Writes the product of the fixed factor and `x` to `c`, with whatever the plan's options add.
    ///
    /// # Errors
    /// As for [`Context::matmul_into`], and if `x` is sparse.
    pub fn run(&mut self, c: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        self.run_with(c, x, self.options)
    }

    /// Like [`run`](Self::run), with other options for this run, such as another alpha and beta.
    ///
    /// # Errors
    /// As for `run`.
    pub fn run_with(
        &mut self,
        c: &mut dyn Operand,
        x: &dyn Operand,
        options: MatmulOptions<'_>,
    ) -> Result<()> {
        if x.is_sparse() {
            let found = format_args!("{x:?}");
            return Err(
                DispatchError::wrong_operand("a dense factor beside the plan's", found).into(),
            );
        }
        if ![Algorithm::Automatic, self.options.algorithm].contains(&options.algorithm) {
            let expected = "the kernel that the plan was made with";
            return Err(DispatchError::wrong_operand(expected, "another for one run").into());
        }
        let options = options.with_algorithm(self.options.algorithm);
        let [a, b] = self.side.arrange(&*self.fixed, x);
        let run = |product: Product<'_>| {
            product.check_output(c)?;
            self.runner.run(c, &product)
        };
        // The plan has already parsed any configuration in the options. It is parsed again only if
        // there are modes, since a mode may multiply without the plan.
        match self.runner.context().has_modes() {
            true => describe(a, b, options, run),
            false => Product::with(a, b, options, run),
        }
    }

    /// Takes the values of an operand with the shape, type and pattern of the fixed factor.
    ///
    /// # Errors
    /// If its shape, type or pattern differs. The plan then keeps its old values.
    pub fn update(&mut self, x: &dyn Operand) -> Result<()> {
        same_type(&self.fixed, x)?;
        same_shape(&self.fixed, x)?;
        if (x.is_sparse(), x.weight_format())
            != (self.fixed.is_sparse(), self.fixed.weight_format())
        {
            let (expected, found) = (format_args!("{:?}", self.fixed), format_args!("{x:?}"));
            return Err(DispatchError::wrong_operand(expected, found).into());
        }
        let fixed = self.runner.context().stand_in(x)?;
        self.runner.update(x)?;
        self.fixed = fixed;
        Ok(())
    }

    /// The name of the algorithm, as [`MatmulOptions::with_kernel`] takes it.
    pub fn kernel(&self) -> &str {
        self.runner.kernel()
    }
}

impl SparsePlan {
    /// The latest product, on the operands' device.
    pub fn result(&self) -> &Array {
        &self.c
    }

    /// Recomputes the product from operands with the patterns of the planned ones.
    ///
    /// # Errors
    /// If a pattern or the element type differs.
    pub fn run(&mut self, a: &dyn Operand, b: &dyn Operand) -> Result<&Array> {
        if let Some([a, b]) = &retyped(a, b) {
            return self.run(a, b);
        }
        let product = Product::new(a, b, MatmulOptions::new())?;
        self.runner.run(&mut *self.c, &product)?;
        Ok(&self.c)
    }

    /// The name of the algorithm.
    pub fn kernel(&self) -> &str {
        self.runner.kernel()
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runner.fmt(f)
    }
}

impl fmt::Display for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runner.fmt(f)
    }
}
