//! What a GPU does with each element type behind a `Context`.

use tilewise::{
    Array, Channels, Context, DType, Element, FixedScale, MatmulOptions, Operand, Precision,
    Requantization, Tensor, bf16, c32,
};

use crate::support::*;

fn downloaded(context: &Context, x: &dyn Operand) -> Tensor<tilewise::c64> {
    elements(&context.download(x).unwrap())
}

#[test]
fn a_quantised_layer_stays_on_the_gpu_and_has_the_cpus_bits() {
    let Some(context) = vulkan() else { return };
    let (x, weights, bias) = (
        dense::<i8>([20, 64], 1),
        dense::<i8>([64, 24], 2),
        dense::<i32>([24], 3),
    );
    let scale = Channels::Uniform(FixedScale::from_f64(0.3).unwrap());
    let options = MatmulOptions::new()
        .with_zero_points(3, -1)
        .with_bias(&bias)
        .with_requantization(Requantization::new(scale, 7));
    let [found, expected] =
        [&context, &cpu()].map(|context| context.matmul_with(&x, &weights, options).unwrap());
    assert_eq!(found.dtype(), DType::I8);
    assert_eq!(downloaded(&context, &found), elements(&expected));
    assert_eq!(context.fallbacks(), 0);
}

#[test]
fn integers_that_might_overflow_are_left_to_the_cpu() {
    let Some(context) = vulkan() else { return };
    let (a, b) = (dense::<i8>([3, 40], 1), dense::<i8>([40, 5], 2));
    let mut plan = context.prepare_right(&b).unwrap();
    let mut c = Tensor::<i32>::zeros([3, 5]).unwrap();
    // The type alone cannot prove the first, but the factors' magnitudes do.
    for (alpha, fallbacks) in [(1 << 20, 0), (1 << 23, 2)] {
        let options = MatmulOptions::new().with_alpha(alpha);
        let expected = elements(&cpu().matmul_with(&a, &b, options).unwrap());
        assert_eq!(
            downloaded(&context, &context.matmul_with(&a, &b, options).unwrap()),
            expected
        );
        plan.run_with(&mut c, &a, options).unwrap();
        assert_eq!((elements(&c), context.fallbacks()), (expected, fallbacks));
    }

    let (old, bias) = (c.clone(), [i32::MAX; 5]);
    for options in [
        MatmulOptions::new().with_bias(&bias),
        MatmulOptions::new().with_beta(1 << 10),
    ] {
        for outcome in [
            plan.run_with(&mut c, &a, options),
            context.matmul_into(&mut c, &a, &b, options),
        ] {
            assert!(outcome.unwrap_err().to_string().contains("i32"));
        }
    }
    assert_eq!(c, old);
}

#[test]
fn conjugated_factors_stay_on_the_gpu() {
    let Some(context) = vulkan() else { return };
    let upload = |x: &dyn Operand| context.upload(x).unwrap();
    let tall = [
        Array::new(dense::<c32>([30, 12], 1)),
        Array::new(sparse::<c32>([30, 12], 1)),
    ];
    for (a, columns) in [(&tall[0], 1), (&tall[0], 20), (&tall[1], 1), (&tall[1], 3)] {
        let b = Array::new(dense::<c32>([30, columns], 2));
        let multiply = |context: &Context, a: &Array, b: &Array| {
            downloaded(
                context,
                &context
                    .matmul(&a.view().adjoint(), &b.view().conjugated())
                    .unwrap(),
            )
        };
        assert_eq!(
            multiply(&context, &upload(a), &upload(&b)),
            multiply(&cpu(), a, &b)
        );
    }
    assert_eq!(context.fallbacks(), 0);
}

/// Asserts that the second run of a plan launches `saved` fewer kernels than a product with no plan,
/// and that new values reach what is packed.
fn check_prepared<T: Element>(context: &Context, options: MatmulOptions<'_>, saved: u64) {
    let (x, [old, new]) = (
        dense::<T>([20, 35], 1),
        [2, 3].map(|seed| dense::<T>([35, 27], seed)),
    );
    let [left, right] = [&x, &old].map(|x| context.upload(x).unwrap());
    let mut c = context
        .upload(&Tensor::<T::Acc>::zeros([20, 27]).unwrap())
        .unwrap();
    let launches = || context.vulkan().unwrap().statistics().launches;
    let mut plan = context.plan_right([20, 35], &right, options).unwrap();
    plan.run(&mut *c, &left).unwrap();

    let start = launches();
    plan.run(&mut *c, &left).unwrap();
    let planned = launches() - start;
    assert_eq!(downloaded(context, &c), reference(&x, &old));
    context
        .matmul_into(&mut *c, &left, &right, options)
        .unwrap();
    assert_eq!(launches() - start, 2 * planned + saved, "{}", T::DTYPE);

    let recorded = context.vulkan().unwrap().record(|| {
        plan.run(&mut *c, &left)
            .map_err(Box::<dyn std::error::Error>::from)
    });
    plan.update(&new).unwrap();
    recorded.unwrap().replay().unwrap();
    assert_eq!(downloaded(context, &c), reference(&x, &new));
}

#[test]
fn prepared_weights_stay_packed() {
    let Some(context) = vulkan() else { return };
    check_prepared::<i8>(&context, MatmulOptions::new().with_kernel("tiled"), 1);
    if !context.device().precisions.contains(&Precision::Split) {
        return skip("the device has no matrix cores");
    }
    let cores = MatmulOptions::new()
        .with_kernel("matrix-cores")
        .with_precision(Precision::Split);
    check_prepared::<f32>(&context, cores, 2);
}

#[test]
fn sixteen_bit_matrices_take_half_the_memory() {
    let Some(context) = vulkan() else { return };
    let device = context.vulkan().unwrap();
    let (a, x) = (sparse::<bf16>([200, 300], 1), dense::<bf16>([300], 2));
    let before = device.statistics().reserved_bytes;
    let matrix = context.upload(&a).unwrap();
    assert!(device.statistics().reserved_bytes - before < 7 * a.stored() as u64);
    let expected = elements(&cpu().matmul(&a, &x).unwrap());
    assert_eq!(
        downloaded(&context, &context.matmul(&matrix, &x).unwrap()),
        expected
    );
}
