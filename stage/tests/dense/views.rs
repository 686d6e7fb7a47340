//! Maps, reductions, casts and gathers on views, against their definitions.

use tilewise_core::{
    DType, Element, Error, Executor, Layout, Map, Reduction, Scalar, Serial, TensorView,
    TensorViewMut, ThreadPool, c32, c64, f16, with_dtype,
};
use tilewise_stage::vector::{self, strided};

use crate::support::{for_each_type, poison};

/// Each has rows on either side of some edge: a vector, a buffer, or a thread's block.
const SHAPES: [&[usize]; 8] = [
    &[],
    &[3, 0],
    &[37],
    &[1, 5, 1],
    &[700, 3],
    &[2, 3, 70],
    &[35, 1100],
    &[2, 3, 2, 3, 2, 17],
];

#[derive(Clone, Copy, Debug)]
enum Order {
    Packed,
    /// The first axis is the contiguous one.
    Transposed,
    /// Contiguous rows, with a gap after each.
    Padded,
    /// Every other element, from the last to the first.
    Backwards,
}

const ORDERS: [Order; 4] = [
    Order::Packed,
    Order::Transposed,
    Order::Padded,
    Order::Backwards,
];

/// A tensor with poison between its elements.
struct Tensor<T> {
    buffer: Vec<T>,
    layout: Layout,
}

fn layout(shape: &[usize], order: Order) -> Layout {
    let mut axes: Vec<_> = (0..shape.len()).rev().collect();
    let (mut stride, gap) = match order {
        Order::Padded => (1, 1),
        Order::Backwards => (-2, 0),
        _ => (1, 0),
    };
    if let Order::Transposed = order {
        axes.reverse();
    }
    let mut strides = vec![0; shape.len()];
    for axis in axes {
        strides[axis] = stride;
        stride = stride * shape[axis] as isize + gap;
    }
    Layout::strided(shape, strides, stride.min(-1).unsigned_abs()).unwrap()
}

impl<T: Element> Tensor<T> {
    fn from_fn(shape: &[usize], order: Order, mut value: impl FnMut() -> T) -> Self {
        let layout = layout(shape, order);
        let mut buffer = vec![poison(); layout.span() + 20];
        layout.offsets().for_each(|offset| buffer[offset] = value());
        Self { buffer, layout }
    }

    fn whole(shape: &[usize], order: Order, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut part = || f64::from(random.i8(-4..=4));
        Self::from_fn(shape, order, || T::from_c64(c64::new(part(), part())))
    }

    fn view(&self) -> TensorView<'_, T> {
        TensorView::from_layout(&self.buffer[..], self.layout).unwrap()
    }

    fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut::from_layout(&mut self.buffer[..], self.layout).unwrap()
    }

    /// The elements in row-major order, after checking that the poison is intact.
    fn values(&self) -> Vec<T> {
        let mut rest = self.buffer.clone();
        let take = |offset: usize| std::mem::replace(&mut rest[offset], poison());
        let values = self.layout.offsets().map(take).collect();
        let intact = |x: &T| bytemuck::bytes_of(x) == bytemuck::bytes_of(&poison::<T>());
        assert!(rest.iter().all(intact), "written outside the view");
        values
    }
}

fn model<T: Element>(function: Map, [a, b, c]: [T; 3]) -> c64 {
    let quotient = a.widen().over(b.widen()).to_c64();
    let [a, b, c] = [a, b, c].map(T::to_c64);
    let truth = |holds: bool| c64::from(f64::from(u8::from(holds)));
    match function {
        Map::Abs => a.magnitude().into(),
        Map::Sqrt => a.re.sqrt().into(),
        Map::Exp => a.re.exp().into(),
        Map::Conj => Element::conj(a),
        Map::Add => a + b,
        Map::Sub => a - b,
        Map::Mul => a * b,
        Map::Div => quotient,
        Map::Min => a.re.min(b.re).into(),
        Map::Max => a.re.max(b.re).into(),
        Map::Less => truth(a.re < b.re),
        Map::LessOrEqual => truth(a.re <= b.re),
        Map::Equal => truth(a == b),
        Map::NotEqual => truth(a != b),
        Map::Select if a == c64::ZERO => c,
        Map::Select => b,
        Map::Silu => (a.re / (1.0 + (-a.re).exp())).into(),
        Map::GeluTanh => (a.re / (1.0 + (-gelu_exponent(a.re)).exp())).into(),
        _ => panic!("{function} has no model"),
    }
}

fn gelu_exponent(x: f64) -> f64 {
    (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))
}

/// Whether `found` is within this many `epsilons`.
fn is_close<T: Element>(found: T, expected: c64, epsilons: f64) -> bool {
    let (found, expected) = (found.to_c64(), T::from_c64(expected).to_c64());
    let tolerance = epsilons * T::DTYPE.epsilon() * expected.magnitude();
    found == expected
        || (found - expected).magnitude() <= tolerance
        || found.is_nan() && expected.is_nan()
}

for_each_type!(maps, reductions, solver_operations);

fn maps<T: Element>() {
    let pool = ThreadPool::new(3).unwrap();
    let check = |function: Map, shape: &[usize], orders: [Order; 2]| {
        let a = Tensor::<T>::whole(shape, orders[0], 1);
        let b = Tensor::<T>::whole(&shape[shape.len().min(1)..], orders[1], 2);
        let mut column = shape.to_vec();
        column.iter_mut().skip(1).for_each(|size| *size = 1);
        let c = Tensor::<T>::whole(&column, orders[0], 3);
        let inputs = [a.view(), b.view(), c.view()];
        let [all_a, all_b, all_c] = inputs.map(|x| x.broadcast(shape).unwrap());
        let inputs = &inputs[..function.inputs()];

        let mut out = Tensor::<T>::from_fn(shape, orders[1], poison);
        vector::map(out.view_mut(), function, inputs, &pool).unwrap();
        let mut in_place = Tensor::<T>::whole(shape, orders[0], 1);
        vector::map_in_place(in_place.view_mut(), function, &inputs[1..], &pool).unwrap();
        for found in [out.values(), in_place.values()] {
            let inputs = all_a.iter().zip(all_b.iter()).zip(all_c.iter());
            for (((a, b), c), found) in inputs.zip(found) {
                // An exponential magnifies the error of its argument.
                let epsilons = match function {
                    Map::GeluTanh => 2.0 + 2.0 * gelu_exponent(a.to_f64()).min(0.0).abs(),
                    _ => 2.0,
                };
                assert!(
                    is_close(found, model(function, [a, b, c]), epsilons),
                    "{function} of {a}, {b}, {c} gave {found} in {shape:?} {orders:?}"
                );
            }
        }
    };
    for &function in Map::ALL {
        if function.check(function.inputs(), T::DTYPE).is_ok() {
            check(function, &[3, 70], [Order::Packed; 2]);
        }
    }
    for shape in SHAPES {
        for (first, second) in ORDERS
            .into_iter()
            .flat_map(|first| ORDERS.map(|second| (first, second)))
        {
            check(Map::Select, shape, [first, second]);
        }
    }
}

fn reductions<T: Element>() {
    let pool = ThreadPool::new(3).unwrap();
    let check = |reduction: Reduction, x: &Tensor<T>, axis: usize, order: Order| {
        let mut axes: Vec<_> = (0..x.layout.rank())
            .filter(|&other| other != axis)
            .collect();
        let shape: Vec<_> = axes.iter().map(|&axis| x.layout.shape()[axis]).collect();
        let mut out = Tensor::<T::Acc>::from_fn(&shape, order, poison);
        let outcome = vector::reduce(out.view_mut(), reduction, x.view(), axis, &pool);
        let length = x.layout.shape()[axis];
        assert_eq!(outcome, reduction.check(length, T::DTYPE));
        axes.push(axis);
        let terms: Vec<_> = x
            .view()
            .permuted(axes)
            .unwrap()
            .iter()
            .map(T::to_c64)
            .collect();
        for (nth, found) in out
            .values()
            .into_iter()
            .enumerate()
            .filter(|_| outcome.is_ok())
        {
            let terms = terms[nth * length..][..length].iter();
            let expected = match reduction {
                Reduction::Min => terms.map(|x| x.re).fold(f64::MAX, f64::min).into(),
                Reduction::Max => terms.map(|x| x.re).fold(f64::MIN, f64::max).into(),
                _ => terms.sum::<c64>(),
            };
            assert_eq!(
                found.to_c64(),
                expected,
                "{reduction} along {axis} of {:?}",
                x.layout
            );
        }
    };
    for shape in SHAPES.into_iter().chain([&[33_000, 2][..], &[9000, 9]]) {
        for (nth, order) in ORDERS.into_iter().enumerate() {
            let x = Tensor::<T>::whole(shape, order, 1);
            for axis in 0..shape.len() {
                for &reduction in Reduction::ALL {
                    check(reduction, &x, axis, ORDERS[(nth + axis) % 4]);
                }
            }
        }
    }
}

fn solver_operations<T: Element>() {
    let pool = &ThreadPool::new(3).unwrap();
    let [two, three] = [2.0, 3.0].map(T::Acc::from_f64);
    for shape in SHAPES {
        for (nth, order) in ORDERS.into_iter().enumerate() {
            let x = Tensor::<T>::whole(shape, ORDERS[nth / 2], 1);
            let mut y = Tensor::<T>::whole(shape, order, 2);
            let widened = |x: &Tensor<T>| x.values().into_iter().map(T::to_c64);
            let pairs: Vec<_> = widened(&x).zip(widened(&y)).collect();
            let total =
                |term: fn(c64, c64) -> c64| pairs.iter().map(|&(x, y)| term(x, y)).sum::<c64>();
            let (left, right) = (x.view(), y.view());
            assert_eq!(strided::sum(right, pool).to_c64(), total(|_, y| y));
            assert_eq!(
                strided::dot(left, right, pool).unwrap().to_c64(),
                total(|x, y| x * y)
            );
            let inner = strided::dot_conjugated(left, right, pool).unwrap();
            assert_eq!(inner.to_c64(), total(|x, y| Element::conj(x) * y));
            let norm = total(|_, y| y.norm_sqr().into()).re.sqrt();
            assert!((strided::norm(right, pool) - norm).abs() <= 1e-10 * norm);

            let holds = |y: &Tensor<T>, rule: fn(c64, c64) -> c64| {
                widened(y).eq(pairs.iter().map(|&(x, y)| rule(x, y)))
            };
            strided::axpby(y.view_mut(), two, x.view(), three, pool).unwrap();
            strided::scale(y.view_mut(), two, pool);
            assert!(holds(&y, |x, y| 4.0 * x + 6.0 * y));
            strided::fill(y.view_mut(), T::ONE, pool);
            assert!(holds(&y, |_, _| c64::ONE));
            strided::fill(y.view_mut(), poison(), pool);
            strided::axpby(y.view_mut(), two, x.view(), Element::ZERO, pool).unwrap();
            assert!(holds(&y, |x, _| 2.0 * x));
            strided::cast(y.view_mut(), x.view(), pool).unwrap();
            assert!(holds(&y, |x, _| x));
        }
    }
}

#[test]
fn every_cast_rounds_once() {
    fn check<T: Element, U: Element>() {
        // Each of the first three lies just above a tie of some narrower type.
        let whole = [
            (1 << 60) + (1 << 36) + 1,
            2049 << 14 | 1,
            (1 << 24) + (1 << 16) + 1,
            -300,
        ];
        let parts = [
            c64::new(2.5, 1.0),
            c64::new(1.0 + 0.5f64.powi(11) + 1e-12, -0.1),
        ];
        let values: Vec<_> = whole
            .map(T::from_i64)
            .into_iter()
            .chain(parts.map(T::from_c64))
            .collect();
        let x: Vec<_> = values.into_iter().cycle().take(2 * 601).collect();
        let x = TensorView::new(&x[..], [2, 601])
            .finish()
            .unwrap()
            .transposed();
        let mut y = vec![U::ZERO; 2 * 601];
        let out = TensorViewMut::new(&mut y[..], [601, 2]).finish().unwrap();
        strided::cast(out, x, &Serial).unwrap();
        assert!(
            x.iter().map(T::cast::<U>).eq(y),
            "{} to {}",
            T::DTYPE,
            U::DTYPE
        );
    }
    for &from in DType::ALL {
        for &to in DType::ALL {
            with_dtype!(from, T => with_dtype!(to, U => check::<T, U>()));
        }
    }
}

fn flat<T: Element>(x: &[T]) -> TensorView<'_, T> {
    TensorView::new(x, [x.len()]).finish().unwrap()
}

fn mapped<T: Element>(function: Map, inputs: &[&[T]]) -> Vec<T> {
    let (mut y, length) = (inputs[0].to_vec(), inputs[0].len());
    let inputs: Vec<_> = inputs.iter().map(|x| flat(x)).collect();
    let out = TensorViewMut::new(&mut y[..], [length]).finish().unwrap();
    vector::map(out, function, &inputs, &Serial).unwrap();
    y
}

fn reduced(reduction: Reduction, x: TensorView<'_, f32>, executor: &dyn Executor) -> Vec<f32> {
    let mut y = vec![0.0; x.shape()[1]];
    let out = TensorViewMut::new(&mut y[..], [x.shape()[1]])
        .finish()
        .unwrap();
    vector::reduce(out, reduction, x, 0, executor).unwrap();
    y
}

#[test]
fn the_exponential_is_accurate_over_its_whole_range() {
    fn check<T: Element>(limit: f64, smallest: f64) {
        let steps = (-20_000..=20_000).map(|step| f64::from(step) / 20_000.0 * limit);
        let extremes = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -1e30];
        let x: Vec<_> = steps.chain(extremes).map(T::from_f64).collect();
        for (x, found) in x.iter().zip(mapped(Map::Exp, &[&x])) {
            let expected = x.to_f64().exp();
            let is_subnormal_neighbour = (found.to_f64() - expected).abs() <= smallest;
            assert!(
                is_close(found, expected.into(), 2.0) || is_subnormal_neighbour,
                "exp({x}) = {found}"
            );
        }
    }
    check::<f32>(110.0, f32::from_bits(1).into());
    check::<f64>(760.0, f64::from_bits(1));
}

#[test]
fn a_nan_wins_minima_and_maxima_and_fails_comparisons() {
    let inputs: [&[f32]; 2] = [&[f32::NAN, 1.0], &[1.0, f32::NAN]];
    for function in [Map::Min, Map::Max] {
        assert!(mapped(function, &inputs).iter().all(|x| x.is_nan()));
    }
    for function in [Map::Less, Map::LessOrEqual, Map::Equal] {
        assert_eq!(mapped(function, &inputs), [0.0; 2]);
    }
    assert_eq!(mapped(Map::NotEqual, &inputs), [1.0; 2]);

    // Column `j` has its NaN in row `j`.
    let x: Vec<_> = (0..40 * 40)
        .map(|nth| if nth % 41 == 0 { f32::NAN } else { 1.0 })
        .collect();
    let x = flat(&x).reshaped([40, 40]).unwrap();
    for x in [x, x.transposed()] {
        for reduction in [Reduction::Min, Reduction::Max] {
            assert!(reduced(reduction, x, &Serial).iter().all(|x| x.is_nan()));
        }
    }
}

#[test]
fn long_reductions_keep_their_digits() {
    const LENGTH: usize = 40_000_000;
    let pool = &ThreadPool::new(2).unwrap();
    let is_near = |found: f64, expected: f64| (found / expected - 1.0).abs() < 1e-5;
    let x = vec![0.1f32; LENGTH];
    assert!(is_near(vector::sum(&x, pool).into(), 4e6));
    assert!(is_near(vector::dot(&x, &x, pool).unwrap().into(), 4e5));
    assert!(is_near(vector::norm(&x, pool), 4e5f64.sqrt()));
    assert!(is_near(vector::abs_sum(&x, pool), 4e6));
    let repeated = flat(&x[..1]).broadcast([LENGTH]).unwrap();
    assert!(is_near(strided::sum(repeated, pool).into(), 4e6));
    for columns in [1, 2, 8] {
        let x = flat(&x).reshaped([LENGTH / columns, columns]).unwrap();
        for sum in reduced(Reduction::Sum, x, pool) {
            assert!(is_near(sum.into(), 4e6 / columns as f64));
        }
    }
}

#[test]
fn threads_do_not_change_a_reduction() {
    let (mut random, pool) = (fastrand::Rng::with_seed(1), ThreadPool::new(5).unwrap());
    let x: Vec<f32> = (0..600_000).map(|_| random.f32() - 0.5).collect();
    for columns in [2, 20, 300, 30_000] {
        let x = flat(&x).reshaped([x.len() / columns, columns]).unwrap();
        for x in [x, x.transposed()] {
            assert_eq!(
                reduced(Reduction::Sum, x, &pool),
                reduced(Reduction::Sum, x, &Serial)
            );
        }
    }
}

#[test]
fn rows_are_gathered() {
    fn check<T: Element, I: Element>(shape: &[usize], row: &[usize], order: Order) {
        let mut random = fastrand::Rng::with_seed(1);
        let table = Tensor::<T>::whole(&[&[5], row].concat(), order, 2);
        let indices = Tensor::from_fn(shape, order, || I::from_i64(random.i64(0..5)));
        let mut out = Tensor::from_fn(&[shape, row].concat(), Order::Padded, poison);
        let pool = ThreadPool::new(3).unwrap();
        vector::gather_rows(out.view_mut(), table.view(), indices.view(), &pool).unwrap();
        let row = |index: I| {
            table
                .view()
                .select(0, index.to_i64() as usize)
                .unwrap()
                .iter()
                .collect::<Vec<_>>()
        };
        assert!(indices.values().into_iter().flat_map(row).eq(out.values()));
    }
    for order in ORDERS {
        check::<f32, i32>(&[30, 7], &[400], order);
        check::<f16, i64>(&[9], &[3, 20], order);
        check::<c32, i64>(&[2, 3], &[], order);
        check::<i8, i32>(&[], &[40_000], order);
        check::<f32, i32>(&[0], &[4], order);
    }
}

#[test]
fn bad_arguments_are_refused_and_leave_the_output_alone() {
    let (x, mut y) = (
        flat(&[1, 2, 3]),
        Tensor::<i32>::from_fn(&[2], Order::Packed, || 7),
    );
    let refusals = [
        vector::gather_rows(y.view_mut(), x, flat(&[0, 3]), &Serial),
        vector::gather_rows(y.view_mut(), x, flat(&[1, -1i64]), &Serial),
        vector::gather_rows(y.view_mut(), x, flat(&[0.0f32; 2]), &Serial),
        vector::gather_rows(y.view_mut(), x, flat(&[0]), &Serial),
        vector::map(y.view_mut(), Map::Abs, &[x], &Serial),
        vector::map(y.view_mut(), Map::Add, &[x], &Serial),
        vector::map_in_place(y.view_mut(), Map::Exp, &[], &Serial),
        vector::reduce(y.view_mut(), Reduction::Sum, x, 1, &Serial),
        vector::reduce(y.view_mut(), Reduction::Sum, x, 0, &Serial),
    ];
    let messages = refusals.map(|refusal| Error::to_string(&refusal.unwrap_err()));
    insta::assert_snapshot!(messages.join("\n"), @"
    there is no row 3 in a table of 3 rows
    there is no row -1 in a table of 3 rows
    indexing is not defined for f32
    expected shape 1, found 2
    shape 3 does not broadcast to 2
    add takes 2 inputs, not 1
    exp is not defined for i32
    there is no axis 1 in a tensor of rank 1
    expected shape scalar, found 2
    ");
    assert_eq!(y.values(), [7; 2]);
}
