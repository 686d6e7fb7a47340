//! A context on a Vulkan device that the caller has opened.

use tilewise::dispatch::Subject;
use tilewise::vulkan::{self, DeviceTensor};
use tilewise::{Activation, Context, MatmulOptions};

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
