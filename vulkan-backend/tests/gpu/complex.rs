//! Complex products and vector operations, against their definitions in `c64`.

use tilewise_core::{Element, Map, Reduction, Scalar, Tensor, TensorView, c32, c64};
use tilewise_sparse::{KernelDispatcher, SparseTensor};
use tilewise_vulkan::{
    Coefficient, Device, DeviceEpilogue, DevicePlanner, DeviceTensor, Error, GemmOptions,
};

use crate::sparse_checks::{forcing, from_rows};
use crate::support::{device, device_with};

const ALPHA: c64 = c64::new(0.5, -2.0);
const BETA: c64 = c64::new(-1.0, 0.25);

/// Both parts are spread evenly over (−1, 1).
fn random<T: Element>(shape: impl AsRef<[usize]>, seed: u64) -> Tensor<T> {
    let (mut tensor, mut random) = (
        Tensor::zeros(shape).unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    let mut part = || 2.0 * random.f64() - 1.0;
    tensor
        .as_mut_slice()
        .fill_with(|| T::from_c64(c64::new(part(), part())));
    tensor
}

fn wide<T: Element>(view: TensorView<'_, T>) -> Vec<c64> {
    view.iter().map(T::to_c64).collect()
}

/// Asserts agreement within the rounding of about this many `terms`, each of magnitude one.
#[track_caller]
fn assert_near<T: Element>(found: &Tensor<T>, expected: &[c64], terms: usize, what: &str) {
    assert_eq!(found.as_slice().len(), expected.len(), "{what}");
    for (found, expected) in wide(found.view()).into_iter().zip(expected) {
        let bound = 8.0 * T::DTYPE.epsilon() * (terms as f64 + expected.magnitude());
        assert!(
            (found - expected).magnitude() <= bound,
            "{what}: {found}, not {expected}"
        );
    }
}

/// `alpha · A·B + beta · old + bias` for one matrix, with a bias for each column.
fn expected<T: Element>(
    [a, b, old]: [TensorView<'_, T>; 3],
    bias: &[T],
    [alpha, beta]: [c64; 2],
) -> Vec<c64> {
    let (k, n) = (a.shape()[1], bias.len());
    let [a, b, old] = [a, b, old].map(wide);
    let entry = |(at, old): (usize, c64)| {
        let sum: c64 = (0..k).map(|p| a[at / n * k + p] * b[p * n + at % n]).sum();
        alpha * sum + beta * old + bias[at % n].to_c64()
    };
    old.into_iter().enumerate().map(entry).collect()
}

/// `flips` says which of A, B and C are stored transposed.
fn check_dense<T: Scalar>(
    device: &Device,
    [m, n, k]: [usize; 3],
    flips: [bool; 3],
    factors: [c64; 2],
) {
    let (shapes, bias) = ([[m, k], [k, n], [m, n]], random::<T>([n], 3));
    let host = [0, 1, 2].map(|nth| random::<T>(shapes[nth], nth as u64));
    let [a, b, mut c] = [0, 1, 2].map(|nth| {
        let view = host[nth].view();
        device
            .upload(if flips[nth] { view.transposed() } else { view })
            .unwrap()
    });
    let order = |nth: usize| if flips[nth] { [1, 0] } else { [0, 1] };
    let on_device = device.upload(&bias).unwrap();
    let [alpha, beta] = factors.map(T::from_c64);
    let epilogue = DeviceEpilogue::linear(alpha, beta).with_bias(&on_device);
    let [a, b] = [(&a, 0), (&b, 1)].map(|(x, nth)| x.view().permuted(order(nth)).unwrap());
    device
        .gemm(
            c.view_mut().permuted(order(2)).unwrap(),
            a,
            b,
            &epilogue,
            GemmOptions::new(),
        )
        .unwrap();

    let found = c.view().permuted(order(2)).unwrap().to_host().unwrap();
    let expected = expected(host.each_ref().map(Tensor::view), bias.as_slice(), factors);
    assert_near(
        &found,
        &expected,
        k,
        &format!("{m}×{n}×{k}, transposed {flips:?}"),
    );
}

#[test]
fn dense_products_take_any_layout_and_epilogue() {
    let Some(device) = device() else { return };
    let real = [c64::from(2.0), c64::from(-0.5)];
    for (size, flips, factors) in [
        ([37, 21, 30], [false; 3], real),
        ([37, 21, 30], [false, false, true], [ALPHA, BETA]),
        ([21, 37, 30], [true; 3], real),
        ([1, 70, 90], [false; 3], [ALPHA, c64::ZERO]),
        ([70, 1, 90], [false; 3], real),
        ([5, 4, 0], [false; 3], [ALPHA, BETA]),
        ([0, 4, 3], [false; 3], real),
    ] {
        check_dense::<c32>(device, size, flips, factors);
    }
}

#[test]
fn batches_broadcast_and_vectors_lose_their_axis() {
    let Some(device) = device() else { return };
    let (a, x) = (random::<c32>([2, 3, 5, 20], 1), random::<c32>([20], 2));
    let (mut y, zeros) = (
        device.allocate::<c32>([2, 3, 5]).unwrap(),
        Tensor::zeros([30, 1]).unwrap(),
    );
    let (left, right) = (device.upload(&a).unwrap(), device.upload(&x).unwrap());
    device
        .gemm(
            &mut y,
            &left,
            &right,
            &DeviceEpilogue::new(),
            GemmOptions::new(),
        )
        .unwrap();
    let views = [
        a.view().reshaped([30, 20]).unwrap(),
        x.view().reshaped([20, 1]).unwrap(),
        zeros.view(),
    ];
    assert_near(
        &y.to_host().unwrap(),
        &expected(views, &[c32::ZERO], [c64::ONE; 2]),
        20,
        "a batch",
    );
}

fn check_sparse<T: Scalar>(device: &Device, n: usize, kernels: &[&str]) {
    // The last row is long enough to be cut into segments.
    let pattern = from_rows::<T, _>((41, 3000), |row| {
        0..if row == 40 { 3000 } else { row / 2 % 9 * 2 }
    });
    let values = random::<T>([pattern.nnz()], 1).into_vec();
    let a = pattern.with_values(values).unwrap();
    let (b, old, bias) = (
        random::<T>([3000, n], 2),
        random::<T>([41, n], 3),
        random::<T>([n], 4),
    );
    let (matrix, dense, on_device) = (
        device.upload_sparse(&a).unwrap(),
        device.upload(&b).unwrap(),
        device.upload(&bias).unwrap(),
    );
    let full = a.to_dense().unwrap();
    let check =
        |factors: [c64; 2], run: &dyn Fn(&mut DeviceTensor<T>, &DeviceEpilogue<'_, T>), what| {
            let mut c = device.upload(&old).unwrap();
            run(
                &mut c,
                &DeviceEpilogue::linear(T::from_c64(factors[0]), T::from_c64(factors[1]))
                    .with_bias(&on_device),
            );
            let expected = expected(
                [full.view(), b.view(), old.view()],
                bias.as_slice(),
                factors,
            );
            assert_near(&c.to_host().unwrap(), &expected, 3000, what);
        };
    check(
        [ALPHA, BETA],
        &|c, epilogue| assert_ne!(device.spmm(c, &matrix, &dense, epilogue).unwrap(), ""),
        "no plan",
    );
    for kernel in kernels {
        let plan = KernelDispatcher::plan_device_spmm(&matrix, n, forcing(kernel)).unwrap();
        check(
            [c64::ONE; 2],
            &|c, epilogue| plan.run(c, &dense, epilogue).unwrap(),
            kernel,
        );
    }
    let padded = KernelDispatcher::plan_device_spmm(&matrix, n, forcing("dense"));
    assert!(matches!(padded, Err(Error::UnsupportedKernel { .. })));
    assert!(matches!(
        matrix.row_sums(),
        Err(Error::UnsupportedType { .. })
    ));
    assert!(matches!(
        device.spgemm(&matrix, &matrix.transposed().unwrap()),
        Err(Error::UnsupportedType { .. })
    ));
}

#[test]
fn sparse_products_are_right() {
    let Some(device) = device() else { return };
    check_sparse::<c32>(device, 1, &["rows", "binned"]);
    check_sparse::<c32>(device, 7, &["block"]);
}

fn check_vectors<T: Scalar>(device: &Device) {
    // The rows are padded on the device, so they have gaps.
    let (x, y) = (random::<T>([30, 21], 1), random::<T>([30, 21], 2));
    let (left, right, pairs) = (
        device.upload(&x).unwrap(),
        device.upload(&y).unwrap(),
        [&x, &y].map(|x| wide(x.view())),
    );
    let each = |rule: &dyn Fn(c64, c64) -> c64| {
        Vec::from_iter(pairs[0].iter().zip(&pairs[1]).map(|(&x, &y)| rule(x, y)))
    };
    type Rule<'a> = &'a dyn Fn(c64, c64) -> c64;
    let maps: [(Map, Rule<'_>); 5] = [
        (Map::Abs, &|x, _| x.magnitude().into()),
        (Map::Conj, &|x, _| x.conj()),
        (Map::Mul, &|x, y| x * y),
        (Map::Div, &|x, y| x / y),
        (Map::NotEqual, &|_, _| c64::ONE),
    ];
    let mut out = device.allocate::<T>([30, 21]).unwrap();
    for (map, rule) in maps {
        device
            .map(&mut out, map, &[left.view(), right.view()][..map.inputs()])
            .unwrap();
        assert_near(&out.to_host().unwrap(), &each(rule), 1, map.name());
    }

    let [mut sum, mut abs_sum, mut norm, mut dot] =
        [(); 4].map(|()| device.upload(&random::<T>([], 3)).unwrap());
    device.sum(&mut sum, &left).unwrap();
    device.abs_sum(&mut abs_sum, &left).unwrap();
    device.norm(&mut norm, &left).unwrap();
    device.dot(&mut dot, &left, &right).unwrap();
    let total = |rule: &dyn Fn(c64, c64) -> c64| each(rule).into_iter().sum::<c64>();
    let (length, inner) = (
        total(&|x, _| x.norm_sqr().into()).re.sqrt(),
        total(&|x, y| x.conj() * y),
    );
    let totals = [
        total(&|x, _| x),
        total(&|x, _| x.magnitude().into()),
        length.into(),
        inner,
    ];
    for (found, expected) in [&sum, &abs_sum, &norm, &dot].into_iter().zip(totals) {
        assert_near(&found.to_host().unwrap(), &[expected], 30, "a total");
    }

    device.copy(&mut out, &right).unwrap();
    device
        .axpby(
            &mut out,
            Coefficient::ratio(&dot, &norm).times(T::from_c64(ALPHA)),
            &left,
            T::from_c64(BETA),
        )
        .unwrap();
    assert_near(
        &out.to_host().unwrap(),
        &each(&|x, y| ALPHA * inner / length * x + BETA * y),
        30,
        "axpby",
    );

    let mut rows = device.allocate::<T>([30]).unwrap();
    device.reduce(&mut rows, Reduction::Sum, &left, 1).unwrap();
    let sums: Vec<c64> = pairs[0].chunks(21).map(|row| row.iter().sum()).collect();
    assert_near(&rows.to_host().unwrap(), &sums, 21, "row sums");
}

#[test]
fn vector_operations_are_right() {
    let Some(device) = device() else { return };
    check_vectors::<c32>(device);
}

#[test]
fn c64_has_all_that_c32_has() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check_dense::<c64>(device, [37, 21, 30], [false; 3], [ALPHA, BETA]);
    check_sparse::<c64>(device, 1, &[]);
    check_sparse::<c64>(device, 7, &[]);
    check_vectors::<c64>(device);
}
