//! Every sparse kernel on more data than the 128 MiB that Vulkan promises for one binding.

use std::collections::BTreeSet;

use tilewise_core::Tensor;
use tilewise_sparse::{Csr, KernelDispatcher, SparseTensor};
use tilewise_vulkan::{Device, DeviceCsr, DeviceEpilogue, DevicePlanner, Error};

use crate::sparse_checks::forcing;
use crate::support::{device, poisoned};

/// With 136 MB each of indices and values, and small integers, whose sums are exact in any order.
fn matrix(rows: u32, width: u32, first_column: fn(u32) -> u32) -> Csr<f32> {
    let (mut indices, mut values) = (Vec::new(), Vec::new());
    for row in 0..rows {
        indices.extend(first_column(row)..first_column(row) + width);
        values.resize(indices.len(), (row % 7) as f32);
    }
    assert!(size_of_val(&values[..]) > 128 << 20);
    let shape = (rows as usize, (first_column(rows) + width) as usize);
    Csr::new(
        shape,
        (0..=rows).map(|row| row * width).collect(),
        indices,
        values,
    )
    .unwrap()
}

/// Returns those of `kernels` that took the matrix.
fn check_spmv(
    device: &Device,
    a: &Csr<f32>,
    matrix: &DeviceCsr<f32>,
    kernels: &[&'static str],
) -> Vec<&'static str> {
    let x = Tensor::from_fn([a.shape().1], |[column]| (column % 11) as f32).unwrap();
    let rows = (0..a.shape().0).map(|row| a.row(row).unwrap());
    let sum = |columns: &[u32]| {
        x.as_slice()[columns[0] as usize..][..columns.len()]
            .iter()
            .sum::<f32>()
    };
    let expected: Vec<_> = rows
        .map(|(columns, values)| values[0] * sum(columns))
        .collect();
    let x = device.upload(&x).unwrap();
    let takes = |kernel: &&str| {
        let plan = match KernelDispatcher::plan_device_spmv(matrix, forcing(kernel)) {
            Err(Error::UnsupportedKernel { .. }) => return false,
            plan => plan.unwrap(),
        };
        let mut y = poisoned::<f32>(device, [a.shape().0]);
        plan.run(&mut y, &x, &DeviceEpilogue::new()).unwrap();
        assert!(y.to_host().unwrap().as_slice() == expected, "{plan}");
        true
    };
    kernels.iter().copied().filter(takes).collect()
}

fn check_sddmm(device: &Device, a: &Csr<f32>, matrix: &mut DeviceCsr<f32>, kernel: &str) {
    let (rows, columns) = a.shape();
    let left = Tensor::from_fn([rows, 1], |[row, _]| (row % 5) as f32).unwrap();
    let right = Tensor::filled([1, columns], 3.0f32).unwrap();
    let [left, right] = [&left, &right].map(|x| device.upload(x).unwrap());
    let plan = KernelDispatcher::plan_device_sddmm(matrix, forcing(kernel)).unwrap();
    plan.run(matrix, &left, &right, 1.0, 1.0).unwrap();
    let found = matrix.values().to_host().unwrap();
    for (row, values) in found.as_slice().chunks(a.nnz() / rows).enumerate() {
        let expected = (row % 7 + row % 5 * 3) as f32;
        assert!(values.iter().all(|&value| value == expected), "{plan}");
    }
}

/// Picks the first row and the last, which lies beyond the first 128 MiB.
fn check_spgemm(device: &Device, b: &Csr<f32>, matrix: &DeviceCsr<f32>) {
    let rows = b.shape().0;
    let picker = Csr::new(
        (1, rows),
        vec![0, 2],
        vec![0, rows as u32 - 1],
        vec![1.0; 2],
    )
    .unwrap();
    let picker = device.upload_sparse(&picker).unwrap();
    let [first, last] = [0, rows - 1].map(|row| b.row(row).unwrap());
    for kernel in KernelDispatcher::DEVICE_SPGEMM_KERNELS {
        let plan = KernelDispatcher::plan_device_spgemm(&picker, matrix, forcing(kernel)).unwrap();
        let c = plan.run(&picker, matrix).unwrap().to_host().unwrap();
        assert_eq!(c.indices(), [first.0, last.0].concat(), "{plan}");
        assert_eq!(c.values(), [first.1, last.1].concat(), "{plan}");
    }
}

#[test]
fn there_may_be_more_data_than_one_binding() {
    let Some(device) = device() else { return };
    let all = KernelDispatcher::DEVICE_SPMM_KERNELS;

    let banded = matrix(100_002, 342, |row| row / 3 * 3);
    let mut on_device = device.upload_sparse(&banded).unwrap();
    let mut ran = check_spmv(device, &banded, &on_device, all);
    check_spgemm(device, &banded, &on_device);
    check_sddmm(device, &banded, &mut on_device, "dots");
    drop((banded, on_device));

    let full = matrix(100_002, 342, |_| 0);
    let mut on_device = device.upload_sparse(&full).unwrap();
    ran.extend(check_spmv(device, &full, &on_device, &["dense"]));
    check_sddmm(device, &full, &mut on_device, "dense");
    assert_eq!(BTreeSet::from_iter(&ran), BTreeSet::from_iter(all));
}
