//! Batches and vectors by NumPy's rules.

use tilewise_core::{Channels, Element, Epilogue, Shape, Tensor, ThreadPool, c64};
use tilewise_stage::{BatchOperand, GemmOptions, batched_gemm, product_shape};

use crate::support::{for_each_type, reference};

fn whole<T: Element>(shape: &[usize], seed: u64) -> Tensor<T> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut part = || f64::from(random.i8(-4..=4));
    let values = (0..shape.iter().product()).map(|_| T::from_c64(c64::new(part(), part())));
    Tensor::from_vec(values.collect(), shape).unwrap()
}

#[test]
fn leading_axes_broadcast_and_vectors_lose_theirs() {
    // The operands' shapes, the output's, the batch's, and m, n and k.
    let cases: [[&[usize]; 5]; 12] = [
        [&[7], &[7], &[], &[], &[1, 1, 7]],
        [&[7], &[7, 3], &[3], &[], &[1, 3, 7]],
        [&[2, 5, 7], &[7], &[2, 5], &[2], &[5, 1, 7]],
        [&[7], &[4, 7, 3], &[4, 3], &[4], &[1, 3, 7]],
        [&[4, 5, 7], &[7, 3], &[4, 5, 3], &[4], &[5, 3, 7]],
        [&[5, 7], &[4, 7, 3], &[4, 5, 3], &[4], &[5, 3, 7]],
        [
            &[2, 1, 5, 7],
            &[3, 7, 4],
            &[2, 3, 5, 4],
            &[2, 3],
            &[5, 4, 7],
        ],
        [&[0, 5, 7], &[1, 7, 3], &[0, 5, 3], &[0], &[5, 3, 7]],
        [&[2, 5, 0], &[2, 0, 3], &[2, 5, 3], &[2], &[5, 3, 0]],
        [&[2, 0, 4], &[2, 4, 3], &[2, 0, 3], &[2], &[0, 3, 4]],
        [
            &[3, 37, 30, 30],
            &[37, 30, 30],
            &[3, 37, 30, 30],
            &[3, 37],
            &[30, 30, 30],
        ],
        [
            &[2, 130, 130],
            &[2, 130, 130],
            &[2, 130, 130],
            &[2],
            &[130, 130, 130],
        ],
    ];
    let pool = ThreadPool::new(3).unwrap();
    for [a, b, output, batch, size] in cases {
        let (&[m, n, k], a, b) = (
            size.as_array().unwrap(),
            whole::<f32>(a, 1),
            whole::<f32>(b, 2),
        );
        assert_eq!(
            product_shape(a.shape(), b.shape()),
            Ok(Shape::new(output).unwrap())
        );
        let mut c = Tensor::filled(output, f32::NAN).unwrap();
        let options = GemmOptions::new().with_executor(&pool);
        batched_gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();

        let b = if b.shape().rank() == 1 {
            b.reshaped([k, 1]).unwrap()
        } else {
            b
        };
        let a = a
            .view()
            .broadcast([batch, &[m, k]].concat())
            .unwrap()
            .into_matrices();
        let b = b
            .view()
            .broadcast([batch, &[k, n]].concat())
            .unwrap()
            .into_matrices();
        let expected: Vec<f32> = a
            .zip(b)
            .flat_map(|(a, b)| reference(a, b))
            .map(f32::from_c64)
            .collect();
        assert_eq!(c.as_slice(), expected, "into {output:?}");
    }
}

#[test]
fn a_bias_for_each_row_repeats_in_each_matrix() {
    let (a, b) = (
        Tensor::filled([3, 2, 4], 1.0f64).unwrap(),
        Tensor::filled([4, 1], 1.0).unwrap(),
    );
    let mut c = Tensor::<f64>::zeros([3, 2, 1]).unwrap();
    let epilogue = Epilogue::new().with_bias(Channels::PerRow(&[10.0, 20.0]));
    batched_gemm(
        c.view_mut(),
        a.view(),
        b.view(),
        &epilogue,
        GemmOptions::new(),
    )
    .unwrap();
    assert_eq!(c.as_slice(), [14.0, 24.0].repeat(3));
}

#[test]
fn a_conjugated_vector_times_itself_is_its_squared_length() {
    let (x, mut c) = (whole::<c64>(&[9], 1), Tensor::<c64>::zeros([]).unwrap());
    let conjugate = BatchOperand::from(x.view()).conjugated();
    batched_gemm(
        c.view_mut(),
        conjugate,
        x.view(),
        &Epilogue::new(),
        GemmOptions::new(),
    )
    .unwrap();
    assert_eq!(
        c.as_slice(),
        [c64::from(
            x.as_slice().iter().map(c64::norm_sqr).sum::<f64>()
        )]
    );
}

for_each_type!(many_tiny_matrices);

fn many_tiny_matrices<T: Element>() {
    let pool = ThreadPool::new(3).unwrap();
    let bias = [1, 2, 3, 4, 5].map(T::Acc::from_i64);
    let sizes = [
        [1, 1, 1],
        [2, 2, 2],
        [1, 1, 0],
        [3, 1, 3],
        [1, 4, 2],
        [3, 3, 3],
        [4, 5, 6],
    ];
    for (nth, [m, n, k]) in sizes.into_iter().enumerate() {
        // The second axis of the batch is the shorter in memory, and B is broadcast along the first.
        let count = if nth == 0 { 40_001 } else { 131 };
        let (a, b) = (
            whole::<T>(&[count, 3, m, k], 1),
            whole::<T>(&[count, k, n], 2),
        );
        let a = a.view().permuted([1, 0, 2, 3]).unwrap();
        let rights = b
            .view()
            .broadcast([3, count, k, n])
            .unwrap()
            .into_matrices();
        let sums = a
            .into_matrices()
            .zip(rights)
            .flat_map(|(a, b)| reference(a, b));
        let sums: Vec<c64> = sums.collect();
        for has_bias in [false, true] {
            let mut epilogue = Epilogue::linear(T::Acc::from_i64(2), T::Acc::ONE);
            if has_bias {
                epilogue = epilogue.with_bias(Channels::PerColumn(&bias[..n]));
            }
            let mut c = Tensor::filled([3, count, m, n], T::Acc::ONE).unwrap();
            let options = GemmOptions::new().with_executor(&pool);
            batched_gemm(c.view_mut(), a, b.view(), &epilogue, options).unwrap();
            for (index, (found, sum)) in c.as_slice().iter().zip(&sums).enumerate() {
                let bias = if has_bias { index % n + 1 } else { 0 };
                assert_eq!(found.to_c64(), 2.0 * sum + 1.0 + bias as f64, "{m}×{n}×{k}");
            }
        }
    }
}
