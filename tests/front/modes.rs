//! Trace, verify and autocast.

use insta::assert_snapshot;
use tilewise::dispatch::{DispatchKey, Kernel, Value, ops};
use tilewise::{
    Activation, Array, Autocast, Context, Csr, Error, MatmulOptions, Precision, Tensor, Trace,
};

use crate::support::*;

/// Values with all their bits, so that sums round.
fn noise(shape: [usize; 2], seed: u64) -> Tensor<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| random.f32() - 0.5).unwrap()
}

/// A context that spoils the stored values of every result of `operator`, beneath the verify mode.
fn sabotaged(operator: &str, spoil: fn(&mut [f32])) -> Context {
    let wrong = Kernel::boxed(move |call, stack| {
        call.redispatch_boxed(stack)?;
        let Value::Array(c) = &mut stack[0] else {
            unreachable!()
        };
        spoil(c.stored_mut()?.into_slice().unwrap());
        Ok(())
    });
    let (context, key) = (cpu(), DispatchKey::BACKEND_SELECT);
    context
        .dispatcher()
        .register_impl(operator, key, wrong, file!())
        .unwrap()
        .keep();
    context.including(key)
}

#[test]
fn verify_finds_the_one_wrong_entry() {
    let (a, b) = (noise([300, 200], 1), noise([200, 100], 2));
    let spoilers: [fn(&mut [f32]); 2] = [|c| c[12_345] += 0.01, |c| c[12_345] = f32::NAN];
    for spoil in spoilers {
        let context = sabotaged(ops::MATMUL.name(), spoil);
        assert!(context.matmul(&a, &b).is_ok());
        let Err(Error::Verification(found)) = context.verified().matmul(&a, &b) else {
            panic!()
        };
        assert_eq!((found.row, found.column), (123, 45));
    }
}

#[test]
fn verify_finds_a_wrong_sparse_product_activation_or_sample() {
    let is_caught = |outcome: Result<Array, Error>| matches!(outcome, Err(Error::Verification(_)));
    let (a, x) = (sparse::<f32>([90, 90], 1), noise([90, 90], 2));
    assert!(is_caught(
        sabotaged(ops::MATMUL.name(), |c| c[4000] += 1.0)
            .verified()
            .matmul(&a, &a)
    ));

    let too_large: fn(&mut [f32]) = |c| c.iter_mut().for_each(|value| *value *= 1.01);
    let gelu = MatmulOptions::new().with_activation(Activation::Gelu);
    assert!(is_caught(
        sabotaged(ops::MATMUL.name(), too_large)
            .verified()
            .matmul_with(&x, &x, gelu)
    ));
    assert!(is_caught(
        sabotaged(ops::SDDMM.name(), too_large)
            .verified()
            .sddmm(&a, &x, &x)
    ));
    for context in every_device().map(|context| context.verified()) {
        context
            .matmul_with(&x, &x, gelu)
            .and_then(|_| context.sddmm(&a, &x, &x))
            .unwrap();
    }
}

#[test]
fn a_mismatch_names_its_place() {
    let (a, context) = (
        dense::<f32>([2, 2, 2], 1),
        sabotaged(ops::MATMUL.name(), |c| c[6] += 1.0),
    );
    assert_snapshot!(context.verified().matmul(&a, &a).unwrap_err(), @"verification failed: row 1, column 0 of matrix 1 of the product is -4, but should be -5 to within 3.6e-6");
}

#[test]
fn verify_accepts_what_rounding_and_overflow_explain() {
    let context = cpu().verified();
    let mut odd = noise([40, 40], 1);
    odd.as_mut_slice()[..4].copy_from_slice(&[f32::INFINITY, f32::NAN, 3e38, 1e-44]);
    context.matmul(&odd, &odd).unwrap();
    let tenths = Tensor::filled([8, 100_000], 0.1f32).unwrap();
    context
        .matmul(&tenths, &tenths.view().transposed())
        .unwrap();
}

#[test]
fn verify_accepts_right_products_at_the_edge_of_f64() {
    let context = cpu().verified();
    let matrix = |values: [f64; 4]| Tensor::from_vec(values.into(), [2, 2]).unwrap();
    let as_csr = |x: &Tensor<f64>| Csr::<f64>::from_dense(x.matrix().unwrap()).unwrap();
    let (infinite, identity) = (
        matrix([f64::INFINITY, 0.0, 0.0, 1.0]),
        matrix([1.0, 0.0, 0.0, 1.0]),
    );
    context
        .matmul(&as_csr(&infinite), &as_csr(&identity))
        .unwrap();
    context.matmul(&infinite, &as_csr(&identity)).unwrap();
    context
        .matmul(
            &matrix([1e200, 1.0, 0.0, 0.0]),
            &matrix([1.0, 0.0, 1e200, 0.0]),
        )
        .unwrap();
    // The second term overflows alone, but not when it is fused with the first.
    context
        .matmul(
            &matrix([-1e308, 1.5e308, 0.0, 0.0]),
            &matrix([1.0, 0.0, 1.5, 0.0]),
        )
        .unwrap();
}

#[test]
fn verify_refuses_a_lost_infinity() {
    let a = Tensor::filled([2, 2], f32::INFINITY).unwrap();
    let outcome = sabotaged(ops::MATMUL.name(), |c| c[1] = 0.0)
        .verified()
        .matmul(&a, &a);
    assert!(matches!(outcome, Err(Error::Verification(_))));
}

#[test]
fn the_tolerance_follows_the_precision() {
    let (a, b) = (noise([50, 30], 1), noise([30, 50], 2));
    let context = sabotaged(ops::MATMUL.name(), |c| c[7] += 2e-4).verified();
    assert!(context.matmul(&a, &b).is_err());
    context
        .matmul_with(&a, &b, MatmulOptions::new().with_precision(Precision::Half))
        .unwrap();
    context.autocast(Autocast::BF16).matmul(&a, &b).unwrap();
    let [x, y] = [&a, &b].map(|x| x.cast::<tilewise::bf16>().unwrap());
    let half = MatmulOptions::new().with_precision(Precision::Half);
    assert!(context.matmul(&x, &y).is_err() && context.matmul_with(&x, &y, half).is_err());
    let far_off = sabotaged(ops::MATMUL.name(), |c| c[7] += 0.5).verified();
    assert!(far_off.autocast(Autocast::BF16).matmul(&a, &b).is_err());
}

#[test]
fn autocast_lowers_f32_products_only() {
    let (single, double) = (
        Tensor::filled([1, 1], 1.003f32).unwrap(),
        Tensor::filled([1, 1], 1.003).unwrap(),
    );
    let in_f16 = tilewise::f16::from_f32(1.003).to_f64();
    for context in every_device() {
        let square = |to, x: &dyn tilewise::Operand| {
            context
                .autocast(to)
                .matmul(x, x)
                .unwrap()
                .item()
                .unwrap()
                .re()
        };
        assert_eq!(square(Autocast::BF16, &single), 1.0);
        assert_eq!(square(Autocast::F16, &single), in_f16 * in_f16);
        assert_eq!(square(Autocast::BF16, &double), 1.003 * 1.003);
    }
}

#[test]
fn autocast_passes_a_precision_to_the_kernel() {
    let context = cpu();
    let tell = ops::MATMUL.implement(
        context.dispatcher(),
        DispatchKey::CPU,
        file!(),
        |_, product| {
            Err(tilewise::dispatch::DispatchError::kernel(
                product.options.precision.name(),
            ))
        },
    );
    let (_guard, a) = (tell.unwrap(), noise([2, 2], 1));
    let lowered = context.autocast(Autocast::Precision(Precision::Split));
    assert_eq!(lowered.matmul(&a, &a).unwrap_err().to_string(), "split");
    assert_eq!(context.matmul(&a, &a).unwrap_err().to_string(), "exact");
}

#[test]
fn a_trace_has_each_call_as_a_row_and_as_an_event() {
    let (trace, a, x) = (Trace::new(), sparse::<f32>([9, 7], 1), dense::<f32>([7], 2));
    let context = cpu().traced(&trace);
    context.norm(&context.matmul(&a, &x).unwrap()).unwrap();
    context
        .matmul_with(&a, &x, MatmulOptions::new().with_kernel("none"))
        .unwrap_err();

    let table = trace.to_string();
    let untimed = table
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().0.trim_end());
    assert_snapshot!(untimed.collect::<Vec<_>>().join("\n"), @r"
    operator          kernel        operands
    tilewise::matmul  CPU > csr     sparse f32 9×7, dense f32 7
    tilewise::norm    CPU           dense f32 9
    tilewise::matmul  CPU > failed  sparse f32 9×7, dense f32 7
    ");

    let chrome: serde_json::Value = serde_json::from_str(&trace.to_chrome_json()).unwrap();
    let [first, second, _] = &chrome["traceEvents"].as_array().unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (&first["name"], &first["ph"]),
        (&"tilewise::matmul".into(), &"X".into())
    );
    assert!(
        first["ts"].as_f64().unwrap() + first["dur"].as_f64().unwrap()
            <= second["ts"].as_f64().unwrap()
    );
}
