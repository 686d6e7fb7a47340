//! A dense factor that stays on the device, with whatever is packed from it.

use std::fmt;

use tilewise_core::{Mnk, with_dtype};
use tilewise_sparse::dispatch::{
    Algorithm, BackendKeys, Call, DispatchError, Dispatcher, Operand, Prepared, Product, Scope,
    Side, ops,
};

use super::dense::{are_exact, gemm, gemm_options, padded_copy};
use super::operands::{Typed, decodable, dense, weights};
use super::transfer::download;
use super::{DENSE, Result};
use crate::dense::{Kept, Repeat};
use crate::tensor::{RawTensor, RawView, Weights};
use crate::{Device, GemmOptions, GemmPlan};

/// Choosing a kernel takes only microseconds, so each run that differs from the last chooses again.
pub(super) struct DensePlan {
    side: Side,
    fixed: Fixed,
    kept: Kept,
    repeat: Repeat,
    /// The size that the plan was made for, and the choices that were forced or tuned for it.
    planned: (Mnk, GemmOptions),
    latest: GemmPlan,
    dispatcher: Dispatcher,
}

/// The plan's own copy of its factor.
enum Fixed {
    Tensor(RawTensor),
    Weights(Weights),
}

impl Fixed {
    fn view(&self) -> RawView<'_> {
        match self {
            Self::Tensor(tensor) => tensor.view(),
            Self::Weights(weights) => weights.view(),
        }
    }
}

impl DensePlan {
    pub(super) fn new(
        device: &Device,
        call: &Call<'_>,
        side: Side,
        product: &Product<'_>,
    ) -> Result<Self> {
        let x = product.factor(side);
        let fixed = match weights(x) {
            Some((weights, is_transposed)) => Fixed::Weights(weights.duplicate(is_transposed)?),
            None if x.weight_format().is_some() => {
                Fixed::Weights(Weights::upload(device, x.quantized()?)?)
            }
            None => Fixed::Tensor(padded_copy(device, dense(x)?)?),
        };
        let (mut kept, options) = (
            Kept::new(fixed.view().block),
            gemm_options(device, product)?,
        );
        let other =
            RawTensor::padded(device, &product.factor(side.other()).shape(), product.dtype)?;
        let c = RawTensor::padded(device, &product.shape.result(), product.output_dtype())?;
        let [a, b] = side.arrange(fixed.view(), other.view());
        Ok(Self {
            latest: device.plan_gemm_raw(Some(&mut kept), [c.view(), a, b], options)?,
            planned: (product.shape.size, options),
            dispatcher: call.dispatcher().clone(),
            side,
            fixed,
            kept,
            repeat: Repeat::default(),
        })
    }

    /// Makes an ordinary product of `i8`, which goes to the CPU because it might overflow.
    fn run_unprepared(
        &self,
        scope: &Scope<'_>,
        c: &mut dyn Operand,
        mut product: Product<'_>,
    ) -> Result<()> {
        let fixed = Typed::<i8>::new(self.fixed.view());
        let fixed = fixed.view()?;
        let [a, b] = self
            .side
            .arrange(&fixed as _, product.factor(self.side.other()));
        product.options.algorithm = Algorithm::Automatic;
        let multiply = ops::MATMUL_INTO.handle(&self.dispatcher)?;
        multiply.redispatch(scope, DENSE, (c as _, Product::new(a, b, product.options)?))
    }
}

impl Prepared for DensePlan {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        self.latest.kernel().name()
    }

    fn run(&mut self, scope: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let (fixed, (size, chosen)) = (self.fixed.view(), self.planned);
        let (device, [a, b]) = (
            fixed.block.device(),
            self.side
                .arrange(fixed, decodable(product.factor(self.side.other()))?),
        );
        if product.dtype.is_integer() && !are_exact(device, [dense(c)?, a, b], product) {
            return self.run_unprepared(scope, c, *product);
        }
        let precision = product.options.precision;
        let automatic = GemmOptions::new().with_precision(precision);
        let is_as_planned =
            size == product.shape.size && chosen == chosen.with_precision(precision);
        let options = if is_as_planned { chosen } else { automatic };
        let is_tuned = options != automatic && product.options.algorithm == Algorithm::Automatic;
        let mut run = |options| {
            let planned = Some((&mut self.kept, &mut self.repeat));
            gemm(device, planned, c, [a, b], product, options)
        };
        self.latest = match run(options) {
            Err(_) if is_tuned => run(automatic),
            outcome => outcome,
        }?;
        Ok(())
    }

    fn update(&mut self, scope: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        if let Fixed::Weights(weights) = &self.fixed {
            let copy = x.host().is_none().then(|| download(x)).transpose()?;
            let new = copy.as_deref().unwrap_or(x).quantized()?;
            if !weights.is_like(new) {
                let expected = "weights that are stored as the plan's are";
                return Err(DispatchError::wrong_operand(expected, "their transpose"));
            }
            weights.overwrite(new)?;
            return Ok(self.kept.refresh()?);
        }
        let operator = x.host().map_or(ops::COPY, |_| ops::UPLOAD_INTO);
        let (overwrite, fixed) = (operator.handle(&self.dispatcher)?, self.fixed.view());
        with_dtype!(fixed.dtype, T => {
            overwrite.redispatch(scope, DENSE, (&mut Typed::<T>::new(fixed).view_mut()? as _, x))?;
        });
        Ok(self.kept.refresh()?)
    }
}

impl fmt::Display for DensePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.latest.fmt(f)
    }
}
