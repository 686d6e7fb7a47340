//! The vector operations, against the CPU's.

use tilewise_core::{Element, Tensor, bf16, c64, f16};
use tilewise_vulkan::{Coefficient, Device, DeviceTensor};

use crate::support::{Sum, assert_close, device, device_with, poisoned, random, widened};

fn check_element_wise<T: Element>(device: &Device, shape: &[usize]) {
    type Run<'a, T> =
        &'a dyn Fn(&mut DeviceTensor<T>, &DeviceTensor<T>) -> tilewise_vulkan::Result<()>;
    type Terms = fn(f64, f64) -> [f64; 2];
    let number = T::Acc::from_f64;
    let operations: [(&str, Run<'_, T>, Terms); 8] = [
        ("fill", &|y, _| device.fill(y, T::from_f64(2.5)), |_, _| {
            [2.5, 0.0]
        }),
        ("scale", &|y, _| device.scale(y, number(3.0)), |y, _| {
            [3.0 * y, 0.0]
        }),
        ("axpy", &|y, x| device.axpy(y, number(3.0), x), |y, x| {
            [y, 3.0 * x]
        }),
        (
            "axpby",
            &|y, x| device.axpby(y, number(3.0), x, number(-0.5)),
            |y, x| [-0.5 * y, 3.0 * x],
        ),
        ("add", &|y, x| device.add(y, x), |y, x| [y, x]),
        ("sub", &|y, x| device.sub(y, x), |y, x| [y, -x]),
        ("mul", &|y, x| device.mul(y, x), |y, x| [y * x, 0.0]),
        ("div", &|y, x| device.div(y, x), |y, x| [y / x, 0.0]),
    ];
    let (y, x) = (random::<T>(shape, 1), random::<T>(shape, 2));
    for (name, run, terms) in operations {
        let mut found = device.upload(&y).unwrap();
        run(&mut found, &device.upload(&x).unwrap()).unwrap();
        let sum = |(y, x)| terms(y, x).into_iter().fold(Sum::default(), Sum::plus);
        let expected: Vec<_> = widened(y.view())
            .into_iter()
            .zip(widened(x.view()))
            .map(sum)
            .collect();
        assert_close(
            found.to_host().unwrap().view(),
            &expected,
            &format!("{name} of {} {shape:?}", T::DTYPE),
        );
    }
}

fn check_sums<T: Element>(device: &Device, shape: &[usize]) {
    let (x, y) = (random::<T>(shape, 1), random::<T>(shape, 2));
    let (left, right) = (device.upload(&x).unwrap(), device.upload(&y).unwrap());
    let mut results = poisoned::<T::Acc>(device, [4]);
    device
        .sum(results.view_mut().select(0, 0).unwrap(), &left)
        .unwrap();
    device
        .abs_sum(results.view_mut().select(0, 1).unwrap(), &left)
        .unwrap();
    device
        .dot(results.view_mut().select(0, 2).unwrap(), &left, &right)
        .unwrap();
    device
        .norm(results.view_mut().select(0, 3).unwrap(), &left)
        .unwrap();

    let (x, y) = (widened(x.view()), widened(y.view()));
    let sum = |term: fn(f64, f64) -> f64| {
        x.iter()
            .zip(&y)
            .fold(Sum::default(), |sum, (&x, &y)| sum.plus(term(x, y)))
    };
    let norm = Sum {
        terms: x.len(),
        ..Sum::default().plus(sum(|x, _| x * x).value.sqrt())
    };
    let expected = [sum(|x, _| x), sum(|x, _| x.abs()), sum(|x, y| x * y), norm];
    assert_close(
        results.to_host().unwrap().view(),
        &expected,
        &format!("sums of {} {shape:?}", T::DTYPE),
    );
}

#[test]
fn operations_agree_with_the_reference() {
    let Some(device) = device() else { return };
    for shape in [&[0][..], &[1], &[2049], &[3, 70, 13], &[300_001]] {
        check_element_wise::<f32>(device, shape);
        check_sums::<f32>(device, shape);
    }
    check_element_wise::<f16>(device, &[5, 11]);
    check_sums::<bf16>(device, &[1001]);
}

#[test]
fn operations_work_in_f64() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check_element_wise::<f64>(device, &[2049]);
    check_sums::<f64>(device, &[20_001]);
    check_norms::<f64>(device, &[1e-300, 1e-154, 1.0, 1e146, 1e300]);
    check_cast::<f64, f32>(device);
    check_cast::<f16, f64>(device);
}

fn check_norms<T: Element>(device: &Device, scales: &[f64]) {
    let norm = |values: &[f64]| {
        let x = Tensor::from_vec(
            values.iter().map(|&value| T::from_f64(value)).collect(),
            [values.len()],
        )
        .unwrap();
        let mut result = poisoned::<T::Acc>(device, []);
        device
            .norm(&mut result, &device.upload(&x).unwrap())
            .unwrap();
        result.to_host().unwrap().as_slice()[0].to_f64()
    };
    for &scale in scales {
        let found = norm(&[0.75 * scale, 0.0, -scale, 3.0 * scale]) / scale;
        assert!(
            (found - 3.25).abs() < 16.0 * T::DTYPE.epsilon(),
            "{found} at {scale:e}"
        );
    }
    assert_eq!(norm(&[0.0, 0.0]), 0.0);
    assert_eq!(norm(&[1.0, f64::NEG_INFINITY]), f64::INFINITY);
    assert!(norm(&[1e30, f64::NAN]).is_nan());
}

#[test]
fn the_norm_survives_squares_that_overflow_or_vanish() {
    let Some(device) = device() else { return };
    check_norms::<f32>(device, &[1e-30, 1e-19, 1.0, 3e15, 1e30]);
}

fn check_cast<T: Element, U: Element>(device: &Device) {
    let special = [
        0.0,
        1.0 + 2f64.powi(-11),
        1.0 + 3.0 * 2f64.powi(-11),
        65519.0,
        65520.0,
        3e-6,
        -1e30,
        f64::INFINITY,
    ];
    let values: Vec<_> = special
        .into_iter()
        .chain(widened(random::<f32>([99], 1).view()))
        .map(T::from_f64)
        .collect();
    let x = Tensor::from_vec(values, [107]).unwrap();
    let mut y = poisoned::<U>(device, [107]);
    device.cast(&mut y, &device.upload(&x).unwrap()).unwrap();
    assert_eq!(y.to_host().unwrap(), x.cast::<U>().unwrap());
}

#[test]
fn casts_round_as_the_cpu_does() {
    let Some(device) = device() else { return };
    check_cast::<f32, f16>(device);
    check_cast::<f32, bf16>(device);
    check_cast::<bf16, f16>(device);
}

#[test]
fn coefficients_can_stay_on_the_device() {
    let Some(device) = device() else { return };
    let upload = |values: &[f32]| {
        device
            .upload(&Tensor::from_vec(values.to_vec(), [values.len()]).unwrap())
            .unwrap()
    };
    let (x, mut y, six, four) = (
        upload(&[1.0, 2.0]),
        upload(&[10.0, 20.0]),
        upload(&[6.0]),
        upload(&[4.0]),
    );
    device
        .axpy(&mut y, -Coefficient::ratio(&six, &four), &x)
        .unwrap();
    device
        .axpby(&mut y, &six, &x, Coefficient::reciprocal(&four).times(8.0))
        .unwrap();
    assert_eq!(y.to_host().unwrap().as_slice(), [23.0, 46.0]);

    for beta in [Coefficient::from(0.0), Coefficient::from(&upload(&[0.0]))] {
        let mut y = poisoned::<f32>(device, [2]);
        device.axpby(&mut y, 2.0, &x, beta).unwrap();
        assert_eq!(y.to_host().unwrap().as_slice(), [2.0, 4.0]);
    }
    assert!(device.scale(&mut y, &x).is_err());
    assert!(device.add(&mut y, &upload(&[1.0; 3])).is_err());
}

fn check_permuted_copy<T: Element>(device: &Device) {
    let mut host = Tensor::<T>::zeros([2, 3, 2, 5, 4, 10]).unwrap();
    host.as_mut_slice()
        .iter_mut()
        .enumerate()
        .for_each(|(index, value)| *value = T::from_f64((index % 113) as f64));
    let (order, tensor) = ([4, 0, 5, 2, 1, 3], device.upload(&host).unwrap());
    let found = tensor
        .view()
        .permuted(order)
        .unwrap()
        .stepped(2, -3)
        .unwrap()
        .to_host()
        .unwrap();
    assert_eq!(
        found,
        Tensor::from_view(host.view().permuted(order).unwrap().stepped(2, -3).unwrap()).unwrap()
    );
    assert_eq!(
        tensor.reshaped([2400]).unwrap().to_host().unwrap(),
        host.reshaped([2400]).unwrap()
    );
}

#[test]
fn views_of_any_rank_and_type_are_copied() {
    let Some(device) = device() else { return };
    check_permuted_copy::<i8>(device);
    check_permuted_copy::<f16>(device);
    check_permuted_copy::<f32>(device);
    check_permuted_copy::<f64>(device);
    check_permuted_copy::<c64>(device);
}

#[test]
fn operations_take_views_with_many_axes() {
    let Some(device) = device() else { return };
    let host = random::<f32>([3, 2, 4, 3, 5], 1);
    let (x, mut y) = (
        device.upload(&host).unwrap(),
        device.zeros::<f32>([5, 4, 3, 3, 2]).unwrap(),
    );
    let order = [4, 2, 0, 3, 1];
    device
        .add(&mut y, x.view().permuted(order).unwrap())
        .unwrap();
    assert_eq!(
        y.to_host().unwrap(),
        Tensor::from_view(host.view().permuted(order).unwrap()).unwrap()
    );

    let mut result = poisoned::<f32>(device, []);
    device
        .dot(&mut result, &y, x.view().permuted(order).unwrap())
        .unwrap();
    let expected = widened(host.view())
        .into_iter()
        .fold(Sum::default(), |sum, x| sum.plus(x * x));
    assert_close(result.to_host().unwrap().view(), &[expected], "dot");
}
