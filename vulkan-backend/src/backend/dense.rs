//! Products with a dense result, and those of two dense factors in particular.

use std::fmt;
use std::sync::Arc;

use tilewise_core::{Channels, DType, Element, Layout, Mnk, Tensor, bf16, f16};
use tilewise_sparse::dispatch::{
    Algorithm, BackendKeys, Bias, Call, Choice, DispatchError, Operand, Prepared, Product, Scope,
    Side, Subject, ops,
};

use super::operands::{Typed, dense, dense_mut};
use super::{BOTH, Registrar, Result, mixed};
use crate::dense::RawEpilogue;
use crate::runtime::Block;
use crate::tensor::{RawView, padded_layout};
use crate::{Device, GemmOptions, GemmPlan, GemmSpace};

/// A factor is copied into padded rows, which allow vector loads, if each of its elements is used
/// at least this often. The copy then takes a few per cent of the product's time.
const USES_TO_REPAY_PADDING: usize = 512;

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::MATMUL_INTO,
        |device, (_, product)| device.supports(product.dtype),
        |device, call, (c, product)| {
            product.check_output(c)?;
            if let Some(side) = product.sparse_side() {
                return mixed::matmul(device, call.scope(), c, &product, side);
            }
            let options = gemm_options(device, &product)?;
            let plan = match c.host() {
                Some(_) => streamed(device, call, c, &product, options)?,
                None => gemm(
                    device,
                    c,
                    [dense(product.a)?, dense(product.b)?],
                    &product,
                    options,
                )?,
            };
            let how = if c.host().is_some() {
                "streamed from the host; "
            } else {
                ""
            };
            call.scope().report(|| {
                Choice::new(Subject::Kernel, plan.kernel(), format_args!("{how}{plan}"))
            });
            Ok(())
        },
    )?;
    add.where_able(
        BOTH,
        ops::MATMUL_PLAN,
        |device, (_, product)| device.supports(product.dtype),
        |device, call, (side, product)| {
            let prepared = match product.factor(side).is_sparse() {
                true => mixed::prepare(call, side, &product)?,
                false => Box::new(DensePlan::new(device, side, &product)?),
            };
            call.scope().report(|| prepared.choice());
            Ok(prepared)
        },
    )
}

/// The product's epilogue, with a bias that broadcasts to its result.
pub(super) fn epilogue<'a>(product: &Product<'a>) -> Result<RawEpilogue<'a>> {
    let own = &product.options.epilogue;
    let bias = match product.bias() {
        None => None,
        // A result that lacks its axis of rows has one row, and so a bias of one element.
        Some(Bias::PerRow(bias))
            if product.shape.result().rank() == product.shape.batch.rank() + 2 =>
        {
            Some(dense(bias)?)
        }
        Some(Bias::PerRow(bias) | Bias::PerColumn(bias)) => {
            let bias = dense(bias)?;
            let is_scalar = product.shape.left_is_vector && product.shape.right_is_vector;
            let shape = if is_scalar {
                &[][..]
            } else {
                &[bias.layout.len()]
            };
            Some(bias.with_layout(bias.layout.reshaped(shape)?))
        }
    };
    Ok(own.replacing(own.alpha().to()?, own.beta().to()?, bias))
}

fn gemm_options(device: &Device, product: &Product<'_>) -> Result<GemmOptions> {
    let precision = product.options.precision;
    let options = GemmOptions::new().with_precision(precision);
    match product.options.algorithm {
        Algorithm::Named(name) => Ok(options.with_kernel(name.parse()?)),
        Algorithm::Configured(configuration) => {
            let space = GemmSpace::new(device.info(), product.shape.size, product.dtype, precision);
            let options = space.options(configuration);
            options.ok_or_else(|| DispatchError::kernel("this GPU has no such configuration"))
        }
        _ => Ok(options),
    }
}

fn gemm(
    device: &Device,
    c: &mut dyn Operand,
    [a, b]: [RawView<'_>; 2],
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let Mnk { m, n, .. } = product.shape.size;
    let [padded_a, padded_b] = [(a, n), (b, m)].map(|(x, uses)| {
        let gains = uses >= USES_TO_REPAY_PADDING && lacks_padding(&x.layout);
        // If there is no room for the copy, the product still runs, only more slowly.
        gains.then(|| Padded::of(device, x).ok()).flatten()
    });
    let [a, b] =
        [(a, &padded_a), (b, &padded_b)].map(|(x, padded)| padded.as_ref().map_or(x, Padded::view));
    let mut work = device.work();
    let plan = work.gemm([dense_mut(c)?, a, b], epilogue(product)?, options)?;
    work.queue()?;
    Ok(plan)
}

/// Whether the rows are contiguous but not aligned for vector loads, which padding would fix.
fn lacks_padding(layout: &Layout) -> bool {
    layout.is_contiguous()
        && padded_layout(&layout.shape()).is_ok_and(|padded| !padded.is_contiguous())
}

/// A row-major copy of a factor, with padded rows.
struct Padded {
    block: Arc<Block>,
    layout: Layout,
    dtype: DType,
}

impl Padded {
    fn allocate(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        let layout = padded_layout(shape)?;
        let block = Block::array(device, layout.span(), dtype.size())?;
        Ok(Self {
            block,
            layout,
            dtype,
        })
    }

    fn of(device: &Device, x: RawView<'_>) -> Result<Self> {
        let copy = Self::allocate(device, &x.shape(), x.dtype)?;
        device.copy_raw(copy.view(), x)?;
        Ok(copy)
    }

    fn view(&self) -> RawView<'_> {
        RawView::new(&self.block, self.layout, self.dtype)
    }
}

/// A product of host operands, which pass through the device in blocks.
fn streamed(
    device: &Device,
    call: &Call<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let sums = product.dtype.accumulator();
    if c.dtype() != sums {
        let mut wide = ops::CAST.call_from(call, c.keys(), (&*c, sums.name()))?;
        let plan = streamed(device, call, &mut *wide, product, options)?;
        return ops::COPY
            .call_from(call, c.keys(), (c, &wide))
            .map(|()| plan);
    }
    match product.dtype {
        DType::F16 => gemm_host::<f16>(device, c, product, options),
        DType::BF16 => gemm_host::<bf16>(device, c, product, options),
        DType::F32 => gemm_host::<f32>(device, c, product, options),
        _ => gemm_host::<f64>(device, c, product, options),
    }
}

fn gemm_host<T: Element>(
    device: &Device,
    c: &mut dyn Operand,
    product: &Product<'_>,
    options: GemmOptions,
) -> Result<GemmPlan> {
    let own = &product.options.epilogue;
    let values = own
        .bias()
        .map(|bias| Ok::<_, DispatchError>(Tensor::from_view(bias.dense::<T::Acc>()?)?));
    let values = values.transpose()?;
    let bias = values.as_ref().map(|values| match product.bias() {
        Some(Bias::PerRow(_)) => Channels::PerRow(values.as_slice()),
        _ => Channels::PerColumn(values.as_slice()),
    });
    let epilogue = own.replacing(own.alpha().to()?, own.beta().to()?, bias);
    let (a, b) = (product.a.dense::<T>()?, product.b.dense::<T>()?);
    Ok(device.gemm_host(c.dense_mut::<T::Acc>()?, a, b, &epilogue, options)?)
}

/// A dense factor that stays on the device. Choosing a kernel takes only microseconds, so each run
/// chooses again.
struct DensePlan {
    side: Side,
    fixed: Padded,
    /// The size that the plan was made for, and the choices that were forced or tuned for it.
    planned: (Mnk, GemmOptions),
    latest: GemmPlan,
}

impl DensePlan {
    fn new(device: &Device, side: Side, product: &Product<'_>) -> Result<Self> {
        let (fixed, options) = (
            Padded::of(device, dense(product.factor(side))?)?,
            gemm_options(device, product)?,
        );
        let other = Padded::allocate(device, &product.factor(side.other()).shape(), product.dtype)?;
        let c = Padded::allocate(device, &product.shape.result(), product.output_dtype())?;
        let [a, b] = side.arrange(fixed.view(), other.view());
        Ok(Self {
            latest: device.plan_gemm_raw([c.view(), a, b], options)?,
            planned: (product.shape.size, options),
            side,
            fixed,
        })
    }
}

impl Prepared for DensePlan {
    fn backend(&self) -> BackendKeys {
        BackendKeys::VULKAN
    }

    fn kernel(&self) -> &'static str {
        self.latest.kernel().name()
    }

    fn run(&mut self, _: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let (device, (size, chosen)) = (self.fixed.block.device(), self.planned);
        let precision = product.options.precision;
        let automatic = GemmOptions::new().with_precision(precision);
        let is_as_planned =
            size == product.shape.size && chosen == chosen.with_precision(precision);
        let options = if is_as_planned { chosen } else { automatic };
        let is_tuned = options != automatic && product.options.algorithm == Algorithm::Automatic;
        let factors = self
            .side
            .arrange(self.fixed.view(), dense(product.factor(self.side.other()))?);
        self.latest = match gemm(device, c, factors, product, options) {
            Err(_) if is_tuned => gemm(device, c, factors, product, automatic),
            outcome => outcome,
        }?;
        Ok(())
    }

    fn update(&mut self, _: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let fixed = self.fixed.view();
        match x.host() {
            Some(_) => {
                tilewise_core::with_dtype!(fixed.dtype, T => Typed::<T>::new(fixed).view_mut()?.write(x.dense()?)?);
            }
            None => fixed.block.device().copy_raw(fixed, dense(x)?)?,
        }
        Ok(())
    }
}

impl fmt::Display for DensePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.latest.fmt(f)
    }
}
