//! What verification catches, and what it costs.

use insta::assert_snapshot;
use tilewise::dispatch::{DispatchKey, Kernel, Value, ops};
use tilewise::{Array, Context, Coo, Csr, Device, Element, Error, Mismatch, Operand, Tensor};

use crate::support::*;

/// A verified context in which `multiply` stands in for the CPU's products.
fn with_kernel(multiply: fn(&dyn Operand, &dyn Operand) -> Array) -> Context {
    let kernel = Kernel::boxed(move |call, stack| {
        let [a, b] = ["a", "b"].map(|name| call.tensor(stack, name).unwrap());
        *stack = vec![Value::Array(multiply(a, b))];
        Ok(())
    });
    // The least memory, so that a wide row is recomputed in parts.
    let context = Context::builder()
        .with_device(Device::Cpu)
        .with_memory_limit(1 << 10);
    let context = context.build().unwrap();
    for key in [DispatchKey::CPU, DispatchKey::SPARSE_CPU] {
        let dispatcher = context.dispatcher();
        let guard = dispatcher.register_impl(ops::MATMUL.name(), key, kernel.clone(), file!());
        guard.unwrap().keep();
    }
    context.verified()
}

/// Adds the terms of each entry one after another, in `T`.
fn in_one_chain<T: tilewise::base::Scalar>(a: &dyn Operand, b: &dyn Operand) -> Tensor<T> {
    let [a, b] = [a, b].map(|x| x.dense::<T>().unwrap().into_matrix().unwrap());
    let entry = |[i, j]: [usize; 2]| {
        let terms = (0..a.columns()).map(|p| a.get(i, p).unwrap().times(b.get(p, j).unwrap()));
        terms.fold(T::ZERO, T::plus)
    };
    Tensor::from_fn([a.rows(), b.columns()], entry).unwrap()
}

#[track_caller]
fn mismatch(outcome: Result<Array, Error>) -> Mismatch {
    match outcome {
        Err(Error::Verification(mismatch)) => mismatch,
        other => panic!("{other:?}"),
    }
}

/// A row and a column of `len` elements, all `value`, which take no memory.
fn repeated<T: Element>(value: &Tensor<T>, len: usize) -> [impl Operand; 2] {
    [[1, len], [len, 1]].map(|shape| value.view().broadcast(shape).unwrap())
}

#[test]
fn a_long_sum_in_one_chain_is_caught() {
    let context = with_kernel(|a, b| Array::new(in_one_chain::<f32>(a, b)));
    let [one, tenth] = [1.0, 0.1f32].map(|value| Tensor::filled([], value).unwrap());
    let [row, column] = repeated(&one, 20_000_000);
    let stalled = mismatch(context.matmul(&row, &column));
    assert_eq!(
        [stalled.found.re(), stalled.expected.re()],
        [16_777_216.0, 2e7]
    );

    // This one is 0.014% off.
    let ([row, _], [_, column]) = (repeated(&one, 100_000), repeated(&tenth, 100_000));
    mismatch(context.matmul(&row, &column));

    let in_f64 = with_kernel(|a, b| {
        let [a, b] = [a, b].map(|x| Tensor::<f64>::from_view(x.dense::<f32>().unwrap()).unwrap());
        Array::new(in_one_chain::<f64>(&a, &b).cast::<f32>().unwrap())
    });
    in_f64.matmul(&row, &column).unwrap();
}

#[test]
fn a_wrapped_integer_is_caught() {
    let context = with_kernel(|a, b| Array::new(in_one_chain::<i32>(a, b)));
    let x = Tensor::filled([1, 1], 50_000).unwrap();
    assert_snapshot!(mismatch(context.matmul(&x, &x)), @"verification failed: row 0, column 0 of the product is -1794967296, but should be 2500000000");

    let context = with_kernel(|a, b| Array::new(in_one_chain::<i64>(a, b)));
    let (mut a, mut b) = (dense::<i64>([100, 100], 1), dense::<i64>([100, 100], 2));
    context.matmul(&a, &b).unwrap();
    (a[[77, 3]], b[[3, 91]]) = (1 << 32, 1 << 32);
    let found = mismatch(context.matmul(&a, &b));
    assert_eq!((found.row, found.column), (77, 91));
}

#[test]
fn the_last_bit_of_a_long_integer_counts() {
    let context = with_kernel(|a, b| {
        let mut c = in_one_chain::<i64>(a, b);
        c[[33, 44]] ^= 1;
        Array::new(c)
    });
    let x = Tensor::filled([50, 50], 400_000_001i64).unwrap();
    assert_snapshot!(mismatch(context.matmul(&x, &x)), @"verification failed: row 33, column 44 of the product is 8000000040000000051, but should be 8000000040000000050");
}

#[test]
fn a_narrow_result_may_round_once() {
    fn narrowed(a: &dyn Operand, b: &dyn Operand) -> Tensor<tilewise::f16> {
        in_one_chain::<f32>(a, b).cast().unwrap()
    }
    let mut x = Tensor::from_fn([20, 20], |[i, j]| (i * j) as f32 / 7.0).unwrap();
    x[[0, 0]] = 300.0;
    with_kernel(|a, b| Array::new(narrowed(a, b)))
        .matmul(&x, &x)
        .unwrap();
    let context = with_kernel(|a, b| {
        let mut c = narrowed(a, b);
        c[[5, 6]] *= tilewise::f16::from_f32(1.01);
        Array::new(c)
    });
    assert_eq!(mismatch(context.matmul(&x, &x)).row, 5);
}

/// A matrix of 4·10⁹ rows and columns. Nothing that goes by its shape would finish.
#[test]
fn a_hypersparse_product_is_checked_by_its_entries() {
    fn diagonal(steps: impl Iterator<Item = usize>, value: f64) -> Coo<f64> {
        let entries = steps.map(|step| (step * 4_000_000, step * 4_000_000, value));
        Coo::from_triplets((4_000_000_000, 4_000_000_000), entries).unwrap()
    }
    let x = diagonal(0..1000, 3.0);
    with_kernel(|_, _| Array::new(diagonal(0..1000, 9.0)))
        .matmul(&x, &x)
        .unwrap();
    let forgetful =
        with_kernel(|_, _| Array::new(diagonal((0..1000).filter(|&step| step != 500), 9.0)));
    assert_eq!(mismatch(forgetful.matmul(&x, &x)).column, 2_000_000_000);

    let one: Csr<f32> = Csr::new((1, 1), vec![0, 1], vec![0], vec![2.0]).unwrap();
    fn wide(value: f32) -> Csr<f32> {
        Csr::new(
            (1, 4_000_000_000),
            vec![0, 1],
            vec![3_000_000_000],
            vec![value],
        )
        .unwrap()
    }
    with_kernel(|_, _| Array::new(wide(6.0)))
        .matmul(&one, &wide(3.0))
        .unwrap();
    mismatch(with_kernel(|_, _| Array::new(wide(7.0))).matmul(&one, &wide(3.0)));
}
