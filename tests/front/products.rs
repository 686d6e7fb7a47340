//! Products, on every device.

use insta::assert_snapshot;
use tilewise::base::Epilogue;
use tilewise::dispatch::{DispatchError, DispatchKey, Kernel, Subject, ops};
use tilewise::sparse::SparseIndex;
use tilewise::stage::{GemmOptions, batched_gemm};
use tilewise::{
    Activation, Array, ArrayView, Channels, Context, Csr, DType, Device, Element, FixedScale,
    Format, MatmulOptions, Operand, Requantization, SparseTensor, Tensor, c64, f16,
};

use crate::support::*;

/// A 13×17 and a 17×9 operand, in each mix of dense and sparse.
fn mixes() -> impl Iterator<Item = (Array, Array)> {
    let operand = |shape, is_sparse, seed| match is_sparse {
        true => Array::new(sparse::<f32>(shape, seed)),
        false => Array::new(dense::<f32>(shape, seed)),
    };
    (0..4).map(move |mix| {
        (
            operand([13, 17], mix & 1 == 1, 1),
            operand([17, 9], mix & 2 == 2, 2),
        )
    })
}

#[test]
fn every_mix_of_layouts_is_right_in_every_type() {
    for context in every_device() {
        for (&dtype, (a, b)) in DType::ALL
            .iter()
            .flat_map(|dtype| mixes().map(move |mix| (dtype, mix)))
        {
            let (a, b) = (
                context.cast(&a, dtype).unwrap(),
                context.cast(&b, dtype).unwrap(),
            );
            let c = context.verified().matmul(&a, &b).unwrap();
            assert_eq!(
                (c.dtype(), c.is_sparse()),
                (dtype.accumulator(), a.is_sparse() && b.is_sparse())
            );
            assert_eq!(
                elements(&c),
                reference(&a, &b),
                "{a:?} times {b:?} in {context:?}"
            );
        }
    }
}

#[test]
fn every_sparse_format_multiplies_from_either_side() {
    let (a, left, right) = (
        sparse::<f32>([12, 18], 1),
        dense::<f32>([5, 12], 2),
        dense::<f32>([18, 1], 3),
    );
    for context in every_device() {
        for &format in Format::ALL {
            let a = context.to_sparse(&a, format).unwrap();
            assert_eq!(
                elements(&context.matmul(&a, &right).unwrap()),
                reference(&a, &right)
            );
            assert_eq!(
                elements(&context.matmul(&left, &a).unwrap()),
                reference(&left, &a)
            );
        }
    }
}

#[test]
fn vectors_and_batches_follow_numpy() {
    let (a, batch, x) = (
        sparse::<f32>([7, 7], 1),
        dense::<f32>([2, 3, 7, 7], 2),
        dense::<f32>([7], 3),
    );
    let (column, row) = (
        x.view().reshaped([7, 1]).unwrap(),
        x.view().reshaped([1, 7]).unwrap(),
    );
    for context in every_device().map(|context| context.verified()) {
        let dense_a = context.to_dense(&a).unwrap();
        for a in [&a as &dyn Operand, &dense_a] {
            let product = |a, b| elements(&context.matmul(a, b).unwrap());
            assert_eq!(product(a, &x), reference(a, &column).reshaped([7]).unwrap());
            assert_eq!(product(&x, a), reference(&row, a).reshaped([7]).unwrap());
            let (left, right) = (product(a, &batch), product(&batch, a));
            for (i, j) in [(0, 0), (0, 2), (1, 1)] {
                let one = batch.view().select(0, i).unwrap().select(0, j).unwrap();
                let part = |all: &Tensor<c64>| {
                    elements(&all.view().select(0, i).unwrap().select(0, j).unwrap())
                };
                assert_eq!(
                    (part(&left), part(&right)),
                    (reference(a, &one), reference(&one, a))
                );
            }
        }
        let dot = context.matmul(&x, &x).unwrap();
        assert_eq!(
            elements(&dot),
            reference(&row, &column).reshaped([]).unwrap()
        );
    }
}

#[test]
fn any_dimension_may_be_zero() {
    for context in every_device().map(|context| context.verified()) {
        for [m, k, n] in [[0, 3, 2], [3, 0, 2], [3, 2, 0]] {
            let lefts = [
                Array::new(dense::<f32>([m, k], 1)),
                Array::new(sparse::<f32>([m, k], 1)),
            ];
            let rights = [
                Array::new(dense::<f32>([k, n], 1)),
                Array::new(sparse::<f32>([k, n], 1)),
            ];
            for (a, b) in lefts
                .iter()
                .flat_map(|a| rights.iter().map(move |b| (a, b)))
            {
                assert_eq!(
                    elements(&context.matmul(a, b).unwrap()),
                    Tensor::zeros([m, n]).unwrap()
                );
            }
        }
    }
}

#[test]
fn the_epilogue_applies_to_every_dense_result() {
    let old = dense::<f32>([13, 9], 3);
    for context in every_device().map(|context| context.verified()) {
        for (a, b) in mixes().take(3) {
            for bias in [dense::<f32>([9], 4), dense([13, 1], 5)] {
                let options = MatmulOptions::new()
                    .with_alpha(2.0)
                    .with_beta(-3.0)
                    .with_bias(&bias);
                let mut c = old.clone();
                context
                    .matmul_into(&mut c, &a, &b, options.with_activation(Activation::Relu))
                    .unwrap();

                let (product, bias) = (reference(&a, &b), bias.view().broadcast([13, 9]).unwrap());
                let expected = Tensor::from_fn([13, 9], |at| {
                    let product = product.get(at).unwrap().re as f32;
                    (2.0 * product - 3.0 * old.get(at).unwrap() + bias.get(at).unwrap()).max(0.0)
                });
                assert_eq!(c, expected.unwrap(), "{a:?} times {b:?} in {context:?}");
            }
        }
    }
}

#[test]
fn sddmm_keeps_the_masks_pattern() {
    let (mask, a, b) = (
        sparse::<f32>([13, 9], 1),
        dense::<f32>([13, 17], 2),
        dense::<f32>([17, 9], 3),
    );
    let expected = cpu().mul(&elements(&mask), &reference(&a, &b)).unwrap();
    for context in every_device() {
        let c = context
            .verified()
            .sddmm(&mask, &a, &b)
            .unwrap()
            .into_csr::<f32>()
            .unwrap();
        assert_eq!(
            (c.indices(), elements(&c)),
            (mask.indices(), elements(&expected))
        );
    }
}

#[test]
fn a_named_kernel_runs() {
    let names = ["half-packed", "panels", "panels", "hash"];
    for ((a, b), name) in mixes().zip(names) {
        let options = MatmulOptions::new().with_kernel(name);
        let (c, choices) = choices(&cpu(), |context| {
            context.matmul_with(&a, &b, options).unwrap()
        });
        assert_eq!(
            (chosen(&choices, Subject::Kernel), elements(&c)),
            (Some(name), reference(&a, &b))
        );
    }
}

#[test]
fn the_text_of_a_sparse_or_default_configuration_can_be_forced() {
    let (a, x) = (sparse::<f32>([9, 7], 1), dense::<f32>([7], 2));
    for (text, kernel) in [("kernel=sweep", "sweep"), ("default", "ell")] {
        let plan = cpu().plan(&a, [7], MatmulOptions::new().with_kernel(text));
        assert_eq!(plan.unwrap().kernel(), kernel);
        cpu()
            .matmul_with(&a, &x, MatmulOptions::new().with_kernel(text))
            .unwrap();
    }
}

#[test]
fn the_memory_limit_holds_on_every_device() {
    let (column, row) = (dense::<f32>([100, 1], 1), dense::<f32>([1, 100], 2));
    let as_csr = |x: &Tensor<f32>| Csr::<f32>::from_dense(x.matrix().unwrap()).unwrap();
    for device in every_device().map(|context| context.device().device) {
        let builder = Context::builder().with_device(device);
        let context = builder.with_memory_limit(10_000).build().unwrap();
        context.matmul(&row, &column).unwrap();
        for outcome in [
            context.matmul(&column, &row),
            context.matmul(&as_csr(&column), &as_csr(&row)),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains("over the limit of 10000"), "{message}");
        }
    }
}

#[test]
fn auto_keeps_a_small_product_on_the_cpu() {
    let (a, context) = (dense::<f32>([64, 64], 1), Context::new().unwrap());
    let (_, choices) = choices(&context, |context| context.matmul(&a, &a).unwrap());
    assert_eq!(chosen(&choices, Subject::Device), Some("cpu"));
    assert_ne!(context.device().kind, tilewise::DeviceKind::Software);
}

#[test]
fn misfits_are_explained() {
    let (context, a) = (cpu(), dense::<f32>([2, 3], 1));
    let (b, plain) = (dense::<f32>([3, 4], 1), MatmulOptions::new());
    let tight = Context::builder()
        .with_device(Device::Cpu)
        .with_memory_limit(16)
        .build()
        .unwrap();
    let errors = [
        context.matmul(&a, &a).unwrap_err(),
        context.matmul(&a, &dense::<f64>([3], 1)).unwrap_err(),
        context
            .matmul_into(&mut a.clone(), &a, &b, plain)
            .unwrap_err(),
        context
            .matmul_into(&mut dense::<f32>([2, 4], 1).view(), &a, &b, plain)
            .unwrap_err(),
        context
            .matmul_with(&a, &b, plain.with_bias(&a))
            .unwrap_err(),
        context
            .matmul_with(&a, &b, plain.with_alpha(c64::I))
            .unwrap_err(),
        context
            .sddmm(&sparse::<f32>([3, 3], 1), &a, &b)
            .unwrap_err(),
        tight.matmul(&a, &b).unwrap_err(),
    ];
    assert_snapshot!(errors.map(|error| error.to_string()).join("\n"), @r"
    cannot multiply shape 2×3 by shape 2×3
    the operands are f32 and f64; give them one type with `cast`
    expected a dense f32 output of shape 2×4, found dense f32 2×3
    expected a writable dense or CSR f32 operand in host memory, found dense f32 2×4
    expected a dense bias of shape 4 or 2×1, found dense f32 2×3
    expected f32, found 0+1i
    expected a sparse mask of shape 2×4, found sparse f32 3×3
    the result needs 32 bytes, over the limit of 16
    ");
}

#[test]
fn a_bias_of_another_type_is_named_as_the_cause() {
    let (a, bias) = (dense::<f16>([2, 2], 1), dense::<f16>([2], 2));
    let error = cpu().matmul_with(&a, &a, MatmulOptions::new().with_bias(&bias));
    assert_snapshot!(error.unwrap_err(), @"expected a bias of f32, in which f16 products are summed, found dense f16 2");
}

#[test]
fn a_new_result_can_be_narrow() {
    for context in every_device().map(|context| context.verified()) {
        for (a, b) in mixes().take(3) {
            for factors in [DType::F32, DType::BF16] {
                let (a, b) = (
                    cpu().cast(&a, factors).unwrap(),
                    cpu().cast(&b, factors).unwrap(),
                );
                let c = context
                    .matmul_with(&a, &b, MatmulOptions::new().with_output(DType::BF16))
                    .unwrap();
                assert_eq!((c.dtype(), elements(&c)), (DType::BF16, reference(&a, &b)));
            }
            assert!(
                context
                    .matmul_with(&a, &b, MatmulOptions::new().with_output(DType::F64))
                    .is_err()
            );
        }
    }
}

#[test]
fn an_int8_layer_gives_what_the_dense_kernel_gives() {
    let (x, w, bias) = (
        dense::<i8>([5, 17], 1),
        dense::<i8>([17, 9], 2),
        dense::<i32>([9], 3),
    );
    let scales: Vec<_> = (1..=9)
        .map(|n| FixedScale::from_f64(0.3 * f64::from(n)).unwrap())
        .collect();
    let requantization = Requantization::new(Channels::PerColumn(&scales), -5);
    let epilogue = Epilogue::new()
        .with_zero_points(3, -2)
        .with_bias(Channels::PerColumn(bias.as_slice()))
        .with_requantization(requantization);
    let mut expected = Tensor::<i8>::zeros([5, 9]).unwrap();
    batched_gemm(expected.view_mut(), &x, &w, &epilogue, GemmOptions::new()).unwrap();
    assert!(
        expected.as_slice().contains(&i8::MIN)
            && expected.as_slice().iter().any(|y| y.unsigned_abs() < 100)
    );

    let layer = MatmulOptions::new()
        .with_zero_points(3, -2)
        .with_bias(&bias)
        .with_requantization(requantization);
    let all_stored =
        Csr::<i8>::from_dense(Tensor::filled([17, 9], 1).unwrap().matrix().unwrap()).unwrap();
    let all_stored = all_stored.with_values(w.as_slice().to_vec()).unwrap();
    for context in every_device().map(|context| context.verified()) {
        for w in [&w as &dyn Operand, &all_stored] {
            let y = context.matmul_with(&x, w, layer).unwrap();
            assert_eq!(y.into_tensor::<i8>().unwrap(), expected);
            let mut y = Tensor::<i8>::zeros([5, 9]).unwrap();
            context
                .prepare_right(w)
                .unwrap()
                .run_with(&mut y, &x, layer)
                .unwrap();
            assert_eq!(y, expected);
        }
        assert!(
            context
                .matmul_with(
                    &[1.0f32],
                    &[1.0f32],
                    MatmulOptions::new().with_zero_points(1, 0)
                )
                .is_err()
        );
    }
}

fn multiplies_with_indices<T: Element, I: SparseIndex>() {
    let narrow = sparse::<T>([12, 18], 1);
    let a = narrow.to_index::<I>().unwrap();
    let (x, wide, left) = (
        dense::<T>([18, 1], 2),
        dense::<T>([18, 5], 3),
        dense::<T>([1, 12], 4),
    );
    for context in every_device().map(|context| context.verified()) {
        for &format in Format::ALL {
            let a = a.to_format(format).unwrap();
            let product =
                |a: &dyn Operand, b: &dyn Operand| elements(&context.matmul(a, b).unwrap());
            assert_eq!(product(&a, &x), reference(&narrow, &x));
            assert_eq!(product(&a, &wide), reference(&narrow, &wide));
            assert_eq!(product(&left, &a), reference(&left, &narrow));
            assert_eq!(
                product(&a, &ArrayView::new(&a).transposed()),
                reference(&narrow, &narrow.view().transposed())
            );
        }
    }
}

#[test]
fn sparse_operands_may_have_16_and_64_bit_indices() {
    multiplies_with_indices::<f32, u16>();
    multiplies_with_indices::<f32, u64>();
    multiplies_with_indices::<i8, u16>();
}

/// Such products skip the dispatcher, unless somebody has a say in them.
#[test]
fn a_tiny_product_into_an_output_keeps_every_rule() {
    let (a, b, context) = (dense::<f32>([5, 3], 1), dense::<f32>([3, 4], 2), cpu());
    let options = MatmulOptions::new().with_alpha(2.0).with_beta(-1.0);
    let [direct, dispatched] = [context.clone(), context.observed(drop)].map(|context| {
        let mut c = dense::<f32>([5, 4], 3);
        context
            .matmul_into(&mut c, &a, &b, options)
            .map(|()| c)
            .unwrap()
    });
    assert!(direct == dispatched && direct != dense::<f32>([5, 4], 3));

    let mut wrong = Tensor::filled([4, 5], 7.0f32).unwrap();
    assert!(context.matmul_into(&mut wrong, &a, &b, options).is_err());
    assert_eq!(wrong.as_slice(), [7.0; 20]);

    let (bytes, mut sums) = (
        Tensor::filled([2, 2], 100i8).unwrap(),
        Tensor::<i32>::zeros([2, 2]).unwrap(),
    );
    let overflowing = MatmulOptions::new().with_alpha(1 << 20);
    assert!(
        context
            .matmul_into(&mut sums, &bytes, &bytes, overflowing)
            .is_err()
    );

    let refusal = Kernel::boxed(|_, _| Err(DispatchError::kernel("overridden")));
    let name = ops::MATMUL_INTO.name();
    let _guard = context
        .dispatcher()
        .register_impl(name, DispatchKey::CPU, refusal, file!())
        .unwrap();
    let error = context.matmul_into(&mut dense::<f32>([5, 4], 3), &a, &b, options);
    assert!(error.unwrap_err().to_string().contains("overridden"));
}
