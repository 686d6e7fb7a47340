//! Sums, element-wise products, scalings and transposes of sparse matrices, against the CPU's.

use tilewise_core::{Scalar, Serial, Tensor};
use tilewise_sparse::{Csr, SparseTensor, generate, ops};
use tilewise_vulkan::{Device, DeviceEpilogue, Error};

use crate::sparse_checks::{from_rows, transposed};
use crate::support::{device, device_with, own_device};

/// The pattern of `matrix` with small integers, whose sums are exact in any order.
fn integers<T: Scalar>(mut matrix: Csr<T>) -> Csr<T> {
    for (entry, value) in matrix.values_mut().iter_mut().enumerate() {
        *value = T::from_f64((entry % 7) as f64 - 2.0);
    }
    matrix
}

/// Pairs of one shape: skewed rows, one very long row, disjoint patterns, and no entries at all.
fn pairs<T: Scalar>() -> Vec<[Csr<T>; 2]> {
    let wide = |step| from_rows((3, 70_001), |row| (row..[9, 70_001, 2][row]).step_by(step));
    let column = |column| from_rows((40, 2), |_| [column]);
    let nothing = |shape| from_rows(shape, |_| 0..0);
    let pairs = [
        [1, 2].map(|seed| generate::rmat(9, 8, seed).unwrap()),
        [wide(1), wide(3)],
        [column(1), column(0)],
        [nothing((40, 2)), column(0)],
        [from_rows((5, 1), |row| 0..row % 2), nothing((5, 1))],
        [nothing((0, 3)), nothing((0, 3))],
        [nothing((3, 0)), nothing((3, 0))],
    ];
    pairs.map(|pair| pair.map(integers)).into()
}

fn check_combinations<T: Scalar>(device: &Device, [a, b]: &[Csr<T>; 2]) {
    let [left, right] = [a, b].map(|matrix| device.upload_sparse(matrix).unwrap());
    let (alpha, beta) = (T::from_f64(2.0), T::from_f64(-3.0));
    for (b, right) in [(b, &right), (a, &left)] {
        let sum = left.add_scaled(alpha, right, beta).unwrap();
        let expected = ops::add_scaled(alpha, a, beta, b, &Serial).unwrap();
        assert!(sum.to_host().unwrap() == expected, "{sum:?}");
        let product = left.mul(right).unwrap();
        let expected = ops::mul(a, b, &Serial).unwrap();
        assert!(product.to_host().unwrap() == expected, "{product:?}");
    }
}

fn check_lines<T: Scalar>(device: &Device, a: &Csr<T>) {
    let (mut matrix, (rows, columns)) = (device.upload_sparse(a).unwrap(), a.shape());
    assert!(matrix.transposed().unwrap().to_host().unwrap() == transposed(a));

    let factor = |index: usize| T::from_f64((index % 3 + 1) as f64);
    let factors = |count| Tensor::from_fn([count], |[index]| factor(index)).unwrap();
    let [by_row, by_column] =
        [2 * rows, columns].map(|count| device.upload(&factors(count)).unwrap());
    matrix
        .scale_rows(by_row.view().stepped(0, 2).unwrap())
        .unwrap();
    matrix.scale_columns(&by_column).unwrap();
    let (mut values, mut sums) = (Vec::new(), [vec![T::ZERO; rows], vec![T::ZERO; columns]]);
    for (row, column, value) in a.entries() {
        let value = value.times(factor(2 * row)).times(factor(column));
        sums[0][row] = sums[0][row].plus(value);
        sums[1][column] = sums[1][column].plus(value);
        values.push(value);
    }
    assert!(matrix.to_host().unwrap().values() == values, "{matrix:?}");
    let found = [matrix.row_sums(), matrix.column_sums()];
    let found = found.map(|sums| sums.unwrap().to_host().unwrap().into_vec());
    assert!(found == sums, "{matrix:?}");
}

#[test]
fn matrices_are_added_and_multiplied_element_by_element() {
    let Some(device) = device() else { return };
    for pair in pairs::<f32>() {
        check_combinations(device, &pair);
    }
}

#[test]
fn rows_and_columns_are_scaled_summed_and_swapped() {
    let Some(device) = device() else { return };
    for [a, b] in pairs::<f32>() {
        check_lines(device, &a);
        check_lines(device, &transposed(&b));
    }
}

#[test]
fn an_infinity_stays_in_its_own_row() {
    let Some(device) = device() else { return };
    let mut a = from_rows::<f32, _>((3, 100), |_| 0..100);
    a.values_mut().fill(1.0);
    a.values_mut()[100] = f32::INFINITY;
    let sums = device.upload_sparse(&a).unwrap().row_sums().unwrap();
    assert_eq!(
        sums.to_host().unwrap().as_slice(),
        [100.0, f32::INFINITY, 100.0]
    );
}

#[test]
fn operators_work_in_f64_and_cast_to_it() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    let pair = pairs::<f64>().swap_remove(0);
    check_combinations(device, &pair);
    check_lines(device, &pair[0]);

    let host = generate::stencil::<f64, u32>(4, 1).unwrap();
    let a = device.upload_sparse(&host).unwrap();
    let rounded = a.cast::<f32>().unwrap().cast::<f64>().unwrap();
    let expected = host.values().iter().map(|&value| f64::from(value as f32));
    assert_eq!(
        rounded.to_host().unwrap().values(),
        expected.collect::<Vec<_>>()
    );
    // Only matrices that share their pattern can be combined in a recording.
    device.record(|| a.mul(&rounded).map(drop)).unwrap();
}

#[test]
fn only_two_patterns_make_the_host_wait() {
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let host = generate::stencil::<f32, u32>(4, 1).unwrap();
    let [mut a, stranger] = [(); 2].map(|()| device.upload_sparse(&host).unwrap());
    let (x, mut y) = (device.zeros([64]).unwrap(), device.zeros([64]).unwrap());
    let waits = device.statistics().waits;
    a.scale_rows(&a.column_sums().unwrap()).unwrap();
    let transposed = a.add_scaled(1.0, &a, 1.0).unwrap().transposed().unwrap();
    transposed.row_sums().unwrap();
    assert_eq!(device.statistics().waits, waits);

    let plain = DeviceEpilogue::new();
    let product = || device.spmm(&mut y, &transposed, &x, &plain).map(drop);
    device.record(product).unwrap();
    let recorded = device.record(|| a.mul(&stranger).map(drop));
    assert!(matches!(recorded, Err(Error::Recording { .. })));
}

#[test]
fn wrong_shapes_are_errors() {
    let Some(device) = device() else { return };
    let mut a = (device.upload_sparse(&from_rows::<f32, _>((4, 6), |row| row..6))).unwrap();
    let messages = [
        a.mul(&a.transposed().unwrap()).unwrap_err(),
        a.scale_rows(&device.zeros([6]).unwrap()).unwrap_err(),
    ];
    assert_eq!(
        messages.map(|error| error.to_string()),
        ["expected shape 4×6, found 6×4", "expected shape 4, found 6"]
    );
}
