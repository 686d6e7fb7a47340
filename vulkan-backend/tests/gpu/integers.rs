//! Products of `i8`, whose bits must equal the CPU's.

use tilewise_core::{
    Activation, Channels, DType, Element, Epilogue, FixedScale, Requantization, Rounding, Tensor,
};
use tilewise_vulkan::{Device, GemmKernel, GemmOptions};

use crate::dense::{forcing, staged};
use crate::support::{device, matrix_cores, own_device, skip};

/// Values from the whole range of `i8`.
fn bytes<T: Element>(shape: impl AsRef<[usize]>, seed: u64) -> Tensor<T> {
    let (mut tensor, mut random) = (
        Tensor::zeros(shape).unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    tensor.as_mut_slice().fill_with(|| random.i8(..).cast());
    tensor
}

/// Multiplies a batch of two by one B, which is stored along k if it `is_transposed`.
fn check<O: Element<Acc = i32>>(
    device: &Device,
    ([m, n, k], is_transposed): ([usize; 3], bool),
    epilogue: Epilogue<'_, i32>,
    options: GemmOptions,
) {
    let (a, b) = (
        bytes::<i8>([2, m, k], 1),
        bytes::<i8>(if is_transposed { [n, k] } else { [k, n] }, 2),
    );
    let b = if is_transposed {
        b.view().transposed()
    } else {
        b.view()
    };
    let (mut found, mut expected) = (bytes::<O>([2, m, n], 3), bytes::<O>([2, m, n], 3));
    let plan = device
        .gemm_host(&mut found, &a, b, &epilogue, options)
        .unwrap();
    let serial = tilewise_stage::GemmOptions::new();
    tilewise_stage::batched_gemm(expected.view_mut(), a.view(), b, &epilogue, serial).unwrap();
    assert!(
        found == expected,
        "{m}×{n}×{k} by {plan}, with {epilogue:?}"
    );
}

/// Factors that leave most results within `i8`, and then one for each shift, of either sign.
fn scales(count: usize) -> Vec<FixedScale> {
    let scale = |nth: usize| match nth {
        ..63 => FixedScale::new(
            (0x5a82_799a >> 31usize.saturating_sub(nth))
                * if nth.is_multiple_of(5) { -1 } else { 1 },
            nth as u8,
        ),
        _ => FixedScale::from_f64(0.5f64.powi(nth as i32 % 4 + 10) * [1.0, 0.73][nth % 2]),
    };
    (0..count).rev().map(|nth| scale(nth).unwrap()).collect()
}

fn check_kernel(device: &Device, options: GemmOptions) {
    let plain = Epilogue::new();
    check::<i32>(
        device,
        ([35, 83, 131], false),
        plain,
        options.with_slices(1),
    );
    check::<i32>(
        device,
        ([35, 83, 131], false),
        plain.with_zero_points(-128, 7).with_beta(-3),
        options.with_slices(2),
    );

    let (scales, bias) = (scales(96), bytes::<i32>([96], 4));
    let layer = plain
        .with_zero_points(5, -3)
        .with_bias(Channels::PerColumn(bias.as_slice()));
    for rounding in [Rounding::HalfUp, Rounding::Tflite] {
        for scales in [
            Channels::PerColumn(&scales[..]),
            Channels::PerRow(&scales[..40]),
        ] {
            let steps = Requantization::new(scales, -9)
                .with_rounding(rounding)
                .with_range(-120..=111);
            check::<i8>(
                device,
                ([40, 96, 144], true),
                layer.with_requantization(steps),
                options.with_slices(1),
            );
        }
    }
}

#[test]
fn the_plain_kernels_match_the_cpu() {
    let Some(device) = device() else { return };
    check_kernel(device, forcing(GemmKernel::Tiled));
    check_kernel(device, forcing(GemmKernel::MatrixVector));
}

#[test]
fn dot_products_are_not_needed() {
    let Some(device) = own_device(|limits| limits.dot_products = false) else {
        return;
    };
    check::<i32>(
        &device,
        ([35, 83, 131], false),
        Epilogue::new(),
        forcing(GemmKernel::Tiled),
    );
}

/// The shared device, if its matrix cores take `i8`.
pub(crate) fn byte_cores() -> Option<&'static Device> {
    let found =
        Some(matrix_cores()?).filter(|device| device.info().matrix_shape_for(DType::I8).is_some());
    if found.is_none() {
        skip("the device's matrix cores do not take i8");
    }
    found
}

#[test]
fn matrix_cores_match_the_cpu() {
    let Some(device) = byte_cores() else { return };
    let options = staged(device, DType::I8);
    check_kernel(device, options);
    // With many rows, B is packed four lines at a time.
    check::<i32>(
        device,
        ([130, 40, 70], false),
        Epilogue::new(),
        options.with_slices(1),
    );
    // With few rows, even a B whose memory runs across k is read as it is.
    check::<i32>(
        device,
        ([16, 96, 208], false),
        Epilogue::new().with_alpha(3),
        options.with_slices(1),
    );
}

#[test]
fn sums_wrap_and_bytes_saturate_as_on_the_cpu() {
    let Some(device) = device() else { return };
    let (wrapping, options) = (Epilogue::new().with_alpha(1 << 20), GemmOptions::new());
    check::<i32>(device, ([3, 50, 70], false), wrapping, options);
    check::<i8>(
        device,
        ([3, 50, 2], false),
        Epilogue::new().with_activation(Activation::Relu),
        options,
    );
    check::<i32>(
        device,
        ([3, 50, 0], false),
        Epilogue::new().with_zero_points(1, 2).with_beta(2),
        options,
    );
}

#[test]
fn a_host_product_keeps_its_scales_when_it_is_halved() {
    let Some(device) = own_device(|limits| limits.memory = 16 << 10) else {
        return;
    };
    let scales = scales(200);
    let steps = Requantization::new(Channels::PerColumn(&scales), 3);
    let epilogue = Epilogue::new()
        .with_zero_points(5, -3)
        .with_requantization(steps);
    check::<i8>(&device, ([1, 200, 420], true), epilogue, GemmOptions::new());
}
