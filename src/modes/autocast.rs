//! The mode that runs `f32` products at a lower precision.

use tilewise_core::DType;
use tilewise_sparse::dispatch::ops::{self, Factors, Out};
use tilewise_sparse::dispatch::{
    Call, Choice, DispatchError, DispatchKey, Dispatcher, Kernel, Product, Registration, Side,
    Subject,
};

use super::Settings;
use crate::Precision;

/// The precision to which [`Context::autocast`](crate::Context::autocast) lowers `f32` products.
/// Sums and results stay `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Autocast {
    /// Rounds both operands to `f16`, on any device. Values beyond 65504 become infinite.
    F16,
    /// Rounds both operands to `bf16`, on any device.
    BF16,
    /// Runs products that would be `Exact` at this precision instead. Only a GPU makes use of it.
    Precision(Precision),
}

impl Autocast {
    /// What the mode will do to this product, if anything.
    pub(super) fn of(call: &Call<'_>, product: &Product<'_>) -> Option<Self> {
        let settings = call.scope().settings::<Settings>()?;
        // Weights that are narrow already are not copied to another type.
        let applies = |mode: &Self| mode.dtype().is_none() || product.weights_side().is_none();
        settings
            .autocast
            .filter(|_| product.dtype == DType::F32)
            .filter(applies)
    }

    pub(super) fn dtype(self) -> Option<DType> {
        match self {
            Self::F16 => Some(DType::F16),
            Self::BF16 => Some(DType::BF16),
            Self::Precision(_) => None,
        }
    }
}

/// Lets `run` compute `product` at the precision that the mode asks for.
fn lower<R>(
    call: &Call<'_>,
    mut product: Product<'_>,
    run: impl FnOnce(Product<'_>) -> Result<R, DispatchError>,
) -> Result<R, DispatchError> {
    let Some(dtype) = Autocast::of(call, &product).and_then(Autocast::dtype) else {
        lower_precision(call, &mut product);
        return run(product);
    };
    let [a, b] =
        [product.a, product.b].map(|x| ops::CAST.call_from(call, x.keys(), (x, dtype.name())));
    report(call, dtype.name());
    run(Product::new(&a?, &b?, product.options)?)
}

fn lower_precision(call: &Call<'_>, product: &mut Product<'_>) {
    if let Some(Autocast::Precision(precision)) = Autocast::of(call, product)
        && product.options.precision == Precision::Exact
    {
        product.options.precision = precision;
        report(call, precision.name());
    }
}

fn report(call: &Call<'_>, to: &str) {
    let reason = format_args!("the f32 product runs as {to}");
    call.scope()
        .report(|| Choice::new(Subject::Mode, "autocast", reason));
}

pub(super) fn register(on: &Dispatcher, origin: &str) -> Result<(), DispatchError> {
    let key = DispatchKey::AUTOCAST;
    let registrations = [
        on.register_fallback(key, Kernel::fallthrough(), origin),
        ops::MATMUL.implement(on, key, origin, |call, product| {
            lower(call, product, |product| {
                call.redispatch::<Factors, _>(product)
            })
        }),
        ops::MATMUL_INTO.implement(on, key, origin, |call, (c, product)| {
            lower(call, product, |product| {
                call.redispatch::<(Out, Factors), _>((c as _, product))
            })
        }),
        // A plan keeps its `f32` values, and each run rounds both operands.
        ops::MATMUL_PLAN.implement(on, key, origin, |call, (side, mut product)| {
            lower_precision(call, &mut product);
            call.redispatch::<(Side, Factors), _>((side, product))
        }),
    ];
    registrations
        .into_iter()
        .try_for_each(|it| it.map(Registration::keep))
}
