//! `f64` at `split` precision, against exact arithmetic.

use tilewise_core::{DType, Tensor};
use tilewise_vulkan::{Device, DeviceEpilogue, Precision};

use crate::dense::staged;
use crate::integers::byte_cores;
use crate::support::{own_device, random};

/// Two patches down and across, the last of which are ragged.
const SIZE: [usize; 3] = [135, 133, 70];
const UNIT: f64 = f64::EPSILON / 2.0;

/// The sum of `terms`, with one rounding. The partial sums never overlap, so they lose nothing.
fn exact_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let mut partials = Vec::<f64>::new();
    for mut term in terms {
        partials.retain_mut(|partial| {
            let sum = term + *partial;
            let share = sum - term;
            (*partial, term) = ((term - (sum - share)) + (*partial - share), sum);
            *partial != 0.0
        });
        partials.push(term);
    }
    partials.iter().sum()
}

/// For each result: its error, its magnitude, and the sum of its terms' magnitudes. A result that should
/// not be finite is checked here.
fn errors(device: &Device, a: &Tensor<f64>, b: &Tensor<f64>) -> Vec<[f64; 3]> {
    let ([m, k], n) = ([a.shape()[0], a.shape()[1]], b.shape()[1]);
    let (left, right) = (device.upload(a).unwrap(), device.upload(b).unwrap());
    let (mut c, options) = (
        device.zeros::<f64>([m, n]).unwrap(),
        staged(device, DType::I8),
    );
    // Nothing is read back, or the product could not be recorded.
    let product = device.record(|| {
        let plan = device.gemm(&mut c, &left, &right, &DeviceEpilogue::new(), options);
        plan.map(|plan| assert_eq!(plan.precision(), Precision::Split))
    });
    product.unwrap().replay().unwrap();

    let compare = |(at, found): (usize, f64)| {
        let pairs = (0..k).map(|p| (a.as_slice()[at / n * k + p], b.as_slice()[p * n + at % n]));
        let rough: f64 = pairs.clone().map(|(a, b)| a * b).sum();
        if !rough.is_finite() {
            assert!(
                found == rough || found.is_nan() && rough.is_nan(),
                "{at}: {found}, not {rough}"
            );
            return [0.0; 3];
        }
        let terms = pairs
            .clone()
            .flat_map(|(a, b)| [a * b, a.mul_add(b, -(a * b))]);
        let size = pairs.map(|(a, b)| (a * b).abs()).sum();
        [exact_sum(terms.chain([-found])).abs(), found.abs(), size]
    };
    c.to_host()
        .unwrap()
        .into_vec()
        .into_iter()
        .enumerate()
        .map(compare)
        .collect()
}

/// Asserts the bound of plain arithmetic.
fn check(device: &Device, a: &Tensor<f64>, b: &Tensor<f64>) {
    let k = a.shape()[1] as f64;
    for (at, [error, _, size]) in errors(device, a, b).into_iter().enumerate() {
        assert!(
            error <= k * UNIT * size,
            "{at} is off by {:e}",
            error / size
        );
    }
}

/// Random values times two to the power of `exponent(row, column)`.
fn scaled(shape: [usize; 2], seed: u64, exponent: impl Fn(usize, usize) -> i32) -> Tensor<f64> {
    let values = random::<f64>(shape, seed);
    let scale = |[row, column]: [usize; 2]| {
        values.get([row, column]).unwrap() * 1.1 * 2f64.powi(exponent(row, column))
    };
    Tensor::from_fn(shape, scale).unwrap()
}

/// Spread over ±`reach` in no order.
fn scattered(index: usize, reach: i32) -> i32 {
    index as i32 * 37 % (2 * reach + 1) - reach
}

#[test]
fn values_that_the_residues_hold_give_sums_that_are_rounded_once() {
    let Some(device) = byte_cores() else { return };
    let [m, n, k] = SIZE;
    // The random values are multiples of 2⁻⁵², and with k = 70 a line keeps 54 bits.
    for [error, result, _] in errors(device, &random([m, k], 1), &random([k, n], 2)) {
        assert!(error <= 2.0 * UNIT * result, "off by {:e}", error / result);
    }
    let whole = |shape| {
        Tensor::from_fn(shape, |[i, j]: [usize; 2]| {
            ((i * 7 + j * 3) % 19) as f64 - 9.0
        })
        .unwrap()
    };
    assert!(
        errors(device, &whole([m, k]), &whole([k, n]))
            .iter()
            .all(|[error, ..]| *error == 0.0)
    );
}

#[test]
fn lines_may_have_any_scale() {
    let Some(device) = byte_cores() else { return };
    let [m, n, k] = SIZE;
    let a = scaled([m, k], 1, |row, _| scattered(row, 400));
    check(
        device,
        &a,
        &scaled([k, n], 2, |_, column| scattered(column, 400)),
    );
    check(
        device,
        &scaled([m, k], 1, |_, _| 1023),
        &scaled([k, n], 2, |_, _| -990),
    );
}

#[test]
fn wide_ranges_within_a_line_keep_the_plain_bound() {
    let Some(device) = byte_cores() else { return };
    let [m, n, k] = SIZE;
    for reach in [1, 3, 8, 40] {
        // A·D times D⁻¹·B, and then scales that do not cancel.
        let a = scaled([m, k], 1, |_, p| scattered(p, reach));
        check(device, &a, &scaled([k, n], 2, |p, _| -scattered(p, reach)));
        check(
            device,
            &a,
            &scaled([k, n], 2, |p, column| scattered(p * column, reach)),
        );
    }
    // Only the last patch needs plain arithmetic.
    let spike = |line, p, at| if line >= 130 && p == at { 45 } else { 0 };
    let (mut a, mut b) = (
        scaled([m, k], 1, |row, p| spike(row, p, 3)),
        scaled([k, n], 2, |_, _| 0),
    );
    b.as_mut_slice()[3 * n + 130..4 * n].fill(0.0);
    a.as_mut_slice()[..k].fill(0.0);
    check(device, &a, &b);
}

#[test]
fn nan_and_infinity_propagate() {
    let Some(device) = byte_cores() else { return };
    let [m, n, k] = SIZE;
    let (mut a, mut b) = (random::<f64>([m, k], 1), random::<f64>([k, n], 2));
    a.as_mut_slice()[134 * k + 5] = f64::NEG_INFINITY;
    check(device, &a, &b);
    // A row of zeros still meets the NaN.
    a.as_mut_slice()[..128 * k].fill(0.0);
    b.as_mut_slice()[9 * n + 2] = f64::NAN;
    check(device, &a, &b);
}

#[test]
fn the_workspace_is_bounded() {
    const MEMORY: u64 = 3 << 20;
    let Some(device) = byte_cores().and_then(|_| own_device(|limits| limits.memory = MEMORY))
    else {
        return;
    };
    // Whole, the planes alone would take 3.1 MiB.
    check(&device, &random([450, 12], 1), &random([12, 450], 2));
}

#[test]
fn a_long_depth_goes_in_rounds_with_the_epilogue() {
    let Some(device) = byte_cores() else { return };
    let whole = |shape: [usize; 3]| {
        Tensor::from_fn(shape, |[b, i, j]| ((b + i * 5 + j * 3) % 7) as f64 - 2.0).unwrap()
    };
    let [a, b, old] = [[2, 3, 17_000], [2, 17_000, 5], [2, 3, 5]].map(whole);
    let [left, right, bias] = [&a, &b, &old].map(|x| device.upload(x).unwrap());
    let epilogue = DeviceEpilogue::new()
        .with_alpha(0.5)
        .with_beta(-2.0)
        .with_bias(&bias);
    let [split, plain] = [staged(device, DType::I8), Default::default()].map(|options| {
        let mut c = device.upload(&old).unwrap();
        device
            .gemm(&mut c, &left, &right, &epilogue, options)
            .unwrap();
        c.to_host().unwrap()
    });
    assert_eq!(split, plain);
}
