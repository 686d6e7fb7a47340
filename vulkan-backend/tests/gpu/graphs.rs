//! Products over semirings and triangular solves, through the dispatcher, against the CPU's kernels.

use tilewise_core::{Element, MatrixView, MatrixViewMut, Serial, Tensor};
use tilewise_sparse::dispatch::{DispatchError, Operand, Scope, ops};
use tilewise_sparse::semiring::{self, Factor, Mask, Ordered, Semiring};
use tilewise_sparse::{Csr, KernelDispatcher, SparseOptions, SparseTensor, Triangle};
use tilewise_vulkan::{Device, DeviceEpilogue, DevicePlanner, DeviceSparseOptions, Error};

use crate::sparse_checks::from_rows;
use crate::support::{device, device_with, dispatcher, own_device, poisoned};

/// Small whole numbers, whose sums are exact, with a few values that are not finite among them.
fn draws<T: Element>(seed: u64, odd_ones: bool) -> impl FnMut() -> T {
    let mut random = fastrand::Rng::with_seed(seed);
    move || match random.usize(..2000) {
        odd @ ..3 if odd_ones && !T::DTYPE.is_integer() => {
            T::from_f64([f64::NAN, f64::INFINITY, f64::NEG_INFINITY][odd])
        }
        _ => T::from_f64(random.i8(-3..=3).into()),
    }
}

/// Empty rows and columns, short ones, and every `full`-th one nearly full.
fn skewed<T: Element>(shape: (usize, usize), full: usize, seed: u64) -> Csr<T> {
    let pattern: Csr<T> = from_rows(shape, |row| {
        let mut random = fastrand::Rng::with_seed(seed + row as u64);
        (0..shape.1).filter(move |column| {
            let chance = if row % full == 0 || column % full == 0 {
                95
            } else {
                1
            };
            row % 7 != 3 && column % 11 != 5 && random.u8(..100) < chance
        })
    });
    let mut draw = draws(seed, true);
    pattern.map(|_| draw()).unwrap()
}

#[track_caller]
fn assert_same<T: Element>(found: &[T], expected: &[T], what: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{what:?}");
    for (nth, (x, y)) in found.iter().zip(expected).enumerate() {
        let both_nan = x.to_f64().is_nan() && y.to_f64().is_nan();
        assert!(
            x == y || both_nan,
            "{what:?}: element {nth} is {x}, not {y}"
        );
    }
}

fn check_semirings<T: Ordered>(device: &Device, [m, k, n]: [usize; 3]) {
    let multiply = ops::SEMIRING_MATMUL.handle(&dispatcher(device)).unwrap();
    let (a, b, mask) = (
        skewed::<T>((m, k), 40, 1),
        skewed::<T>((k, n), 50, 2),
        skewed::<f32>((m, n), 4, 3),
    );
    let mut draw = draws::<T>(4, true);
    let dense = Tensor::from_fn([k, n], |_| draw()).unwrap();
    let on_device = [&a, &b].map(|matrix| device.upload_sparse(matrix).unwrap());
    let (device_dense, device_mask) = (
        device.upload(&dense).unwrap(),
        device.upload_sparse(&mask).unwrap(),
    );
    let (pattern, options) = (mask.pattern().view(), SparseOptions::new());
    for &semiring in Semiring::ALL {
        for mask in [Mask::All, Mask::Within(pattern), Mask::Outside(pattern)] {
            let operand = (!matches!(mask, Mask::All)).then_some(&device_mask as &dyn Operand);
            let run = |b: &dyn Operand, kernel| {
                let is_complemented = matches!(mask, Mask::Outside(_));
                let arguments = (
                    &on_device[0] as _,
                    b,
                    semiring,
                    operand,
                    is_complemented,
                    kernel,
                );
                multiply.call(&Scope::new(), arguments).unwrap()
            };
            let (left, right) = (Factor::matrix(&a), Factor::matrix(&b));
            let plan = KernelDispatcher::plan_semiring(&semiring, left, right, mask, options);
            let expected = plan.unwrap().run(&Serial).unwrap();
            for kernel in ["dots", "symbolic"] {
                let found = run(&on_device[1], Some(kernel)).into_csr::<T>().unwrap();
                assert!(
                    found.pattern() == expected.pattern(),
                    "{semiring} by {kernel}"
                );
                assert_same(found.values(), expected.values(), (semiring, kernel));
            }

            let mut expected = vec![T::ZERO; m * n];
            let c = MatrixViewMut::row_major(&mut expected[..], m, n).unwrap();
            semiring::spmm(&semiring, c, left, dense.matrix().unwrap(), mask, options).unwrap();
            let found = run(&device_dense, None).into_tensor::<T>().unwrap();
            assert_same(found.as_slice(), &expected, semiring);
        }
    }
}

#[test]
fn every_semiring_mask_and_kernel_agrees_with_the_cpu() {
    let Some(device) = device() else { return };
    // The full rows are long enough for the second launch, with few dense columns and with many.
    for size in [
        [90, 1500, 3],
        [45, 2600, 60],
        [1, 70, 300],
        [0, 5, 4],
        [4, 0, 5],
    ] {
        check_semirings::<f32>(device, size);
        check_semirings::<i32>(device, size);
    }
}

#[test]
fn integers_are_exact_or_an_error_as_on_the_cpu() {
    const VALUES: [i32; 8] = [i32::MIN, i32::MIN + 1, -46_341, -1, 0, 1, 46_341, i32::MAX];
    let Some(device) = device() else { return };
    let multiply = ops::SEMIRING_MATMUL.handle(&dispatcher(device)).unwrap();
    let row = |values: &[i32]| {
        let pattern = from_rows::<i32, _>((1, values.len()), |_| 0..values.len());
        pattern.with_values(values.to_vec()).unwrap()
    };
    let dot = |semiring, a: &[i32], b: &[i32]| {
        let a = device.upload_sparse(&row(a)).unwrap();
        let b = Tensor::from_vec(b.to_vec(), [b.len()]).unwrap();
        let arguments = (
            &a as _,
            &device.upload(&b).unwrap() as _,
            semiring,
            None,
            false,
            None,
        );
        let c = multiply.call(&Scope::new(), arguments);
        c.map(|c| c.into_tensor::<i32>().unwrap().as_slice()[0])
    };
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for &semiring in Semiring::ALL.iter().cycle().take(400) {
        let [a, b] = [(); 2].map(|()| [(); 2].map(|()| random.choice(VALUES).unwrap()));
        let (mut expected, left) = ([0], row(&a));
        let outcome = semiring::spmm(
            &semiring,
            MatrixViewMut::column_vector(&mut expected[..]),
            Factor::matrix(&left),
            MatrixView::column_vector(&b[..]),
            Mask::All,
            SparseOptions::new(),
        );
        let found = dot(semiring, &a, &b);
        refused += usize::from(matches!(found, Err(DispatchError::Overflow { .. })));
        let expected = outcome.ok().map(|_| expected[0]);
        assert_eq!(found.ok(), expected, "{semiring} of {a:?} and {b:?}");
    }
    assert!(refused > 50, "{refused}");

    // In 64 bits, the first sum would wrap to zero. The second leaves that range and comes back.
    let [least, most] = [i32::MIN, i32::MAX];
    assert!(dot(Semiring::PlusTimes, &[least; 4], &[least; 4]).is_err());
    let b = [[most; 900], [-most; 900]].concat();
    assert_eq!(dot(Semiring::PlusTimes, &[most; 1800], &b).unwrap(), 0);
}

#[test]
fn the_devices_own_methods_refuse_sparse_integers() {
    let Some(device) = device() else { return };
    let host = skewed::<i32>((9, 9), 4, 1);
    let a = device.upload_sparse(&host).unwrap();
    let twice = a.transposed().unwrap().transposed().unwrap();
    assert_eq!(twice.to_host().unwrap(), host);
    let [mut y, x] = [(); 2].map(|()| device.zeros::<i32>([9]).unwrap());
    let outcomes = [
        device.spmm(&mut y, &a, &x, &DeviceEpilogue::new()).err(),
        KernelDispatcher::plan_device_spmm(&a, 1, DeviceSparseOptions::new()).err(),
        device.spgemm(&a, &a).err(),
        a.cast::<f32>().err(),
        a.row_sums().err(),
    ];
    for outcome in outcomes {
        assert!(
            matches!(outcome, Some(Error::UnsupportedType { .. })),
            "{outcome:?}"
        );
    }
}

/// The solution is of whole numbers and the pivots are powers of two, so every step is exact.
fn check_solves<T: Ordered>(device: &Device, pattern: &Csr<T>, columns: usize) {
    let (order, mut draw) = (pattern.shape().0, draws::<T>(1, false));
    let pivot = |row: usize| T::from_f64([-2.0, 1.0, 4.0][row % 3]);
    let values = pattern
        .entries()
        .map(|(i, j, _)| if i == j { pivot(i) } else { draw() });
    let a: Csr<T> = pattern
        .pattern()
        .clone()
        .with_values(values.collect())
        .unwrap();
    let x = Tensor::from_fn([order, columns], |_| draw()).unwrap();
    let (solve, matrix) = (
        ops::SOLVE.handle(&dispatcher(device)).unwrap(),
        device.upload_sparse(&a).unwrap(),
    );
    for &triangle in Triangle::ALL {
        let mut b = Tensor::<T>::zeros([order, columns]).unwrap();
        for (i, j, value) in a
            .entries()
            .filter(|&(i, j, _)| i == j || (j < i) == triangle.is_lower())
        {
            let value = if i == j && triangle.has_unit_diagonal() {
                T::ONE
            } else {
                value
            };
            let (sums, known) = (
                &mut b.as_mut_slice()[i * columns..],
                &x.as_slice()[j * columns..][..columns],
            );
            sums.iter_mut()
                .zip(known)
                .for_each(|(sum, &x)| *sum = sum.plus(value.times(x)));
        }
        let (b, mut found) = (
            device.upload(&b).unwrap(),
            poisoned::<T>(device, [columns, order]),
        );
        let arguments = (
            &mut found.view_mut().transposed() as _,
            &matrix as _,
            &b as _,
            triangle,
        );
        solve.call(&Scope::new(), arguments).unwrap();
        let found: Vec<_> = found
            .to_host()
            .unwrap()
            .view()
            .transposed()
            .iter()
            .collect();
        assert_same(&found, x.as_slice(), triangle);
    }
}

/// Chains of narrow levels at both ends, wide levels between them, and a full row at each end.
fn mixed_levels<T: Element>(order: usize) -> Csr<T> {
    from_rows((order, order), |row| {
        (0..order).filter(move |&column| match row.abs_diff(column) {
            0 => true,
            _ if row == 0 || row == order - 1 => true,
            apart if row < 100 || row > order - 100 => apart < 20,
            apart => apart % 1201 == 0,
        })
    })
}

#[test]
fn solves_take_wide_and_narrow_levels() {
    let Some(device) = device() else { return };
    for (order, columns) in [(3800, 1), (1500, 5), (200, 0)] {
        check_solves::<f32>(device, &mixed_levels(order), columns);
    }
}

/// A wide triangle with a few levels, which the device finds by itself.
#[test]
fn few_levels_are_found_without_fetching_the_matrix() {
    const ORDER: usize = 20_000;
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let a = from_rows::<f32, _>((ORDER, ORDER), |row| {
        let near = [
            row.wrapping_sub(1999),
            row.wrapping_sub(700),
            row,
            row + 700,
            row + 1999,
        ];
        near.into_iter().filter(|&column| column < ORDER)
    });
    check_solves(&device, &a, 2);

    let plan = ops::SOLVE_PLAN.handle(&dispatcher(&device)).unwrap();
    let planned = |a: &Csr<f32>, triangle| {
        plan.call(&Scope::new(), (&device.upload_sparse(a).unwrap(), triangle))
    };
    let mut ones = a
        .with_values(vec![1.0; 5 * ORDER - 2 * (700 + 1999)])
        .unwrap();
    let before = device.statistics().launches;
    let choice = planned(&ones, Triangle::Upper)
        .unwrap()
        .choice()
        .to_string();
    assert!(choice.contains("29 levels"), "{choice}");
    assert!(device.statistics().launches - before >= 29);

    for row in [15_000, 9000] {
        let pivot = ones.offsets()[row] as usize + 2;
        ones.values_mut()[pivot] = 0.0;
    }
    let refusal = planned(&ones, Triangle::Lower).unwrap_err().to_string();
    assert!(
        refusal.contains("9000") && refusal.contains("zero"),
        "{refusal}"
    );
    assert!(planned(&ones, Triangle::UnitLower).is_ok());
}

#[test]
fn a_chain_of_levels_may_be_longer_than_a_drivers_loops() {
    const ORDER: usize = 70_000;
    let Some(device) = device() else { return };
    let chain = from_rows::<f32, _>((ORDER, ORDER), |row| row.saturating_sub(1)..=row);
    check_solves(device, &chain, 1);
}

#[test]
fn doubles_have_both_kernels() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check_semirings::<f64>(device, [50, 1500, 3]);
    check_solves::<f64>(device, &mixed_levels(1500), 2);
}
