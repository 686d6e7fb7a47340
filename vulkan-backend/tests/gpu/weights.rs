//! Quantised weights and a transformer's other operators, through the dispatcher.

use tilewise_core::{
    DType, Element, Map, Normalization, Quantized, Serial, Tensor, WeightFormat, bf16, f16,
};
use tilewise_sparse::dispatch::{
    Array, DispatchKey, Dispatcher, MatmulOptions, Operand, Outline, Precision, Product, Scope,
    Side, ops,
};
use tilewise_stage::vector;
use tilewise_vulkan::Device;

use crate::random_weights::weights;
use crate::support::{
    Sum, assert_close, assert_within, device, device_with, dispatcher, matrix_cores, poisoned,
    product, random, widened,
};

fn upload(on: &Dispatcher, x: &dyn Operand) -> Array {
    let upload = ops::UPLOAD.handle(on).unwrap();
    upload
        .redispatch(&Scope::new(), DispatchKey::VULKAN.into(), (x,))
        .unwrap()
}

fn multiply(
    on: &Dispatcher,
    a: &dyn Operand,
    b: &dyn Operand,
    options: MatmulOptions<'_>,
) -> Tensor<f32> {
    let c = ops::MATMUL
        .handle(on)
        .unwrap()
        .call(&Scope::new(), Product::new(a, b, options).unwrap());
    c.unwrap().into_tensor().unwrap()
}

/// Rows that end inside a device's block, where the format allows that.
fn depth_for(format: WeightFormat) -> usize {
    1290usize.next_multiple_of(format.block_weights())
}

#[test]
fn weights_are_copied_decoded_and_gathered_exactly() {
    let Some(device) = device() else { return };
    let (on, scope) = (dispatcher(device), Scope::new());
    for &format in WeightFormat::ALL {
        let (stored, decoded) = weights(format, [13, depth_for(format)]);
        let weights = upload(&on, &stored);
        assert!(weights.fetch().unwrap().unwrap().quantized().unwrap() == stored.view());

        let cast = |x: &dyn Operand| {
            ops::CAST
                .handle(&on)
                .unwrap()
                .call(&scope, (x, "f32"))
                .unwrap()
                .into_tensor::<f32>()
                .unwrap()
        };
        assert!(cast(&weights) == decoded, "{format}");
        assert!(
            cast(&weights.view().transposed())
                .view()
                .iter()
                .eq(decoded.view().transposed().iter()),
            "{format}"
        );
        let rows = ops::GATHER
            .handle(&on)
            .unwrap()
            .call(&scope, (&weights, &upload(&on, &[12, 13])));
        let rows = rows.unwrap().into_tensor::<f32>().unwrap();
        let (last, missing) = rows.as_slice().split_at(depth_for(format));
        assert!(
            decoded.as_slice().ends_with(last) && missing.iter().all(|value| value.is_nan()),
            "{format}"
        );
    }
}

fn check_products(format: WeightFormat, counts: &[usize]) {
    let Some(device) = device() else { return };
    let (on, depth) = (dispatcher(device), depth_for(format));
    let (stored, decoded) = weights(format, [77, depth]);
    let weights = upload(&on, &stored);
    for &rows in counts {
        let x = random::<f32>([rows, depth], 1);
        let c = multiply(
            &on,
            &upload(&on, &x),
            &weights.view().transposed(),
            MatmulOptions::new(),
        );
        assert_close(
            c.view(),
            &product(x.view(), decoded.view().transposed()),
            &format!("{format}, {rows} rows"),
        );
    }
}

#[test]
fn every_format_is_multiplied_by_a_few_vectors() {
    for (&format, rows) in WeightFormat::ALL.iter().zip([2, 3, 4, 7, 19, 32]) {
        check_products(format, &[1, rows]);
    }
}

#[test]
fn each_plain_kernel_decodes() {
    check_products(WeightFormat::Q5K, &[3, 50]);
    let Some(device) = device() else { return };
    let (on, (stored, decoded)) = (dispatcher(device), weights(WeightFormat::Q4_0, [70, 96]));
    // The blocks run across k.
    let x = random::<f32>([2, 70], 2);
    let c = multiply(
        &on,
        &upload(&on, &x),
        &upload(&on, &stored),
        MatmulOptions::new(),
    );
    assert_close(c.view(), &product(x.view(), decoded.view()), "across");
}

#[test]
fn matrix_cores_decode_every_format_on_either_side() {
    let Some(device) = matrix_cores() else { return };
    let on = dispatcher(device);
    let half = MatmulOptions::new()
        .with_precision(Precision::Half)
        .with_kernel("matrix-cores");
    for (nth, &format) in WeightFormat::ALL.iter().enumerate() {
        let (stored, decoded) = weights(format, [77, depth_for(format)]);
        let (stored, x) = (
            upload(&on, &stored),
            random::<f32>([13, depth_for(format)], 5),
        );
        let activations = upload(&on, &x);
        let (c, expected) = match nth % 2 {
            0 => (
                multiply(&on, &activations, &stored.view().transposed(), half),
                product(x.view(), decoded.view().transposed()),
            ),
            _ => (
                multiply(&on, &stored, &activations.view().transposed(), half),
                product(decoded.view(), x.view().transposed()),
            ),
        };
        assert_within(
            &widened(c.view()),
            &expected,
            |_, sum| 1e-3 * sum.size,
            format.name(),
        );
    }
}

#[test]
fn matrix_cores_round_weights_to_the_nearest_at_any_scale() {
    let Some(device) = matrix_cores() else { return };
    let half = MatmulOptions::new()
        .with_precision(Precision::Half)
        .with_kernel("matrix-cores");
    // Just below 1, which a conversion that truncates would miss. The last row has only zeros.
    let scales = [
        2f32.powi(-100),
        1.0,
        2f32.powi(100),
        f32::INFINITY,
        f32::MAX,
    ];
    let quants = (0..5 * 64).map(|at| i8::from(at < 4 * 64)).collect();
    let weights =
        Quantized::per_channel(quants, scales.map(|scale| 0.9999 * scale).into(), [5, 64]);
    let (on, x) = (
        dispatcher(device),
        Tensor::from_fn([2, 64], |_| 1.0f32).unwrap(),
    );
    let c = multiply(
        &on,
        &upload(&on, &x),
        &upload(&on, &weights.unwrap().transposed()),
        half,
    );
    let expected = [2f32.powi(-94), 64.0, 2f32.powi(106), f32::INFINITY, 0.0];
    assert_eq!(c.as_slice(), expected.repeat(2));
}

#[test]
fn matrix_cores_take_narrow_weights_and_plans_follow_an_update() {
    let Some(device) = matrix_cores() else { return };
    let (on, scope, x) = (
        dispatcher(device),
        Scope::new(),
        random::<f32>([45, 512], 3),
    );
    let half = MatmulOptions::new()
        .with_precision(Precision::Half)
        .with_kernel("matrix-cores");
    let check = |c: &Tensor<f32>, rows: &Tensor<f32>, what: &str| {
        let expected = product(x.view(), rows.view().transposed());
        assert_within(
            &widened(c.view()),
            &expected,
            |_, sum| 1e-3 * sum.size,
            what,
        );
    };
    let (activations, mut c) = (upload(&on, &x), poisoned::<f32>(device, [45, 70]));
    for format in [WeightFormat::Q6K, WeightFormat::PerChannel] {
        let (stored, decoded) = weights(format, [70, 512]);
        let zeros = Quantized::per_channel(vec![0; 70 * 512], vec![0.0; 70], [70, 512]);
        let zeros =
            Quantized::new(format, vec![0; stored.view().bytes().len()], [70, 512]).or(zeros);
        let (zeros, stored) = (
            upload(&on, &zeros.unwrap().transposed()),
            stored.transposed(),
        );
        let outline = Outline::of(&x);
        let planned = (Side::Right, Product::new(&outline, &zeros, half).unwrap());
        let mut plan = ops::MATMUL_PLAN
            .handle(&on)
            .unwrap()
            .call(&scope, planned)
            .unwrap();
        let run = Product::new(&activations, &zeros, half).unwrap();
        plan.run(&scope, &mut c, &run).unwrap();
        plan.update(&scope, &stored).unwrap();
        plan.run(&scope, &mut c, &run).unwrap();
        check(&c.to_host().unwrap(), &decoded, format.name());
    }
    let rows = random::<bf16>([70, 512], 4);
    check(
        &multiply(
            &on,
            &activations,
            &upload(&on, &rows).view().transposed(),
            half,
        ),
        &rows.cast().unwrap(),
        "bf16",
    );
}

fn int8() -> MatmulOptions<'static> {
    MatmulOptions::new().with_precision(Precision::Int8)
}

#[test]
fn int8_rounds_to_f16_for_every_format_on_either_side() {
    let Some(device) = matrix_cores() else { return };
    let (on, depth) = (dispatcher(device), 1280);
    for (nth, (&format, rows)) in WeightFormat::ALL
        .iter()
        .zip([1, 3, 2, 9, 1, 37])
        .enumerate()
    {
        let ((stored, decoded), x) = (
            weights(format, [77, depth]),
            random::<f32>([rows, depth], 5),
        );
        let (stored, activations) = (upload(&on, &stored), upload(&on, &x));
        let (c, expected) = match nth % 2 {
            0 => (
                multiply(&on, &activations, &stored.view().transposed(), int8()),
                product(x.view(), decoded.view().transposed()),
            ),
            _ => (
                multiply(&on, &stored, &activations.view().transposed(), int8()),
                product(decoded.view(), x.view().transposed()),
            ),
        };
        let found = widened(c.view());
        assert_within(&found, &expected, |_, sum| 1e-3 * sum.size, format.name());
        // Results that were computed again in `f32` would be far closer.
        let is_rounded = |(found, sum): (&f64, &Sum)| (found - sum.value).abs() > 2e-6 * sum.size;
        assert!(
            !device.limits().shuffles || found.iter().zip(&expected).any(is_rounded),
            "{format}"
        );
    }
}

#[test]
fn int8_falls_back_on_f32_beyond_the_range_of_f16() {
    let Some(device) = matrix_cores() else { return };
    let (on, (stored, decoded)) = (dispatcher(device), weights(WeightFormat::Q4_0, [20, 512]));
    let stored = upload(&on, &stored);
    let changes: [fn(usize, f32) -> f32; 5] = [
        |_, x| x * 1e-9,
        |at, x| if at / 32 == 19 { x * 1e-6 } else { 0.0 },
        |at, x| if at == 600 { 1e9 } else { x },
        |at, x| if at == 3 { f32::INFINITY } else { x },
        |at, x| if at == 1023 { f32::NAN } else { x },
    ];
    for change in changes {
        let mut x = random::<f32>([2, 512], 6);
        (0..)
            .zip(x.as_mut_slice())
            .for_each(|(at, x)| *x = change(at, *x));
        let c = multiply(&on, &upload(&on, &x), &stored.view().transposed(), int8());
        let expected = product(x.view(), decoded.view().transposed());
        for (found, sum) in widened(c.view()).into_iter().zip(expected) {
            let is_same = found == sum.value || found.is_nan() && sum.value.is_nan();
            let is_near = sum.size.is_finite() && (found - sum.value).abs() <= 1e-3 * sum.size;
            assert!(is_same || is_near, "{found}, not {}", sum.value);
        }
    }
}

#[test]
fn a_run_that_is_repeated_follows_its_operands_and_its_options() {
    let Some(device) = device() else { return };
    let (on, scope) = (dispatcher(device), Scope::new());
    let (stored, decoded) = weights(WeightFormat::Q8_0, [24, 256]);
    let (stored, rows) = (
        upload(&on, &stored.transposed()),
        random::<f32>([2, 256], 7),
    );
    let (all, outline) = (upload(&on, &rows), Outline::of(&[0.0f32; 256]));
    let planned = Product::new(&outline, &stored, MatmulOptions::new()).unwrap();
    let plan = ops::MATMUL_PLAN.handle(&on).unwrap();
    let mut plan = plan.call(&scope, (Side::Right, planned)).unwrap();
    let mut outputs = [(); 2].map(|()| poisoned::<f32>(device, [1, 24]));
    let expected = product(rows.view(), decoded.view().transposed());
    for (output, row, alpha) in [
        (0, 0, 1.0),
        (0, 0, 1.0),
        (0, 1, 1.0),
        (0, 1, 2.0),
        (1, 1, 2.0),
        (1, 1, 2.0),
    ] {
        let (x, c) = (
            all.view().sliced(0, row..row + 1).unwrap(),
            &mut outputs[output],
        );
        device
            .copy(&mut *c, &poisoned::<f32>(device, [1, 24]))
            .unwrap();
        let run = Product::new(&x, &stored, MatmulOptions::new().with_alpha(alpha));
        plan.run(&scope, c, &run.unwrap()).unwrap();
        let expected = Vec::from_iter(
            expected[24 * row..][..24]
                .iter()
                .map(|sum| sum.times(alpha)),
        );
        assert_close(c.to_host().unwrap().view(), &expected, "a run");
    }
}

#[test]
fn halves_are_multiplied_as_they_are() {
    let Some(device) = device() else { return };
    let (on, b) = (dispatcher(device), random::<f16>([300, 70], 5));
    for rows in [1, 40] {
        let x = random::<f32>([rows, 300], 6);
        let c = multiply(
            &on,
            &upload(&on, &x),
            &upload(&on, &b),
            MatmulOptions::new(),
        );
        assert_close(
            c.view(),
            &product(x.view(), b.cast::<f32>().unwrap().view()),
            "f16",
        );
    }
}

#[track_caller]
fn assert_near<T: Element>(found: Array, expected: &[f64], what: impl std::fmt::Debug) {
    let (found, epsilon) = (found.into_tensor::<T>().unwrap(), T::DTYPE.epsilon());
    let tolerance = if T::DTYPE == DType::F16 {
        epsilon
    } else {
        (16.0 * epsilon).max(1e-13)
    };
    assert_eq!(found.len(), expected.len());
    for (found, expected) in widened(found.view()).iter().zip(expected) {
        let is_near = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(
            is_near || found == expected || found.is_nan() && expected.is_nan(),
            "{what:?}: {found}, not {expected}"
        );
    }
}

fn check_rows<T: Element>(device: &Device) {
    let (on, scope) = (dispatcher(device), Scope::new());
    for (shape, offset, scale) in [([3, 5, 7], 0.0, 30.0), ([1, 3, 1100], 100.0, 1.0)] {
        let mut x = random::<T>(shape, 7);
        x.as_mut_slice()
            .iter_mut()
            .for_each(|value| *value = T::from_f64(offset + scale * value.to_f64()));
        (x.as_mut_slice()[2], x.as_mut_slice()[shape[2] + 1]) =
            (T::from_f64(f64::NEG_INFINITY), T::from_f64(f64::NAN));
        let backwards = upload(&on, &x.view().stepped(2, -1).unwrap());
        let given = if shape[0] == 1 {
            upload(&on, &x)
        } else {
            backwards
        };
        let given = given
            .view()
            .stepped(2, if shape[0] == 1 { 1 } else { -1 })
            .unwrap();
        for &function in Normalization::ALL {
            let mut expected = widened(x.view());
            vector::normalize(&mut expected, x.shape(), function, 0.25, &Serial).unwrap();
            let found = ops::NORMALIZE
                .handle(&on)
                .unwrap()
                .call(&scope, (function, &given, 0.25));
            assert_near::<T>(found.unwrap(), &expected, (function, shape));
        }
        for function in [Map::Silu, Map::GeluTanh] {
            let (wide, mut expected) = (
                x.cast::<f64>().unwrap(),
                Tensor::<f64>::zeros(shape).unwrap(),
            );
            vector::map(expected.view_mut(), function, &[wide.view()], &Serial).unwrap();
            let found = ops::MAP
                .handle(&on)
                .unwrap()
                .call(&scope, (function, &given, None, None));
            assert_near::<T>(found.unwrap(), expected.as_slice(), function);
        }
    }
}

#[test]
fn rows_are_normalised_as_on_the_cpu() {
    let Some(device) = device() else { return };
    check_rows::<f32>(device);
}

#[test]
fn the_other_floats_are_normalised_too() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check_rows::<f16>(device);
    check_rows::<f64>(device);
}
