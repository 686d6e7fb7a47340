//! Registers a compute shader as the Vulkan kernel of a new operator.
#![allow(unsafe_code)]

use std::error::Error;
use std::io::{self, Write};

use tilewise::base::ClampMode;
use tilewise::dispatch::ops::In;
use tilewise::dispatch::{DispatchError, DispatchKey, Operator};
use tilewise::vulkan::{self, CustomKernel, DeviceTensor, KernelArguments};
use tilewise::{Array, Context, Device, Tensor};

const SMOOTH: Operator<(In, f64), Array> =
    Operator::new("demo::smooth(Tensor x, float weight=0.25) -> Tensor", &[]);

/// Blends each element of a vector with its neighbours. The view's clamp mode handles the ends.
const SHADER: &str = r#"#version 460
#extension GL_GOOGLE_include_directive : require
#include "view.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    Views views;
    float weight;
};

void main() {
    View y = views.at[0], x = views.at[1];
    int i = int(GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex);
    float neighbours = view_load(x, axes(i - 1)) + view_load(x, axes(i + 1));
    view_store(y, axes(i), (1 - 2 * weight) * view_load(x, axes(i)) + weight * neighbours);
}
"#;

fn smooth(kernel: &CustomKernel, x: &DeviceTensor<f32>, weight: f32) -> vulkan::Result<Array> {
    let mut y = x.device().allocate::<f32>(x.shape())?;
    let arguments = KernelArguments::new()
        .output(&mut y)
        .input(x.view().with_clamp_mode(ClampMode::Edge))
        .scalar(weight);
    kernel.launch(x.shape()[0].div_ceil(kernel.workgroup_size()), arguments)?;
    Ok(Array::new(y))
}

fn main() -> Result<(), Box<dyn Error>> {
    let Ok(context) = Context::on(Device::Vulkan) else {
        return Ok(writeln!(
            io::stderr(),
            "SKIPPED: custom_kernel: no Vulkan driver"
        )?);
    };
    let device = context.vulkan().ok_or("the context is on the CPU")?;
    // SAFETY: The shader has no loop, and reaches memory only through `view_load` and `view_store`.
    let kernel = unsafe { CustomKernel::from_glsl(device, SHADER, 2) }?;

    let dispatcher = context.dispatcher();
    let _schema = SMOOTH.define(dispatcher, file!())?;
    let _kernel = SMOOTH.implement(
        dispatcher,
        DispatchKey::VULKAN,
        file!(),
        move |_, (x, weight)| {
            let vector = x.downcast_ref().filter(|_| x.shape().rank() == 1);
            let vector = vector
                .ok_or_else(|| DispatchError::wrong_operand("an f32 vector", format!("{x:?}")))?;
            smooth(&kernel, vector, weight as f32).map_err(DispatchError::kernel)
        },
    )?;

    // The shader works between two of the library's operators, and nothing leaves the device.
    let x = context.upload(&Tensor::from_vec(vec![2.0f32, 0.0, 4.0], [3])?)?;
    let doubled = context.add(&x, &x)?;
    let y = SMOOTH
        .handle(dispatcher)?
        .call(&context.scope(), (&doubled, 0.25))?;
    let product = context.matmul(&x, &y)?;

    let y = context.download(&y)?.into_tensor::<f32>()?;
    println!("{y}");
    assert_eq!(y.as_slice(), [3.0, 3.0, 6.0]);
    assert_eq!(
        (context.item(&product)?.re(), context.fallbacks()),
        (30.0, 0)
    );
    Ok(())
}

#[test]
fn runs() -> Result<(), Box<dyn Error>> {
    main()
}
