//! The CPU's integer kernels: the passes that check as they compute, and the memory limit.

use fastrand::Rng;
use tilewise_core::{Element, Map, Tensor, ThreadPool};
use tilewise_sparse::dispatch::{
    CpuBackend, DispatchError, Dispatcher, MatmulOptions, Operand, Product, Scope, ops,
};
use tilewise_sparse::{Coo, Csr, Format, SparseError, SparseTensor, generate};

type Result<T> = std::result::Result<T, DispatchError>;

fn cpu(memory_limit: u64) -> Dispatcher {
    let dispatcher = Dispatcher::new();
    ops::define(&dispatcher).unwrap();
    let cpu = CpuBackend::new(ThreadPool::new(3).unwrap()).with_memory_limit(memory_limit);
    let cpu = cpu.with_type::<i32>().with_type::<i64>();
    cpu.register(&dispatcher).unwrap();
    dispatcher
}

fn multiply(
    on: &Dispatcher,
    c: &mut dyn Operand,
    [a, b]: [&dyn Operand; 2],
    alpha: i64,
) -> Result<()> {
    let product = Product::new(a, b, MatmulOptions::new().with_alpha(alpha))?;
    ops::MATMUL_INTO
        .handle(on)?
        .call(&Scope::new(), (c, product))
}

/// The values as `T`, if it holds them all.
fn if_held<T: Element>(values: impl Iterator<Item = i128>) -> Option<Vec<T>> {
    values
        .map(|value| i64::try_from(value).ok()?.checked_cast())
        .collect()
}

/// Small values, with up to two at the ends of the type's range or a quarter of the way there.
fn scramble<T: Element>(values: &mut [T], large: usize, random: &mut Rng) {
    values.fill_with(|| T::from_i64(random.i64(-3..4)));
    let max = i64::MAX >> (64 - 8 * size_of::<T>());
    for _ in 0..large {
        let at = [0, values.len() - 1, random.usize(..values.len())][random.usize(..3)];
        values[at] = T::from_i64([max, -max - 1, max / 4, -max / 4][random.usize(..4)]);
    }
}

fn check_matvec<T: Element<Acc = T>>(on: &Dispatcher) {
    let (mut random, mut outcomes) = (Rng::with_seed(1), [0; 2]);
    // Short rows and long ones, in one band and in several, with lengths that fill no vector.
    for (shape, per_row) in [
        ((67, 71), 3),
        ((67, 71), 60),
        ((601, 523), 7),
        ((301, 523), 200),
    ] {
        let mut a: Csr<T> = generate::uniform(shape, per_row, 1).unwrap();
        let mut x = Tensor::<T>::zeros([shape.1]).unwrap();
        for round in 0..12 {
            scramble(a.values_mut(), round % 3, &mut random);
            scramble(x.as_mut_slice(), usize::from(round % 4 == 3), &mut random);
            let (alpha, mut sums) = ([1, 1, -2][random.usize(..3)], vec![0i128; shape.0]);
            for (row, column, value) in a.entries() {
                sums[row] += i128::from(value.to_i64()) * i128::from(x[[column]].to_i64());
            }
            let expected = if_held::<T>(sums.iter().map(|sum| sum.saturating_mul(alpha.into())));
            outcomes[usize::from(expected.is_some())] += 1;

            let check = |factors: [&dyn Operand; 2]| {
                let mut y = Tensor::filled([shape.0], T::ONE).unwrap();
                let outcome = multiply(on, &mut y, factors, alpha);
                let what = format!("round {round} of {factors:?}: {outcome:?}");
                match &expected {
                    Some(expected) => {
                        assert!(outcome.is_ok() && y.as_slice() == expected, "{what}");
                    }
                    None => {
                        assert!(
                            matches!(outcome, Err(DispatchError::Overflow { .. })),
                            "{what}"
                        );
                        assert!(y.as_slice().iter().all(|&old| old == T::ONE), "{what}");
                    }
                }
            };
            let transpose = a.view().transposed();
            for &format in Format::ALL
                .iter()
                .filter(|&&format| format != Format::Dia || shape.0 < 100)
            {
                check([&a.to_format(format).unwrap(), &x]);
                check([&x, &transpose.to_format(format).unwrap()]);
            }
            check([&a.to_dense().unwrap(), &x]);
            check([&x, &transpose.to_dense().unwrap()]);
        }
    }
    assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
}

#[test]
fn a_matrix_times_a_vector_is_exact_or_leaves_its_output() {
    let on = cpu(u64::MAX);
    check_matvec::<i32>(&on);
    check_matvec::<i64>(&on);
}

#[test]
fn many_small_terms_overflow_in_every_format() {
    let (on, x) = (cpu(u64::MAX), Tensor::filled([180], 3500).unwrap());
    // 3500² · 175 is just below 2³¹.
    for (terms, fits) in [(175, true), (176, false)] {
        let long_row = (0..terms).map(|column| (1, column, 3500));
        let a: Coo<i32> =
            Coo::from_triplets((3, 180), [(0, 0, 1)].into_iter().chain(long_row)).unwrap();
        let blocks = a.to_bsr((1, 4)).unwrap().into();
        let formats = Format::ALL
            .iter()
            .map(|&format| a.to_format(format).unwrap());
        for a in formats.chain([blocks]) {
            let mut y = [0; 3];
            assert_eq!(multiply(&on, &mut y, [&a, &x], 1).is_ok(), fits, "{a:?}");
            assert_eq!(
                y,
                if fits {
                    [3500, 2_143_750_000, 0]
                } else {
                    [0; 3]
                }
            );
        }
    }
}

fn check_maps<T: Element>(on: &Dispatcher) {
    type Rule = fn(i128, i128) -> i128;
    let functions: [(Map, Rule); 3] = [
        (Map::Add, |x, y| x + y),
        (Map::Sub, |x, y| x - y),
        (Map::Mul, |x, y| x * y),
    ];
    let (map, mut random, mut outcomes) = (ops::MAP.handle(on).unwrap(), Rng::with_seed(1), [0; 2]);
    for round in 0..120 {
        let len = [1, 16, 37, 70_001][round % 4];
        let [x, y] = [(); 2].map(|()| {
            let mut x = Tensor::<T>::zeros([len]).unwrap();
            scramble(x.as_mut_slice(), random.usize(..2), &mut random);
            x
        });
        for (function, rule) in functions {
            let pairs = x.as_slice().iter().zip(y.as_slice());
            let expected = if_held(pairs.map(|(x, y)| rule(x.to_i64().into(), y.to_i64().into())));
            outcomes[usize::from(expected.is_some())] += 1;
            let found = match map.call(&Scope::new(), (function, &x, Some(&y), None)) {
                Err(DispatchError::Overflow { .. }) => None,
                other => Some(
                    other
                        .unwrap()
                        .into_tensor::<T>()
                        .unwrap()
                        .as_slice()
                        .to_vec(),
                ),
            };
            assert!(found == expected, "{function} in round {round}");
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}

#[test]
fn a_new_sum_difference_or_product_is_exact_or_refused() {
    let on = cpu(u64::MAX);
    check_maps::<i32>(&on);
    check_maps::<i64>(&on);
}

/// The bytes that a call was refused.
#[track_caller]
fn refused_bytes<R: std::fmt::Debug>(outcome: Result<R>) -> u64 {
    match outcome {
        Err(DispatchError::Sparse(SparseError::MemoryLimit { bytes, .. })) => bytes,
        other => panic!("{other:?}"),
    }
}

#[test]
fn wide_sums_convert_their_matrix_within_the_limit() {
    // The terms overflow and cancel, so only wide sums can take them.
    let entries = (0..400).map(|at| (at / 20, at % 20, [50_000, -50_000][at % 2]));
    let a = Coo::<i32>::from_triplets((20, 20), entries)
        .unwrap()
        .to_csc()
        .unwrap();
    let (x, mut y) = ([50_000; 20], [1; 20]);
    // Each of the 400 entries has a column and a value. Every other array is far smaller.
    assert_eq!(
        refused_bytes(multiply(&cpu(3199), &mut y, [&a, &x], 1)),
        3200
    );
    assert_eq!(y, [1; 20]);
    multiply(&cpu(3200), &mut y, [&a, &x], 1).unwrap();
    assert_eq!(y, [0; 20]);
}

#[test]
fn a_mask_gets_its_offsets_within_the_limit() {
    const ROWS: usize = 1000;
    let mask = Coo::<i32>::from_triplets((ROWS, 1), [(7, 0, 2)]).unwrap();
    let [a, b] = [[ROWS, 1], [1, 1]].map(|shape| Tensor::filled(shape, 3).unwrap());
    let sample = |limit| {
        let product = Product::new(&a, &b, MatmulOptions::new())?;
        ops::SDDMM
            .handle(&cpu(limit))?
            .call(&Scope::new(), (&mask, product))
    };
    let offsets = 4 * (ROWS as u64 + 1);
    assert_eq!(refused_bytes(sample(offsets - 1)), offsets);
    assert_eq!(
        sample(offsets).unwrap().sparse::<i32>().unwrap().values(),
        [18]
    );
}
