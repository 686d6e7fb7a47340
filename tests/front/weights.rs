//! Narrow weights and a transformer's other operators, through a context and the command.

use tilewise::{
    Autocast, Context, DType, MatmulOptions, Normalization, Operand, Precision, Quantized, Tensor,
    WeightFormat, bf16, f16,
};

use crate::support::*;

/// Whole numbers, which `Q4_0` holds exactly since each block has a −8, and the rows in `f32`.
fn weights(size: [usize; 2], seed: u64) -> (Quantized, Tensor<f32>) {
    let mut rows = dense::<f32>(size, seed);
    rows.as_mut_slice()
        .iter_mut()
        .step_by(32)
        .for_each(|value| *value = -8.0);
    (
        Quantized::from_matrix(WeightFormat::Q4_0, rows.matrix().unwrap()).unwrap(),
        rows,
    )
}

fn values(context: &Context, x: tilewise::Result<tilewise::Array>) -> Vec<f32> {
    context.to_vec(&x.unwrap()).unwrap()
}

#[test]
fn narrow_weights_give_the_product_of_their_values() {
    let (quantized, rows) = weights([21, 64], 1);
    let (half, brain) = (rows.cast::<f16>().unwrap(), rows.cast::<bf16>().unwrap());
    let bias = dense::<f32>([21], 2);
    let options = MatmulOptions::new().with_bias(&bias);
    for context in every_device() {
        for (kept, shape) in [
            (&quantized as &dyn Operand, &[64][..]),
            (&quantized, &[2, 3, 64]),
            (&half, &[2, 3, 64]),
            (&brain, &[64]),
        ] {
            let (x, kept) = (dense::<f32>(shape, 3), context.upload(kept).unwrap());
            let expected = values(
                &cpu(),
                cpu().matmul_with(&x, &rows.view().transposed(), options),
            );
            let b = kept.view().transposed();
            let c = context.verified().matmul_with(&x, &b, options).unwrap();
            assert_eq!(context.to_vec::<f32>(&c).unwrap(), expected, "{kept:?}");

            for context in [context.clone(), context.verified()] {
                let mut c = context.zeros(c.shape(), DType::F16).unwrap();
                context
                    .prepare_right(&b)
                    .unwrap()
                    .run_with(&mut c, &x, options)
                    .unwrap();
                assert_eq!(
                    values(&context, context.cast(&c, DType::F32)),
                    expected,
                    "{kept:?}"
                );
            }
        }
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn batches_and_other_mixes_follow_the_same_rules() {
    let (quantized, rows) = weights([8, 32], 4);
    let (x, cache) = (dense::<f32>([2, 1, 32, 5], 5), dense::<f16>([3, 4, 32], 6));
    let pairs: [[&dyn Operand; 2]; 4] = [
        [&quantized, &x],
        [&cache, &x],
        [&cache, &quantized.view().transposed()],
        [&quantized, &quantized.view().transposed()],
    ];
    for (context, [a, b]) in
        every_device().flat_map(|context| pairs.map(|pair| (context.clone(), pair)))
    {
        let [wide_a, wide_b] = [a, b].map(|x| cpu().cast(x, DType::F32).unwrap());
        let expected = values(&cpu(), cpu().matmul(&wide_a, &wide_b));
        assert_eq!(
            values(&context, context.matmul(a, b)),
            expected,
            "{a:?} {b:?}"
        );
        for fixed in [a, &wide_a] {
            let mut c = context.matmul(a, b).unwrap();
            context.fill(&mut c, 0).unwrap();
            context.prepare_left(fixed).unwrap().run(&mut c, b).unwrap();
            assert_eq!(
                context.to_vec::<f32>(&c).unwrap(),
                expected,
                "{fixed:?} {b:?}"
            );
        }
    }
    assert_eq!(cpu().to_vec::<f32>(&quantized).unwrap(), rows.as_slice());
}

#[test]
fn only_int8_rounds_the_activations_on_the_cpu() {
    let (quantized, context) = (weights([40, 256], 7).0.transposed(), cpu().verified());
    let x = Tensor::from_fn([3, 256], |[i, j]| ((i * 256 + j) as f32).sin()).unwrap();
    let at = |context: &Context, precision| {
        values(
            context,
            context.matmul_with(
                &x,
                &quantized,
                MatmulOptions::new().with_precision(precision),
            ),
        )
    };
    let exact = at(&context, Precision::Exact);
    assert!(
        at(&context, Precision::Half) == exact
            && at(&context.autocast(Autocast::F16), Precision::Exact) == exact
    );
    assert_ne!(at(&context, Precision::Int8), exact);
}

#[test]
fn copies_keep_the_format_and_other_operators_refuse_it() {
    let ((quantized, rows), (other, other_rows)) = (weights([6, 32], 8), weights([6, 32], 9));
    for context in every_device() {
        let kept = context.upload(&quantized).unwrap();
        for copy in [
            context.duplicate(&kept),
            context.download(&kept),
            context.transpose(&kept),
        ] {
            assert_eq!(copy.unwrap().weight_format(), Some(WeightFormat::Q4_0));
        }
        assert_eq!(values(&context, context.to_dense(&kept)), rows.as_slice());
        assert_eq!(
            values(&context, context.gather_rows(&kept, &[5])),
            rows.as_slice()[160..]
        );
        let column = Vec::from_iter(rows.as_slice()[1..].iter().copied().step_by(32));
        assert_eq!(
            values(
                &context,
                context.gather_rows(&kept.view().transposed(), &[1])
            ),
            column
        );

        let (mut plan, mut y, x) = (context.prepare_left(&kept).unwrap(), [0f32; 6], [1f32; 32]);
        plan.update(&other).unwrap();
        plan.run(&mut y, &x).unwrap();
        assert_eq!(y[..], values(&cpu(), cpu().matmul(&other_rows, &x)));

        let refusals = [
            plan.update(&rows).unwrap_err(),
            context.add(&kept, &kept).unwrap_err(),
            context.norm(&kept).unwrap_err(),
            context
                .matmul(&sparse::<f32>([4, 6], 1), &kept)
                .unwrap_err(),
            context
                .sddmm(&sparse::<f32>([6, 6], 1), &kept, &rows.view().transposed())
                .unwrap_err(),
            kept.view().sliced(0, 0..1).unwrap_err().into(),
        ];
        for error in refusals {
            assert!(error.to_string().contains("quantised q4_0 6×32"), "{error}");
        }
    }
}

#[test]
fn rows_are_normalised_by_their_definitions() {
    let x = Tensor::from_vec(vec![1.0f32, 3.0, 1000.0, -2.0, 0.0, 2.0], [2, 3]).unwrap();
    let (gain, bias, e) = ([1.0f32, 2.0, 3.0], [10.0f32; 3], 2f32.exp());
    let (sum, root) = (1.0 / e + 1.0 + e, (8.0f32 / 3.0 + 1.0).sqrt());
    for context in every_device() {
        let x = context.upload(&x).unwrap();
        let last = x.view().select(0, 1).unwrap();
        let cases = [
            (
                context.softmax(&x),
                vec![0.0, 0.0, 1.0, 1.0 / e / sum, 1.0 / sum, e / sum],
            ),
            (
                context.causal_softmax(&x),
                vec![
                    1.0 / (1.0 + e),
                    e / (1.0 + e),
                    0.0,
                    1.0 / e / sum,
                    1.0 / sum,
                    e / sum,
                ],
            ),
            (
                context.layer_norm(&last, &gain, &bias, 1.0),
                vec![10.0 - 2.0 / root, 10.0, 10.0 + 6.0 / root],
            ),
            (
                context.rms_norm(&last, &gain, 1.0),
                vec![-2.0 / root, 0.0, 6.0 / root],
            ),
            (
                context.silu(&last),
                vec![-2.0 / (1.0 + e), 0.0, 2.0 * e / (1.0 + e)],
            ),
            (
                context.gelu_tanh(&last),
                vec![-0.045_402_3, 0.0, 1.954_597_7],
            ),
        ];
        for (found, expected) in cases {
            let found = values(&context, found);
            assert!(
                found.len() == expected.len()
                    && found
                        .iter()
                        .zip(&expected)
                        .all(|(a, b)| (a - b).abs() < 2e-6),
                "{found:?} {expected:?}"
            );
        }
        assert_eq!(context.fallbacks(), 0);
        let refusals = [
            (
                context.causal_softmax(&x.view().transposed()),
                "at least as many columns",
            ),
            (context.rms_norm(&x, &[1.0f32], 1e-5), "a gain of shape 3"),
            (context.normalize(Normalization::Layer, &x, -1.0), "epsilon"),
            (context.softmax(&[1, 2]), "i32"),
            (
                context.softmax(&sparse::<f32>([3, 3], 1)),
                "a dense operand",
            ),
        ];
        for (outcome, cause) in refusals {
            assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}

#[test]
#[cfg(feature = "cli")]
fn the_command_quantises_and_multiplies() {
    use tilewise::io;

    let (folder, rows, x) = (
        crate::folder::Folder::new(),
        weights([5, 64], 10).1,
        dense::<f32>([3, 64], 11),
    );
    io::write(folder.path("w.npy"), &rows).unwrap();
    io::write(folder.path("w8.npy"), &rows.cast::<i8>().unwrap()).unwrap();
    io::write(folder.path("s.npy"), &[1.0f32; 5]).unwrap();
    io::write(folder.path("x.npy"), &x).unwrap();
    folder.run("convert w.npy m.gguf:up --format q4_0", 0);
    folder.run("convert w.npy m.gguf:half --dtype f16", 0);
    folder.run("convert m.gguf:up copy.gguf", 0);
    assert_eq!(
        folder.json("info copy.gguf:up --json")["stored_type"],
        "q4_0"
    );

    let transposed = cpu().transpose(&rows).unwrap();
    for b in [
        "copy.gguf",
        "m.gguf:half",
        "w8.npy --scales s.npy",
        "m.gguf:up --kernel packed",
    ] {
        folder.run(
            &format!("matmul x.npy {b} --transpose-b -o c.npy --verify"),
            0,
        );
        folder.assert_product(
            "c.npy",
            &tilewise::Array::new(x.clone()),
            &transposed,
            DType::F32,
        );
    }
    let (explained, _) = folder.run(
        "matmul x.npy m.gguf:up --transpose-b -o c.npy --precision int8 --explain",
        0,
    );
    assert!(
        explained.contains("activations rounded to 8 bits"),
        "{explained}"
    );
    folder.run("bench x.npy m.gguf:up --transpose-b --verify", 0);

    let refusals = [
        (
            "convert w.npy q.npy --format q8_0",
            "only a .gguf file holds q8_0",
        ),
        (
            "convert b.npy q.gguf --format q8_0",
            "a multiple of 32 weights, not of 5",
        ),
        ("convert w.npy m.gguf", "the file holds half, up"),
        (
            "matmul x.npy w8.npy --transpose-b --scales x.npy -o c.npy",
            "scales",
        ),
    ];
    for (line, cause) in refusals {
        let (_, error) = folder.run(line, 1);
        assert!(error.contains(cause), "{error}");
    }
}
