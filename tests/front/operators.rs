//! Transfers, conversions and vector operations, with the data on each device.

use tilewise::base::Epilogue;
use tilewise::{Array, Context, DType, Executor, Factor, MatmulOptions, Operand, Tensor, c32, c64};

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

#[test]
fn element_wise_functions_broadcast_and_stay_on_the_device() {
    for context in every_device() {
        let a = Tensor::from_vec(vec![-4.0f32, 0.0, 1.0, 9.0], [2, 2]).unwrap();
        let (a, b) = (context.upload(&a).unwrap(), vector(&context, &[1.0, 0.0]));
        let of = |x: tilewise::Result<Array>| values(&context, &x.unwrap());
        assert_eq!(
            of(context.sqrt(&context.abs(&a).unwrap())),
            [2., 0., 1., 3.]
        );
        assert!((of(context.exp(&b))[0] - std::f64::consts::E).abs() < 1e-6);
        let binary = [
            Context::min,
            Context::max,
            Context::less,
            Context::less_or_equal,
            Context::greater,
            Context::greater_or_equal,
            Context::equal,
            Context::not_equal,
        ];
        assert_eq!(
            binary.map(|function| of(function(&context, &a, &b))),
            [
                [-4., 0., 1., 0.],
                [1., 0., 1., 9.],
                [1., 0., 0., 0.],
                [1., 1., 1., 0.],
                [0., 0., 0., 1.],
                [0., 1., 1., 1.],
                [0., 1., 1., 0.],
                [1., 0., 0., 1.],
            ]
        );
        assert_eq!(of(context.select(&b, &a, &[7.0f32])), [-4., 7., 1., 7.]);
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn reductions_fold_one_axis_and_gathers_pick_rows() {
    for context in every_device() {
        let x = Tensor::from_vec(vec![1.0f32, 5.0, 3.0, 4.0, 2.0, 6.0], [2, 3]).unwrap();
        let x = context.upload(&x).unwrap();
        let of = |x: tilewise::Result<Array>| values(&context, &x.unwrap());
        assert_eq!(of(context.sum_along(&x, 0)), [5., 7., 9.]);
        assert_eq!(of(context.min_along(&x, 1)), [1., 2.]);
        assert_eq!(
            of(context.max_along(&x.view().transposed(), 1)),
            [4., 5., 6.]
        );
        assert_eq!(
            of(context.gather_rows(&x, &[1, 1, 0])),
            [4., 2., 6., 4., 2., 6., 1., 5., 3.]
        );
        assert_eq!(
            of(context.gather_rows(&x, &context.upload(&[1i64]).unwrap())),
            [4., 2., 6.]
        );
        assert!(
            context.gather_rows(&x, &[0, 2]).is_err() && context.gather_rows(&x, &[-1]).is_err()
        );
        assert!(context.sum_along(&x, 2).is_err());
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn sparse_arithmetic_stays_on_the_device() {
    for (context, dtype) in
        every_device().flat_map(|cx| [DType::F32, DType::F16].map(|dtype| (cx.clone(), dtype)))
    {
        let [a, factors] = [
            &sparse::<f32>([9, 9], 1) as &dyn Operand,
            &dense::<f32>([9], 2),
        ]
        .map(|x| cpu().cast(x, dtype).unwrap());
        let dense_a = cpu().to_dense(&a).unwrap();
        let results = |context: &Context, a: &dyn Operand| {
            let (a, factors) = (
                context.upload(a).unwrap(),
                context.upload(&factors).unwrap(),
            );
            let b = a.view().transposed();
            let results = [
                context.add(&a, &b),
                context.sub(&a, &a),
                context.mul(&a, &b),
                context.scale_rows(&a, &factors),
                context.scale_columns(&a, &factors),
                context.sum_along(&a, 0),
                context.sum_along(&a, 1),
                context.sum(&a),
                context.cast(&b, DType::BF16),
            ];
            results.map(|x| x.map(|x| (x.dtype(), values(context, &x))).unwrap())
        };
        assert_eq!(results(&context, &a), results(&cpu(), &dense_a));
        assert_eq!(results(&context, &dense_a), results(&cpu(), &dense_a));
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn integer_functions_and_sums_are_exact_or_refused() {
    let (context, large) = (cpu(), Tensor::filled([2, 2], i32::MAX).unwrap());
    let sparse = context.to_sparse(&large, tilewise::Format::Csr).unwrap();
    assert!(context.abs(&[i32::MIN]).is_err() && context.abs(&[i8::MIN]).is_err());
    for x in [&large as &dyn Operand, &sparse] {
        assert!(context.sum_along(x, 0).is_err() && context.sum_along(x, 1).is_err());
        assert!(context.scale_rows(x, &[1, 2]).is_err());
        assert!(context.scale_columns(x, &[1, -1]).is_ok());
    }
    let cancelling = context
        .sum_along(&[i32::MAX, i32::MAX, -i32::MAX], 0)
        .unwrap();
    assert_eq!(context.to_vec::<i32>(&cancelling).unwrap(), [i32::MAX]);
}

#[test]
fn element_wise_misfits_are_explained() {
    let (context, a) = (cpu(), sparse::<f32>([3, 3], 1));
    let errors = [
        context.mul(&a, &dense::<f32>([3, 3], 1)),
        context.div(&a, &a),
        context.max_along(&a, 0),
        context.sqrt(&[4]),
        context.map(tilewise::Map::Add, &[&a]),
        context.scale_rows(&a, &[1.0f32]),
        context.gather_rows(&[1.0f32], &[0.0f32]),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap_err().to_string()).join("\n"), @r"
    mul takes two dense operands or two sparse ones, not one of each; convert one with `to_dense` or `to_sparse`, or scale by a vector with `scale_rows` or `scale_columns`
    expected dense operands for div, found a sparse one
    expected a dense operand for max, found sparse f32 3×3
    sqrt is not defined for i32
    add takes 2 inputs, not 1
    expected a vector of 3 factors, found dense f32 1
    expected dense i32 or i64 indices, found dense f32 1
    ");
}

/// On a GPU's context `zeros` is on the device and a product of host operands is not.
#[test]
fn a_program_for_the_cpu_runs_unchanged_on_any_device() {
    for context in every_device() {
        let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2]).unwrap();
        let (x, mut host) = (&[1.0f32, 1.0][..], vec![1.0f32; 2]);
        let (mut y, product) = (
            context.zeros([2], DType::F32).unwrap(),
            context.matmul(&a, &x).unwrap(),
        );
        context.axpy(&mut y, 1.0, &product).unwrap();
        context.axpy(&mut host, 2.0, &y).unwrap();
        assert_eq!(host, [7.0, 15.0]);
        context
            .matmul_into(&mut host, &a, &y, MatmulOptions::new().with_beta(1.0))
            .unwrap();
        assert_eq!(host, [24.0, 52.0]);
        context
            .prepare_left(&a)
            .unwrap()
            .run(&mut y, &host)
            .unwrap();
        context
            .copy(&mut host, &context.upload(&y).unwrap())
            .unwrap();
        assert_eq!(host, [128.0, 280.0]);

        let total = context.dot(&y, &x).unwrap();
        assert_eq!(
            (total.item().unwrap().re(), context.to_f64(&total).unwrap()),
            (408.0, 408.0)
        );
        assert_eq!(y.to_string(), Array::new(host.clone()).to_string());
        assert_eq!(y.into_tensor::<f32>().unwrap().into_vec(), host);
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn a_context_lends_its_threads_to_the_lower_layers() {
    let (context, a, mut y) = (cpu(), sparse::<f32>([9, 9], 1), [0.0f32; 9]);
    let x = dense::<f32>([9, 1], 2);
    tilewise::sparse::spmv(&mut y, &a, x.as_slice(), &Epilogue::new(), &context).unwrap();
    assert_eq!(
        (context.threads(), elements(&y).into_vec()),
        (2, reference(&a, &x).into_vec())
    );
}

#[cfg(feature = "vulkan")]
#[test]
fn fallbacks_are_counted_traced_and_can_be_forbidden() {
    let Some(context) = vulkan() else { return };
    let (a, trace) = (dense::<i64>([3, 3], 1), tilewise::Trace::new());
    assert!(context.supports(DType::F32) && !context.supports(DType::I64));
    assert_eq!(
        elements(&context.traced(&trace).matmul(&a, &a).unwrap()),
        reference(&a, &a)
    );
    assert_eq!(context.fallbacks(), 1);
    assert!(trace.to_string().contains("> cpu fallback >"), "{trace}");

    let strict = Context::builder()
        .with_device(tilewise::Device::Vulkan)
        .forbid_fallback(true);
    insta::assert_snapshot!(strict.build().unwrap().matmul(&a, &a).unwrap_err(), @"Vulkan has no kernel for tilewise::matmul.into(dense i64 3×3, dense i64 3×3, dense i64 3×3), and the fallback to the CPU is forbidden");
}
