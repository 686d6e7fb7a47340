//! Every sparse kernel on the real matrices in `../shared/matrices`.

use std::path::Path;

use tilewise::io::Reader;
use tilewise_sparse::Csr;
use tilewise_vulkan::{Device, DeviceClass};

use crate::sparse_checks::{check_sddmm, check_spgemm, check_spmm, from_rows, transposed};
use crate::support::{device, random, skip};

/// The rows of `a` to multiply by its transpose: on a software driver, an even sample of a large
/// product's. The root package's tests multiply them all, by the default kernel.
fn affordable_rows(device: &Device, a: &Csr<f32>) -> Csr<f32> {
    let ((rows, columns), mut lengths) = (a.shape(), vec![0; a.shape().1]);
    a.indices()
        .iter()
        .for_each(|&column| lengths[column as usize] += 1);
    let products: usize = lengths.iter().map(|length| length * length).sum();
    let step = (products / 1_000_000).max(rows / 4096) | 1;
    if step == 1 || device.info().class() != DeviceClass::Software {
        return a.clone();
    }
    from_rows((rows.div_ceil(step), columns), |row| {
        a.row(row * step)
            .unwrap()
            .0
            .iter()
            .map(|&column| column as usize)
    })
}

#[test]
fn every_kernel_agrees_on_real_matrices() {
    let Some(device) = device() else { return };
    let Ok(folder) = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/matrices")
        .read_dir()
    else {
        return skip("there is no ../shared/matrices");
    };
    let mut checked = 0;
    for path in folder
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.to_string_lossy().contains(".mtx"))
    {
        let reader = Reader::open(&path).unwrap();
        if reader.dtype().is_complex() {
            continue;
        }
        println!("{}", path.display());
        let a: Csr<f32> = reader.read().unwrap().into_sparse().unwrap();
        check_spmm(device, &a, &random([a.shape().1], 1));
        check_spmm(device, &a, &random([a.shape().1, 10], 2));
        check_sddmm(device, &a, 10);
        check_spgemm(device, &affordable_rows(device, &a), &transposed(&a));
        checked += 1;
    }
    assert!(checked > 0);
}
