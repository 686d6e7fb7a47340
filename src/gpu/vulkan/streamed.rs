//! Dense products of host operands that do not fit the device, and pass through it in blocks.

use tilewise_core::{Channels, Element, Epilogue, Tensor};
use tilewise_sparse::dispatch::ops::{
    self, Bias, MatmulArguments, MatmulIntoArguments, Product, ProductShape, shape_argument,
};
use tilewise_sparse::dispatch::{
    Arguments, Call, Choice, DispatchError, DispatchKey, Number, Returns, Stack, Subject,
};

use super::product::gemm_options;
use super::{Gpu, OrKernelError, Result, Vulkan, with_float};

impl Gpu {
    /// Runs `call` if it is a dense product whose operands take `bytes`, and that is too many to
    /// upload. Says whether it did.
    pub(crate) fn stream(
        &self,
        call: &Call<'_>,
        stack: &mut Stack<'_>,
        bytes: f64,
    ) -> Result<bool> {
        let (device, _) = self.opened().map_err(DispatchError::kernel)?;
        // The other half is for packed factors and partial sums.
        let room = (device.limits().memory / 2).min(device.limits().allocation);
        let suits = |name| {
            call.tensor(stack, name)
                .is_some_and(|x| !x.is_sparse() && device.supports(x.dtype()))
        };
        if bytes <= room as f64 || !suits("a") || !suits("b") {
            return Ok(false);
        }
        let name = call.operator().name();
        if name == ops::MATMUL_INTO.name()
            && let Some(arguments) = MatmulIntoArguments::from_stack(stack)
        {
            multiply(device, call, arguments)?;
            stack.clear();
        } else if name == ops::MATMUL.name()
            && let Some((a, b, alpha, bias, activation, precision, kernel)) =
                MatmulArguments::from_stack(stack)
        {
            let shape = ProductShape::of(a.shape(), b.shape())?.result;
            let zeros = (shape_argument(&shape)?, a.dtype().accumulator().name());
            let mut c = ops::ZEROS.call_from(call, DispatchKey::CPU, zeros)?;
            multiply(
                device,
                call,
                (
                    &mut *c,
                    a,
                    b,
                    alpha,
                    Number::ZERO,
                    bias,
                    activation,
                    precision,
                    kernel,
                ),
            )?;
            stack.clear();
            c.push(stack);
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

fn multiply(
    device: &Vulkan,
    call: &Call<'_>,
    arguments: <MatmulIntoArguments as Arguments>::Borrowed<'_>,
) -> Result<()> {
    let product = Product::new(call, arguments)?;
    with_float!(product.a.dtype(), T => multiply_as::<T>(device, call, product))
}

fn multiply_as<T: Element>(device: &Vulkan, call: &Call<'_>, product: Product<'_>) -> Result<()> {
    let Product {
        c,
        a,
        b,
        shape,
        alpha,
        beta,
        bias,
        activation,
        precision,
        kernel,
        ..
    } = product;
    let mut epilogue = Epilogue::<T::Acc>::new()
        .with_alpha(alpha.to()?)
        .with_beta(beta.to()?)
        .with_activation(activation);
    let values;
    if let Some(axis @ (Bias::PerRow(bias) | Bias::PerColumn(bias))) = bias {
        values = Tensor::from_view(bias.dense::<T::Acc>()?)?;
        epilogue = epilogue.with_bias(match axis {
            Bias::PerRow(_) => Channels::PerRow(values.as_slice()),
            Bias::PerColumn(_) => Channels::PerColumn(values.as_slice()),
        });
    }
    let options = gemm_options::<T>(device, shape, precision, kernel)?;
    let plan = device
        .gemm_host(
            c.dense_mut::<T::Acc>()?,
            a.dense::<T>()?,
            b.dense::<T>()?,
            &epilogue,
            options,
        )
        .or_kernel_error()?;
    call.scope().report(|| {
        Choice::new(
            Subject::Kernel,
            plan.kernel(),
            format_args!("streamed from the host; {plan}"),
        )
    });
    Ok(())
}
