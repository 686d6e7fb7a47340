//! Long sums of one sign stay within 10⁻⁴ in every kernel. Their terms are equal, so that the
//! rounding errors do not cancel, and most operands are one element, broadcast.

use tilewise_core::{Activation, Element, Reduction, Tensor, f16};
use tilewise_sparse::{Csr, KernelDispatcher};
use tilewise_vulkan::{
    Device, DeviceClass, DeviceCsr, DeviceEpilogue, DevicePlanner, DeviceTensor, GemmKernel,
    GemmOptions, Precision, TensorViewExpand,
};

use crate::dense::forcing;
use crate::sparse_checks::from_rows;
use crate::support::{Sum, assert_close, device, device_with, poisoned, product, random, widened};

const TERMS: usize = 40_000_000;
/// Among the worst values for chains of 4,096, 8,192 and 16,384, and an everyday one.
const VALUES: [f32; 4] = [1.00354, 1.998_535, 1.01416, 0.1];

/// All the terms on a GPU. A software driver gets `fewer`, in kernels that would take it minutes.
fn affordable(device: &Device, fewer: usize) -> usize {
    match device.info().class() {
        DeviceClass::Software => fewer,
        _ => TERMS,
    }
}

fn scalar(device: &Device, value: f32) -> DeviceTensor<f32> {
    device.upload(&Tensor::filled([], value).unwrap()).unwrap()
}

fn spread<'a>(scalar: &'a DeviceTensor<f32>, shape: &[usize]) -> TensorViewExpand<'a, f32> {
    scalar.view().broadcast(shape).unwrap()
}

#[track_caller]
fn assert_sums(found: TensorViewExpand<'_, f32>, value: f32, terms: usize, what: &str) {
    for &found in found.to_host().unwrap().as_slice() {
        let error = f64::from(found) / (f64::from(value) * terms as f64) - 1.0;
        assert!(
            error.abs() < 1e-4,
            "{what}: {terms} of {value} are off by {error:e}"
        );
    }
}

fn check_gemm(device: &Device, [m, n, k]: [usize; 3], values: &[f32], options: GemmOptions) {
    for &value in values {
        let (a, b) = (scalar(device, value), scalar(device, 1.0));
        let (a, b, mut c) = (
            spread(&a, &[m, k]),
            spread(&b, &[k, n]),
            poisoned(device, [m, n]),
        );
        let plan = (device.gemm(&mut c, a, b, &DeviceEpilogue::new(), options)).unwrap();
        assert_sums(c.view(), value, k, &plan.to_string());
    }
}

#[test]
fn plain_dense_kernels_keep_the_bound() {
    let Some(device) = device() else { return };
    for precision in [Precision::Exact, Precision::Split] {
        let [vectors, tiled] = [GemmKernel::MatrixVector, GemmKernel::Tiled]
            .map(|kernel| forcing(kernel).with_precision(precision).with_slices(1));
        check_gemm(device, [1, 2, TERMS], &[0.1], vectors);
        for k in [4096, 8192, 65_536, affordable(device, 200_000)] {
            check_gemm(device, [9, 9, k], &VALUES, tiled);
        }
    }
    check_gemm(device, [1, 2, TERMS], &[1.0], GemmOptions::new());
}

#[test]
fn matrix_cores_keep_the_bound() {
    let Some(device) = device_with("matrix cores", |limits| limits.matrix_cores) else {
        return;
    };
    let options = forcing(GemmKernel::MatrixCores).with_slices(1);
    // Packed factors are not broadcast, and 4·10⁶ steps of them take gigabytes.
    for k in [8192, 65_536, affordable(device, 700_000) / 10] {
        check_gemm(device, [9, 9, k], &VALUES, options);
        // These are exact in `f16`, so all the error is that of the sum.
        let exact = [1.0 + 1.0 / 1024.0, 2.0 - 1.0 / 1024.0];
        check_gemm(
            device,
            [9, 9, k],
            &exact,
            options.with_precision(Precision::Half),
        );
    }
}

/// With so many slices, they run in three rounds.
fn check_rounds<O: Element<Acc = f32>>(device: &Device, options: GemmOptions) {
    let [m, n, k] = [5, 3, 150_000];
    let (a, b) = (random::<f32>([2, m, k], 1), random::<f32>([2, k, n], 2));
    let (old, bias) = (random::<O>([2, m, n], 3), random::<f32>([n], 4));
    let [left, right, device_bias] = [&a, &b, &bias].map(|host| device.upload(host).unwrap());
    let epilogue = DeviceEpilogue::new()
        .with_alpha(0.5)
        .with_beta(300.0)
        .with_bias(&device_bias)
        .with_activation(Activation::Relu);
    let mut c = device.upload(&old).unwrap();
    let plan = device.gemm(&mut c, &left, &right, &epilogue, options.with_slices(5000));
    let plan = plan.unwrap();
    assert!(plan.slices() > 4096, "{plan}");

    let old = widened(old.view());
    let finish = |(index, sum): (usize, Sum)| {
        let sum = sum.times(0.5).plus(300.0 * old[index]);
        let value = (sum.value + f64::from(bias.as_slice()[index % n])).max(0.0);
        // The chains are short, and a bound by all the terms would let a missing bias pass.
        Sum {
            value,
            size: sum.size / 100.0,
            terms: 64,
        }
    };
    let sums = product(a.view(), b.view());
    let expected: Vec<_> = sums.into_iter().enumerate().map(finish).collect();
    assert_close(c.to_host().unwrap().view(), &expected, &plan.to_string());
}

#[test]
fn the_epilogue_is_applied_once_over_all_rounds() {
    let Some(device) = device() else { return };
    check_rounds::<f32>(device, forcing(GemmKernel::Tiled));
    if device.limits().matrix_cores {
        check_rounds::<f32>(device, forcing(GemmKernel::MatrixCores));
    }
    check_rounds::<f16>(device, forcing(GemmKernel::Tiled));
}

#[test]
fn reductions_keep_the_bound() {
    let Some(device) = device() else { return };
    let (value, one) = (scalar(device, 0.1), scalar(device, 1.0));
    let (x, mut result) = (spread(&value, &[TERMS]), poisoned::<f32>(device, []));
    device.sum(&mut result, x).unwrap();
    assert_sums(result.view(), 0.1, TERMS, "sum");
    device.dot(&mut result, x, spread(&one, &[TERMS])).unwrap();
    assert_sums(result.view(), 0.1, TERMS, "dot");
    device.norm(&mut result, x).unwrap();
    assert_sums(result.view(), 0.1 / (TERMS as f32).sqrt(), TERMS, "norm");

    // Memory runs along the lines of the first, and across those of the second.
    let pair = device
        .upload(&Tensor::filled([2], 0.1f32).unwrap())
        .unwrap();
    for x in [spread(&value, &[TERMS, 2]), spread(&pair, &[TERMS, 2])] {
        let mut sums = poisoned::<f32>(device, [2]);
        device.reduce(&mut sums, Reduction::Sum, x, 0).unwrap();
        assert_sums(sums.view(), 0.1, TERMS, "sum along an axis");
    }
}

/// A matrix of `value`, with each row's entries in its first columns.
fn full(device: &Device, shape: (usize, usize), entries: usize, value: f32) -> DeviceCsr<f32> {
    let offsets = (0..=shape.0)
        .map(|row| (row * entries) as u32)
        .collect::<Vec<_>>();
    let indices = (0..shape.0)
        .flat_map(|_| 0..entries as u32)
        .collect::<Vec<_>>();
    let values = vec![value; indices.len()];
    let matrix: Csr<f32> = Csr::new(shape, offsets, indices, values).unwrap();
    device.upload_sparse(&matrix).unwrap()
}

#[test]
fn a_long_sparse_row_keeps_the_bound() {
    let Some(device) = device() else { return };
    let (a, one) = (full(device, (1, TERMS), TERMS, 0.1), scalar(device, 1.0));
    for n in [1, 2] {
        let (b, mut c) = (spread(&one, &[TERMS, n]), poisoned(device, [1, n]));
        let kernel = device.spmm(&mut c, &a, b, &DeviceEpilogue::new()).unwrap();
        assert_sums(c.view(), 0.1, TERMS, kernel);
    }
    assert_sums(a.row_sums().unwrap().view(), 0.1, TERMS, "row sums");
}

#[test]
fn a_row_that_the_dense_kernel_must_repair_keeps_the_bound() {
    let Some(device) = device() else { return };
    let (terms, value) = (16_384, VALUES[2]);
    let a = full(device, (2, terms + 1), terms, value);
    // The infinity meets only absent entries.
    let b = Tensor::from_fn([terms + 1, 2], |[row, _]| {
        if row < terms { 1.0 } else { f32::INFINITY }
    });
    let (b, mut c) = (
        device.upload(&b.unwrap()).unwrap(),
        poisoned(device, [2, 2]),
    );
    let plan =
        KernelDispatcher::plan_device_spmm(&a, 2, crate::sparse_checks::forcing("dense")).unwrap();
    plan.run(&mut c, &b, &DeviceEpilogue::new()).unwrap();
    assert_sums(c.view(), value, terms, "repair");
}

#[test]
fn a_sampled_product_keeps_the_bound() {
    let Some(device) = device() else { return };
    // Too sparse for the dense kernel.
    let mut c = device.upload_sparse(&from_rows((1, 6), |_| [4])).unwrap();
    let (k, one) = (affordable(device, 200_000), scalar(device, 1.0));
    for value in VALUES {
        let a = scalar(device, value);
        let (a, b) = (spread(&a, &[1, k]), spread(&one, &[k, 6]));
        device.sddmm(&mut c, a, b, 1.0, 0.0).unwrap();
        assert_sums(c.values(), value, k, "SDDMM");
    }
}

#[test]
fn a_product_of_sparse_matrices_keeps_the_bound() {
    let Some(device) = device() else { return };
    let value = VALUES[2];
    for terms in [1000, 16_384, affordable(device, 100_000)] {
        let a = full(device, (1, terms), terms, value);
        let c = device
            .spgemm(&a, &full(device, (terms, 1), 1, 1.0))
            .unwrap();
        assert_sums(c.values(), value, terms, "SpGEMM");
    }
}
