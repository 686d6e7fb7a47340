//! Products with a dense result.

use tilewise_core::{Activation, Element, Mnk, Scalar};
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::dispatch::ops::{
    self, Bias, Planning, Precision, Product, ProductShape, Side,
};
use tilewise_sparse::dispatch::{Array, BackendKeys, Call, Choice, DispatchError, Subject};
use tilewise_vulkan::{
    DeviceCsr, DeviceEpilogue, DevicePlanner, DeviceSparseOptions, DeviceSpmmPlan, GemmOptions,
    GemmSpace, TensorViewExpand, TensorViewExpandMut,
};

use super::storage::{Remembered, Sparse, dense, dense_mut, sparse, widened};
use super::{OrKernelError, Registrar, Result, Vulkan, sparse_options, with_float};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    let keys = BackendKeys::VULKAN.both();
    add.where_able(
        keys,
        ops::MATMUL_INTO,
        |device, (_, a, ..)| device.supports(a.dtype()),
        |device, call, arguments| {
            let product = Product::new(call, arguments)?;
            with_float!(product.a.dtype(), T => matmul::<T>(device, call, product))
        },
    )?;
    add.where_able(
        keys,
        ops::MATMUL_PLAN,
        |device, (x, ..)| device.supports(x.dtype()),
        |device, call, arguments| {
            let planning = Planning::new(arguments)?;
            with_float!(planning.x.dtype(), T => match planning.x.is_sparse() {
                true => plan_sparse::<<T as Element>::Acc>(call, planning),
                false => plan_dense::<T>(device, call, planning),
            })
        },
    )
}

/// What follows the sums, with a bias of rank 2.
#[derive(Clone, Copy)]
struct Finish<'a, A: Scalar> {
    alpha: A,
    beta: A,
    bias: Option<TensorViewExpand<'a, A>>,
    activation: Activation,
}

impl<'a, A: Scalar> Finish<'a, A> {
    fn of(product: &Product<'a>) -> Result<Self> {
        let ProductShape { m, n, .. } = product.shape;
        let shaped =
            |bias, shape: [usize; 2]| dense(bias)?.view().reshaped(shape).or_kernel_error();
        let bias = match product.bias {
            None => None,
            Some(Bias::PerRow(bias)) => Some(shaped(bias, [m, 1])?),
            Some(Bias::PerColumn(bias)) => Some(shaped(bias, [1, n])?),
        };
        Ok(Self {
            alpha: product.alpha.to()?,
            beta: product.beta.to()?,
            bias,
            activation: product.activation,
        })
    }

    fn epilogue(self) -> DeviceEpilogue<'a, A> {
        let epilogue = DeviceEpilogue::new()
            .with_alpha(self.alpha)
            .with_beta(self.beta);
        self.bias
            .into_iter()
            .fold(epilogue, DeviceEpilogue::with_bias)
            .with_activation(self.activation)
    }
}

fn matmul<T: Element>(device: &Vulkan, call: &Call<'_>, product: Product<'_>) -> Result<()> {
    let finish = Finish::<T::Acc>::of(&product)?;
    if product.a.is_sparse() || product.b.is_sparse() {
        return mixed(device, call, product, finish);
    }
    let Product {
        c,
        a,
        b,
        shape,
        precision,
        kernel,
        ..
    } = product;
    let [c_shape, a_shape, b_shape] = shape.as_matrices(a.shape(), b.shape());
    let c = dense_mut::<T::Acc>(c)?
        .view_mut()
        .reshaped(c_shape)
        .or_kernel_error()?;
    let a = dense::<T>(a)?.view().reshaped(a_shape).or_kernel_error()?;
    let b = dense::<T>(b)?.view().reshaped(b_shape).or_kernel_error()?;
    let plan = device
        .gemm(
            c,
            a,
            b,
            &finish.epilogue(),
            gemm_options::<T>(device, shape, precision, kernel)?,
        )
        .or_kernel_error()?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), plan));
    Ok(())
}

pub(super) fn gemm_options<T: Element>(
    device: &Vulkan,
    shape: ProductShape,
    precision: Precision,
    kernel: Option<&str>,
) -> Result<GemmOptions> {
    let options = GemmOptions::new().with_precision(precision);
    let Some(name) = kernel else {
        return Ok(options);
    };
    if name.contains('=') {
        let space = GemmSpace::new(
            device.info(),
            Mnk::new(shape.m, shape.n, shape.k),
            T::DTYPE,
            precision,
        );
        let options = space.options(&name.parse().map_err(DispatchError::kernel)?);
        return options.ok_or_else(|| DispatchError::kernel("this GPU has no such configuration"));
    }
    Ok(options.with_kernel(name.parse().or_kernel_error()?))
}

/// Planning takes microseconds, so nothing is remembered: this checks the options and explains.
fn plan_dense<T: Element>(
    device: &Vulkan,
    call: &Call<'_>,
    planning: Planning<'_>,
) -> Result<Array> {
    let Planning {
        x,
        side,
        other,
        shape,
        precision,
        kernel,
        ..
    } = planning;
    let (x, options) = (
        dense::<T>(x)?,
        gemm_options::<T>(device, shape, precision, kernel)?,
    );
    let other = device.allocate::<T>(other).or_kernel_error()?;
    let c = device.allocate::<T::Acc>(shape.result).or_kernel_error()?;
    let (a, b) = if side == Side::Left {
        (x, &other)
    } else {
        (&other, x)
    };
    let plan = device.plan_gemm(&c, a, b, options).or_kernel_error()?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), plan));
    Ok(Array::new(x.view().to_tensor().or_kernel_error()?))
}

/// A sparse B runs as `Cᵀ = Bᵀ·Aᵀ`.
fn mixed<A: Scalar>(
    device: &Vulkan,
    call: &Call<'_>,
    product: Product<'_>,
    mut finish: Finish<'_, A>,
) -> Result<()> {
    let Product {
        c,
        a,
        b,
        shape,
        kernel,
        ..
    } = product;
    let [c_shape, a_shape, b_shape] = shape.as_matrices(a.shape(), b.shape());
    let (side, matrix, x, x_shape) = match a.is_sparse() {
        true => (Side::Left, sparse::<A>(a)?, b, b_shape),
        false => (Side::Right, sparse(b)?, a, a_shape),
    };
    let fresh;
    let plan = match &matrix.plan {
        Some(Remembered::Factor(planned, plan))
            if (*planned, plan.columns()) == (side, shape.dense_columns(side))
                && kernel.is_none_or(|name| name == plan.kernel()) =>
        {
            plan
        }
        _ => {
            let runs = shape
                .batch
                .element_count()
                .map_or(u64::MAX, |count| count as u64);
            fresh = spmm_plan(
                &matrix.csr,
                side,
                shape,
                sparse_options(kernel).with_expected_runs(runs),
            )?;
            &fresh
        }
    };
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), plan));

    let spare = &mut None;
    let mut c = dense_mut::<A>(c)?
        .view_mut()
        .reshaped(c_shape)
        .or_kernel_error()?;
    let mut x = widened(device, x, spare)?
        .reshaped(x_shape)
        .or_kernel_error()?;
    if side == Side::Right {
        (c, x) = (c.transposed(), x.transposed());
        finish.bias = finish.bias.map(TensorViewExpand::transposed);
    }
    run_batch(plan, c, x, &finish.epilogue()).or_kernel_error()
}

fn run_batch<A: Scalar>(
    plan: &DeviceSpmmPlan<A>,
    mut c: TensorViewExpandMut<'_, A>,
    x: TensorViewExpand<'_, A>,
    epilogue: &DeviceEpilogue<'_, A>,
) -> tilewise_vulkan::Result<()> {
    if x.shape().rank() == 2 {
        return plan.run(c, x, epilogue);
    }
    (0..x.shape()[0]).try_for_each(|index| {
        run_batch(
            plan,
            c.view_mut().select(0, index)?,
            x.select(0, index)?,
            epilogue,
        )
    })
}

fn plan_sparse<A: Scalar>(call: &Call<'_>, planning: Planning<'_>) -> Result<Array> {
    let Planning {
        x,
        side,
        shape,
        kernel,
        ..
    } = planning;
    let csr = sparse::<A>(x)?.csr.try_clone().or_kernel_error()?;
    let plan = spmm_plan(&csr, side, shape, sparse_options(kernel))?;
    call.scope()
        .report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
    Ok(Sparse::array(
        csr,
        x.dtype(),
        Some(Remembered::Factor(side, plan)),
    ))
}

fn spmm_plan<A: Scalar>(
    csr: &DeviceCsr<A>,
    side: Side,
    shape: ProductShape,
    options: DeviceSparseOptions<'_>,
) -> Result<DeviceSpmmPlan<A>> {
    let plan =
        |csr: &_| KernelDispatcher::plan_device_spmm(csr, shape.dense_columns(side), options);
    match side {
        Side::Left => plan(csr).or_kernel_error(),
        Side::Right => csr
            .transposed()
            .and_then(|transpose| plan(&transpose))
            .or_kernel_error(),
    }
}
