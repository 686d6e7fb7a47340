//! `map`, `reduce` and `gather_rows`, against plain loops.

use std::f64::consts::FRAC_2_PI;

use tilewise_core::{Element, Map, Reduction, Tensor, TensorView, c64, f16};
use tilewise_vulkan::{Device, TensorViewExpand};

use crate::support::{
    Sum, assert_close, assert_within, device, device_with, own_device, poisoned, random, widened,
};

fn tensor<T: Element>(values: &[f64], shape: &[usize]) -> Tensor<T> {
    Tensor::from_vec(values.iter().copied().map(T::from_f64).collect(), shape).unwrap()
}

fn model(map: Map, [a, b, c]: [f64; 3]) -> f64 {
    match map {
        Map::Abs => a.abs(),
        Map::Sqrt => a.sqrt(),
        Map::Exp => a.exp(),
        Map::Conj => a,
        Map::Add => a + b,
        Map::Sub => a - b,
        Map::Mul => a * b,
        Map::Div => a / b,
        Map::Min | Map::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Map::Min => a.min(b),
        Map::Max => a.max(b),
        Map::Less => (a < b).into(),
        Map::LessOrEqual => (a <= b).into(),
        Map::Equal => (a == b).into(),
        Map::NotEqual => (a != b).into(),
        Map::Select if a == 0.0 => c,
        Map::Select => b,
        Map::Silu | Map::GeluTanh if a == f64::NEG_INFINITY => 0.0,
        Map::Silu => a / (1.0 + (-a).exp()),
        Map::GeluTanh => a / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (a + 0.044715 * a.powi(3))).tanh()),
        other => panic!("{other} has no model"),
    }
}

/// Maps `inputs` into the transpose of a matrix of `shape`, or into the matrix as it is.
fn check_map<T: Element>(device: &Device, map: Map, inputs: &[Tensor<T>; 3], transposed: bool) {
    let shape = inputs[0].shape().broadcast_with(inputs[1].shape()).unwrap();
    let on_device = inputs.each_ref().map(|input| device.upload(input).unwrap());
    let views = on_device.each_ref().map(TensorViewExpand::from);
    let mut order: Vec<_> = (0..shape.rank()).collect();
    if transposed {
        order.reverse();
    }
    let stored: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    let mut out = device.zeros::<T>(stored).unwrap();
    let target = out.view_mut().permuted(&order).unwrap();
    device.map(target, map, &views[..map.inputs()]).unwrap();

    let [a, b, c] =
        (inputs.each_ref()).map(|input| widened(input.view().broadcast(shape).unwrap()));
    let result = |index: usize| T::from_f64(model(map, [a[index], b[index], c[index]])).to_f64();
    let expected: Vec<_> = (0..a.len())
        .map(|index| Sum::default().plus(result(index)))
        .collect();
    // GELU's exponential magnifies the error of its argument.
    let epsilons = if map == Map::GeluTanh { 12.0 } else { 3.0 };
    assert_within(
        &widened(out.to_host().unwrap().view().permuted(&order).unwrap()),
        &expected,
        |_, sum| epsilons * T::DTYPE.epsilon() * sum.size,
        &format!("{map} of {}", T::DTYPE),
    );
}

/// Every pair of some ordinary and some special values: a column against a row.
fn pairs<T: Element>() -> [Tensor<T>; 3] {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let values = [
        0.0, 1.0, -1.0, 0.3, -2.5, 7.0, 80.5, -80.5, 1e3, -1e3, inf, -inf, nan,
    ];
    [
        tensor(&values, &[13, 1]),
        tensor(&values, &[13]),
        tensor(&[42.0], &[]),
    ]
}

#[test]
fn every_function_is_right_for_special_values_too() {
    let Some(device) = device() else { return };
    for &map in Map::ALL {
        check_map::<f32>(device, map, &pairs(), false);
    }
    check_map::<f16>(device, Map::Max, &pairs(), false);
}

#[test]
fn functions_and_reductions_work_in_f64() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    for map in [Map::Sqrt, Map::Exp, Map::Min, Map::NotEqual, Map::Select] {
        check_map::<f64>(device, map, &pairs(), false);
    }
    let far = tensor::<f64>(&[-700.25, 709.7, 709.8, -760.0], &[4]);
    check_map(device, Map::Exp, &[far.clone(), far.clone(), far], false);
    check_reductions(device, &random::<f64>([3, 9001], 1), 1);
}

#[test]
fn inputs_are_broadcast_with_no_temporary() {
    let Some(device) = device() else { return };
    let mut condition = random::<f32>([3, 1, 50, 1], 1);
    condition.as_mut_slice()[..70].fill(0.0);
    let inputs = [condition, random([3, 2, 50, 45], 2), random([2, 1, 45], 3)];
    check_map(device, Map::Select, &inputs, false);
    check_map(device, Map::Select, &inputs, true);

    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let [mut out, row] = [&[300, 300][..], &[300]].map(|shape| device.zeros::<f32>(shape).unwrap());
    let before = device.statistics();
    let inputs = [row.view(), row.view().reshaped([300, 1]).unwrap()];
    device.map(&mut out, Map::Add, &inputs).unwrap();
    let after = device.statistics();
    assert_eq!(after.launches, before.launches + 1);
    assert_eq!(after.reserved_bytes, before.reserved_bytes);
}

/// The lines of `x` along `axis`, in the order of the other axes.
fn lines<T: Element>(x: TensorView<'_, T>, axis: usize) -> Vec<Vec<f64>> {
    let others = (0..x.shape().rank()).filter(|&other| other != axis);
    let order: Vec<_> = others.chain([axis]).collect();
    let values = widened(x.permuted(order).unwrap());
    values.chunks(x.shape()[axis]).map(Vec::from).collect()
}

fn check_views<T: Element>(
    device: &Device,
    (host, x): (TensorView<'_, T>, TensorViewExpand<'_, T>),
    axis: usize,
) {
    let (shape, lines) = (host.shape(), lines(host, axis));
    for &reduction in Reduction::ALL {
        let mut out = device
            .zeros::<T::Acc>([&shape[..axis], &shape[axis + 1..]].concat())
            .unwrap();
        device.reduce(&mut out, reduction, x, axis).unwrap();
        let extreme = |line: &[f64], map| {
            let pick = |a, b| model(map, [a, b, 0.0]);
            Sum::default().plus(line.iter().copied().reduce(pick).unwrap())
        };
        let fold = |line: &Vec<f64>| match reduction {
            Reduction::Min => extreme(line, Map::Min),
            Reduction::Max => extreme(line, Map::Max),
            _ => line.iter().copied().fold(Sum::default(), Sum::plus),
        };
        let expected: Vec<_> = lines.iter().map(fold).collect();
        let what = format!("{reduction} of {} {shape} along {axis}", T::DTYPE);
        assert_close(out.to_host().unwrap().view(), &expected, &what);
    }
}

fn check_reductions<T: Element>(device: &Device, x: &Tensor<T>, axis: usize) {
    check_views(device, (x.view(), device.upload(x).unwrap().view()), axis);
}

#[test]
fn lines_of_any_length_and_direction_are_reduced() {
    let Some(device) = device() else { return };
    for shape in [
        &[1][..],
        &[5000, 3],
        &[3, 40_001],
        &[130, 67],
        &[7, 300, 10],
        &[2, 3, 2, 5, 9],
    ] {
        // Values of one sign show any padding that is taken for an element.
        for shift in [-2.0, 2.0] {
            let mut x = random::<f32>(shape, 1);
            x.as_mut_slice()
                .iter_mut()
                .for_each(|value| *value += shift);
            (0..shape.len()).for_each(|axis| check_reductions(device, &x, axis));
        }
    }
    check_reductions(device, &random::<f16>([9, 1001], 1), 1);
}

#[test]
fn reductions_take_views_and_keep_nan() {
    let Some(device) = device() else { return };
    let mut host = random::<f32>([4, 3, 6, 5, 7], 1);
    let values = host.as_mut_slice();
    (values[0], values[1000], values[2519]) = (f32::NAN, f32::INFINITY, f32::NAN);
    let (x, order) = (device.upload(&host).unwrap(), [3, 1, 4, 0, 2]);
    let views = (
        host.view().permuted(order).unwrap().stepped(2, -2).unwrap(),
        x.view().permuted(order).unwrap().stepped(2, -2).unwrap(),
    );
    (0..5).for_each(|axis| check_views(device, views, axis));

    let (empty, mut out) = (device.zeros::<f32>([2, 0]).unwrap(), poisoned(device, [2]));
    device.reduce(&mut out, Reduction::Sum, &empty, 1).unwrap();
    assert_eq!(out.to_host().unwrap().as_slice(), [0.0; 2]);
}

/// Gathers from a table whose rows, of `row_shape`, are stored in reverse.
fn check_gather<T: Element, I: Element>(device: &Device, row_shape: &[usize], beyond: [i64; 2]) {
    let (rows, length) = (5, row_shape.iter().product::<usize>());
    let values: Vec<_> = (1..=rows * length)
        .map(|index| (index % 101) as f64)
        .collect();
    let table = tensor::<T>(&values, &[&[rows], row_shape].concat());
    let numbers = [4, 0, beyond[0], 2, 2, beyond[1]];
    let indices = Tensor::from_vec(numbers.map(I::from_i64).to_vec(), [2, 3]).unwrap();
    let (table, indices) = (
        device.upload(&table).unwrap(),
        device.upload(&indices).unwrap(),
    );
    let ones = Tensor::filled([&[3, 2], row_shape].concat(), T::from_f64(1.0)).unwrap();
    let (mut out, reversed) = (
        device.upload(&ones).unwrap(),
        table.view().stepped(0, -1).unwrap(),
    );
    device
        .gather_rows(&mut out, reversed, indices.view().transposed())
        .unwrap();

    let missing = if T::DTYPE.is_integer() { 0.0 } else { f64::NAN };
    let row = |place: usize| match numbers[place] {
        number @ 0..5 => values[(4 - number as usize) * length..][..length].to_vec(),
        _ => vec![missing; length],
    };
    let expected = [0, 3, 1, 4, 2, 5].into_iter().flat_map(row);
    assert_within(
        &widened(out.to_host().unwrap().view()),
        &expected
            .map(|value| Sum::default().plus(value))
            .collect::<Vec<_>>(),
        |_, _| 0.0,
        &format!("rows of {} {row_shape:?}", T::DTYPE),
    );
}

#[test]
fn rows_are_gathered_and_none_from_outside_the_table() {
    let Some(device) = device() else { return };
    check_gather::<f32, i32>(device, &[384], [5, -1]);
    check_gather::<f32, i64>(device, &[], [1 << 32, i64::MIN]);
    check_gather::<f16, i64>(device, &[3, 11], [5, -1]);
    check_gather::<i8, i32>(device, &[7], [i32::MAX.into(), i32::MIN.into()]);
    check_gather::<c64, i32>(device, &[2], [5, -5]);

    let (no_rows, mut out) = (
        device.zeros::<i32>([0, 4]).unwrap(),
        device.zeros([1, 4]).unwrap(),
    );
    out.write(Tensor::filled([1, 4], 7).unwrap().view())
        .unwrap();
    let first = device.zeros::<i32>([1]).unwrap();
    device.gather_rows(&mut out, &no_rows, &first).unwrap();
    assert_eq!(out.to_host().unwrap().as_slice(), [0; 4]);
}

#[test]
fn wrong_operands_are_errors() {
    let Some(device) = device() else { return };
    let zeros = |shape: &[usize]| device.zeros::<f32>(shape).unwrap();
    let (x, indices) = (zeros(&[2, 3]), device.zeros::<i32>([4]).unwrap());
    let outcomes = [
        device.map(&mut zeros(&[2, 3]), Map::Add, &[x.view()]),
        device.map(&mut zeros(&[3]), Map::Abs, &[x.view()]),
        device.reduce(&mut zeros(&[2]), Reduction::Sum, &x, 2),
        device.reduce(&mut zeros(&[2]), Reduction::Sum, &x, 0),
        device.reduce(&mut zeros(&[2]), Reduction::Max, &zeros(&[2, 0]), 1),
        device.gather_rows(&mut zeros(&[4, 2]), &x, &indices),
        device.gather_rows(&mut zeros(&[4, 3]), &x, &zeros(&[4])),
        device.gather_rows(&mut zeros(&[4]), &zeros(&[]), &indices),
    ];
    insta::assert_snapshot!(outcomes.map(|outcome| outcome.unwrap_err().to_string()).join("\n"), @r"
    add takes 2 inputs, not 1
    shape 2×3 does not broadcast to 3
    there is no axis 2 in a tensor of rank 2
    expected shape 3, found 2
    there is no max along an axis with no elements
    expected shape 4×3, found 4×2
    indices must be i32 or i64, not f32
    there is no axis 0 in a tensor of rank 0
    ");
}
