//! Faults that have been reported against other libraries, on every kernel that they could strike.

use tilewise_core::{Layout, Tensor};
use tilewise_sparse::{Coo, Csr};
use tilewise_vulkan::{
    Device, DeviceBuffer, DeviceEpilogue, DeviceTensor, GemmOptions, TensorViewExpand,
};

use crate::dense::each_way;
use crate::sparse_checks::{check_spgemm, check_spmm, from_rows};
use crate::support::{device, device_with, own_device, poisoned, random};

fn filled(device: &Device, shape: [usize; 2], value: f32) -> DeviceTensor<f32> {
    device
        .upload(&Tensor::filled(shape, value).unwrap())
        .unwrap()
}

/// The product, written over NaN.
fn multiply(
    a: TensorViewExpand<'_, f32>,
    b: TensorViewExpand<'_, f32>,
    options: GemmOptions,
) -> Vec<f32> {
    let mut c = poisoned::<f32>(a.device(), [a.shape()[0], b.shape()[1]]);
    a.device()
        .gemm(&mut c, a, b, &DeviceEpilogue::new(), options)
        .unwrap();
    c.to_host().unwrap().into_vec()
}

#[test]
fn edge_tiles_do_not_read_c_when_beta_is_zero() {
    let Some(device) = device() else { return };
    let (a, b) = (filled(device, [17, 3], 1.0), filled(device, [3, 19], 1.0));
    for options in each_way(device) {
        assert_eq!(multiply(a.view(), b.view(), options), [3.0; 17 * 19]);
    }
}

#[test]
fn c_is_written_when_k_is_zero() {
    let Some(device) = device() else { return };
    let (a, b) = (filled(device, [2, 0], 1.0), filled(device, [0, 3], 1.0));
    for options in each_way(device) {
        assert_eq!(multiply(a.view(), b.view(), options), [0.0; 6]);
        let (mut c, halve) = (
            filled(device, [2, 3], 4.0),
            DeviceEpilogue::new().with_beta(0.5),
        );
        device.gemm(&mut c, &a, &b, &halve, options).unwrap();
        assert_eq!(c.to_host().unwrap().as_slice(), [2.0; 6]);
    }
}

#[test]
fn reversed_and_broadcast_views_are_read_right() {
    let Some(device) = device() else { return };
    let [values, x] = [&[1.0, 2.0, 3.0, 4.0][..], &[1.0, 10.0]]
        .map(|values| DeviceBuffer::from_slice(device, values).unwrap());
    let x = TensorViewExpand::new(&x, [2, 1]).unwrap();
    for (stride, offset, expected) in [(-2, 2, [43.0, 21.0]), (0, 0, [21.0; 2])] {
        let layout = Layout::strided([2, 2], [stride, 1], offset).unwrap();
        let a = TensorViewExpand::from_layout(&values, layout).unwrap();
        for options in each_way(device) {
            assert_eq!(multiply(a, x, options), expected);
        }
    }
}

#[test]
fn threads_do_not_share_scratch() {
    let Some(device) = device() else { return };
    // The last way has the most scratch memory.
    let (ones, options) = (
        &filled(device, [96, 96], 1.0),
        each_way(device).pop().unwrap(),
    );
    std::thread::scope(|scope| {
        for thread in (1..=8u8).map(f32::from) {
            scope.spawn(move || {
                let a = filled(device, [96, 96], thread);
                for _ in 0..200 {
                    assert_eq!(
                        multiply(a.view(), ones.view(), options),
                        [96.0 * thread; 96 * 96]
                    );
                }
            });
        }
    });
}

#[test]
fn tiles_assume_no_subgroup_size() {
    let Some(device) = device() else { return };
    let upload = |shape, axis: usize| {
        device
            .upload(&Tensor::from_fn(shape, |at: [usize; 2]| (at[axis] + 1) as f32).unwrap())
            .unwrap()
    };
    let (a, b) = (upload([70, 33], 0), upload([33, 50], 1));
    let expected = Tensor::from_fn([70, 50], |[i, j]| (33 * (i + 1) * (j + 1)) as f32).unwrap();
    for options in each_way(device) {
        assert_eq!(multiply(a.view(), b.view(), options), expected.as_slice());
    }
}

#[test]
fn no_stage_too_many_is_read() {
    let Some(device) = device() else { return };
    for k in [8, 24, 40, 48, 96] {
        let among_nans = |shape| {
            let mut tensor = poisoned::<f32>(device, [200, 200]);
            let ones = Tensor::filled(shape, 1.0).unwrap();
            tensor
                .view_mut()
                .slice([4, 4], shape)
                .unwrap()
                .write(&ones)
                .unwrap();
            tensor
        };
        let (a, b) = (among_nans([64, k]), among_nans([k, 64]));
        let (a, b) = (
            a.view().slice([4, 4], [64, k]).unwrap(),
            b.view().slice([4, 4], [k, 64]).unwrap(),
        );
        for options in each_way(device) {
            assert_eq!(multiply(a, b, options), [k as f32; 64 * 64]);
        }
    }
}

#[test]
fn an_axis_may_need_more_workgroups_than_a_dispatch_has() {
    let Some(device) = own_device(|limits| limits.workgroups = 4096) else {
        return;
    };
    let (two, long) = (
        filled(&device, [1, 1], 2.0),
        random::<f32>([1, 16_777_217], 1),
    );
    let is_twice = |found: &[f32]| {
        found
            .iter()
            .zip(long.as_slice())
            .all(|(found, x)| *found == 2.0 * x)
    };
    let (row, options) = (device.upload(&long).unwrap(), GemmOptions::new());
    assert!(is_twice(&multiply(two.view(), row.view(), options)));
    assert!(is_twice(&multiply(
        row.view().transposed(),
        two.view(),
        options
    )));
}

#[test]
fn a_large_product_is_cut_into_submissions() {
    let Some(device) = own_device(|limits| limits.submission = 1 << 20) else {
        return;
    };
    let (a, before) = (filled(&device, [256, 256], 1.0), device.statistics());
    assert_eq!(
        multiply(a.view(), a.view(), GemmOptions::new()),
        [256.0; 256 * 256]
    );
    assert!(device.statistics().submissions - before.submissions >= 16);
}

#[test]
fn a_long_depth_is_not_left_to_one_workgroup() {
    let Some(device) = device() else { return };
    let (k, one) = (1 << 20, filled(device, [1, 1], 1.0));
    let [a, b] = [[9, k], [k, 9]].map(|shape| one.view().broadcast(shape).unwrap());
    assert_eq!(
        multiply(a, b, GemmOptions::new().with_slices(1)),
        [k as f32; 81]
    );
}

#[test]
fn sparse_products_keep_their_order_and_their_empty_rows() {
    let Some(device) = device() else { return };
    let coo = |shape, triplets: &[(usize, usize, f32)]| {
        Coo::<f32>::from_triplets(shape, triplets.iter().copied()).unwrap()
    };
    let a = device
        .upload_sparse(&coo((1, 2), &[(0, 0, 2.0), (0, 1, 3.0)]))
        .unwrap();
    let b = device
        .upload_sparse(&coo((2, 4), &[(0, 3, 5.0), (1, 0, 7.0), (1, 2, 11.0)]))
        .unwrap();
    let c = device.spgemm(&a, &b).unwrap().to_host().unwrap();
    assert_eq!(
        (c.indices(), c.values()),
        (&[0, 2, 3][..], &[21.0, 33.0, 10.0][..])
    );

    let unordered = coo(
        (3, 3),
        &[(2, 0, 3.0), (0, 1, 1.0), (1, 1, 4.0), (2, 2, 2.0)],
    );
    let x = device
        .upload(&Tensor::from_vec(vec![1.0, 10.0, 100.0], [3]).unwrap())
        .unwrap();
    let mut y = poisoned::<f32>(device, [3]);
    device
        .spmm(
            &mut y,
            &device.upload_sparse(&unordered).unwrap(),
            &x,
            &DeviceEpilogue::new(),
        )
        .unwrap();
    assert_eq!(y.to_host().unwrap().as_slice(), [10.0, 40.0, 203.0]);

    for [m, k, n] in [[0, 4, 3], [3, 4, 0], [3, 0, 2]] {
        let [a, b] = [(m, k), (k, n)].map(|shape| from_rows::<f32, _>(shape, |_| 0..shape.1));
        check_spgemm(device, &a, &b);
    }
    let diagonal = from_rows::<f32, _>((70_000, 70_000), |row| [row]);
    check_spmm(device, &diagonal, &random([diagonal.shape().1], 1));
}

#[test]
fn no_threshold_drops_tiny_values_or_nan() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    let product = |values: [f64; 2]| {
        let [a, b] = values.map(|value| {
            let matrix: Csr<f64> = Csr::new((1, 1), vec![0, 1], vec![0], vec![value]).unwrap();
            device.upload_sparse(&matrix).unwrap()
        });
        device.spgemm(&a, &b).unwrap().to_host().unwrap().values()[0]
    };
    assert_eq!(product([1e-20, 1e-20]), 1e-20 * 1e-20);
    assert!(product([f64::NAN, 1.0]).is_nan());
}
