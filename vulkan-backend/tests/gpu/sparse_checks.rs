//! Sparse matrices for the tests, and checks of each product against a plain reference.

use std::collections::BTreeMap;

use tilewise_core::{Element, Scalar, Tensor, TensorView};
use tilewise_sparse::{Csr, KernelDispatcher, SparseTensor};
use tilewise_vulkan::{Device, DeviceEpilogue, DevicePlanner, DeviceSparseOptions, Error};

use crate::support::{Sum, assert_close, poisoned, random, widened};

pub(crate) fn forcing(kernel: &str) -> DeviceSparseOptions<'_> {
    DeviceSparseOptions::new().with_kernel(kernel)
}

/// A matrix with random values whose rows have the sorted `columns`.
pub(crate) fn from_rows<T: Element, C: IntoIterator<Item = usize>>(
    shape: (usize, usize),
    columns: impl Fn(usize) -> C,
) -> Csr<T> {
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for row in 0..shape.0 {
        indices.extend(columns(row).into_iter().map(|column| column as u32));
        offsets.push(indices.len() as u32);
    }
    let values = random::<T>([indices.len()], 7).into_vec();
    Csr::new(shape, offsets, indices, values).unwrap()
}

pub(crate) fn reference<T: Element>(a: &Csr<T>, b: TensorView<'_, T>) -> Vec<Sum> {
    let (n, b) = (b.shape().get(1).copied().unwrap_or(1), widened(b));
    let mut sums = vec![Sum::default(); a.shape().0 * n];
    for (row, column, value) in a.entries() {
        for (sum, x) in sums[row * n..][..n].iter_mut().zip(&b[column * n..]) {
            *sum = sum.plus(value.to_f64() * x);
        }
    }
    sums
}

/// Multiplies without a plan, with the automatic one, and with each kernel. Returns those that took
/// the matrix; the two that work on CSR must take any.
pub(crate) fn check_spmm<T: Element>(
    device: &Device,
    a: &Csr<T>,
    b: &Tensor<T>,
) -> Vec<&'static str> {
    let (matrix, dense, expected) = (
        device.upload_sparse(a).unwrap(),
        device.upload(b).unwrap(),
        reference(a, b.view()),
    );
    let shape = [&[a.shape().0], &b.shape()[1..]].concat();
    let check = |what: String, run: &dyn Fn(&mut tilewise_vulkan::DeviceTensor<T::Acc>)| {
        let (mut c, mut again) = (
            poisoned::<T::Acc>(device, &shape),
            poisoned::<T::Acc>(device, &shape),
        );
        run(&mut c);
        run(&mut again);
        let (c, again) = (c.to_host().unwrap(), again.to_host().unwrap());
        assert_close(
            c.view(),
            &expected,
            &format!("{matrix:?} by {}: {what}", b.shape()),
        );
        assert!(
            bytemuck::cast_slice::<_, u8>(c.as_slice())
                == bytemuck::cast_slice::<_, u8>(again.as_slice()),
            "{what} varies"
        );
    };
    check("unplanned".into(), &|c| {
        assert!(
            !device
                .spmm(c, &matrix, &dense, &DeviceEpilogue::new())
                .unwrap()
                .is_empty()
        );
    });

    let mut ran = Vec::new();
    for options in KernelDispatcher::DEVICE_SPMM_KERNELS
        .iter()
        .map(|name| forcing(name))
        .chain([DeviceSparseOptions::new()])
    {
        match KernelDispatcher::plan_device_spmm(
            &matrix,
            shape.get(1).copied().unwrap_or(1),
            options,
        ) {
            Ok(plan) => {
                check(plan.to_string(), &|c| {
                    plan.run(c, &dense, &DeviceEpilogue::new()).unwrap();
                });
                ran.push(plan.kernel());
            }
            Err(Error::UnsupportedKernel { kernel, .. }) => {
                assert!(!["rows", "binned"].contains(&kernel));
            }
            Err(error) => panic!("{error}"),
        }
    }
    ran.pop();
    ran
}

pub(crate) fn check_sddmm<T: Scalar>(device: &Device, pattern: &Csr<T>, k: usize) {
    let (a, b) = (
        random::<T>([pattern.shape().0, k], 1),
        random::<T>([k, pattern.shape().1], 2),
    );
    let (left, right, columns) = (
        device.upload(&a).unwrap(),
        device.upload(&b).unwrap(),
        widened(b.view().transposed()),
    );
    let entry = |(row, column, old): (usize, usize, T)| {
        let terms = a.as_slice()[row * k..][..k]
            .iter()
            .zip(&columns[column * k..]);
        terms
            .fold(Sum::default(), |sum, (a, b)| sum.plus(a.to_f64() * b))
            .times(2.0)
            .plus(-0.5 * old.to_f64())
    };
    let expected: Vec<_> = pattern.entries().map(entry).collect();
    for kernel in KernelDispatcher::DEVICE_SDDMM_KERNELS {
        let mut c = device.upload_sparse(pattern).unwrap();
        let plan = match KernelDispatcher::plan_device_sddmm(&c, forcing(kernel)) {
            Err(Error::UnsupportedKernel {
                kernel: "dense", ..
            }) => continue,
            plan => plan.unwrap(),
        };
        plan.run(&mut c, &left, &right, T::from_f64(2.0), T::from_f64(-0.5))
            .unwrap();
        assert_close(
            c.values().to_host().unwrap().view(),
            &expected,
            &format!("{c:?}, k = {k}: {plan}"),
        );
    }
}

pub(crate) fn check_spgemm<T: Scalar>(device: &Device, a: &Csr<T>, b: &Csr<T>) {
    let (mut offsets, mut indices, mut expected) = (vec![0u32], Vec::<u32>::new(), Vec::new());
    for row in 0..a.shape().0 {
        let (mut sums, (columns, factors)) = (BTreeMap::<u32, Sum>::new(), a.row(row).unwrap());
        for (&inner, factor) in columns.iter().zip(factors) {
            let (columns, values) = b.row(inner as usize).unwrap();
            for (&column, value) in columns.iter().zip(values) {
                let sum = sums.entry(column).or_default();
                *sum = sum.plus(factor.to_f64() * value.to_f64());
            }
        }
        indices.extend(sums.keys());
        expected.extend(sums.values());
        offsets.push(indices.len() as u32);
    }

    let (left, right) = (
        device.upload_sparse(a).unwrap(),
        device.upload_sparse(b).unwrap(),
    );
    let planned = KernelDispatcher::DEVICE_SPGEMM_KERNELS
        .iter()
        .map(|kernel| {
            let plan =
                KernelDispatcher::plan_device_spgemm(&left, &right, forcing(kernel)).unwrap();
            (plan.run(&left, &right).unwrap(), plan.to_string())
        });
    let unplanned = (device.spgemm(&left, &right).unwrap(), "unplanned".into());
    let mut values = Vec::new();
    for (c, how) in planned.chain([unplanned]) {
        let (what, found) = (
            format!("{left:?} by {right:?}: {how}"),
            c.to_host().unwrap(),
        );
        assert!(
            found.offsets() == offsets && found.indices() == indices,
            "{what} has another pattern"
        );
        assert_close(c.values().to_host().unwrap().view(), &expected, &what);
        values.push(bytemuck::cast_slice::<T, u8>(found.values()).to_vec());
    }
    assert!(
        values.iter().all(|bits| *bits == values[0]),
        "the values vary"
    );
}

pub(crate) fn transposed<T: Scalar>(a: &Csr<T>) -> Csr<T> {
    tilewise_sparse::ops::transpose(a, &tilewise_core::Serial).unwrap()
}
