//! Every sparse kernel on the real matrices in `../shared/matrices`.

use std::path::Path;

use tilewise::io::Reader;
use tilewise_sparse::Csr;

use crate::sparse::{check_sddmm, check_spgemm, check_spmm, transposed};
use crate::support::{device, random, skip};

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
        check_spgemm(device, &a, &transposed(&a));
        checked += 1;
    }
    assert!(checked > 0);
}
