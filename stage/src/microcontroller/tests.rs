//! The portable kernels against plain loops. `cargo xtask embedded` checks the assembly.

extern crate std;

use std::vec;
use std::vec::Vec;

use fastrand::Rng;
use tilewise_core::{
    Activation, Channels, Element, Epilogue, Executor, FixedScale, MatrixView, MatrixViewMut,
    Requantization, Rounding, Scalar, ScopedThreads, Serial, TensorView, c32, c64, f16,
};

use super::{Factor, gemm};

/// Sizes on both sides of a tile, a block of sums, a panel and a chain.
const SIDES: [usize; 10] = [0, 1, 1, 3, 4, 5, 9, 32, 33, 131];
const DEPTHS: [usize; 10] = [0, 1, 3, 4, 7, 32, 33, 128, 131, 1030];

/// Small integers, whose sums are exact in every type.
fn values<T: Element>(random: &mut Rng, len: usize) -> Vec<T> {
    let mut part = || f64::from(random.i8(-9..=9));
    (0..len)
        .map(|_| T::from_c64(c64::new(part(), part())))
        .collect()
}

fn factor<'a, T: Element>(random: &mut Rng, pool: &'a [T], size: [usize; 2]) -> Factor<'a, T> {
    let [rows, columns] = size;
    let matrix = match random.bool() {
        true => MatrixView::row_major(&pool[1..][..rows * columns], rows, columns),
        false => MatrixView::column_major(&pool[..rows * columns], rows, columns),
    };
    let (matrix, conjugate) = (matrix.unwrap(), random.bool());
    Factor { matrix, conjugate }
}

fn channels<'a, T: Copy>(random: &mut Rng, pool: &'a [T], [m, n]: [usize; 2]) -> Channels<'a, T> {
    let choices = [
        Channels::Uniform(pool[0]),
        Channels::PerRow(&pool[..m]),
        Channels::PerColumn(&pool[..n]),
    ];
    choices[random.usize(..3)]
}

/// Checks random products, whose epilogues `complete` may add to.
fn check<'a, T: Element, O: Element<Acc = T::Acc>>(
    biases: &'a [T::Acc],
    complete: impl Fn(&mut Rng, Epilogue<'a, T::Acc>, [usize; 2]) -> Epilogue<'a, T::Acc>,
) {
    let random = &mut Rng::with_seed(1);
    let pool = values::<T>(random, 131 * 1030 + 1);
    let executors: [&dyn Executor; 2] = [&Serial, &ScopedThreads::new(3)];
    for case in 0..200 {
        let [m, n, k] = [SIDES, SIDES, DEPTHS].map(|sizes| sizes[random.usize(..sizes.len())]);
        let [a, b] = [[m, k], [n, k]].map(|size| factor(random, &pool, size));
        let mut epilogue = Epilogue::new().with_bias(channels(random, biases, [m, n]));
        if case % 5 == 0 {
            epilogue = epilogue.with_alpha(biases[0]).with_beta(biases[1]);
        }
        let epilogue = complete(random, epilogue, [m, n]);

        let mut found = values::<O>(random, m * n);
        let mut expected = found.clone();
        let [a_zero, b_zero] = epilogue.zero_points();
        let at = |factor: Factor<'_, T>, row, column| {
            let value = factor.matrix.get(row, column).unwrap();
            if factor.conjugate {
                value.conj()
            } else {
                value
            }
            .widen()
        };
        for (i, j) in (0..m * n).map(|index| (index / n, index % n)) {
            let terms = (0..k).map(|p| at(a, i, p).minus(a_zero).times(at(b, j, p).minus(b_zero)));
            epilogue.write(
                &mut expected[i * n + j],
                terms.fold(Element::ZERO, Scalar::plus),
                i,
                j,
            );
        }
        let c = MatrixViewMut::row_major(&mut found[..], m, n).unwrap();
        gemm(c, [a, b], &epilogue, executors[usize::from(case % 7 == 0)]);
        assert_eq!(found, expected, "{m}×{n}×{k}, {epilogue:?}");
    }
}

#[test]
fn floats_match_plain_loops() {
    let random = &mut Rng::with_seed(2);
    check::<f16, f32>(&values(random, 131), |random, epilogue, _| {
        epilogue.with_activation(*random.choice(Activation::ALL).unwrap())
    });
    check::<c32, c32>(&values(random, 131), |_, epilogue, _| epilogue);
}

#[test]
fn int8_layers_match_plain_loops() {
    let random = &mut Rng::with_seed(3);
    let mut scale = |index| match index % 50 {
        40 => FixedScale::new(random.i32(..), random.u8(..63)),
        _ => FixedScale::new(random.i32(1 << 30..), random.u8(34..44)),
    };
    let scales: Vec<_> = (0..131).map(|index| scale(index).unwrap()).collect();
    check::<i8, i8>(&values(random, 131), |random, epilogue, size| {
        let steps = Requantization::new(channels(random, &scales, size), random.i8(..))
            .with_rounding([Rounding::HalfUp, Rounding::Tflite][random.usize(..2)])
            .with_range(random.i8(..0)..=random.i8(0..));
        epilogue
            .with_zero_points(random.i8(-9..9), random.i8(..))
            .with_activation(Activation::ALL[random.usize(..2)])
            .with_requantization(steps)
    });
}

#[test]
fn a_long_sum_keeps_its_last_terms() {
    const DEPTH: usize = 4_000_000;
    let tenth = TensorView::new(&[0.1f32], [1, 1]).finish().unwrap();
    let ones = vec![1.0; DEPTH];
    let matrices = [
        tenth.broadcast([1, DEPTH]).unwrap().into_matrix().unwrap(),
        MatrixView::row_vector(&ones[..]),
    ];
    let conjugate = false;
    let factors = matrices.map(|matrix| Factor { matrix, conjugate });
    let mut sum = [0f32];
    gemm(
        MatrixViewMut::row_vector(&mut sum),
        factors,
        &Epilogue::new(),
        &Serial,
    );
    assert!((sum[0] / 400_000.0 - 1.0).abs() < 1e-4, "{sum:?}");
}
