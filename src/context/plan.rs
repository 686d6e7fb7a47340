//! Products that are analysed once and run many times.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use tilewise_core::Shape;
use tilewise_sparse::dispatch::ops::{Side, shape_argument};
use tilewise_sparse::dispatch::{Array, Choice, DispatchKey, Operand, Subject};

use super::{Context, MatmulOptions};
use crate::Result;

/// A product with a dense result, planned for one fixed operand, of which it keeps a copy.
/// It prints what it chose and why.
///
/// ```
/// use tilewise::{Context, MatmulOptions, Tensor};
///
/// let a = Tensor::from_vec(vec![0.0f64, 1.0, 1.0, 1.0], [2, 2])?;
/// let (mut x, mut y) = (Tensor::from_vec(vec![0.0, 1.0], [2])?, Tensor::zeros([2])?);
///
/// let mut plan = Context::new()?.plan(&a, x.shape(), MatmulOptions::new())?;
/// for _ in 0..10 {
///     plan.run(&mut y, &x)?;
///     std::mem::swap(&mut x, &mut y);
/// }
/// assert_eq!(x.as_slice(), [55.0, 89.0]);
/// # Ok::<(), tilewise::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan<'a> {
    site: Site,
    fixed: Array,
    side: Side,
    other: Shape,
    options: MatmulOptions<'a>,
    choices: Choices,
}

/// A product of two sparse matrices whose pattern is worked out once, and whose values are
/// recomputed as the operands' change. It prints what it chose and why.
#[derive(Debug)]
pub struct SparsePlan {
    site: Site,
    c: Array,
    downloaded: Option<Array>,
    choices: Choices,
}

impl Context {
    /// Plans the products of `a` with dense operands of the shape `b_shape`.
    ///
    /// The plan runs where `a` is, or on the GPU if the context names one. A run allocates nothing
    /// if its operands are there too.
    ///
    /// # Errors
    /// If the shapes do not fit, an option does not suit them, or memory runs out.
    pub fn plan<'a>(
        &self,
        a: &dyn Operand,
        b_shape: impl AsRef<[usize]>,
        options: MatmulOptions<'a>,
    ) -> Result<Plan<'a>> {
        self.plan_for(a, Side::Left, Shape::new(b_shape)?, options)
    }

    /// Like [`plan`](Self::plan), for a fixed right operand, such as a layer's weights.
    ///
    /// # Errors
    /// As for `plan`.
    pub fn plan_right<'a>(
        &self,
        a_shape: impl AsRef<[usize]>,
        b: &dyn Operand,
        options: MatmulOptions<'a>,
    ) -> Result<Plan<'a>> {
        self.plan_for(b, Side::Right, Shape::new(a_shape)?, options)
    }

    fn plan_for<'a>(
        &self,
        x: &dyn Operand,
        side: Side,
        other: Shape,
        options: MatmulOptions<'a>,
    ) -> Result<Plan<'a>> {
        let (site, precision) = (Site::new(self, x), options.precision.name());
        // With `BackendSelect`, planning follows a tuned choice.
        let (fixed, choices) = Choices::of(self, |context| {
            let spare = &mut None;
            let (x, other) = (site.bring(x, spare)?, shape_argument(&other)?);
            context.call(
                |op| &op.matmul_plan,
                (x, other, side == Side::Right, precision, options.kernel),
            )
        })?;
        Ok(Plan {
            site,
            fixed,
            side,
            other,
            options,
            choices,
        })
    }

    /// Multiplies two sparse matrices, and keeps what makes it faster to do so again.
    ///
    /// # Errors
    /// As for [`matmul`](Self::matmul).
    pub fn plan_sparse(&self, a: &dyn Operand, b: &dyn Operand) -> Result<SparsePlan> {
        let site = Site::new(self, a);
        let (c, choices) = Choices::of(&site.context, |context| {
            let [spare_a, spare_b] = &mut [None, None];
            context.call(
                |op| &op.spgemm_plan,
                (site.bring(a, spare_a)?, site.bring(b, spare_b)?, None),
            )
        })?;
        let downloaded = site.is_remote.then(|| self.download(&c)).transpose()?;
        Ok(SparsePlan {
            site,
            c,
            downloaded,
            choices,
        })
    }
}

impl Plan<'_> {
    /// Writes the product of the plan's operand and `x` to `c`, with whatever the options add.
    ///
    /// # Errors
    /// If `x` has not the planned shape, and as for [`Context::matmul_into`].
    pub fn run(&mut self, c: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        let (expected, found) = (self.other, x.shape());
        if expected != found {
            return Err(tilewise_core::Error::ShapeMismatch { expected, found }.into());
        }
        let (site, [spare_x, spare_bias]) = (&self.site, &mut [None, None]);
        let (x, mut options) = (site.bring(x, spare_x)?, self.options);
        options.bias = options
            .bias
            .map(|bias| site.bring(bias, spare_bias))
            .transpose()?;
        let (a, b) = match self.side {
            Side::Left => (&*self.fixed as _, x),
            Side::Right => (x, &*self.fixed as _),
        };
        let Some(mut copy) = site.copy(c)? else {
            return site.context.matmul_into(c, a, b, options);
        };
        site.context.matmul_into(&mut copy, a, b, options)?;
        site.context.download_into(c, &copy)
    }

    /// Takes the values of an operand with the shape, type and pattern of the planned one.
    ///
    /// # Errors
    /// If it has others. The plan then keeps its old values.
    pub fn update(&mut self, x: &dyn Operand) -> Result<()> {
        match x.host() {
            Some(_) => self.site.context.upload_into(&mut self.fixed, x),
            None => self.site.context.copy(&mut self.fixed, x),
        }
    }

    /// The name of the algorithm, as [`MatmulOptions::with_kernel`] takes it.
    pub fn kernel(&self) -> &str {
        self.choices.kernel()
    }
}

impl Plan<'_> {
    /// The same plan, whose runs follow `options`.
    pub(crate) fn with_options(self, options: MatmulOptions<'_>) -> Plan<'_> {
        let Self {
            site,
            fixed,
            side,
            other,
            choices,
            ..
        } = self;
        Plan {
            site,
            fixed,
            side,
            other,
            options,
            choices,
        }
    }
}

impl SparsePlan {
    /// The latest product, on the operands' device.
    pub fn result(&self) -> &Array {
        self.downloaded.as_ref().unwrap_or(&self.c)
    }

    /// Recomputes the product from operands with the patterns of the planned ones.
    ///
    /// # Errors
    /// If a pattern or the element type differs.
    pub fn run(&mut self, a: &dyn Operand, b: &dyn Operand) -> Result<&Array> {
        let (site, [spare_a, spare_b]) = (&self.site, &mut [None, None]);
        let (a, b) = (site.bring(a, spare_a)?, site.bring(b, spare_b)?);
        site.context
            .call(|op| &op.spgemm_into, (&mut *self.c as _, a, b))?;
        if let Some(downloaded) = &mut self.downloaded {
            site.context.download_into(downloaded, &self.c)?;
        }
        Ok(self.result())
    }

    /// The name of the algorithm.
    pub fn kernel(&self) -> &str {
        self.choices.kernel()
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choices.fmt(f)
    }
}

impl fmt::Display for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choices.fmt(f)
    }
}

/// Where a plan runs, which is settled when it is made.
#[derive(Debug)]
struct Site {
    context: Context,
    /// Whether the plan is on a GPU although it was made from host memory.
    is_remote: bool,
}

impl Site {
    fn new(context: &Context, a: &dyn Operand) -> Self {
        let is_remote = context.shared.placement.wanted.is_vulkan() && a.host().is_some();
        // A GPU remembers nothing of a dense plan, so there each run looks up its tuned choice.
        let is_on_gpu = is_remote || a.host().is_none();
        let included = match is_on_gpu && !a.is_sparse() && !context.tuning_cache().is_empty() {
            true => context.included,
            false => context.included - DispatchKey::BACKEND_SELECT,
        };
        Self {
            context: Context {
                included,
                ..context.clone()
            },
            is_remote,
        }
    }

    /// A copy on the GPU, if `x` needs one.
    fn copy(&self, x: &dyn Operand) -> Result<Option<Array>> {
        (self.is_remote && x.host().is_some())
            .then(|| self.context.upload(x))
            .transpose()
    }

    /// `x`, or a copy that `spare` keeps alive.
    fn bring<'a>(
        &self,
        x: &'a dyn Operand,
        spare: &'a mut Option<Array>,
    ) -> Result<&'a dyn Operand> {
        *spare = self.copy(x)?;
        Ok(spare.as_deref().map_or(x, |copy| copy))
    }
}

/// What planning chose.
#[derive(Debug)]
struct Choices(Vec<Choice>);

impl Choices {
    fn of(
        context: &Context,
        plan: impl FnOnce(&Context) -> Result<Array>,
    ) -> Result<(Array, Self)> {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let writer = heard.clone();
        let planned = plan(&context.observed(move |choice| {
            writer
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(choice);
        }))?;
        let choices = heard
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .split_off(0);
        Ok((planned, Self(choices)))
    }

    fn kernel(&self) -> &str {
        let kernel = self
            .0
            .iter()
            .rfind(|choice| choice.subject == Subject::Kernel);
        kernel.map_or("unnamed", |choice| &choice.name)
    }
}

impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Choice::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
