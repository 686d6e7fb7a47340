//! What the device finds out about a pattern, what it then chooses, and what that costs.

use tilewise_core::Scalar;
use tilewise_sparse::{Csr, KernelDispatcher, SparseTensor, Structure, generate};
use tilewise_vulkan::{Device, DeviceEpilogue, DevicePlanner, DeviceSparseOptions, DeviceSpmmPlan};

use crate::sparse_checks::{check_spmm, forcing, from_rows};
use crate::support::{device, device_with, own_device, poisoned, random};

fn plan<T: Scalar>(device: &Device, a: &Csr<T>, columns: usize, runs: u64) -> DeviceSpmmPlan<T> {
    let options = DeviceSparseOptions::new().with_expected_runs(runs);
    KernelDispatcher::plan_device_spmm(&device.upload_sparse(a).unwrap(), columns, options).unwrap()
}

/// A graph of 100,000 columns, in which a hundred hold half of the entries.
fn with_hubs<T: Scalar>() -> Csr<T> {
    from_rows((9000, 100_000), |row| {
        let count = if row == 77 { 100 } else { row % 30 };
        let hubs = (0..count).map(move |hub| 1000 * (hub + row % (101 - count)));
        let others = (0..count).map(move |other| ((1000 * other + 3331 * row) % 100_000) | 1);
        hubs.chain(others)
            .collect::<std::collections::BTreeSet<_>>()
    })
}

#[test]
fn the_planner_goes_by_the_structure() {
    let Some(device) = device() else { return };
    let kernel = |a: tilewise_sparse::Result<Csr<f32>>, columns, runs| {
        plan(device, &a.unwrap(), columns, runs).kernel()
    };
    assert_eq!(kernel(generate::stencil(12, 1), 1, u64::MAX), "diagonal");
    assert_eq!(kernel(generate::stencil(12, 1), 1, 1), "rows");
    assert_eq!(
        kernel(generate::uniform((2000, 2000), 8, 1), 1, u64::MAX),
        "ell"
    );
    assert_eq!(
        kernel(generate::pruned((100, 100), 0.1, 1), 64, u64::MAX),
        "dense"
    );
    for runs in [1, u64::MAX] {
        assert_eq!(kernel(generate::fem(8, 1), 64, runs), "block");
        assert_eq!(kernel(generate::rmat(11, 8, 1), 1, runs), "segmented");
        assert_eq!(kernel(generate::rmat(11, 8, 1), 64, runs), "binned");
    }
}

#[test]
fn blocks_are_found_by_sampling() {
    let Some(device) = device() else { return };
    // Two or three full blocks in each row, on too many diagonals for that kernel.
    for side in [2, 3, 5] {
        let a = from_rows::<f32, _>((1200, 12_000), |row| {
            let blocks =
                (0..2 + row / side % 2).map(move |block| 700 * block + row / side * 37 % 699);
            blocks.flat_map(move |block| block * side..(block + 1) * side)
        });
        assert_eq!(plan(device, &a, 1, u64::MAX).kernel(), "block");
        check_spmm(device, &a, &random([12_000], 1));
    }
}

#[test]
fn the_device_measures_rows_as_the_host_does() {
    let Some(device) = device() else { return };
    // The last has squares that add up to more than 32 bits.
    let long = from_rows((300, 70_000), |row| {
        0..if row % 250 == 3 { 70_000 } else { row % 3 }
    });
    for a in [
        generate::fem(5, 1).unwrap(),
        generate::rmat(11, 8, 1).unwrap(),
        long,
    ] {
        let (plan, expected) = (plan::<f32>(device, &a, 1, 1), Structure::of(&a).unwrap());
        let found = plan.to_string().lines().last().unwrap().to_owned();
        assert!(
            expected.to_string().starts_with(&found),
            "{found} is not {expected}"
        );
    }
}

#[test]
fn one_stray_entry_is_found() {
    let Some(device) = device() else { return };
    // It lies on a diagonal of its own, and makes its row differ from the others of its block.
    let a = from_rows::<f32, _>((6000, 6000), |row| {
        (row == 5000)
            .then_some(1)
            .into_iter()
            .chain(row / 3 * 3..row / 3 * 3 + 3)
    });
    assert!(check_spmm(device, &a, &random([6000], 1)).contains(&"diagonal"));
    check_spmm(device, &a, &random([6000, 4], 1));
}

#[test]
fn the_diagonal_kernel_takes_512_diagonals_and_no_more() {
    let Some(device) = device() else { return };
    // No workgroup sees all of them.
    for (diagonals, fits) in [(512, true), (513, false)] {
        let a = from_rows::<f32, _>((2000, 3000), |row| [row + row % diagonals]);
        let plan = KernelDispatcher::plan_device_spmv(
            &device.upload_sparse(&a).unwrap(),
            forcing("diagonal"),
        );
        assert_eq!(plan.is_ok(), fits, "{plan:?}");
    }
}

fn check_caching<T: Scalar>(device: &Device) {
    let a = with_hubs::<T>();
    let matrix = device.upload_sparse(&a).unwrap();
    let plan = KernelDispatcher::plan_device_spmv(&matrix, forcing("segmented")).unwrap();
    assert!(plan.to_string().contains("are cached"), "{plan}");
    check_spmm(device, &a, &random([100_000], 1));
}

#[test]
fn popular_columns_are_cached() {
    let Some(device) = device() else { return };
    check_caching::<f32>(device);
}

#[test]
fn the_cache_holds_f64_too() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check_caching::<f64>(device);
}

#[test]
fn a_pattern_is_measured_once_for_all_its_products() {
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let a = device
        .upload_sparse(&generate::rmat::<f32, u32>(10, 8, 1).unwrap())
        .unwrap();
    let multiply_all = |a: &tilewise_vulkan::DeviceCsr<f32>| {
        for shape in [&[1024][..], &[1024, 8]] {
            let (b, mut c) = (device.zeros(shape).unwrap(), device.zeros(shape).unwrap());
            for a in [a, &a.transposed().unwrap()] {
                device.spmm(&mut c, a, &b, &DeviceEpilogue::new()).unwrap();
            }
        }
    };
    multiply_all(&a);
    let waits = device.statistics().waits;
    multiply_all(&a.try_clone().unwrap());
    assert_eq!(device.statistics().waits, waits);
}

#[test]
fn planning_takes_at_most_one_and_a_half_times_the_matrix() {
    fn check<T: Scalar>(device: &Device, a: &Csr<T>) {
        let (matrix, x) = (
            device.upload_sparse(a).unwrap(),
            poisoned::<T>(device, [a.shape().1]),
        );
        let mut y = poisoned::<T>(device, [a.shape().0]);
        device.trim().unwrap();
        // The pool keeps what is given back, so it holds at least the peak.
        let before = device.statistics().reserved_bytes;
        let plan = KernelDispatcher::plan_device_spmv(&matrix, DeviceSparseOptions::new()).unwrap();
        plan.run(&mut y, &x, &DeviceEpilogue::new()).unwrap();
        let peak = device.statistics().reserved_bytes - before;
        let bytes = a.nnz() * (size_of::<T>() + 4) + 4 * a.shape().0;
        assert!(
            2 * peak <= 3 * bytes as u64,
            "{peak} beside {bytes}: {plan}"
        );
    }
    fn check_all<T: Scalar>(device: &Device) {
        check::<T>(device, &generate::stencil(20, 1).unwrap());
        check::<T>(device, &generate::fem(6, 1).unwrap());
        check::<T>(device, &generate::uniform((3000, 100_000), 16, 1).unwrap());
        check::<T>(device, &generate::pruned((200, 200), 0.25, 1).unwrap());
        check::<T>(device, &with_hubs());
        // Slices of these rows would be mostly padding.
        check::<T>(
            device,
            &from_rows((40_000, 99), |row| 0..if row % 1024 == 0 { 60 } else { 1 }),
        );
    }
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    check_all::<f32>(&device);
    if device_with("f64", |limits| limits.f64).is_some() {
        check_all::<f64>(&device);
    }
}

#[test]
fn sixteen_bit_values_are_read_as_they_are() {
    use tilewise_core::{bf16, f16};

    let Some(device) = device() else { return };
    let band = |row: usize| row.saturating_sub(20)..(row + 21).min(150);
    let a = from_rows::<f16, _>((150, 150), band);
    assert_eq!(
        check_spmm(device, &a, &random([150], 1)),
        KernelDispatcher::DEVICE_SPMM_KERNELS
    );
    let a = from_rows::<bf16, _>((150, 150), band);
    assert!(check_spmm(device, &a, &random([150, 12], 1)).contains(&"dense"));
}
