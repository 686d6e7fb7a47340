//! Products over semirings and under masks, against the dense model.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::{MatrixView, MatrixViewMut, c64};
use tilewise_sparse::semiring::{self, Algebra, Factor, Mask, Ordered, Semiring};
use tilewise_sparse::{
    Coo, Csr, KernelDispatcher, SparseError, SparseOptions, SparseTensor, generate, ops,
};

use crate::model::{Case, Model, SERIAL, Values, threads};

/// A semiring by its definition: the identity, the sum and the product.
type Definition = (f64, fn(f64, f64) -> f64, fn(f64, f64) -> f64);

fn definition(semiring: Semiring) -> Definition {
    let min = |x: f64, y: f64| {
        if x.is_nan() || y.is_nan() {
            f64::NAN
        } else {
            x.min(y)
        }
    };
    let max = |x: f64, y: f64| {
        if x.is_nan() || y.is_nan() {
            f64::NAN
        } else {
            x.max(y)
        }
    };
    let (plus, times) = (|x, y| x + y, |x, y| x * y);
    match semiring.name() {
        "plus_times" => (0.0, plus, times),
        "plus_pair" => (0.0, plus, |_, _| 1.0),
        "min_plus" => (f64::INFINITY, min, plus),
        "max_plus" => (f64::NEG_INFINITY, max, plus),
        "max_times" => (f64::NEG_INFINITY, max, times),
        "max_min" => (f64::NEG_INFINITY, max, min),
        "min_second" => (f64::INFINITY, min, |_, y| y),
        "or_and" => (0.0, max, |x, y| f64::from(x != 0.0 && y != 0.0)),
        other => panic!("the model lacks {other}"),
    }
}

fn product(semiring: Semiring, a: &Model, b: &Model) -> Model {
    let (_, add, multiply) = definition(semiring);
    Model::from_fn(a.rows, b.cols, |row, col| {
        let term = |inner| Some(multiply(a.get(row, inner)?.re, b.get(inner, col)?.re));
        (0..a.cols).filter_map(term).reduce(add).map(c64::from)
    })
}

/// No mask, the mask and its complement, each with what it leaves of `whole`.
fn masked<'a>(whole: &Model, mask: &'a Csr<f32>) -> [(Mask<'a>, Model); 3] {
    let keeping = |is_stored| {
        whole.map(|row, col, value| (mask.get(row, col).is_some() == is_stored).then_some(value))
    };
    let pattern = mask.pattern().view();
    [
        (Mask::All, whole.clone()),
        (Mask::Within(pattern), keeping(true)),
        (Mask::Outside(pattern), keeping(false)),
    ]
}

fn every_kernel() -> impl Iterator<Item = SparseOptions<'static>> {
    let forced = KernelDispatcher::SEMIRING_KERNELS.iter();
    let forced = forced.map(|name| SparseOptions::new().with_kernel(name));
    forced.chain([SparseOptions::new()])
}

fn check<T: Ordered>(case: &Case) {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
    let (a, b) = (case.sparse(m, k, rng), case.sparse(k, n, rng));
    let (dense, mask) = (
        Model::dense(k, n, case.values, rng),
        case.sparse(m, n, rng).csr(),
    );
    let (left, right, elements) = (a.csr::<T, u32>(), b.csr::<T, u32>(), dense.elements::<T>());
    let (left, by_columns) = (Factor::matrix(&left), right.to_csc().unwrap());
    let rights = [Factor::matrix(&right), Factor::matrix(&by_columns)];
    for semiring in Semiring::ALL {
        for (mask, expected) in masked(&product(*semiring, &a, &b), &mask) {
            for options in every_kernel() {
                let right = rights[rng.usize(..2)];
                let plan = KernelDispatcher::plan_semiring(semiring, left, right, mask, options);
                let plan = plan.unwrap();
                expected.assert_matches(&plan.run(threads()).unwrap(), (semiring, mask, &plan));
            }
        }
        let identity = T::from_f64(definition(*semiring).0).to_c64();
        for (mask, expected) in masked(&product(*semiring, &a, &dense), &mask) {
            let filled = Model::from_fn(m, n, |row, col| expected.get(row, col).or(Some(identity)));
            for kernel in ["rows", "columns"] {
                let mut c = vec![T::ONE; m * n];
                let output = MatrixViewMut::column_major(&mut c[..], m, n).unwrap();
                let right = MatrixView::row_major(&elements[..], k, n).unwrap();
                let options = SparseOptions::new().with_executor(threads());
                semiring::spmm(
                    semiring,
                    output,
                    left,
                    right,
                    mask,
                    options.with_kernel(kernel),
                )
                .unwrap();
                Model::from_fn(m, n, |row, col| Some(c[col * m + row].to_c64()))
                    .assert_is(&filled, (semiring, mask, kernel));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn every_semiring_mask_and_kernel_agrees_with_the_model(case in Case::any()) {
        check::<f64>(&case);
    }
}

#[test]
fn so_do_the_other_types_and_sparse_vectors() {
    for case in Case::fixed(Values::Finite) {
        check::<i32>(&case);
        let size = [1, 150, 4000];
        check::<i64>(&Case { size, ..case });
    }
    let values = Values::NotFinite;
    Case::fixed(values).for_each(|case| {
        check::<f32>(&Case {
            size: [3, 400, 40],
            ..case
        });
    });
}

#[test]
fn factors_may_be_patterns_transposes_or_in_any_format() {
    let (rng, semiring) = (&mut Rng::with_seed(1), Semiring::MinPlus);
    let a = Model::sparse(24, 36, 0, Values::Finite, rng);
    let (csr, ones) = (a.csr::<f64, u32>(), a.map(|_, _, _| Some(c64::ONE)));
    let formats = a.formats::<f64, u32>(rng);
    let matrices = formats.iter().map(|it| (Factor::matrix(it), Model::of(it)));
    for (factor, model) in matrices.chain([(Factor::pattern(csr.pattern().view()), ones)]) {
        for options in every_kernel() {
            let multiply = |a, b| {
                let plan = KernelDispatcher::plan_semiring(&semiring, a, b, Mask::All, options);
                plan.unwrap().run(SERIAL).unwrap()
            };
            let (transpose, turned) = (model.transposed(), factor.transposed());
            product(semiring, &model, &transpose).assert_matches(&multiply(factor, turned), factor);
            product(semiring, &transpose, &model).assert_matches(&multiply(turned, factor), factor);
        }
    }
}

#[test]
fn kernels_and_threads_give_the_same_bits() {
    let a: Csr<f32> = generate::rmat(10, 8, 1).unwrap();
    let (factor, mask) = (Factor::matrix(&a), Mask::Outside(a.pattern().view()));
    let results = every_kernel().flat_map(|options| {
        let plan =
            KernelDispatcher::plan_semiring(&Semiring::PlusTimes, factor, factor, mask, options);
        let plan = plan.unwrap();
        [SERIAL, threads()].map(|executor| plan.run(executor).unwrap())
    });
    let results: Vec<_> = results.collect();
    assert!(results[0].nnz() > a.nnz() && results.iter().all(|c| *c == results[0]));
}

#[test]
fn a_narrow_product_is_pushed_along_columns_for_the_same_bits() {
    let a: Csr<f32> = generate::uniform((1000, 1000), 200, 1).unwrap();
    let by_columns = a.to_csc().unwrap();
    for (width, expected) in [(1, "columns"), (2, "columns"), (9, "rows")] {
        let elements = &a.values()[..1000 * width];
        let multiply = |a, executor| {
            let (mut c, options) = (vec![0.0; 1000 * width], SparseOptions::new());
            let output = MatrixViewMut::row_major(&mut c[..], 1000, width).unwrap();
            let b = MatrixView::row_major(elements, 1000, width).unwrap();
            let options = options.with_executor(executor);
            let kernel = semiring::spmm(&Semiring::PlusTimes, output, a, b, Mask::All, options);
            (kernel.unwrap().name(), c)
        };
        let (kernel, pulled) = multiply(Factor::matrix(&a), SERIAL);
        assert_eq!(kernel, "rows");
        for executor in [SERIAL, threads()] {
            let (kernel, c) = multiply(Factor::matrix(&by_columns), executor);
            assert_eq!((kernel, &c), (expected, &pulled));
        }
    }
}

fn row<T: Ordered>(values: &[T]) -> Csr<T> {
    let (len, indices) = (values.len(), (0..values.len() as u32).collect());
    Csr::new((1, len), vec![0, len as u32], indices, values.to_vec()).unwrap()
}

/// The dot product of two vectors, on which every kernel must agree.
fn dot<T: Ordered>(semiring: &impl Algebra<T>, a: &[T], b: &[T]) -> Result<T, SparseError> {
    let (a, b) = (row(a), row(b));
    let (a, b) = (Factor::matrix(&a), Factor::matrix(&b).transposed());
    let outcomes = every_kernel().map(|options| {
        let plan = KernelDispatcher::plan_semiring(semiring, a, b, Mask::All, options)?;
        Ok(plan.run(SERIAL)?.values()[0])
    });
    outcomes
        .reduce(|first, other| {
            assert_eq!(first, other);
            first
        })
        .unwrap()
}

#[test]
fn integers_are_exact_or_refused_and_their_extremes_are_infinite() {
    let (max, min, overflow) = (
        i32::MAX,
        i32::MIN,
        Err(SparseError::SumOverflow { row: 0, column: 0 }),
    );
    assert_eq!(dot(&Semiring::MinPlus, &[5, -5], &[max, max]), Ok(max));
    assert_eq!(dot(&Semiring::MaxPlus, &[5, -5], &[min, min]), Ok(min));
    assert_eq!(dot(&Semiring::MinPlus, &[5, 1], &[max - 1, 2]), Ok(3));
    assert_eq!(dot(&Semiring::MinPlus, &[5], &[max - 1]), overflow);
    assert_eq!(dot(&Semiring::MaxTimes, &[2], &[min]), overflow);
    assert_eq!(
        dot(&Semiring::PlusTimes, &[max, -max, 1], &[max, max, 7]),
        Ok(7)
    );
    // The sum is 2⁶⁴, which would wrap to zero.
    assert_eq!(dot(&Semiring::PlusTimes, &[min; 4], &[min; 4]), overflow);
    assert!(dot(&Semiring::PlusTimes, &[i64::MIN; 4], &[i64::MIN; 4]).is_err());
}

#[test]
fn a_long_sum_keeps_its_accuracy() {
    let (tenths, ones) = (vec![0.1f32; 1 << 19], vec![1.0; 1 << 19]);
    let sum = dot(&Semiring::PlusTimes, &tenths, &ones).unwrap();
    assert_eq!(sum, 0.1 * (1 << 19) as f32);
}

#[test]
fn a_semiring_of_ones_own_gets_its_terms_in_order() {
    /// Writes the differences down as digits, which no other order of terms or factors would give.
    struct Digits;

    impl Algebra<i32> for Digits {
        type Sum = i32;

        fn identity(&self) -> i32 {
            0
        }
        fn multiply(&self, a: i32, b: i32) -> i32 {
            a - b
        }
        fn add(&self, sum: i32, term: i32) -> i32 {
            10 * sum + term
        }
        fn finish(&self, sum: i32) -> Option<i32> {
            Some(sum)
        }
    }

    assert_eq!(dot(&Digits, &[5, 7, 9], &[4, 5, 6]), Ok(123));
}

#[test]
fn memory_follows_the_mask_and_not_the_product() {
    const SIDE: usize = 3000;
    let (ones, diagonal) = (
        row(&[1.0f32; SIDE]),
        ops::identity::<f32, u32>(SIDE).unwrap(),
    );
    let (b, options) = (
        Factor::matrix(&ones),
        SparseOptions::new().with_memory_limit(100_000),
    );
    let outer = |mask| {
        KernelDispatcher::plan_semiring(&Semiring::PlusPair, b.transposed(), b, mask, options)?
            .run(threads())
    };
    assert_eq!(
        outer(Mask::Within(diagonal.pattern().view())),
        Ok(diagonal.clone())
    );
    assert!(matches!(
        outer(Mask::All),
        Err(SparseError::MemoryLimit { .. })
    ));

    let wide = Coo::from_triplets((1, 1 << 31), [(0, 7, 2.0f32), (0, 1 << 30, 3.0)]).unwrap();
    let (one, wide) = (row(&[1.0]), wide.to_csr().unwrap());
    let (a, b) = (Factor::matrix(&one), Factor::matrix(&wide));
    let plan = KernelDispatcher::plan_semiring(&Semiring::MaxTimes, a, b, Mask::All, options);
    assert_eq!(plan.unwrap().run(SERIAL), Ok(wide.clone()));
}

#[test]
fn plans_explain_their_choices_and_refusals() {
    let graph: Csr<f32> = generate::uniform((4096, 4096), 16, 1).unwrap();
    let (few, many) = (
        generate::uniform((1, 4096), 2, 1).unwrap(),
        row(&[1.0f32; 4096]),
    );
    let diagonal = ops::identity::<f32, u32>(4096).unwrap();
    let [g, few, many] = [&graph, &few, &many].map(|it| Factor::matrix(it));
    let (on_diagonal, automatic) = (
        Mask::Within(diagonal.pattern().view()),
        SparseOptions::new(),
    );
    let cases = [
        (few, g, Mask::All, automatic),
        (many, g, Mask::All, automatic),
        (many, g.transposed(), Mask::All, automatic),
        (g, g, on_diagonal, automatic),
        (g, g.transposed(), Mask::All, automatic),
        (g, few, Mask::All, automatic),
        (few, g, on_diagonal, automatic),
        (g, g, Mask::All, automatic.with_kernel("hash")),
    ];
    let lines = cases.map(|(a, b, mask, options)| {
        KernelDispatcher::plan_semiring(&Semiring::OrAnd, a, b, mask, options)
            .map_or_else(|error| format!("error: {error}"), |plan| plan.to_string())
    });
    insta::assert_snapshot!(lines.join("\n"));
}
