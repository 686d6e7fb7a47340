//! Integer operands give the exact result or an error.

use insta::assert_snapshot;
use tilewise::dispatch::DispatchError;
use tilewise::{
    Activation, Array, Context, Coo, Csr, DType, Element, Error, Factor, Format, MatmulOptions,
    Operand, SparseTensor, Tensor, with_dtype,
};

use crate::support::*;

fn tensor<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Tensor<T> {
    Tensor::from_vec(values.into(), shape).unwrap()
}

fn csr<T: Element>(x: &Tensor<T>) -> Csr<T> {
    Csr::from_dense(x.matrix().unwrap()).unwrap()
}

/// The elements of a host operand, zeros included.
fn integers(x: &dyn Operand) -> Vec<i128> {
    let dense: Tensor<i64> = with_dtype!(x.dtype(), T => match x.sparse::<T>() {
        Ok(matrix) => matrix.to_dense().unwrap().cast().unwrap(),
        Err(_) => Tensor::from_view(x.dense::<T>().unwrap()).unwrap(),
    });
    dense.as_slice().iter().map(|&x| x.into()).collect()
}

/// The result's elements, or `None` if it overflows.
#[track_caller]
fn exact(outcome: Result<Array, Error>) -> Option<Vec<i128>> {
    match outcome {
        Err(Error::Operator(DispatchError::Overflow { .. })) => None,
        other => Some(integers(&other.unwrap())),
    }
}

/// `values`, if `dtype` holds them all.
fn if_held(values: Vec<i128>, dtype: DType) -> Option<Vec<i128>> {
    let end = 1 << (8 * dtype.size() - 1);
    values
        .iter()
        .all(|x| (-end..end).contains(x))
        .then_some(values)
}

/// `a·b` in every mix of layouts, and sampled everywhere, on every device.
#[track_caller]
fn assert_product<T: Element>(a: &Tensor<T>, b: &Tensor<T>, expected: Option<&[i128]>) {
    let ones = Tensor::filled([a.shape()[0], b.shape()[1]], 1i8).unwrap();
    for context in every_device() {
        let layouts = |x: &Tensor<T>| {
            let formats = [Format::Csr, Format::Csc, Format::Coo];
            let sparse = formats.map(|format| context.to_sparse(x, format).unwrap());
            sparse.into_iter().chain([Array::new(x.clone())])
        };
        for a in layouts(a) {
            for b in layouts(b) {
                let found = exact(context.verified().matmul(&a, &b));
                assert_eq!(found.as_deref(), expected, "{a:?} times {b:?}");
            }
        }
        let sampled = context.verified().sddmm(&csr(&ones), a, b);
        assert_eq!(exact(sampled).as_deref(), expected);
    }
}

#[test]
fn a_product_that_fits_is_exact_however_large_its_terms() {
    let billion = 1_000_000_000i64;
    let a = tensor([1, 2], &[billion + 7, billion + 6]);
    assert_product(
        &a,
        &tensor([2, 1], &[billion + 7, -billion - 8]),
        Some(&[1]),
    );
    assert_product(
        &a.cast::<i32>().unwrap(),
        &tensor([2, 1], &[1_000_000_007, -1_000_000_008]),
        Some(&[1]),
    );

    let root = tensor([1, 1], &[94_906_267i64]);
    assert_product(&root, &root, Some(&[9_007_199_515_875_289]));

    // The partial sums pass 2¹²⁷.
    let (min, max) = (i64::MIN, i64::MAX);
    let a = tensor([1, 7], &[min, min, min, min, min, min, min]);
    assert_product(
        &a,
        &tensor([7, 1], &[max, max, max, -max, -max, -max, 1]),
        Some(&[min.into()]),
    );
}

#[test]
fn a_product_that_overflows_is_refused() {
    let x = tensor([1, 1], &[50_000]);
    assert_product(&x, &x, None);
    assert_snapshot!(cpu().matmul(&x, &x).unwrap_err(), @"the result, 2500000000, overflows i32; cast the operands to i64 (`--dtype i64`)");

    // The sum is 2¹²⁸, which wraps to zero even in an `i128`.
    let least = |shape| Tensor::filled(shape, i64::MIN).unwrap();
    assert_product(&least([1, 4]), &least([4, 1]), None);

    let bytes = |len| Tensor::filled([len], i8::MIN).unwrap();
    let square = |x| exact(cpu().matmul(&x, &x));
    assert_eq!(square(bytes(131_071)), Some(vec![131_071 << 14]));
    assert_eq!(square(bytes(131_072)), None);
}

#[test]
fn a_deep_product_of_bytes_is_exact_though_its_partial_sums_overflow() {
    let (context, depth) = (cpu(), 300_000);
    let a = Tensor::filled([2, 3, depth], i8::MIN).unwrap();
    // The lower half of each column takes back nearly all that the upper half has added.
    let weight = |row: usize, column: usize| {
        if row < depth / 2 {
            127
        } else {
            column as i8 - 127
        }
    };
    let values = (0..2 * depth).map(|nth| weight(nth / 2, nth % 2));
    let b = Tensor::from_vec(values.collect(), [depth, 2]).unwrap();
    for (a_zero, b_zero) in [(0, 0), (127, -1)] {
        let sum = |column| {
            let weights =
                (0..depth).map(|row| i128::from(weight(row, column)) - i128::from(b_zero));
            weights.sum::<i128>() * (-128 - i128::from(a_zero))
        };
        let options = MatmulOptions::new().with_zero_points(a_zero, b_zero);
        let expected = [sum(0), sum(1)].repeat(6);
        assert_eq!(
            exact(context.matmul_with(&a, &b, options)),
            Some(expected.clone())
        );

        let mut c = Tensor::<i32>::zeros([2, 3, 2]).unwrap();
        let mut plan = context.prepare_right(&b).unwrap();
        plan.run_with(&mut c, &a, options).unwrap();
        assert_eq!(integers(&c), expected);
        assert_eq!(
            exact(context.matmul_with(&a, &b, options.with_alpha(1000))),
            None
        );
    }
}

#[test]
fn duplicates_count_toward_an_overflow() {
    let a: Coo<i32> = Coo::from_triplets((1, 1), [(0, 0, 30_000); 3]).unwrap();
    let x = tensor([1, 1], &[30_000]);
    for (a, b) in [
        (&a as &dyn Operand, &x as &dyn Operand),
        (&x, &a),
        (&a, &csr(&x)),
    ] {
        assert_eq!(exact(cpu().matmul(a, b)), None);
    }
}

/// Products whose values lie on either side of overflowing, with every option.
#[test]
fn random_products_agree_with_wide_arithmetic() {
    let (context, mut random) = (cpu().verified(), fastrand::Rng::with_seed(1));
    let mut outcomes = [0; 2];
    for round in 0..1500 {
        let dtype = [DType::I8, DType::I32, DType::I64][round % 3];
        let sums = dtype.accumulator();
        let [m, k, n] = [(); 3].map(|()| [1, 1, 3, 9, 70][random.usize(..5)]);
        let mut operand = |shape: &[usize], dtype: DType, spare_bits: usize| {
            let bits = random.usize(1..8 * dtype.size() - spare_bits);
            let mut x = Tensor::<i64>::zeros(shape).unwrap();
            x.as_mut_slice()
                .fill_with(|| random.i64(..) >> (63 - bits) & -i64::from(random.bool()));
            context.cast(&x, dtype).unwrap()
        };
        let spare_bits = if dtype == DType::I8 { 0 } else { 10 };
        let batch = if round % 5 == 0 { 2 } else { 1 };
        let a = operand(&[batch, m, k][2 - batch..], dtype, spare_bits);
        let b = operand(&[k, n], dtype, spare_bits);
        let mut c = operand(&[batch, m, n][2 - batch..], sums, 0);
        let bias = operand(&[n], sums, 0);
        let (alpha, beta, has_relu) = (random.i64(-3..4), random.i64(-2..3), random.bool());

        let [left, right, old, added] = [&a, &b, &c, &bias].map(|x| integers(x));
        let entry = |at: usize| {
            let sum: i128 = (0..k)
                .map(|p| left[at / n * k + p] * right[p * n + at % n])
                .sum();
            let value = i128::from(alpha) * sum + i128::from(beta) * old[at] + added[at % n];
            if has_relu { value.max(0) } else { value }
        };
        let expected = if_held((0..old.len()).map(entry).collect(), sums);

        let (a, b) = match random.u8(..5) {
            0 if batch == 1 => (context.to_sparse(&a, Format::Csr).unwrap(), b),
            1 => (a, context.to_sparse(&b, Format::Csr).unwrap()),
            2 => (a, context.to_sparse(&b, Format::Csc).unwrap()),
            _ => (a, b),
        };
        let options = MatmulOptions::new()
            .with_alpha(alpha)
            .with_beta(beta)
            .with_bias(&bias);
        let options = if has_relu {
            options.with_activation(Activation::Relu)
        } else {
            options
        };
        let outcome = match random.u8(..4) {
            0 if !b.is_sparse() => context
                .plan(&a, b.shape(), options)
                .unwrap()
                .run(&mut c, &b),
            1 if !a.is_sparse() => context
                .plan_right(a.shape(), &b, options)
                .unwrap()
                .run(&mut c, &a),
            _ => context.matmul_into(&mut c, &a, &b, options),
        };
        if outcome.is_err() {
            assert_eq!(integers(&c), old, "round {round}");
        }
        outcomes[usize::from(expected.is_some())] += 1;
        assert_eq!(exact(outcome.map(|()| c)), expected, "round {round}");
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn one_large_element_is_seen_wherever_it_lies() {
    let (context, x) = (cpu(), Tensor::filled([300], 2).unwrap());
    for place in [[0, 0], [150, 7], [299, 299]] {
        let mut a = Tensor::filled([300, 300], 1).unwrap();
        assert_eq!(exact(context.matmul(&a, &x)), Some(vec![600; 300]));
        assert_eq!(exact(context.matmul(&x, &a)), Some(vec![600; 300]));
        assert_eq!(exact(context.matmul(&csr(&a), &x)), Some(vec![600; 300]));
        a[place] = 1 << 30;
        let backward = a.view().stepped(1, -1).unwrap();
        for a in [
            &a as &dyn Operand,
            &csr(&a),
            &a.view().transposed(),
            &backward,
        ] {
            assert_eq!(exact(context.matmul(a, &x)), None);
            assert_eq!(exact(context.matmul(&x, a)), None);
        }
    }
}

#[test]
fn a_plan_measures_new_values_again() {
    let (small, large) = (tensor([1, 1], &[2]), tensor([1, 1], &[50_000]));
    for context in every_device() {
        let pairs: [[&dyn Operand; 2]; 2] = [[&small, &large], [&csr(&small), &csr(&large)]];
        for [before, after] in pairs {
            let mut plan = context.plan(before, [1, 1], MatmulOptions::new()).unwrap();
            let mut c = tensor([1, 1], &[0]);
            plan.run(&mut c, &large).unwrap();
            plan.update(after).unwrap();
            assert!(plan.run(&mut c, &large).is_err());
            assert_eq!(c.as_slice(), [100_000]);
        }
        let mut plan = context.plan_sparse(&csr(&small), &csr(&large)).unwrap();
        assert!(plan.run(&csr(&large), &csr(&large)).is_err());
        assert_eq!(integers(plan.result()), [100_000]);
    }
}

#[test]
fn factors_and_masks_are_not_rounded() {
    let (context, long) = (cpu(), (1i64 << 53) + 1);
    let one = tensor([1, 1], &[1i64]);
    let scaled = MatmulOptions::new().with_alpha(long);
    for x in [&one as &dyn Operand, &csr(&one)] {
        let c = context.verified().matmul_with(x, x, scaled).unwrap();
        assert_eq!(integers(&c), [long.into()]);
    }
    let mut x = one.clone();
    context
        .scale(&mut x, -Factor::of(&tensor([], &[long])))
        .unwrap();
    assert_eq!(context.item(&x).unwrap().to_string(), "-9007199254740993");

    let (half, two) = (csr(&tensor([1, 1], &[0.5])), tensor([1, 1], &[2i64]));
    assert_snapshot!(context.sddmm(&half, &two, &two).unwrap_err(), @"expected a mask whose values i64 holds, found 0.5");
    assert_eq!(
        exact(context.sddmm(&csr(&tensor([1, 1], &[1i64 << 61])), &two, &two)),
        None
    );
}

#[test]
fn elementwise_results_are_exact_at_the_ends_of_each_type() {
    type Operation = fn(&Context, &dyn Operand, &dyn Operand) -> Result<Array, Error>;
    type Rule = fn(i128, i128) -> i128;
    let operations: [(Operation, Rule); 3] = [
        (Context::add, |x, y| x + y),
        (Context::sub, |x, y| x - y),
        (Context::mul, |x, y| x * y),
    ];
    let context = cpu();
    for dtype in [DType::I8, DType::I32, DType::I64] {
        let max = i64::MAX >> (64 - 8 * dtype.size());
        let ends = [-max - 1, -max, -1, 0, 1, 2, max];
        for (x, y) in ends.into_iter().flat_map(|x| ends.map(|y| (x, y))) {
            let [a, b] = [x, y].map(|x| context.cast(&tensor([1, 1], &[x]), dtype).unwrap());
            let [sparse_a, sparse_b] = [&a, &b].map(|x| context.to_sparse(x, Format::Csr).unwrap());
            let (x, y) = (i128::from(x), i128::from(y));
            let held = |value| if_held(vec![value], dtype);
            for (operation, rule) in operations {
                assert_eq!(exact(operation(&context, &a, &b)), held(rule(x, y)));
                assert_eq!(
                    exact(operation(&context, &sparse_a, &sparse_b)),
                    held(rule(x, y))
                );
            }
            if y != 0 {
                assert_eq!(exact(context.div(&a, &b)), held(x / y));
            }
            let dot = if_held(vec![x * y], dtype.accumulator());
            assert_eq!(exact(context.dot(&a, &b)), dot);

            let in_place = |change: &dyn Fn(&mut Array) -> Result<(), Error>| {
                let mut c = context.cast(&b, dtype).unwrap();
                let outcome = change(&mut c).inspect_err(|_| assert_eq!(integers(&c), [y]));
                exact(outcome.map(|()| c))
            };
            assert_eq!(in_place(&|c| context.scale(c, -1)), held(-y));
            assert_eq!(
                in_place(&|c| context.axpby(c, 2, &a, -3)),
                held(2 * x - 3 * y)
            );
            assert_eq!(in_place(&|c| context.add_into(c, &a, &a)), held(2 * x));
        }
    }
    let (seven, zero) = (tensor([1], &[7]), tensor([1], &[0]));
    assert_snapshot!(context.div(&seven, &zero).unwrap_err(), @"cannot divide the integer 7 by zero");
}

#[test]
fn a_long_sum_may_overflow_on_the_way() {
    let up_and_down = |[i]: [usize; 1]| if i <= 50_000 { i64::MAX } else { -i64::MAX };
    let sum = |len| exact(cpu().sum(&Tensor::from_fn([len], up_and_down).unwrap()));
    assert_eq!(sum(100_001), Some(vec![i64::MAX.into()]));
    assert_eq!(sum(100_000), None);
}

#[test]
fn a_conversion_refuses_what_the_integer_type_cannot_hold() {
    for context in every_device() {
        let cast = |x: &dyn Operand, dtype| {
            let converted = context.cast(&context.upload(x)?, dtype)?;
            context.download(&converted).map(|x| integers(&x))
        };
        let ends = tensor([1, 2], &[-128.5f32, 127.49]);
        assert_eq!(cast(&ends, DType::I8).unwrap(), [-128, 127]);
        assert_eq!(
            cast(&tensor([1], &[i64::from(i32::MIN)]), DType::I32).unwrap(),
            [i32::MIN.into()]
        );
        for value in [127.5, f32::NAN, f32::NEG_INFINITY] {
            assert!(cast(&tensor([1], &[value]), DType::I8).is_err());
        }
        assert!(cast(&tensor([1], &[2f32.powi(63)]), DType::I64).is_err());
        assert!(cast(&csr(&tensor([1, 1], &[128])), DType::I8).is_err());
    }
    let mut to = tensor([2], &[5i8, 6]);
    assert_snapshot!(cpu().copy(&mut to, &tensor([2], &[1, 300])).unwrap_err(), @"300 is beyond the range of i8; convert to a wider type");
    assert_eq!(to.as_slice(), [5, 6]);
}

#[cfg(feature = "cli")]
#[test]
fn the_command_names_the_type_that_would_do() {
    let folder = crate::folder::Folder::new();
    tilewise::io::write(folder.path("n.npy"), &tensor([1, 1], &[50_000])).unwrap();
    let (_, error) = folder.run("matmul n.npy n.npy -o c.mtx", 1);
    assert!(error.contains("--dtype i64") && !folder.path("c.mtx").exists());
    folder.run("matmul n.npy n.npy -o c.mtx --dtype i64 --verify", 0);
    let written = std::fs::read_to_string(folder.path("c.mtx")).unwrap();
    assert!(written.ends_with("2500000000\n"), "{written}");
}
