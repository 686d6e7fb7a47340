//! Other projects' test files, and real matrices.

use std::path::Path;

use tilewise::io::{self, ErrorKind, Matrix, ReadOptions};
use tilewise_core::c64;

use crate::support::{Scratch, collection, elements, python, read_with};

/// Whether a file has a value beyond f64, which is an error whatever other readers make of it.
fn overflows(name: &str) -> bool {
    let names = ["fmmpy_long", "value_gt_float", "value_gt_complex"];
    names.iter().any(|part| name.contains(part))
}

/// Whether a file that the index leaves to our policy must be read without a warning.
fn is_harmless(name: &str) -> bool {
    let names = [
        "hermitian_real",
        "real_hermitian",
        "hermitian-int",
        "upper_entry",
        // Beyond i64, but exact in f64.
        "value_gt_int64",
        "over64bit_integer_sparse",
    ];
    names.iter().any(|part| name.contains(part))
}

#[test]
fn every_test_file_gets_its_verdict() {
    let Some((folder, index)) = collection("matrix-market") else {
        return;
    };
    assert!(index.len() > 100);
    for row in index {
        let (name, verdict, scipy) = (&row[0], row[1].as_str(), &row[6]);
        match read_with::<c64>(ReadOptions::new(), &folder.join(name)) {
            Err(error) if overflows(name) => {
                assert!(matches!(error.kind(), ErrorKind::OutOfRange(..)), "{error}");
            }
            Err(error) => assert!(verdict == "reject" && error.line().is_some(), "{error}"),
            Ok((matrix, warnings)) => {
                assert!(verdict != "reject" && !overflows(name), "{name} was read");
                if !name.contains("64bit") || verdict == "policy" {
                    let is_odd = verdict == "policy" && !is_harmless(name);
                    assert_eq!(!warnings.is_empty(), is_odd, "{name}: {warnings:?}");
                }
                check_against_index(name, matrix, scipy);
            }
        }
    }
}

/// Compares with a summary such as `ok coo 3x3 float64 entries=5 sum=90`.
fn check_against_index(name: &str, matrix: Matrix<c64>, summary: &str) {
    let ["ok", kind, shape, _, _, sum] = summary.split(' ').collect::<Vec<_>>()[..] else {
        return;
    };
    assert_eq!(
        matrix.shape().to_string().replace('×', "x"),
        shape,
        "{name}"
    );
    assert_eq!(matches!(matrix, Matrix::Sparse(_)), kind == "coo", "{name}");
    let values = elements(matrix);
    let expected: c64 = sum["sum=".len()..].parse().unwrap();
    let scale: f64 = values.iter().map(|value| value.l1_norm()).sum();
    assert!(
        (values.iter().sum::<c64>() - expected).l1_norm() <= 1e-11 * scale,
        "{name}"
    );
}

#[test]
fn every_real_matrix_loads() {
    let Some((folder, index)) = collection("matrices") else {
        return;
    };
    assert!(!index.is_empty());
    for row in index {
        let count = |column: usize| row[column].parse::<usize>().unwrap();
        let matrix = io::read::<c64>(folder.join(format!("{}.mtx.gz", row[0]))).unwrap();
        let csr = matrix.into_sparse().unwrap();
        assert_eq!(
            (csr.shape(), csr.values().len()),
            ((count(1), count(2)), count(4)),
            "{}",
            row[0]
        );
    }
}

#[test]
fn values_are_those_that_scipy_reads() {
    let Some((tests, _)) = collection("matrix-market") else {
        return;
    };
    let Some((matrices, _)) = collection("matrices") else {
        return;
    };
    let scratch = Scratch::new();
    let Some(pairs) = python(
        "mmread",
        &[scratch.folder(), &tests.join("valid"), &matrices],
    ) else {
        return;
    };
    assert!(pairs.lines().count() > 90);
    for (text, binary) in pairs.lines().filter_map(|pair| pair.split_once('\t')) {
        if !overflows(text) {
            let read = |path| io::read::<c64>(Path::new(path)).unwrap();
            assert!(read(text) == read(binary), "{text}");
        }
    }
}
