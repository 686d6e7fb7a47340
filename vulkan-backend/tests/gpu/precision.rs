//! `split` and `half` on awkward values, against the bound in `docs/gpu-types.md`.

use tilewise_core::{Tensor, TensorView, bf16};
use tilewise_vulkan::{Device, DeviceEpilogue, GemmKernel, Precision};

use crate::dense::forcing;
use crate::support::{
    Sum, assert_close, assert_within, device, matrix_cores, own_device, poisoned, product, random,
    widened,
};

const SIZE: [usize; 3] = [70, 50, 130];

/// Random values times `scale(row, column)`.
fn scaled(shape: [usize; 2], seed: u64, scale: impl Fn(usize, usize) -> f64) -> Tensor<f32> {
    let values = random::<f64>(shape, seed);
    Tensor::from_fn(shape, |[row, column]| {
        (values.get([row, column]).unwrap() * scale(row, column)) as f32
    })
    .unwrap()
}

fn largest_in_rows(matrix: TensorView<'_, f32>) -> Vec<f64> {
    let largest = |row: &[f64]| {
        row.iter()
            .filter(|value| value.is_finite())
            .fold(0.0, |largest, value| value.abs().max(largest))
    };
    widened(matrix)
        .chunks(matrix.shape()[1])
        .map(largest)
        .collect()
}

fn check(device: &Device, a: &Tensor<f32>, b: &Tensor<f32>) {
    let (rows, columns) = (
        largest_in_rows(a.view()),
        largest_in_rows(b.view().transposed()),
    );
    let (left, right) = (device.upload(a).unwrap(), device.upload(b).unwrap());
    for (precision, slices, unit) in [
        (Precision::Split, 1, -20),
        (Precision::Split, 2, -20),
        (Precision::Half, 1, -10),
    ] {
        let mut c = poisoned::<f32>(device, [rows.len(), columns.len()]);
        let options = forcing(GemmKernel::MatrixCores)
            .with_precision(precision)
            .with_slices(slices);
        let plan = device
            .gemm(&mut c, &left, &right, &DeviceEpilogue::new(), options)
            .unwrap();
        assert_eq!(plan.precision(), precision);
        let bound = |index: usize, sum: &Sum| {
            let (largest, k) = (
                rows[index / columns.len()] * columns[index % columns.len()],
                sum.terms as f64,
            );
            (2f64.powi(unit) + k * 2f64.powi(-28)) * sum.size
                + k * 2f64.powi(-38) * largest
                + f64::from(f32::MIN_POSITIVE)
        };
        assert_within(
            &widened(c.to_host().unwrap().view()),
            &product(a.view(), b.view()),
            bound,
            &plan.to_string(),
        );
    }
}

#[test]
fn rows_and_columns_may_have_any_scale() {
    let Some(device) = matrix_cores() else { return };
    let [m, n, k] = SIZE;
    let sweep =
        |index: usize, count: usize| 10f64.powf(60.0 * index as f64 / (count - 1) as f64 - 30.0);
    check(
        device,
        &scaled([m, k], 1, |row, _| sweep(row, m)),
        &random([k, n], 2),
    );
    check(
        device,
        &random([m, k], 1),
        &scaled([k, n], 2, |_, column| sweep(column, n)),
    );
    for [left, right] in [
        [1e30, 1e-30],
        [1e-30, 1e30],
        [1e18, 1e18],
        [1e-15, 1e-15],
        [3e38, 1e-3],
        [0.0, 1.0],
    ] {
        check(
            device,
            &scaled([m, k], 1, |_, _| left),
            &scaled([k, n], 2, |_, _| right),
        );
    }
}

#[test]
fn magnitudes_may_be_mixed_within_a_row() {
    let Some(device) = matrix_cores() else { return };
    let [m, n, k] = SIZE;
    let mixed = |row: usize, column: usize| 10f64.powi(((row * 7 + column * 13) % 31) as i32 - 15);
    check(device, &scaled([m, k], 1, mixed), &scaled([k, n], 2, mixed));
}

#[test]
fn a_long_depth_finds_its_magnitudes_in_slices() {
    let Some(device) = matrix_cores() else { return };
    let late_peak = |_, column| if column == 8999 { 1e9 } else { 1.0 };
    check(
        device,
        &scaled([12, 9000], 1, late_peak),
        &random([9000, 10], 2),
    );
}

fn non_finite_factors() -> (Tensor<f32>, Tensor<f32>) {
    let [m, n, k] = SIZE;
    let (mut a, mut b) = (random::<f32>([m, k], 1), random::<f32>([k, n], 2));
    let (left, right) = (a.as_mut_slice(), b.as_mut_slice());
    (
        left[3 * k + 5],
        left[69 * k + 129],
        left[40 * k],
        left[20 * k + 7],
    ) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0);
    (right[7 * n + 49], right[100 * n + 2], right[9]) = (f32::INFINITY, f32::NAN, 1e-30);
    (a, b)
}

#[test]
fn matrix_cores_hand_non_finite_input_to_the_exact_kernel() {
    let Some(device) = matrix_cores() else { return };
    let (a, b) = non_finite_factors();
    check(device, &a, &b);

    // Nothing is read back, or the product could not be recorded.
    let (a, b, mut c) = (
        device.upload(&a).unwrap(),
        device.upload(&b).unwrap(),
        poisoned::<f32>(device, &SIZE[..2]),
    );
    device
        .record(|| {
            device
                .gemm(
                    &mut c,
                    &a,
                    &b,
                    &DeviceEpilogue::new(),
                    forcing(GemmKernel::MatrixCores),
                )
                .map(drop)
        })
        .unwrap();
}

#[test]
fn plain_kernels_propagate_non_finite_input() {
    let Some(device) = device() else { return };
    let (a, b) = non_finite_factors();
    let plain = [GemmKernel::Tiled, GemmKernel::MatrixVector].map(forcing);
    for options in plain
        .into_iter()
        .chain(plain.map(|options| options.with_precision(Precision::Split)))
    {
        let mut c = device.zeros::<f32>(&SIZE[..2]).unwrap();
        device
            .gemm(
                &mut c,
                &device.upload(&a).unwrap(),
                &device.upload(&b).unwrap(),
                &DeviceEpilogue::new(),
                options,
            )
            .unwrap();
        assert_close(
            c.to_host().unwrap().view(),
            &product(a.view(), b.view()),
            &format!("{options:?}"),
        );
    }
}

#[test]
fn plain_kernels_that_stand_in_for_split_sum_more_accurately() {
    let Some(device) = matrix_cores() else { return };
    for (kernel, [m, n, k]) in [
        (GemmKernel::Tiled, [70, 50, 1030]),
        (GemmKernel::MatrixVector, [2, 300, 66_000]),
    ] {
        let (a, b) = (random::<f32>([m, k], 1), random::<f32>([k, n], 2));
        let expected = product(a.view(), b.view());
        let (a, b) = (device.upload(&a).unwrap(), device.upload(&b).unwrap());
        let [exact, split] = [Precision::Exact, Precision::Split].map(|precision| {
            let mut c = poisoned::<f32>(device, [m, n]);
            let options = forcing(kernel).with_precision(precision).with_slices(1);
            device
                .gemm(&mut c, &a, &b, &DeviceEpilogue::new(), options)
                .unwrap();
            let found = widened(c.to_host().unwrap().view());
            let squares = found
                .iter()
                .zip(&expected)
                .map(|(found, sum)| (found - sum.value).powi(2));
            squares.sum::<f64>().sqrt()
        });
        assert!(split < 0.6 * exact, "{kernel}: {split:e} against {exact:e}");
    }
}

#[test]
fn precision_is_never_lowered_unasked() {
    let Some(device) = matrix_cores() else { return };
    let exact = tilewise_vulkan::GemmOptions::new();
    let single = device.allocate::<f32>([2048, 2048]).unwrap();
    let plan = device.plan_gemm(&single, &single, &single, exact).unwrap();
    assert_eq!(plan.kernel(), GemmKernel::Tiled);

    let brain = device.allocate::<bf16>([2048, 2048]).unwrap();
    let plan = device.plan_gemm(&single, &brain, &brain, exact).unwrap();
    assert_eq!(
        (plan.kernel(), plan.precision()),
        (GemmKernel::MatrixCores, Precision::Exact)
    );
}

#[test]
fn bf16_loses_nothing_on_matrix_cores() {
    let Some(native) = matrix_cores() else { return };
    let scaling = own_device(|limits| limits.bf16_cores = false).unwrap();
    // Row i has a 1 and a value that is 2ⁱ times smaller, which B picks out. Past 2⁻³¹ an f16 cannot
    // hold both.
    let small = |row: usize| 1.0078125 * 0.5f32.powi(row as i32);
    let value = |[row, column]: [usize; 2]| match (row, column) {
        (70, 5) => f32::NAN,
        (71, 9) => 3e38,
        (_, 0) => 1.0,
        (_, 17) => small(row),
        _ => 0.0,
    };
    let a = Tensor::from_fn([72, 24], |at| bf16::from_f32(value(at))).unwrap();
    let b = Tensor::from_fn([24, 16], |[row, _]| bf16::from_f32(f32::from(row == 17))).unwrap();
    let expected = product(a.view(), b.view());
    for device in [&scaling]
        .into_iter()
        .chain(native.limits().bf16_cores.then_some(native))
    {
        let (a, b) = (device.upload(&a).unwrap(), device.upload(&b).unwrap());
        let mut c = poisoned::<f32>(device, [72, 16]);
        let options = forcing(GemmKernel::MatrixCores).with_precision(Precision::Exact);
        device
            .gemm(&mut c, &a, &b, &DeviceEpilogue::new(), options)
            .unwrap();
        assert_within(
            &widened(c.to_host().unwrap().view()),
            &expected,
            |_, _| 0.0,
            "bf16",
        );
    }
}
