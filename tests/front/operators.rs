//! Transfers, conversions and vector operations, with the data on each device.

use tilewise::{Array, Context, DType, Factor, Operand, Tensor, c32, c64};

use crate::support::*;

fn vector(context: &Context, values: &[f32]) -> Array {
    context
        .upload(&Tensor::from_vec(values.into(), [values.len()]).unwrap())
        .unwrap()
}

fn values(context: &Context, x: &dyn Operand) -> Vec<f64> {
    elements(&context.download(x).unwrap())
        .as_slice()
        .iter()
        .map(|value| value.re)
        .collect()
}

#[test]
fn a_solvers_operations_stay_on_the_device() {
    for context in every_device() {
        let (x, mut y) = (
            vector(&context, &[3.0, 4.0]),
            context.zeros([2], DType::F32).unwrap(),
        );
        context.fill(&mut y, 1.0).unwrap();
        context.axpy(&mut y, 2.0, &x).unwrap();
        assert_eq!(values(&context, &y), [7.0, 9.0]);

        let (dot, norm) = (context.dot(&x, &y).unwrap(), context.norm(&x).unwrap());
        assert_eq!(
            (dot.keys(), context.item(&dot).unwrap()),
            (x.keys(), 57.0.into())
        );
        context
            .axpby(&mut y, -Factor::of(&norm), &x, Factor::of(&dot))
            .unwrap();
        context.scale(&mut y, 0.5).unwrap();
        assert_eq!(values(&context, &y), [192.0, 246.5]);
        context.copy(&mut y, &x).unwrap();
        assert_eq!(values(&context, &context.sum(&y).unwrap()), [7.0]);
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn elementwise_operands_broadcast() {
    for context in every_device() {
        let a = Tensor::from_vec(vec![2.0f32, 4.0, 6.0, 8.0], [2, 2]).unwrap();
        let (a, b) = (context.upload(&a).unwrap(), vector(&context, &[1.0, 2.0]));
        let results = [Context::add, Context::sub, Context::mul, Context::div]
            .map(|operator| values(&context, &operator(&context, &a, &b).unwrap()));
        assert_eq!(
            results,
            [
                [3., 6., 7., 10.],
                [1., 2., 5., 6.],
                [2., 8., 6., 16.],
                [2., 2., 6., 4.]
            ]
        );
        assert!(context.add(&a, &vector(&context, &[1.0; 3])).is_err());
    }
}

#[test]
fn sparse_operations_agree_with_dense_ones() {
    for context in every_device() {
        let a = context.upload(&sparse::<f32>([9, 9], 1)).unwrap();
        let b = context.transpose(&a).unwrap();
        let [dense_a, dense_b] = [&a, &b].map(|x| context.to_dense(x).unwrap());
        let same = |x: tilewise::Result<Array>, y: tilewise::Result<Array>| {
            assert_eq!(values(&context, &x.unwrap()), values(&context, &y.unwrap()));
        };
        same(context.transpose(&dense_a), context.cast(&b, DType::I8));
        for operator in [Context::add, Context::sub, Context::mul] {
            same(
                operator(&context, &a, &b),
                operator(&context, &dense_a, &dense_b),
            );
        }
        for operator in [Context::diagonal, Context::sum] {
            same(operator(&context, &a), operator(&context, &dense_a));
        }
    }
}

#[test]
fn strided_views_are_written_in_place() {
    let (context, mut matrix) = (cpu(), Tensor::<f32>::zeros([2, 2]).unwrap());
    let mut column = matrix.view_mut().select(1, 1).unwrap();
    context
        .axpy(&mut column, 2.0, &vector(&context, &[1.0, 2.0]))
        .unwrap();
    assert_eq!(matrix.as_slice(), [0.0, 2.0, 0.0, 4.0]);
}

#[test]
fn a_complex_dot_conjugates_its_first_operand() {
    let x = Tensor::filled([1], c32::I).unwrap();
    for context in every_device() {
        let x = context.upload(&x).unwrap();
        assert_eq!(
            context.item(&context.dot(&x, &x).unwrap()).unwrap(),
            c64::ONE.into()
        );
    }
}

#[cfg(feature = "vulkan")]
#[test]
fn operands_on_different_devices_are_refused_with_the_cure() {
    let Some(context) = vulkan() else { return };
    let host = dense::<f32>([2, 2], 1);
    let mut device = context.upload(&host).unwrap();
    let errors = [
        context.matmul(&host, &device).unwrap_err(),
        context.add(&device, &host).unwrap_err(),
        context.axpy(&mut host.clone(), 1.0, &device).unwrap_err(),
        context.copy(&mut device, &host).unwrap_err(),
    ];
    for error in errors {
        insta::allow_duplicates!(
            insta::assert_snapshot!(error, @"the operands are on Vulkan and on CPU; bring them together with `upload` or `download`")
        );
    }
}

#[cfg(feature = "vulkan")]
#[test]
fn fallbacks_are_counted_traced_and_can_be_forbidden() {
    let Some(context) = vulkan() else { return };
    let (a, trace) = (dense::<c64>([3, 3], 1), tilewise::Trace::new());
    assert!(context.supports(DType::F32) && !context.supports(DType::C64));
    assert_eq!(
        elements(&context.traced(&trace).matmul(&a, &a).unwrap()),
        reference(&a, &a)
    );
    assert_eq!(context.fallbacks(), 1);
    assert!(trace.to_string().contains("> cpu fallback >"), "{trace}");

    let strict = Context::builder()
        .with_device(tilewise::Device::Vulkan)
        .forbid_fallback(true);
    insta::assert_snapshot!(strict.build().unwrap().matmul(&a, &a).unwrap_err(), @"Vulkan has no kernel for tilewise::matmul.into(dense c64 3×3, dense c64 3×3, dense c64 3×3), and the fallback to the CPU is forbidden");
}
