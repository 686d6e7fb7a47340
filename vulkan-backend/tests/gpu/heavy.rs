//! SpGEMM on rows too heavy for one workgroup. The values are small integers, so sums are exact.

use tilewise_sparse::{Csr, KernelDispatcher};
use tilewise_vulkan::{DevicePlanner, DeviceSparseOptions};

use crate::support::device;

/// A matrix whose rows have the sorted `columns`, with values from 1 to 7.
fn integers<C: Iterator<Item = usize>>(
    shape: (usize, usize),
    columns: impl Fn(usize) -> C,
) -> Csr<f32> {
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for row in 0..shape.0 {
        indices.extend(columns(row).map(|column| column as u32));
        offsets.push(indices.len() as u32);
    }
    let values = (0..indices.len()).map(|entry| (entry % 7 + 1) as f32);
    let values = values.collect::<Vec<_>>();
    Csr::new(shape, offsets, indices, values).unwrap()
}

/// `a · b`, by a dense row of sums. They are positive, so a zero is an absent entry.
fn model(a: &Csr<f32>, b: &Csr<f32>) -> Csr<f32> {
    let (mut offsets, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
    for row in 0..a.shape().0 {
        let (mut sums, (inner, factors)) = (vec![0.0; b.shape().1], a.row(row).unwrap());
        for (&inner, factor) in inner.iter().zip(factors) {
            let (columns, terms) = b.row(inner as usize).unwrap();
            for (&column, term) in columns.iter().zip(terms) {
                sums[column as usize] += factor * term;
            }
        }
        for (column, sum) in (0..).zip(sums).filter(|&(_, sum)| sum > 0.0) {
            indices.push(column);
            values.push(sum);
        }
        offsets.push(indices.len() as u32);
    }
    Csr::new((a.shape().0, b.shape().1), offsets, indices, values).unwrap()
}

/// The matrix with its columns `gap` apart.
fn spread(matrix: &Csr<f32>, gap: u32) -> Csr<f32> {
    let shape = (matrix.shape().0, matrix.shape().1 * gap as usize);
    let indices = matrix.indices().iter().map(|column| column * gap).collect();
    let (offsets, values) = (matrix.offsets().to_vec(), matrix.values().to_vec());
    Csr::new(shape, offsets, indices, values).unwrap()
}

/// Multiplies `a` by `b` with its columns `gap` apart. If the plan is `reused`, it then also adds
/// the product of other values.
fn check(a: &Csr<f32>, b: &Csr<f32>, gap: u32, reused: bool) {
    let Some(device) = device() else { return };
    let mut expected = spread(&model(a, b), gap);
    let [mut a, b] = [a, &spread(b, gap)].map(|matrix| device.upload_sparse(matrix).unwrap());
    let plan = KernelDispatcher::plan_device_spgemm(&a, &b, DeviceSparseOptions::new()).unwrap();
    assert!(plan.to_string().contains("pieces"), "{plan}");
    let mut c = plan.run(&a, &b).unwrap();
    if reused {
        device.scale(a.values_mut(), 2.0).unwrap();
        plan.run_into(&mut c, &a, &b, 3.0, -2.0).unwrap();
        for value in expected.values_mut() {
            *value *= 4.0;
        }
    }
    assert!(c.to_host().unwrap() == expected, "{plan}");
}

#[test]
fn a_row_may_have_nine_million_products() {
    let b = integers((1024, 9100), |row| row % 100..9000 + row % 100);
    let a = integers((3, 1024), |row| [3..5, 0..1024, 0..0][row].clone());
    check(&a, &b, 2, false);
}

#[test]
fn a_row_of_b_and_of_the_result_may_have_nine_million_entries() {
    let columns = 9_000_000;
    let b = integers((2, columns), |row| (row..columns).step_by(1 + 999 * row));
    check(&integers((1, 2), |_| 0..2), &b, 1, false);
}

#[test]
fn a_row_may_span_two_billion_columns() {
    // The columns crowd at one end, and leave whole pieces empty at the other.
    let b = integers((3, 32_000), |row| {
        (row..20_000).step_by(row + 1).chain([31_999])
    });
    check(&integers((2, 3), |row| 2 * row..3), &b, 1 << 16, true);
}

#[test]
fn a_long_row_of_a_may_also_be_heavy() {
    let b = integers((17_000, 600), |row| (row % 97..600).step_by(50));
    let a = integers((4, 17_000), |row| {
        [0..0, 0..17_000, 0..0, 7..9][row].clone()
    });
    check(&a, &b, 10_000, true);
}
