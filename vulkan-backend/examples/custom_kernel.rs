//! Registers a compute shader as the Vulkan kernel of a new operator.
#![allow(unsafe_code)]

use std::error::Error;
use std::io::{self, Write};

use tilewise_core::{ClampMode, Tensor};
use tilewise_sparse::dispatch::ops::In;
use tilewise_sparse::dispatch::{Array, DispatchError, DispatchKey, Dispatcher, Operator, Scope};
use tilewise_vulkan::{CustomKernel, Device, DeviceTensor, KernelArguments};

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

fn smooth(
    kernel: &CustomKernel,
    x: &DeviceTensor<f32>,
    weight: f32,
) -> tilewise_vulkan::Result<Array> {
    let mut y = x.device().allocate::<f32>(x.shape())?;
    let arguments = KernelArguments::new()
        .output(&mut y)
        .input(x.view().with_clamp_mode(ClampMode::Edge))
        .scalar(weight);
    kernel.launch(x.shape()[0].div_ceil(kernel.workgroup_size()), arguments)?;
    Ok(Array::new(y))
}

fn main() -> Result<(), Box<dyn Error>> {
    let Ok(device) = Device::new() else {
        return Ok(writeln!(
            io::stderr(),
            "SKIPPED: custom_kernel: no Vulkan driver"
        )?);
    };
    // SAFETY: The shader has no loop, and reaches memory only through `view_load` and `view_store`.
    let kernel = unsafe { CustomKernel::from_glsl(&device, SHADER, 2) }?;

    let dispatcher = Dispatcher::new();
    let _schema = SMOOTH.define(&dispatcher, file!())?;
    let _kernel = SMOOTH.implement(
        &dispatcher,
        DispatchKey::VULKAN,
        file!(),
        move |_, (x, weight)| {
            let vector = x.downcast_ref().filter(|_| x.shape().rank() == 1);
            let vector = vector
                .ok_or_else(|| DispatchError::wrong_operand("an f32 vector", format!("{x:?}")))?;
            smooth(&kernel, vector, weight as f32).map_err(DispatchError::kernel)
        },
    )?;

    let x = device.upload(&Tensor::from_vec(vec![4.0f32, 0.0, 8.0], [3])?)?;
    let y = SMOOTH
        .handle(&dispatcher)?
        .call(&Scope::new(), (&x, 0.25))?;
    let y = y
        .downcast_ref::<DeviceTensor<f32>>()
        .ok_or("not a device tensor")?
        .to_host()?;
    println!("{y}");
    assert_eq!(y.as_slice(), [3.0, 3.0, 6.0]);
    Ok(())
}

#[test]
fn runs() -> Result<(), Box<dyn Error>> {
    main()
}
