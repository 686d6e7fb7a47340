//! A context on a Vulkan device that the caller has opened.

use tilewise::dispatch::Subject;
use tilewise::vulkan::{self, DeviceTensor};
use tilewise::{Activation, Array, Context, Device, MatmulOptions};

use crate::support::*;

fn with_memory(bytes: u64) -> Option<Context> {
    let info = vulkan::devices().map_err(skip).ok()?.remove(0);
    let mut limits = info.limits();
    limits.memory = bytes;
    Some(
        Context::builder()
            .with_vulkan(info.open_within(limits).unwrap())
            .build()
            .unwrap(),
    )
}

#[test]
fn arrays_on_the_device_are_the_backends_tensors() {
    let Some(context) = vulkan() else { return };
    let (device, host) = (context.vulkan().unwrap(), dense::<f32>([5, 12], 1));
    let sum = context
        .add(
            &device.upload(&host).unwrap(),
            &context.upload(&host).unwrap(),
        )
        .unwrap();
    let mut sum: DeviceTensor<f32> = sum.downcast().unwrap();
    device.scale(&mut sum, 0.5).unwrap();
    assert_eq!(sum.to_host().unwrap(), host);
    assert!(cpu().vulkan().is_none());
}

#[test]
fn a_host_product_larger_than_the_device_streams_through_it() {
    let Some(context) = with_memory(128 << 10) else {
        return;
    };
    let (a, b, bias) = (
        dense::<f32>([256, 64], 1),
        dense::<f32>([64, 256], 2),
        dense::<f32>([256], 3),
    );
    let (c, heard) = choices(&context, |context| context.matmul(&a, &b).unwrap());
    assert_eq!(elements(&c), reference(&a, &b));
    assert!(
        heard
            .iter()
            .any(|choice| choice.subject == Subject::Kernel && choice.reason.contains("streamed"))
    );
    assert!(context.upload(&c).is_err());

    let options = MatmulOptions::new()
        .with_beta(2.0)
        .with_bias(&bias)
        .with_activation(Activation::Relu);
    let [found, expected] = [context, cpu()].map(|context| {
        let mut c = dense::<f32>([256, 256], 4);
        context.matmul_into(&mut c, &a, &b, options).unwrap();
        c
    });
    assert_eq!(found, expected);
}

#[test]
fn with_auto_a_gpu_that_builds_no_pipeline_leaves_the_product_to_the_cpu() {
    let Some(info) = vulkan::devices()
        .map_err(skip)
        .ok()
        .map(|mut all| all.remove(0).with_rate(1e13))
    else {
        return;
    };
    let mut limits = info.limits();
    limits.pipelines = 0;
    let broken = Context::builder()
        .with_threads(1)
        .with_vulkan(info.open_within(limits).unwrap());
    let (a, adding) = (
        dense::<f32>([640, 640], 1),
        MatmulOptions::new().with_beta(1.0),
    );
    assert!(broken.clone().build().unwrap().matmul(&a, &a).is_err());

    let (auto, mut expected) = (broken.with_device(Device::Auto).build().unwrap(), a.clone());
    cpu().matmul_into(&mut expected, &a, &a, adding).unwrap();
    for mut c in [Array::new(a.clone()), auto.upload(&a).unwrap()] {
        let ((), heard) = choices(&auto, |auto| {
            auto.matmul_into(&mut c, &a, &a, adding).unwrap();
        });
        let device = heard
            .iter()
            .rfind(|choice| choice.subject == Subject::Device)
            .unwrap();
        assert!(
            device.name == "cpu" && device.reason.contains("the GPU failed"),
            "{device}"
        );
        assert_eq!(c.into_tensor::<f32>().unwrap(), expected);
    }
    assert_eq!(
        elements(&auto.matmul(&a, &a).unwrap()),
        elements(&cpu().matmul(&a, &a).unwrap())
    );
}

#[test]
fn device_views_and_sparse_matrices_are_operands() {
    let Some(context) = vulkan() else { return };
    let (device, a, x) = (
        context.vulkan().unwrap(),
        sparse::<f32>([9, 11], 1),
        dense::<f32>([3, 11], 2),
    );
    let (device_a, device_x) = (
        device.upload_sparse(&a).unwrap(),
        device.upload(&x).unwrap(),
    );
    let mut y = device.zeros::<f32>([3, 9]).unwrap();
    let (mut columns, options) = (y.view_mut().transposed(), MatmulOptions::new());
    context
        .matmul_into(
            &mut columns,
            &device_a,
            &device_x.view().transposed(),
            options,
        )
        .unwrap();
    assert_eq!(
        elements(&y.to_host().unwrap().view().transposed()),
        reference(&a, &x.view().transposed())
    );
    assert!(context.fill(&mut y.view(), 0.0).is_err());
    assert_eq!(context.fallbacks(), 0);
}
